"""How uncertain a finished fit is: the linear model's posterior, corrected by what the plant and unseen data show."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import BREAKDOWNS, Fitter, Iterate
from gpcontrol.identification._evidence import Gram, Solution
from gpcontrol.identification._linearise import Estimate, NotFiniteError
from gpcontrol.identification._scales import blank
from gpcontrol.identification._validation import Candidate
from gpcontrol.model import Gaps, split
from gpcontrol.plant import pasts

_PROBES, _PROBED_ROWS = 12, 4000  # Draws that test the linear model, and the rows that they are tried on.
_DRAWS = 400
_NARROWINGS = 7
_ENOUGH_RUNS = 5  # With fewer, simulated tubes fall short of their level if the imagined run counts.
_SIZE_LEVEL, _MOST_DOUBT = 0.995, 2.0  # The quantile by which a GP is enlarged, and the largest factor.
_SPREAD_OUT = 300  # Rows at which a GP's independent values are counted.
_FEWEST_STABLE = 0.1  # If a smaller share of the draws is stable, the logs speak against stability.
AMPLE_ROWS = 30_000
"""Errors are measured on at most so many rows. More would change them little, and take time."""


def gaps(fitter: Fitter, fit: Iterate, points: Array, candidate: Candidate) -> Gaps:
    """Between the inputs' levels among these `points`. A kernel that is kept is the user's word on what lies there."""
    plant, noise = fitter.model.plant, candidate.noise.process
    earlier = [past.name for past in pasts(fitter.model.lags) if past.signal in plant.inputs.names]
    signals = [(plant.states + plant.inputs).index(name) for name in (*plant.inputs.names, *earlier)]
    doubted = fit.estimate if "kernel" not in fitter.settings.keep else blank(fitter.effects, fit.runs)
    return Gaps.of(points, signals, lambda z: doubted.residual(z, len(noise)), noise)


def widened(fitter: Fitter, fit: Iterate, gram: Gram, solution: Solution) -> tuple[Iterate, Array]:
    """The same function with GPs as large as they may well be, and the factor of that one's posterior.

    However many rows there are, they show only a few independent values of a smooth function: as many as the weights
    that they determine. Those gave the kernel its length scales too, so half of them count towards a Student-t ratio.
    """
    from scipy.special import ndtri, stdtrit

    if "kernel" in fitter.settings.keep or not (kernels := fit.hyper.kernels):
        return fit, solution.factor
    left = np.sum(solution.factor[fitter.effects.size :][: len(kernels) * len(fit.inducing)] ** 2, axis=1)
    determined = np.sum(1 - left.reshape(len(kernels), -1), axis=1)
    ratios = np.minimum(stdtrit(1 + determined / 2, _SIZE_LEVEL) / ndtri(_SIZE_LEVEL), _MOST_DOUBT)
    return fitter.with_larger_gps(fit, gram, dict(zip(kernels, ratios.tolist(), strict=True)))


def standard_errors(fitter: Fitter, fit: Iterate, rivals: list[Iterate]) -> Array:
    """Of the effects, for the `fit` to all rows.

    The equations' faults pull on the constants, and the logs seldom tell which part of a fault is a constant's. So each
    of the `rivals` is a view that may be right, and an error is the RMS distance from the furthest such posterior.
    """
    size, views, errors = fitter.effects.size, [fit], []
    for rival in rivals if not fitter.no_equations else ():
        with contextlib.suppress(*BREAKDOWNS):
            views.append(fitter.carried_to(rival, fit.runs.excerpt(AMPLE_ROWS)))
    for view in views:
        free, gram = replace(view, anchor=None), fitter.discounted(view)
        solution = fitter.solve(free, gram)
        own = _leaning(fitter, view) * np.linalg.norm(widened(fitter, free, gram, solution)[1][:size], axis=1)
        errors.append(np.hypot(own, solution.mean[:size] - fit.estimate.shared[:size]))
    return np.asarray(np.max(errors, axis=0))


def _leaning(fitter: Fitter, fit: Iterate) -> float:
    """How many times larger than the posterior's the errors are beside its GPs.

    A GP's prior takes its N independent values along the logs to fall on both sides of zero, so that their pull on a
    constant averages out. What equations miss often leans one way: dry friction looks much like more viscous friction.
    The pull is then up to √N times larger.
    """
    points = fitter.track(fit).points[~fit.runs.first][:: 1 + len(fit.runs) // _SPREAD_OUT]
    covariances = (kernel(points, points) for kernel in fit.hyper.kernels.values())
    return float(np.sqrt(max((np.trace(each) ** 2 / np.sum(each**2) for each in covariances), default=1.0)))


def run_to_run(solution: Solution, sizes: Array) -> Array:
    """A factor `(size, size)` of the covariance of a run's effects, whose standard deviations are `sizes`."""
    # The runs' own scatter keeps the correlations between effects. One imagined run without any keeps it regular.
    deviations = solution.deviations()
    scatter = np.einsum("rik,rjk->ij", deviations, deviations) + np.eye(len(sizes))
    size = np.sqrt(np.diag(scatter))
    return sizes[:, None] * np.linalg.cholesky(scatter / np.outer(size, size))


