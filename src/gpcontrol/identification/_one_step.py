"""A fitted model's errors in predicting each reading of a new run from the readings before it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._estimation import TUNING_ROWS, Iterate
from gpcontrol.identification._evidence import Belief, Gram, Solution, passes
from gpcontrol.identification._linearise import Estimate, Lineariser, Noise
from gpcontrol.identification._runs import Runs
from gpcontrol.logs import Log
from gpcontrol.model import FittedPosterior

_BLOCK = 128
LAGS = 10


def one_step_errors(posterior: FittedPosterior, noise: Noise, log: Log) -> tuple[Array, Array]:
    """Return the errors `(rows, n)` in units of their predicted size, and the inputs `(rows, m)` that led to each row.

    Under a right model the errors are independent and standard normal. They are NaN where there is
    no reading, and where a segment starts. A long run is represented by stretches of it.
    """
    effects, bases = posterior.effects, posterior.bases
    runs = Runs.stack([log]).excerpt(TUNING_ROWS)[0]
    runs = replace(
        runs, readings=np.where(np.isin(np.arange(len(effects.change)), effects.hidden), np.nan, runs.readings)
    )
    belief = Belief(posterior.mean, posterior.factor, posterior.spread)
    lineariser = Lineariser(effects)
    conditions = effects.standardised(runs.parameters[:1])
    start = Estimate.of(posterior.mean, np.zeros((1, effects.size)), bases, conditions)
    now = Iterate(start, lineariser(runs, start, runs.interpolated(effects.plant.states.centre)))
    for _ in range(3):
        solution = Solution(Gram(now.linear, passes(now.linear, noise, bases)), belief)
        now = now.advanced(lineariser, solution.estimate(bases, conditions), noise)[0]

    # The run has now chosen where to linearise. The predictions start again from what the fit knew.
    (whole,) = passes(now.linear, noise, bases, len(runs))
    innovation = whole.filtered.innovation
    regressors = np.hstack([innovation[:, :-1] @ belief.factor, innovation[:, : effects.size] @ belief.spread])
    errors = np.full(runs.readings.shape, np.nan)
    errors[np.isfinite(runs.readings)] = _recursive_residuals(regressors, innovation @ np.append(belief.mean, 1))
    errors[runs.first] = np.nan
    return errors, np.roll(runs.inputs, 1, axis=0)


def _recursive_residuals(regressors: Array, values: Array) -> Array:
    """Whiten `values = regressors @ z + noise`, for standard normal z and noise, each entry by those before it."""
    from scipy.linalg import qr, solve_triangular

    size = regressors.shape[1]
    known = np.eye(size, size + 1)  # The square root of z's precision, and beside it that times z's mean.
    residuals = np.empty(len(values))
    for start in range(0, len(values), _BLOCK):
        rows = slice(start, start + _BLOCK)
        scaled = solve_triangular(known[:, :-1], regressors[rows].T, trans="T")
        root = np.linalg.qr(np.vstack([np.eye(scaled.shape[1]), scaled]), mode="r")
        residuals[rows] = np.sign(np.diag(root)) * solve_triangular(
            root, values[rows] - known[:, -1] @ scaled, trans="T"
        )
        known = qr(np.vstack([known, np.column_stack([regressors[rows], values[rows]])]), mode="r")[0][:size]
    return residuals


def largest_correlation(series: list[Array], others: list[Array], *, first_lag: int) -> float:
    """The largest correlation, over all runs, of `series[t]` with `others[t - lag]`. Both hold `(rows,)` for each run.

    Where readings are sparse, lags count readings.
    """
    pairs = [(a[np.isfinite(a)], b[np.isfinite(a)]) for a, b in zip(series, others, strict=True)]
    scale = np.sqrt(sum(a @ a for a, _ in pairs) * sum(b @ b for _, b in pairs))
    sums = [sum(a[lag:] @ b[: max(len(b) - lag, 0)] for a, b in pairs) for lag in range(first_lag, LAGS + 1)]
    return float(np.abs(np.array(sums)).max() / scale) if scale > 0 else 0.0
