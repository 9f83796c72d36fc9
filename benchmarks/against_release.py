"""This tree against a checkout of an earlier release, in one run: distillations, their C steps, and a forecast.

    git worktree add build/release COMMIT
    python benchmarks/against_release.py build/release

The two trees take turns, so that a machine whose speed drifts favours neither.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import command
import numpy as np
from control_step import exported_seconds
from figures import Table, duration, main

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ["pendulum", "quadcopter", "buck"]
# This runs under each tree, so it uses only what both manuals show.
FORECAST = """
import timeit, gpcontrol as gpc
from gpcontrol.examples import cartpole
lqr = gpc.LQR(cartpole.model, Q=[1, 0.1, 0.1, 0.1], R=[0.1], target=[0.3, 0, 0, 0])
def forecast():
    gpc.forecast(cartpole.model, lqr, x0=cartpole.x0, steps=100, workers=1, progress=False)
print(min(timeit.repeat(forecast, number=1, repeat=10)))
"""


def timings(tree, examples, flags):
    """Each figure's name and its seconds under one tree, one at a time. A step is of the C that the tree wrote."""
    environment = {"PYTHONPATH": str(Path(tree, "src").resolve())}
    for name in examples:
        with tempfile.TemporaryDirectory() as folder:
            run = command.distill_into(folder, name, *flags, environment=environment)
            arguments = run.controller.formula.box.sample(np.random.default_rng(0), 1000)
            yield f"Distilling `{name}`", run.seconds
            yield f"The C step of `{name}`", exported_seconds(folder, arguments, run.controller.precision)
    printed = subprocess.check_output([sys.executable, "-c", FORECAST], env=os.environ | environment)
    yield "A forecast of the cart-pole", float(printed)


def measure():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", nargs="?", type=Path, default=ROOT / "build/release", help="the checkout")
    parser.add_argument("--examples", nargs="+", default=EXAMPLES)
    parser.add_argument("--seeds", type=int, default=3, help="how many times to distil each")
    parser.add_argument("--risk", help="a higher one, for a quick look")
    asked, found = parser.parse_args(), defaultdict(list)
    if not (asked.release / "src/gpcontrol").is_dir():
        parser.error(f"{asked.release} is no checkout of gpcontrol. Make one with `git worktree add`.")
    for seed in range(asked.seeds):
        flags = ["--seed", seed, *(["--risk", asked.risk] if asked.risk else [])]
        pairs = zip(*(timings(tree, asked.examples, flags) for tree in (asked.release, ROOT)), strict=True)
        for (name, before), (_, now) in pairs:
            found[name].append([before, now])
    medians = {name: np.median(pairs, axis=0) for name, pairs in found.items()}
    rows = [
        [name, duration(before), duration(now), f"{now / before - 1:+.0%}"] for name, (before, now) in medians.items()
    ]
    method = (
        f"The median of {asked.seeds} seed(s), with the two trees taking turns. A distillation is `gpcontrol distill` "
        "from an empty cache to the written report. The forecast is 2,000 rollouts of 100 steps on one core, once "
        "compiled."
    )
    return [Table("Against the last release", method, ["", "The release", "Now", "Change"], rows)]


if __name__ == "__main__":
    main(measure)
