"""A GP as a weighted sum of features at inducing points, and the rest that they leave out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp.kernels import Kernel, SquaredExponential

_STEP = 1e-4


def cholesky(covariance: Array) -> Array:
    """The lower factor of a covariance matrix, with the least added variance that repeated points make necessary."""
    from scipy import linalg

    size = max(float(np.max(np.diag(covariance), initial=0.0)), np.finfo(float).tiny)
    for jitter in (0.0, 1e-12, 1e-10, 1e-8, 1e-6):
        try:
            return linalg.cholesky(covariance + jitter * size * np.eye(len(covariance)), lower=True)
        except linalg.LinAlgError:
            continue
    raise Error("The kernel's covariance matrix is not positive definite. Check its length scales and the data.")


@dataclass(frozen=True, eq=False)
class InducingBasis:
    """The features `k(z, points) L^-T`, whose weights are standard normal under the prior.

    `L` is the Cholesky factor of the kernel at `points` (m, d), with `jitter` times the mean
    variance added to the diagonal. The function's values there are `L @ weights`.
    """

    kernel: Kernel
    points: Array
    jitter: float

    @cached_property
    def factor(self) -> Array:
        """`L`, (m, m)."""
        covariance = self.kernel(self.points, self.points)
        nugget = self.jitter * np.trace(covariance) / len(covariance) + 1e-300
        return np.linalg.cholesky(covariance + nugget * np.eye(len(covariance)))

    @cached_property
    def _inverse(self) -> Array:
        from scipy.linalg.lapack import dtrtri

        return np.asarray(dtrtri(self.factor, lower=True)[0])

    def _cross(self, z: Array) -> Array:
        """The kernel between `z` and the points. The usual one takes a single product of matrices."""
        kernel = self.kernel
        if not isinstance(kernel, SquaredExponential):
            return kernel(z, self.points)
        a, b = (kernel.scaled(side - self.points[0]) for side in (z, self.points))
        left = np.column_stack([a, np.einsum("ij,ij->i", a, a), np.ones(len(a))])
        right = np.column_stack([b, np.full(len(b), -0.5), 2 * np.log(kernel.std) - 0.5 * np.sum(b * b, axis=1)])
        exponents = left @ right.T
        return np.asarray(np.exp(exponents, out=exponents))

    def features(self, z: Array, out: Array | None = None) -> Array:
        """The features (rows, m) at `z` (rows, d)."""
        return np.matmul(self._cross(z), self._inverse.T, out=out)

    def remainder(self, z: Array, features: Array) -> Array:
        """The prior variance (rows,) at `z` that its `features` do not account for."""
        return np.maximum(self.kernel.diagonal(z) - np.einsum("ij,ij->i", features, features), 0)

    def evaluate(self, z: Array, weights: Array) -> Array:
        """The function with these `weights` (m,) at `z`, (rows,)."""
        return self._cross(z) @ self.coefficients(weights)

    def coefficients(self, weights: Array) -> Array:
        """The same function as the factors (m,) of the kernel at each point."""
        return self._inverse.T @ weights

    def weights(self, values: Array) -> Array:
        """The weights (m,) of the function that has these `values` (m,) at the points."""
        return self._inverse @ values

    def gradient(self, z: Array, features: Array, by_features: Array, by_remainder: Array) -> Array:
        """Carry an objective's derivatives by `features` and `remainder` over to the kernel's `log_parameters`.

        The objective must depend on the features only through `features @ features.T`.
        """
        total = by_features - 2 * by_remainder[:, None] * features
        by_cross = total @ self._inverse
        by_own = -0.5 * self._inverse.T @ (features.T @ by_cross)
        by_own += self.jitter * np.trace(by_own) / len(by_own) * np.eye(len(by_own))
        rows, weights = np.vstack([z, self.points]), np.vstack([by_cross, by_own])
        kernel = self.kernel
        if not isinstance(kernel, SquaredExponential):
            return _differences(kernel, lambda k: np.vdot(weights, k(rows, self.points)) + by_remainder @ k.diagonal(z))
        weights[: len(z)] *= features @ self.factor.T
        weights[len(z) :] *= kernel(self.points, self.points)
        a, b = (kernel.scaled(side - self.points[0]) for side in (rows, self.points))
        by_scale = weights.sum(axis=1) @ a**2 + weights.sum(axis=0) @ b**2 - 2 * np.sum(a * (weights @ b), axis=0)
        by_std = 2 * (weights.sum() + kernel.std**2 * by_remainder.sum())
        return np.append(by_std, by_scale.sum() if kernel.lengthscale.size == 1 else by_scale)


def _differences(kernel: Kernel, objective: Callable[[Kernel], float]) -> Array:
    at = kernel.log_parameters
    above, below = (
        np.array([objective(kernel.with_log_parameters(at + sign * step)) for step in _STEP * np.eye(len(at))])
        for sign in (1, -1)
    )
    return (above - below) / (2 * _STEP)


def choose_inducing(
    kernels: Sequence[Kernel], candidates: Array, negligible: Array, *, least: int, most: int, jitter: float
) -> Array:
    """Pick points (m, d) among the `candidates`, each where the points before leave the most variance.

    The kernels share the points. Past `least` points, the choice ends once every kernel's
    remainder is below its `negligible` variance everywhere.
    """
    left = np.array([kernel.diagonal(candidates) for kernel in kernels])
    nugget = jitter * left.mean(axis=1) + 1e-300
    factors = np.zeros((len(kernels), most, len(candidates)))
    chosen: list[int] = []
    for m in range(most):
        excess = ((left - 2 * nugget[:, None]) / negligible[:, None]).max(axis=0)
        best = int(excess.argmax())
        if chosen and excess[best] <= (1 if m >= least else 0):
            break
        chosen.append(best)
        for i, kernel in enumerate(kernels):
            column = kernel(candidates, candidates[best : best + 1])[:, 0] - factors[i, :m, best] @ factors[i, :m]
            factors[i, m] = column / np.sqrt(max(column[best], 0) + nugget[i])
        left -= factors[:, m] ** 2
    return candidates[chosen]
