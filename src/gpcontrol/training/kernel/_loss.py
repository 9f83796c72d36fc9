"""What a fit is held to: the labels, and what errors at them cost. Values are in units of the tolerance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.training.kernel._basis import Floats, Index

TARGET = 0.65
"""The error that the fit aims at, which leaves a margin for states that it has not seen."""

# Errors below this are nearly free. It lies under `TARGET`, so that one at the target is still pushed down.
_FREE_ERROR = 0.45
# What any error costs, beside one past that. More buys a lower mean error with points that the worst errors need.
_MEAN_SHARE = 0.025


class Misfit(NamedTuple):
    """A loss's `value`, with its `slope` and its safely overstated `curvature` by each error, (n,)."""

    value: float
    slope: Array
    curvature: Array


class Loss(NamedTuple):
    """Charges a little for any error, and much for one near the tolerance.

    Errors hardly matter more once they pass `outlier`, and `prior` pulls the weights towards zero.
    """

    outlier: float
    prior: float

    def __call__(self, errors: Array, counts: Array | float, weights: Array) -> Misfit:
        """For `errors` (n,) that each occur `counts` times, and `weights` in units of their expected size."""
        excess = np.sign(errors) * np.maximum(np.abs(errors) - _FREE_ERROR, 0)
        # A pseudo-Huber loss of the whole error, and a Cauchy loss of its excess.
        huber, cauchy = np.hypot(1, errors / self.outlier), 1 + (excess / self.outlier) ** 2
        value = self.outlier**2 * np.sum(counts * (_MEAN_SHARE * (huber - 1) + np.log(cauchy) / 2))
        # Curvature sets in before the excess does, or a step would push free errors far past the edge.
        nearly = np.minimum(np.abs(errors) / _FREE_ERROR, 1) ** 4
        return Misfit(
            value + self.prior / 2 * np.sum(weights**2),
            counts * (_MEAN_SHARE * errors / huber + excess / cauchy),
            counts * (_MEAN_SHARE * (errors != 0) / huber + nearly / cauchy),
        )


FEWEST_MISSES = Loss(outlier=1.2, prior=0.02)
"""With a tolerance a miss is a miss, and a jump in the law must not spoil the fit elsewhere."""

SMALLEST_WORST = Loss(outlier=20.0, prior=10.0)
"""Without one the largest error counts, and labels are too few to keep large weights in check."""


@dataclass(frozen=True)
class Targets:
    """Labels `y` (n,) at scaled arguments `z` (d, n).

    A label whose `side` is +1 or -1 is saturated: it means "at least" or "at most".
    Errors are multiplied by `emphasis`, and each label stands for `counts` labels.
    """

    z: Floats
    y: Array
    side: Array
    emphasis: Array
    loss: Loss
    counts: Array | float = 1.0

    def take(self, rows: Index) -> Targets:
        return Targets(self.z[:, rows], self.y[rows], self.side[rows], self.emphasis[rows], self.loss)

    def errors(self, prediction: Array) -> Array:
        error = (prediction - self.y) * self.emphasis
        return np.where(error * self.side > 0, 0.0, error)

    def misfit(self, prediction: Array, weights: Array) -> Misfit:
        """The loss of a fit with this `prediction` (n,), and these `weights` in units of their expected size."""
        return self.loss(self.errors(prediction), self.counts, weights)
