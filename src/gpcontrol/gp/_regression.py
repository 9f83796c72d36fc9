"""Exact Gaussian-process regression with one output."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp.kernels import Kernel

MAX_POINTS = 10_000
_SEARCH_RANGE = np.log(1e4)


def cholesky(covariance: Array) -> Array:
    """The lower factor of a covariance matrix, with the least added variance that repeated points make necessary."""
    size = max(float(np.max(np.diag(covariance), initial=0.0)), np.finfo(float).tiny)
    for jitter in (0.0, 1e-12, 1e-10, 1e-8, 1e-6):
        try:
            return linalg.cholesky(covariance + jitter * size * np.eye(len(covariance)), lower=True)
        except linalg.LinAlgError:
            continue
    raise Error("The kernel's covariance matrix is not positive definite. Check its length scales and the data.")


class GaussianProcess:
    """A zero-mean Gaussian process seen through noise. `condition` and `fit` return new ones."""

    def __init__(self, kernel: Kernel, *, noise_std: float = 0.0) -> None:
        self.kernel = kernel
        self.noise_std = float(arrays.magnitudes("noise_std", noise_std, ["noise"])[0])
        self.points: Array = np.empty((0, 0))
        self.values: Array = np.empty(0)
        self.factor: Array = np.empty((0, 0))
        self.weights: Array = np.empty(0)

    def condition(self, points: ArrayLike, values: ArrayLike) -> GaussianProcess:
        """This process after also seeing `values` (n,) at `points` (n, d)."""
        x, y = arrays.floats("points", points), arrays.floats("values", values)
        if x.ndim != 2 or y.shape != (len(x),) or not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise Error(f"Data must be finite, with shapes (n, d) and (n,), not {x.shape} and {y.shape}.")
        arrays.count("The number of points of an exact GP", len(x) + len(self.values), most=MAX_POINTS)
        self.kernel.check([f"column {i}" for i in range(x.shape[1])])
        seen = GaussianProcess(self.kernel, noise_std=self.noise_std)
        seen.points = np.vstack([self.points, x]) if len(self.values) else x
        seen.values = np.concatenate([self.values, y])
        seen.factor = cholesky(self.kernel(seen.points, seen.points) + self.noise_std**2 * np.eye(len(seen.values)))
        seen.weights = linalg.cho_solve((seen.factor, True), seen.values)
        return seen

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean (n,) and variance (n,) of the function, without the noise, at `points` (n, d)."""
        if not len(self.values):
            return np.zeros(len(points)), self.kernel.diagonal(points)
        cross = self.kernel(self.points, points)
        half = linalg.solve_triangular(self.factor, cross, lower=True)
        return self.weights @ cross, np.maximum(self.kernel.diagonal(points) - np.sum(half * half, axis=0), 0)

    @property
    def log_marginal_likelihood(self) -> float:
        fit = self.values @ self.weights + len(self.values) * np.log(2 * np.pi)
        return float(-0.5 * fit - np.sum(np.log(np.diag(self.factor))))

    def fit(self, points: ArrayLike, values: ArrayLike, *, noise: bool = True) -> GaussianProcess:
        """A process conditioned on the data, with the hyperparameters of greatest marginal likelihood.

        The search stays within a factor of 10,000 of the present ones. `noise=False` keeps the noise as it is.
        """
        first = self.condition(points, values)
        x, y = first.points, first.values
        start = self.kernel.log_parameters
        size = len(start)
        if noise:
            start = np.append(start, np.log(self.noise_std or 0.1 * float(np.std(y)) or 1e-6))

        def build(theta: Array) -> GaussianProcess:
            noise_std = float(np.exp(theta[-1])) if noise else self.noise_std
            return GaussianProcess(self.kernel.with_log_parameters(theta[:size]), noise_std=noise_std).condition(x, y)

        def loss(theta: Array) -> tuple[float, Array]:
            # The gradient is tr(W dK) / 2. Differencing K, not the likelihood, stays accurate for a near-singular K.
            process = build(theta)
            inner = linalg.cho_solve((process.factor, True), np.eye(len(y))) - np.outer(
                process.weights, process.weights
            )
            gradient = [process.noise_std**2 * np.trace(inner)] if noise else []
            slopes = []
            for step in 1e-5 * np.eye(size):
                above, below = (self.kernel.with_log_parameters(theta[:size] + s)(x, x) for s in (step, -step))
                slopes.append(np.vdot(inner, above - below) / 4e-5)
            return -process.log_marginal_likelihood, np.array(slopes + gradient)

        bounds = optimize.Bounds(start - _SEARCH_RANGE, start + _SEARCH_RANGE)
        return build(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x)
