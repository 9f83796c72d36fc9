"""The kernel functions of a sparse GP's mean, and how they change when their points and length scales move.

Arguments `z` are scaled to the start box and come as columns, (d, n).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel
from gpcontrol.plant import Signals
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._loss import Floats, Index

# Slopes stop at this share of a function's top. That keeps their products clear of subnormal numbers, which are slow.
_FAINT = 5e-4
# Of finite differences: the error of a longer one is curvature, and of a shorter one rounding.
_STEP = 1e-6


@dataclass(frozen=True)
class LocalBasis:
    """`1 / (1 + |metrics[j] (z - centres[j])|²)`. A law's kinks are long and thin, and so can these functions be.

    A step is measured in each point's own metric, so one damping suits wide and narrow functions alike.
    """

    centres: Array
    metrics: Array
    kernel = None
    copies = 1

    @classmethod
    def empty(cls, d: int) -> LocalBasis:
        return cls(np.empty((0, d)), np.empty((0, d, d)))

    @property
    def freedom(self) -> int:
        """The numbers that shape one function: its centre, and a triangle of its metric."""
        d = self.centres.shape[1]
        return d + d * (d + 1) // 2

    def take(self, index: Index) -> LocalBasis:
        return type(self)(self.centres[index], self.metrics[index])

    def joined(self, other: Any) -> LocalBasis:
        return type(self)(np.vstack([self.centres, other.centres]), np.vstack([self.metrics, other.metrics]))

    def _offsets(self, z: Floats) -> tuple[Floats, Floats]:
        """From each centre in its own metric, (m, d, n), and the functions' values there (m, n)."""
        m, d = self.centres.shape
        t = (self.metrics.reshape(-1, d).astype(np.float32) @ z).reshape(m, d, z.shape[1])
        t -= (self.metrics @ self.centres[:, :, None]).astype(np.float32)
        return t, 1 / (1 + np.einsum("mdn,mdn->mn", t, t))

    def values(self, z: Floats) -> Floats:
        """Shape (m, n)."""
        return self._offsets(z)[1]

    def slopes(self, z: Floats, weights: Array, stride: Array) -> Floats:
        """The weighted sum's derivatives: m rows by the weights, in units of `stride`, then by a step's entries."""
        m, d = self.centres.shape
        t, values = self._offsets(z)
        values[values < _FAINT] = 0
        slopes = np.empty((m * (1 + self.freedom), z.shape[1]), dtype=np.float32)
        by_weight, by_shape = np.split(slopes, [m])
        by_shift, by_stretch = np.hsplit(by_shape.reshape(m, self.freedom, -1), [d])
        by_weight[:] = values * stride[:, None].astype(np.float32)
        np.multiply(t, (values**2 * (-2 * weights[:, None]).astype(np.float32))[:, None], out=by_shift)
        for entry, (row, column) in enumerate(zip(*np.triu_indices(d), strict=True)):
            np.multiply(by_shift[:, row], t[:, column], out=by_stretch[:, entry])
        return slopes

    def moved(self, step: Array, settings: KernelSettings) -> LocalBasis:
        """After a step that has, for each point, the shift of its centre and a triangle that stretches its metric."""
        m, d = self.centres.shape
        shift, stretch = np.hsplit(step.reshape(m, self.freedom), [d])
        change = np.zeros((m, d, d))
        change[:, *np.triu_indices(d)] = np.clip(stretch, -settings.most_stretch, settings.most_stretch)
        change[:, *np.diag_indices(d)] = np.exp(change[:, *np.diag_indices(d)])
        metrics = change @ self.metrics
        return type(self)(self.centres - np.linalg.solve(metrics, shift[:, :, None])[:, :, 0], metrics)

    def proposals(self, centre: Array, normals: Array, settings: KernelSettings) -> LocalBasis:
        """Functions to try at `centre`: round ones, and ones that are thin across each of the unit `normals` (k, d)."""
        eye = np.eye(len(centre))
        shapes = [eye, *(eye + thinness**2 * np.outer(n, n) for n in normals for thinness in settings.thinness)]
        factors = np.linalg.cholesky(np.array(shapes)).transpose(0, 2, 1)
        metrics = np.vstack([factors * (2 / width) for width in settings.widths])
        return type(self)(np.tile(centre, (len(metrics), 1)), metrics)


class OddBasis(LocalBasis):
    """Each function less its mirror image, for a law with `u(-z) = -u(z)`. Every label then teaches both sides."""

    copies = 2

    def values(self, z: Floats) -> Floats:
        return super().values(z) - super().values(-z)

    def slopes(self, z: Floats, weights: Array, stride: Array) -> Floats:
        slopes = super().slopes(z, weights, stride)
        return np.subtract(slopes, super().slopes(-z, weights, stride), out=slopes)


@dataclass(frozen=True)
class SharedBasis:
    """The user's kernel, in the user's units. Its points move, and its length scales, which all points share."""

    centres: Array
    kernel: Kernel
    box: Signals
    metrics = None
    copies = 1

    @classmethod
    def empty(cls, kernel: Kernel, box: Signals) -> SharedBasis:
        return cls(np.empty((0, len(box))), kernel, box)._tuned(0.0)

    @property
    def freedom(self) -> int:
        return self.centres.shape[1]

    def take(self, index: Index) -> SharedBasis:
        return replace(self, centres=self.centres[index])

    def joined(self, other: Any) -> SharedBasis:
        return replace(self, centres=np.vstack([self.centres, other.centres]))

    def _in_units(self, z: Floats) -> Array:
        return self.box.centre + self.box.radius * z

    def _tuned(self, change: Any) -> SharedBasis:
        """With other length scales, and a variance of about 1 so that weights keep their meaning.

        The terms of a sum keep their proportions: fitted on the first few points, one would vanish for good.
        """
        free = np.concatenate([[0, *np.ones_like(k.lengthscale)] for term in self.kernel.terms for k in term])
        kernel = self.kernel.with_log_parameters(self.kernel.log_parameters + free * change)
        corners = self._in_units(np.outer([-1, 0, 1], np.ones(len(self.box))))
        return replace(self, kernel=kernel * (1 / float(kernel.diagonal(corners).mean())))

    def values(self, z: Floats) -> Floats:
        return self.kernel(self._in_units(self.centres), self._in_units(z.T))

    def slopes(self, z: Floats, weights: Array, stride: Array) -> Floats:
        """By finite differences. The rows for the kernel's parameters come last."""
        base = self.values(z)
        shifted = [replace(self, centres=self.centres + step).values(z) for step in _STEP * np.eye(self.freedom)]
        own = ((np.array(shifted) - base) * weights[:, None]).transpose(1, 0, 2).reshape(-1, z.shape[1])
        steps = _STEP * np.eye(len(self.kernel.log_parameters))
        shared = [weights @ (self._tuned(step).values(z) - base) for step in steps]
        return np.vstack([base * stride[:, None], np.vstack([own, *shared]) / _STEP])

    def moved(self, step: Array, settings: KernelSettings) -> SharedBasis:
        own, shared = np.split(step, [self.centres.size])
        stretch = np.clip(shared, -settings.most_shared_stretch, settings.most_shared_stretch)
        return replace(self, centres=self.centres + own.reshape(self.centres.shape))._tuned(stretch)

    def proposals(self, centre: Array, normals: Array, settings: KernelSettings) -> SharedBasis:
        return replace(self, centres=centre[None])


Basis = LocalBasis | SharedBasis
