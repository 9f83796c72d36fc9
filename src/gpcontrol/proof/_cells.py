"""Sets made of cells: a box that is halved again and again, each time across one axis.

Cells are closed, and both halves share the very same cut, so no point falls between them.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.plant import Signals

MAX_NODES = 8_000_000
"""The most nodes in a tree. A search then needs up to 2 GB."""

MAX_ARGUMENTS = 6
"""The most axes of a tree. The work of a search multiplies with each."""

_UNPROVED, _PROVED = -1, -2
# A double cannot be halved more often than this.
_MOST_CUTS = 2100
_BATCH = 2**16


def halves(low: Array, high: Array, axes: NDArray[Any]) -> tuple[Array, Array]:
    """The cells (n, d) cut across `axes` (n,): 2 n cells, each lower half followed by its upper half."""
    rows = np.arange(len(low))
    cuts = 0.5 * low[rows, axes] + 0.5 * high[rows, axes]
    low, high = np.repeat(low, 2, axis=0), np.repeat(high, 2, axis=0)
    high[2 * rows, axes] = low[2 * rows + 1, axes] = cuts
    return low, high


def shares(low: Array, high: Array, box: Signals) -> Array:
    """The share (n,) of `box` that lies in each cell (n, d)."""
    overlaps = np.minimum(high, box.high) - np.maximum(low, box.low)
    return np.prod(np.maximum(overlaps, 0) / (box.high - box.low), axis=1)


class Tree:
    """The cells of a search, in the arrays that the C reads. Node 0 is `box`.

    A node that was halved has its lower half at `children[node]` and its upper half next. A leaf has 0 there.
    """

    def __init__(self, box: Signals) -> None:
        self.box, self.size = box, 1
        self.children, self.parents, self.axes, self.proved = np.zeros((4, MAX_NODES), np.int32)

    def split(self, nodes: NDArray[np.int32], axes: NDArray[Any]) -> NDArray[np.int32]:
        """Halve these leaves, and return the new ones in the order of `halves`."""
        new = np.arange(self.size, self.size + 2 * len(nodes), dtype=np.int32)
        self.children[nodes], self.axes[nodes], self.parents[new] = new[::2], axes, np.repeat(nodes, 2)
        self.size += len(new)
        return new

    def mark_proved(self, nodes: NDArray[np.int32]) -> None:
        """Also each node above them whose halves are then both proved."""
        while len(nodes):
            self.proved[nodes] = 1
            above = np.unique(self.parents[nodes[nodes > 0]])
            nodes = above[(self.proved[self.children[above]] & self.proved[self.children[above] + 1]) > 0]

    def frozen(self) -> Cells:
        levels, nodes = [], np.zeros(1, np.int32)
        while len(nodes):
            uncut = np.where(self.children[nodes], self.axes[nodes], _UNPROVED)
            levels.append(np.where(self.proved[nodes], _PROVED, uncut))
            nodes = (self.children[nodes[levels[-1] >= 0], None] + [0, 1]).ravel()
        return Cells(self.box, np.concatenate(levels).astype(np.int8))


@dataclass(frozen=True, eq=False)
class Cells:
    """A finished tree. `codes` has its nodes level by level: the axis of a cut, or what is known of a leaf."""

    box: Signals
    codes: NDArray[np.int8]

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """Whether each point (n, d) lies in a proved cell. One on a cut is looked for in the upper half."""
        children = 2 * np.cumsum(self.codes >= 0) - 1
        low, high = (np.tile(side, (len(points), 1)) for side in (self.box.low, self.box.high))
        nodes, rows = np.zeros(len(points), int), np.arange(len(points))
        while len(rows := rows[self.codes[nodes[rows]] >= 0]):
            axes = self.codes[nodes[rows]]
            cuts = 0.5 * low[rows, axes] + 0.5 * high[rows, axes]
            upper = points[rows, axes] >= cuts
            low[rows[upper], axes[upper]], high[rows[~upper], axes[~upper]] = cuts[upper], cuts[~upper]
            nodes[rows] = children[nodes[rows]] + upper
        return np.asarray((self.codes[nodes] == _PROVED) & self.box.contains(points))

    def proved(self) -> tuple[Array, Array]:
        """The lower and upper corners (n, d) of the proved cells."""
        lows, highs = zip(*self._proved_batches(), strict=True)
        return np.concatenate(lows), np.concatenate(highs)

    def share_of(self, box: Signals) -> float:
        """The share of `box` that lies in proved cells."""
        return float(np.concatenate([shares(low, high, box) for low, high in self._proved_batches()]).sum())

    def _proved_batches(self) -> Iterator[tuple[Array, Array]]:
        """Depth first, so that few corners are held at once."""
        children = 2 * np.cumsum(self.codes >= 0, dtype=np.int32) - 1
        waiting = [(np.zeros(1, np.int32), self.box.low[None], self.box.high[None])]
        while waiting:
            nodes, low, high = waiting.pop()
            codes = self.codes[nodes]
            yield low[codes == _PROVED], high[codes == _PROVED]
            cut = codes >= 0
            parts = (children[nodes[cut], None] + [0, 1]).ravel(), *halves(low[cut], high[cut], codes[cut])
            for first in range(0, len(parts[0]), _BATCH):
                waiting.append((parts[0][first:][:_BATCH], parts[1][first:][:_BATCH], parts[2][first:][:_BATCH]))

    def to_json(self) -> dict[str, Any]:
        return {"box": self.box.to_json(), "codes": base64.b64encode(zlib.compress(self.codes.tobytes())).decode()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Cells:
        box = Signals.from_json(content["box"])
        codes = np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(content["codes"]), MAX_NODES), np.int8)
        read, level = 0, 1
        for _ in range(_MOST_CUTS * min(len(box), MAX_ARGUMENTS)):
            read, level = read + level, 2 * int(np.count_nonzero(codes[read : read + level] >= 0))
            if not level:
                break
        if level or read != len(codes) or codes.min() < _PROVED or not codes.max() < len(box) <= MAX_ARGUMENTS:
            raise ValueError("its cells do not form a tree that a search could make")
        return cls(box, codes)
