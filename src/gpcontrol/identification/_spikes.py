"""Lone readings that only a fault of the sensor explains, such as a glitch on a bus.

A fit takes its errors to be normal, so a few of these would set the noise levels and hide all finer detail. They are
first found in the readings alone, since a plant with any memory cannot leap away and be back at once of itself. Those
that the inputs explain are then given back.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._explaining import Regression
from gpcontrol.logs import Log

_LONGEST = 3  # Readings in a row that can be a spike.
_AROUND = 2 * _LONGEST + 1  # A median of so many readings passes over them.
_FEWEST = 30  # Readings of a segment, to show how rough it usually is.
# A spike is more than so many times the roughness of nine readings in ten: 7.5 standard deviations of normal noise.
_OVER_MOST = 3.0
_OVER_FINEST = 3.5  # And so many times the smallest step, since the last digit of a reading may flicker.
# And so many times the sharpest bend that is left nearby without it. At a segment's ends one side is missing.
_OVER_BENDS, _AT_ENDS = 2.0, 12.0
_DRAGGED = 0.2  # A spike shifts the medians, so its neighbours seem to stand out too, by up to this share of it.
_MEMORY = 0.5  # The share of a real leap that must be left a step later. In a faster plant, it would look like a spike.


def spike_heights(readings: list[Array], logs: Sequence[Log]) -> list[Array]:
    """For one output's `readings` in each of the `logs`, the height of each spike, and 0 for each other reading."""
    heights = [_heights(own, log.segments) for own, log in zip(readings, logs, strict=True)]
    if not np.any(np.abs(np.hstack(heights)) > 0):
        return heights
    calm = [np.where(height == 0, own, np.nan) for own, height in zip(readings, heights, strict=True)]
    if _memory(calm, [log.inputs for log in logs]) <= _MEMORY:
        return [0 * own for own in readings]
    regression, every = Regression(readings, logs), np.hstack(heights)
    every[regression.rows[regression.explained_leaps(every[regression.rows])]] = 0
    return np.split(every, np.cumsum([len(own) for own in readings])[:-1])


def _heights(readings: Array, segments: Sequence[slice]) -> Array:
    """How far each of one run's readings that leaps out lies from its neighbours' course, and 0 for the others."""
    heights = 0 * readings
    for segment in segments:
        rows = segment.start + np.flatnonzero(np.isfinite(readings[segment]))
        if len(rows) >= _FEWEST and np.ptp(readings[rows]) > 0:
            heights[rows] = _leaps(readings[rows])
    return heights


def _leaps(readings: Array) -> Array:
    """`_heights`, for readings with no gap."""
    from scipy.interpolate import CubicSpline
    from scipy.ndimage import convolve1d, maximum_filter1d, median_filter

    # A median keeps an edge, so neither a change of slope nor a jump that lasts stands out.
    steps = np.diff(readings)
    rough = np.append(0, steps - median_filter(steps, _AROUND, mode="mirror"))
    level = np.cumsum(rough)
    least = max(_OVER_MOST * np.quantile(np.abs(rough), 0.9), _OVER_FINEST * np.abs(steps[steps != 0]).min())
    apart = np.abs(level - median_filter(level, _AROUND, mode="mirror"))
    calm = apart <= np.maximum(least, _DRAGGED * maximum_filter1d(apart, 3))
    if calm.all():
        return 0 * readings

    course = np.where(calm, readings, CubicSpline(np.flatnonzero(calm), readings[calm])(np.arange(len(calm))))
    bends = maximum_filter1d(np.pad(np.abs(np.diff(course, 2)), 1), _AROUND + 2)
    between = np.logical_or.accumulate(calm) & np.logical_or.accumulate(calm[::-1])[::-1]
    # The course is less sure across several leaps, and many of them are a plant that rings.
    crowd = convolve1d(1 * ~calm, np.ones(2 * _AROUND - 1), mode="constant")
    margin, heights = np.where(between, crowd * _OVER_BENDS, _AT_ENDS), readings - course
    return np.where((np.abs(heights) > np.maximum(margin * bends, least)) & (crowd <= _LONGEST), heights, 0)


def _memory(readings: list[Array], inputs: list[Array]) -> float:
    """The weight of each reading in a linear prediction of the next, beside the inputs. Noise lowers it."""
    tables = []
    for own, sent in zip(readings, inputs, strict=True):
        rows = np.flatnonzero(np.isfinite(own))
        tables.append(np.column_stack([own[rows[1:]], own[rows[:-1]], sent[rows[:-1]]]))
    table = np.vstack(tables)
    table = table[np.isfinite(table).all(axis=1)]
    table -= table.mean(axis=0)
    return float(np.linalg.lstsq(table[:, 1:], table[:, 0])[0][0])
