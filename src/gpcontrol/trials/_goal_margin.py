"""How far the goal must be enlarged, since noise and an uncertain plant keep a loop from resting.

The measure is the teacher's own law, linearised at its steady state and run from there on the model, through the
observer. So the goal is fixed before training, and no fault of a controller can widen it.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np
from scipy import special

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop import Feedback, observed, recursive_feedback
from gpcontrol.teachers import Outcome
from gpcontrol.trials._bench import Starts
from gpcontrol.trials._labeller import Labeller
from gpcontrol.trials._model_bench import ModelBench
from gpcontrol.trials._rehearsal import MAX_STEPS

# The share of the risk that the linear loop may spend outside the enlarged goal, and the room for a controller whose
# gain differs from the teacher's. More of either makes the goal say less, and a pass likelier.
_SHARE, _ROOM = 0.05, 1.25
# The values of the parameters that are tried, and the bounds on the runs that show the tails of the spread.
_PLACES, _FEWEST_RUNS, _MOST_RUNS = 4, 500, 10_000
# The spread counts as steady once doubling the length of the runs widens it by less than this.
_FIRST_STEPS, _STEADY = 25, 1.1
# The step over which the teacher's gain is measured, and a spread that is mere rounding, in half-ranges.
_NUDGE, _NEGLIGIBLE = 0.01, 1e-5


def slack(bench: ModelBench, labeller: Labeller, risk: float, rng: np.random.Generator) -> Array:
    """The distance (n_args,) from the steady state that the linear loop keeps within, but for a part of the `risk`."""
    law, sizes = bench.law, np.zeros(len(bench.law.start))
    if not (law.has_rest and law.goal):
        return sizes
    labeller.progress.stage("Measuring the noise at rest")
    count = int(np.clip(5 / risk, _FEWEST_RUNS, _MOST_RUNS))
    for p in law.signature.split(bench.draw(rng, _PLACES if len(law.plant.parameters) else 1).arguments)[1]:
        (x,), (u,) = law.steady_state(p[None])
        rest = law.signature.join(x, p, u)
        if (feedback := _linear_loop(bench, labeller, rest, u)) is not None:
            starts = bench.starts_at(np.tile(rest, (count, 1)), rng, held=True)
            sizes = np.maximum(sizes, _reach(_steady_errors(bench, feedback, starts, rest, u, rng), risk))
    sizes[sizes < _NEGLIGIBLE * law.signature.arguments.radius] = 0
    return np.array([float(f"{size:.2g}") for size in _ROOM * sizes])


def _linear_loop(bench: ModelBench, labeller: Labeller, rest: Array, u: Array) -> Feedback | None:
    """The teacher's gain at the argument `rest`, behind an observer that knows it is there. None if it has no gain."""
    plant, signature, observer = bench.law.plant, bench.law.signature, bench.observer
    box = signature.arguments
    nudges = _NUDGE * np.diag(box.radius)
    arguments = np.clip(rest + np.vstack([nudges, -nudges]), box.low, box.high)
    labels = labeller(arguments)
    if (solved := labels.outcomes == Outcome.SOLVED).sum() < len(box):
        return None
    gain = np.linalg.lstsq((arguments[solved] - rest) / box.radius, labels.inputs[solved] - u)[0].T / box.radius
    argument, memory = ca.SX.sym("argument", len(box)), ca.SX(0, 1)
    answer = u + gain @ (argument - rest)
    for k in map(int, np.flatnonzero(np.isfinite(plant.rate_limits))):
        previous = argument[k - len(u)]
        answer[k] = ca.fmin(ca.fmax(answer[k], previous - plant.rate_limits[k]), previous + plant.rate_limits[k])
    law = recursive_feedback(signature, ca.Function("linear", [memory, argument], [answer, memory]), np.empty(0))
    estimate = [rest[box.index(name)] for name in observer.states + observer.estimated]
    certain = np.zeros(observer.belief_size - len(estimate))
    return observed(law, replace(observer, initial=np.concatenate([estimate, certain, np.tile(u, observer.delay)])))


def _steady_errors(
    bench: ModelBench, feedback: Feedback, starts: Starts, rest: Array, u: Array, rng: np.random.Generator
) -> Array:
    """Where the runs from `starts` end (n, n_args), measured from `rest`, once their spread has stopped growing."""
    box = bench.law.signature.arguments

    def errors(starts: Starts, steps: int) -> Array:
        loop = bench.loop_of(feedback, starts, steps, int(rng.integers(2**63)), before=u)
        ends = np.vstack([arguments[:, -1].copy() for arguments, _ in bench.followed(loop, starts)]) - rest
        near = np.all(np.abs(ends) <= 2 * box.radius, axis=1)
        if near.mean() < 0.5:
            raise Error(
                f"On most plants drawn from the model, the teacher's gain does not even hold its steady state "
                f"({box.describe(rest)}). Design the teacher on the model's own plant, give it the parameters that are "
                "unknown, or make it gentler."
            )
        return np.asarray(ends[near])

    steps, spread = _FIRST_STEPS, np.zeros(len(box))
    while 2 * steps <= MAX_STEPS:
        before, spread = spread, np.sqrt(np.mean(errors(starts[:_FEWEST_RUNS], steps) ** 2, axis=0))
        if np.all(spread <= _STEADY * before + _NEGLIGIBLE * box.radius):
            break
        steps *= 2
    return errors(starts, steps)


def _reach(errors: Array, risk: float) -> Array:
    """So many root mean squares of `errors` (n, n_args) as a normal law needs, or more if their tails are heavier."""
    spread = np.sqrt(np.mean(errors**2, axis=0))
    normal = -special.ndtri(_SHARE * risk / (2 * max(np.count_nonzero(spread), 1)))
    seen = np.quantile(np.max(np.abs(errors) / (spread + 1e-300), axis=1), 1 - _SHARE * risk)
    return np.asarray(max(normal, seen) * spread)
