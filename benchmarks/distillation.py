"""Distilling the pendulum: against other fits, on more workers, and at a tenth of the risk."""

import dataclasses
import time

import command
import numpy as np
import peers
from control_step import c_seconds
from figures import Table, duration, main, seconds

import gpcontrol as gpc
from gpcontrol.controller._compiled import CompiledFormula
from gpcontrol.examples.pendulum import mpc
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials._labeller import Labeller


def whole_runs(ipopt):
    rows = []
    for label, flags in [*((f"Seed {seed}", ["--seed", seed]) for seed in range(5)), ("Risk 0.0001", ["--risk", 1e-4])]:
        run = command.distill("pendulum", *flags)
        certificate = run.controller.certificate
        cost = certificate.cost["controller"] / certificate.cost["teacher"] - 1
        rows.append(
            [label, "yes" if certificate.certified else "no", certificate.points, f"{certificate.solves:,}",
             duration(run.seconds), f"{run.seconds / ipopt:,.0f}", f"{run.megabytes:.0f} MB", f"{cost:+.3%}"]
        )  # fmt: skip
    return Table(
        "Distilling the pendulum",
        "`gpcontrol distill pendulum` from start to written report, at risk 0.001 and confidence 0.999 unless stated. "
        f"A cold IPOPT solve took {duration(ipopt)}. Memory is the peak of all processes together.",
        ["", "Certified", "Points", "Solves", "Time", "In IPOPT solves", "Memory", "Closed-loop cost over the MPC's"],
        rows,
    )


def closed_loop_cost(policy, starts, steps=60):
    x, total = starts, 0.0
    for _ in range(steps):
        u = np.clip(policy(x), mpc.plant.inputs.low, mpc.plant.inputs.high)
        x, total = mpc.plant.step(x, u), total + mpc.stage_cost(x, u).mean()
    return total


def against_peers(controller, took, states, inputs):
    pool, test = controller.evidence.pool, controller.evidence.results
    trained = ~np.isin(pool.arguments[:, 0], test.starts[:, 0])
    labels = pool.arguments[trained], pool.inputs[trained]
    start = time.perf_counter()
    plain, points = peers.plain_loop(*labels, mpc.tolerance[0])
    middle = time.perf_counter()
    network = peers.Network(mpc).train(*labels)
    fits = {
        "gpcontrol": (controller, controller.certificate.points, command.code_bytes(controller), took),
        "The paper's loop": (plain, points, points * 3 * 8, middle - start),
        "do-mpc's network": (network, "", network.bytes, time.perf_counter() - middle),
    }
    best = closed_loop_cost(lambda x: mpc.label(x).inputs, states[:30])
    rows = []
    for name, (policy, size, space, fitting) in fits.items():
        errors = np.abs(policy(states) - inputs)
        cost = closed_loop_cost(policy, states[:30]) / best - 1
        rows.append(
            [
                name,
                size,
                f"{space:,}",
                duration(fitting),
                f"{errors.max():.3f}",
                f"{np.mean(errors > mpc.tolerance):.2%}",
                f"{cost:+.3%}",
            ]
        )
    return Table(
        "Against other fits",
        f"All use the same {trained.sum():,} labels and are tried on {len(states):,} fresh states. "
        f"The paper's loop has a fixed length scale of 0.01, and the network trains for {peers.EPOCHS:,} epochs. "
        "gpcontrol's bytes are "
        "code and data, and its time is all that its workers do not spend solving; the others' bytes are data alone.",
        ["", "Points", "Bytes", "Time", "Largest error", "Share above 0.118", "Closed-loop cost over the MPC's"],
        rows,
    )


def labelling_seconds(workers):
    rng = np.random.default_rng(workers)
    with Workers(workers=workers) as pool:
        labeller = Labeller(mpc, pool, Progress(False), budget=10**6, cache=True, timeout=None)
        labeller(mpc.start.sample(rng, 2000))
        return seconds(lambda: labeller(mpc.start.sample(rng, 6000)), repeats=2)


def with_points(controller, count):
    (surface,) = controller.formula.law.surfaces
    parts = {name: getattr(surface, name) for name in ("weights", "centres", "metrics")}
    more = dataclasses.replace(surface, **{name: np.resize(v, (count, *v.shape[1:])) for name, v in parts.items()})
    formula = dataclasses.replace(controller.formula, law=dataclasses.replace(controller.formula.law, surfaces=(more,)))
    return gpc.Controller(formula, controller.certificate, vectors=CompiledFormula(formula).record(), problem={})


def measure():
    start = time.perf_counter()
    controller = gpc.distill(mpc, workers=2, cache=False)
    took = time.perf_counter() - start
    solving = controller.evidence.seconds_solving / 2
    states, inputs = peers.feasible_states(mpc, 10_000)
    one, two = labelling_seconds(1), labelling_seconds(2)
    small, large = (with_points(controller, count) for count in (96, 960))
    growth = Table(
        "Where the time goes, and how it grows",
        "The share is of a call of `distill` on two workers. Labelling includes storing each solve.",
        ["", "Figure"],
        [
            ["Share of the time that the workers spend in the solver", f"{solving / took:.0%} of {duration(took)}"],
            ["Labelling on two workers against one", f"{one / two:.2f} times as fast"],
            [
                "A C step with 96 and with 960 points",
                " and ".join(duration(c_seconds(c, states[:1000])) for c in (small, large)),
            ],
            [
                "Code and data with 96 and with 960 points",
                " and ".join(f"{command.code_bytes(c):,} bytes" for c in (small, large)),
            ],
        ],
    )
    ipopt = peers.solve_seconds(mpc, states[:500], "ipopt")
    return [whole_runs(ipopt), against_peers(controller, took - solving, states, inputs), growth]


if __name__ == "__main__":
    main(measure)
