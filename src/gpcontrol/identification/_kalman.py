"""The compiled Kalman filter and smoother of `templates/kalman.c`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array

_DECLARATIONS = """
typedef long long count;
void kalman_filter(count, count, count, count, count, count, count, int *, double *, double *, double *, double *,
    double *, double *, double *, double *, double *, double *, double *, double *, double *);
void kalman_smooth(count, count, count, count, count, count, int *, double *, double *, double *,
    double *, double *, double *, double *, double *, double *, double *, double *);
"""


@cache
def _library() -> native.Library:
    return native.load(native.render("gpcontrol.identification", "kalman.c"), _DECLARATIONS)


def _call(name: str, sizes: tuple[int, ...], owners: Sequence[int], *arrays: Array) -> None:
    library = _library()
    getattr(library.lib, name)(*sizes, library.pointer(np.array(owners, np.int32)), *map(library.pointer, arrays))


@dataclass(frozen=True, eq=False)
class Filtered:
    """A pass over some rows. `innovation` has a row for each reading that is not NaN.

    Attributes:
        innovation: `(readings, width)`; times `[theta, 1]`, independent and standard normal.
        gain: `(readings, n)`.
        std: `(readings,)`, what the innovations were divided by.
        carry: The mean and covariance after the last row, to continue from.
    """

    innovation: Array
    gain: Array
    std: Array
    carry: tuple[Array, Array]


class Weights(NamedTuple):
    """The columns of a drive that belong to the GPs' weights. Each GP acts on one state, so most of them are zero.

    Attributes:
        at: The place among the drive's other columns where these belong.
        states: Of each GP.
        features: `(len(states), rows, m)`.
    """

    at: int = 0
    states: Sequence[int] = ()
    features: Array = np.empty((0, 0, 0))


def kalman_filter(
    transition: Array,
    drive: Array,
    process: Array,
    observation: Array,
    readings: Array,
    measurement: Array,
    weights: Weights | None = None,
    carry: tuple[Array, Array] | None = None,
) -> Filtered:
    """Filter `x[t] = transition[t] x[t-1] + drive[t] [theta, 1] + noise`, read as `observation[t] x[t] + noise`.

    Args:
        transition: `(rows, n, n)`; zero where a segment starts.
        drive: `(rows, n, columns)`, without those of the `weights`.
        process: `(rows, n)`, the variance of the noise.
        observation: `(rows, outputs, n)`.
        readings: `(rows, outputs)`, NaN where there is none.
        measurement: `(outputs,)`, the variance of the readings' noise.
        carry: From the pass over the rows before.
    """
    (rows, n, columns), (at, states, features) = drive.shape, weights or Weights()
    width = columns + len(states) * features.shape[2]
    count = int(np.count_nonzero(readings == readings))
    mean, covariance = (np.zeros((n, width)), np.zeros((n, n))) if carry is None else map(np.copy, carry)
    out = np.empty((count, width)), np.empty((count, n)), np.empty(count)
    given = map(np.ascontiguousarray, (transition, drive, features, process, observation, readings, measurement))
    sizes = rows, n, len(measurement), width, at, len(states), features.shape[2]
    _call("kalman_filter", sizes, states, *given, mean, covariance, *out, np.empty(n * (width + n)))
    return Filtered(*out, (mean, covariance))


def kalman_smooth(
    transition: Array, observation: Array, readings: Array, filtered: Filtered, innovation: Array, states: Sequence[int]
) -> tuple[Array, Array, Array]:
    """Return the log evidence's derivatives by the drive of some `states`, and by the variances of both noises.

    `innovation` is that of `filtered`, with `theta` rewritten in variables that are independent
    and standard normal under its posterior. The first result, `(len(states), rows, width)`, is affine in
    those variables; the others are `(rows, n)` and `(outputs,)`.
    """
    (rows, outputs, n), (count, width) = observation.shape, innovation.shape
    out = np.empty((len(states), rows, width)), np.empty((rows, n)), np.zeros(outputs)
    given = map(np.ascontiguousarray, (transition, observation, readings, innovation, filtered.gain, filtered.std))
    sizes, work = (rows, count, n, outputs, width, len(states)), np.zeros(n * n + (2 * n + 1) * width)
    _call("kalman_smooth", sizes, states, *given, *out, np.zeros((n, n)), work)
    return out
