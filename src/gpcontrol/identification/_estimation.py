"""Fitting one model to one set of logs: linearise, tune, solve, and again until nothing moves."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.errors import Error
from gpcontrol.gp import choose_inducing
from gpcontrol.identification._evidence import Gram, Solution, passes
from gpcontrol.identification._hyperparameters import Hyperparameters, Hyperprior
from gpcontrol.identification._linearise import Estimate, Linearisation, Lineariser, Noise
from gpcontrol.identification._runs import MIN_STEPS, Runs
from gpcontrol.logs import Log
from gpcontrol.model import JITTER, Effects, FittedPosterior, Settings, UncertainPlant

TUNING_ROWS = 4000
_CANDIDATES = 2000
_ROUNDS = 25
_GP_ROUNDS = 8
_SETTLED = 1.0  # A gain in log likelihood that is not worth another round.


@dataclass(frozen=True, eq=False)
class Iterate:
    """An estimate, and the model linearised about it."""

    estimate: Estimate
    linear: Linearisation

    def advanced(self, lineariser: Lineariser, target: Estimate, noise: Noise) -> tuple[Iterate, float]:
        """Move to `target`, or part of the way if the plant is too nonlinear for that.

        Also returns the change in negative log likelihood, which is infinite after a part step.
        """
        runs = self.linear.runs
        states, before = self.linear.track(noise)
        for fraction in 0.5 ** np.arange(6):
            estimate = self.estimate.towards(target, fraction)
            linear = lineariser(runs, estimate, lineariser(runs, estimate, states).track(noise)[0])
            change = linear.track(noise)[1] - before
            # The target also answers to the prior, so it may fit the readings a little worse.
            if change < 10 + 0.01 * len(runs):
                break
        return Iterate(estimate, linear), abs(change) if fraction == 1 else np.inf


def estimate(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> UncertainPlant:
    """Return `model`, which must not be fitted yet, fitted to `logs`. It depends on nothing else."""
    from threadpoolctl import threadpool_limits

    # One thread is as fast on matrices this small, and gives the same bits in every process.
    with threadpool_limits(1):
        try:
            return _Fit(model, logs, settings).run()
        except np.linalg.LinAlgError as error:
            raise Error(
                "The fit broke down numerically, which happens when the dynamics blow up within one step for "
                "parameters inside their limits. Narrow the limits, or use a shorter step or an implicit method."
            ) from error


class _Fit:
    def __init__(self, model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> None:
        self.model, self.logs, self.settings = model, logs, settings
        self.runs = Runs.stack(logs)
        self.effects = _effects(model, self.runs)
        self.lineariser = Lineariser(self.effects)
        self.inducing = np.empty((0, len(model.kernels) + self.runs.inputs.shape[1]))

    def run(self) -> UncertainPlant:
        model, effects = self.model, self.effects
        excerpt, rows = self.runs.excerpt(TUNING_ROWS)
        states = self.runs.interpolated(model.plant.states.centre)
        blank = Estimate(np.zeros((len(excerpt.spans), effects.size)), {}, np.empty((0, 0)))
        now = Iterate(blank, self.lineariser(excerpt, blank, states[rows]))

        # The known model first, so that the GP is left with what no constant can explain.
        hyperprior = self._hyperprior(now, gp=())
        now, hyper, settled = self._rounds(now, self._first_guess(now, hyperprior), hyperprior, _ROUNDS)
        given = [i for i, kernel in enumerate(model.kernels) if kernel is not None]
        if self.settings.residual:
            hyperprior = self._hyperprior(now, gp=given or range(len(model.kernels)))
            hyper = self._with_kernels(hyper, hyperprior)
            now, hyper, settled = self._rounds(now, hyper, hyperprior, _GP_ROUNDS)

        if len(excerpt) < len(self.runs):
            shared = np.tile(now.estimate.effects.mean(axis=0), (len(self.runs.spans), 1))
            start = replace(now.estimate, effects=shared)
            states = self.lineariser(self.runs, start, states).track(hyper.noise)[0]
            now = Iterate(start, self.lineariser(self.runs, start, states))
            self._choose_inducing(now, hyper)
            for _ in range(2):
                target = self._solve(now, hyper)[0].estimate(hyper.bases(self.inducing), now.linear.conditions)
                now = now.advanced(self.lineariser, target, hyper.noise)[0]
        solution, hyper = self._solve(now, hyper, hyperprior)
        return self._fitted(solution, hyper, now, settled)

    def _hyperprior(self, now: Iterate, gp: Collection[int]) -> Hyperprior:
        return Hyperprior.of(
            self.model, self.effects, self.runs.excerpt(TUNING_ROWS)[0], now.linear.states, self.settings.keep, gp
        )

    def _first_guess(self, now: Iterate, hyperprior: Hyperprior) -> Hyperparameters:
        """Blame the first misfit on process noise. That makes the first steps one-step regressions, which are safe."""
        inner = ~now.linear.runs.first
        misfit = np.sqrt(np.mean(now.linear.expected[inner] ** 2, axis=0))
        misfit[self.effects.hidden] = 0
        noise = hyperprior.centre.noise
        if "noise_std" not in self.settings.keep:
            noise = replace(noise, process=np.maximum(noise.process, np.minimum(misfit, self.effects.change)))
        return replace(hyperprior.centre, noise=noise)

    def _with_kernels(self, hyper: Hyperparameters, hyperprior: Hyperprior) -> Hyperparameters:
        """Start the default kernels, and the measurement noise, large enough to take over from the process noise."""
        kernels, noise = dict(hyperprior.centre.kernels), hyper.noise
        for i, kernel in kernels.items():
            if self.model.kernels[i] is None:
                kernels[i] = kernel * (3 * noise.process[i] / kernel.terms[0][0].std) ** 2
        if "measurement_std" not in self.settings.keep:
            noise = replace(noise, measurement=np.maximum(noise.measurement, 0.3 * noise.process))
        return replace(hyper, noise=noise, kernels=kernels)

    def _rounds(
        self, now: Iterate, hyper: Hyperparameters, hyperprior: Hyperprior, most: int
    ) -> tuple[Iterate, Hyperparameters, bool]:
        for number in range(most):
            if hyper.kernels and number < 3:
                self._choose_inducing(now, hyper)
            hyper, gain = hyperprior.tuned(hyper, now.linear, self.effects, self.inducing, 15)
            target = self._solve(now, hyper)[0].estimate(hyper.bases(self.inducing), now.linear.conditions)
            now, change = now.advanced(self.lineariser, target, hyper.noise)
            if max(gain, change) < _SETTLED + 0.002 * len(now.linear.runs):
                return now, hyper, True
        return now, hyper, False

    def _choose_inducing(self, now: Iterate, hyper: Hyperparameters) -> None:
        if hyper.kernels:
            points = now.linear.points[~now.linear.runs.first]
            most = self.settings.inducing
            self.inducing = choose_inducing(
                list(hyper.kernels.values()),
                points[np.unique(np.linspace(0, len(points) - 1, _CANDIDATES).astype(int))],
                hyper.noise.process[list(hyper.kernels)] ** 2 / len(points),
                least=min(most, 16),
                most=most,
                jitter=JITTER,
            )

    def _solve(
        self, now: Iterate, hyper: Hyperparameters, hyperprior: Hyperprior | None = None
    ) -> tuple[Solution, Hyperparameters]:
        """The posterior on all rows of `now`. With a `hyperprior`, the spread is first tuned on them."""
        gram = Gram(now.linear, passes(now.linear, hyper.noise, hyper.bases(self.inducing)))
        if hyperprior is not None:
            hyper = hyperprior.with_spread_from(hyper, gram, self.effects, self.inducing)
        solution = Solution(gram, hyper.prior(self.effects, self.inducing))
        solution.keep_within_limits(len(self.effects.drawn))
        return solution, hyper

    def _fitted(self, solution: Solution, hyper: Hyperparameters, now: Iterate, settled: bool) -> UncertainPlant:
        model, effects = self.model, self.effects
        # The runs' own scatter keeps the correlations between effects. One imagined run without any keeps it regular.
        deviations = solution.deviations()
        scatter = np.einsum("rik,rjk->ij", deviations, deviations) + np.eye(effects.size)
        size = np.sqrt(np.diag(scatter))
        spread = hyper.spread[:, None] * np.linalg.cholesky(scatter / np.outer(size, size))
        measurement = hyper.noise.measurement.copy()
        measurement[effects.hidden] = model.measurement_std[effects.hidden]
        points = now.linear.points[~now.linear.runs.first]
        posterior = FittedPosterior(
            origin=model,
            settings=self.settings,
            effects=effects,
            bases=hyper.bases(self.inducing),
            mean=solution.mean,
            factor=solution.factor,
            spread=spread,
            runs=tuple(log.digest for log in self.logs),
            visited=np.array([points.min(axis=0), points.max(axis=0)]),
            settled=settled,
        )
        return model.replace(
            kernels=tuple(hyper.kernels.get(i) for i in range(len(model.kernels))),
            noise_std=hyper.noise.process,
            measurement_std=measurement,
            start_std=np.where(model.start_std > 0, model.start_std, measurement),
            offset_std=(effects.unit * hyper.spread)[effects.offsets],
            inducing=self.inducing if hyper.kernels else None,
            posterior=posterior,
        )


def _effects(model: UncertainPlant, runs: Runs) -> Effects:
    states = model.plant.states
    change = 0.02 * states.radius
    counts = np.isfinite(runs.readings).sum(axis=0)
    for i in np.flatnonzero(counts):
        rows = np.flatnonzero(np.isfinite(runs.readings[:, i]))
        steps = np.diff(runs.readings[rows, i])[np.diff(np.cumsum(runs.first)[rows]) == 0]
        if len(steps) < MIN_STEPS:
            raise Error(
                f"The logs show only {len(steps)} steps of {states.names[i]!r}, and a fit needs at least {MIN_STEPS} "
                "(in a backtest, without the run that is held out). Record longer runs."
            )
        change[i] = np.sqrt(np.mean(steps**2)) or 1e-4 * states.radius[i]
    conditions = {}
    for name in model.conditions:
        column = model.plant.parameters.index(name)
        values, radius = runs.parameters[runs.opening, column], model.plant.parameters.radius[column]
        conditions[name] = (float(values.mean()), float(values.std() if values.std() > 1e-6 * radius else radius))
    return Effects(model.plant, model.drawn, np.flatnonzero(counts == 0), change, conditions)
