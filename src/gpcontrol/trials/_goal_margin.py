"""How far a default goal must be enlarged, since noise and an uncertain plant keep a loop from resting.

The measure is the teacher's own law, linearised at its steady state and run from there on the model, through the
observer. So the goal is fixed before training, and no fault of a controller can widen it. A goal that the user stated
is never enlarged, and one that would span most of a state's range is refused.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy import special

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop import observed, recursive_feedback
from gpcontrol.parallel import Workers
from gpcontrol.teachers import Outcome
from gpcontrol.trials._causes import cause
from gpcontrol.trials._labeller import Labeller
from gpcontrol.trials._rehearsal import MAX_STEPS
from gpcontrol.trials._setup import TrialSetup

# The share of the risk that the linear loop may spend outside the enlarged goal, and the room for a controller whose
# gain differs from the teacher's. More of either makes the goal say less, and a pass likelier.
_SHARE, _ROOM = 0.05, 1.25
# The values of the parameters that are tried, and the bounds on the runs that show the tails of the spread.
_PLACES, _FEWEST_RUNS, _MOST_RUNS = 4, 500, 10_000
# The spread counts as steady once doubling the length of the runs widens it by less than this.
_FIRST_STEPS, _STEADY = 25, 1.1
# The step over which the teacher's gain is measured, and a spread that is mere rounding, in half-ranges.
_NUDGE, _NEGLIGIBLE = 0.01, 1e-5
# With a margin of more half-ranges than this, the goal would hold most of what the limits do.
_WIDEST = 0.5
# The margin that any risk calls for is within this many times the largest error of the runs.
_BEYOND = 1.5


def with_goal_margin(setup: TrialSetup, labeller: Labeller, risk: float, rng: np.random.Generator) -> TrialSetup:
    """`setup` with the margin that the linear loop keeps within, but for a part of the `risk`, and its settling time.

    Raises:
        Error: That loop strays so far that a default goal would mean nothing, or that it misses a stated one.
    """
    teacher, signature = setup.teacher, setup.teacher.signature
    if setup.observer is None or not (teacher.has_rest and teacher.goal):
        return setup
    if teacher.mission_steps and not teacher.goal_is_default:  # Neither the goal nor the length of a run is open.
        return setup
    labeller.progress.stage("Measuring the noise at rest")
    count, box = int(np.clip(5 / risk, _FEWEST_RUNS, _MOST_RUNS)), signature.arguments
    sizes, settling = np.zeros(len(box)), 0
    for p in signature.blocks(setup.draw(rng, _PLACES if len(signature.parameters) else 1).arguments).parameters:
        if (loop := _LinearLoop.at(labeller, p, int(rng.integers(2**63)))) is None:
            continue
        steps = loop.settling(setup)
        if not steps:
            continue
        settling = max(settling, steps)
        if not teacher.goal_is_default:
            loop.require_goal(setup, 2 * steps)
            continue
        spread = _ROOM * _reach(loop.errors(setup, 2 * steps, count), risk)
        if (widths := signature.blocks(spread / box.radius).states).max() > _WIDEST:
            raise loop.refusal(setup, 2 * steps, int(widths.argmax()), signature.blocks(spread).states)
        sizes = np.maximum(sizes, spread)
    sizes[sizes < _NEGLIGIBLE * box.radius] = 0
    margin = np.array([float(f"{size:.2g}") for size in sizes])
    return setup.changed(goal_margin=margin, settling=settling)


class _Rest(NamedTuple):
    argument: Array
    input: Array


@dataclass(frozen=True)
class _LinearLoop:
    """The teacher's `gain` (n_inputs, n_args) at its `rest`, behind an observer that knows it is there."""

    rest: _Rest
    gain: Array
    seed: int
    workers: Workers

    @classmethod
    def at(cls, labeller: Labeller, p: Array, seed: int) -> _LinearLoop | None:
        """For the parameters `p`. It is None if the teacher has no gain there."""
        signature = labeller.teacher.signature
        box, ((x,), (u,)) = signature.arguments, labeller.teacher.steady_state(p[None])
        rest = signature.argument(x, p, u)
        nudged = np.setdiff1d(np.arange(len(box)), signature.places["preview"])
        nudges = _NUDGE * np.diag(box.radius)[nudged]
        arguments = np.clip(rest + np.vstack([nudges, -nudges]), box.low, box.high)
        labels = labeller(signature.updated(arguments, preview=None))
        if (solved := labels.outcomes == Outcome.SOLVED).sum() < len(nudged):
            return None
        gain = np.linalg.lstsq((arguments[solved] - rest) / box.radius, labels.inputs[solved] - u)[0].T / box.radius
        return cls(_Rest(rest, u), gain, seed, labeller.workers)

    def errors(self, setup: TrialSetup, steps: int, count: int = _FEWEST_RUNS) -> Array:
        """Where runs end (count, n_args), measured from the rest.

        The few that run away are left out, since no goal should hold them. If most do, all count as a range away.
        """
        signature, observer, (rest, u) = setup.teacher.signature, setup.observer, self.rest
        box, rates, memory = signature.arguments, setup.teacher.plant.rate_limits, ca.SX(0, 1)
        argument = ca.SX.sym("argument", len(box))
        answer = u + self.gain @ (argument - rest)
        if signature.previous:
            previous = signature.blocks(argument).previous
            for k in np.flatnonzero(np.isfinite(rates)).tolist():
                answer[k] = ca.fmin(ca.fmax(answer[k], previous[k] - rates[k]), previous[k] + rates[k])
        law = recursive_feedback(signature, ca.Function("linear", [memory, argument], [answer, memory]), np.empty(0))
        assert observer is not None
        knowing = observer.converged_at(dict(zip(box.names, rest.tolist(), strict=True)), u)
        still = setup.changed(stepped=setup.stepped.only([]))
        starts = still.starts_at(np.tile(rest, (count, 1)), np.random.default_rng(self.seed), held=True)
        loop = still.loop_in(replace(still.scenario(starts, steps), previous=u), observed(law, knowing), self.seed)
        ends = np.vstack([arguments[:, -1].copy() for arguments, _ in still.followed(loop, starts, self.workers)])
        near = np.all(np.abs(ends - rest) <= 2 * box.radius, axis=1)
        errors = ends[near] - rest if near.mean() > 0.5 else np.tile(2 * box.radius, (count, 1))
        free = [box.index(name) for name in setup.teacher.free_states]
        errors[:, [*free, *signature.given_places]] = 0
        return errors

    def settling(self, setup: TrialSetup) -> int:
        """The steps after which the spread of the runs has stopped growing, or is too wide. 0 if they stay at rest."""
        signature, steps = setup.teacher.signature, _FIRST_STEPS
        spread = _size(self.errors(setup, steps)) / signature.arguments.radius
        if spread.max() <= _NEGLIGIBLE:
            return 0
        while 4 * steps <= MAX_STEPS and signature.blocks(spread).states.max() <= _WIDEST:
            before, spread = spread, _size(self.errors(setup, 2 * steps)) / signature.arguments.radius
            if np.all(spread <= _STEADY * before + _NEGLIGIBLE):
                break
            steps *= 2
        return steps

    def require_goal(self, setup: TrialSetup, steps: int) -> None:
        """Refuse a stated goal that holds the rest, and that most runs from there leave."""

        def outside(other: TrialSetup) -> float:
            return float(np.mean(~setup.arrived(self.rest.argument + self.errors(other, steps))))

        if setup.arrived(self.rest.argument[None])[0] and (share := outside(setup)) > 0.5:
            raise Error(
                f"On plants drawn from the model, {share:.0%} of the runs that start at rest under the teacher's gain "
                f"do not end {setup.teacher.goal}. A goal that you state is never widened, so state a wider one. "
                f"{cause(setup, outside)}".strip()
            )

    def refusal(self, setup: TrialSetup, steps: int, state: int, spread: Array) -> Error:
        states, column = setup.teacher.plant.states, setup.teacher.signature.places["states"][state]
        found = cause(setup, lambda other: float(_size(self.errors(other, steps))[column]))
        name, remedy = states.names[state], "Design the teacher on the model's own plant, or make it gentler."
        far = f"up to {spread[state]:.2g}" if spread[state] < 2 * states.radius[state] else "by more than its range"
        return Error(
            f"On plants drawn from the model, the teacher's gain does not hold its steady state: {name!r} strays from "
            f"there {far}, and its limits are {states.limits[name]}. A goal that wide would mean nothing. "
            f"{found or remedy}"
        )


def _size(errors: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(errors**2, axis=0)))


def _reach(errors: Array, risk: float) -> Array:
    """So many root mean squares of `errors` (n, n_args) as a normal law needs, or more if their tails are heavier.

    None is beyond what the runs bear out: errors that are bounded, as from an unknown constant, have lighter tails.
    """
    spread = _size(errors)
    normal = -special.ndtri(_SHARE * risk / (2 * max(np.count_nonzero(spread), 1)))
    seen = np.quantile(np.max(np.abs(errors) / (spread + 1e-300), axis=1), 1 - _SHARE * risk)
    return np.asarray(np.minimum(max(normal, seen) * spread, _BEYOND * np.abs(errors).max(axis=0)))
