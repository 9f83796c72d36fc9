"""Choosing among fits: for prediction or for simulation, and with a GP or without.

The simpler fit stays unless the other clearly runs better over unseen readings.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import NamedTuple

from gpcontrol.identification._descent import BREAKDOWNS, EVIDENT, SUSPECT, Fitter, Iterate
from gpcontrol.identification._restraints import extended, pinned
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._unevenness import is_uneven
from gpcontrol.identification._validation import FAR_BETTER, ModelCandidate, judged

MOST_GPS = 12
_TUNING_READINGS = 8000  # Noise levels and kernels are tuned on at most so many readings, which bounds the time.
# Fewer rows hold out too little to size the uncertainty of a fit for simulation, or to show a GP's smaller gains.
_AMPLE = 100
_CONFIRMING = 4  # A GP must also prove itself on this many times more, if the logs have them.
_DECISIVE = 0.5  # A GP that leaves no more of the error has not done so by chance.
# Evidence counts on errors that are independent and alike. Where they are not, a GP can gain 40 by following them.
_EVIDENT_ANYWAY = 50.0
# A GP for simulation is fitted ever more closely: at most so many times, and until so many in a row bring no gain.
_SHARPENINGS, _PATIENCE = 5, 2


class Pair(NamedTuple):
    """One form, fitted for prediction and, if it has a misfit, for simulation."""

    predicting: ModelCandidate
    simulating: ModelCandidate | None = None

    @property
    def best(self) -> ModelCandidate:
        """That for prediction counts as the simpler."""
        predicting, simulating = self
        return simulating if simulating is not None and simulating.beats(predicting) else predicting


def _tuning_rows(runs: LoggedRuns) -> int:
    return _TUNING_READINGS // max(2, len(runs.logged))


def _unless_kept(fitter: Fitter) -> contextlib.suppress:
    """A fit goes on without a GP that has broken down, unless the user asked to keep its kernel."""
    return contextlib.suppress(*(() if "kernel" in fitter.settings.keep else BREAKDOWNS))


def best_candidate(fitter: Fitter, runs: LoggedRuns) -> ModelCandidate:
    """The best fit to an excerpt of the `runs`. With no equations, one with a GP counts as the simpler."""
    keep, rows, ample = fitter.settings.keep, _tuning_rows(runs), runs.rows_read >= _AMPLE
    first, rival, gain = judged(fitter, fitter.equations_alone(runs.excerpt(rows))), None, 0.0
    if fitter.settings.residual or (not fitter.no_equations and _can_doubt(fitter)):
        with _unless_kept(fitter):
            likelier = extended(fitter, first.fit)
            rival, gain = likelier, fitter.evidence(likelier) - fitter.evidence(first.fit)
    simulate = ample and not {"noise_std", "measurement_std"} & set(keep)
    without = _also_simulating(fitter, first) if simulate and first.misfit else Pair(first)
    plain, patterned, with_gp = without.best, first.patterned, None
    if rival is None:
        return plain
    if not fitter.settings.residual:  # The user vouches for the equations, so they are doubted only on a sign.
        return replace(plain, rival=rival, gain=gain) if patterned or gain >= SUSPECT else plain
    if gain < EVIDENT and not (patterned or fitter.no_equations or "kernel" in keep):
        return replace(plain, rival=rival, gain=gain)
    with _unless_kept(fitter):
        with_gp = _with_gp(fitter, without, rival, simulate=simulate).best
    if with_gp is None:
        return plain
    if "kernel" in keep:
        kept = True
    elif not ample:
        kept = with_gp.ratio(plain) < FAR_BETTER
    elif fitter.no_equations:
        kept = not plain.beats(with_gp)
    elif gain < _EVIDENT_ANYWAY and _may_be_luck(fitter, with_gp, plain):
        kept = False
    elif (kept := _earns_its_place(with_gp, plain)) and len(runs) > rows:
        # A long log has longer stretches, and rows that the kernels were not tuned on. Those have the last word.
        more = runs.excerpt(_CONFIRMING * rows)
        plain, with_gp = (judged(fitter, fitter.carried_to(each.fit, more), each.noise) for each in (plain, with_gp))
        kept = _earns_its_place(with_gp, plain)
    return replace(with_gp, rival=without.predicting.fit) if kept else replace(plain, rival=rival, gain=gain)


def _can_doubt(fitter: Fitter) -> bool:
    """Whether a GP that will not be kept can still show how far off the constants may be."""
    return bool(fitter.effects.drawn) and fitter.scales.noisy.sum() <= MOST_GPS


def _may_be_luck(fitter: Fitter, with_gp: ModelCandidate, plain: ModelCandidate) -> bool:
    """Whether the GP can have won by following a slow disturbance or a few loud readings."""
    lasting = with_gp.patterned or with_gp.fit.for_simulation
    return with_gp.ratio(plain) > _DECISIVE and (lasting or is_uneven(fitter, with_gp))


def _earns_its_place(with_gp: ModelCandidate, plain: ModelCandidate) -> bool:
    """A GP that leaves no misfit has found what the equations miss. Any gain will then do, since noise hides most.

    One for prediction that leaves a pattern needs a large gain. Under feedback the inputs react to what is still
    missing, and it may have learnt that reaction, which is no law of the plant.

    One that is still suspect may have learnt a slow disturbance by the states that it led to. That fails in some fold.
    """
    if with_gp.suspect and with_gp.wins(plain) < 1 and with_gp.ratio(plain) > _DECISIVE:
        return False
    if with_gp.fit.for_simulation:
        return with_gp.beats(plain)
    if with_gp.patterned:
        return with_gp.ratio(plain) < FAR_BETTER
    return with_gp.beats(plain) or (not with_gp.misfit and with_gp.ratio(plain) < 1)


def _also_simulating(fitter: Fitter, predicting: ModelCandidate) -> Pair:
    try:
        return Pair(predicting, judged(fitter, fitter.for_simulation(predicting.fit), predicting.noise))
    except BREAKDOWNS:
        return Pair(predicting)


def _with_gp(fitter: Fitter, without: Pair, fit: Iterate, *, simulate: bool) -> Pair:
    """From the `fit` for prediction with a GP. That for simulation goes on from its like `without` one."""
    predicting = judged(fitter, pinned(fitter, fit, without.best.fit))
    if not simulate or not (predicting.misfit or without.best.beats(predicting)):
        return Pair(predicting)
    start = without.simulating or _also_simulating(fitter, without.predicting).simulating
    if start is None:
        return Pair(predicting)
    best = latest = judged(fitter, pinned(fitter, extended(fitter, start.fit), without.best.fit), predicting.noise)
    failures = 0
    for _ in range(_SHARPENINGS):
        latest = judged(fitter, fitter.sharpened(latest.fit), latest.noise)
        best, failures = (latest, 0) if latest.beats(best) else (best, failures + 1)
        if failures == _PATIENCE:
            break
    return Pair(predicting, best)
