"""Choosing a model's lags. A *form* is the model with one choice of them.

More lags must make the readings likelier as well as lower the error, since a fit for simulation would use any further
terms to follow a disturbance. Needless lags are not harmless: they nearly cancel each other, which widens tubes, and a
past change can stand in for a run's offset, whose spread is then understated.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpcontrol.identification._descent import BREAKDOWNS, Fitter
from gpcontrol.identification._lags import has_no_equations, lagged_model, lags_to_try
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._scales import Scales
from gpcontrol.identification._selection import FirstFits, best_candidate
from gpcontrol.identification._validation import ModelCandidate
from gpcontrol.logs import Log
from gpcontrol.model import Settings, UncertainPlant

_PATIENCE = 2  # Under a misfit, longer lags are tried until so many in a row have brought nothing.
# In log evidence a row. Lags that gain so much cut the errors of single steps by a tenth, and need only run free as
# well as before.
_TELLING = 0.1


class Form(NamedTuple):
    """The logs in a form's columns, its fitter and its first fits."""

    fitter: Fitter
    runs: LoggedRuns
    first: FirstFits


def best_form(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> tuple[Fitter, ModelCandidate]:
    """The best candidate, over the lags that are open to choice."""
    plain, bare = LoggedRuns.stack(model, logs), has_no_equations(model.unloaded_plant)
    # A kernel that is kept is the user's whole prior, with no linear terms beside it.
    linear = bare and "kernel" not in settings.keep
    choices = [settings.lags or {}, *(lags_to_try(model, plain) if linear and settings.lags is None else ())]

    @functools.cache
    def form(choice: int) -> Form:
        lagged = lagged_model(model, choices[choice], plain) if choices[choice] or linear else model
        runs = LoggedRuns.stack(lagged, logs)
        fitter = Fitter(lagged, Scales.of(lagged, runs), settings, no_equations=bare)
        return Form(fitter, runs, FirstFits.of(fitter, runs))

    def lengthened(chosen: int, best: ModelCandidate, *, simulate: bool) -> tuple[int, ModelCandidate]:
        """The last choice from `chosen` on that improves on those before it, and its candidate."""
        for choice in range(chosen + 1, len(choices)):
            if choice - chosen > (_PATIENCE if best.misfit else 1):
                break
            try:
                gain = form(choice).first.evidence - form(chosen).first.evidence
            except BREAKDOWNS:
                break
            if gain <= 0:
                continue
            trial = best_candidate(*form(choice), simulate=simulate)
            if trial.improves_on(best) or (gain > _TELLING * trial.fit.runs.rows_read and trial.ratio(best) < 1):
                chosen, best = choice, trial
        return chosen, best

    # Fits for simulation take longer, so those for prediction lead the way.
    chosen = lengthened(0, best_candidate(*form(0), simulate=False), simulate=False)[0] if len(choices) > 1 else 0
    best = best_candidate(*form(chosen))
    if best.fit.for_simulation:
        chosen, best = lengthened(chosen, best, simulate=True)
    return form(chosen).fitter, best
