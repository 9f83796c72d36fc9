"""Large plants in small code: the flash and the work of whole firmware, and how they grow.

python benchmarks/large_plants.py column ur5       distils these rows
python benchmarks/large_plants.py ur5=stored.gpc   scores a stored controller
"""

import argparse
import sys
import tempfile

import arm
import command
import cortex_m4
import numpy as np
from exported_update import ExportedUpdate
from figures import Table, main
from scipy.integrate import odeint

import gpcontrol as gpc
from gpcontrol.cli._problem import load_problem
from gpcontrol.examples import column

PROBLEMS = {
    "linear_chain": command.problem("linear_chain"),
    "column": "column",
    "crazyflie": "crazyflie",
    "ur5": command.problem("ur5"),
    "short_chain": command.problem("short_chain"),
    "long_chain": command.problem("long_chain"),
    "exchanger": command.problem("exchanger"),
}
STEPS, SUBSTEPS = 200, (2, 20)


def one_mission(controller, mpc, model):
    """The rows of readings and parameters that `update` is given along a run of the teacher's plant."""
    plant, interface, rng = mpc.plant, controller.formula.interface, np.random.default_rng(0)
    drawn = mpc.draw_missions(rng, 20)
    first = np.argmax(controller.check(drawn.arguments)) if controller.formula.check else 0
    x, schedule = mpc.signature.blocks(drawn.arguments[first]).states, drawn.schedule[first]
    run, waiting, rows = controller.start(), [plant.idle_input] * plant.delay, []
    for step in range(STEPS):
        later = schedule[np.minimum(np.arange(step, step + interface.ahead + 1), len(schedule) - 1)]
        told = np.array([later[lead, plant.parameters.index(name)] for name, lead in interface.leads])
        y = rng.normal(plant.measure(x), 0 if model is None else model.measurement_std)
        rows.append(np.append(y, told))
        waiting.append(run(y, told))
        x = plant.step(x, waiting.pop(0), later[0])
    return np.array(rows)


def arm_on_mujoco(update, mpc, runs=10):
    """From starts at rest, so that every one of them is feasible."""
    angles, targets = mpc.plant.parameters.sample(np.random.default_rng(0), 2 * runs).reshape(2, runs, -1)
    errors = [
        arm.resting_error(update.resume(np.zeros(6)), start, np.zeros(6), target)
        for start, target in zip(angles, targets, strict=True)
    ]
    return f"Rests within {1000 * max(errors):.2g} mrad on MuJoCo, over {runs} moves"


def column_under_a_step(update, mpc, steps=1500):
    """The feed steps across its range, on SciPy's integrator. The mean is over the last two thirds of what follows."""
    plant, rng, (before, after) = mpc.plant, np.random.default_rng(0), column.FEED
    (x,), (u,) = mpc.steady_state(np.array([[before]]))
    pilot, waiting, tops = update.resume(u), [u] * plant.delay, []
    for feed in np.repeat([before, after], [steps // 5, steps]):
        waiting.append(pilot(rng.normal(x[[0, -1]], column.model.measurement_std), {}))
        x = odeint(lambda x, _, *rest: column.column(x, *rest), x, [0, plant.dt], args=(waiting.pop(0), [feed]))[-1]
        tops.append(x[0])
    return f"After a step of the feed, the top's mean is {np.mean(tops[-2 * steps // 3 :]) - 0.92:+.1e} off"


OUTSIDE = {"ur5": arm_on_mujoco, "column": column_under_a_step}


def row(name, label, run):
    controller, problem = run.controller, load_problem(PROBLEMS[name]).names
    with tempfile.TemporaryDirectory() as folder:
        rows = one_mission(controller, problem["mpc"], problem.get("model"))
        sizes = [command.firmware_bytes(controller), cortex_m4.run(controller, rows, folder, "update").instructions]
        outside = OUTSIDE[name](ExportedUpdate(controller, folder), problem["mpc"]) if name in OUTSIDE else ""
    cells = [f"`{name}`, {label}", len(controller.signature.states), run.verdict, run.excess]
    cells += [*(f"{size:,.0f}" for size in sizes), *run.spent, "" if run.compiling is None else f"{run.compiling:.0%}"]
    print(*cells, outside, sep=" | ", file=sys.stderr)
    return [*cells, outside]


def bytes_with(substeps):
    """The firmware of a pendulum with an encoder, whose law is held to one size."""
    plant = gpc.Plant.from_ode(
        lambda x, u: [x[1], np.sin(x[0]) - u[0]],
        dt=0.1,
        substeps=substeps,
        states={"angle": (-2, 2), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        outputs=["angle"],
    )
    mpc = gpc.MPC(plant, horizon=20, Q=[10, 1], R=1, start={"angle": (-0.5, 0.5), "rate": (-0.5, 0.5)})
    model = gpc.UncertainPlant(plant, noise_std={"rate": 0.005}, measurement_std=0.005)
    controller = gpc.distill(mpc, model=model, risk=0.05, max_points=16, workers=1, progress=False)
    return command.firmware_bytes(controller)


def measure():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    asked, runs = command.asked(parser, PROBLEMS, seeds=1)
    method = (
        "`gpcontrol distill` with default settings, from an empty cache to the written report. Flash is that of "
        "`update` and `check`, linked together for a Cortex-M4F by `zig cc -O2`. Instructions are the mean over a run "
        f"of {STEPS} updates, counted in QEMU. Compiling is the share of the time during which a compiler ran. All but "
        "`column` and `crazyflie` are files in `benchmarks/problems`."
    )
    columns = ["", "States", "Certified", "Cost over the MPC's", "Flash, bytes", "Instructions an update", "Time"]
    columns += ["Memory", "Compiling", "The exported C on an outside simulator"]
    tables = [Table("Large plants", method, columns, [row(*run) for run in runs])]
    if not asked.rows:
        method = "The same flash, for a pendulum with an encoder whose ODE takes more and more substeps of RK4."
        rows = [[substeps, f"{bytes_with(substeps):,}"] for substeps in SUBSTEPS]
        tables.append(Table("Code and substeps", method, ["Substeps", "Flash, bytes"], rows))
    return tables


if __name__ == "__main__":
    main(measure)
