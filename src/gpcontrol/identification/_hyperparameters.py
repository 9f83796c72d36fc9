"""Noise levels, run-to-run spreads and kernels: weak priors on them, and the search for the best."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import InducingBasis, Kernel
from gpcontrol.gp.kernels import SquaredExponential
from gpcontrol.identification._evidence import Gram, Solution, WeightBelief, evidence_gradient
from gpcontrol.identification._linearise import Linearisation, Noise
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._scales import Scales
from gpcontrol.model import JITTER, Effects, UncertainPlant

QUIETEST = 1e-5  # The least noise, as a fraction of a typical step, so that exact data stay solvable.
_SLOPES = 5.0  # The prior size of an effect's slope by a standardised condition, relative to what is left unexplained.
_LOADS = 5.0  # The prior size of an added load, in its half-ranges. A range that the logs refute then shows.
# A forecast takes the noise levels as known. Tilting their posterior by these powers raises each by about as much as
# its uncertainty would widen a tube: hardly at all where many rows determine it. They were set by simulating coverage.
_CAUTION = (10.0, 1.0)  # For the process noise, and for the measurement noise.
_FURTHEST = 12.0  # How far all searches together may move a logarithm from the centre of its prior.
_REACH = 3.0  # How far one search may move a logarithm, since the linearisation holds only nearby.


class Anchor(NamedTuple):
    """A prior for the parameters and the unlogged starts: the mean and the standard deviation of each."""

    mean: Array
    std: Array


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The noise, each effect's standard deviation from run to run `(size,)`, and kernels by state.

    `loads` holds the mean of the added loads, where a GP or a plant's own drift could not be told from them.
    """

    noise: Noise
    spread: Array
    kernels: dict[int, Kernel]
    loads: Array | None = None

    def vector(self) -> Array:
        """The logarithms, in the order of `evidence_gradient`."""
        sizes = np.concatenate([self.noise.process, self.noise.measurement, self.spread])
        return np.concatenate([np.log(np.maximum(sizes, 1e-150)), *(k.log_parameters for k in self.kernels.values())])

    def with_vector(self, vector: Array) -> Hyperparameters:
        parts = self.noise.process, self.noise.measurement, self.spread
        lengths = [*map(len, parts), *(len(k.log_parameters) for k in self.kernels.values())]
        process, measurement, spread, *rest = np.split(vector, np.cumsum(lengths)[:-1])
        kernels = {i: k.with_log_parameters(part) for (i, k), part in zip(self.kernels.items(), rest, strict=True)}
        noise = Noise(np.exp(process), np.exp(measurement))
        return Hyperparameters(noise, np.exp(spread) * (self.spread > 0), kernels, self.loads)

    def bases(self, inducing: Array) -> dict[int, InducingBasis]:
        return {i: InducingBasis(kernel, inducing, JITTER) for i, kernel in self.kernels.items()}

    def prior(self, effects: Effects, inducing: Array, anchor: Anchor | None = None) -> WeightBelief:
        """Parameters and starts are known only by their limits, but for an `anchor`. Offsets have mean zero."""
        std = np.ones(effects.size + len(self.kernels) * len(inducing))
        std[effects.offsets], std[effects.loads] = 0, _LOADS
        std = np.append(std, np.tile(_SLOPES * self.spread, len(effects.conditions)))
        mean = np.zeros(len(std))
        if anchor is not None:
            mean[effects.constants], std[effects.constants] = anchor
        if self.loads is not None:
            mean[effects.loads], std[effects.loads] = self.loads, 0
        return WeightBelief(mean, np.diag(std), np.diag(self.spread))


