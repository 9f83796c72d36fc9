"""The time of every feature, through Python, the command and C, on a small problem and a large one."""

import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from command import problem as problem_file
from control_step import c_seconds
from figures import Table, duration, main, seconds
from firmware import host_seconds, one_run

import gpcontrol as gpc
from gpcontrol.proof._prove import MAX_ARGUMENTS

NAMES = {"levitation": "Small: 2 states", "vtol": "Large: 6 states and a parameter"}
RISK, RUNS, ROWS, STEPS = 0.01, 4, 2500, 100


def write_logs(controller, mpc, starts, folder):
    """Runs of the controller with a dither, on a plant with a little more damping than the model has."""
    plant, rng = mpc.plant, np.random.default_rng(0)
    (x, p, *_), radius = mpc.signature.blocks(starts[:RUNS]), plant.states.radius
    rest, rows = mpc.steady_state(p)[0], []
    dither = 0.05 * plant.inputs.radius * rng.uniform(-1, 1, (ROWS, RUNS, len(plant.inputs)))
    for step in range(ROWS):
        u = np.clip(controller(mpc.signature.argument(x, p)) + dither[step // 5], plant.inputs.low, plant.inputs.high)
        rows.append(np.hstack([np.full((RUNS, 1), step * plant.dt), rng.normal(x, 1e-3 * radius), u, p]))
        x = rng.normal(plant.step(x, u, p) - 2e-3 * radius * np.tanh(20 * (x - rest) / radius), 2e-4 * radius)
    header = ",".join(["time", *(plant.states + plant.inputs + plant.parameters).names])
    paths = [folder / f"{run}.csv" for run in range(RUNS)]
    for path, table in zip(paths, np.swapaxes(rows, 0, 1), strict=True):
        np.savetxt(path, table, "%.7g", ",", header=header, comments="")
    return paths


def times(problem, folder):
    """Seconds by feature and interface. What is compiled on first use is part of the first line that needs it."""
    found = {}

    def once(feature, function):
        start = time.perf_counter()
        result = function()
        found[feature, "Python"] = time.perf_counter() - start
        return result

    def each(feature, function, rows):
        found[feature, "Python"] = seconds(lambda: [function(row) for row in rows]) / len(rows)

    def command(feature, *words):
        words = [sys.executable, "-m", "gpcontrol", *map(str, words)]
        found[feature, "command"] = seconds(
            lambda: subprocess.run(words, cwd=folder, capture_output=True, check=True), 1
        )

    mpc = once("Design", lambda: runpy.run_path(problem)["mpc"])
    controller = once(f"Training and tests at risk {RISK}", lambda: gpc.distill(mpc, risk=RISK, cache=False))
    command(f"Training and tests at risk {RISK}", "distill", problem, "--risk", RISK, "-o", "made")
    saved, starts = folder / "made/controller.gpc", mpc.draw(np.random.default_rng(0), 400)
    starts = starts[controller.check(starts)]
    each("A label", mpc.solve, starts)
    once("The tests alone", lambda: gpc.verify(controller, mpc))
    command("The tests alone", "verify", saved, problem)

    each("`step`", controller, list(starts))
    found["`step`", "C"] = c_seconds(controller, starts)
    run, readings = controller.start(), one_run(controller, mpc.plant, starts[0])
    each("`update`", lambda parts: run(*parts), [np.split(row, [len(mpc.plant.states)]) for row in readings])
    found["`update`", "C"] = host_seconds(controller, readings, folder / "c", "update")
    each("`check`", controller.check, list(starts))
    found["`check`", "C"] = host_seconds(controller, starts, folder / "c", "check")
    once("Export of an FMU", lambda: controller.export_fmu(folder / "controller.fmu"))
    command("Export of an FMU", "export", saved, "--fmu", "-o", "fmu")
    if len(mpc.start) <= MAX_ARGUMENTS:
        once("`prove`", lambda: gpc.prove(controller, mpc))
        command("`prove`", "prove", saved, problem, "-o", "proof")

    paths = write_logs(controller, mpc, starts, folder)
    logs = once(f"Reading {RUNS * ROWS:,} rows", lambda: [gpc.read_log(path, mpc.plant) for path in paths])
    model = once("Fitting them", lambda: gpc.UncertainPlant(mpc.plant).fit(logs, backtest=False))
    model.save(folder / "model.gpc")
    x0, p, *_ = mpc.signature.blocks(starts[0])
    parameters = dict(zip(mpc.plant.parameters.names, p.tolist(), strict=True))
    feature = f"A forecast of {STEPS} steps on that fit"
    once(feature, lambda: gpc.forecast(model, controller, x0=x0, steps=STEPS, parameters=parameters))
    (folder / "study.py").write_text(
        'import gpcontrol as gpc\nmodel, controller = gpc.load("model.gpc"), gpc.load("made/controller.gpc")\n'
        f"x0, steps, options = {x0.tolist()}, {STEPS}, {{'parameters': {parameters}}}\n"
    )
    command(feature, "forecast", "study.py", "-o", "forecast")
    assert all((folder / result / "report.html").exists() for result in ("made", "forecast"))
    return found


def measure():
    columns = []
    for name in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(times(problem_file(name), Path(folder)))
    rows = [[*key, *(duration(each[key]) if key in each else "refused" for each in columns)] for key in columns[0]]
    method = (
        f"On {' and '.join(f'`{name}`' for name in NAMES)} of `benchmarks/problems`, on all cores. A command's time "
        "includes starting Python, the design and the report. It runs after the call from Python, whose compiled code "
        "it finds in the cache."
    )
    return [Table("Every feature", method, ["", "Through", *NAMES.values()], rows)]


if __name__ == "__main__":
    main(measure)
