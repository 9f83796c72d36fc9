"""Putting samples on the plant's step, and splitting them at gaps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpcontrol.arrays import Array

_JITTER = 0.25  # Of a step: how far off a time stamp may be in a log with one row a step.
_DRIFT = 0.02  # The relative error of such a log's mean period.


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
        and not np.any(np.abs(time[2:] - time[:-2] - dt) < 1e-6 * dt)  # A simulator's extra row, within a step.
    )


def resample(time: Array, readings: Array, held: Array, dt: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the time, readings and held signals of each stretch of whole steps.

    `readings` `(rows, n)` are values at an instant of `time` `(rows,)`, and are interpolated.
    `held` `(rows, m)` are values that last until the next row, and are averaged over a step.
    """
    bridge = max(dt, 1.5 * typical_period(time)) * (1 + 1e-6)
    after_gap = np.append(True, np.diff(time) > bridge)
    held = np.column_stack([_hold(column, after_gap) for column in held.T])
    if is_one_row_a_step(time, dt):
        regular = np.append(np.abs(np.diff(time) / dt - 1) < _JITTER, False)
        yield from _split(time, readings, np.where(regular[:, None], held, np.nan))
        return
    for start, stop in pairwise([*np.flatnonzero(after_gap), len(time)]):
        t = time[start:stop] - time[start]
        grid = np.minimum(dt * np.arange(int(t[-1] / dt + 1e-6) + 1), t[-1])
        if len(grid) > 1:
            yield from _split(
                time[start] + grid,
                np.column_stack([_interpolate(grid, t, c, bridge) for c in readings[start:stop].T]),
                np.column_stack([_average(grid, t, c, bridge) for c in held[start:stop].T]),
            )


def _hold(values: Array, after_gap: Array) -> Array:
    """Fill in a signal that is written only when it changes: most cells are empty, and most values stand alone."""
    written = np.isfinite(values)
    if written.mean() > 0.5 or np.sum(written[1:] & written[:-1]) > written.sum() / 2:
        return values
    return values[np.maximum.accumulate(np.where(written | after_gap, np.arange(len(values)), 0))]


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


def _split(time: Array, readings: Array, held: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Cut after each row whose step is not known, and trim the rows without any reading."""
    ends = np.flatnonzero(np.isnan(held).any(axis=1)) + 1
    for start, stop in pairwise([0, *ends]):
        rows = start + np.flatnonzero(np.isfinite(readings[start:stop]).any(axis=1))
        if len(rows) > 1:
            piece = slice(rows[0], rows[-1] + 1)
            yield time[piece], readings[piece], np.vstack([held[piece][:-1], np.full(held.shape[1], np.nan)])
