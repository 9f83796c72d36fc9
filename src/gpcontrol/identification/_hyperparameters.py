"""Noise levels, run-to-run spreads and kernels: weak priors on them, and the search for the best."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import InducingBasis, Kernel
from gpcontrol.gp.kernels import SquaredExponential
from gpcontrol.identification._evidence import Belief, Gram, Solution, evidence_gradient
from gpcontrol.identification._linearise import Linearisation, Noise
from gpcontrol.identification._runs import Runs
from gpcontrol.model import JITTER, Effects, UncertainPlant

QUIETEST = 1e-5  # The least noise, as a fraction of a typical step, so that exact data stay solvable.
_SLOPES = 5.0  # The prior size of an effect's slope by a standardised condition, relative to what is left unexplained.
# A forecast takes the noise levels as known. Tilting their posterior by these powers raises each by about as much as
# its uncertainty would widen a tube: hardly at all where many rows determine it. They were set by simulating coverage.
_CAUTION = (10.0, 1.0)  # For the process noise, and for the measurement noise.
_REACH = 3.0  # How far one search may move a logarithm, since the linearisation holds only nearby.


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The noise, each effect's standard deviation from run to run `(size,)`, and kernels by state."""

    noise: Noise
    spread: Array
    kernels: dict[int, Kernel]

    def vector(self) -> Array:
        """The logarithms, in the order of `evidence_gradient`."""
        sizes = np.concatenate([self.noise.process, self.noise.measurement, self.spread])
        return np.concatenate([np.log(np.maximum(sizes, 1e-150)), *(k.log_parameters for k in self.kernels.values())])

    def with_vector(self, vector: Array) -> Hyperparameters:
        n = len(self.noise.process)
        lengths = [n, n, len(self.spread), *(len(k.log_parameters) for k in self.kernels.values())]
        process, measurement, spread, *rest = np.split(vector, np.cumsum(lengths)[:-1])
        kernels = {i: k.with_log_parameters(part) for (i, k), part in zip(self.kernels.items(), rest, strict=True)}
        return Hyperparameters(Noise(np.exp(process), np.exp(measurement)), np.exp(spread) * (self.spread > 0), kernels)

    def bases(self, inducing: Array) -> dict[int, InducingBasis]:
        return {i: InducingBasis(kernel, inducing, JITTER) for i, kernel in self.kernels.items()}

    def prior(self, effects: Effects, inducing: Array) -> Belief:
        """Parameters and starts are known only by their limits, and offsets have mean zero."""
        std = np.ones(effects.size + len(self.kernels) * len(inducing))
        std[effects.offsets] = 0
        std = np.append(std, np.tile(_SLOPES * self.spread, len(effects.conditions)))
        return Belief(np.zeros(len(std)), np.diag(std), np.diag(self.spread))


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """Independent log-normal priors. They are wide, and matter only where the logs say little.

    There they keep a spread from being estimated as zero, which would understate the uncertainty.
    `width` holds standard deviations of logarithms, in the order of `Hyperparameters.vector`; 0 fixes a value.
    """

    centre: Hyperparameters
    width: Array
    least: Array

    @classmethod
    def of(
        cls,
        model: UncertainPlant,
        effects: Effects,
        runs: Runs,
        states: Array,
        keep: Collection[str],
        gp: Collection[int],
    ) -> Hyperprior:
        """Centre the priors on what the `model` gives, and else on the scales of the `runs` and their `states`."""
        change, n = effects.change, len(effects.change)
        logged = ~np.isin(np.arange(n), effects.hidden)
        widths = []
        sizes = []
        for name, used in (("noise_std", True), ("measurement_std", logged)):
            given = getattr(model, name)
            sizes.append(np.maximum(np.where((given > 0) | (name in keep), given, 0.03 * change), QUIETEST * change))
            widths.append(np.full(n, 0.0 if name in keep else 3.0) * used)

        spread, width = np.zeros(effects.size), np.zeros(effects.size)
        varying = [effects.drawn.index(name) for name in model.varying]
        if len(runs.spans) > 1:
            spread[varying], width[varying] = 0.2, 1.5
            spread[effects.starts], width[effects.starts] = 0.02, 2.0
            given = model.offset_std / change
            kept = "offset_std" in keep
            spread[effects.offsets] = np.where((given > 0) | kept, given, 0.003)
            width[effects.offsets] = 0.0 if kept else 2.5
        else:
            # One run shows nothing of how runs differ, so the limits and the user's figures stand.
            spread[varying], spread[effects.offsets] = 0.6, model.offset_std / change
        widths.append(width)

        plant = model.plant
        radius = np.concatenate([plant.states.radius, plant.inputs.radius])
        extent = np.hstack([states, runs.inputs]).std(axis=0)
        lengthscale = np.where(extent > 1e-6 * radius, 3 * extent, radius)
        kernels = {}
        for i in gp:
            kernels[i] = model.kernels[i] or SquaredExponential(lengthscale=lengthscale, std=0.1 * change[i])
            for term in kernels[i].terms:
                for k in term:
                    width = np.array([2.5, *[1.2] * k.lengthscale.size])
                    widths.append(width * ("kernel" not in keep))
        centre = Hyperparameters(Noise(*sizes), spread, kernels)
        least = centre.vector() - 12
        least[: 2 * n] = np.log(QUIETEST * np.tile(change, 2))
        return cls(centre, np.concatenate(widths), least)

    def tuned(
        self, start: Hyperparameters, linear: Linearisation, effects: Effects, inducing: Array, iterations: int
    ) -> tuple[Hyperparameters, float]:
        """Return better hyperparameters for this linearisation, and the gain in log posterior."""

        def evidence(hyper: Hyperparameters) -> tuple[float, Array]:
            value, parts = evidence_gradient(linear, hyper.noise, hyper.bases(inducing), hyper.prior(effects, inducing))
            return value + tilt @ hyper.vector(), np.concatenate(parts) + tilt

        tilt = np.zeros(len(start.vector()))
        tilt[: 2 * len(effects.change)] = np.repeat(_CAUTION, len(effects.change))
        # Every row informs the noise levels, so they need much smaller steps than the rest.
        scale = np.ones(len(start.vector()))
        scale[: 2 * len(effects.change)] = min(1, 6 / np.sqrt(len(linear.runs)))
        return self._search(evidence, start, scale, iterations)

    def with_spread_from(
        self, start: Hyperparameters, gram: Gram, effects: Effects, inducing: Array
    ) -> Hyperparameters:
        """Return `start` with the spread that fits all the runs in `gram` best."""
        scale = np.zeros(len(start.vector()))
        spread = slice(2 * len(start.noise.process), 2 * len(start.noise.process) + len(start.spread))
        scale[spread] = 1

        def evidence(hyper: Hyperparameters) -> tuple[float, Array]:
            solution = Solution(gram, hyper.prior(effects, inducing))
            gradient = np.zeros(len(scale))
            gradient[spread] = solution.by_log_spread(len(effects.conditions))
            return solution.log_evidence, gradient

        return self._search(evidence, start, scale, 20)[0]

    def _search(
        self,
        evidence: Callable[[Hyperparameters], tuple[float, Array]],
        start: Hyperparameters,
        scale: Array,
        iterations: int,
    ) -> tuple[Hyperparameters, float]:
        from scipy.optimize import minimize

        origin = start.vector()
        free = np.flatnonzero(self.width[: len(origin)] * scale)
        if not len(free):
            return start, 0.0
        centre, width, scale = self.centre.vector()[free], self.width[free], scale[free]
        costs = []

        def moved(step: Array) -> Array:
            vector = origin.copy()
            vector[free] += scale * step
            return vector

        def cost(step: Array) -> tuple[float, Array]:
            vector = moved(step)
            value, gradient = evidence(start.with_vector(vector))
            distance = (vector[free] - centre) / width
            costs.append(0.5 * distance @ distance - value)
            return costs[-1] - costs[0], scale * (distance / width - gradient[free])

        lowest = np.clip(self.least[free] - origin[free], -_REACH, 0)
        bounds = np.column_stack([lowest, np.full(len(free), _REACH)]) / scale[:, None]
        options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 30, "ftol": 2e-3, "gtol": 0.1, "maxls": 8}
        result = minimize(cost, np.zeros(len(free)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return start.with_vector(moved(result.x)), float(-result.fun)
