"""The numbers that are constant within a run: parameters, unlogged starting states and offsets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.plant import Plant


@dataclass(frozen=True, eq=False)
class Effects:
    """The layout of a run's effects: one vector, scaled so that a parameter's limits are -1 and 1.

    Attributes:
        plant: Whose effects they are.
        drawn: The names of the fitted parameters, which come first.
        hidden: The indices of the unlogged states, whose starting values come next.
        change: `(n,)`, a typical step of each state: the unit of the offsets, which come last.
        conditions: For each given parameter that the effects follow, its mean and standard deviation over the runs.
        added: How many of the last `drawn` are loads on inputs and states. The equations hold for any value of those,
            so the logs may put them beyond their ranges.
    """

    plant: Plant
    drawn: tuple[str, ...]
    hidden: NDArray[np.intp]
    change: Array
    conditions: dict[str, tuple[float, float]]
    added: int = 0

    @cached_property
    def columns(self) -> NDArray[np.intp]:
        """Where the fitted parameters are among the plant's."""
        return np.array([self.plant.parameters.names.index(name) for name in self.drawn], dtype=np.intp)

    @property
    def parameters(self) -> slice:
        return slice(0, len(self.drawn))

    @property
    def bounded(self) -> slice:
        """The parameters that must keep to their limits."""
        return slice(0, len(self.drawn) - self.added)

    @property
    def loads(self) -> slice:
        """The parameters that are `added`."""
        return slice(self.bounded.stop, len(self.drawn))

    @property
    def starts(self) -> slice:
        return slice(len(self.drawn), len(self.drawn) + len(self.hidden))

    @property
    def constants(self) -> slice:
        """The parameters and the starts."""
        return slice(0, self.starts.stop)

    @property
    def offsets(self) -> slice:
        return slice(self.starts.stop, self.size)

    @property
    def size(self) -> int:
        return self.starts.stop + len(self.change)

    @cached_property
    def centre(self) -> Array:
        """`(size,)`, what an effect of 0 stands for."""
        plant = self.plant
        return np.concatenate(
            [plant.parameters.centre[self.columns], plant.states.centre[self.hidden], 0 * self.change]
        )

    @cached_property
    def unit(self) -> Array:
        """`(size,)`, what an effect of 1 adds to that."""
        plant = self.plant
        return np.concatenate([plant.parameters.radius[self.columns], plant.states.radius[self.hidden], self.change])

    def physical(self, effects: Array) -> Array:
        """Effects `(..., size)` in the plant's units."""
        return self.centre + self.unit * effects

    def standardised(self, parameters: Array) -> Array:
        """The conditions `(runs, k)` among all the plant's `parameters` `(runs, n_parameters)`, with unit variance."""
        columns = [self.plant.parameters.index(name) for name in self.conditions]
        mean, std = np.reshape(list(self.conditions.values()), (-1, 2)).T
        return (parameters[:, columns] - mean) / std

    def are_stable(self, effects: Array) -> NDArray[np.bool_]:
        """Whether the plant's equations, which must be linear, are stable under each of the effects `(count, size)`."""
        plant, count = self.plant, len(effects)
        parameters = np.tile(plant.parameters.centre, (count, 1))
        parameters[:, self.columns] = self.physical(effects)[:, self.parameters]
        transition = plant.linearise(plant.states.centre, plant.inputs.centre, parameters)[0]
        return np.abs(np.linalg.eigvals(transition)).max(axis=1) <= 1

    def limited(self, effects: Array) -> Array:
        """Effects `(..., size)` with the parameters moved into their limits."""
        limited = effects.copy()
        limited[..., self.bounded] = np.clip(effects[..., self.bounded], -1, 1)
        return limited


def split(theta: Array, size: int, conditions: Array) -> tuple[Array, Array]:
    """The mean effects under `conditions` `(..., k)`, and the GP's weights.

    `theta` `(..., width)` is all that runs share: `size` effects, the weights, then `size` slopes for each condition.
    """
    count = conditions.shape[-1]
    effects, weights, slopes = np.split(theta, [size, theta.shape[-1] - count * size], axis=-1)
    return effects + np.sum(conditions[..., None] * slopes.reshape(*theta.shape[:-1], count, size), axis=-2), weights
