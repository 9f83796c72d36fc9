"""Adding a GP to a fit, without letting it take over what the equations explain or change what their states mean."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpcontrol.identification._descent import EVIDENT, SUSPECT, Fitter, Iterate
from gpcontrol.identification._hyperparameters import Anchor
from gpcontrol.identification._stability import steadied
from gpcontrol.identification._validation import is_patterned

_IMITATING = 5.0  # A GP that multiplies the standard error of a constant by this much can imitate it.
_NEEDED = 0.01  # In log evidence a row. A GP that gains less lowers the errors of single steps by under 1%.
_PINNED = 0.2  # The width of the prior that pins a start, as a share of its standard error. It then moves by 4%.
# A start that a GP moves by so many of the posterior's standard errors had been made to absorb what the equations miss.
# It is about three of those that a fit states.
_REFUTED = 8.0


def extended(fitter: Fitter, plain: Iterate) -> Iterate:
    """The `plain` fit with a GP.

    Where that could imitate a change in the constants which the plain fit knows well, they are anchored there. They
    then move only as far as the logs demand it.
    """
    if given := [i for i, kernel in enumerate(fitter.model.kernels) if kernel is not None]:
        fit = fitter.with_gp(plain, given)
    else:
        fit = _keeping_meanings(fitter, fitter.with_gp(plain, np.flatnonzero(fitter.scales.noisy).tolist()), plain)
    if not fitter.effects.drawn:
        return fit
    if fitter.no_equations:
        return steadied(fitter, fit, plain)
    # A GP that leaves no pattern, and that the logs can tell from the constants, has corrected them.
    distinct = np.all((fitter.errors(fit) < _IMITATING * fitter.errors(plain))[fitter.effects.parameters])
    if distinct and not fit.for_simulation and not is_patterned(fitter, fit, fit.hyper.noise):
        return fit
    return fitter.anchored(fit, fitter.known(plain))


def pinned(fitter: Fitter, fit: Iterate, plain: Iterate) -> Iterate:
    """A `fit` with a GP, whose unlogged states start where they do in the `plain` fit without one.

    A GP and the constants together can rescale such a state, and the readings hardly tell. It would then mean
    something else than in the user's equations, and a forecast from a stated start would begin in the wrong place.
    """
    if not len(fitter.effects.hidden):
        return fit
    starts, size = fitter.effects.starts, fitter.effects.constants.stop
    mean, std = np.array(fit.anchor or (np.zeros(size), np.ones(size)))
    # The plain fit is finished first, since its starts may still be creeping along a ridge.
    errors, theirs = fitter.errors(fit)[starts], fitter.carried_to(plain, plain.runs).estimate.shared[starts]
    unclear = np.abs(fit.estimate.shared[starts] - theirs) < _REFUTED * errors
    mean[starts][unclear], std[starts][unclear] = theirs[unclear], _PINNED * errors[unclear]
    return fitter.anchored(fit, Anchor(mean, std))


def _keeping_meanings(fitter: Fitter, fit: Iterate, plain: Iterate) -> Iterate:
    """The `fit` without each GP that only shifts the meaning of an unlogged state.

    Beside `position + dt speed`, a GP can turn `speed` into the speed plus anything, and the readings cannot tell. So
    there a GP stays only if the readings need it, or if most of what the GPs gain over the `plain` fit is its doing.
    """
    for state in np.flatnonzero(fitter.scales.reads_hidden).tolist():
        kernels = {i: kernel for i, kernel in fit.hyper.kernels.items() if i != state}
        if not 0 < len(kernels) < len(fit.hyper.kernels):
            continue
        linear, fewer = fitter.linearise(fit), replace(fit, hyper=replace(fit.hyper, kernels=kernels))
        evidence = fitter.evidence(fit, linear)
        needed = min(EVIDENT + _NEEDED * fit.runs.rows_read, max((evidence - fitter.evidence(plain)) / 2, SUSPECT))
        if evidence - fitter.evidence(fewer, linear) < needed:
            fit = fitter.tuned(fewer, 2)
    return fit
