"""Time and memory of reading and fitting logs, and the coverage of models that are fitted to the tests' rigs.

With the argument `coverage` it prints that coverage instead of the times. It needs `tests` on the path.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from figures import Table, duration, main
from identification import rigs

import gpcontrol as gpc

RUNS, PROFILES = 5, 8
LONG = {"steps": 3000}


def regulator(x):
    return [0.6 + 0.8 * (1.3 - x[0])]


# The rig, its runs and their steps, the number of fits, and the options of its trials.
COVERAGE = [
    ("Tank with a varying gain, offsets and a nonlinear pump", rigs.TANK, 2, 100, 10, {}),
    ("The same", rigs.TANK, 3, 100, 10, {}),
    ("The same", rigs.TANK, 6, 100, 10, {}),
    ("The same", rigs.TANK, 12, 100, 5, {}),
    ("The same, under feedback", rigs.TANK, 6, 100, 5, {"feedback": regulator, "profiles": 1}),
    ("Tank with offsets and no equations", rigs.BLACK_BOX, 6, 100, 8, {}),
    ("Tank with no equations", rigs.BLACK_BOX.but(offset=[0.0]), 1, 29, 40, {}),
    ("The same", rigs.BLACK_BOX.but(offset=[0.0]), 1, 110, 20, {}),
    ("Heater with an unlogged lag", rigs.LAG, 6, 100, 10, {}),
    ("Pendulum with unknown friction", rigs.PENDULUM, 6, 100, 10, {}),
    ("Spring with no equations, position only", rigs.SPRING, 1, 400, 10, {}),
    ("Fan under PI control, whose equations lack Stribeck friction", rigs.FAN, 3, 400, 20, {"steps": 200}),
    ("The same", rigs.FAN, 1, 1000, 10, {"steps": 200}),
    ("Oven whose equations lack radiation", rigs.OVEN, 4, 200, 10, {"steps": 150}),
    ("The same, with a spike in one reading of a hundred", rigs.SPIKING_OVEN, 4, 200, 20, {"steps": 150}),
    ("The same, with a new reading at every fourth step", rigs.SLOWLY_READ_OVEN, 4, 200, 20, {"steps": 150}),
    ("Two tanks with wrong powers, from a stated unlogged level", rigs.TWO_TANKS, 1, 800, 30, {"steps": 150}),
    ("Motor whose equations lack dry friction and a dead band", rigs.MOTOR, 3, 400, 10, {"steps": 150}),
    ("Valve with a dead band, logged at five levels", rigs.STEPPED_VALVE, 1, 500, 20, {"steps": 100}),
    ("Valve whose noise grows with the flow", rigs.TURBULENT_VALVE, 1, 500, 50, {"steps": 100}),
    ("Valve whose supply drifts", rigs.DRIFTING_VALVE, 1, 500, 50, {"steps": 100}),
    ("Valve with a kick at one step in a hundred", rigs.KICKED_VALVE, 1, 500, 50, {"steps": 100}),
    ("The same", rigs.KICKED_VALVE, 1, 5000, 10, {"steps": 100}),
    ("1 kHz axis with friction, position only", rigs.AXIS, 1, 4000, 5, {"steps": 300}),
    ("The same, with no dry friction in its equations", rigs.ROUGH_AXIS, 1, 4000, 5, {"steps": 300}),
    ("Servo axis under feedback, whose equations lack Stribeck friction and ripple", rigs.SERVO, 1, 24_000, 5, LONG),
]


def known(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] + 0.1 * (p[1] * u[0] - p[0] * np.sin(x[0]) - x[1])]


def write_logs(folder, rows):
    """Runs of a pendulum with dry friction, which the model lacks, and a motor that differs from run to run."""
    rng, steps = np.random.default_rng(0), rows // RUNS
    torque = np.repeat(rng.uniform(-2, 2, (steps // 10, RUNS)), 10, axis=0)
    gain, x = 1 + 0.03 * rng.standard_normal(RUNS), np.zeros((steps, 2, RUNS))
    for t in range(steps - 1):
        x[t + 1] = known(x[t], [torque[t]], [4, gain])
        x[t + 1, 1] += 0.004 * rng.standard_normal(RUNS) - 0.03 * np.tanh(3 * x[t, 1])
    x += np.array([[0.01], [0.03]]) * rng.standard_normal(x.shape)
    for run in range(RUNS):
        table = np.column_stack([0.1 * np.arange(steps), x[:, :, run], torque[:, run]])
        np.savetxt(folder / f"{run}.csv", table, "%.5f", ",", header="time,angle,rate,torque", comments="")


def run(rows, backtest):
    """Seconds to read and to fit, the process's peak bytes, and the verdict."""
    plant = gpc.Plant(
        known,
        dt=0.1,
        states={"angle": (-2, 2), "rate": (-4, 4)},
        inputs={"torque": (-2, 2)},
        parameters={"stiffness": (1, 10), "gain": (0.5, 2)},
    )
    model = gpc.UncertainPlant(plant, unknown=["stiffness"], varying=["gain"])
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder), rows)
        start = time.perf_counter()
        logs = [gpc.read_log(path, plant) for path in sorted(Path(folder).iterdir())]
    read = time.perf_counter()
    model = model.fit(logs, backtest=backtest, workers=1, progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return read - start, time.perf_counter() - read, peak, model.trust


def fit_and_try(line, seed):
    """One fit's coverage, its error over that of a fit with no GP, and its constants' largest standard score."""
    _, rig, runs, steps, _, options = COVERAGE[line]
    logs, options = rig.logs(seed, runs, steps), {"profiles": PROFILES} | options
    model = rig.model.fit(logs, backtest=False)
    covered, _, error = rig.trial(model, seed, **options)
    plain = error
    if any(model.kernels):
        plain = rig.trial(rig.model.fit(logs, backtest=False, residual=False), seed, **options)[2]
    return covered, error / plain, max(np.abs(rig.standard_scores(model)), default=np.nan)


def print_coverage(pool):
    rows = []
    found = [pool.map(fit_and_try, [line] * rig[4], range(rig[4])) for line, rig in enumerate(COVERAGE)]
    for (title, rig, runs, steps, fits, _), results in zip(COVERAGE, found, strict=True):
        covered, ratio, score = np.transpose(list(results))
        figures = [f"{covered.mean():.3f}", f"{covered.min():.2f}", f"{np.median(ratio):.2f}, {ratio.max():.2f}"]
        rows.append([title, f"{runs} of {steps:,}", fits, *figures, f"{score.max():.1f}" if rig.constants else ""])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    columns = ["Rig", "Runs and steps", "Fits", "Mean coverage", "Worst fit", "Error ratio", "Worst constant"]
    print(Table("Coverage after a fit", "Tubes at risk 0.05.", columns, rows))


def measure():
    rows, before = [], None
    run(1000, False)  # Compiles the filter.
    for count, backtest in ((10_000, False), (100_000, False), (1_000_000, False), (100_000, True)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            read, fit, peak, trust = pool.submit(run, count, backtest).result()
        growth = f"{(read + fit) / before:.1f}" if before and not backtest else ""
        rows.append(
            [
                f"{count:,}",
                trust if backtest else "none",
                duration(read),
                duration(fit),
                growth,
                f"{peak / 1e6:,.0f} MB",
            ]
        )
        before = read + fit
    method = (
        f"`read_log` and `fit` with default settings on {RUNS} CSV logs of a simulated pendulum (two states, two "
        "fitted parameters, two GPs), on one core. Each line runs in a fresh process. Growth is the time of "
        "both, over that for a tenth of the rows. The backtest fits again for each run that it leaves out."
    )
    return [Table("Fitting logs", method, ["Rows", "Backtest", "Reading", "Fitting", "Growth", "Peak memory"], rows)]


if __name__ == "__main__":
    if sys.argv[1:] == ["coverage"]:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as workers:
            print_coverage(workers)
    else:
        main(measure)
