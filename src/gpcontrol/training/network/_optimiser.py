"""Steps of descent: Adam, in the axes along which each layer's gradients are uncorrelated.

This is SOAP (Vyas et al., arXiv 2409.11321). A small network's units are strongly correlated, which plain Adam cannot
see. Its layers are so small that turning into those axes costs little beside the gradient.
"""

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._settings import NetworkSettings


class Optimiser:
    """Takes `steps` steps on `network`, in place. Their size rises to `rate` and falls to nothing."""

    def __init__(self, network: Network, steps: int, rate: float, settings: NetworkSettings) -> None:
        self._network, self._steps, self._rate, self._warm_up = network, steps, rate, settings.warm_up
        self._layers = [_Layer(weights, settings) for weights in network.layers]
        self._taken, self._usual = 0, np.inf

    def step(self, gradient: Array) -> None:
        """`gradient` is laid out as the network's matrix. One that is far longer than usual is shortened."""
        blocks = self._network.blocks(gradient)
        length = float(np.sqrt(sum(np.vdot(block, block) for block in blocks)))
        if not 0 < length < np.inf:
            return
        allowed = min(length, 2 * self._usual)
        self._usual = allowed if not self._taken else 0.95 * self._usual + 0.05 * allowed
        self._taken += 1
        rate = self._rate * min(self._taken / self._warm_up, 1) * max(1 - self._taken / self._steps, 0)
        for layer, block in zip(self._layers, blocks, strict=True):
            layer.step(block * (allowed / length), rate, self._taken)


class _Layer:
    def __init__(self, weights: Array, settings: NetworkSettings) -> None:
        self.weights = weights
        self.momentum, self.memory, self.steps_per_turn = settings.momentum, settings.memory, settings.steps_per_turn
        self.mean, self.square = np.zeros_like(weights), np.zeros_like(weights)
        self.row_moments, self.column_moments = (np.zeros((size, size), weights.dtype) for size in weights.shape)
        self.rows, self.columns = (np.eye(size, dtype=weights.dtype) for size in weights.shape)

    def step(self, gradient: Array, rate: float, count: int) -> None:
        self.row_moments += gradient @ gradient.T
        self.column_moments += gradient.T @ gradient
        if count % self.steps_per_turn == 0 or count in (2, 4, 8, 16):
            self._turn()
        turned = self.rows.T @ gradient @ self.columns
        self.mean += (1 - self.momentum) * (turned - self.mean)
        self.square += (1 - self.memory) * (turned * turned - self.square)
        unbiased = rate * (1 - self.memory**count) ** 0.5 / (1 - self.momentum**count)
        self.weights -= self.rows @ (unbiased * self.mean / (np.sqrt(self.square) + 1e-9)) @ self.columns.T

    def _turn(self) -> None:
        """Find the axes again, and carry the averages over to them."""
        rows, columns = (np.linalg.eigh(moments)[1] for moments in (self.row_moments, self.column_moments))
        left, right = rows.T @ self.rows, self.columns.T @ columns
        self.mean, self.square = left @ self.mean @ right, left**2 @ self.square @ right**2
        self.rows, self.columns = rows, columns
        self.row_moments *= self.memory**self.steps_per_turn
        self.column_moments *= self.memory**self.steps_per_turn
