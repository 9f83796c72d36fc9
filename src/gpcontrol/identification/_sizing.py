"""Sizing the tube: one factor on the process noise, set by the errors of running free over unseen readings.

A model's faults persist, and real noise is louder in some places or comes in kicks. The likeliest noise, which is an
average over single steps, allows for none of that. A tube must hold a whole run, so the largest errors matter most. The
errors are therefore compared with normal ones by a high moment, which those decide.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import BREAKDOWNS, Iterate
from gpcontrol.identification._evidence import passes
from gpcontrol.identification._linearise import Noise
from gpcontrol.identification._validation import Candidate

_MOMENT = 8
_AFTER_MEDIAN = 0.45  # The share of white noise's variance that is left in the median of three.


def noise_factor(candidate: Candidate) -> float:
    """How many times the likeliest process noise a forecast needs."""
    found = []
    for refit, turns in candidate.refits:
        with contextlib.suppress(*BREAKDOWNS):
            found.append(_running_free(candidate, refit, turns[candidate.horizon]))
    if not found:
        return 1.0
    errors, by_process, by_doubt = np.concatenate(found, axis=1)
    # The first steps of a stretch have gathered little noise, so their errors would ask for far too much of it.
    by_process = np.maximum(by_process, by_process.mean(axis=0))
    by_rest = by_doubt + _AFTER_MEDIAN * candidate.noise.measurement**2
    factors = np.geomspace(1, 1e3, 400)

    def least(moment: int) -> float:
        """The least factor under which this moment of each output's errors is no more than that of normal ones."""
        normal = math.prod(range(1, moment, 2)) * np.isfinite(errors).sum(axis=0)

        def will_do(factor: float) -> bool:
            variance = factor**2 * by_process + by_rest
            with np.errstate(over="ignore", invalid="ignore"):
                return bool(np.all(np.nansum((errors**2 / variance) ** (moment // 2), axis=0) <= normal))

        return float(factors[bisect.bisect(factors[:-1], False, key=will_do)])

    # Under heavy tails the next run may well exceed all errors so far, so the trend is carried half as far again.
    usual, largest = least(2), least(_MOMENT)
    return largest * math.sqrt(max(largest / usual, 1))


def _running_free(candidate: Candidate, refit: Iterate, blind: NDArray[np.bool_]) -> Array:
    """The errors on the `blind` rows, and their variances by process noise and by doubt: `(3, rows, outputs)`.

    Each error is the median of three in a row, so that a sensor's lone outliers do not count.
    """
    from scipy.ndimage import median_filter

    fitter, runs, noise = candidate.fitter, candidate.fit.runs, candidate.noise
    free = fitter.tracker.track(runs.without(blind), refit.estimate, noise)
    errors = (runs.readings - free.expected)[blind]
    for column in errors.T:
        column[np.isfinite(column)] = median_filter(column[np.isfinite(column)], 3, mode="mirror")

    # A filter that hardly heeds its readings shows how the doubt of the constants and of the GP spreads.
    linear, deaf = fitter.tracker.linearise(runs, refit.estimate, free), 1e5 * fitter.scales.reading_change
    linear = replace(
        linear,
        transition=linear.transition * (blind & np.roll(blind, 1))[:, None, None],
        opening=0 * linear.opening,
        deviations=np.where(blind[:, None], 0 * linear.observation[:, :, 0], np.nan),
    )
    factor, doubt = fitter.solve(refit, fitter.discounted(refit)).factor, []
    for part in passes(linear, Noise(0 * noise.process, deaf), refit.estimate.bases):
        doubt.append(part.filtered.std**2 * (1 + np.sum((part.filtered.innovation[:, :-1] @ factor) ** 2, axis=1)))
    by_doubt = np.concatenate(doubt).reshape(errors.shape) - deaf**2
    return np.array([errors, *np.maximum([free.variance[blind] - noise.measurement**2, by_doubt], 0)])
