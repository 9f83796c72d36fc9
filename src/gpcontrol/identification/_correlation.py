"""How far a series of errors is from being independent."""

from __future__ import annotations

import numpy as np

from gpcontrol.arrays import Array

LAGS = 10


def largest_correlation(series: list[Array], others: list[Array], *, first_lag: int) -> float:
    """The largest correlation, over all runs, of `series[t]` with `others[t - lag]`. Both hold `(rows,)` for each run.

    Where readings are sparse, lags count readings.
    """
    pairs = [(a[np.isfinite(a)], b[np.isfinite(a)]) for a, b in zip(series, others, strict=True)]
    scale = np.sqrt(sum(a @ a for a, _ in pairs) * sum(b @ b for _, b in pairs))
    sums = [sum(a[lag:] @ b[: max(len(b) - lag, 0)] for a, b in pairs) for lag in range(first_lag, LAGS + 1)]
    return float(np.abs(np.array(sums)).max() / scale) if scale > 0 else 0.0


def correlations(errors: list[Array], inputs: list[Array]) -> tuple[float, float]:
    """The largest correlation of `errors` `(rows,)` with their own past, and with the `inputs` `(rows, m)` so far."""
    pooled = np.concatenate(inputs)
    with_inputs = (
        largest_correlation(errors, [run[:, j] - pooled[:, j].mean() for run in inputs], first_lag=0)
        for j in np.flatnonzero(np.ptp(pooled, axis=0) > 0)
    )
    return largest_correlation(errors, errors, first_lag=1), max(with_inputs, default=0.0)


def persistence(errors: Array) -> float:
    """How many successive `errors` tell as much as one independent error: at least 1.

    It is the sum of their autocorrelations over all lags, up to the first that could be chance.
    """
    spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
    covariance = np.fft.irfft(spectrum)[: len(errors)]
    if not covariance[0] > 0:
        return 1.0
    rest = covariance[1:] / covariance[0]
    return float(1 + 2 * rest[np.logical_and.accumulate(rest > min(2 / np.sqrt(len(errors)), 0.3))].sum())
