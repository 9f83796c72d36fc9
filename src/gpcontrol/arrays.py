"""Turning what users pass into checked numbers and arrays."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.errors import Error

Array = NDArray[np.float64]


def probability(what: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise Error(f"{what} must be a number strictly between 0 and 1, not {value!r}.")
    return float(value)


def positive(what: str, value: Any) -> float:
    """A finite number above 0."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
        raise Error(f"{what} must be a positive, finite number, not {value!r}.")
    return float(value)


def count(what: str, value: Any, *, least: int = 1, most: int | None = None) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Error(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise Error(f"{what} is {int(value):,}, but the limit is {most:,}.")
    return int(value)


def floats(what: str, value: Any) -> Array:
    """A new float64 array of any shape."""
    try:
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise Error(f"{what} must be numbers, not {value!r}.") from error


def labels(value: Any) -> list[Any] | None:
    """A mapping's keys, a DataFrame's columns or a Series' index. None where position alone says what is what.

    That includes a pandas object with no text among its labels, such as one with the default integer index.
    """
    if isinstance(value, Mapping):
        return list(value)
    found = list(value.keys()) if hasattr(value, "iloc") else []
    return found if any(isinstance(label, str) for label in found) else None


def by_name(what: str, value: Any, names: Sequence[str]) -> Any:
    """`value` with its last axis in the order of `names`, if it has labels. Anything else is returned as it is.

    A pandas object stays one, so the rows of a labelled matrix are ordered by a second call on its transpose.
    """
    found = labels(value)
    if found is None:
        return value
    if len(found) != len(names) or set(found) != set(names):
        raise Error(f"{what} must name exactly {list(names)}, not {found}. Use those names, or pass an array.")
    if isinstance(value, Mapping):
        return np.moveaxis(floats(what, [value[name] for name in names]), 0, -1)
    return value[list(names)]


def vector(what: str, value: Any, names: Sequence[str]) -> Array:
    """One finite number for each name, from a sequence or anything with labels. Shape (len(names),)."""
    array = np.atleast_1d(np.squeeze(floats(what, by_name(what, _as_row(value), names))))
    if array.shape != (len(names),):
        raise Error(f"{what} needs one number for each of {list(names)}, but has shape {array.shape}.")
    for name, entry in zip(names, array, strict=True):
        if not np.isfinite(entry):
            raise Error(f"{what} must be finite, but {name!r} is {entry}.")
    return array


def rows(what: str, value: Any, names: Sequence[str]) -> Array:
    """A table with a column for each name, from an array or anything with labels. Shape (n, len(names))."""
    array = floats(what, by_name(what, value, names))
    if array.ndim != 2 or array.shape[1] != len(names):
        raise Error(f"{what} must be rows with a column for each of {list(names)}, not of shape {array.shape}.")
    return array


def magnitudes(what: str, value: Any, names: Sequence[str]) -> Array:
    """A size of at least 0 for each name, from one number for all, a sequence, or labels whose omissions are 0."""
    value = _as_row(value)
    if (found := labels(value)) is not None:
        for name in (name for name in found if name not in names):
            raise Error(f"{what} names {name!r}, which is not one of {list(names)}.")
        value = dict.fromkeys(names, 0.0) | dict(value)
    elif floats(what, value).ndim == 0:
        value = [value] * len(names)
    array = vector(what, value, names)
    if np.any(array < 0):
        raise Error(f"{what} cannot be negative, but is {array.min():g} for {names[int(array.argmin())]!r}.")
    return array


def _as_row(value: Any) -> Any:
    """A DataFrame of one row or one column as a Series, so that its labels count whichever way it lies."""
    if hasattr(value, "iloc") and value.ndim == 2 and 1 in value.shape:
        return value.iloc[0] if len(value) == 1 else value.iloc[:, 0]
    return value
