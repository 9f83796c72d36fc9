"""The few directions in which previews vary.

Drawn previews are far from filling their box: a smooth path has about four directions for each axis. The network reads
a preview through those principal components, so a step costs little more for a longer horizon.
"""

from __future__ import annotations

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Projection
from gpcontrol.plant import Signature
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._settings import NetworkSettings

_MISSIONS = 2000
# In half-ranges. A preview that moves by less stands still, but for rounding.
_STILL = 1e-4


def drawn_previews(teacher: AbstractTeacher, count: int, rng: np.random.Generator) -> Array:
    """Arguments (count, n_args) with the previews that runs meet, at any step of their missions."""
    if teacher.mission_steps is None:
        return teacher.draw(rng, count)
    signature, missions = teacher.signature, teacher.draw_missions(rng, min(_MISSIONS, count))
    steps = rng.integers(teacher.mission_steps, size=(count // len(missions.arguments), len(missions.arguments)))
    return np.vstack([signature.updated(missions.arguments, **signature.window(missions.schedule, at)) for at in steps])


def changes(signature: Signature, arguments: Array) -> Array:
    """The preview block of `arguments` (n, n_args), less the present value of each parameter."""
    blocks = signature.blocks(arguments)
    return np.asarray(blocks.preview - np.repeat(blocks.parameters[:, signature.previewed], signature.ahead, axis=1))


def principal_components(signature: Signature, arguments: Array, settings: NetworkSettings) -> Projection:
    """As few components as hold nearly all the variance of the previews in `arguments` (n, n_args).

    Each parameter counts alike, whatever its units, and its near future counts for more than its far one.
    """
    moves, radius = changes(signature, arguments), signature.parameters.radius[signature.previewed]
    sizes = np.sqrt(np.mean(moves.reshape(len(moves), len(radius), -1) ** 2, axis=(0, 2))) + _STILL * radius
    units = np.outer(sizes, settings.preview_fade ** -np.linspace(0, 1, signature.ahead)).ravel()
    scaled = moves / units
    variances, directions = np.linalg.eigh(scaled.T @ scaled)
    negligible = np.sum(np.cumsum(variances) <= settings.unseen_variance * variances.sum())
    basis = directions.T[::-1][: np.clip(len(variances) - negligible, 1, settings.most_components)]
    components = scaled @ basis.T
    reach = settings.preview_room * np.abs(components).max(axis=0)
    unseen = settings.preview_room**2 * np.max(np.sum((scaled - components @ basis) ** 2, axis=1))
    # What is left out may always be as large as a drawn preview's share of it, so that rounding raises no alarm.
    floor = settings.unseen_variance * max(float(variances.sum()) / len(moves), 1.0)
    return Projection(basis, units, np.maximum(reach, np.sqrt(floor)), float(max(unseen, floor)))
