"""Choosing among fits by how well they run free over readings that they have not seen.

Each segment of the logs is cut into quarters. For each quarter in turn, a fit is made again without it, and then
forecasts it. The hyperparameters are not tuned again, so the errors flatter a little; the backtest does not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._correlation import correlations, persistence
from gpcontrol.identification._descent import Fitter, Iterate
from gpcontrol.identification._linearise import Noise, NotFiniteError
from gpcontrol.identification._runs import LoggedRuns

_TUNING_READINGS = 8000  # Noise levels and kernels are tuned on at most so many readings, which bounds the time.
_CONFIRMING = 4  # A GP must also prove itself on this many times more, if the logs have them.
_EVIDENT = 5.0  # A GP that gains less log evidence has found nothing, and could win a comparison only by chance.
_FOLDS = 4
_SHARPENINGS = 4  # The most times that a GP for simulation is fitted more closely, each for a clear gain.
_SHORTEST = 4  # The shortest horizon on which fits are compared.
_INFORMATIVE = 0.6  # Fits are compared on the longest horizon where the better errs less than this, of the variation.
_WORST = 10.0  # An error counts as at most this many times the variation, so that a run that diverges stays a number.
# A fit that is more elaborate must cut the error to the first share in most folds, or to the second over all. Nearer to
# 1, it wins by chance; further, real gains are lost.
_BETTER, _FAR_BETTER = 0.93, 0.75
_SURPRISING = 2.0  # Squared errors of forecasts, relative to what the noise explains, that show a misfit.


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
    """

    fit: Iterate
    noise: Noise
    patterned: bool
    errors: Array
    expected: Array
    variance: Array
    horizons: list[int]
    folds: list[Array]

    @property
    def surprise(self) -> float:
        """How many times larger its forecasts' squared errors are than its noise explains, for the worst output."""
        horizon = self.horizon_against(self)
        return float(np.max(self.errors[horizon].mean(axis=0) / (self.expected[horizon].mean(axis=0) + 1e-300)))

    @property
    def misfit(self) -> bool:
        """Whether the model cannot be quite right."""
        return self.patterned or self.surprise > _SURPRISING

    def error(self, horizon: int) -> float:
        """The relative RMS error at the horizon with this index."""
        return float(np.sqrt(self.errors[horizon].mean()))

    def horizon_against(self, other: ModelCandidate) -> int:
        """The index of the horizon to compare on. It is short for an unstable plant, which soon runs away."""
        informative = (i for i in range(len(self.horizons)) if min(self.error(i), other.error(i)) < _INFORMATIVE)
        return next(informative, len(self.horizons) - 1)

    def ratio(self, other: ModelCandidate) -> float:
        horizon = self.horizon_against(other)
        return (self.error(horizon) + 1e-9) / (other.error(horizon) + 1e-9)

    def beats(self, other: ModelCandidate) -> bool:
        """Whether it is clearly better than a simpler one."""
        horizon, ratio = self.horizon_against(other), self.ratio(other)
        wins = np.mean(self.errors[horizon].mean(axis=1) < other.errors[horizon].mean(axis=1))
        return ratio < _FAR_BETTER or (ratio < _BETTER and bool(wins > 0.5))


def best_candidate(fitter: Fitter, runs: LoggedRuns, *, needs_gp: bool = False) -> ModelCandidate:
    """The simplest fit that no other clearly beats. With `needs_gp`, one with a GP counts as the simpler."""
    settings, given = fitter.settings, [i for i, kernel in enumerate(fitter.model.kernels) if kernel is not None]
    may_simulate = not {"noise_std", "measurement_std"} & set(settings.keep)
    rows = _TUNING_READINGS // max(2, len(runs.logged))
    predicting = judged(fitter, fitter.equations_alone(runs.excerpt(rows)))
    plain, simulating = predicting, None
    if may_simulate and predicting.misfit:
        simulating = judged(fitter, fitter.for_simulation(predicting.fit), predicting.noise)
        plain = _either(predicting, simulating)
    if not settings.residual:
        return plain

    states = given or np.flatnonzero(fitter.scales.noisy).tolist()

    def modest(fit: Iterate, without: ModelCandidate) -> Iterate:
        return fitter.anchored(fit, without.fit) if fitter.effects.drawn and not needs_gp else fit

    first = fitter.with_gp(predicting.fit, states)
    wanted = needs_gp or "kernel" in settings.keep
    if not wanted and fitter.evidence(first) < fitter.evidence(predicting.fit) + _EVIDENT:
        return plain
    with_gp = judged(fitter, modest(first, predicting))
    if simulating is not None and with_gp.misfit:
        coarse = judged(fitter, modest(fitter.with_gp(simulating.fit, states), simulating), with_gp.noise)
        for _ in range(_SHARPENINGS):
            fine = judged(fitter, fitter.sharpened(coarse.fit), coarse.noise)
            if not fine.beats(coarse):
                break
            coarse = fine
        with_gp = _either(with_gp, coarse)
    if "kernel" in settings.keep:
        return with_gp
    if needs_gp:
        return plain if plain.beats(with_gp) else with_gp
    if with_gp.beats(plain) and len(runs) > rows:
        # The logs hold longer stretches, and rows that the kernels were not tuned on. Those have the last word.
        more = runs.excerpt(_CONFIRMING * rows)
        plain, with_gp = (judged(fitter, fitter.carried_to(c.fit, more), c.noise) for c in (plain, with_gp))
    return with_gp if with_gp.beats(plain) else plain


