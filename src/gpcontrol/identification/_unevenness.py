"""Errors that are not alike everywhere: louder in part of the logged range, or coming in kicks or slow drifts.

The model has one level of normal noise for each state. The likeliest level is an average, and gives a tube that is too
narrow wherever the plant is louder. So at a sign of such unevenness, the level is set by the logs' loudest part.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import Fitter, Iterate
from gpcontrol.identification._linearise import Noise
from gpcontrol.identification._validation import ModelCandidate

_PARTS = 4  # The rows are sorted by each signal in turn, and cut into so many parts.
_TAIL = 0.997  # This quantile of the errors decides whether a whole run stays in its tube. Normal ones have 3 there.
# Signs that a right model seldom gives: a part's mean square of one-step errors, in standard errors above that of all
# rows, and that quantile.
_LOUD_PART, _HEAVY_TAIL = 2.7, 3.8
# What the noise is then raised to leave of the loudest part's RMS error, and of that quantile. Both are below the
# figures of normal noise, since they rest on few rows, and a part has a louder end.
_PART_LEFT, _TAIL_LEFT = 0.8, 2.4
_RAISES = 4  # Each falls short by what the measurement noise makes up of the errors.
_LEAD = 3  # Rows of a segment that place the state.
_AFTER_MEDIAN = 0.45  # The share of white noise's variance that is left in the median of three.


def loudest_noise(fitter: Fitter, fit: Iterate, candidate: ModelCandidate, noise: Noise) -> Noise:
    """The `noise`, with as much process noise as the loudest part of the logs needs if they are uneven."""
    fit = replace(fit, hyper=replace(fit.hyper, noise=candidate.noise))
    horizon = candidate.horizons[candidate.horizon_against(candidate)]
    parts, excess = _loudest_part(fitter, fit)
    errors = _lasting_errors(fitter, fit, noise, horizon)
    if not candidate.suspect and excess < _LOUD_PART and _tail(errors) < _HEAVY_TAIL:
        return noise
    for _ in range(_RAISES):
        loudness = max(np.sqrt(_mean_squares(errors, parts)[0].max()) / _PART_LEFT, _tail(errors) / _TAIL_LEFT)
        if loudness <= 1:
            break
        noise = noise.times(loudness, 1)
        errors = _lasting_errors(fitter, fit, noise, horizon)
    return noise


def _loudest_part(fitter: Fitter, fit: Iterate) -> tuple[list[NDArray[np.intp]], float]:
    """Each part's rows `(signals, rows)`, and by how many standard errors the loudest one's single steps stand out."""
    tracked = fitter.track(fit)
    parts = np.array_split(np.argsort(tracked.points, axis=0, kind="stable").T, _PARTS, axis=1)
    single = np.where(fit.runs.first[:, None], np.nan, tracked.errors(fit.runs.readings))
    squares, counts = _mean_squares(single[:, fit.runs.logged], parts)
    return parts, float(np.max((squares / (squares.mean(axis=0) + 1e-300) - 1) * np.sqrt(counts / 2)))


def _lasting_errors(fitter: Fitter, fit: Iterate, noise: Noise, horizon: int) -> Array:
    """The errors `(rows, logged outputs)` of running free for up to `horizon` steps, in standard deviations.

    Each is the median of three in a row, so that a sensor's lone outliers do not count. NaN marks where there is none.
    """
    from scipy.ndimage import median_filter

    runs, place = fit.runs, fit.runs.places[0] - _LEAD
    errors = np.full(runs.readings.shape, np.nan)
    for turn in (0, 1):
        blind = (place >= 0) & (place // horizon % 2 == turn)
        free = fitter.tracker.track(runs.without(blind), fit.estimate, noise)
        variance = free.variance - (1 - _AFTER_MEDIAN) * noise.measurement**2
        errors[blind] = ((runs.readings - free.expected) / np.sqrt(variance + 1e-300))[blind]
        del free  # A second one beside it would set the peak of a long log's memory.
    for column in errors.T:
        known = np.isfinite(column)
        column[known] = median_filter(column[known], 3)
    return errors[:, runs.logged]


def _mean_squares(errors: Array, parts: list[NDArray[np.intp]]) -> tuple[Array, Array]:
    """Of the `errors` that are not NaN in each part, and how many those are: `(parts, signals, outputs)` each."""
    counts = np.array([np.isfinite(errors[rows]).sum(axis=1) for rows in parts])
    return np.array([np.nansum(errors[rows] ** 2, axis=1) for rows in parts]) / np.maximum(counts, 1), counts


def _tail(errors: Array) -> float:
    return float(np.max(np.quantile(np.abs(np.nan_to_num(errors)), _TAIL, axis=0)))
