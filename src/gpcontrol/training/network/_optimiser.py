"""Steps of descent: Adam, in the axes along which each layer's gradients are uncorrelated.

This is SOAP (Vyas et al., arXiv 2409.11321). A small network's units are strongly correlated, which plain Adam cannot
see. Its layers are so small that turning into those axes costs little beside the gradient. The engine takes the steps,
and between stretches of them the axes are found again here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.training.network._network import LANES, ROWS, Network, padded
from gpcontrol.training.network._settings import NetworkSettings

DECLARATIONS = """
typedef struct { int height, width; real *rows, *columns, *back, *mean, *square, *turned, *spare; } layer;
typedef struct { layer layers[3]; const real *rates; real momentum, memory, usual; int taken; } optimiser;
"""


class Optimiser:
    """For `steps` steps on `network`, in place. Their size rises to `rate` and falls to nothing.

    A gradient that is far longer than usual is shortened. `state` is what the C of the engine's `library` works on.
    """

    def __init__(
        self, library: native.Library, network: Network, steps: int, rate: float, settings: NetworkSettings
    ) -> None:
        self.network, self._settings, self._tried = network, settings, 0
        count = np.arange(1, steps + 1)
        unbiased = np.sqrt(1 - settings.memory**count) / (1 - settings.momentum**count)
        rates = rate * np.minimum(count / settings.warm_up, 1) * (1 - count / steps) * unbiased
        self._rates = rates.astype(network.matrix.dtype)
        self._layers = [_Layer(weights) for weights in network.layers]
        layers = [layer.in_c(library) for layer in self._layers]
        self.state = library.ffi.new(
            "optimiser *", [layers, library.pointer(self._rates), settings.momentum, settings.memory]
        )

    def stretches(self, steps: int) -> Iterator[slice]:
        """The next `steps`, cut where the axes are to be found again. That is often at first, as they are unknown."""
        first = 0
        while first < steps:
            count = min(max(self._tried, 2), self._settings.steps_per_turn, steps - first)
            yield slice(first, first + count)
            first, self._tried = first + count, self._tried + count

    def turn(self, gradients: Array) -> None:
        """Take in the `gradients` (steps, ...) of a stretch, each of which is laid out as the network's matrix."""
        for layer, blocks in zip(self._layers, self.network.blocks(gradients), strict=True):
            layer.turn(blocks, self._settings.memory ** len(gradients))


class _Layer:
    """The axes of its `rows` and `columns`, and Adam's averages in them. All are padded with zeros, as the C needs."""

    def __init__(self, weights: Array) -> None:
        self._shape = height, width = padded(len(weights), ROWS), padded(weights.shape[1], LANES)
        shapes = [(height, height), *[(width, width)] * 2, *[(height, width)] * 4]
        self._arrays = [native.aligned_zeros(np.prod(shape), weights.dtype).reshape(shape) for shape in shapes]
        self._moments = [np.zeros((size, size), weights.dtype) for size in weights.shape]
        self._use(*(np.eye(size, dtype=weights.dtype) for size in weights.shape))

    def in_c(self, library: native.Library) -> list[Any]:
        return [*self._shape, *map(library.pointer, self._arrays)]

    def turn(self, gradients: Array, fading: float) -> None:
        """Find the axes again, and carry the averages over to them."""
        _, height, width = gradients.shape
        by_rows, by_columns = gradients.transpose(1, 0, 2).reshape(height, -1), gradients.reshape(-1, width).T
        for moments, samples in zip(self._moments, (by_rows, by_columns), strict=True):
            moments *= fading
            moments += samples @ samples.T
        rows, columns = (np.linalg.eigh(moments)[1] for moments in self._moments)
        left, right = rows.T @ self._rows, self._columns.T @ columns
        mean, square = (average[:height, :width] for average in self._arrays[3:5])
        mean[:], square[:] = left @ mean @ right, left**2 @ square @ right**2
        self._use(rows, columns)

    def _use(self, rows: Array, columns: Array) -> None:
        self._rows, self._columns = rows, columns
        for room, axes in zip(self._arrays, (rows, columns, columns.T), strict=False):
            room[: len(axes), : len(axes)] = axes
