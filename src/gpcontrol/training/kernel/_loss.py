"""What a fit is held to: the labels, and what errors at them cost. Values are in units of the tolerance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array

Index = NDArray[np.intp]
Floats = NDArray[Any]


class Misfit(NamedTuple):
    """A loss's `value`, with its `slope` and its safely overstated `curvature` by each error, (n,)."""

    value: float
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Loss:
    """Charges a little for any error, and much for one near the tolerance.

    Attributes:
        outlier: Errors hardly matter more once they pass this.
        prior: This pulls the weights towards zero.
        free_error: Errors below this are nearly free. It lies under the fit's target, so that one there is pushed down.
        mean_share: What any error costs, beside one past that. More buys a lower mean with points that the worst need.
    """

    outlier: float
    prior: float
    free_error: float = 0.45
    mean_share: float = 0.025

    def __call__(self, errors: Array, counts: Array | float, weights: Array) -> Misfit:
        """For `errors` (n,) that each occur `counts` times, and `weights` in units of their expected size."""
        excess = np.sign(errors) * np.maximum(np.abs(errors) - self.free_error, 0)
        # A pseudo-Huber loss of the whole error, and a Cauchy loss of its excess.
        huber, cauchy = np.hypot(1, errors / self.outlier), 1 + (excess / self.outlier) ** 2
        value = self.outlier**2 * np.sum(counts * (self.mean_share * (huber - 1) + np.log(cauchy) / 2))
        # Curvature sets in before the excess does, or a step would push free errors far past the edge.
        nearly = np.minimum(np.abs(errors) / self.free_error, 1) ** 4
        return Misfit(
            value + self.prior / 2 * np.sum(weights**2),
            counts * (self.mean_share * errors / huber + excess / cauchy),
            counts * (self.mean_share * (errors != 0) / huber + nearly / cauchy),
        )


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
