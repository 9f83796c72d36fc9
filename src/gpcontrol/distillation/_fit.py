"""Fitting one input: add a point where the error is worst, then move all points by Levenberg-Marquardt steps.

Values are in units of the tolerance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from gpcontrol.arrays import Array
from gpcontrol.distillation._basis import Basis, Floats, Index, LocalBasis, OddBasis

TARGET = 0.65
"""The error that the fit aims at, which leaves a margin for states that it has not seen."""

MAX_ARGUMENTS = 26
"""The most that this fit takes with its own basis. With more, one point alone has over `_MOST_UNKNOWNS` numbers."""

_threads: ContextVar[ThreadPoolExecutor | None] = ContextVar("threads", default=None)

Part = TypeVar("Part")

_FREE_ERROR = 0.45
_MEAN_SHARE = 0.025
_MOST_UNKNOWNS = 400
_ROWS_PER_UNKNOWN = 10
_STEPS = 8
_FEW, _RECYCLED = 10, 0.2
_COLUMNS = 1536
_NEIGHBOURS = 3000


class Loss(NamedTuple):
    """Errors hardly matter more once they pass `outlier`, and `prior` pulls the weights towards zero."""

    outlier: float
    prior: float


FEWEST_MISSES = Loss(outlier=1.2, prior=0.02)
"""With a tolerance a miss is a miss, and a jump in the law must not spoil the fit elsewhere."""

SMALLEST_WORST = Loss(outlier=20.0, prior=2.0)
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


@dataclass(frozen=True)
class Fit:
    """`affine · (z, 1) + weights · basis(z)`."""

    affine: Array
    weights: Array
    basis: Basis

    def __call__(self, z: Floats) -> Array:
        total = self.affine[:-1] @ z + self.affine[-1]

        def add(columns: slice) -> None:
            values = self.basis.values(z[:, columns])
            total[columns] += self.weights.astype(values.dtype) @ values

        if len(self.weights):
            _in_parts(add, z.shape[1], len(self.weights))
        return total

    def take(self, index: Index) -> Fit:
        return Fit(self.affine, self.weights[index], self.basis.take(index))

    def unfolded(self) -> Fit:
        """The same function, with any mirror images as points of their own."""
        if not isinstance(self.basis, OddBasis):
            return self
        centres, metrics = self.basis.centres, self.basis.metrics
        basis = LocalBasis(np.vstack([centres, -centres]), np.vstack([metrics, metrics]))
        return Fit(self.affine, np.append(self.weights, -self.weights), basis)

    def joined(self, other: Fit) -> Fit:
        """With the other's points added, and its plane and hyperparameters."""
        return Fit(other.affine, np.append(other.weights, self.weights), other.basis.joined(self.basis))


@contextmanager
def fitting_on(count: int) -> Iterator[None]:
    """Let fits use `count` threads of their own, and BLAS just one, since its rounding can depend on their number."""
    with threadpool_limits(1), ThreadPoolExecutor(count) as pool:
        token = _threads.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _threads.reset(token)


