"""Past values of signals, kept as further states of a plant.

A plant that is fitted with lags has the user's states first. After them come the past values, newest first, named like
`level[-1]`. Each step moves them along by one, exactly.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.plant._plant import Plant

Lags = Mapping[str, int]
"""How many past values of each state or input are kept."""


class Past(NamedTuple):
    """The value of `signal`, `age` steps ago."""

    signal: str
    age: int

    @property
    def name(self) -> str:
        return f"{self.signal}[-{self.age}]" if self.age else self.signal


def pasts(lags: Lags) -> list[Past]:
    """What the further states hold, in their order."""
    return [Past(signal, age) for signal, count in lags.items() for age in range(1, count + 1)]


def at_rest(plant: Plant, x: Array, u: Array) -> Array:
    """All states `(..., n)` of a `plant` whose own states have stayed at `x` under the input `u`."""
    names = (*plant.states.names[: x.shape[-1]], *plant.inputs.names)
    present = np.concatenate([x, np.broadcast_to(u, (*x.shape[:-1], u.shape[-1]))], axis=-1)
    return np.concatenate([x, present[..., [names.index(past.signal) for past in pasts(plant.lags)]]], axis=-1)
