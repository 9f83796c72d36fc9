"""Quantities that no input can change, such as the length of a quaternion or the water in a closed circuit.

At rest each is a mode that the inputs do not reach and that does not decay, so no Riccati equation has a solution.
It needs none: the plant never leaves the surface on which it starts, and a regulator on that surface will do.

A car at rest cannot be steered sideways either, but it can be shunted there, and no such regulator brings it back. So
the plant is led round a small loop and released. Only a quantity that then returns to its value counts as conserved.
"""

from collections.abc import Sequence

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.mpc._cost import linearisation
from gpcontrol.mpc._system import System
from gpcontrol.plant import solve_riccati

_ROUNDING = 1e-9
# The loop's size in half-ranges, its steps, and those that the plant then has to return.
_EXCURSION, _LOOP, _RETURN = 0.05, 200, 1000
# What may be left of the largest change on the way. A coarse integrator leaves a few percent.
_LEFT = 0.25


def conserved_directions(system: System, anchors: Sequence[Array]) -> Array:
    """Orthonormal columns (nz, k) that span the slopes of the conserved quantities at the middle steady state."""
    n, jacobian, none = system.nz, linearisation(system, anchors)[0], np.empty((system.nz, 0))
    if not np.isfinite(jacobian).all():
        return none
    held = linalg.null_space((jacobian - np.eye(*jacobian.shape)).T, rcond=_ROUNDING)
    if not 0 < held.shape[1] < n:
        return none
    moving, (a, b) = linalg.null_space(held.T), np.hsplit(jacobian, [n])
    solution = solve_riccati(moving.T @ a @ moving, moving.T @ b, np.eye(moving.shape[1]), np.eye(system.nu))
    if solution is None:
        return none
    gain, (z, u, p) = solution[0] @ moving.T, (anchor[0] for anchor in anchors)
    simulation = _closed(system, gain, z, u, p).mapaccum(_LOOP + _RETURN)
    for phases in np.random.default_rng(0).uniform(0, 2 * np.pi, (3, system.nu, 1)):
        angles = 2 * np.pi * np.arange(_LOOP) / _LOOP
        pushes = np.pad(np.sin(angles / 2) * np.sin(angles + phases), ((0, 0), (0, _RETURN)))
        reach = np.abs(simulation(z, _ROUNDING**0.5 * pushes).full() - z[:, None]).max() / _ROUNDING**0.5
        path = simulation(z, min(_EXCURSION / reach, _EXCURSION) * pushes).full() - z[:, None]
        changes = np.linalg.norm(held.T @ path, axis=0)
        # A state that nothing moves is more likely a mistake in the model than a quantity of its physics.
        untouched = linalg.svdvals(held.T * np.abs(path).max(axis=1))[-1] < _ROUNDING**1.5
        if untouched or not changes[-1] <= _LEFT * changes.max() + _ROUNDING:
            return none
    return held


def _closed(system: System, gain: Array, rest: Array, held: Array, p: Array) -> ca.Function:
    z, push, _ = system.symbols()
    return ca.Function("closed", [z, push], [system.step(z, held + push - gain @ (z - rest), p)])
