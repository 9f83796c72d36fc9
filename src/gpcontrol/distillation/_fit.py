"""Fitting one input: add a point where the error is worst, then move all points by Levenberg-Marquardt steps.

Values are in units of the tolerance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.distillation._basis import Basis, Floats, Index

TARGET = 0.6
"""The error that the fit aims at, which leaves a margin for states that it has not seen."""

_FREE_ERROR = 0.3
_MEAN_SHARE = 0.05
_OUTLIER = 2.0
_WEIGHT_PRIOR = 0.02
_MOST_UNKNOWNS = 900
_ROWS_PER_UNKNOWN = 10
_STEPS = 10
_COLUMNS = 4096


@dataclass(frozen=True)
class Targets:
    """Labels `y` (n,) at scaled arguments `z` (d, n). A label whose `side` is +1 or -1 is saturated: it means "at least"
    or "at most". Errors are multiplied by `emphasis`.
    """

    z: Floats
    y: Array
    side: Array
    emphasis: Array

    def take(self, rows: Index) -> Targets:
        return Targets(self.z[:, rows], self.y[rows], self.side[rows], self.emphasis[rows])

    def errors(self, prediction: Array) -> Array:
        error = (prediction - self.y) * self.emphasis
        return np.where(error * self.side > 0, 0.0, error)


@dataclass(frozen=True)
class Fit:
    """`affine · (z, 1) + weights · basis(z)`."""

    affine: Array
    weights: Array
    basis: Basis

    def __call__(self, z: Floats) -> Array:
        return self.affine[:-1] @ z + self.affine[-1] + self.kernel_part(z)

    def kernel_part(self, z: Floats) -> Array:
        total = np.zeros(z.shape[1])
        for start in range(0, z.shape[1] if len(self.weights) else 0, _COLUMNS):
            values = self.basis.values(z[:, start : start + _COLUMNS])
            total[start : start + _COLUMNS] = self.weights.astype(values.dtype) @ values
        return total

    def take(self, index: Index) -> Fit:
        return Fit(self.affine, self.weights[index], self.basis.take(index))


def improve(fit: Fit, targets: Targets, most_points: int, rng: np.random.Generator) -> Fit:
    """Refit, and add points until every error is below `TARGET` or there are `most_points`."""
    if not fit.affine.any():
        free = targets.side == 0
        known = targets.take(np.flatnonzero(free)) if free.sum() > 3 * len(fit.affine) else targets
        fit = replace(fit, affine=np.linalg.lstsq(np.column_stack([*known.z, np.ones(len(known.y))]), known.y)[0])
    while True:
        for _ in range(1 + len(fit.weights) * (1 + fit.basis.freedom) // _MOST_UNKNOWNS):
            fit = _descend(fit, targets, rng)
        errors = targets.errors(fit(targets.z))
        room = min(most_points - len(fit.weights), max(1, len(fit.weights) // 5))
        if room <= 0 or np.abs(errors).max() <= TARGET:
            return fit
        fit = _grow(fit, targets, errors, room)


def _loss(errors: Array) -> tuple[float, Array, Array]:
    """The loss, and its first and (safely overstated) second derivatives.

    It charges a little for any error and much for one near the tolerance. It grows only linearly beyond that, so that a
    jump in the law does not spoil the fit elsewhere.
    """
    excess = np.sign(errors) * np.maximum(np.abs(errors) - _FREE_ERROR, 0)
    small, large = np.hypot(1, errors / _OUTLIER), np.hypot(1, excess / _OUTLIER)
    value = _OUTLIER**2 * np.sum(_MEAN_SHARE * (small - 1) + large - 1)
    nearly = np.minimum(np.abs(errors) / _FREE_ERROR, 1) ** 4
    return value, _MEAN_SHARE * errors / small + excess / large, _MEAN_SHARE * (errors != 0) / small + nearly / large


def _descend(fit: Fit, everything: Targets, rng: np.random.Generator) -> Fit:
    """A few damped steps on the plane, the weights and the shapes. A large fit takes only some points and labels."""
    d, m = len(everything.z), len(fit.weights)
    errors = everything.errors(fit(everything.z))
    shaped = np.arange(m)
    if m * (1 + fit.basis.freedom) > _MOST_UNKNOWNS:
        shaped = _neighbourhood(fit, everything, errors, rng)
    unknowns = d + 1 + m + len(shaped) * fit.basis.freedom
    targets = everything.take(_rows(everything, errors, _ROWS_PER_UNKNOWN * unknowns + 500, rng))
    lifted = np.vstack([targets.z, np.ones_like(targets.z[:1])])
    size = max(float(np.ptp(everything.y)) / 2, float(np.abs(fit.affine[:-1]).max()), 1.0)
    prior = np.concatenate([np.zeros(d + 1), np.full(m, _WEIGHT_PRIOR)])
    values = fit.basis.values(targets.z)

    def cost(fit: Fit, values: Floats) -> tuple[float, Array, Array]:
        loss, first, second = _loss(targets.errors(fit.affine @ lifted + fit.weights.astype(values.dtype) @ values))
        return loss + _WEIGHT_PRIOR / 2 * np.sum((fit.weights / size) ** 2), first, second

    damping = 1.0
    loss, first, second = cost(fit, values)
    for _ in range(_STEPS):
        stride = np.abs(fit.weights) / 2 + 5
        blocks = [lifted * np.float32(size), np.where(np.abs(values) > 1e-8, values, 0) * stride[:, None].astype("f4")]
        if m:
            blocks.append(fit.basis.take(shaped).slopes(targets.z, fit.weights[shaped]))
        jacobian = np.vstack(blocks)
        gradient = (jacobian @ (first * targets.emphasis).astype(jacobian.dtype)).astype(float)
        jacobian *= (np.sqrt(second) * targets.emphasis).astype(jacobian.dtype)
        hessian = (jacobian @ jacobian.T).astype(float)
        shrink = np.concatenate([np.zeros(d + 1), stride / size])
        gradient[: d + 1 + m] += prior * shrink * np.concatenate([np.zeros(d + 1), fit.weights / size])
        diagonal = 1e-6 * np.diag(hessian)  # Covers the rounding of the single-precision product.
        diagonal[: d + 1 + m] += prior * shrink**2
        for _ in range(8):
            try:
                factor = linalg.cho_factor(hessian + np.diag(diagonal + damping), overwrite_a=True, check_finite=False)
            except linalg.LinAlgError:
                damping *= 10
                continue
            plane, weights, shapes = np.split(
                -linalg.cho_solve(factor, gradient, check_finite=False), [d + 1, d + 1 + m]
            )
            basis = fit.basis.moved(shaped, shapes) if m else fit.basis
            trial = Fit(fit.affine + size * plane, fit.weights + stride * weights, basis)
            new_values = values.copy()
            new_values[shaped] = basis.take(shaped).values(targets.z)
            if (found := cost(trial, new_values))[0] < loss:
                fit, values, (loss, first, second), damping = trial, new_values, found, damping / 4
                break
            damping *= 5
        else:
            break
    return fit


def _rows(targets: Targets, errors: Array, count: int, rng: np.random.Generator) -> Index:
    """A sample of labels that favours large errors, and slights saturated ones that are met."""
    priority = np.minimum(np.abs(errors), 1) ** 2 + np.where(errors == 0, 0.005, 0.02) + 100 * (targets.emphasis > 10)
    return np.sort(np.argsort(rng.exponential(size=len(errors)) / priority)[:count])


def _neighbourhood(fit: Fit, targets: Targets, errors: Array, rng: np.random.Generator) -> Index:
    """Points whose shape may change, drawn by how much of the error lies under them."""
    rows = _rows(targets, errors, 2000, rng)
    reach = np.abs(fit.basis.values(targets.z[:, rows]))
    blame = reach @ np.minimum(np.abs(errors[rows]), 3) ** 2 / (reach.sum(axis=1) + 1e-3) + 1e-9
    return np.sort(np.argsort(rng.exponential(size=len(blame)) / blame)[: _MOST_UNKNOWNS // (1 + fit.basis.freedom)])


def _grow(fit: Fit, targets: Targets, errors: Array, count: int) -> Fit:
    """Add up to `count` points, each at the worst label left, with the shape that removes most error around it."""
    d = len(targets.z)
    errors = errors / targets.emphasis
    urgency = np.abs(errors) * targets.emphasis
    for _ in range(count):
        worst = int(urgency.argmax())
        if urgency[worst] <= TARGET:
            break
        centre = targets.z[:, worst]
        near = np.argsort(np.sum((targets.z - centre[:, None]) ** 2, axis=0))[:3000]
        offsets, local = (targets.z[:, near].T - centre).astype(float), errors[near]
        normals = [fit.affine[:-1]]
        for k in (5 * d, 25 * d, 100 * d):
            alike = offsets[:k][local[:k] * errors[worst] > 0.3 * errors[worst] ** 2]
            normals += [np.linalg.eigh(alike.T @ alike)[1][:, 0], offsets[:k].mean(axis=0)]
        units = np.array(normals) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
        proposals = fit.basis.proposals(centre.astype(float), units)
        values = proposals.values(targets.z[:, near])
        pull = values @ np.clip(local, -2 * abs(errors[worst]), 2 * abs(errors[worst]))
        mass = values**2 @ np.where(local == 0, 0.1, 1.0) + 1e-12
        best = int(np.argmax(pull**2 / mass))
        weight = -0.7 * pull[best] / mass[best]
        fit = Fit(fit.affine, np.append(fit.weights, weight), fit.basis.joined(proposals.take(np.array([best]))))
        errors[near] += weight * values[best] * (local != 0)
        urgency[near] *= 1 - np.clip(values[best] / (values[best, 0] or 1), 0, 1) ** 0.5
        urgency[worst] = 0
    return fit
