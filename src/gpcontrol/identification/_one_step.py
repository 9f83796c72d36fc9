"""A fitted model's errors in predicting each reading of a new run from the readings before it."""

from __future__ import annotations

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._evidence import Gram, Solution, WeightBelief, passes
from gpcontrol.identification._linearise import Estimate, Noise, Tracker
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.model import FittedPosterior

_BLOCK = 128


def one_step_errors(posterior: FittedPosterior, noise: Noise, runs: LoggedRuns) -> tuple[Array, Array]:
    """Return one run's errors `(rows, outputs)` in units of their predicted size, and the inputs that led to each row.

    Under a right model the errors are independent and standard normal. They are NaN where there is
    no reading, and where a segment starts.
    """
    effects, bases = posterior.effects, posterior.bases
    belief, tracker = WeightBelief(posterior.mean, posterior.factor, posterior.spread), Tracker(effects)
    conditions = effects.standardised(runs.parameters[:1])
    estimate = Estimate.of(posterior.mean, np.zeros((1, effects.size)), bases, conditions)
    runs = tracker.located(runs, estimate, noise)
    tracked = tracker.track(runs, estimate, noise)
    linear = tracker.linearise(runs, estimate, tracked)
    for _ in range(2):
        better = Solution(Gram.of(linear, noise, bases), belief).estimate(bases, conditions)
        retracked = tracker.track(runs, better, noise)
        if retracked.cost(runs.readings) < tracked.cost(runs.readings):
            tracked, linear = retracked, tracker.linearise(runs, better, retracked)

    # The run has now chosen where to linearise. The predictions start again from what the fit knew.
    (whole,) = passes(linear, noise, bases, len(runs))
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
