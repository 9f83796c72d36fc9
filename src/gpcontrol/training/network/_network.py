"""The weights of a ridge law while they are trained."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import ROUNDING

LANES = 16
"""The engine works on this many runs, or columns of weights, at once."""

ROWS = 4
"""The engine works on this many rows of weights at once."""


def padded(count: int, multiple: int) -> int:
    """`count`, rounded up to a `multiple`."""
    return -(-count // multiple) * multiple


@dataclass(frozen=True)
class Network:
    """All layers in one `matrix`, which training changes in place. It is zero outside them.

    It has a row for each unit and then for each output, and a column for each feature, for the constant 1, and for each
    unit. Features and outputs are scaled to about ±1.
    """

    features: int
    units: tuple[int, ...]
    outputs: int
    matrix: Array

    @classmethod
    def empty(cls, features: int, outputs: int, precision: str) -> Network:
        """With two layers that have no units yet."""
        return cls._zeros(features, (0, 0), outputs, precision)

    @classmethod
    def _zeros(cls, features: int, units: tuple[int, ...], outputs: int, precision: str) -> Network:
        shape = sum(units) + padded(outputs, ROWS), padded(features + 1 + sum(units), LANES)
        return cls(features, units, outputs, np.zeros(shape, precision))

    def blocks(self, matrix: Array) -> list[Array]:
        """Views of each layer's part of `matrix`, which is laid out as the weights are. The output comes last."""
        edges = np.cumsum([0, *self.units, self.outputs])
        return [matrix[..., first:last, : self.features + 1 + first] for first, last in itertools.pairwise(edges)]

    @property
    def layers(self) -> list[Array]:
        return self.blocks(self.matrix)

    def copy(self) -> Network:
        return Network(self.features, self.units, self.outputs, self.matrix.copy())

    def grown(self, units: tuple[int, ...], points: Array, rng: np.random.Generator) -> Network:
        """The same function with more units. Each new one has its kink at one of `points` (n, features)."""
        grown = Network._zeros(self.features, units, self.outputs, self.matrix.dtype.name)
        known, kept = np.column_stack([points, np.ones(len(points))]), np.arange(self.features + 1)
        for old, new in zip(self.layers, grown.layers, strict=True):
            new[: len(old), kept] = old
            for row in new[len(old) :]:
                row[:] = rng.normal(size=len(row))
                row /= 3 * np.std(known @ row) + 1e-3
                row[self.features] -= rng.choice(known) @ row
            kept = np.append(kept, known.shape[1] + np.arange(len(old)))
            known = np.hstack([known, _ridge(known @ new.T)])
        return grown

    def __call__(self, points: Array) -> Array:
        """The outputs (n, outputs) at `points` (n, features)."""
        *hidden, output = self.layers
        known = np.column_stack([points, np.ones(len(points))])
        for layer in hidden:
            known = np.hstack([known, _ridge(known @ layer.T)])
        return np.asarray(known @ output.T)


def _ridge(t: Array) -> Array:
    return np.asarray(t + np.sqrt(t * t + ROUNDING))