def _either(predicting: ModelCandidate, simulating: ModelCandidate) -> ModelCandidate:
    """Where errors show a pattern, the fit for simulation is the safer: the other leans on readings to correct it."""
    if predicting.patterned:
        return predicting if predicting.beats(simulating) else simulating
    return simulating if simulating.ratio(predicting) < _FAR_BETTER else predicting


def judged(fitter: Fitter, fit: Iterate, noise: Noise | None = None) -> ModelCandidate:
    """Test a fit on each quarter. For one for simulation, `noise` starts the search for the likeliest levels."""
    noise = fitter.likeliest_noise(fit, noise) if noise is not None and fit.for_simulation else fit.hyper.noise
    tracked = fitter.tracker.track(fit.runs, fit.estimate, noise)
    runs = replace(fit.runs, guess=fitter.track(fit).filtered)
    place, length = runs.places
    # The first rows of a segment are never held out: they tell the filter where the state is.
    lead = np.minimum(np.maximum(length // 10, 3), 50)
    quarter, into = np.divmod(place - lead, np.maximum(-((lead - length) // _FOLDS), 1))
    fold = np.where(place >= lead, (quarter + np.cumsum(runs.first)) % _FOLDS, -1)
    horizons = [int(into.max()) + 1]
    while horizons[-1] >= 3 * _SHORTEST:
        horizons.append(horizons[-1] // 3)

    logged = runs.logged
    variance = np.nanvar(runs.readings[:, logged], axis=0) + fitter.scales.reading_change[logged] ** 2 * 1e-6
    errors, expected = np.full((2, len(horizons), _FOLDS, len(logged)), _WORST**2)
    folds = []
    for k in range(_FOLDS):
        try:
            estimate = fitter.descended(replace(fit, runs=runs.take(np.flatnonzero(fold != k))), 5).estimate
            folds.append(estimate.shared)
            for h, horizon in enumerate(horizons):
                # The filter goes without readings for a horizon, has them for as long, and so on.
                blind = (fold == k) & (into // horizon % 2 == 0)
                readings = np.where(blind[:, None], np.nan, runs.readings)
                free = fitter.tracker.track(replace(fit.runs, readings=readings), estimate, noise)
                seen = np.isfinite(runs.readings[blind][:, logged])
                with np.errstate(over="ignore", invalid="ignore"):
                    squares = (runs.readings - free.expected) ** 2, free.variance
                    for total, values in zip((errors, expected), squares, strict=True):
                        shares = np.fmin(values[blind][:, logged] / variance, _WORST**2)
                        total[h, k] = np.sum(shares * seen, axis=0) / np.maximum(seen.sum(axis=0), 1)
        except NotFiniteError:
            continue
    return ModelCandidate(
        fit, noise, _patterned(tracked.errors(runs.readings), runs), errors, expected, variance, horizons, folds
    )


def _patterned(errors: Array, runs: LoggedRuns) -> bool:
    """Whether standardised errors `(rows, outputs)` follow their own past or the inputs, beyond chance."""
    errors, inputs = np.where(runs.first[:, None], np.nan, errors), np.roll(runs.inputs, 1, axis=0)
    for column in errors.T[runs.logged]:
        known = column[np.isfinite(column)]
        chance = max(3.3 / np.sqrt(len(known)), 0.05)
        if max(correlations([column], [inputs])) > chance or persistence(known) > 1.5 + 5 * chance:
            return True
    return False
