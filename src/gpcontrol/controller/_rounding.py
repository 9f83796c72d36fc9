"""Limits in the precision of the C."""

import numpy as np

from gpcontrol.arrays import Array


def rounded(low: Array, high: Array, precision: str, *, outwards: bool = False) -> Array:
    """The intervals (2, n) between `low` and `high` (n,), rounded to the precision: inwards by default."""
    exact = np.array([low, high])
    near = exact.astype(precision)
    direction = np.array([[-1], [1]] if outwards else [[1], [-1]], dtype=precision)
    overshoots = (near - exact) * direction < 0
    return np.where(overshoots, np.nextafter(near, direction * np.inf), near).astype(float)
