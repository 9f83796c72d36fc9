"""The posterior and the evidence of a linearised model, in time and memory linear in the rows.

The unknowns are `theta`: the effects of a run, the GP's weights, and the effects' slopes by the run's conditions.
A run's effects are a mean that all runs share plus a deviation of its own. The Kalman filter turns the readings into
independent ones that are affine in `theta`, which leaves a linear regression.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.gp import InducingBasis
from gpcontrol.identification._kalman import Filtered, Weights, kalman_filter, kalman_smooth
from gpcontrol.identification._linearise import Estimate, Linearisation, Noise

_BLOCK = 2048
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class WeightBelief:
    """For standard normal z and z', the shared `theta` is `mean + factor @ z` and a run's deviation `spread @ z'`."""

    mean: Array
    factor: Array
    spread: Array


@dataclass(frozen=True, eq=False)
class Pass:
    """The filter's result on some rows.

    With it come the GPs' features `(gps, rows, m)`, the variance `(rows, n)` of each row's noise, and the run of each
    reading.
    """

    filtered: Filtered
    features: Array
    process: Array
    run: NDArray[np.intp]

    def by_run(self) -> Iterator[tuple[int, slice]]:
        """Each run's rows of the innovations."""
        edges = [*np.flatnonzero(self.run[1:] != self.run[:-1]) + 1, len(self.run)]
        return ((self.run[start], slice(start, stop)) for start, stop in pairwise([0, *edges]) if stop)


def passes(linear: Linearisation, noise: Noise, bases: dict[int, InducingBasis], block: int = _BLOCK) -> Iterator[Pass]:
    """Filter all rows, a block at a time."""
    carry = None
    size, count = linear.sensitivity.shape[2], max((len(basis.points) for basis in bases.values()), default=0)
    for rows in linear.runs.blocks(block):
        process, first, points = linear.process(noise, rows), linear.runs.first[rows], linear.points[rows]
        effects = linear.sensitivity[rows]
        slopes = [condition[:, None, None] * effects for condition in linear.conditions[linear.runs.run[rows]].T]
        drive = np.concatenate([effects, *slopes, linear.constant[rows, :, None]], axis=2)
        features = np.empty((len(bases), len(process), count))
        for own, (i, basis) in zip(features, bases.items(), strict=True):
            basis.features(points, out=own)
            # What the inducing points leave out counts as noise (the FITC approximation).
            process[:, i] += ~first * basis.remainder(points, own)
        features[:, first] = 0
        readings, weights = linear.deviations[rows], Weights(size, list(bases), features)
        sensors = linear.observation[rows], readings, noise.measurement**2
        filtered = kalman_filter(linear.transition[rows], drive, process, *sensors, weights, carry)
        carry = filtered.carry
        yield Pass(filtered, features, process, np.repeat(linear.runs.run[rows], np.isfinite(readings).sum(axis=1)))


class Gram:
    """Inner products of the innovations' columns: over all rows, and for each run those of its effects.

    `process` is the variance `(rows, n)` of the noise that the filter assumed.
    """

    def __init__(self, linear: Linearisation, source: Iterator[Pass] | list[Pass]) -> None:
        size = linear.sensitivity.shape[2]
        self.log_std, variances = 0.0, []
        for number, part in enumerate(source):
            innovation = part.filtered.innovation
            if number == 0:
                self.total = np.zeros((innovation.shape[1],) * 2)
                self.by_run = np.zeros((len(linear.runs.spans), size, innovation.shape[1]))
            self.total += innovation.T @ innovation
            for run, rows in part.by_run():
                self.by_run[run] += innovation[rows, :size].T @ innovation[rows]
            self.log_std += np.log(part.filtered.std).sum()
            variances.append(part.process)
        self.process = np.concatenate(variances)
        if not np.isfinite(self.total).all():
            raise np.linalg.LinAlgError("The filter has overflowed.")
        # Columns that explain the same thing would otherwise cancel to below zero.
        self.total[np.diag_indices(len(self.total) - 1)] *= 1 + _ROUNDING
        self.by_run[:, range(size), range(size)] *= 1 + _ROUNDING

    @classmethod
    def of(cls, linear: Linearisation, noise: Noise, bases: dict[int, InducingBasis]) -> Gram:
        return cls(linear, passes(linear, noise, bases))


