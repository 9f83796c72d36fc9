"""Largest values of functions over a set, from samples and a local search around the best of them."""

import itertools
from collections.abc import Callable

import numpy as np

from gpcontrol.arrays import Array

# This many scores climb at once. Each trial yields every score, so all at once would need their square in memory.
_GROUP = 64


def into_box(points: Array) -> Array:
    """The nearest points of [-1, 1]^dimension."""
    return np.clip(points, -1, 1)


def maximise(
    score: Callable[[Array], Array], points: Array, project: Callable[[Array], Array] = into_box
) -> tuple[Array, Array]:
    """The largest value found of each of m scores, (m,), and where it was found, (m, dimension).

    `score` maps (n, dimension) to (n, m), and `project` returns points to the set. NaN counts as infinite.
    """

    def values_at(candidates: Array) -> Array:
        return np.nan_to_num(score(candidates), nan=np.inf, posinf=np.inf, neginf=-np.inf)

    values = values_at(points)
    best, where = values.max(axis=0), points[values.argmax(axis=0)]
    # A score that is the same everywhere needs no search.
    varying = np.flatnonzero(best > values.min(axis=0))
    rng = np.random.default_rng(1)
    groups = [varying[first : first + _GROUP] for first in range(0, len(varying), _GROUP)]
    for step, group in itertools.product(np.geomspace(0.3, 0.003, 14), groups):
        trials = where[group, None] + step * rng.standard_normal((len(group), 32, points.shape[1]))
        trials = project(trials.reshape(-1, points.shape[1]))
        values = values_at(trials)
        better = values.max(axis=0) > best
        best, where = np.maximum(best, values.max(axis=0)), np.where(better[:, None], trials[values.argmax(0)], where)
    return best, where
