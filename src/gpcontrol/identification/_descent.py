"""Improving one fit: linearise, tune the hyperparameters, solve, step, and again until nothing moves.

A fit can aim at two things. *For prediction*, the noise levels are the most likely ones, so the filter corrects the
state at every reading. That is the best fit of a right model. But a model that is a little wrong is then judged on
single steps, where its faults hardly show. *For simulation*, the filter is told that there is next to no process noise.
It then runs the model free, and the fit lowers the error of whole simulated stretches. Where the plant is unstable the
filter still corrects just enough to stay with the readings, so that case needs no other method.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import choose_inducing
from gpcontrol.identification._correlation import persistence
from gpcontrol.identification._evidence import Gram, Solution
from gpcontrol.identification._hyperparameters import Anchor, Hyperparameters, Hyperprior, Prior
from gpcontrol.identification._linearise import Estimate, Linearisation, Noise, NotFiniteError, Tracked, Tracker
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._scales import Scales, blank
from gpcontrol.model import JITTER, Settings, UncertainPlant

BREAKDOWNS = (NotFiniteError, np.linalg.LinAlgError)
"""What ends a fit that has run away."""

_CANDIDATES = 2000  # For inducing points.
_MOST_WEIGHTS = 256  # Of all GPs together, at the default number of inducing points. Time grows with the square.
_ROUNDS = 25
_SETTLED = 1.0  # A gain in log likelihood that is not worth another round.
_HALVINGS = 7
# A standard error, as a share of the value, up to which the equations alone count as explaining a parameter. A
# larger one mostly reflects their misfit, and holding on to such a value would pass that misfit on.
_WELL_KNOWN = 0.015
# The shares of the most likely process noise that a fit for simulation goes through. Each starts the next near its
# best, which is hard to find from afar.
_LOOSENING = (1.0, 0.1, 0.01)


@dataclass(frozen=True, eq=False)
class Iterate:
    """An estimate on some runs, with the hyperparameters that it was made under.

    Attributes:
        inducing: `(points, n + m)`.
        anchor: What ties the parameters to the values that a simpler fit gave them.
        for_simulation: Whether the noise levels are only a device to that end.
    """

    runs: LoggedRuns
    estimate: Estimate
    hyper: Hyperparameters
    inducing: Array
    anchor: Anchor | None = None
    for_simulation: bool = False
    settled: bool = False


class Fitter:
    """Makes and improves fits of one model. With `no_equations`, its plant has linear terms at most."""

    def __init__(self, model: UncertainPlant, scales: Scales, settings: Settings, *, no_equations: bool) -> None:
        self.model, self.scales, self.settings, self.effects = model, scales, settings, scales.effects
        self.tracker, self.no_equations = Tracker(scales.effects), no_equations
        # Of tuning after the first fit. Constants that enter linearly settle sooner.
        self._rounds = 3 if no_equations else 8

    def equations_alone(self, runs: LoggedRuns) -> Iterate:
        """The first fit, for prediction and with no GP."""
        hyper = self.hyperprior(runs).centre
        if self.no_equations:  # Its drift takes the mean of the loads, which is then zero.
            hyper = replace(hyper, loads=-(self.effects.centre / self.effects.unit)[self.effects.loads])
        if "noise_std" not in self.settings.keep:
            # Much process noise makes the first steps one-step regressions, which are safe.
            loud = np.where(self.scales.noisy, self.effects.change, 0)
            loud[self.effects.hidden] *= 0.3
            hyper = replace(hyper, noise=replace(hyper.noise, process=np.maximum(hyper.noise.process, loud)))
        inducing = np.empty((0, len(self.scales.extent)))
        fit = self.descended(Iterate(runs, blank(self.effects, runs), hyper, inducing), 3)
        return self.tuned(self._located(fit), _ROUNDS)

    def for_simulation(self, fit: Iterate) -> Iterate:
        """From a fit for prediction."""
        predicting, likeliest = fit, fit.hyper.noise
        spread = np.nan_to_num(np.fmax.reduce(fit.runs.readings) - np.fmin.reduce(fit.runs.readings))
        noise = Noise(likeliest.process, np.maximum(likeliest.measurement, 0.1 * spread))
        fit = replace(fit, for_simulation=True)
        for share in _LOOSENING:
            noise = replace(noise, process=share * likeliest.process)
            fit = self.descended(replace(fit, hyper=replace(fit.hyper, noise=noise)), 20)
            noise = self._distrusting(fit)
        fit = self.tuned(replace(fit, hyper=replace(fit.hyper, noise=noise)), self._rounds)
        if not self.effects.constants.stop:
            return fit
        # Single steps show some constants far better than slow drifts do, such as a mass. Those keep their values,
        # unless the simulation speaks against them.
        known, widths = self.known(predicting)
        agrees = np.abs(known - fit.estimate.shared[self.effects.constants]) < 2 * self.errors(fit)
        agrees[self.effects.starts] = True  # It always speaks against a start, with which it would steer a whole run.
        return self.anchored(fit, Anchor(known * agrees, np.where(agrees, widths, 1)))

    def sharpened(self, fit: Iterate) -> Iterate:
        """A fit for simulation again, with three times the trust in the readings, or more if its errors allow."""
        noise = self._distrusting(fit)
        noise = replace(noise, measurement=np.minimum(noise.measurement, fit.hyper.noise.measurement / 3))
        return self.tuned(replace(fit, hyper=replace(fit.hyper, noise=noise)), 2)

    def with_gp(self, fit: Iterate, states: Collection[int]) -> Iterate:
        """From a fit with no GP, so that the GP starts with what no constant could explain."""
        kernels, noise = dict(self.hyperprior(fit.runs, states).centre.kernels), fit.hyper.noise
        if not fit.for_simulation:
            # The default kernels, and the measurement noise, start large enough to take over from the process noise.
            for i, kernel in kernels.items():
                if self.model.kernels[i] is None:
                    kernels[i] = kernel * (3 * noise.process[i] / kernel.terms[0][0].std) ** 2
            if "measurement_std" not in self.settings.keep:
                surprise = np.sqrt(np.median(self.track(fit).variance, axis=0))
                noise = replace(noise, measurement=np.maximum(noise.measurement, 0.3 * surprise))
        hyper = replace(fit.hyper, noise=noise, kernels=kernels, loads=fit.estimate.shared[self.effects.loads])
        return self.tuned(replace(fit, hyper=hyper), self._rounds)

    def anchored(self, fit: Iterate, anchor: Anchor) -> Iterate:
        """The fit under this prior on its parameters and starts."""
        return self.descended(replace(fit, anchor=anchor), 8)

    def carried_to(self, fit: Iterate, runs: LoggedRuns) -> Iterate:
        """The fit on `runs`, which may hold more than its own, with the kernels and the filter as they are."""
        steps = 6 if fit.for_simulation else 3
        if len(runs) <= len(fit.runs):
            return self.descended(fit, steps)
        shared = np.tile(fit.estimate.effects.mean(axis=0), (len(runs.spans), 1))
        carried = self._located(replace(fit, runs=runs, estimate=replace(fit.estimate, effects=shared)))
        carried = self.descended(self.with_inducing(carried, self.linearise(carried)), steps)
        if not fit.for_simulation:
            return carried
        # Errors are larger and last longer on longer stretches. Trusted as before, they would outvote the anchor.
        growth = np.max(self._distrusting(carried).measurement / self._distrusting(fit).measurement, initial=1)
        return self.descended(
            replace(carried, hyper=replace(fit.hyper, noise=fit.hyper.noise.times(growth, growth))), 4
        )

    def descended(self, fit: Iterate, most: int) -> Iterate:
        """After at most so many steps, with the hyperparameters as they are."""
        for _ in range(most):
            fit, gain = self._step(fit, self.linearise(fit))
            if gain < 0.1 * _SETTLED:
                break
        return fit

    def likeliest_noise(self, fit: Iterate, start: Noise) -> Noise:
        """The noise levels that best explain the errors of single steps under the fit's estimate."""
        hyper, none = Hyperparameters(start, 0 * fit.hyper.spread, {}), fit.inducing[:0]
        hyperprior, fit = self.hyperprior(fit.runs), self.under(fit, start)
        for _ in range(3):
            linear = self.linearise(replace(fit, hyper=hyper)).given(fit.estimate)
            prior = self.prior(replace(fit, inducing=none))
            hyper, gain = hyperprior.tuned(hyper, linear, prior, none)
            if gain < _SETTLED:
                break
        return hyper.noise

    def under(self, fit: Iterate, noise: Noise) -> Iterate:
        """The fit under other `noise` levels, to see what errors it leaves.

        A fit for simulation uses an unlogged start to steer a whole run. The first readings would then seem far off,
        and set the noise levels. So they place those states instead, as after a gap.
        """
        fit = replace(fit, hyper=replace(fit.hyper, noise=noise))
        if not (fit.for_simulation and len(self.effects.hidden) and fit.runs.opening.any()):
            return fit
        return self._located(replace(fit, runs=replace(fit.runs, opening=np.zeros_like(fit.runs.opening))))

    def hyperprior(self, runs: LoggedRuns, gp: Collection[int] = ()) -> Hyperprior:
        return Hyperprior.of(self.model, self.scales, runs, self.settings.keep, gp)

    def prior(self, fit: Iterate) -> Prior:
        return functools.partial(Hyperparameters.prior, effects=self.effects, inducing=fit.inducing, anchor=fit.anchor)

    def track(self, fit: Iterate) -> Tracked:
        return self.tracker.track(fit.runs, fit.estimate, fit.hyper.noise)

    def linearise(self, fit: Iterate) -> Linearisation:
        return self.tracker.linearise(fit.runs, fit.estimate, self.track(fit))

    def errors(self, fit: Iterate) -> Array:
        """The standard errors of the parameters and the starts, in their half-ranges."""
        return np.linalg.norm(self.solve(fit, self.discounted(fit)).factor[self.effects.constants], axis=1)

    def evidence(self, fit: Iterate, linear: Linearisation | None = None) -> float:
        """The log marginal likelihood of the readings, by the `linear` model or else by the fit's own."""
        linear = linear or self.linearise(fit)
        gram = Gram.of(linear, fit.hyper.noise, fit.hyper.bases(fit.inducing))
        return self.solve(replace(fit, anchor=None), gram).log_evidence

    def discounted(self, fit: Iterate) -> Gram:
        """What the readings tell. Where errors persist, several readings count as one."""
        tracked, noise = self.track(fit), fit.hyper.noise
        if fit.for_simulation:
            noise = self._distrusting(fit)
        else:
            errors = tracked.errors(fit.runs.readings)[~fit.runs.first].T[fit.runs.logged]
            factor = np.sqrt(max(persistence(column[np.isfinite(column)]) for column in errors))
            noise = noise.times(factor, factor)
        linear = self.tracker.linearise(fit.runs, fit.estimate, tracked)
        return Gram.of(linear, noise, fit.estimate.bases)

    def solve(self, fit: Iterate, gram: Gram) -> Solution:
        solution = Solution(gram, self.prior(fit)(fit.hyper))
        solution.keep_within_limits(self.effects.bounded.stop)
        return solution

    def with_larger_gps(self, fit: Iterate, gram: Gram, sizes: dict[int, float]) -> tuple[Iterate, Array]:
        """The same function under kernels that are `sizes` times as large, and the factor of the posterior under them.

        That posterior is as narrow as before where the logs are dense, and wider where they are not.
        """
        prior, first = self.prior(fit)(fit.hyper), self.effects.size
        scale, each = np.ones(len(prior.mean)), np.array(list(sizes.values()))
        scale[first : first + len(sizes) * len(fit.inducing)] = np.repeat(each, len(fit.inducing))
        factor = Solution(gram, replace(prior, factor=prior.factor * scale)).factor / scale[:, None]
        hyper = replace(fit.hyper, kernels={i: kernel * sizes[i] ** 2 for i, kernel in fit.hyper.kernels.items()})
        estimate = replace(fit.estimate, bases=hyper.bases(fit.inducing), weights=fit.estimate.weights / each[:, None])
        return replace(fit, hyper=hyper, estimate=estimate), factor

    def with_inducing(self, fit: Iterate, linear: Linearisation) -> Iterate:
        """With inducing points chosen afresh along the runs."""
        kernels, points = fit.hyper.kernels, linear.points[~fit.runs.first]
        if not kernels:
            return fit
        most = self.settings.inducing
        most = min(most, _MOST_WEIGHTS // len(kernels)) if most == Settings.inducing else most
        # The GP is represented well enough when the rest of it is smaller than the logs could show.
        negligible = fit.hyper.noise.process[list(kernels)] ** 2 / len(points)
        if fit.for_simulation:
            negligible = np.array([1e-4 * kernel.diagonal(points[:1])[0] + 1e-300 for kernel in kernels.values()])
        candidates = points[np.unique(np.linspace(0, len(points) - 1, _CANDIDATES).astype(int))]
        inducing = choose_inducing(
            list(kernels.values()), candidates, negligible, least=min(most, 16), most=most, jitter=JITTER
        )
        return replace(fit, inducing=inducing)

    def known(self, fit: Iterate) -> Anchor:
        """A prior that holds the starts and the parameters which this fit knows well, and leaves the others free."""
        effects, errors = self.effects, self.errors(fit)
        values = np.abs(effects.physical(fit.estimate.shared[: effects.size]) / effects.unit)[effects.constants]
        values[effects.starts] = np.inf  # A start gives an unlogged state its meaning, so it is always held.
        widths = errors * (1 + (errors / (_WELL_KNOWN * values + 1e-100)) ** 2)
        return Anchor(fit.estimate.shared[effects.constants], np.minimum(widths, 1))

    def tuned(self, fit: Iterate, most: int) -> Iterate:
        """After at most so many rounds, each of which tunes the hyperparameters and then steps."""
        hyperprior = self.hyperprior(fit.runs, fit.hyper.kernels)
        for number in range(most):
            linear = self.linearise(fit)
            if number < 3:
                fit = self.with_inducing(fit, linear)
            hyper, gain = hyperprior.tuned(
                fit.hyper, linear, self.prior(replace(fit, anchor=None)), fit.inducing, noise=not fit.for_simulation
            )
            if len(fit.runs.spans) > 1 and hyper.kernels:
                gram = Gram.of(linear, hyper.noise, hyper.bases(fit.inducing))
                hyper = hyperprior.with_spread_from(hyper, gram, self.prior(fit), len(self.effects.conditions))
            fit = replace(fit, hyper=hyper)
            fit, move = self._step(fit, self.linearise(fit))
            if max(gain, move) < _SETTLED + (0 if fit.for_simulation else 0.002 * fit.runs.rows_read):
                return replace(fit, settled=True)
            fit = self.descended(fit, 3 if fit.for_simulation else 1)
        return fit

    def _located(self, fit: Iterate) -> Iterate:
        return replace(fit, runs=self.tracker.located(fit.runs, fit.estimate, fit.hyper.noise))

    def _distrusting(self, fit: Iterate) -> Noise:
        """The noise levels for a fit for simulation.

        Its errors persist over many readings, which together tell no more than one independent reading would. The
        measurement noise is raised to say so. Otherwise the GP would follow every wiggle, and be sure of it.
        """
        errors = (fit.runs.readings - self.track(fit).expected)[~fit.runs.first]
        measurement = fit.hyper.noise.measurement.copy()
        for output in fit.runs.logged:
            own = errors[np.isfinite(errors[:, output]), output]
            floor = 1e-3 * self.scales.reading_change[output]
            measurement[output] = np.sqrt(np.mean(own**2) * persistence(own)) + floor
        return replace(fit.hyper.noise, measurement=measurement)

    def _step(self, fit: Iterate, linear: Linearisation) -> tuple[Iterate, float]:
        """Move towards the best estimate of the linear model, as far as the plant itself bears that model out.

        Also returns what the move gains in log posterior, according to the linear model.
        """
        noise, bases = fit.hyper.noise, fit.hyper.bases(fit.inducing)
        gram = Gram.of(linear, noise, bases)
        target = self.solve(fit, gram).estimate(bases, linear.conditions)
        errors, log_std = linear.innovations([fit.estimate.towards(target, 0), target], gram.process, noise)
        here, move = errors[:, 0], errors[:, 1] - errors[:, 0]
        for fraction in 0.5 ** np.arange(_HALVINGS):
            estimate = fit.estimate.towards(target, fraction)
            promised = 0.5 * np.sum((here + fraction * move) ** 2) + log_std
            gain = 0.5 * fraction * (2 - fraction) * (move @ move)
            try:
                cost = self.tracker.track(fit.runs, estimate, noise, gram.process).cost(fit.runs.readings)
            except NotFiniteError:
                continue
            if cost < promised + 0.7 * gain + 0.05 * _SETTLED:
                return replace(fit, estimate=estimate), gain
        return replace(fit, estimate=fit.estimate.towards(target, 0)), 0.0
