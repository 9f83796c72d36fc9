"""Adding points to a fit where its errors are worst, and dropping those that it can do without."""

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.training.kernel._kernel_fit import KernelFit
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._loss import Targets


def grow(
    fit: KernelFit, targets: Targets, errors: Array, count: int, settings: KernelSettings, rng: np.random.Generator
) -> KernelFit:
    """Add up to `count` points, each at the worst label left, with the shape that removes most error around it.

    All gross errors count as the worst, so that points go where misses are many and not to a few hopeless labels.
    """
    urgency = np.minimum(np.abs(errors), targets.loss.outlier + rng.random(len(errors)))
    errors = errors / targets.emphasis
    for _ in range(count):
        worst = int(urgency.argmax())
        if urgency[worst] <= settings.target:
            break
        centre, error = targets.z[:, worst], errors[worst]
        distances = np.sum((targets.z - centre[:, None]) ** 2, axis=0)
        near = np.argpartition(distances, min(settings.neighbours, len(distances) - 1))[: settings.neighbours]
        near = near[np.argsort(distances[near])]
        offsets, local = (targets.z[:, near].T - centre).astype(float), errors[near]
        normals = _kink_normals(fit.slope, offsets, local * error > settings.same_kink * error**2, settings)
        proposals = fit.basis.proposals(centre.astype(float), normals, settings)
        values = proposals.values(targets.z[:, near])
        # Least squares for each shape alone, with errors clipped so that a gross one nearby does not choose it.
        pull = values @ np.clip(local, -2 * abs(error), 2 * abs(error))
        mass = values**2 @ np.where(local == 0, settings.saturated_weight, 1.0) + 1e-12
        best = int(np.argmax(pull**2 / mass))
        weight, shape = -settings.caution * pull[best] / mass[best], values[best]
        fit = fit.with_points(weight, proposals.take(np.array([best])))
        errors[near] += weight * shape * (local != 0)
        # Labels that this point covers wait for the descent. The nearest is its centre.
        urgency[near] *= 1 - np.clip(shape / (shape[0] or 1.0), 0, 1) ** 0.5
        urgency[worst] = 0
    return fit


def _kink_normals(slope: Array, offsets: Array, alike: NDArray[np.bool_], settings: KernelSettings) -> Array:
    """Unit vectors (k, d) across which the law may have a kink, from the `offsets` (n, d) of labels, nearest first.

    Saturation sets in across the plane's `slope`. The labels whose errors are `alike` (n,) spread least across a kink.
    And at the edge of the feasible set, all labels lie to one side.
    """
    normals = [slope]
    for count in len(slope) * np.array(settings.kink_neighbours):
        nearest = offsets[:count]
        ridge = nearest[alike[:count]]
        normals += [np.linalg.eigh(ridge.T @ ridge).eigenvectors[:, 0], nearest.mean(axis=0)]
    return np.array(normals) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)


def prune(fit: KernelFit, targets: Targets, count: int) -> KernelFit:
    """Drop the `count` points that the others can best make up for, by Hassibi and Stork's optimal brain surgeon."""
    features = np.vstack([targets.z, np.ones_like(targets.z[:1]), fit.basis.values(targets.z)]).astype(float)
    curvature = targets.misfit(fit(targets.z), fit.weights).curvature * targets.emphasis**2
    hessian = (features * curvature) @ features.T
    # The diagonal keeps it regular where two points coincide, or one reaches no label.
    inverse = np.linalg.inv(hessian + np.diag(1e-9 * np.diag(hessian) + 1e-6))
    values, plane = np.append(fit.affine, fit.weights), len(fit.affine)
    kept = np.arange(fit.points)
    for _ in range(count):
        harm = values[plane:][kept] ** 2 / np.diag(inverse)[plane:][kept]
        row, kept = plane + kept[harm.argmin()], np.delete(kept, harm.argmin())
        values = values - values[row] / inverse[row, row] * inverse[row]
        inverse = inverse - np.outer(inverse[row], inverse[row] / inverse[row, row])
    affine, weights = np.split(values, [plane])
    return KernelFit(affine, weights, fit.basis).take(kept)
