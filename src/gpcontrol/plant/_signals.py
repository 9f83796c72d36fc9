"""Named signals with limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error

MAX_WIDTH = 1e15

Limits = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Signals:
    """Named signals with their limits, such as `plant.states`. `len` gives their number.

    Attributes:
        names: The names, in order.
        low: The lower limits, `(n,)`.
        high: The upper limits, `(n,)`.
    """

    names: tuple[str, ...]
    low: Array
    high: Array

    @classmethod
    def parse(cls, what: str, limits: Limits) -> Signals:
        """From `{name: (low, high)}`."""
        if not isinstance(limits, Mapping):
            raise Error(f'{what} must map each name to its limits, such as {{"angle": (-1, 1)}}, not {limits!r}.')
        bounds = np.empty((2, len(limits)))
        for i, (name, pair) in enumerate(limits.items()):
            if not isinstance(name, str) or not name.strip():
                raise Error(f"The names of {what} must be text, not {name!r}.")
            values = arrays.floats(f"The limits of {name!r}", pair)
            if values.shape != (2,) or np.isnan(values).any():
                raise Error(f"The limits of {name!r} must be two numbers (low, high), not {pair!r}.")
            if not values[0] < values[1]:
                raise Error(f"The limits of {name!r} are {pair!r}, but the lower must come first and be smaller.")
            if not values[1] / 2 - values[0] / 2 <= MAX_WIDTH / 2:
                raise Error(
                    f"The limits of {name!r}, {pair!r}, are too wide to sample: they may span at most {MAX_WIDTH:g}. "
                    "Give the range in which the plant operates."
                )
            bounds[:, i] = values
        bounds.flags.writeable = False
        return cls(tuple(limits), bounds[0], bounds[1])

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: Signals) -> Signals:
        return Signals(self.names + other.names, np.append(self.low, other.low), np.append(self.high, other.high))

    @property
    def centre(self) -> Array:
        """The middle of each signal's limits, `(n,)`."""
        return (self.low + self.high) / 2

    @property
    def radius(self) -> Array:
        """The half-range of each signal, `(n,)`: half the distance between its limits."""
        return (self.high - self.low) / 2

    def index(self, name: str) -> int:
        """Find a signal's position.

        Args:
            name: The signal's name.

        Returns:
            Its index in `names`, which is also its column in every array of these signals.
        """
        if name not in self.names:
            raise Error(f"{name!r} is not one of {list(self.names)}.")
        return self.names.index(name)

    def only(self, names: Sequence[str]) -> Signals:
        """Select some of the signals.

        Args:
            names: Their names, in the order wanted.

        Returns:
            Those signals with their limits.
        """
        names = [names] if isinstance(names, str) else names
        columns = [self.index(name) for name in names]
        return Signals(tuple(names), self.low[columns], self.high[columns])

    def contains(self, points: Array) -> Any:
        """Test points against the limits.

        Args:
            points: An array `(..., n)`, or values by name.

        Returns:
            For each point, whether it is within all limits.
        """
        points = np.atleast_1d(arrays.by_name("The points", points, self.names))
        if points.shape[-1] != len(self):
            raise Error(f"A point has one number for each of {list(self.names)}, but the shape is {points.shape}.")
        return np.all((points >= self.low) & (points <= self.high), axis=-1)

    def sample(self, rng: np.random.Generator | int, count: int) -> Array:
        """Draw independent points, uniformly within the limits.

        Args:
            rng: A NumPy random generator, or a seed.
            count: How many points to draw.

        Returns:
            The points, `(count, n)`.
        """
        shape = arrays.count("count", count, least=0), len(self)
        return self.low + (self.high - self.low) * np.random.default_rng(rng).random(shape)

    def within(self, what: str, limits: Limits) -> Signals:
        """This box with narrower limits for the signals named."""
        inner = Signals.parse(what, limits)
        for name, low, high in zip(inner.names, inner.low, inner.high, strict=True):
            i = self.index(name)
            if low < self.low[i] or high > self.high[i]:
                raise Error(f"{what} for {name!r} must lie within its limits ({self.low[i]:g}, {self.high[i]:g}).")
        return Signals.parse(what, self.limits | inner.limits)

    def describe(self, point: Array) -> str:
        """One point, as `name = value` pairs."""
        return ", ".join(f"{name} = {value:.5g}" for name, value in zip(self.names, point, strict=True))

    def locate(self, points: Array) -> str:
        """Where points (k, n) are, in words: the box that holds them all, and a typical one."""
        if len(points) == 1:
            return f"at {self.describe(points[0])}"
        spans = zip(self.names, points.min(axis=0), points.max(axis=0), strict=True)
        extent = ", ".join(f"{name} in [{low:.4g}, {high:.4g}]" for name, low, high in spans)
        typical = points[np.argmin(np.sum(((points - np.median(points, axis=0)) / self.radius) ** 2, axis=1))]
        return f"at {len(points)} states with {extent}, such as {self.describe(typical)}"

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The limits as a dict `{name: (low, high)}`."""
        return {name: (float(a), float(b)) for name, a, b in zip(self.names, self.low, self.high, strict=True)}

    def to_json(self) -> list[list[Any]]:
        return [[name, *pair] for name, pair in self.limits.items()]

    @classmethod
    def from_json(cls, rows: list[list[Any]]) -> Signals:
        return cls.parse("signals", {name: pair for name, *pair in rows})


def scaled(box: Signals, values: Any) -> Any:
    """Values (..., n), or a CasADi column, in half-ranges from the middle of `box`."""
    return (values - box.centre) / box.radius if len(box) else values


def physical(box: Signals, values: Any) -> Any:
    """The inverse of `scaled`."""
    return box.centre + box.radius * values if len(box) else values
