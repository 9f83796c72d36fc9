"""Fitting one input: move all points, add some where the error is worst, and repeat.

A descent costs the cube of its unknowns, so it gets one group of points at a time, and a sample of the labels.
"""

from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.training.kernel._gauss_newton import descend
from gpcontrol.training.kernel._kernel_fit import KernelFit
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._loss import Index, Targets
from gpcontrol.training.kernel._points import grow, prune
from gpcontrol.training.kernel._threads import in_parts


def improve(
    fit: KernelFit, targets: Targets, most_points: int, settings: KernelSettings, rng: np.random.Generator
) -> KernelFit:
    """Refit, and add points until every error is below the target or there are `most_points`."""
    if not fit.affine.any():
        fit = replace(fit, affine=_first_plane(targets))
    elif (
        fit.points >= settings.fewest_to_recycle
        and np.abs(errors := targets.errors(fit(targets.z))).max() > settings.target
    ):
        # Pruning solves for the weights alone, but needs a sample that shows the shapes too.
        sample = _sample(fit, targets, errors, 4 * fit.points, settings, rng)
        fit = prune(fit, sample, int(settings.recycled * fit.points))
    while True:
        fit, errors = _sweep(fit, targets, settings, rng)
        room = min(most_points - fit.points, max(1, fit.points // settings.points_per_new))
        if room <= 0 or np.abs(errors).max() <= settings.target:
            return fit
        fit = grow(fit, targets, errors, room, settings, rng)


def _first_plane(targets: Targets) -> Array:
    """By least squares, without the saturated labels if that leaves over three for each unknown."""
    free, unknowns = np.flatnonzero(targets.side == 0), len(targets.z) + 1
    known = targets.take(free) if len(free) > 3 * unknowns else targets
    return np.linalg.lstsq(np.column_stack([*known.z, np.ones(len(known.y))]), known.y)[0]


def _sweep(
    fit: KernelFit, targets: Targets, settings: KernelSettings, rng: np.random.Generator
) -> tuple[KernelFit, Array]:
    """Move every point, a group at a time while the others hold still. Returns the errors (n,) too."""
    size = max(float(np.ptp(targets.y)) / 2, float(np.abs(fit.slope).max()), 1.0)
    room, order = settings.most_unknowns // fit.unknowns_per_point, np.arange(fit.points)
    # Points that share hyperparameters cannot move apart from one another.
    groups = [order] if fit.points <= room or fit.basis.kernel else _groups(fit, targets, room, settings, rng)
    prediction = fit(targets.z)
    for members in groups:
        inside = np.isin(order, members)
        group, others = fit.take(np.flatnonzero(inside)), fit.take(np.flatnonzero(~inside))
        before = prediction if len(groups) == 1 else group(targets.z)
        remainder = replace(targets, y=targets.y - (prediction - before))
        sample = _sample(
            group, remainder, remainder.errors(before), group.points * fit.unknowns_per_point, settings, rng
        )
        moved = descend(group, sample, size, settings)
        after = moved(targets.z)
        if remainder.misfit(after, moved.weights / size).value < remainder.misfit(before, group.weights / size).value:
            fit, prediction = moved.with_points(others.weights, others.basis), prediction - before + after
            order = np.append(order[inside], order[~inside])
    return fit, targets.errors(prediction)


def _groups(
    fit: KernelFit, targets: Targets, room: int, settings: KernelSettings, rng: np.random.Generator
) -> list[Index]:
    """Sets of `room` points that overlap most, which between them hold every point."""
    values = fit.basis.values(targets.z[:, rng.integers(len(targets.y), size=settings.overlap_labels)])
    values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-20
    overlap, waiting, groups = np.abs(values @ values.T), np.ones(fit.points, dtype=bool), []
    while waiting.any():
        first = rng.choice(np.flatnonzero(waiting))
        closeness = overlap[first] * np.where(waiting, 1, settings.moved_already)
        closeness[first] = np.inf
        groups.append(np.sort(np.argsort(-closeness)[:room]))
        waiting[groups[-1]] = False
    return groups


def _sample(
    fit: KernelFit, targets: Targets, errors: Array, unknowns: int, settings: KernelSettings, rng: np.random.Generator
) -> Targets:
    """Labels that stand in for all. Each point, however narrow, gets its share, and large errors are favoured."""
    count = settings.sample_per_unknown * unknowns + settings.least_sample
    if len(errors) <= count:
        return targets
    idle = np.where(errors == 0, settings.idle_saturated, settings.idle)
    interest = (np.minimum(np.abs(errors), 1) ** 2 + idle) * targets.emphasis
    if fit.points:
        reach = np.abs(np.hstack(in_parts(lambda part: fit.basis.values(targets.z[:, part]), len(errors), fit.points)))
        shares = (1 / (reach @ interest.astype(reach.dtype) + 1e-6)) @ reach
        interest *= shares + settings.anywhere * fit.points / interest.sum()
    chance = interest * count / interest.sum()
    for _ in range(3):  # Hand on what the labels that are certain to be taken cannot use.
        chance = np.minimum(chance * count / np.minimum(chance, 1).sum(), 1)
    rows = np.flatnonzero(rng.random(len(chance)) < chance)
    return replace(targets.take(rows), counts=1 / chance[rows])
