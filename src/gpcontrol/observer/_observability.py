"""Which entries of an estimate the readings can never tell."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from gpcontrol.arrays import Array

# A direction whose share of a vector is below this is rounding. Larger would refuse plants that are sampled very fast.
_ROUNDING = 1e-9


def unobservable(transitions: Array, slopes: Array) -> NDArray[np.bool_]:
    """Which entries (n,) stay unknown, given the Jacobians of a step (k, n, n) and of the outputs (k, n_outputs, n).

    The Jacobians are taken at k places, in scaled variables. What the readings tell at any of them counts as told, so
    a parameter that shows only in motion passes. So does an entry that a few steps forget entirely, such as an old
    input.
    """
    n = transitions.shape[1]
    told = _extended(np.empty((0, n)), slopes.reshape(-1, n))
    used = 0
    while used < len(told) < n:
        # Without the identity, a short time step scales the new directions down but does not hide them.
        used, told = len(told), _extended(told, (told[used:] @ (transitions - np.eye(n))).reshape(-1, n))
    hidden = linalg.null_space(told) if len(told) else np.eye(n)
    for _ in range(n if hidden.size else 0):
        directions, sizes, _ = np.linalg.svd(np.hstack(list(transitions @ hidden)), full_matrices=False)
        hidden = directions[:, sizes > _ROUNDING]
        if not hidden.size:
            break
    return np.asarray(np.linalg.norm(hidden, axis=1) > np.sqrt(_ROUNDING))


def _extended(basis: Array, rows: Array) -> Array:
    """An orthonormal `basis` (m, n), with the directions that `rows` add to it."""
    lengths = np.linalg.norm(rows, axis=1)
    rows = rows[lengths > _ROUNDING] / lengths[lengths > _ROUNDING, None]
    for _ in range(2):
        rows = rows - rows @ basis.T @ basis
    _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
    return np.vstack([basis, directions[sizes > _ROUNDING * np.sqrt(len(rows))]])
