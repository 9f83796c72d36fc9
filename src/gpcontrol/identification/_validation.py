"""How well a fit runs free over readings that it has not seen. Both the choice of a model and its tube rest on this.

Each segment of the logs is cut into quarters, and a *fold* takes one quarter of each. The fit is made again without a
fold, and then runs free over it: over the whole quarter, over thirds of it, over ninths, and so on. These lengths are
the *horizons*. The hyperparameters are not tuned again, so the errors flatter a little; the backtest's do not.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._correlation import correlations, persistence
from gpcontrol.identification._descent import BREAKDOWNS, Fitter, Iterate
from gpcontrol.identification._linearise import Noise
from gpcontrol.identification._runs import LoggedRuns

_FOLDS = 4
_SHORTEST = 4  # The shortest horizon.
_INFORMATIVE = 0.6  # A horizon counts if the RMS error over it is less than this share of the readings' variation.
_WORST = 100.0  # A squared error counts as at most so many variances, so that a run that diverges stays a number.
_SURPRISING = 2.0  # Squared errors of so many times what the noise explains show a misfit.
_CHANCE = 3.3  # Standard errors of a correlation.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A `fit` by this `fitter`, and what it is worth.

    Attributes:
        noise: The likeliest noise levels.
        refits: The fit without each fold, with the rows `(horizons, rows)` over which that ran free.
        errors: `(horizons, folds, logged outputs)`, the mean squared errors there, as shares of each output's
            variance. The longest horizon comes first.
        expected: Like `errors`, what the noise alone would give.
        patterned: Whether the errors of single steps follow their own past or the inputs.
    """

    fitter: Fitter
    fit: Iterate
    noise: Noise
    refits: list[tuple[Iterate, NDArray[np.bool_]]]
    errors: Array
    expected: Array
    patterned: bool

    @property
    def horizon(self) -> int:
        """The index of the longest horizon that counts. That is a short one if the plant is unstable."""
        informative = np.flatnonzero(self.errors.mean(axis=(1, 2)) < _INFORMATIVE**2)
        return int(informative.min(initial=len(self.errors) - 1))

    @property
    def misfit(self) -> bool:
        """Whether the model cannot be quite right."""
        errors, expected = (values[self.horizon].mean(axis=0) for values in (self.errors, self.expected))
        return self.patterned or bool(np.any(errors > _SURPRISING * expected))


def judged(fitter: Fitter, fit: Iterate, noise: Noise | None = None) -> Candidate:
    """Test a fit on each fold. For one for simulation, `noise` starts the search for the likeliest levels."""
    noise = fitter.likeliest_noise(fit, noise) if noise is not None and fit.for_simulation else fit.hyper.noise
    runs, (fold, into) = fit.runs, _folds(fit.runs)
    horizons = [int(into.max()) + 1]
    while horizons[-1] >= 3 * _SHORTEST:
        horizons.append(horizons[-1] // 3)
    variance = np.nanvar(runs.readings[:, runs.logged], axis=0) + 1e-9 * fitter.scales.reading_change[runs.logged] ** 2

    found = np.full((2, len(horizons), _FOLDS, len(runs.logged)), _WORST)
    filtered, refits = replace(runs, guess=fitter.track(fit).filtered), []
    for k in range(_FOLDS):
        # The filter goes without readings for a horizon, has them for as long, and so on.
        turns = (fold == k) & (into // np.array(horizons)[:, None] % 2 == 0)
        with contextlib.suppress(*BREAKDOWNS):
            # It starts near its best, and only a fit for simulation is far from linear.
            refit = fitter.descended(
                replace(fit, runs=filtered.take(np.flatnonzero(fold != k))), 1 + fit.for_simulation
            )
            refits.append((refit, turns))
            for h, blind in reversed(list(enumerate(turns))):
                free = fitter.tracker.track(runs.without(blind), refit.estimate, noise)
                cells = np.ix_(blind, runs.logged)
                seen = np.isfinite(runs.readings[cells])
                with np.errstate(over="ignore", invalid="ignore"):
                    shares = np.fmin(
                        [(runs.readings - free.expected)[cells] ** 2, free.variance[cells]] / variance, _WORST
                    )
                found[:, h, k] = np.sum(shares * seen, axis=1) / np.maximum(seen.sum(axis=0), 1)
    return Candidate(fitter, fit, noise, refits, found[0], found[1], _is_patterned(fitter, fitter.under(fit, noise)))


def _folds(runs: LoggedRuns) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each row, its fold and its number within its quarter.

    A segment's first rows have the fold -1. They are never held out, since they tell the filter where the state is.
    """
    place, length = runs.places
    lead = np.clip(length // 10, np.minimum((length + 1) // 2, 3), 50)
    quarter, into = np.divmod(place - lead, np.maximum(np.ceil((length - lead) / _FOLDS).astype(int), 1))
    return np.where(place >= lead, (quarter + np.cumsum(runs.first)) % _FOLDS, -1), into


def _is_patterned(fitter: Fitter, fit: Iterate) -> bool:
    runs = fit.runs
    errors = np.where(runs.first[:, None], np.nan, fitter.track(fit).errors(runs.readings))
    for column in errors.T[runs.logged]:
        known = column[np.isfinite(column)]
        chance = max(_CHANCE / np.sqrt(len(known) + 1), 0.05)
        if len(known) and max(correlations([column], [np.roll(runs.inputs, 1, axis=0)])) > chance:
            return True
        if len(known) and persistence(known) > 1.5 + 5 * chance:
            return True
    return False