def improve(fit: Fit, targets: Targets, most_points: int, rng: np.random.Generator) -> Fit:
    """Refit, and add points until every error is below `TARGET` or there are `most_points`."""
    if not fit.affine.any():
        free = targets.side == 0
        known = targets.take(np.flatnonzero(free)) if free.sum() > 3 * len(fit.affine) else targets
        fit = replace(fit, affine=np.linalg.lstsq(np.column_stack([*known.z, np.ones(len(known.y))]), known.y)[0])
    elif len(fit.weights) >= _FEW and np.abs(errors := targets.errors(fit(targets.z))).max() > TARGET:
        fit = _prune(fit, _sample(fit, targets, errors, len(fit.weights) * 4, rng), int(_RECYCLED * len(fit.weights)))
    while True:
        fit, errors = _sweep(fit, targets, rng)
        room = min(most_points - len(fit.weights), max(1, len(fit.weights) // 6))
        if room <= 0 or np.abs(errors).max() <= TARGET:
            return fit
        fit = _grow(fit, targets, errors, room, rng)


def _prune(fit: Fit, targets: Targets, count: int) -> Fit:
    """Drop the points that the others can best make up for. One placed among few labels is often of no use later."""
    plane = len(fit.affine)
    features = np.vstack([targets.z, np.ones_like(targets.z[:1]), fit.basis.values(targets.z)]).astype(float)
    curvature = _cost(targets, targets.errors(fit(targets.z)), fit, 1.0)[2] * targets.emphasis**2
    hessian = (features * curvature) @ features.T
    inverse = np.linalg.inv(hessian + np.diag(1e-9 * np.diag(hessian) + 1e-6))
    values, kept = np.append(fit.affine, fit.weights), np.arange(plane, len(hessian))
    for _ in range(count):
        j = kept[np.argmin(values[kept] ** 2 / np.diag(inverse)[kept])]
        values = values - values[j] / inverse[j, j] * inverse[j]
        inverse = inverse - np.outer(inverse[j], inverse[j] / inverse[j, j])
        kept = kept[kept != j]
    return Fit(values[:plane], values[kept], fit.basis.take(kept - plane))


def _sweep(fit: Fit, targets: Targets, rng: np.random.Generator) -> tuple[Fit, Array]:
    """Move every point, a group at a time while the others hold still, so that the cost is linear in their number."""
    everyone = np.arange(len(fit.weights))
    size = max(float(np.ptp(targets.y)) / 2, float(np.abs(fit.affine[:-1]).max()), 1.0)
    room = _MOST_UNKNOWNS // (1 + fit.basis.freedom)
    # Points that share hyperparameters cannot move apart from one another.
    groups = [everyone] if len(everyone) <= room or fit.basis.kernel else _groups(fit, targets, room, rng)
    prediction, order = fit(targets.z), everyone
    for members in groups:
        inside = np.isin(order, members)
        group = np.flatnonzero(inside)
        part = fit.take(group)
        own = prediction if len(groups) == 1 else part(targets.z)
        remainder = replace(targets, y=targets.y - (prediction - own))
        before = remainder.errors(own)
        moved = _descend(part, _sample(part, remainder, before, len(group) * (1 + fit.basis.freedom), rng), size)
        new = moved(targets.z)
        if _cost(remainder, remainder.errors(new), moved, size)[0] < _cost(remainder, before, part, size)[0]:
            fit, prediction = fit.take(np.flatnonzero(~inside)).joined(moved), prediction - own + new
            order = np.append(order[inside], order[~inside])
    return fit, targets.errors(prediction)


def _groups(fit: Fit, targets: Targets, room: int, rng: np.random.Generator) -> list[Index]:
    """Sets of `room` points that overlap most, which between them hold every point."""
    values = fit.basis.values(targets.z[:, rng.integers(len(targets.y), size=_NEIGHBOURS)])
    values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-20
    overlap, waiting, groups = np.abs(values @ values.T), np.ones(len(values), dtype=bool), []
    while waiting.any():
        first = rng.choice(np.flatnonzero(waiting))
        closeness = overlap[first] * np.where(waiting, 1, 0.2)
        closeness[first] = np.inf
        groups.append(np.sort(np.argsort(-closeness)[:room]))
        waiting[groups[-1]] = False
    return groups


def _sample(fit: Fit, targets: Targets, errors: Array, unknowns: int, rng: np.random.Generator) -> Targets:
    """Labels that stand in for all. Each point, however narrow, gets its share, and large errors are favoured."""
    count = _ROWS_PER_UNKNOWN * unknowns + 1500
    if len(errors) <= count:
        return targets
    interest = (np.minimum(np.abs(errors), 1) ** 2 + np.where(errors == 0, 0.01, 0.03)) * targets.emphasis
    if m := len(fit.weights):
        reach = np.abs(np.hstack(_in_parts(lambda part: fit.basis.values(targets.z[:, part]), len(errors), m)))
        shares = (1 / (reach @ interest.astype(reach.dtype) + 1e-6)) @ reach
        interest *= shares + 0.2 * m / interest.sum()
    chance = interest * count / interest.sum()
    for _ in range(3):  # Hand on what the labels that are certain to be taken cannot use.
        chance = np.minimum(chance * count / np.minimum(chance, 1).sum(), 1)
    rows = np.flatnonzero(rng.random(len(chance)) < chance)
    return replace(targets.take(rows), counts=1 / chance[rows])


def _cost(targets: Targets, errors: Array, fit: Fit, size: float) -> tuple[float, Array, Array]:
    """The loss with the weights' prior, and its first and (safely overstated) second derivatives by each error.

    It charges a little for any error and much for one near the tolerance. `size` is the scale of the weights.
    """
    excess = np.sign(errors) * np.maximum(np.abs(errors) - _FREE_ERROR, 0)
    small, large = np.hypot(1, errors / targets.loss.outlier), 1 + (excess / targets.loss.outlier) ** 2
    loss = targets.loss.outlier**2 * np.sum(targets.counts * (_MEAN_SHARE * (small - 1) + np.log(large) / 2))
    nearly = np.minimum(np.abs(errors) / _FREE_ERROR, 1) ** 4
    return (
        loss + targets.loss.prior / 2 * np.sum((fit.weights / size) ** 2),
        targets.counts * (_MEAN_SHARE * errors / small + excess / large),
        targets.counts * (_MEAN_SHARE * (errors != 0) / small + nearly / large),
    )


def _descend(fit: Fit, targets: Targets, size: float) -> Fit:
    """A few damped Gauss-Newton steps on the plane, the weights and the shapes."""
    plane, m = len(fit.affine), len(fit.weights)
    weights = slice(plane, plane + m)
    damping = 1.0
    loss, first, second = _cost(targets, targets.errors(fit(targets.z)), fit, size)
    for _ in range(_STEPS):
        stride = np.abs(fit.weights) / 2 + 5
        gradient, hessian = _normal_equations(fit, targets, size, stride, first, second)
        gradient[weights] += targets.loss.prior * stride * fit.weights / size**2
        diagonal = 1e-6 * np.diag(hessian)  # Covers the rounding of the single-precision product.
        diagonal[weights] += targets.loss.prior * (stride / size) ** 2
        for _ in range(8):
            try:
                factor = linalg.cho_factor(hessian + np.diag(diagonal + damping), overwrite_a=True, check_finite=False)
            except linalg.LinAlgError:
                damping *= 10
                continue
            step = -linalg.cho_solve(factor, gradient, check_finite=False)
            basis = fit.basis.moved(step[weights.stop :]) if m else fit.basis
            trial = Fit(fit.affine + size * step[:plane], fit.weights + stride * step[weights], basis)
            if (found := _cost(targets, targets.errors(trial(targets.z)), trial, size))[0] < loss:
                fit, (loss, first, second), damping = trial, found, damping / 4
                break
            damping *= 5
        else:
            break
    return fit


def _normal_equations(
    fit: Fit, targets: Targets, size: float, stride: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    """The gradient and the Gauss-Newton matrix, for steps in units of `size` (the plane) and `stride` (the weights)."""
    active = np.flatnonzero(second)

    def part(columns: slice) -> tuple[Floats, Floats]:
        rows = active[columns]
        z, emphasis = targets.z.take(rows, axis=1), targets.emphasis[rows]
        blocks = [z * np.float32(size), np.full_like(z[:1], size)]
        jacobian = np.vstack([*blocks, fit.basis.slopes(z, fit.weights, stride)] if len(stride) else blocks)
        gradient = jacobian @ (first[rows] * emphasis).astype(jacobian.dtype)
        jacobian *= (np.sqrt(second[rows]) * emphasis).astype(jacobian.dtype)
        return gradient, jacobian @ jacobian.T

    gradients, hessians = zip(*_in_parts(part, len(active), len(stride)), strict=True)
    return np.sum(gradients, axis=0, dtype=float), np.sum(hessians, axis=0, dtype=float)


def _in_parts(function: Callable[[slice], Part], count: int, points: int) -> list[Part]:
    """Work on `count` labels in parts that fit the cache. They do not depend on the threads, so neither do the sums."""
    parts = [slice(start, start + _COLUMNS) for start in range(0, max(count, 1), _COLUMNS)]
    pool = _threads.get()
    return list(map(function, parts) if pool is None or points < _FEW or len(parts) == 1 else pool.map(function, parts))


def _grow(fit: Fit, targets: Targets, errors: Array, count: int, rng: np.random.Generator) -> Fit:
    """Add up to `count` points, each at the worst label left, with the shape that removes most error around it.

    All gross errors count as the worst, so that points go where misses are many and not to a few hopeless labels.
    """
    d = len(targets.z)
    urgency = np.minimum(np.abs(errors), targets.loss.outlier + rng.random(len(errors)))
    errors = errors / targets.emphasis
    for _ in range(count):
        worst = int(urgency.argmax())
        if urgency[worst] <= TARGET:
            break
        centre = targets.z[:, worst]
        distances = np.sum((targets.z - centre[:, None]) ** 2, axis=0)
        near = np.argpartition(distances, min(_NEIGHBOURS, len(distances) - 1))[:_NEIGHBOURS]
        near = near[np.argsort(distances[near])]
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
        urgency[near] *= 1 - np.clip(values[best] / (values[best, 0] or 1.0), 0, 1) ** 0.5
        urgency[worst] = 0
    return fit
