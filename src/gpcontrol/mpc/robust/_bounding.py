"""Largest values of functions of a model's Jacobian over the whole box, by intervals and branch and bound.

Intervals bound each entry of the Jacobian on a cell. A cell whose bound is no higher than a value already seen is done
with, and the others are halved. The cells that stay high close in on any peak, however narrow.
"""

from collections.abc import Callable
from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array

Score = Callable[[Array, Array], Array]
"""From the middles and radii (n, rows, columns) of interval Jacobians to bounds (n, m) on m sizes of all of them."""

# The search aims for bounds within the first share of the largest value seen. Within the second, they are still used.
_AIM, _USABLE = 1e-4, 2e-3
# The work of one search, in operations on intervals, where a score counts as this many for each entry and cell. It is
# a few tenths of a second. More proves larger models, and keeps those that it still cannot prove waiting for longer.
_EFFORT, _PER_ENTRY = 2e7, 20
# The cells halved in one round. Few reach a narrow peak with less work, and many spend less of it in Python.
_ROUND = 64
# Ends a search that closes in on one point at which intervals give no bound, such as a kink.
_MOST_ROUNDS = 200
# Covers the rounding of a score, and of the design's sums of it.
_ROUNDING = 1e-12


class Largest(NamedTuple):
    """For each score, the largest value `seen` (m,) and `where` (m, dimension). `bound` (m,) is None unless proved."""

    seen: Array
    where: Array
    bound: Array | None


class Bounder:
    """For `function`, from a point of [-1, 1]^dimension in parts to a Jacobian of this `shape` by rows, and the model.

    The model is bounded too, since a slope can be finite where its function is undefined, as that of log is.
    """

    def __init__(self, function: ca.Function, shape: tuple[int, int]) -> None:
        self._tape, self._shape = expr.Tape(expr.to_graph(function)), shape
        self._most_cells = _EFFORT / (len(self._tape) + _PER_ENTRY * shape[0] * shape[1])

    def largest(self, score: Score, seen: Array, where: Array) -> Largest:
        """Improve on the values `seen` (m,) at `where` (m, dimension), and bound them if that takes little work."""
        dimension = where.shape[1]
        low, high = -np.ones((1, dimension)), np.ones((1, dimension))
        bounds, spent = self._bounds(score, low, high), 0
        for _ in range(_MOST_ROUNDS):
            excess = self._excess(bounds, seen)
            worst = np.argsort(-excess, kind="stable")[: min(np.sum(excess > _AIM), _ROUND)]
            if not len(worst) or (spent := spent + len(worst) * (2 * dimension + 1)) > self._most_cells:
                break
            middles = (low[worst] + high[worst]) / 2
            values = np.nan_to_num(self._bounds(score, middles, middles), posinf=0)
            higher = values.max(axis=0) > seen * (1 + _AIM)
            seen = np.where(higher, values.max(axis=0), seen)
            where = np.where(higher[:, None], middles[values.argmax(axis=0)], where)
            halves = self._halves(score, low[worst], high[worst])
            low, high, bounds = (
                np.vstack([np.delete(old, worst, axis=0), new])
                for old, new in zip((low, high, bounds), halves, strict=True)
            )
        proved = self._excess(bounds, seen).max() <= _USABLE
        return Largest(seen, where, bounds.max(axis=0) * (1 + _ROUNDING) if proved else None)

    def _halves(self, score: Score, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """The halves of each cell (n, dimension) and their bounds, across the axis for which those are best."""
        count, dimension = low.shape
        middles, axes = (low + high) / 2, np.eye(dimension, dtype=bool)[:, None]
        lows = np.array([np.broadcast_to(low, (dimension, *low.shape)), np.where(axes, middles, low)])
        highs = np.array([np.where(axes, middles, high), np.broadcast_to(high, (dimension, *low.shape))])
        middle, radius = self._enclose(lows.reshape(-1, dimension), highs.reshape(-1, dimension))
        # The logarithm lets an axis that rids one half of a vast bound beat one that trims both. Ties go to the widest.
        looseness = np.log(np.minimum(np.nan_to_num(radius, nan=np.inf).sum(axis=(1, 2)), 1e300) + 1e-300)
        merit = looseness.reshape(2, dimension, count).sum(axis=0) - 1e-6 * np.log(high - low + 1e-300).T
        rows = np.ravel_multi_index((np.c_[0:2], merit.argmin(axis=0), np.arange(count)), lows.shape[:3]).ravel()
        return (
            lows.reshape(-1, dimension)[rows],
            highs.reshape(-1, dimension)[rows],
            _scored(score, middle[rows], radius[rows]),
        )

    def _enclose(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The middles and radii of the Jacobians on cells. A radius is NaN where the model may be undefined."""
        below, above = self._tape.enclose(low, high)
        middle = below / 2 + above / 2
        radius = np.where(
            np.isnan(middle).any(axis=1, keepdims=True), np.nan, np.maximum(above - middle, middle - below)
        )
        middle, radius = (
            part[:, : self._shape[0] * self._shape[1]].reshape(-1, *self._shape) for part in (middle, radius)
        )
        return middle, radius

    def _bounds(self, score: Score, low: Array, high: Array) -> Array:
        return _scored(score, *self._enclose(low, high))

    @staticmethod
    def _excess(bounds: Array, seen: Array) -> Array:
        """By what share each cell's bounds (n, m) exceed what was seen. A tiny size counts as none."""
        return np.asarray(np.max((bounds - seen) / (seen + 1e-6 * seen.max() + 1e-12), axis=1))


def _scored(score: Score, middle: Array, radius: Array) -> Array:
    """Infinite where a Jacobian has no bound, or one too vast to compute with."""
    known = np.all(np.abs(middle) + radius < 1e100, axis=(1, 2), keepdims=True)
    return np.where(known[:, 0], score(np.where(known, middle, 0), np.where(known, radius, 0)), np.inf)
