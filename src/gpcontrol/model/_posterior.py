"""What a fit has learnt, as a law to draw each rollout's world from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import InducingBasis
from gpcontrol.model._effects import Effects, split
from gpcontrol.model._model import UncertainPlant, Worlds

KEEPABLE = ("kernel", "noise_std", "measurement_std", "offset_std")
MOST_INDUCING = 256
_REDRAWS = 1000
# The logs rule out a held value that is more standard deviations than this from the fitted one, so it describes a
# changed plant. The rest of the model follows it no further, or it would undo the change that the user asks about.
_PLAUSIBLE = 4.0


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that shape the model."""

    residual: bool = True
    inducing: int = 64
    keep: tuple[str, ...] = ()


class Constant(NamedTuple):
    """A fitted value: its mean over runs, the standard error of that, and its standard deviation from run to run."""

    value: float
    std: float
    spread: float


@dataclass(frozen=True, eq=False)
class FittedPosterior:
    """The joint law of parameters, unlogged starts, offsets and the GP after a fit.

    Attributes:
        origin: The model before the fit, which a backtest fits again.
        bases: The GP of each state that has one.
        mean, factor: What all runs share (see `split`) is `mean + factor @ z` for standard normal `z`.
        spread: A new run's effects deviate from that by `spread @ t`, for independent Student-t variables `t`.
        runs: The digests of the logs.
        visited: `(2, n + m)`, the least and greatest states and inputs in them.
        settled: Whether the iteration converged.
    """

    origin: UncertainPlant
    settings: Settings
    effects: Effects
    bases: dict[int, InducingBasis]
    mean: Array
    factor: Array
    spread: Array
    runs: tuple[str, ...]
    visited: Array
    settled: bool

    @property
    def constants(self) -> dict[str, Constant]:
        """The fitted parameters, by name."""
        return dict(zip(self.effects.drawn, self._summary()[self.effects.parameters], strict=True))

    @property
    def starts(self) -> dict[str, Constant]:
        """Where the unlogged states started, by name."""
        names = [self.effects.plant.states.names[i] for i in self.effects.hidden]
        return dict(zip(names, self._summary()[self.effects.starts], strict=True))

    def _summary(self) -> list[Constant]:
        effects = self.effects
        std, spread = (
            effects.unit * np.linalg.norm(part[: effects.size], axis=1) for part in (self.factor, self.spread)
        )
        return [
            Constant(*row)
            for row in np.column_stack([effects.physical(self.mean[: effects.size]), std, spread]).tolist()
        ]

    def draw(self, rng: np.random.Generator, count: int, model: UncertainPlant, given: Mapping[str, float]) -> Worlds:
        """See `UncertainPlant.draw`. `model` adds its uncertain start and its sensor offsets."""
        effects, n = self.effects, len(model.kernels)
        if missing := [name for name in effects.conditions if name not in given]:
            raise Error(f"How a run behaves follows {missing}, so a draw needs their values.")
        parameters = np.array([[given.get(name, np.nan) for name in effects.plant.parameters.names]])
        held = {
            i: (given[name] - effects.centre[i]) / effects.unit[i]
            for i, name in enumerate(effects.drawn)
            if name in given
        }
        own, weights = self._within_limits(rng, count, effects.standardised(parameters), held)
        physical = effects.physical(own)
        start, sensor_offset = (
            std * rng.standard_normal((count, len(std))) for std in (model.start_std, model.sensor_offset_std)
        )
        start[:, effects.hidden] += (effects.unit * (own - self.mean[: effects.size]))[:, effects.starts]
        values = np.zeros((count, n, 0 if model.inducing is None else len(model.inducing)))
        for k, (i, basis) in enumerate(self.bases.items()):
            values[:, i] = weights[:, k * len(basis.points) : (k + 1) * len(basis.points)] @ basis.factor.T
        return Worlds(physical[:, effects.parameters], physical[:, effects.offsets], sensor_offset, start, values)

    def _within_limits(
        self, rng: np.random.Generator, count: int, conditions: Array, held: dict[int, float]
    ) -> tuple[Array, Array]:
        """Draw effects and weights again until the parameters are within their limits, which keeps the correlations."""
        size, kept = self.effects.size, []
        free = [i for i in range(len(self.effects.drawn)) if i not in held]
        # A spread estimated from few runs is itself uncertain. From one run, it is not estimated.
        freedom = max(1, len(self.runs) - 1 - conditions.size) if len(self.runs) > 1 else 1000
        for _ in range(_REDRAWS):
            theta = self.mean + rng.standard_normal((max(count, 16), len(self.mean))) @ self.factor.T
            own, weights = split(theta, size, conditions)
            own += rng.standard_t(freedom, own.shape) @ self.spread.T
            drawn = np.hstack([own, weights])
            if held:
                drawn = self._holding(drawn, conditions, held)
            kept.append(drawn[np.all(np.abs(drawn[:, free]) <= 1, axis=1)])
            if sum(map(len, kept)) >= count:
                drawn = np.vstack(kept)[:count]
                return drawn[:, :size], drawn[:, size:]
        raise Error(
            f"Hardly any draw has all of {list(self.effects.drawn)} within their limits: the logs push them outside, "
            "cannot tell them apart, or were made under other conditions. Widen the limits, or fit fewer parameters."
        )

    def _holding(self, drawn: Array, conditions: Array, held: dict[int, float]) -> Array:
        """Condition draws `(count, effects + weights)` on the `held` effects, by Matheron's rule.

        Each draw moves by its regression on the held effects. That is exact for constants that all runs share, and
        treats the Student-t deviations of varying ones as normal.
        """
        size, columns, values = self.effects.size, list(held), np.array(list(held.values()))
        mean = np.concatenate(split(self.mean, size, conditions[0]))[columns]
        shared = np.hstack(split(self.factor.T, size, conditions))
        loadings = np.vstack([shared, np.pad(self.spread.T, ((0, 0), (0, shared.shape[1] - size)))])
        regression = np.linalg.lstsq(loadings[:, columns], loadings)[0]
        reach = _PLAUSIBLE * np.linalg.norm(loadings[:, columns], axis=0)
        drawn = drawn + (np.clip(values, mean - reach, mean + reach) - drawn[:, columns]) @ regression
        drawn[:, columns] = values
        return drawn