def freedom(runs: int, conditions: int) -> int:
    """The degrees of freedom of that covariance: the runs, less the mean and its slopes.

    Beside enough real runs, the imagined one counts too. From a single run the covariance is given, not estimated.
    """
    return max(1, runs - 1 - conditions + (runs >= _ENOUGH_RUNS)) if runs > 1 else 1000


def drawable(fitter: Fitter, fit: Iterate, factor: Array) -> Array:
    """The posterior's `factor`, narrowed until its draws are plants that the logs allow.

    Constants that the logs cannot tell apart, such as two that appear only as a product, lie along a curved ridge. A
    normal law runs straight on, so its far draws leave the ridge. The directions in which the constants are least
    certain are shortened until most draws depart from the linear model by less than that model lets them stray.
    """
    effects, noise, runs = fitter.effects, fit.hyper.noise, fit.runs.take(np.arange(min(len(fit.runs), _PROBED_ROWS)))
    centre = replace(fit.estimate, effects=fit.estimate.effects[: len(runs.spans)])
    tracked, seen = fitter.tracker.track(runs, centre, noise), np.isfinite(runs.readings)
    linear, normals = fitter.tracker.linearise(runs, centre, tracked), _normals(factor)
    deviations = centre.effects - split(centre.theta, effects.size, linear.conditions)[0]

    def is_linear(factor: Array) -> bool:
        thetas = centre.theta + normals @ factor.T
        within = np.argsort(np.abs(thetas[:, effects.bounded]).max(axis=1, initial=1), kind="stable")[:_PROBES]
        draws = [Estimate.of(theta, deviations, centre.bases, linear.conditions) for theta in thetas[within]]
        draws = [replace(draw, effects=effects.limited(draw.effects)) for draw in draws]
        here, *promised = linear.innovations([centre, *draws], linear.process(noise), noise)[0].T
        departures = np.full(_PROBES, np.inf)
        for k, draw in enumerate(draws):
            with contextlib.suppress(NotFiniteError), np.errstate(over="ignore", invalid="ignore"):
                errors = runs.readings - fitter.tracker.track(runs, draw, noise).expected
                departures[k] = np.sum(((errors / np.sqrt(tracked.variance))[seen] - promised[k]) ** 2)
        return bool(np.mean(departures < 1 + np.sum((promised - here) ** 2) / _PROBES) >= 0.75)

    _, lengths, directions = np.linalg.svd(factor[effects.constants], full_matrices=False)
    narrowed = factor
    for longest in lengths.max(initial=0) * 0.5 ** np.arange(1, _NARROWINGS):
        if not longest or is_linear(narrowed):
            break
        narrowed = factor - factor @ directions.T * np.maximum(1 - longest / (lengths + 1e-300), 0) @ directions
    return narrowed


def stays_stable(candidate: Candidate, fit: Iterate, factor: Array) -> bool:
    """Whether to draw only stable linear terms from the posterior with this `factor`: if the fit runs free well."""
    effects = candidate.fitter.effects
    if not (candidate.fitter.no_equations and effects.drawn) or candidate.horizon > 0:
        return False
    draws = fit.estimate.shared[: effects.size] + _normals(factor) @ factor[: effects.size].T
    return bool(np.mean(effects.are_stable(draws)) >= _FEWEST_STABLE)


def _normals(factor: Array) -> Array:
    return np.random.default_rng(0).standard_normal((_DRAWS, factor.shape[1]))
