"""The patterns in time that the logs' inputs have shown.

Inputs can stay within their logged range and still be new to the plant. One sine shows nothing of a step, and two
inputs that always moved together show nothing of either alone. Such logs fill only a few directions of the space of
*windows*, the inputs of some steps in a row. A window is new if it lies far outside the ellipsoid of the logged ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.model._saved import floats

WINDOW = 8
"""Steps. Inputs that fill all directions of such windows can show a linear plant of the fourth order."""

_WIGGLE = 0.01  # Of an input's logged range. A new pattern that is this small does not matter.
_FAR = 3.0  # Times the distance of the furthest logged window.


@dataclass(frozen=True, eq=False)
class Excitation:
    """The `mean` and `covariance` of the logged windows, and the Mahalanobis distance of the `furthest` of them."""

    mean: Array
    covariance: Array
    furthest: float

    @classmethod
    def of(cls, inputs: Array, first: NDArray[np.bool_]) -> Excitation | None:
        """For logged `inputs` `(rows, m)`, whose segments start where `first` is true. None if all are too short."""
        segment = np.cumsum(first)
        whole = np.flatnonzero(segment[WINDOW - 1 :] == segment[: max(len(segment) - WINDOW + 1, 0)])
        if not len(whole):
            return None
        windows, span = _windows(inputs, WINDOW)[whole], np.ptp(inputs, axis=0)
        # An input that never moved is judged by its range alone.
        floor = np.tile(np.where(span > 0, _WIGGLE * span, 1e100), WINDOW)
        found = cls(windows.mean(axis=0), np.cov(windows.T, bias=True) + np.diag(floor**2), 1.0)
        return cls(found.mean, found.covariance, float(found._distances(windows).max()))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], m: int) -> Excitation:
        size = WINDOW * m
        found = cls(floats(saved["mean"], size), floats(saved["covariance"], size, size), float(saved["furthest"]))
        np.linalg.cholesky(found.covariance)
        return found

    def is_new(self, inputs: Array) -> NDArray[np.bool_]:
        """Which runs of `inputs` `(runs, steps, m)` have a window that is unlike any in the logs."""
        length = min(WINDOW, inputs.shape[1])
        return np.array([np.any(self._distances(_windows(run, length)) > _FAR * self.furthest) for run in inputs])

    def _distances(self, windows: Array) -> Array:
        size = windows.shape[1]
        unit = np.sqrt(np.diag(self.covariance)[:size])
        root = np.linalg.cholesky(self.covariance[:size, :size] / np.outer(unit, unit))
        return np.asarray(np.linalg.norm((windows - self.mean[:size]) / unit @ np.linalg.inv(root).T, axis=1))


def _windows(inputs: Array, length: int) -> Array:
    """Each `length` rows in a row of `inputs` `(rows, m)`, as one row."""
    return np.hstack([inputs[age : len(inputs) - length + 1 + age] for age in range(length)])
