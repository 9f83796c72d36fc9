"""Choosing a model: the simplest candidate whose score is within one standard error of the best.

A candidate's *score* is the logarithm of its RMS error in running free over unseen readings, averaged over the outputs
and horizons. Fewer lags are simpler than more. Among equal lags, no GP is simpler than a GP, and then a fit for
prediction is simpler than one for simulation. Candidates take time, so only the best lags get fits for simulation, and
only on a sign of a misfit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcontrol.identification._descent import BREAKDOWNS, Fitter, Iterate
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._validation import Candidate, judged

MOST_GPS = 12
_TUNING_READINGS = 8000  # Noise levels and kernels are tuned on at most so many readings, which bounds the time.
# Four folds give a standard error only roughly, and one wild fold makes it as large as the difference that it causes.
_LEAST_ERROR, _MOST_ERROR = 0.05, 0.15
_EVIDENT = 2.0  # The log evidence that a GP must gain to be tried. Beside right equations, one in twenty does.
_NEEDED = 0.01  # In log evidence a row. A GP that gains less lowers the errors of single steps by under 1%.
_FEWEST_TO_SIMULATE = 100  # Fewer rows hold out too little to size the tube of a fit for simulation.
_SHARPENINGS = 5  # The most times that a GP for simulation is fitted more closely.


class Form(NamedTuple):
    """The fits for prediction with one set of lags.

    Attributes:
        plain: That with no GP.
        with_gp: That with a GP, if one is called for.
        rivals: Fits that show how unsure the constants are. Among them may be a GP that must not be kept.
    """

    plain: Candidate
    with_gp: Candidate | None
    rivals: list[Iterate]

    @property
    def candidates(self) -> list[Candidate]:
        if self.with_gp is None:
            return [self.plain]
        return [self.with_gp] if "kernel" in self.plain.fitter.settings.keep else [self.plain, self.with_gp]


def simplest(candidates: Sequence[Candidate]) -> Candidate:
    """The first of the `candidates` whose score is within one standard error of the best."""
    horizon = min(each.horizon for each in candidates)
    squares = np.array([each.errors[horizon:] for each in candidates]) + 1e-18
    folds = squares.shape[2]
    scores = np.log(squares.mean(axis=2)).mean(axis=(1, 2)) / 2
    # The jackknife leaves out each fold in turn.
    partial = np.log([np.delete(squares, k, axis=2).mean(axis=2) for k in range(folds)]).mean(axis=(2, 3)) / 2
    errors = np.sqrt(folds - 1) * np.std(partial - partial[:, [scores.argmin()]], axis=0)
    return candidates[np.argmax(scores - scores.min() <= np.clip(errors, _LEAST_ERROR, _MOST_ERROR))]


def for_prediction(fitter: Fitter, runs: LoggedRuns) -> Form:
    """Fit an excerpt of the `runs`, without a GP and with one."""
    kept, wanted = "kernel" in fitter.settings.keep, fitter.settings.residual
    # Past values make each row dearer.
    excerpt = runs.excerpt(_TUNING_READINGS // max(4 if fitter.no_equations else 2, len(runs.logged)))
    plain = judged(fitter, fitter.equations_alone(excerpt))
    # Even a GP that may not be kept shows how far off the constants may be.
    doubt = bool(fitter.effects.drawn) and not fitter.no_equations and fitter.scales.noisy.sum() <= MOST_GPS
    with contextlib.suppress(*(() if kept else BREAKDOWNS)):
        if wanted or doubt:
            fit = _extended(fitter, plain.fit)
            called_for = kept or plain.misfit or fitter.evidence(fit) > fitter.evidence(plain.fit) + _EVIDENT
            if wanted or called_for:
                return Form(plain, judged(fitter, fit) if wanted and called_for else None, [plain.fit, fit])
    return Form(plain, None, [plain.fit])


def best_of(form: Form) -> Candidate:
    """The choice among the fits of this `form` and, where they have a misfit, their like for simulation."""
    plain, with_gp, fitter = form.plain, form.with_gp, form.plain.fitter
    without, others = [plain], [with_gp] if with_gp else []
    free = not {"noise_std", "measurement_std"} & set(fitter.settings.keep)
    with contextlib.suppress(*BREAKDOWNS):
        if free and plain.misfit and plain.fit.runs.rows_read >= _FEWEST_TO_SIMULATE:
            without.append(simulating := judged(fitter, fitter.for_simulation(plain.fit), plain.noise))
            if with_gp and (with_gp.misfit or simplest([with_gp, simulating]) is simulating):
                others.append(judged(fitter, _extended(fitter, simulating.fit), with_gp.noise))
                for _ in range(_SHARPENINGS):
                    others.append(judged(fitter, fitter.sharpened(others[-1].fit), others[-1].noise))
                    if simplest(others[-2:]) is others[-2]:
                        break
    return simplest(others if "kernel" in fitter.settings.keep else without + others)


def _extended(fitter: Fitter, plain: Iterate) -> Iterate:
    """The `plain` fit with a GP, which must not take over what the equations explain or change what their states mean.

    So the constants that the plain fit knows well are anchored there. And beside `position + dt speed`, a GP can turn
    an unlogged `speed` into the speed plus anything. There a GP stays only if the readings need it, or if most of what
    the GPs gain is its doing.
    """
    given = [i for i, kernel in enumerate(fitter.model.kernels) if kernel is not None]
    fit = fitter.with_gp(plain, given or np.flatnonzero(fitter.scales.noisy).tolist())
    for state in [] if given else np.flatnonzero(fitter.scales.reads_hidden).tolist():
        kernels = {i: kernel for i, kernel in fit.hyper.kernels.items() if i != state}
        if 0 < len(kernels) < len(fit.hyper.kernels):
            linear, fewer = fitter.linearise(fit), replace(fit, hyper=replace(fit.hyper, kernels=kernels))
            evidence = fitter.evidence(fit, linear)
            needed = _EVIDENT + min(_NEEDED * fit.runs.rows_read, max((evidence - fitter.evidence(plain)) / 2, 0))
            if evidence - fitter.evidence(fewer, linear) < needed:
                fit = fitter.tuned(fewer, 2)
    return fit if fitter.no_equations or not fitter.effects.drawn else fitter.anchored(fit, fitter.known(plain))
