"""Quadratic costs on a plant's signals: their weights, and the linear feedback that minimises them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error

# A mode that decays by less than this share a step is one on the unit circle, moved by rounding.
_MARGINAL = 1e-10


def weights(what: str, value: Any, names: Sequence[str], radius: Array) -> Array:
    """A positive semidefinite matrix (n, n) on scaled signals, from the user's matrix, diagonal, number or mapping."""
    if isinstance(value, Mapping) or (matrix := arrays.floats(what, value)).ndim < 2:
        matrix = np.diag(arrays.magnitudes(what, value, names))
    elif hasattr(value, "iloc") and matrix.shape == (len(names),) * 2:
        rows, columns = arrays.labels(value.T), arrays.labels(value)
        if rows or columns:  # An axis without labels is in the order of the other.
            value = value.set_axis(rows or columns).set_axis(columns or rows, axis=1)
            matrix = arrays.floats(what, arrays.by_name(what, arrays.by_name(what, value, names).T, names))
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
        raise Error(f"{what} must be a finite square matrix, or its diagonal, over {list(names)}; got {matrix.shape}.")
    matrix = (matrix + matrix.T) / 2 * np.outer(radius, radius)
    if np.linalg.eigvalsh(matrix)[0] < -1e-10 * np.abs(matrix).max():
        raise Error(f"{what} must be positive semidefinite: as given, it rewards some deviations.")
    return matrix


def solve_riccati(a: Array, b: Array, q: Array, r: Array, cross: Array | None = None) -> tuple[Array, Array] | None:
    """The gain (m, n) and cost-to-go (n, n) of `x⁺ = a x + b u` under the stage cost `x'q x + u'r u + 2 x'cross u`.

    None if no solution of the Riccati equation stabilises the system.
    """
    try:
        to_go = linalg.solve_discrete_are(a, b, q, r, s=cross)
        gain = np.linalg.solve(r + b.T @ to_go @ b, b.T @ to_go @ a + (0 if cross is None else cross.T))
        stable = np.abs(np.linalg.eigvals(a - b @ gain)).max() < 1 - _MARGINAL
    except (np.linalg.LinAlgError, ValueError):
        return None
    return (gain, to_go) if stable else None
