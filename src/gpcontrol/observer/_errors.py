"""How an observer's errors evolve, simulated as covariances on the model linearised at some places.

This gives what the filter settles to and how long that takes, a schedule of gains, and whether that schedule does as
well as a filter that keeps its covariance. Everything is in half-ranges, and has a leading axis for the place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.observer._dynamics import REACH
from gpcontrol.observer._gain import Schedule
from gpcontrol.observer._linearised import Jacobians

_FIRST_LOOK, _LONGEST = 16, 512
# A filter has settled when twice the time changes no variance by more than this share.
_STILL = 0.05
# An estimate has converged when each error is within so many times its last size, or below this share of a half-range.
_NEAR, _SMALL = 2.0, 0.02
# A schedule does as well as the Kalman filter if its errors are at most so many times as large.
_AS_WELL = 1.4
# It keeps a row of gains while that is within this factor. It may converge so many times more slowly, to have few rows.
_KEEP, _SLOWER, _MOST_ROWS = 1.15, (1.0, 1.5, 2.0), 40
# A gain that moves an entry by less than this share of its error is left out.
_IDLE = 0.02


class History(NamedTuple):
    """A run of the Kalman filter, with time as the first axis.

    Attributes:
        gains, doubts: (steps, k, n_outputs, n) and (steps, k, n_outputs), as in a `Schedule`.
        variances: (steps, k, n) of the estimate, after the readings.
        last: (k, n, n) the covariance at the end, before the readings.
    """

    gains: Array
    doubts: Array
    variances: Array
    last: Array


@dataclass(frozen=True, eq=False)
class Errors:
    """On a plant with these `jacobians`, process `noise` (n,), and sensors with this `variance` and `period`."""

    jacobians: Jacobians
    noise: Array
    variance: Array
    period: Array

    def _corrected(self, covariance: Array, step: int, gains: Array | None = None) -> tuple[Array, Array, Array]:
        """The covariance after a step's readings, with these `gains` or the best ones. Then the gains and doubts."""
        slopes = self.jacobians.outputs
        used, doubts = np.zeros(slopes.shape), np.zeros(slopes.shape[:2])
        # Each reading adds `gain other' + other gain'`. They are added all at once, as passes over the matrix are dear.
        before, others = slopes @ covariance, np.zeros(slopes.shape)
        for i in np.flatnonzero(step % self.period == 0):
            row = slopes[:, i, :, None]
            shared = before[:, i] + np.sum(used * (others @ row) + others * (used @ row), axis=1)
            doubts[:, i] = np.maximum(np.sum(shared * slopes[:, i], axis=1), 0)
            total = (doubts[:, i] + self.variance[i])[:, None]
            used[:, i] = gain = shared / total if gains is None else gains[..., i, :]
            others[:, i] = total * gain / 2 - shared
        corrected = np.hstack([used, others]).transpose(0, 2, 1) @ np.hstack([others, used])
        corrected += covariance
        return corrected, used, doubts

    def _advanced(self, covariance: Array) -> Array:
        transition = self.jacobians.transition
        moved = transition @ covariance @ transition.transpose(0, 2, 1)
        if np.any(_diagonal(moved) > REACH**2):
            shrink = REACH / np.sqrt(np.maximum(_diagonal(moved), REACH**2))
            moved *= shrink[:, None] * shrink[..., None]
        moved += moved.transpose(0, 2, 1)
        moved /= 2
        moved += np.diag(self.noise)
        return np.asarray(moved)

    def _everywhere(self, covariance: Array) -> Array:
        return np.broadcast_to(covariance, self.jacobians.transition.shape)

    def kalman(self, prior: Array) -> History:
        """From the covariance `prior` (n, n), until it has settled at a step in which every sensor is read."""
        covariance, rows = self._everywhere(prior), list[tuple[Array, Array, Array]]()
        cycle = min(int(np.lcm.reduce(self.period)), _LONGEST)
        look = -(-_FIRST_LOOK // cycle) * cycle
        while True:
            corrected, gains, doubts = self._corrected(covariance, step := len(rows))
            rows.append((gains, doubts, _diagonal(corrected)))
            if step == 2 * look:
                if np.allclose(rows[look][2], rows[step][2], rtol=_STILL, atol=1e-12) or step >= _LONGEST:
                    gains, doubts, variances = map(np.array, zip(*rows, strict=True))
                    return History(gains, doubts, variances, covariance)
                look = step
            covariance = self._advanced(corrected)

    def under(self, gains: Array, errors: Array) -> Array:
        """The variances (steps, k, n) under these `gains` (steps, ..., n_outputs, n), from the covariance `errors`."""
        covariance, variances = self._everywhere(errors), []
        for step, each in enumerate(gains):
            corrected = self._corrected(covariance, step, each)[0]
            variances.append(_diagonal(corrected))
            covariance = self._advanced(corrected)
        return np.array(variances)

    def schedule(self, prior: Array, best: History) -> Schedule:
        """For a single place: Kalman gains, each kept for as long as it does nearly as well as the `best`."""
        steps, usual = len(best.variances), np.median(best.variances[-1])
        for slower in _SLOWER:
            covariance, rows = self._everywhere(prior), list[tuple[int, Array, Array]]()
            for step in range(steps - 1):
                allowed = _KEEP**2 * np.maximum(best.variances[[step, int(step / slower)]].max(axis=0), usual)
                corrected, gains, doubts = self._corrected(covariance, 0)
                kept = self._corrected(covariance, 0, rows[-1][1])[0] if rows else None
                if kept is None or np.any(_diagonal(kept) > np.maximum(allowed, _diagonal(corrected))):
                    rows.append((step, gains[0], doubts[0]))
                else:
                    corrected = kept
                covariance = self._advanced(corrected)
            if len(rows) < _MOST_ROWS:
                break
        rows.append((min(2 * rows[-1][0] + 1, steps - 1), best.gains[-1, 0], best.doubts[-1, 0]))
        ages, gains, doubts = map(np.array, zip(*rows, strict=True))
        moves = np.abs(gains) * np.sqrt(doubts + self.variance)[..., None]
        gains[moves < _IDLE * np.sqrt(best.variances[ages])] = 0
        patient = 2.0 * -(-len(prior) // len(self.variance))
        return Schedule(ages.astype(float), Schedule.shortened(gains), doubts, patient)


def gains_of(schedule: Schedule, steps: int) -> Array:
    """Its gains (steps, n_outputs, n) at each age."""
    return np.asarray(schedule.gains[np.searchsorted(schedule.ages, np.arange(steps), side="right") - 1])


def settling(variances: Array) -> int:
    """The steps after which errors with these `variances` (steps, k, n) have converged, at three places in four."""
    far = np.any(variances > np.maximum(_NEAR**2 * variances[len(variances) // 2 :].max(axis=0), _SMALL**2), axis=2)
    steps = np.max(far * np.arange(1, len(far) + 1)[:, None], axis=0)
    return int(np.quantile(steps, 0.75, method="higher"))


def does_as_well(variances: Array, best: Array) -> bool:
    """Whether errors with these `variances` (steps, k, n) end as small as the `best`, and converge about as soon."""
    ours, least = variances[-1].mean(axis=0), best[-1].mean(axis=0)
    # An entry that the Kalman filter knows far better than most others need not be known so well.
    small = np.all(ours <= _AS_WELL**2 * np.maximum(least, np.quantile(least, 0.75)))
    return bool(small) and settling(variances) <= _SLOWER[-1] * (settling(best) + 1)


def _diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=1, axis2=2)
