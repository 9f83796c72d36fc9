"""How well a fit runs free over readings that it has not seen.

Each segment of the logs is cut into quarters, and a *fold* takes one quarter of each. The fit is made again without a
fold, and then forecasts it. The hyperparameters are not tuned again, so the errors flatter a little; the backtest's
do not.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._correlation import correlations, persistence
from gpcontrol.identification._descent import BREAKDOWNS, Fitter, Iterate
from gpcontrol.identification._linearise import Estimate, Noise
from gpcontrol.identification._runs import LoggedRuns

# A fit that is more elaborate must cut the error to the first share in most folds, or to the second over all. Nearer to
# 1, it wins by chance; further, real gains are lost.
_BETTER, FAR_BETTER = 0.93, 0.75
_FOLDS = 4
_REFIT_STEPS = 5  # A fold starts from the whole fit, which is near its own best.
_FEWEST_STRETCHES = 8  # Of a segment, when all rows run free. Fewer and longer ones would give a figure by chance.
_SHORTEST = 4  # The shortest horizon on which fits are compared.
_INFORMATIVE = 0.6  # Fits are compared on the longest horizon where the better errs less than this, of the variation.
_WORST = 10.0  # An error counts as at most this many times the variation, so that a run that diverges stays a number.
_LUCKY = 4.0  # Squared errors this many times below what the noise explains are not believed.
# Squared errors of forecasts, over what the noise explains, that a right model seldom has, and that show a misfit.
_UNUSUAL, _SURPRISING = 1.5, 2.0


@dataclass(frozen=True, eq=False)
class ModelCandidate:
    """A fit, and what it is worth.

    Attributes:
        noise: The likeliest noise levels.
        patterned: Whether its errors of single steps follow their own past or the inputs.
        errors: `(horizons, folds, logged outputs)`, the mean squared errors of its forecasts of unseen readings. They
            are shares of each output's variance, and the longest horizon comes first.
        expected: Like `errors`, what the noise alone would give.
        variance: `(logged outputs,)`.
        horizons: In steps.
        folds: The mean effects that were found without each fold.
        rival: The fit for prediction that lost to this one: with a GP if this has none, and the other way round.
        gain: The log evidence that a rival with a GP gained.
    """

    fit: Iterate
    noise: Noise
    patterned: bool
    errors: Array
    expected: Array
    variance: Array
    horizons: list[int]
    folds: list[Array]
    rival: Iterate | None = None
    gain: float = 0.0

    @property
    def surprise(self) -> float:
        """How many times larger its forecasts' squared errors are than its noise explains, for the worst output."""
        horizon = self.horizon_against(self)
        return float(np.max(self.errors[horizon].mean(axis=0) / (self.expected[horizon].mean(axis=0) + 1e-300)))

    @property
    def misfit(self) -> bool:
        """Whether the model cannot be quite right."""
        return self.patterned or self.surprise > _SURPRISING

    @property
    def suspect(self) -> bool:
        """Whether there is any sign of that."""
        return self.patterned or self.surprise > _UNUSUAL

    def error(self, horizon: int) -> float:
        """The relative RMS error at the horizon with this index.

        A fit that is nearly unstable can hit a few long stretches by luck. Shorter horizons show that, as does the
        spread that its own noise gives, so the error is no less than theirs.
        """
        squares = np.maximum(self.errors.mean(axis=(1, 2)), self.expected.mean(axis=(1, 2)) / _LUCKY)
        return float(np.sqrt(squares[horizon:].max()))

    def horizon_against(self, other: ModelCandidate) -> int:
        """The index of the horizon to compare on. It is short for an unstable plant, which soon runs away."""
        informative = (i for i in range(len(self.horizons)) if min(self.error(i), other.error(i)) < _INFORMATIVE)
        return next(informative, len(self.horizons) - 1)

    def ratio(self, other: ModelCandidate) -> float:
        horizon = self.horizon_against(other)
        return (self.error(horizon) + 1e-9) / (other.error(horizon) + 1e-9)

    def wins(self, other: ModelCandidate) -> float:
        """The share of the folds in which it errs less."""
        horizon = self.horizon_against(other)
        return float(np.mean(self.errors[horizon].mean(axis=1) < other.errors[horizon].mean(axis=1)))

    def beats(self, other: ModelCandidate) -> bool:
        """Whether it is clearly better than a simpler one."""
        ratio = self.ratio(other)
        return ratio < FAR_BETTER or (ratio < _BETTER and self.wins(other) > 0.5)


