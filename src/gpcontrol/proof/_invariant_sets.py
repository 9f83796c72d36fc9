"""Finding invariant sets: small sets, around where the loop comes to rest, from which it stays in the goal for ever.

A set is invariant over a period. Every run from it keeps the limits, is back in it after one period, and is in the goal
throughout the second. Each later period is the second of a run that starts one period earlier, so by induction the run
never leaves the goal again. The set need not lie in the goal, and single steps may leave it, so a plain box will do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.proof._cells import halves
from gpcontrol.proof._curves import Curve, centre_curve, moving_places
from gpcontrol.proof._flow import Flow, InvariantSet
from gpcontrol.proof._simulated import Simulation
from gpcontrol.teachers import AbstractTeacher

_RUNS, _LONGEST = 2048, 4096
# In half-ranges: a run that moves less than the first is at rest, and rests further apart than the second are two.
_STILL, _APART = 1e-3, 0.02
# Where no run moves more than this, none is still on its way.
_FROZEN = 1e-6
_MOST_SETS = 4
# A box along modes that are this near to dependent is longer than the wrapping that it saves.
_WORST_CONDITION = 1000
# A set is this many times as wide as the spread of runs from its centre, plus this many half-ranges. A wider one is
# reached sooner, and is harder to prove. They are tried in this order.
_WIDTHS = ((2, 2e-3), (1.3, 1e-4), (3, 1e-6))
# The most cells of one set to follow, and the narrowest share of a parameter's range that is kept or barred by itself.
_MOST_CELLS, _FINEST = 20_000, 1 / 256


@dataclass(frozen=True)
class Settling:
    """What simulation shows: runs settle within `steps`, at the arguments `rests` (n, n_args) if they arrive.

    `modes` (n_args, n_args) are those of the loop there, as `Flow` takes them.
    """

    steps: int
    rests: Array
    modes: Array


def settling(teacher: AbstractTeacher, simulation: Simulation) -> Settling:
    middle, alive = simulation.ends(teacher.draw(np.random.default_rng(0), _RUNS), steps := 16, disturbed=False)
    while True:
        last, kept = simulation.ends(middle, steps, disturbed=False)
        alive &= kept
        arrived = alive & teacher.settled(last)
        still = np.all(np.abs(last - middle) < _STILL * teacher.signature.arguments.radius, axis=1)
        frozen = np.all(np.abs(last - middle)[alive] < _FROZEN * teacher.signature.arguments.radius)
        if steps >= _LONGEST or frozen or (arrived & still).sum() > 0.9 * arrived.sum() > 0:
            return Settling(steps, last[arrived], _modes(teacher, simulation, last[arrived & still]))
        middle, steps = last, 2 * steps


def _modes(teacher: AbstractTeacher, simulation: Simulation, rests: Array) -> Array:
    """The real and imaginary parts of the eigenvectors at a rest, or the axes where those are nearly dependent."""
    radius = teacher.signature.arguments.radius
    modes, moving = np.eye(len(radius)), moving_places(teacher.signature)
    if len(rests):
        nudges = _STILL * np.diag(radius)[moving]
        ahead, behind = np.split(simulation.ends(rests[0] + np.vstack([nudges, -nudges]), 1, disturbed=False)[0], 2)
        rates, vectors = np.linalg.eig(((ahead - behind) / (2 * _STILL * radius))[:, moving].T)
        vectors = np.where(rates.imag < 0, vectors.imag, vectors.real)
        if np.linalg.cond(vectors) < _WORST_CONDITION:
            modes[np.ix_(moving, moving)] = vectors
    return radius[:, None] * modes


def find_invariant_sets(flow: Flow, seen: Settling, in_time: Callable[[], bool]) -> list[InvariantSet]:
    """Proved invariant sets for the places at which most runs rest."""
    signature, invariants, moving = flow.teacher.signature, [], moving_places(flow.teacher.signature)
    p, points, scale = (
        signature.blocks(seen.rests).parameters,
        seen.rests[:, moving],
        signature.arguments.radius[moving],
    )
    for _ in range(_MOST_SETS):
        if not len(points):
            break
        centre, near = _largest_group(flow.teacher, p, points, scale)
        periods = (seen.steps, 2 * seen.steps, seen.steps // 2)
        tries = (_invariant(flow, centre, p[near], period, width, in_time) for period in periods for width in _WIDTHS)
        if (invariant := next(filter(None, tries), None)) is not None:
            invariants.append(invariant)
        p, points = p[~near], points[~near]
    return invariants


def _largest_group(teacher: AbstractTeacher, p: Array, points: Array, scale: Array) -> tuple[Curve, NDArray[np.bool_]]:
    """A curve through the greater part of the rests, and which lie near it."""
    misses = np.abs((points - np.median(points, axis=0)) / scale).max(axis=1)
    near = np.ones(len(p), bool) if p.shape[1] else misses <= misses.min()
    for _ in range(4):
        curve = centre_curve(teacher, p[near], points[near])
        misses = np.abs((points - curve(p)) / scale).max(axis=1)
        near = misses <= max(_APART, np.median(misses) if p.shape[1] else misses.min())
    return curve, near


def _invariant(
    flow: Flow, centre: Curve, p: Array, period: int, width: tuple[float, float], in_time: Callable[[], bool]
) -> InvariantSet | None:
    """A proved set of this period and width, if the runs from its centre at the parameters `p` give hope of one."""
    teacher, fixed = flow.teacher, flow.teacher.signature.places["parameters"]
    centres = np.zeros((min(len(p), 32 if len(fixed) else 1), len(teacher.start)))
    centres[:, fixed] = p[: len(centres)]
    extents = flow.returns(InvariantSet(centre, np.zeros((2, len(teacher.start)))), period, centres, centres)[1]
    if np.isnan(extents).all():
        return None
    box = np.outer([-1, 1], width[0] * np.nanmax(extents, axis=0) + width[1] * teacher.signature.arguments.radius)
    box[:, fixed] = teacher.start.low[fixed], teacher.start.high[fixed]
    invariant = InvariantSet(centre, box)
    if not flow.returns(invariant, period, centres, centres)[0].any():
        return None
    barred = _failing_cells(flow, invariant, period, in_time)
    # Parameters stay as they are, so the induction holds for each value whose cells all return.
    left = ~np.any(np.all((barred[:, :1] <= centres) & (centres <= barred[:, 1:]), axis=2), axis=0)
    return replace(invariant, barred=barred) if left.any() else None


def _failing_cells(flow: Flow, invariant: InvariantSet, period: int, in_time: Callable[[], bool]) -> Array:
    """The parts (n, 2, n_args) of the set, whole but for their parameters, that hold a cell which may not return."""
    fixed, sides = flow.teacher.signature.places["parameters"], invariant.box[1] - invariant.box[0]
    low, high, failed, followed = invariant.box[:1], invariant.box[1:], [], 0
    while len(low):
        holds, _, blame = flow.returns(invariant, period, low, high)
        followed += len(low)
        low, high, blame = low[~holds], high[~holds], blame[~holds]
        # Where even the middle of a cell fails, all that halving can do is to bar fewer parameters.
        hopeless = ~flow.returns(invariant, period, (low + high) / 2, (low + high) / 2)[0]
        widths = (high - low) / sides
        blame[hopeless] = (widths * np.isin(np.arange(len(sides)), fixed) * (widths > _FINEST))[hopeless]
        blame[~hopeless] += 1e-12 * widths[~hopeless]
        given_up = ~blame.any(axis=1) | (followed + 2 * len(low) > _MOST_CELLS) | (not in_time())
        cells = np.repeat(invariant.box[None], given_up.sum(), axis=0)
        cells[:, :, fixed] = np.stack([low, high], axis=1)[given_up][:, :, fixed]
        failed.append(cells)
        if len(cells) and not len(fixed):
            break
        low, high = halves(low[~given_up], high[~given_up], blame[~given_up].argmax(axis=1))
    return np.unique(np.concatenate(failed), axis=0)
