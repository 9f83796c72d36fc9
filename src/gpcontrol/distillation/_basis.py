"""The kernel functions of a sparse GP's mean, and how they change when their points and length scales move.

Arguments `z` are scaled to the frame and come as columns, (d, n).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel
from gpcontrol.plant import Signals

Index = NDArray[np.intp]
Floats = NDArray[Any]

_FAR = 40.0
_STEP = 1e-6
_WIDTHS = (1.0, 0.4, 0.15, 0.06, 0.02)


@dataclass(frozen=True)
class LocalBasis:
    """Matérn 3/2 functions of `metrics[j] (z - centres[j])`. A law's kinks are long and thin, and so can these be.

    A step is measured in each point's own metric, so one damping suits wide and narrow functions alike.
    """

    centres: Array
    metrics: Array
    kernel = None

    @classmethod
    def empty(cls, d: int) -> LocalBasis:
        return cls(np.empty((0, d)), np.empty((0, d, d)))

    @property
    def freedom(self) -> int:
        """The numbers that shape one function."""
        d = self.centres.shape[1]
        return d * (d + 3) // 2

    def take(self, index: Index) -> LocalBasis:
        return LocalBasis(self.centres[index], self.metrics[index])

    def joined(self, other: Any) -> LocalBasis:
        return LocalBasis(np.vstack([self.centres, other.centres]), np.vstack([self.metrics, other.metrics]))

    def _offsets(self, z: Floats) -> tuple[Floats, Floats]:
        m, d = self.centres.shape
        t = (self.metrics.reshape(-1, d).astype(np.float32) @ z).reshape(m, d, z.shape[1])
        t -= (self.metrics @ self.centres[:, :, None]).astype(np.float32)
        return t, np.minimum(np.sqrt(np.einsum("mdn,mdn->mn", t, t)), _FAR)

    def values(self, z: Floats) -> Floats:
        """Shape (m, n)."""
        r = self._offsets(z)[1]
        return (1 + r) * np.exp(-r)

    def slopes(self, z: Floats, weights: Array) -> Floats:
        """The derivatives (m * freedom, n) of the weighted sum by the entries of a step."""
        m, d = self.centres.shape
        t, r = self._offsets(z)
        # Cutting off the far tail keeps products of these clear of subnormal numbers, which are very slow.
        pulled = t * (np.where(r < _FAR / 2, np.exp(-r), 0) * -weights[:, None].astype(np.float32))[:, None]
        slopes = np.empty((m, self.freedom, z.shape[1]), dtype=np.float32)
        slopes[:, :d] = pulled
        for k, (i, j) in enumerate(zip(*np.triu_indices(d), strict=True), start=d):
            np.multiply(pulled[:, i], t[:, j], out=slopes[:, k])
        return slopes.reshape(-1, z.shape[1])

    def moved(self, index: Index, step: Array) -> LocalBasis:
        d = self.centres.shape[1]
        step = step.reshape(len(index), self.freedom)
        change = np.zeros((len(index), d, d))
        change[:, *np.triu_indices(d)] = np.clip(step[:, d:], -2, 2)
        change[:, *np.diag_indices(d)] = np.exp(change[:, *np.diag_indices(d)])
        centres, metrics = self.centres.copy(), self.metrics.copy()
        metrics[index] = change @ metrics[index]
        centres[index] -= np.linalg.solve(metrics[index], step[:, :d, None])[:, :, 0]
        return LocalBasis(centres, metrics)

    def proposals(self, centre: Array, normals: Array) -> LocalBasis:
        """Functions to try at `centre`: round ones, and ones that are thin across each of the unit `normals` (k, d)."""
        eye = np.eye(len(centre))
        shapes = [eye, *(eye + thinness**2 * np.outer(n, n) for n in normals for thinness in (3, 10))]
        factors = np.linalg.cholesky(np.array(shapes)).transpose(0, 2, 1)
        metrics = np.vstack([factors * (2 / width) for width in _WIDTHS])
        return LocalBasis(np.tile(centre, (len(metrics), 1)), metrics)


@dataclass(frozen=True)
class SharedBasis:
    """The user's kernel, in the user's units. Its points move, and its hyperparameters, which all points share."""

    centres: Array
    kernel: Kernel
    frame: Signals
    metrics = None

    @classmethod
    def empty(cls, kernel: Kernel, frame: Signals) -> SharedBasis:
        return cls(np.empty((0, len(frame))), kernel, frame)._tuned(0.0)

    @property
    def freedom(self) -> int:
        return self.centres.shape[1]

    def take(self, index: Index) -> SharedBasis:
        return replace(self, centres=self.centres[index])

    def joined(self, other: Any) -> SharedBasis:
        return replace(self, centres=np.vstack([self.centres, other.centres]))

    def _in_units(self, z: Floats) -> Array:
        return self.frame.centre + self.frame.radius * z

    def _tuned(self, change: Any) -> SharedBasis:
        """With other hyperparameters, scaled to a variance of about 1 so that weights keep their meaning."""
        kernel = self.kernel.with_log_parameters(self.kernel.log_parameters + change)
        corners = self._in_units(np.outer([-1, 0, 1], np.ones(len(self.frame))))
        return replace(self, kernel=kernel * (1 / float(kernel.diagonal(corners).mean())))

    def values(self, z: Floats) -> Floats:
        return self.kernel(self._in_units(self.centres), self._in_units(z.T))

    def slopes(self, z: Floats, weights: Array) -> Floats:
        """By finite differences. The rows for the hyperparameters come last."""
        base = self.values(z)
        shifted = [replace(self, centres=self.centres + step).values(z) for step in _STEP * np.eye(self.freedom)]
        own = ((np.array(shifted) - base) * weights[:, None]).transpose(1, 0, 2).reshape(-1, z.shape[1])
        steps = _STEP * np.eye(len(self.kernel.log_parameters))
        return np.vstack([own, *(weights @ (self._tuned(step).values(z) - base) for step in steps)]) / _STEP

    def moved(self, index: Index, step: Array) -> SharedBasis:
        own, shared = np.split(step, [len(index) * self.freedom])
        centres = self.centres.copy()
        centres[index] += own.reshape(len(index), self.freedom)
        # With only some points in play, the derivatives by what all share are incomplete.
        return replace(self, centres=centres)._tuned(np.clip(shared, -1, 1) * (len(index) == len(centres)))

    def proposals(self, centre: Array, normals: Array) -> SharedBasis:
        return replace(self, centres=centre[None])


Basis = LocalBasis | SharedBasis
