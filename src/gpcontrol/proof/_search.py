"""Growing the proved set outwards from the invariant sets.

A cell is proved when all its runs keep the limits until they are in such a set, or in cells that were proved before it.
So no proof leans on itself. A cell that fails is halved, the most promising first: those that are large, and from which
simulated runs succeed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.plant import Signals
from gpcontrol.progress import Progress
from gpcontrol.proof._cells import MAX_NODES, Cells, Tree, halves, shares
from gpcontrol.proof._curves import moving_places
from gpcontrol.proof._flow import Flow, InvariantSet
from gpcontrol.proof._invariant_sets import Settling
from gpcontrol.proof._simulated import Simulation

# The search ends when the starts that succeed in simulation and are not proved are this share of those that are.
_GOOD_ENOUGH = 5e-4
# It also ends when this many times the cells have added no more. Simulated runs meet a kinder disturbance than a proof.
_PATIENCE = 3
# The runs simulated from a cell that fails. More waste less work on hopeless cells, and cost more themselves.
_RUNS = 3
# Each round halves the cells that promise at least this share of what the last round asked for.
_LOWERING = 0.7
# A cell beside the starts is only a stepping stone, so its size counts for this much of a start's.
_STEPPING_STONE = 0.1
# The cells followed between two looks at the clock.
_BATCH = 2048


@dataclass(frozen=True)
class _Open:
    """Cells that are not proved. `hope` is the estimated share of each that succeeds, and `axes` where to halve it."""

    nodes: NDArray[np.int32]
    low: Array
    high: Array
    hope: Array
    axes: NDArray[np.int_]

    def __getitem__(self, rows: object) -> "_Open":
        return _Open(*(part[rows] for part in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence["_Open"]) -> "_Open":
        return _Open(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class Search:
    """`finished` says after `run` whether it ended because little was left to gain."""

    def __init__(self, flow: Flow, simulation: Simulation, seen: Settling, invariants: Sequence[InvariantSet]) -> None:
        self._flow, self._simulation, self._steps, self._invariants = flow, simulation, seen.steps, invariants
        self._start, self._rng = flow.teacher.start, np.random.default_rng(0)
        self._tree = Tree(self._visited())
        self._proved_share, self.finished = 0.0, False

    def run(self, in_time: Callable[[], bool], progress: Progress) -> Cells:
        tree, box, least = self._tree, self._tree.box, 1.0
        cells = self._failing(_Open(np.zeros(1, np.int32), box.low[None], box.high[None], np.ones(1), np.zeros(1, int)))
        history = []
        while in_time():
            starts = cells.hope * shares(cells.low, cells.high, self._start)
            history.append((tree.size, self._proved_share))
            earlier = max((share for size, share in history if _PATIENCE * size <= tree.size), default=0.0)
            if not starts.any() or min(starts.sum(), self._proved_share - earlier) < _GOOD_ENOUGH * self._proved_share:
                self.finished = True
                break
            promise = starts + _STEPPING_STONE * cells.hope * shares(cells.low, cells.high, box)
            least = _LOWERING * min(least, promise.max())
            chosen, parts = cells[promise >= least], [cells[promise < least]]
            if tree.size + 2 * len(chosen.nodes) > MAX_NODES:
                break
            nodes = tree.split(chosen.nodes, chosen.axes)
            low, high = halves(chosen.low, chosen.high, chosen.axes)
            new = _Open(nodes, low, high, chosen.hope.repeat(2), chosen.axes.repeat(2))
            # Those near an invariant set come first, so that the others have less far to go.
            new = new[np.argsort(self._distances((low + high) / 2), kind="stable")]
            progress.stage(f"{self._proved_share:.2%} proved; following {len(nodes):,} cells", len(nodes))
            for first in range(0, len(nodes), _BATCH):
                batch = new[first : first + _BATCH]
                parts.append(self._failing(batch) if in_time() else batch)
                progress.advance(len(batch.nodes))
            cells = _Open.joined(parts)
        return tree.frozen()

    def _visited(self) -> Signals:
        """A box around the starts and their runs. Cells outside it would be of no use."""
        teacher, start = self._flow.teacher, self._start
        points, low, high = start.sample(self._rng, 1024), start.low, start.high
        for _ in range(32):
            points = self._simulation.ends(points, 1 + self._steps // 64, disturbed=True)[0]
            low, high = np.minimum(low, points.min(axis=0)), np.maximum(high, points.max(axis=0))
        limits = teacher.signature.arguments
        room = 0.05 * (high - low) * ~np.isin(limits.names, teacher.plant.parameters.names)
        return Signals(limits.names, np.maximum(low - room, limits.low), np.minimum(high + room, limits.high))

    def _distances(self, points: Array) -> Array:
        """From `points` (n, n_args) to the nearest invariant set, in widths of the box."""
        signature = self._flow.teacher.signature
        moving, p = moving_places(signature), signature.blocks(points).parameters
        offsets = [(points[:, moving] - each.centre(p)) / self._tree.box.radius[moving] for each in self._invariants]
        return np.linalg.norm(offsets, axis=2).min(axis=0)

    def _failing(self, cells: _Open) -> _Open:
        """Try to prove the cells. Returns those that remain, with what was learnt of them."""
        teacher, tree = self._flow.teacher, self._tree
        blame = self._flow.follow(tree, self._invariants, 2 * self._steps, cells.nodes, cells.low, cells.high)
        proved = tree.proved[cells.nodes] > 0
        self._proved_share += shares(cells.low[proved], cells.high[proved], self._start).sum()
        cells, blame = cells[~proved], blame[~proved]
        if proved.all():
            return cells
        widths = cells.high - cells.low
        starts = (cells.low + widths * self._rng.random((_RUNS, *widths.shape))).reshape(-1, widths.shape[1])
        ends, kept = self._simulation.ends(starts, self._steps, disturbed=bool(teacher.disturbance.any()))
        succeeded = (kept & (self._distances(ends) < 0.25)).reshape(_RUNS, -1).sum(axis=0)
        axes = np.argmax(blame + 1e-12 * widths / tree.box.radius, axis=1)
        return _Open(cells.nodes, cells.low, cells.high, (cells.hope + succeeded) / (1 + _RUNS), axes)
