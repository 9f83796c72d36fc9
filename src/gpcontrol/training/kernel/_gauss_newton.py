"""Levenberg-Marquardt descent on a fit's plane, its weights and the shapes of its points, all at once.

`GaussNewton` turns a damping into a step, and `descend` chooses the next damping from how that step fared.
`size` is always the expected size of the weights.
"""

import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.training.kernel._kernel_fit import KernelFit
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._loss import Floats, Misfit, Targets
from gpcontrol.training.kernel._threads import in_parts

# This share of the diagonal covers the rounding of the matrix, which is formed in single precision.
_ROUNDING = 1e-6


class GaussNewton:
    """The quadratic model of the loss around a fit.

    Its unknowns are the plane in units of `size`, each weight in units of its stride, and the basis's own step. In
    those units one damping suits them all.
    """

    def __init__(self, fit: KernelFit, targets: Targets, size: float, misfit: Misfit, settings: KernelSettings) -> None:
        self._fit, self._size, self._settings = fit, size, settings
        self._stride = np.abs(fit.weights) / 2 + settings.least_stride
        self._gradient, self._hessian = self._normal_equations(targets, misfit)
        self._diagonal = _ROUNDING * np.diag(self._hessian)
        (_, pull, _), (_, stiffness, _) = self._split(self._gradient), self._split(self._diagonal)
        pull += targets.loss.prior * self._stride * fit.weights / size**2
        stiffness += targets.loss.prior * (self._stride / size) ** 2

    def step(self, damping: float) -> KernelFit | None:
        """The fit at the least of the damped model, or None if that has none."""
        matrix = self._hessian + np.diag(self._diagonal + damping)
        try:
            factor = linalg.cho_factor(matrix, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            return None
        plane, weights, shapes = self._split(-linalg.cho_solve(factor, self._gradient, check_finite=False))
        fit = self._fit
        basis = fit.basis.moved(shapes, self._settings) if fit.points else fit.basis
        return KernelFit(fit.affine + self._size * plane, fit.weights + self._stride * weights, basis)

    def _split(self, unknowns: Array) -> list[Array]:
        """Views of the entries for the plane, the weights and the shapes."""
        return np.split(unknowns, np.cumsum([len(self._fit.affine), self._fit.points]))

    def _normal_equations(self, targets: Targets, misfit: Misfit) -> tuple[Array, Array]:
        """The gradient and the Gauss-Newton matrix of the errors' part of the loss."""
        fit, active = self._fit, np.flatnonzero(misfit.curvature)

        def part(columns: slice) -> tuple[Floats, Floats]:
            rows = active[columns]
            z, emphasis = targets.z.take(rows, axis=1), targets.emphasis[rows]
            plane = [z * np.float32(self._size), np.full_like(z[:1], self._size)]
            jacobian = np.vstack([*plane, fit.basis.slopes(z, fit.weights, self._stride)] if fit.points else plane)
            gradient = jacobian @ (misfit.slope[rows] * emphasis).astype(jacobian.dtype)
            jacobian *= (np.sqrt(misfit.curvature[rows]) * emphasis).astype(jacobian.dtype)
            return gradient, jacobian @ jacobian.T

        gradients, hessians = zip(*in_parts(part, len(active), fit.points), strict=True)
        return np.sum(gradients, axis=0, dtype=float), np.sum(hessians, axis=0, dtype=float)


def descend(fit: KernelFit, targets: Targets, size: float, settings: KernelSettings) -> KernelFit:
    """The fit after a few steps, each of which lowers the loss."""
    damping, misfit = settings.first_damping, targets.misfit(fit(targets.z), fit.weights / size)
    for _ in range(settings.descent_steps):
        model = GaussNewton(fit, targets, size, misfit, settings)
        for _ in range(settings.tries):
            if (trial := model.step(damping)) is None:
                damping *= settings.damping_if_singular
            elif (found := targets.misfit(trial(targets.z), trial.weights / size)).value < misfit.value:
                fit, misfit, damping = trial, found, damping * settings.damping_if_accepted
                break
            else:
                damping *= settings.damping_if_rejected
        else:
            break
    return fit
