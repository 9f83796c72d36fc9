"""Errors that are not alike everywhere: louder in part of the logged range, or coming in kicks or slow drifts.

The model has one level of normal noise for each state. The likeliest level is an average, and gives a tube that is too
narrow wherever the plant is louder. So at a sign of such unevenness, the level is set by the logs' loudest part.
"""

from __future__ import annotations

import contextlib

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import BREAKDOWNS, EVIDENT, Fitter, Iterate
from gpcontrol.identification._linearise import Noise
from gpcontrol.identification._validation import ModelCandidate, longer_horizons

_PARTS = 4  # The rows are sorted by each signal in turn, and cut into so many parts.
_TAIL = 0.997  # This quantile of the errors decides whether a whole run stays in its tube. Normal ones have 3 there.
# Signs that a right model seldom gives: a part's mean square of one-step errors, in standard errors above that of all
# rows, and that quantile.
_LOUD_PART, _HEAVY_TAIL = 2.7, 3.8
# What the noise is then raised to leave of the loudest part's RMS error, and of that quantile. Both are below the
# figures of normal noise, since they rest on few rows, and a part has a louder end.
_PART_LEFT, _TAIL_LEFT = 0.8, 2.4
# A kick leaves one-step errors of one sign, each about this share of the last, until the filter has caught up.
_FADING = 0.6
_LONE = 5.0  # An error counts as at most so many median ones, so that a sensor's outlier cannot pass for a kick.
_FALSE_KICK = 0.02  # The chance that normal errors pass for a kick.
# Few kicks cannot show how large the next may be. So with kicks, the quantile counts for more by this share over
# the root of the number of rows beyond it, and at most doubles. That covers 0.95 after five kicks of normal size.
_KICK_DOUBT = 0.8
_RAISES = 4  # Each falls short by what the measurement noise makes up of the errors.
_LEAD = 3  # Rows of a segment that place the state.
_AFTER_MEDIAN = 0.45  # The share of white noise's variance that is left in the median of three.


def loudest_noise(fitter: Fitter, fit: Iterate, candidate: ModelCandidate, noise: Noise) -> Noise:
    """The `noise`, with as much process noise as the loudest part of the logs needs if they are uneven."""
    fit = fitter.under(fit, candidate.noise)
    parts, single = _single_steps(fitter, fit)
    horizon, errors = _longest_errors(fitter, fit, noise, candidate.horizons[candidate.horizon_against(candidate) :])
    kicked = _has_kicks(single) or _tail(errors) >= _HEAVY_TAIL
    if not (kicked or candidate.suspect or candidate.gain >= EVIDENT or _has_loud_part(single, parts)):
        return noise
    doubt = 1 + kicked * min(_KICK_DOUBT / np.sqrt((1 - _TAIL) * len(errors)), 1)

    def raised(noise: Noise, horizon: int, errors: Array) -> Noise:
        for _ in range(_RAISES):
            loudest = np.sqrt(_mean_squares(errors, parts)[0].max())
            loudness = max(loudest / _PART_LEFT, doubt * _tail(errors) / _TAIL_LEFT)
            if loudness <= 1:
                break
            noise = noise.times(loudness, 1)
            horizon, errors = _longest_errors(fitter, fit, noise, [horizon])
        return noise

    noise = raised(noise, horizon, errors)
    # A fault that lasts shows its full size only over the longer stretches of a long log.
    if candidate.misfit and horizon == candidate.horizons[0] and (longer := longer_horizons(fit.runs, candidate)):
        noise = raised(noise, *_longest_errors(fitter, fit, noise, longer))
    return noise


def is_uneven(fitter: Fitter, candidate: ModelCandidate) -> bool:
    """Whether its errors of single steps have a loud part or kicks."""
    fit = fitter.under(candidate.fit, candidate.noise)
    parts, single = _single_steps(fitter, fit)
    return _has_loud_part(single, parts) or _has_kicks(single)


def _single_steps(fitter: Fitter, fit: Iterate) -> tuple[list[NDArray[np.intp]], Array]:
    """Each part's rows `(signals, rows)`, and the standardised errors `(rows, logged outputs)` of single steps."""
    tracked = fitter.track(fit)
    parts = np.array_split(np.argsort(tracked.points, axis=0, kind="stable").T, _PARTS, axis=1)
    return parts, np.where(fit.runs.first[:, None], np.nan, tracked.errors(fit.runs.readings))[:, fit.runs.logged]


def _has_loud_part(single: Array, parts: list[NDArray[np.intp]]) -> bool:
    squares, counts = _mean_squares(single, parts)
    return bool(np.max((squares / (squares.mean(axis=0) + 1e-300) - 1) * np.sqrt(counts / 2)) >= _LOUD_PART)


def _has_kicks(single: Array) -> bool:
    """Whether some errors in a row add up to more than chance allows, beside the size of the others."""
    from scipy.ndimage import correlate1d
    from scipy.special import ndtri

    for column in single.T:
        known = column[np.isfinite(column)]
        if not len(known):
            continue
        most = _LONE * np.median(np.abs(known))
        sums = correlate1d(np.clip(known, -most, most), _FADING ** np.arange(6), mode="constant")
        if np.abs(sums).max() > -ndtri(_FALSE_KICK / 2 / single.size) * np.sqrt(np.mean(sums**2)):
            return True
    return False


def _longest_errors(fitter: Fitter, fit: Iterate, noise: Noise, horizons: list[int]) -> tuple[int, Array]:
    """The first of these `horizons` on which no run diverges, or else a single step, and its `_lasting_errors`."""
    for horizon in horizons:
        with contextlib.suppress(*BREAKDOWNS):
            return horizon, _lasting_errors(fitter, fit, noise, horizon)
    return 1, _lasting_errors(fitter, fit, noise, 1)


def _lasting_errors(fitter: Fitter, fit: Iterate, noise: Noise, horizon: int) -> Array:
    """The errors `(rows, logged outputs)` of running free for up to `horizon` steps, in standard deviations.

    Each is the median of three in a row, so that a sensor's lone outliers do not count. NaN marks where there is none.
    """
    from scipy.ndimage import median_filter

    runs = fit.runs
    errors = np.full(runs.readings.shape, np.nan)
    for blind in runs.in_turns(horizon, _LEAD):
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
