"""Choosing which arguments to label for training. None of these is ever a trial of a claim."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.kernel._student import Student
from gpcontrol.trials import LabelPool, Rehearsal

_CANDIDATES = 20


class Spending(NamedTuple):
    """How the solves of training are shared out.

    Attributes:
        survey: Uniform labels for each argument, in the first fit.
        growth: The labels that a round adds, as a share of those so far.
        on_runs, on_disputes: The shares of those that lie on runs, and where two fits disagree.
        most_doubt: Beyond so many units of error, a disagreement counts no more.
        towards_faces: Whether half the disputes are sought near the faces of the box.
    """

    survey: int
    growth: float
    on_runs: float
    on_disputes: float
    most_doubt: float
    towards_faces: bool


def spending(law: AbstractTeacher) -> Spending:
    """Under a tolerance a miss is a miss, wherever it is.

    Without one the budget is fixed, and the largest errors set the bound. They lie where no label is yet, often near
    the faces, and small rounds find them best.
    """
    if law.tolerance is None:
        return Spending(survey=50, growth=1 / 8, on_runs=1 / 4, on_disputes=1, most_doubt=10, towards_faces=True)
    return Spending(survey=100, growth=1 / 4, on_runs=1 / 8, on_disputes=1 / 2, most_doubt=2, towards_faces=False)


def at_rest(law: AbstractTeacher, parameters: Array) -> tuple[Array, Array]:
    """The arguments (n, n_args) and inputs (n, n_inputs) of the steady state for `parameters` (n, n_parameters)."""
    x, u = law.steady_state(parameters)
    return law.signature.join(x, parameters, u), u


def around(law: AbstractTeacher, centres: Array, count: int, rng: np.random.Generator) -> Array:
    """Points at many distances from `centres`, from a thousandth to a third of the box."""
    spread = law.start.radius * 10 ** rng.uniform(-2.7, -0.5, (count, 1))
    return _within_limits(law, rng.choice(centres, count) + spread * rng.normal(size=(count, len(law.start))))


def near_faces(law: AbstractTeacher, count: int, rng: np.random.Generator) -> Array:
    """Points that crowd towards the faces and corners of the box, where constraints bite and labels are few."""
    return law.start.centre + law.start.radius * np.cos(rng.uniform(0, np.pi, (count, len(law.start))))


def near_errors(law: AbstractTeacher, pool: LabelPool, errors: Array, count: int, rng: np.random.Generator) -> Array:
    """Points near labels with large `errors`. Steps follow the labels nearby, and so keep to thin regions."""
    z = pool.arguments / law.start.radius
    k = min(len(z), 4 * z.shape[1] + 4)
    worst = np.argsort(-errors)[: 2 * count + 1]
    distances, nearest = KDTree(z).query(z[worst], k=list(range(1, k + 1)))
    # Labels that are already crowded count for less, or all would end up in one steep sliver.
    weights = np.minimum(errors[worst], 1.5) ** 4 * distances[:, -1] ** (z.shape[1] / 2) + 1e-30
    drawn = rng.choice(len(worst), count, p=weights / weights.sum())
    chosen = worst[drawn]
    neighbours = z[nearest[drawn]] - z[chosen, None]
    steps = np.einsum("nk,nkd->nd", rng.normal(size=(count, k)), neighbours) / np.sqrt(k)
    return _within_limits(law, (z[chosen] + steps * 10 ** rng.uniform(-0.3, 0.7, (count, 1))) * law.start.radius)


def disputed(new: Student, old: Student, pool: LabelPool, count: int, rng: np.random.Generator) -> Array:
    """Points that look feasible, where two successive fits disagree: one of them is wrong there."""
    law, plan = new.law, spending(new.law)
    candidates = law.draw(rng, _CANDIDATES * count)
    if plan.towards_faces:
        candidates[::2] = near_faces(law, len(candidates[::2]), rng)
    doubt = np.minimum(new.errors(candidates, old(candidates)), plan.most_doubt) ** 2 + 1e-9
    candidates = candidates[np.argsort(rng.exponential(size=len(doubt)) / doubt)]
    known = np.vstack([pool.arguments, pool.infeasible]) / law.start.radius
    nearest = KDTree(known).query(candidates / law.start.radius)[1]
    return candidates[np.flatnonzero(nearest < len(pool.arguments))[:count]]


def along(
    law: AbstractTeacher, runs: Rehearsal, which: NDArray[np.bool_], count: int, rng: np.random.Generator
) -> Array:
    """Points on the runs marked by `which`: early ones, where runs move fast, and those just before each run's end."""
    if not which.any():
        return runs.arguments[0, :0]
    chosen = rng.choice(np.flatnonzero(which), count)
    ends = runs.ends[chosen]
    distance = ((ends + 1) ** rng.random(count)).astype(int)
    steps = np.where(runs.failed[chosen] & (rng.random(count) < 0.7), ends - distance, distance)
    points = runs.arguments[np.clip(steps, 0, len(runs.arguments) - 1), chosen]
    visited = runs.arguments[:, which].reshape(-1, points.shape[1])
    extremes = visited[np.concatenate([visited.argmin(axis=0), visited.argmax(axis=0)])]
    return np.unique(_within_limits(law, np.vstack([points, extremes])), axis=0)


def _within_limits(law: AbstractTeacher, points: Array) -> Array:
    return np.clip(points, law.signature.arguments.low, law.signature.arguments.high)
