"""What the inputs explain of one output's readings, by a linear regression on the past.

Readings can look like a faulty sensor's and yet be the plant's answer to its inputs: a leap after a pulse, or a value
that repeats while the plant rests. These questions come before any fit, so a regression stands in for the model.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.logs import Log

_READINGS, _INPUTS = 3, 12  # How many earlier ones predict a reading.
_ROWS_PER_TERM = 5
_CHANCE = 3.0  # Standard errors of a prediction.
_NEARLY_ALL = 0.9  # Of the variance of an output's changes.
_EXACTLY = 0.005  # The share of a variance that rounding in a controller may leave.


class Regression:
    """One output's `readings` in each of the `logs`, with what came before each. Rows without a reading are left out.

    Attributes:
        rows: Where the readings lie in the logs, laid end to end.
        earlier: `(readings, _READINGS)`, the places of those before each in its segment, or -1.
    """

    def __init__(self, readings: list[Array], logs: Sequence[Log]) -> None:
        edges, values = np.cumsum([0, *map(len, readings)]), np.hstack(readings)
        starts = np.array([edge + s.start for edge, log in zip(edges, logs, strict=False) for s in log.segments])
        self.rows = np.flatnonzero(np.isfinite(values))
        self.values, self._start = values[self.rows], starts[np.searchsorted(starts, self.rows, "right") - 1]
        earlier = np.arange(len(self.rows))[:, None] - np.arange(1, _READINGS + 1)
        self.earlier = np.where(earlier >= np.searchsorted(self.rows, self._start)[:, None], earlier, -1)
        # A logged parameter acts on the plant as an input does. A segment's last row has neither.
        sent = np.vstack([np.hstack([log.inputs, log.parameters]) for log in logs])
        sent = np.where(np.isnan(sent), np.roll(sent, 1, axis=0), sent)
        self._moving = np.flatnonzero(np.isfinite(sent).all(axis=0) & (np.ptp(sent, axis=0) > 0))
        self._names, sent = logs[0].signals[1] + logs[0].signals[2], sent[:, self._moving]
        self._sent = (sent - np.median(sent, axis=0)) / np.ptp(sent, axis=0)
        self._held = np.mean(np.diff(sent, axis=0) == 0, axis=0) > 0.5

    def _inputs(self, ages: range, powers: int) -> Array:
        """The inputs of these `ages` in steps, and their first few `powers`: `(readings, terms)`."""
        sent = np.hstack([self._sent[np.maximum(self.rows - age, self._start)] for age in ages])
        return np.hstack([sent**power for power in range(1, powers + 1)])

    def _table(self, earlier: int, *terms: Array) -> Array:
        values = self.values[self.earlier[:, :earlier]] - self.values.mean()
        return np.column_stack([np.ones(len(values)), values / (self.values.std() or 1), *terms])

    def explained_leaps(self, heights: Array) -> NDArray[np.bool_]:
        """Which of the leaps with these `heights` `(readings,)` the inputs explain. Other readings have a height of 0.

        The first reading of a leap is predicted by a regression on all the others, and so on all other leaps. It is
        explained if that predicts most of it, or if nothing else in the logs shows what such inputs would do.
        """
        leaps = heights != 0
        used = (self.earlier[:, -1] >= 0) & ~leaps[self.earlier].any(axis=1)
        # An input that is seldom changed does not follow the readings, so an answer in its own row is the plant's.
        now = self._inputs(range(1), 1)[:, self._held]
        table = self._table(_READINGS, self._inputs(range(1, _INPUTS + 1), 2), now)[used]
        explained, calm = np.zeros(len(leaps), bool), ~leaps[used]
        if calm.sum() <= _READINGS:
            return explained
        basis, values = _basis(table), self.values[used]
        free = np.maximum(1 - np.sum(basis**2, axis=1), 1e-12)
        missed = np.abs(values - basis @ (basis.T @ values)) / free
        noise = np.sqrt(_left(table[calm], values[calm]) / max(calm.sum() - basis.shape[1], 1))
        explained[used] = missed < np.maximum(np.abs(heights[used]) / 2, _CHANCE * noise * np.sqrt(1 / free - 1))
        explained &= leaps
        for later in np.flatnonzero(leaps & ~used):
            explained[later] = any(explained[place] for place in self.earlier[later] if place >= 0)
        return explained

    def explains_rests(self) -> bool:
        """Whether the output changes just when and as the inputs make it, and so repeats because the plant rests.

        A slow sensor also reports what the plant has done since the last reading, at a row where no input changed.
        """
        used = self.earlier[:, 0] >= 0
        changes = (self.values - self.values[self.earlier[:, 0]])[used]
        tables = (self._table(1, self._inputs(range(age, age + 2), 3))[used] for age in range(_INPUTS))
        return min(_left(table, changes) for table in tables) < (1 - _NEARLY_ALL) * float(changes @ changes)

    def same_row_inputs(self) -> dict[str, bool]:
        """The inputs whose value in a reading's own row explains most of what the past leaves of that reading.

        With each comes whether that must be feed-through, since no controller seems to have set it from the reading. A
        controller's input follows earlier readings too, or else changes at every step, in exact step with the reading.
        """
        used = self.earlier[:, -1] >= 0
        earlier = self._inputs(range(1, _INPUTS + 1), 1)
        blind, table, values = self._table(0, earlier)[used], self._table(_READINGS, earlier)[used], self.values[used]
        if len(table) < _ROWS_PER_TERM * table.shape[1]:
            return {}
        found, unexplained = {}, _left(table, values) - 1e-12 * np.var(values) * len(values)
        for j, now, held in zip(self._moving, self._inputs(range(1), 1)[used].T, self._held, strict=True):
            if (left := _left(np.column_stack([table, now]), values)) < unexplained / 2:
                follows = len(now) * (_left(blind, now) / (_left(table, now) + 1e-300) - 1) > _READINGS * _CHANCE**2
                found[self._names[j]] = bool(not follows and (held or left > _EXACTLY * unexplained))
        return found


def _basis(table: Array) -> Array:
    """Orthonormal columns that span those of the `table`."""
    vectors, sizes, _ = np.linalg.svd(table, full_matrices=False)
    return np.asarray(vectors[:, sizes > 1e-9 * sizes[0]])


def _left(table: Array, values: Array) -> float:
    """The sum of the squares that a regression of the `values` on the `table` leaves."""
    return float(np.sum((values - table @ np.linalg.lstsq(table, values, rcond=1e-9)[0]) ** 2))
