"""The closed loops of a certificate, against the batched NumPy loop that a user would write."""

import numpy as np
from figures import Table, duration, main, seconds

import gpcontrol as gpc
from gpcontrol.examples import pendulum, servo
from gpcontrol.parallel import Workers
from gpcontrol.trials import TrialSetup

RUNS, STEPS = 20_000, 80


def in_numpy(teacher, controller, arguments):
    """All runs together, with the controller's own C and CasADi's step."""
    plant, signature, broken = teacher.plant, teacher.signature, np.zeros(len(arguments), bool)
    for _ in range(STEPS):
        x, p, _, previous = signature.blocks(arguments)
        u = controller.compiled(arguments)
        broken |= ~plant.states.contains(x) | ~plant.inputs.contains(u)
        if signature.previous:
            broken |= np.any(np.abs(u - previous) > plant.rate_limits, axis=1)
        arguments = np.where(broken[:, None], arguments, signature.argument(plant.step(x, u, p), p, u))
    return broken | ~teacher.settled(arguments)


def row(name, teacher):
    controller = gpc.distill(teacher, risk=0.05, progress=False)
    starts = teacher.start.sample(np.random.default_rng(0), RUNS)
    starts = starts[~in_numpy(teacher, controller, starts)]
    theirs = seconds(lambda: in_numpy(teacher, controller, starts))
    setup = TrialSetup(teacher)
    drawn = setup.starts_at(starts, np.random.default_rng(0), held=True)
    one, every = (
        seconds(lambda pool=pool: setup.failures(controller.compiled, drawn, STEPS, 0, pool))
        for pool in (Workers(workers=1), Workers())
    )
    return [name, duration(one / len(starts) / STEPS), f"{theirs / one:.1f}", f"{theirs / every:.1f}"]


def measure():
    method = (
        f"Runs of {STEPS} steps that keep their limits, from {RUNS:,} starts. The NumPy loop advances all of them "
        "together on one core, with the same compiled controller."
    )
    columns = ["Example", "One step, on one core", "Times faster than NumPy: one core", "All cores"]
    return [
        Table("A certificate's closed loops", method, columns, [row("pendulum", pendulum.mpc), row("servo", servo.mpc)])
    ]


if __name__ == "__main__":
    main(measure)