class Solution:
    """The posterior after the readings in `gram`, from the `prior`.

    Attributes:
        mean, factor: As in `WeightBelief`.
        log_evidence: The log marginal likelihood, but for a constant.
    """

    def __init__(self, gram: Gram, prior: WeightBelief) -> None:
        from scipy.linalg.lapack import dtrtri

        self._prior, spread = prior, prior.spread
        size, shared = len(spread), len(prior.mean)
        cross = spread.T @ gram.by_run
        own = np.linalg.cholesky(np.eye(size) + cross[:, :, :size] @ spread)
        self._own = np.linalg.inv(own).transpose(0, 2, 1)
        self._cross = self._own.transpose(0, 2, 1) @ cross
        flat = self._cross.reshape(-1, shared + 1)
        reduced = gram.total - flat.T @ flat
        weighted = prior.factor.T @ reduced[:-1]
        root = np.linalg.cholesky(np.eye(shared) + weighted[:, :-1] @ prior.factor)
        inverse = dtrtri(root, lower=True)[0]
        self.factor = prior.factor @ inverse.T
        start = np.append(prior.mean, 1)
        pull = inverse @ (weighted @ start)
        self.mean = prior.mean - self.factor @ pull
        log_determinants = np.log(np.diagonal(own, axis1=1, axis2=2)).sum() + np.log(np.diag(root)).sum()
        self.log_evidence = float(-0.5 * (start @ reduced @ start - pull @ pull) - log_determinants - gram.log_std)

    def keep_within_limits(self, count: int) -> None:
        """Move the mean to the most likely point whose first `count` entries lie from -1 to 1."""
        from scipy.optimize import lsq_linear

        if np.all(np.abs(self.mean[:count]) <= 1):
            return
        rotation, root = np.linalg.qr(self.factor[:count].T)
        whiten = np.linalg.inv(root.T)
        best = lsq_linear(whiten, whiten @ self.mean[:count], bounds=(-1, 1), method="bvls").x
        self.mean = self.mean + self.factor @ rotation @ whiten @ (best - self.mean[:count])

    def _shared(self) -> Array:
        """`[shared theta, 1]` as a linear map of `[z, 1]`."""
        shared = np.eye(len(self.mean) + 1)
        shared[:-1] = np.column_stack([self.factor, self.mean])
        return shared

    def deviations(self) -> Array:
        """Each run's `z'` as a linear map of `[fresh standard normals, z, 1]`: `(runs, size, size + shared + 1)`."""
        return np.concatenate([self._own, -self._own @ self._cross @ self._shared()], axis=2)

    def maps(self) -> Iterator[Array]:
        """Each run's `[theta, 1]` as a linear map of the same variables."""
        size = len(self._prior.spread)
        shared = np.hstack([np.zeros((len(self.mean) + 1, size)), self._shared()])
        for deviation in self.deviations():
            own = shared.copy()
            own[:size] += self._prior.spread @ deviation
            yield own

    def by_log_spread(self, conditions: int) -> Array:
        """The log evidence's derivative `(size,)` by the logarithms of the spread.

        The prior must be diagonal, and that of the slopes by the `conditions` proportional to the spread.
        """
        size = len(self._prior.spread)
        slopes = slice(len(self.mean) - conditions * size, None)
        squares = self.mean[slopes] ** 2 + np.sum(self.factor[slopes] ** 2, axis=1)
        by_slopes = squares / np.maximum(np.diag(self._prior.factor)[slopes] ** 2, 1e-300) - 1
        return np.sum(np.sum(self.deviations() ** 2, axis=2) - 1, axis=0) + by_slopes.reshape(-1, size).sum(axis=0)

    def estimate(self, bases: dict[int, InducingBasis], conditions: Array) -> Estimate:
        """The posterior mean, for runs under these `conditions` `(runs, k)`."""
        own = -(self._own @ self._cross @ np.append(self.mean, 1)) @ self._prior.spread.T
        return Estimate.of(self.mean, own, bases, conditions)


def evidence_gradient(
    linear: Linearisation, noise: Noise, bases: dict[int, InducingBasis], prior: WeightBelief
) -> tuple[float, list[Array]]:
    """Return the log evidence, and its derivatives by the logarithms of the hyperparameters.

    They come in this order: process noise, measurement noise, the diagonal of the spread, then each
    kernel's parameters. All rows are held in memory at once.
    """
    (whole,) = passes(linear, noise, bases, len(linear.runs))
    solution = Solution(Gram(linear, [whole]), prior)
    maps, size = list(solution.maps()), len(prior.spread)
    innovation = np.empty((len(whole.run), maps[0].shape[1]))
    for run, rows in whole.by_run():
        np.matmul(whole.filtered.innovation[rows], maps[run], out=innovation[rows])
    adjoint, by_process, by_measurement = kalman_smooth(
        linear.transition, linear.observation, linear.deviations, whole.filtered, innovation, list(bases)
    )
    by_process[linear.runs.first] = 0
    parts = [2 * noise.process**2 * by_process.sum(axis=0), 2 * noise.measurement**2 * by_measurement]
    parts.append(solution.by_log_spread(linear.conditions.shape[1]))
    for k, ((i, basis), features) in enumerate(zip(bases.items(), whole.features, strict=True)):
        weights = maps[0][size + k * features.shape[1] : size + (k + 1) * features.shape[1]]
        by_features = adjoint[k] @ weights.T
        by_features[linear.runs.first] = 0
        parts.append(basis.gradient(linear.points, features, by_features, by_process[:, i]))
    return solution.log_evidence, parts
