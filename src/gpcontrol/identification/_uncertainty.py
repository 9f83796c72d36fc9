"""How uncertain a finished fit is: the linear model's posterior, corrected by what the plant and unseen data show."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._descent import BREAKDOWNS, SUSPECT, Fitter, Iterate
from gpcontrol.identification._evidence import Gram, Solution
from gpcontrol.identification._linearise import Estimate, Noise, NotFiniteError
from gpcontrol.identification._scales import blank
from gpcontrol.identification._unevenness import loudest_noise
from gpcontrol.identification._validation import ModelCandidate, lasting_surprise
from gpcontrol.model import Gaps, LocalOffsets, split
from gpcontrol.plant import pasts

_PROBES = 12  # Draws that test the linear model,
_PROBED_ROWS = 4000  # and the rows that they are tried on.
_TRIED = 400  # Of so many, since those with parameters past their limits are left out, as in a forecast.
_NARROWINGS = 7
_ENOUGH_RUNS = 5  # With fewer, simulated tubes fall short of their level if the imagined run counts.
# The errors by which a fit was chosen flatter it, since the choice and the kernels have seen those readings. New
# records have shown errors up to about this many times larger.
_FLATTERY = 2.0
# A GP's size rests on few values of it, so it is widened by the ratio of Student's quantile to the normal one, at this
# level. A higher one covers more beyond the logs, and widens tubes there.
_SIZE_LEVEL = 0.995
_MOST_DOUBT = 2.0  # A GP of which the logs show nothing is no larger for that than so many times its kernel.
_SPREAD_OUT = 300  # Rows at which a GP's independent values are counted.
# The most rows that a fit which lost is carried to. More would narrow its errors a little, and take time.
_RIVAL_ROWS = 30_000
# A fault where the logs seldom were, in process noises. A larger one widens more tubes, and would seldom go unnoticed.
_LOCAL_FAULT = 3.0


def widened_noise(fitter: Fitter, fit: Iterate, candidate: ModelCandidate) -> Noise:
    """The likeliest noise levels, with enough process noise for the errors that running free showed.

    The faults of a model persist, so they add up to more than independent noise of their size would. And a fit for
    simulation has bent itself to follow the process noise of its logs, so it gets as much of that as they allow.
    """
    surprise = max(lasting_surprise(fitter, fit, candidate), 1) if candidate.misfit else 1
    noise = candidate.noise.times(np.sqrt(surprise), 1)
    if candidate.fit.for_simulation:
        cautious = fitter.likeliest_noise(candidate.fit, candidate.noise, caution=True)
        noise = replace(noise, process=np.maximum(noise.process, cautious.process))
    return loudest_noise(fitter, fit, candidate, noise)


def local_offsets(fitter: Fitter, points: Array, candidate: ModelCandidate) -> LocalOffsets | None:
    """For runs that visit these `points`. Equations with no sign of a fault are trusted throughout the logged range."""
    share = 1.0 if candidate.fit.hyper.kernels or candidate.misfit else min(candidate.gain / SUSPECT, 1.0)
    if share <= 0 or {"kernel", "offset_std"} & set(fitter.settings.keep):
        return None
    std = share * _LOCAL_FAULT * candidate.noise.process * fitter.scales.noisy
    return LocalOffsets.of(points[:, : len(fitter.model.own_states)], std)


def gaps(fitter: Fitter, fit: Iterate, points: Array, candidate: ModelCandidate) -> Gaps:
    """Between the inputs' levels among these `points`. A kernel that is kept is the user's word on what lies there."""
    plant, noise = fitter.model.plant, candidate.noise.process
    earlier = [past.name for past in pasts(fitter.model.lags) if past.signal in plant.inputs.names]
    signals = [(plant.states + plant.inputs).index(name) for name in (*plant.inputs.names, *earlier)]
    doubted = fit.estimate if "kernel" not in fitter.settings.keep else blank(fitter.effects, fit.runs)
    return Gaps.of(points, signals, lambda z: doubted.residual(z, len(noise)), noise)


def size_doubt(fitter: Fitter, fit: Iterate, solution: Solution) -> dict[int, float]:
    """For each state with a GP, how many times larger than its kernel says the GP may well be.

    However many rows there are, they show only a few independent values of a smooth function: as many as the weights
    that they determine. Those values gave the kernel its length scales too, so half of them are counted.
    """
    if "kernel" in fitter.settings.keep:
        return dict.fromkeys(fit.hyper.kernels, 1.0)
    from scipy.special import ndtri, stdtrit

    count, first = len(fit.inducing), fitter.effects.size
    left = np.sum(solution.factor[first : first + count * len(fit.hyper.kernels)] ** 2, axis=1)
    determined = np.sum(1 - left.reshape(len(fit.hyper.kernels), count), axis=1)
    ratios = stdtrit(1 + determined / 2, _SIZE_LEVEL) / ndtri(_SIZE_LEVEL)
    return dict(zip(fit.hyper.kernels, np.minimum(ratios, _MOST_DOUBT).tolist(), strict=True))


class Solved(NamedTuple):
    """A `fit`, the `solution` of its linear model, and the `points` `(rows, n + m)` that its runs visit.

    `enlarged` is the same function with GPs as large as they may well be, and `factor` is that one's posterior's.
    """

    fit: Iterate
    solution: Solution
    points: Array
    enlarged: Iterate
    factor: Array

    @classmethod
    def of(cls, fitter: Fitter, fit: Iterate, gram: Gram) -> Solved:
        # Beside a GP, anchored constants might as well be where it would take them, so their posterior has no anchor.
        # Linear terms keep theirs, since they have no true values.
        free = replace(fit, anchor=None) if fit.hyper.kernels and not fitter.no_equations else fit
        solution, points = fitter.solve(free, gram), fitter.track(fit).points[~fit.runs.first]
        return cls(fit, solution, points, *fitter.with_larger_gps(free, gram, size_doubt(fitter, fit, solution)))


def standard_errors(fitter: Fitter, solved: Solved, candidate: ModelCandidate) -> Array:
    """Of the effects, for the fit to all rows.

    The equations' faults pull on the constants whether or not a GP is kept, and the logs seldom tell which part of a
    fault is a constant's. So the errors are at least the distance between the fits with a GP and without. One that was
    dropped has still measured how large the faults may be, even if it found none, so they are also at least those
    beside it.

    Under a misfit they also depend on which part of the logs is used, so they are at least the jackknife's.
    """
    fit, effects, rival, folds = solved.fit, fitter.effects, candidate.rival, candidate.folds
    size, leaning = effects.size, _leaning(solved)
    own = np.linalg.norm(solved.factor[:size], axis=1)
    # What an anchor holds back. A start is pinned to keep a meaning, so no fault that leans one way adds to its part.
    pull = np.abs(solved.solution.mean - fit.estimate.theta)[:size] * (fit.anchor is not None)
    pull[effects.starts] /= leaning
    errors = [leaning * np.hypot(own, pull)]
    if rival is not None and not fitter.no_equations:
        with contextlib.suppress(*BREAKDOWNS):
            rival = fitter.carried_to(rival, fit.runs.excerpt(_RIVAL_ROWS))
        means = [rival.estimate.shared]
        if rival.hyper.kernels:
            beside = Solved.of(fitter, rival, fitter.discounted(rival))
            errors.append(_leaning(beside) * np.linalg.norm(beside.factor[:size], axis=1))
            means.append(beside.solution.mean)  # Where it would take them without an anchor.
        errors += [np.abs(fit.estimate.shared[:size] - mean[:size]) for mean in means]
    if candidate.misfit and len(folds) > 1:
        errors.append(np.sqrt(len(folds) - 1) * np.std(folds, axis=0)[:size])
    return np.asarray(np.max(errors, axis=0))


def _leaning(solved: Solved) -> float:
    """How many times larger than the posterior's the errors are beside its GPs.

    A GP's prior takes its N independent values along the logs to fall on both sides of zero, so that their pull on a
    constant averages out. What equations miss often leans one way: dry friction looks much like more viscous friction.
    The pull is then up to √N times larger.
    """
    points = solved.points[:: 1 + len(solved.points) // _SPREAD_OUT]
    covariances = (kernel(points, points) for kernel in solved.fit.hyper.kernels.values())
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


def drawable(fitter: Fitter, fit: Iterate, factor: Array, candidate: ModelCandidate) -> Array:
    """The posterior's `factor`, narrowed until its draws are plants that the logs allow.

    Constants that the logs cannot tell apart, such as two that appear only as a product, lie along a curved ridge. A
    normal law runs straight on, so its far draws leave the ridge. The directions in which the constants are least
    certain are shortened until draws behave as the linear model says, which leaves the other directions as they are.

    A fit for simulation has no true noise level to size its posterior. Its draws may differ from each other by as much
    as its forecasts of unseen readings erred.
    """
    probe = _Probe(fitter, fit)
    if fit.for_simulation:
        unseen = _FLATTERY**2 * candidate.errors[0].mean(axis=0) * candidate.variance
        factor = factor * min(1, np.sqrt(np.max(unseen / (probe.scatter(factor) + 1e-300))))
    _, lengths, directions = np.linalg.svd(factor[fitter.effects.constants], full_matrices=False)
    narrowed = factor
    for longest in lengths.max(initial=0) * 0.5 ** np.arange(1, _NARROWINGS):
        if not longest or probe.is_linear(narrowed):
            break
        narrowed = factor - factor @ directions.T * np.maximum(1 - longest / (lengths + 1e-300), 0) @ directions
    return narrowed


class _Probe:
    """Tries draws from a posterior on the first rows of the logs."""

    def __init__(self, fitter: Fitter, fit: Iterate) -> None:
        self._tracker, self._noise, self._outputs = fitter.tracker, fit.hyper.noise, fit.runs.logged
        self._runs = fit.runs.take(np.arange(min(len(fit.runs), _PROBED_ROWS)))
        self._centre = replace(fit.estimate, effects=fit.estimate.effects[: len(self._runs.spans)])
        tracked = self._tracker.track(self._runs, self._centre, self._noise)
        self._linear = self._tracker.linearise(self._runs, self._centre, tracked)
        self._seen = np.isfinite(self._runs.readings)
        self._size = np.sqrt(tracked.variance[self._seen])
        self._normals = np.random.default_rng(0).standard_normal((_TRIED, len(self._centre.theta)))

    def scatter(self, factor: Array) -> Array:
        """The variance `(logged outputs,)` of the draws' predictions, according to the linear model."""
        errors = self._promised([self._centre, *self._draws(factor)])
        squares = np.mean((errors[1:] - errors[0]) ** 2, axis=0) * self._size**2
        output = np.nonzero(self._seen)[1]
        return np.array([squares[output == o].sum() / max(np.sum(output == o), 1) for o in self._outputs])

    def is_linear(self, factor: Array) -> bool:
        """Whether most draws depart from the linear model by less than that model lets them stray."""
        draws = self._draws(factor)
        centre, *promised = self._promised([self._centre, *draws])
        departures = np.full(_PROBES, np.inf)
        for k, draw in enumerate(draws):
            with contextlib.suppress(NotFiniteError), np.errstate(over="ignore", invalid="ignore"):
                errors = self._runs.readings - self._tracker.track(self._runs, draw, self._noise).expected
                departures[k] = np.sum((errors[self._seen] / self._size - promised[k]) ** 2)
        return bool(np.mean(departures < 1 + np.sum((promised - centre) ** 2) / _PROBES) >= 0.75)

    def _draws(self, factor: Array) -> list[Estimate]:
        centre, conditions, layout = self._centre, self._linear.conditions, self._tracker.effects
        deviations = centre.effects - split(centre.theta, layout.size, conditions)[0]
        thetas = centre.theta + self._normals @ factor.T
        within = np.argsort(np.abs(thetas[:, layout.bounded]).max(axis=1, initial=1), kind="stable")[:_PROBES]
        draws = (Estimate.of(theta, deviations, centre.bases, conditions) for theta in thetas[within])
        return [replace(draw, effects=layout.limited(draw.effects)) for draw in draws]

    def _promised(self, estimates: list[Estimate]) -> Array:
        """The standardised errors `(estimates, readings)` of the linear model."""
        return self._linear.innovations(estimates, self._linear.process(self._noise), self._noise)[0].T
