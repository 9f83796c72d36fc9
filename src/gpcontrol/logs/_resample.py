"""Putting samples on the plant's step, and splitting them at gaps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpcontrol.arrays import Array

_JITTER = 0.25  # Of a step: how far off a time stamp may be in a log with one row a step.
_DRIFT = 0.02  # The relative error of such a log's mean period.
_LONG = 32  # Rows that lie within one step of an even grid by chance are fewer than this.
MUCH = 0.1  # The share of a log that is never left out without a word.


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
        and not np.any(np.abs((time[2:] - time[:-2]) / dt - 1) < _JITTER)  # An extra row, within a step.
    )


def evened(time: Array, dt: float) -> Array:
    """Return the times of the samples, where a coarse clock has stamped evenly spaced rows unevenly.

    Such stamps stay in a band less than a step wide around a straight line. A missing row would shift all later ones
    out of it, so the rows are split at the largest shift until each stretch fits a line or is too short to tell.
    """
    even, least = time.copy(), min(_LONG, max(len(time), 10))
    stretches = list(pairwise([0, *np.flatnonzero(np.diff(time) > 1.95 * dt) + 1, len(time)]))
    while stretches:
        start, stop = stretches.pop()
        stamps, rows = time[start:stop], np.arange(stop - start)
        if len(rows) < least or abs(np.ptp(stamps) / (dt * rows[-1]) - 1) > MUCH:
            continue
        if np.sum(np.abs(np.diff(stamps) / dt - 1) >= _JITTER) < 3:
            continue
        slope, first = np.polyfit(rows, stamps, 1)
        off = stamps - first - slope * rows
        if np.ptp(off) < 0.95 * dt and abs(slope / dt - 1) < _DRIFT:
            even[start:stop] -= off
        else:  # Never right at an end, so that the work stays in proportion to the rows.
            cut = start + 1 + np.clip(np.abs(np.cumsum(off)).argmax(), len(rows) // 50, rows[-2] - len(rows) // 50)
            stretches += [(start, cut), (cut, stop)]
    return np.maximum.accumulate(even) - even[0]


def bridged(time: Array, columns: Array, dt: float) -> float:
    """Return the longest hole that is no gap. Where signals have rows of their own, the fastest one sets the period."""
    written = [time[np.isfinite(column)] for column in columns.T]
    fastest = min((typical_period(times) for times in written if len(times) > 1), default=0)
    return max(dt, 1.5 * typical_period(time), 1.5 * min(fastest, 1.05 * dt)) * (1 + 1e-6)


def resample(time: Array, readings: Array, held: Array, dt: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the time, readings and held signals of each stretch of whole steps.

    `readings` `(rows, n)` are values at an instant of `time` `(rows,)`, and are interpolated.
    `held` `(rows, m)` are values that last until the next row, and are averaged over a step.
    """
    bridge = bridged(time, np.hstack([readings, held]), dt)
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
    """Fill in a signal that is written when it changes, or at a slower rate. Other empty cells are failures.

    In the first case most cells are empty, and most values stand alone. In the second the holes come regularly.
    """
    written = np.isfinite(values)
    on_change = written[:-1].mean() <= 0.5 and np.sum(written[1:] & written[:-1]) <= written.sum() / 2
    spacing = np.diff(np.flatnonzero(written[:-1] & ~written[1:]))
    regular = len(spacing) >= 5 and np.mean(np.abs(spacing - np.median(spacing)) <= 1) >= 0.95
    regular = regular and np.diff(np.flatnonzero(written)).max() <= np.median(spacing) + 1
    if not (on_change or regular):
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
    shown = after - before <= bridge
    if len(time) < 2 or 1.5 * typical_period(time) > bridge:  # A slow sensor: each reading counts at its nearest step.
        shown[np.searchsorted((grid[1:] + grid[:-1]) / 2, time[time < 1.5 * grid[-1] - 0.5 * grid[-2]])] = True
    return np.where(shown, np.interp(grid, time, values[known]), np.nan)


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