def judged(fitter: Fitter, fit: Iterate, noise: Noise | None = None) -> ModelCandidate:
    """Test a fit on each fold. For one for simulation, `noise` starts the search for the likeliest levels."""
    noise = fitter.likeliest_noise(fit, noise) if noise is not None and fit.for_simulation else fit.hyper.noise
    runs, (fold, into) = fit.runs, _folds(fit.runs)
    horizons = [int(into.max()) + 1]
    while horizons[-1] >= 3 * _SHORTEST:
        horizons.append(horizons[-1] // 3)
    variance = np.nanvar(runs.readings[:, runs.logged], axis=0) + 1e-6 * fitter.scales.reading_change[runs.logged] ** 2

    errors, expected = np.full((2, len(horizons), _FOLDS, len(runs.logged)), _WORST**2)
    filtered, refits = replace(runs, guess=fitter.track(fit).filtered), []
    for k in range(_FOLDS):
        with contextlib.suppress(*BREAKDOWNS):
            rest = filtered.take(np.flatnonzero(fold != k))
            estimate = fitter.descended(replace(fit, runs=rest), _REFIT_STEPS).estimate
            refits.append(estimate.shared)
            for h, horizon in enumerate(horizons):
                # The filter goes without readings for a horizon, has them for as long, and so on.
                blind = (fold == k) & (into // horizon % 2 == 0)
                errors[h, k], expected[h, k] = _running_free(fitter, runs, estimate, noise, blind, variance)
    patterned = is_patterned(fitter, fit, noise)
    return ModelCandidate(fit, noise, patterned, errors, expected, variance, horizons, refits)


def lasting_surprise(fitter: Fitter, fit: Iterate, candidate: ModelCandidate) -> float:
    """The candidate's `surprise`, or that of its `fit` to all rows over longer stretches than it was judged on.

    A fault that lasts adds up faster than noise does, so the excerpt of a long log shows only part of it.
    """
    found = [candidate.surprise]
    for horizon in longer_horizons(fit.runs, candidate):
        with contextlib.suppress(*BREAKDOWNS):
            turns = fit.runs.in_turns(horizon, lead=horizon)
            arguments = fitter, fit.runs, fit.estimate, candidate.noise
            errors, expected = np.sum([_running_free(*arguments, blind, candidate.variance) for blind in turns], axis=0)
            found.append(float(np.max(errors / (expected + 1e-300))))
    return max(found)


def longer_horizons(runs: LoggedRuns, candidate: ModelCandidate) -> list[int]:
    """Those that all the `runs` have room for, and that the candidate was not judged on. The longest comes first."""
    horizons = [int(runs.places[1].max()) // _FEWEST_STRETCHES]
    while horizons[-1] > candidate.horizons[0]:
        horizons.append(horizons[-1] // 3)
    return horizons[:-1]


def _folds(runs: LoggedRuns) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each row, its fold and its number within its quarter.

    A segment's first rows have the fold -1. They are never held out, since they tell the filter where the state is.
    """
    place, length = runs.places
    lead = np.clip(length // 10, np.minimum((length + 1) // 2, 3), 50)
    quarter, into = np.divmod(place - lead, np.maximum(np.ceil((length - lead) / _FOLDS).astype(int), 1))
    return np.where(place >= lead, (quarter + np.cumsum(runs.first)) % _FOLDS, -1), into


def _running_free(
    fitter: Fitter, runs: LoggedRuns, estimate: Estimate, noise: Noise, blind: NDArray[np.bool_], variance: Array
) -> Array:
    """The mean squared errors on the `blind` rows, and those expected, over `variance`: `(2, logged outputs)`."""
    free = fitter.tracker.track(runs.without(blind), estimate, noise)
    cells = np.flatnonzero(blind)[:, None], runs.logged
    seen = np.isfinite(runs.readings[cells])
    with np.errstate(over="ignore", invalid="ignore"):
        shares = np.fmin([(runs.readings - free.expected)[cells] ** 2, free.variance[cells]] / variance, _WORST**2)
    return np.asarray(np.sum(shares * seen, axis=1) / np.maximum(seen.sum(axis=0), 1))


def is_patterned(fitter: Fitter, fit: Iterate, noise: Noise) -> bool:
    """Whether a fit's errors of single steps follow their own past or the inputs, beyond chance."""
    runs = fit.runs
    errors = fitter.track(fitter.under(fit, noise)).errors(runs.readings)
    errors, inputs = np.where(runs.first[:, None], np.nan, errors), np.roll(runs.inputs, 1, axis=0)
    for column in errors.T[runs.logged]:
        known = column[np.isfinite(column)]
        chance = max(3.3 / np.sqrt(len(known) + 1), 0.05)
        if len(known) and (max(correlations([column], [inputs])) > chance or persistence(known) > 1.5 + 5 * chance):
            return True
    return False
