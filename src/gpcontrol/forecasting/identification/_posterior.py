"""What a fit has learnt, as a law to draw each rollout's world from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._model import UncertainPlant, Worlds
from gpcontrol.forecasting.identification._effects import Effects
from gpcontrol.gp import InducingBasis

KEEPABLE = ("kernel", "noise_std", "measurement_std", "offset_std")
MOST_INDUCING = 256
_REDRAWS = 1000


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
        mean, factor: What all runs share, effects and then GP weights, is `mean + factor @ z` for standard normal `z`.
        spread: A new run's effects deviate from that by `spread @ t`, for independent Student-t variables `t`.
        runs: The digests of the logs.
        steps: Their total length.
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
    steps: int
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

    def draw(self, rng: np.random.Generator, count: int, model: UncertainPlant) -> Worlds:
        """Draw worlds whose parameters lie within their limits. `model` adds its uncertain start and sensor offsets."""
        effects, n = self.effects, len(model.kernels)
        normal, deviation = self._accepted(rng, count)
        theta = self.mean + normal @ self.factor.T
        own = theta[:, : effects.size] + deviation
        physical = effects.physical(own)
        start, sensor_offset = (
            std * rng.standard_normal((count, n)) for std in (model.start_std, model.sensor_offset_std)
        )
        start[:, effects.hidden] += (effects.unit * (own - self.mean[: effects.size]))[:, effects.starts]
        values = np.zeros((count, n, 0 if model.inducing is None else len(model.inducing)))
        for k, (i, basis) in enumerate(self.bases.items()):
            first = effects.size + k * len(basis.points)
            values[:, i] = theta[:, first : first + len(basis.points)] @ basis.factor.T
        return Worlds(physical[:, effects.parameters], physical[:, effects.offsets], sensor_offset, start, values)

    def _accepted(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw `z` and the run's deviation again until the parameters are inside, which keeps their correlations."""
        limited = self.effects.parameters
        normal, deviation = np.empty((0, len(self.mean))), np.empty((0, self.effects.size))
        for _ in range(_REDRAWS):
            z = rng.standard_normal((max(count, 64), len(self.mean)))
            shape = (len(z), self.effects.size)
            # A spread estimated from few runs is itself uncertain. From one run, it is not estimated.
            t = rng.standard_t(len(self.runs) - 1, shape) if len(self.runs) > 1 else rng.standard_normal(shape)
            own = t @ self.spread.T
            inside = np.all(np.abs(self.mean[limited] + z @ self.factor[limited].T + own[:, limited]) <= 1, axis=1)
            normal, deviation = np.vstack([normal, z[inside]]), np.vstack([deviation, own[inside]])
            if len(normal) >= count:
                return normal[:count], deviation[:count]
        raise Error(
            f"Hardly any draw has all of {list(self.effects.drawn)} within their limits: the logs either push them "
            "outside or cannot tell them apart. Widen the limits, or fit fewer parameters."
        )
