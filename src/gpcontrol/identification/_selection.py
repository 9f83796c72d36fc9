"""Choosing among fits: for prediction or for simulation, and with a GP or without.

The simpler fit stays unless the other clearly runs better over unseen readings.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpcontrol.identification._descent import BREAKDOWNS, EVIDENT, Fitter, Iterate
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._validation import FAR_BETTER, ModelCandidate, is_patterned, judged

_TUNING_READINGS = 8000  # Noise levels and kernels are tuned on at most so many readings, which bounds the time.
# Fewer rows hold out too little to size the uncertainty of a fit for simulation, or to show a GP's smaller gains.
_AMPLE = 100
_CONFIRMING = 4  # A GP must also prove itself on this many times more, if the logs have them.
_IMITATING = 5.0  # A GP that multiplies the standard error of a constant by this much can imitate it.
# A GP for simulation is fitted ever more closely: at most so many times, and until so many in a row bring no gain.
_SHARPENINGS, _PATIENCE = 5, 2


class Pair(NamedTuple):
    """One form, fitted for prediction and, if it has a misfit, for simulation."""

    predicting: ModelCandidate
    simulating: ModelCandidate | None = None

    @property
    def best(self) -> ModelCandidate:
        """Where errors show a pattern, the fit for simulation is the safer: the other leans on readings."""
        predicting, simulating = self
        if simulating is None:
            return predicting
        if predicting.patterned:
            return predicting if predicting.beats(simulating) else simulating
        return simulating if simulating.ratio(predicting) < FAR_BETTER else predicting


def best_candidate(fitter: Fitter, runs: LoggedRuns, *, no_equations: bool, simulate: bool = True) -> ModelCandidate:
    """The best fit to the `runs`. With `no_equations`, one with a GP counts as the simpler."""
    keep, rows = fitter.settings.keep, _TUNING_READINGS // max(2, len(runs.logged))
    ample = len(runs) >= _AMPLE
    simulate = simulate and ample and not {"noise_std", "measurement_std"} & set(keep)
    without = Pair(judged(fitter, fitter.equations_alone(runs.excerpt(rows))))
    if simulate and without.predicting.misfit:
        without = _also_simulating(fitter, without.predicting)
    plain = without.best
    if not fitter.settings.residual:
        return plain
    try:
        found = _with_gp(
            fitter,
            without,
            simulate=simulate,
            anchored=not no_equations,
            optional=not no_equations and "kernel" not in keep,
        )
    except BREAKDOWNS:
        if "kernel" in keep:
            raise
        return plain
    if found is None:
        return plain
    with_gp = found.best
    if "kernel" in keep:
        return with_gp
    if not ample:
        return with_gp if with_gp.ratio(plain) < FAR_BETTER else plain
    if no_equations:
        return plain if plain.beats(with_gp) else with_gp
    if _earns_its_place(with_gp, plain) and len(runs) > rows:
        # The logs hold longer stretches, and rows that the kernels were not tuned on. Those have the last word.
        more = runs.excerpt(_CONFIRMING * rows)
        plain, with_gp = (judged(fitter, fitter.carried_to(each.fit, more), each.noise) for each in (plain, with_gp))
    return with_gp if _earns_its_place(with_gp, plain) else plain


def _earns_its_place(with_gp: ModelCandidate, plain: ModelCandidate) -> bool:
    """A GP that leaves no misfit has found what the equations miss. Any gain will then do, since noise hides most."""
    return with_gp.beats(plain) or (not with_gp.misfit and not with_gp.fit.for_simulation and with_gp.ratio(plain) < 1)


def _also_simulating(fitter: Fitter, predicting: ModelCandidate) -> Pair:
    try:
        return Pair(predicting, judged(fitter, fitter.for_simulation(predicting.fit), predicting.noise))
    except BREAKDOWNS:
        return Pair(predicting)


def _with_gp(fitter: Fitter, without: Pair, *, simulate: bool, anchored: bool, optional: bool) -> Pair | None:
    """Each fit goes on from its like `without` a GP. None if the GP is `optional` and has nothing to explain."""
    given = [i for i, kernel in enumerate(fitter.model.kernels) if kernel is not None]
    states = given or np.flatnonzero(fitter.scales.noisy).tolist()

    def extended(plain: Iterate) -> Iterate:
        fit = fitter.with_gp(plain, states)
        if not (anchored and fitter.effects.drawn):
            return fit
        # A GP that leaves no pattern, and that the logs can tell from the constants, has corrected them.
        distinct = np.all(fitter.errors(fit) < _IMITATING * fitter.errors(plain))
        if distinct and not fit.for_simulation and not is_patterned(fitter, fit, fit.hyper.noise):
            return fit
        return fitter.anchored(fit, plain)

    plain = without.predicting
    fit = extended(plain.fit)
    if optional and not plain.patterned and fitter.evidence(fit) < fitter.evidence(plain.fit) + EVIDENT:
        return None
    predicting = judged(fitter, fit)
    if not simulate or not (predicting.misfit or without.best.beats(predicting)):
        return Pair(predicting)
    start = without.simulating or _also_simulating(fitter, plain).simulating
    if start is None:
        return Pair(predicting)
    best = latest = judged(fitter, extended(start.fit), predicting.noise)
    failures = 0
    for _ in range(_SHARPENINGS):
        latest = judged(fitter, fitter.sharpened(latest.fit), latest.noise)
        best, failures = (latest, 0) if latest.beats(best) else (best, failures + 1)
        if failures == _PATIENCE:
            break
    return Pair(predicting, best)
