"""Choosing the starts that closed-loop training runs from.

Failures are rare, so uniform starts alone would show few. But simulation is cheap and needs no solve: it finds the
*hard* starts, whose runs nearly break a limit, just break one, or do not arrive. A run that breaks a limit by far most
likely began where nothing could save it, and is left out unless the teacher is known to be feasible there.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._engine import Engine
from gpcontrol.training.network._limits import Limits
from gpcontrol.training.network._mistakes import sure_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.trials import Starts, TrialSetup

# In margins past a limit: runs beyond the first are hard, and those beyond the second are presumed hopeless.
_CLOSE, _HOPELESS = -0.5, 1.5
# How many new starts a search simulates, how many of them it follows to the end, and how many hard ones it remembers.
_SEARCHED, _FOLLOWED, _REMEMBERED = 5000, 256, 3000
# About one standard error of the survey's feasible share, over the root of the share that is infeasible.
_SHARE_ERROR = 0.025
# The weight on missing the goal, for a run that was seen to stall.
_URGENCY = 0.3


@dataclass(frozen=True)
class Task:
    """What the law is trained to do.

    Attributes:
        feasible, failed: Arguments (n, n_args) where the teacher is feasible, and those of them whose run once failed.
        feasible_share: Of the starts that the teacher draws.
        window, patience: The steps of a run that training differentiates, and those within which a run should arrive.
    """

    bench: TrialSetup
    limits: Limits
    engine: Engine
    feasible: Array
    failed: Array
    feasible_share: float
    window: int
    patience: int

    @property
    def law(self) -> AbstractTeacher:
        return self.bench.teacher

    def starts(self, arguments: Array, rng: np.random.Generator) -> Array:
        """The engine's rows for these arguments."""
        rows = self.engine.world.starts(arguments, rng)
        return np.asarray(np.pad(rows, ((0, 0), (0, 1))), self.engine.precision)

    def draw(self, count: int, rng: np.random.Generator) -> Starts:
        """Those of `count` new starts that are within the limits."""
        starts = self.bench.draw(rng, count)
        return starts[self.limits.admits(*self.law.signature.split(starts.arguments)[:2])]


class Curriculum:
    """A batch is half ordinary starts, a quarter that were hard lately, and a quarter that are hard at present."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self._task, self._rng = task, rng
        self._feasible, self._failed = (task.starts(arguments, rng) for arguments in (task.feasible, task.failed))
        self._ordinary = self._lately = self._hard = self._mistaken = self._feasible[:0]

    def batch(self, count: int) -> Array:
        shares = (self._ordinary, count // 2), (self._lately, count // 4), (self._hard, count // 4)
        return np.vstack([rows[self._rng.integers(len(rows), size=size)] for rows, size in shares])

    def mistakes(self, count: int) -> Array:
        """Starts from which the network lately broke a limit at once and needlessly: `count` of them, or none."""
        rows = self._mistaken
        return rows[self._rng.integers(len(rows), size=count)] if len(rows) else rows

    def search(self, network: Network) -> None:
        """Sort new starts, and the remembered ones, by how the network does on them."""
        task, rng = self._task, self._rng
        new = task.starts(task.draw(_SEARCHED, rng).arguments, rng)
        known = np.vstack([self._failed, self._feasible[rng.integers(len(self._feasible), size=_FOLLOWED)]])
        of_new, of_known, of_lately = (
            task.engine.simulate(network, rows, task.window).excess for rows in (new, known, self._lately)
        )
        # The teacher is feasible on a known share of the starts, so a network that keeps fewer is at fault.
        surely_feasible = int((task.feasible_share - _SHARE_ERROR * np.sqrt(1 - task.feasible_share)) * _SEARCHED)
        hopeless = (
            max(_HOPELESS, np.sort(of_new)[np.clip(surely_feasible, 0, len(new) - 1)] + 1e-3) if len(new) else _HOPELESS
        )
        slow, failing = self._later(network, np.vstack([known, new[of_new < 0][:_FOLLOWED]]))
        found = np.vstack([new[(of_new > _CLOSE) & (of_new < hopeless)], failing])
        still = self._lately[(of_lately > _CLOSE) & (of_lately < hopeless)]
        self._ordinary = np.vstack([new[of_new < hopeless], known, slow])
        filler = self._ordinary[rng.integers(len(self._ordinary), size=16)]
        self._hard = np.vstack([found, still, known[of_known > _CLOSE], filler])
        mistaken = sure_mistakes(task.engine, network, new[of_new > 0], task.window)
        self._mistaken = np.vstack([mistaken, self._mistaken])[:_REMEMBERED]
        fresh = rng.permutation(found)[: _REMEMBERED // 4]
        self._lately = np.vstack([fresh, self._failed, filler, self._lately[of_lately < hopeless]])[:_REMEMBERED]

    def _later(self, network: Network, starts: Array) -> tuple[Array, Array]:
        """Starts from the middle of runs that outlast the window: from slow ones, and from those that then fail."""
        task, rng = self._task, self._rng
        starts = rng.permutation(starts)[: 2 * _FOLLOWED]
        runs = task.engine.simulate(network, starts, task.patience)
        starts = starts[runs.stalled | (np.where(runs.broken, runs.breaks, runs.arrives) > task.window)][:_FOLLOWED]
        runs = task.engine.simulate(network, starts, task.patience, record=True)
        anywhere = rng.integers(np.clip(runs.arrives, 1, task.patience))
        steps = np.where(runs.broken, np.maximum(runs.breaks - 1 - task.window // 2, 0), anywhere)
        starts[:, : runs.visited.shape[2]] = runs.visited[steps, np.arange(len(starts))]
        starts[runs.stalled, -1] = _URGENCY
        return starts[~runs.failed], starts[runs.failed]