Prior = Callable[[Hyperparameters], WeightBelief]


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """Independent log-normal priors. They are wide, and matter only where the logs say little.

    There they keep a spread from being estimated as zero, which would understate the uncertainty.
    `width` holds standard deviations of logarithms, in the order of `Hyperparameters.vector`; 0 fixes a value.
    `least` and `most` bound those logarithms.
    """

    centre: Hyperparameters
    width: Array
    least: Array
    most: Array

    @classmethod
    def of(
        cls, model: UncertainPlant, scales: Scales, runs: LoggedRuns, keep: Collection[str], gp: Collection[int] = ()
    ) -> Hyperprior:
        """Centre the priors on what the `model` gives, and else on the `scales`. The states in `gp` get a kernel."""
        steps = np.concatenate([scales.effects.change, scales.reading_change])
        given = np.concatenate([model.noise_std, model.measurement_std])
        kept = np.repeat(["noise_std" in keep, "measurement_std" in keep], [len(scales.noisy), runs.readings.shape[1]])
        free = ~kept & np.append(scales.noisy, np.isfinite(runs.readings).any(axis=0))
        sizes = np.maximum(np.where((given > 0) | ~free, given, 0.03 * steps), QUIETEST * steps)
        spread, spread_width = _spread_prior(model, scales, len(runs.spans), keep, has_gp=bool(gp))
        widths = [3.0 * free, spread_width]

        kernels = {}
        for i in gp:
            default = SquaredExponential(lengthscale=3 * scales.extent, std=0.1 * steps[i])
            kernels[i] = model.kernels[i] or default
            for k in itertools.chain(*kernels[i].terms):
                widths.append(np.array([2.5, *[1.2] * k.lengthscale.size]) * ("kernel" not in keep))
        centre = Hyperparameters(Noise(*np.split(sizes, [len(scales.noisy)])), spread, kernels)
        least, most = centre.vector() - _FURTHEST, centre.vector() + _FURTHEST
        least[: len(steps)] = np.log(QUIETEST * steps)
        most[: len(scales.noisy)] = np.log(scales.loudest)
        return cls(centre, np.concatenate(widths), least, most)

    def tuned(
        self,
        start: Hyperparameters,
        linear: Linearisation,
        prior: Prior,
        inducing: Array,
        *,
        noise: bool = True,
    ) -> tuple[Hyperparameters, float]:
        """Return better hyperparameters for this linearisation, and the gain in log posterior.

        Without `noise`, the noise levels stay.
        """

        def evidence(hyper: Hyperparameters) -> tuple[float, Array]:
            value, parts = evidence_gradient(linear, hyper.noise, hyper.bases(inducing), prior(hyper))
            return value + tilt @ hyper.vector(), np.concatenate(parts) + tilt

        levels = np.repeat(_CAUTION, [len(start.noise.process), len(start.noise.measurement)])
        tilt, scale = np.zeros(len(start.vector())), np.ones(len(start.vector()))
        tilt[: len(levels)] = levels
        # Every row informs the noise levels, so they need much smaller steps than the rest.
        scale[: len(levels)] = min(1, 6 / np.sqrt(len(linear.runs))) * noise
        return self._search(evidence, start, scale, 6 if start.kernels else 15)

    def with_spread_from(self, start: Hyperparameters, gram: Gram, prior: Prior, conditions: int) -> Hyperparameters:
        """Return `start` with the spread that fits all the runs in `gram` best."""
        scale = np.zeros(len(start.vector()))
        levels = len(start.noise.process) + len(start.noise.measurement)
        spread = slice(levels, levels + len(start.spread))
        scale[spread] = 1

        def evidence(hyper: Hyperparameters) -> tuple[float, Array]:
            solution = Solution(gram, prior(hyper))
            gradient = np.zeros(len(scale))
            gradient[spread] = solution.by_log_spread(conditions)
            return solution.log_evidence, gradient

        # The evidence is flat in a spread that is far too small, so a second search comes down from above. Without a
        # GP it would blame the offsets for what the equations miss in every run alike.
        free = scale * self.width > 0
        origins = [start, start.with_vector(start.vector() + _REACH * free)] if start.kernels else [start]
        found = [self._search(evidence, origin, scale, 20)[0] for origin in origins]
        distances = [(each.vector() - self.centre.vector())[free] / self.width[free] for each in found]
        return found[np.argmax([evidence(each)[0] - 0.5 * d @ d for each, d in zip(found, distances, strict=True)])]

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
        highest = np.clip(self.most[free] - origin[free], 0, _REACH)
        bounds = np.column_stack([lowest, highest]) / scale[:, None]
        options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 30, "ftol": 2e-3, "gtol": 0.1, "maxls": 8}
        result = minimize(cost, np.zeros(len(free)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return start.with_vector(moved(result.x)), float(-result.fun)


def _spread_prior(
    model: UncertainPlant, scales: Scales, runs: int, keep: Collection[str], *, has_gp: bool
) -> tuple[Array, Array]:
    """The centre and the width `(size,)` of the prior on how much each effect differs from run to run."""
    effects = scales.effects
    spread, width = np.zeros(effects.size), np.zeros(effects.size)
    varying, given = [effects.drawn.index(name) for name in model.varying], model.offset_std / effects.change
    if runs == 1:
        # One run shows nothing of how runs differ, so the limits and the user's figures stand.
        spread[varying], spread[effects.offsets] = 0.6, given
        return spread, width
    varying += [effects.drawn.index(name) for name in model.loads.names]
    free = scales.noisy & ("offset_std" not in keep)
    spread[varying], width[varying] = 0.1, 1.75
    spread[effects.starts], width[effects.starts] = 0.02, 2.0
    # A GP can hide offsets, by telling runs apart by where they went. If nothing else varies, they are presumed.
    usual = 0.3 if has_gp and not varying else 0.003
    spread[effects.offsets], width[effects.offsets] = np.where((given > 0) | ~free, given, usual), 2.5 * free
    return spread, width
