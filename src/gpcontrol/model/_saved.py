"""Arrays in a model's file."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpcontrol.arrays import Array


def nullable(values: Array) -> Any:
    """The array as lists, with null for what is not finite."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def floats(values: Any, *shape: int, null: float | None = None) -> Array:
    """An array of this shape, on which compiled code relies. Only with `null` to stand for it may an entry be null."""
    array = np.array(values, dtype=float).reshape(shape)
    return np.asarray_chkfinite(array) if null is None else np.nan_to_num(array, nan=null)
