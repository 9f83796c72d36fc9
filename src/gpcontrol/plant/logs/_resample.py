"""Putting samples on the plant's step, and splitting them at gaps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.errors import Error

_MAX_DISPLACEMENT = 3  # Rows further out of order than this suggest a clock that was set back.
_JITTER = 0.25  # Of a step: how far off a time stamp may be in a log with one row a step.
_DRIFT = 0.02  # The relative error of such a log's mean period.

Piece = tuple[Array, Array, Array]


def chronological(time: Array, values: Array, place: Callable[[int], str]) -> NDArray[np.intp]:
    """Return the rows in order of time, without those that have no time or repeat another."""
    rows = np.flatnonzero(np.isfinite(time))
    if np.all(np.diff(time[rows]) <= 0):
        rows = rows[::-1]
    _, first = np.unique(np.nan_to_num(np.column_stack([time, values])[rows], nan=np.inf), axis=0, return_index=True)
    rows = rows[np.sort(first)]
    order = np.argsort(time[rows], kind="stable")
    if np.any(np.abs(order - np.arange(len(rows))) > _MAX_DISPLACEMENT):
        back = int(np.argmin(np.diff(time[rows])))
        raise Error(
            f"{place(rows[back + 1])}: the time goes back from {time[rows[back]]:.10g} to "
            f"{time[rows[back + 1]]:.10g}. If a new run starts there, give it a log of its own; "
            "otherwise sort the rows."
        )
    rows = rows[order]
    repeated = np.flatnonzero(np.diff(time[rows]) == 0)
    if len(repeated):
        raise Error(
            f"{place(rows[repeated[0] : repeated[0] + 2].max())}: an earlier row has the same time "
            "and other values. Remove one of them or, if the clock is coarse and no sample is "
            "missing, give the time between rows as period=."
        )
    return rows


def typical_period(time: Array) -> float:
    """Return the mean time between rows, gaps left out."""
    intervals = np.diff(time)
    return float(intervals[intervals < 1.5 * np.quantile(intervals, 0.5, method="lower")].mean())


def is_one_row_a_step(time: Array, dt: float) -> bool:
    """Say whether the rows are the plant's steps already, but for jitter and gaps."""
    intervals = np.diff(time) / dt
    intervals = intervals[intervals < 1.5]
    return bool(
        len(intervals) >= 0.25 * (len(time) - 1)
        and abs(intervals.mean() - 1) < _DRIFT + _JITTER / len(intervals)
        and np.mean(np.abs(intervals - 1) < _JITTER) > 0.95
    )


def resample(time: Array, readings: Array, held: Array, dt: float) -> Iterator[Piece]:
    """Yield the time, readings and held signals of each stretch of whole steps.

    Args:
        time: `(rows,)`, increasing.
        readings: `(rows, n)`, values at an instant, which are interpolated.
        held: `(rows, m)`, values that last until the next row, which are averaged over a step.
        dt: The step.
    """
    if is_one_row_a_step(time, dt):
        regular = np.append(np.abs(np.diff(time) / dt - 1) < _JITTER, False)
        yield from _split(time, readings, np.where(regular[:, None], held, np.nan))
        return
    bridge = max(dt, 1.5 * typical_period(time)) * (1 + 1e-6)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(time) > bridge) + 1), len(time)]):
        t = time[start:stop] - time[start]
        grid = np.minimum(dt * np.arange(int(t[-1] / dt + 1e-6) + 1), t[-1])
        if len(grid) > 1:
            yield from _split(
                time[start] + grid,
                np.column_stack([_interpolate(grid, t, c, bridge) for c in readings[start:stop].T]),
                np.column_stack([_average(grid, t, c, bridge) for c in held[start:stop].T]),
            )


def _interpolate(grid: Array, time: Array, values: Array, bridge: float) -> Array:
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(grid), np.nan)
    time, slack = time[known], 1e-6 * bridge
    padded = np.concatenate([[-np.inf], time, [np.inf]])
    before = padded[np.searchsorted(padded, grid + slack) - 1]
    after = padded[np.searchsorted(padded, grid - slack)]
    return np.where(after - before <= bridge, np.interp(grid, time, values[known]), np.nan)


def _average(grid: Array, time: Array, values: Array, bridge: float) -> Array:
    known = np.isfinite(values)
    known[[0, -1]] = True
    time, values = time[known], values[known][:-1]
    lengths = np.diff(time)
    unknown = np.isnan(values) | (lengths > bridge)

    def over_steps(rate: Array) -> Array:
        return np.diff(np.interp(grid, time, np.append(0, np.cumsum(rate * lengths)))) / np.diff(grid)

    mean = over_steps(np.where(unknown, 0, values))
    return np.append(np.where(over_steps(unknown.astype(float)) > 1e-6, np.nan, mean), np.nan)


def _split(time: Array, readings: Array, held: Array) -> Iterator[Piece]:
    """Cut after each row whose step is not known, and trim the rows without any reading."""
    ends = np.flatnonzero(np.isnan(held).any(axis=1)) + 1
    read = np.isfinite(readings).sum(axis=1)
    for start, stop in pairwise([0, *ends]):
        rows = start + np.flatnonzero(read[start:stop])
        if len(rows) > 1:
            piece = slice(rows[0], rows[-1] + 1)
            yield time[piece], readings[piece], np.vstack([held[piece][:-1], np.full(held.shape[1], np.nan)])
