"""This tree against a checkout of an earlier release, in one run: distillations, their C steps, a forecast and fits.

    git worktree add build/release COMMIT
    python benchmarks/against_release.py build/release

The two trees take turns, so that a machine whose speed drifts favours neither.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import command
import numpy as np
from control_step import exported_seconds
from figures import Table, duration, main

ROOT = Path(__file__).resolve().parent.parent
SEEDS = {"pendulum": 3, "buck": 1, "quadcopter": 3, "drone": 3}
# This runs under each tree, so it uses only what both manuals show.
FORECAST = """
import timeit, gpcontrol as gpc
from gpcontrol.examples import cartpole
lqr = gpc.LQR(cartpole.model, Q=[1, 0.1, 0.1, 0.1], R=[0.1], target=[0.3, 0, 0, 0])
def forecast():
    gpc.forecast(cartpole.model, lqr, x0=cartpole.x0, steps=100, workers=1, progress=False)
print(min(timeit.repeat(forecast, number=1, repeat=10)))
"""
FIT = """
import sys, time, numpy as np, gpcontrol as gpc
from scipy.signal import lfilter
rows, rng = int(sys.argv[1]), np.random.default_rng(0)
u = np.repeat(rng.uniform(-1, 1, rows // 5), 5)
y = lfilter([0, 0, 0.06, 0.04], [1, -1.5, 0.6], u + 0.3 * u**2 + rng.normal(0, 0.02, rows))
plant = gpc.Plant(None, dt=1, states={"y": (-3, 3)}, inputs={"u": (-1, 1)})
log, start = gpc.read_log({"u": u, "y": rng.normal(y, 0.01)}, plant, period=1), time.perf_counter()
gpc.UncertainPlant(plant).fit(log, progress=False)
print(time.perf_counter() - start)
"""
FITTED_ROWS = (500, 2000, 10_000)


def distilled(tree, name, flags):
    """The run of the command under one tree, and the seconds of a step of the C that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        run = command.distill_into(folder, name, *flags, environment=environment_of(tree))
        arguments = run.controller.formula.box.sample(np.random.default_rng(0), 1000)
        return run, exported_seconds(folder, arguments, run.controller.precision)


def printed_seconds(tree, script, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | environment_of(tree) | {"GPCONTROL_CACHE": cache}
        return float(subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment))


def environment_of(tree):
    return {"PYTHONPATH": str(Path(tree, "src").resolve())}


def compared(what, pairs):
    before, now = np.median(pairs, axis=0)
    return [what, duration(before), duration(now), f"{now / before:.2f}"]


def outcome(runs):
    """What one tree's distillations were certified at, and their mean cost above the teacher's."""
    verdicts, costs = {run.verdict for run in runs}, [run.controller.certificate.cost for run in runs]
    excess, error = (np.mean([cost[key] for cost in costs]) for key in ("excess", "standard_error"))
    return f"{' or '.join(sorted(verdicts))}, {excess:+.2%} ± {error / np.sqrt(len(runs)):.2%}"


def measure():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", nargs="?", type=Path, default=ROOT / "build/release", help="the checkout")
    parser.add_argument("--examples", nargs="*", default=list(SEEDS))
    parser.add_argument("--seeds", type=int, help="how many times to distil each")
    parser.add_argument("--risk", help="a higher one, for a quick look")
    asked, rows = parser.parse_args(), []
    if not (asked.release / "src/gpcontrol").is_dir():
        parser.error(f"{asked.release} is no checkout of gpcontrol. Make one with `git worktree add`.")
    trees, risk = (asked.release, ROOT), ["--risk", asked.risk] if asked.risk else []
    # This comes first, so that neither tree's first distillation pays for Python's compiling of its modules.
    forecast = compared("A forecast of the cart-pole", [[printed_seconds(tree, FORECAST) for tree in trees]])
    fits = [
        compared(f"A fit to {count:,} rows", [[printed_seconds(tree, FIT, str(count)) for tree in trees]])
        for count in FITTED_ROWS
    ]
    for name in asked.examples:
        seeds = range(asked.seeds or SEEDS.get(name, 1))
        pairs = [[distilled(tree, name, ["--seed", seed, *risk]) for tree in trees] for seed in seeds]
        label = f"Distilling `{name}`, {len(seeds)} seed{'s' * (len(seeds) > 1)}"
        rows.append(compared(label, [[run.seconds for run, _ in pair] for pair in pairs]))
        outcomes = (outcome([run for run, _ in column]) for column in zip(*pairs, strict=True))
        rows.append(["Certified, and its cost above the teacher's", *outcomes, ""])
        rows.append(compared("Its step in C", [[step for _, step in pair] for pair in pairs]))
    method = (
        "The two trees take turns, and times are medians over the seeds. A distillation is `gpcontrol distill` on all "
        "cores, from an empty cache to the written report. The forecast is 2,000 rollouts of 100 steps on one core, "
        "once compiled. A fit is of a second-order plant with dead time and a bent input, with no equations, on all "
        "cores and with its backtest."
    )
    return [Table("Against the last release", method, ["", "The release", "Now", "Ratio"], [*rows, forecast, *fits])]


if __name__ == "__main__":
    main(measure)
