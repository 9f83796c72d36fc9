"""The function that is fitted to one input."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.training.kernel._basis import Basis, LocalBasis, OddBasis
from gpcontrol.training.kernel._loss import Floats, Index
from gpcontrol.training.kernel._threads import in_parts


@dataclass(frozen=True)
class KernelFit:
    """`affine · (z, 1) + weights · basis(z)`, with `affine` (d + 1,) and `weights` (points,)."""

    affine: Array
    weights: Array
    basis: Basis

    @property
    def points(self) -> int:
        return len(self.weights)

    @property
    def unknowns_per_point(self) -> int:
        """Its weight, and the numbers that shape its function."""
        return 1 + self.basis.freedom

    @property
    def slope(self) -> Array:
        """Of the plane, (d,)."""
        return self.affine[:-1]

    def __call__(self, z: Floats) -> Array:
        """The values (n,) at scaled arguments (d, n)."""
        total = self.slope @ z + self.affine[-1]

        def add(columns: slice) -> None:
            values = self.basis.values(z[:, columns])
            total[columns] += self.weights.astype(values.dtype) @ values

        if self.points:
            in_parts(add, len(total), self.points)
        return total

    def take(self, index: Index) -> KernelFit:
        return KernelFit(self.affine, self.weights[index], self.basis.take(index))

    def with_points(self, weights: Array | float, basis: Basis) -> KernelFit:
        """With more points, after its own."""
        return replace(self, weights=np.append(self.weights, weights), basis=self.basis.joined(basis))

    def unfolded(self) -> KernelFit:
        """The same function, with any mirror images as points of their own."""
        if not isinstance(self.basis, OddBasis):
            return self
        own = replace(self, basis=LocalBasis(self.basis.centres, self.basis.metrics))
        return own.with_points(-self.weights, LocalBasis(-self.basis.centres, self.basis.metrics))
