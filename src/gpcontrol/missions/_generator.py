"""A function that draws missions, in a form that combines with others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant import Plant

Function = Callable[[np.random.Generator, int], Mapping[str, Any]]


@dataclass(frozen=True)
class MissionGenerator:
    """`generator(rng, n)` draws n missions of `plant`: an array (n, steps) or (n,) for each name.

    `a | b` draws the names of both, independently. One of the two may be any such function.
    """

    plant: Plant
    function: Function

    def __call__(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return dict(self.function(rng, n))

    def __or__(self, other: Function) -> MissionGenerator:
        if not callable(other):
            raise Error(f"Missions combine with another function of (rng, n), not with {other!r}.")

        def both(rng: np.random.Generator, n: int) -> dict[str, Array]:
            first, second = self(rng, n), dict(other(rng, n))
            if shared := sorted(first.keys() & second.keys()):
                raise Error(f"Both sides of | draw {shared}. Each name needs one source.")
            return first | second

        return MissionGenerator(self.plant, both)

    __ror__ = __or__

    def starting_near(self, pairs: Mapping[str, str], *, within: float | Mapping[str, float]) -> MissionGenerator:
        """These missions, with each state of `{state: parameter}` starting near that parameter's first value.

        The start is uniform over what lies `within` that distance and within the state's limits. The distance is one
        number, or one for each state by name.
        """
        if not isinstance(pairs, Mapping) or not pairs:
            raise Error(f'starting_near takes {{state: parameter}}, such as {{"x": "x_ref"}}, not {pairs!r}.')
        states = self.plant.states.only(list(pairs))
        distances = arrays.magnitudes("within", within, states.names)

        def started(rng: np.random.Generator, n: int) -> dict[str, Array]:
            drawn = self(rng, n)
            for state, low, high, distance in zip(states.names, states.low, states.high, distances, strict=True):
                if pairs[state] not in drawn or state in drawn:
                    raise Error(
                        f"For {state!r} to start near {pairs[state]!r}, these missions must draw the second and not "
                        f"the first. They draw {list(drawn)}."
                    )
                first = np.reshape(drawn[pairs[state]], (n, -1))[:, 0]
                drawn[state] = rng.uniform(*np.clip([first - distance, first + distance], low, high))
            return drawn

        return MissionGenerator(self.plant, started)
