"""The compiled Kalman filter and smoother of `templates/kalman.c`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array

_DECLARATIONS = """
void kalman_filter(long long, long long, long long, long long, double *, double *, double *, double *,
    double *, double *, double *, double *, double *, double *, double *, double *);
void kalman_smooth(long long, long long, long long, long long, long long, double *, double *, double *,
    double *, double *, double *, double *, double *, double *, double *, double *);
"""


@cache
def _library() -> native.Library:
    return native.load(native.render("gpcontrol.identification", "kalman.c"), _DECLARATIONS)


def _call(name: str, sizes: tuple[int, ...], *arrays: Array) -> None:
    library = _library()
    getattr(library.lib, name)(*sizes, *map(library.pointer, arrays))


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


def kalman_filter(
    transition: Array,
    drive: Array,
    process: Array,
    observation: Array,
    readings: Array,
    measurement: Array,
    carry: tuple[Array, Array] | None = None,
) -> Filtered:
    """Filter `x[t] = transition[t] x[t-1] + drive[t] [theta, 1] + noise`, read as `observation[t] x[t] + noise`.

    Args:
        transition: `(rows, n, n)`; zero where a segment starts.
        drive: `(rows, n, width)`.
        process: `(rows, n)`, the variance of the noise.
        observation: `(rows, outputs, n)`.
        readings: `(rows, outputs)`, NaN where there is none.
        measurement: `(outputs,)`, the variance of the readings' noise.
        carry: From the pass over the rows before.
    """
    rows, n, width = drive.shape
    count = int(np.count_nonzero(readings == readings))
    mean, covariance = (np.zeros((n, width)), np.zeros((n, n))) if carry is None else map(np.copy, carry)
    out = np.empty((count, width)), np.empty((count, n)), np.empty(count)
    given = map(np.ascontiguousarray, (transition, drive, process, observation, readings, measurement))
    _call(
        "kalman_filter", (rows, n, len(measurement), width), *given, mean, covariance, *out, np.empty(n * (width + n))
    )
    return Filtered(*out, (mean, covariance))


def kalman_smooth(
    transition: Array, observation: Array, readings: Array, filtered: Filtered, innovation: Array
) -> tuple[Array, Array, Array]:
    """Return the log evidence's derivatives by the drive, process and measurement variances.

    `innovation` is that of `filtered`, with `theta` rewritten in variables that are independent
    and standard normal under its posterior. The first result, `(rows, n, width)`, is affine in
    those variables; the others are `(rows, n)` and `(outputs,)`.
    """
    (rows, outputs, n), (count, width) = observation.shape, innovation.shape
    out = np.zeros((rows, n, width)), np.empty((rows, n)), np.zeros(outputs)
    given = map(np.ascontiguousarray, (transition, observation, readings, innovation, filtered.gain, filtered.std))
    _call("kalman_smooth", (rows, count, n, outputs, width), *given, *out, np.zeros((n, n)), np.empty(n * n + width))
    return out
