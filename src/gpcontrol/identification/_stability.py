"""Keeping a model with no equations from blowing up, where the plant did not.

Beyond the logs the GP fades, and the linear terms are all that is left. The logs may leave those unsure of their
stability: where lags nearly cancel each other, or where the GP can take over the pull towards rest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import Fitter, Iterate
from gpcontrol.identification._evidence import Gram
from gpcontrol.identification._hyperparameters import Anchor
from gpcontrol.identification._validation import ModelCandidate

_DRAWS = 400
# Stability is beyond doubt if this share of draws has it at twice their spread, as beside the largest GP that is drawn.
_NEARLY_ALL = 0.95
_FEWEST = 0.1  # If a smaller share has it, the logs speak against it.
_LEEWAY = 3.0  # Standard errors by which linear terms may move beside a GP. Fewer would count their evidence twice.


def steadied(fitter: Fitter, fit: Iterate, plain: Iterate) -> Iterate:
    """The `fit` with a GP, whose linear terms stay near the `plain` fit's if their stability is in doubt.

    The readings must be as likely so. Terms that are surely stable are left alone, since they extrapolate better.
    """
    linear = fitter.linearise(fit)
    gram = Gram.of(linear, fit.hyper.noise, fit.hyper.bases(fit.inducing))
    free = fitter.solve(fit, gram)
    if _stable_share(fitter, fit, 2 * free.factor) >= _NEARLY_ALL:
        return fit
    values = plain.estimate.shared[fitter.effects.constants]
    anchor = Anchor(values, np.minimum(_LEEWAY * fitter.errors(plain), 1))
    tied = fitter.solve(replace(fit, anchor=anchor), gram)
    return fitter.anchored(fit, anchor) if tied.log_evidence > free.log_evidence else fit


def stays_stable(fitter: Fitter, fit: Iterate, factor: Array, candidate: ModelCandidate) -> bool:
    """Whether to draw only stable linear terms from the posterior with this `factor`: if the fit runs free well."""
    if not (fitter.no_equations and fitter.effects.drawn) or candidate.horizon_against(candidate) > 0:
        return False
    return _stable_share(fitter, fit, factor) >= _FEWEST


def _stable_share(fitter: Fitter, fit: Iterate, factor: Array) -> float:
    effects, normals = fitter.effects, np.random.default_rng(0).standard_normal((_DRAWS, factor.shape[1]))
    return float(np.mean(effects.are_stable(fit.estimate.shared[: effects.size] + normals @ factor[: effects.size].T)))
