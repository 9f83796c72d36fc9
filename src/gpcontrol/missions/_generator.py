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
    """A function that draws missions, as `steps`, `smooth` and `recorded` return it.

    `a | b` is a generator that draws the names of both, independently. One of the two may be a function `(rng, n)` of
    your own.

    Attributes:
        plant: The plant whose parameters move.
    """

    plant: Plant
    function: Function

    def __call__(self, rng: np.random.Generator | int, n: int) -> dict[str, Array]:
        """Draw missions.

        Args:
            rng: A NumPy random generator, or a seed.
            n: How many missions to draw.

        Returns:
            A dict by name, with an array `(n, steps)` for what moves, and an array `(n,)` for a start or a constant.
        """
        return dict(self.function(np.random.default_rng(rng), arrays.count("n", n, least=0)))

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
        """Start some states near the first value of a parameter, as a vehicle starts near its path.

        Args:
            pairs: For each such state, the parameter that it starts near, as `{state: parameter}`.
            within: The largest distance, in the state's units: one number, or a dict by state. The start is uniform
                over what lies within that distance and within the state's limits.

        Returns:
            A generator that also draws those starts.

        Examples:
            >>> paths = gpc.missions.smooth(tracking, "target", steps=100, speed=0.05)
            >>> list(paths.starting_near({"level": "target"}, within=0.1)(np.random.default_rng(0), 3))
            ['target', 'level']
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
