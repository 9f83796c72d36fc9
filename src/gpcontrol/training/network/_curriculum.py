"""Choosing the runs that closed-loop training learns from.

Failures are rare, so uniform starts alone would show few. But simulation is cheap and needs no solve: it finds the
*hard* starts, whose runs nearly break a limit, just break one, or do not arrive. A run that breaks a limit by far most
likely began where nothing could save it, and is left out unless the teacher is known to be feasible there. Once hard
starts have become rare, more are found near the hardest.

What happens after a run's first window is learnt by taking the run up again from a state that it has visited.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.training.network._mistakes import sure_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._task import Task, anywhere

# About one standard error of the survey's feasible share, over the root of the share that is infeasible.
_SHARE_ERROR = 0.025
# A long run can be taken up again at so many places in each window.
_PLACES_PER_WINDOW = 6


class Pool(NamedTuple):
    """The `rows` of runs to learn from: so many `ordinary` ones, so many hard `lately`, and those that are hard now.

    `mistaken` has the starts from which the network lately broke a limit at once and needlessly.
    """

    rows: Array
    ordinary: int
    lately: int
    mistaken: Array

    def batches(self, steps: int, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        """Places (steps, count) among the rows. Half are ordinary runs, and a quarter each of the other two kinds.

        Where few are hard, ordinary runs take their place, or the network would learn those few by heart.
        """
        sizes = np.array([self.ordinary, self.lately, len(self.rows) - self.ordinary - self.lately])
        hard = np.minimum(count // 4, (sizes[1:] + 1) // 2)
        kinds = np.repeat(np.arange(3), [count - hard.sum(), *hard])
        ends = np.cumsum(sizes)[kinds]
        return rng.integers(ends - sizes[kinds], ends, (steps, count), dtype=np.int32)


class Curriculum:
    """The search for hard starts, and its memory of them."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self._task, self._rng = task, rng
        self._lately = self._mistaken = task.feasible[:0]

    def _some(self, rows: Array, count: int) -> Array:
        return rows[self._rng.integers(len(rows), size=count)] if len(rows) else rows

    def search(self, network: Network) -> Pool:
        """Sort new starts, and the remembered ones, by how the network does on them."""
        task, rng, settings = self._task, self._rng, self._task.settings
        count, steps = settings.searched, task.window
        new = task.rows(starts := task.draw(count, rng), rng)
        known = np.vstack([task.failed, self._some(task.feasible, settings.followed)])
        of_new, of_known, of_lately = (
            task.engine.simulate(network, rows, steps).excess for rows in (new, known, self._lately)
        )
        # The teacher is feasible on a known share of the starts, so a network that keeps fewer is at fault.
        surely_feasible = int((task.feasible_share - _SHARE_ERROR * np.sqrt(1 - task.feasible_share)) * count)
        close, hopeless = settings.close, settings.hopeless
        if len(new):
            hopeless = max(hopeless, np.sort(of_new)[np.clip(surely_feasible, 0, len(new) - 1)] + 1e-3)
        if task.continuing:
            followed = np.flatnonzero(of_new < hopeless)[: max(settings.searched_steps // task.patience, 1)]
            later, failing = self._along(network, np.vstack([task.failed, new[followed]]))
        else:
            later, failing = self._after_the_window(network, np.vstack([known, new[of_new < 0][: settings.followed]]))
        found = np.vstack([new[(of_new > close) & (of_new < hopeless)], failing])
        if len(found) < settings.parents:
            hardest = np.argsort(np.where(of_new < hopeless, -of_new, np.inf))[: settings.parents]
            varied = task.rows(task.varied(starts[hardest], rng), rng)
            of_varied = task.engine.simulate(network, varied, steps).excess
            found = np.vstack([found, varied[(of_varied > close) & (of_varied < hopeless)]])
        if task.everywhere:
            far = task.rows(anywhere(task.setup, count, rng), rng)
            of_far = task.engine.simulate(network, far, steps).excess
            later = np.vstack([later, far[of_far < settings.hopeless][: len(later) + count // 2]])
            found = np.vstack(
                [found, self._some(far[(of_far > close) & (of_far < settings.hopeless)], len(found) + settings.batch)]
            )
        still = self._lately[(of_lately > close) & (of_lately < hopeless)]
        # On a continuing task, a third of the ordinary runs are from their start.
        ordinary = np.flatnonzero(of_new < hopeless)[: max(len(later) // 2, 1) if task.continuing else None]
        mistaken = sure_mistakes(task.engine, network, new[of_new > 0], task.window)
        self._mistaken = np.vstack([mistaken, self._mistaken])[: settings.remembered]
        fresh = rng.permutation(found)[: settings.remembered // 4]
        self._lately = np.vstack([fresh, task.failed, self._lately[of_lately < hopeless]])[: settings.remembered]
        rows = np.vstack([new[ordinary], known, later, self._lately, found, still, known[of_known > close]])
        return Pool(rows, len(ordinary) + len(known) + len(later), len(self._lately), self._mistaken)

    def _after_the_window(self, network: Network, starts: Array) -> tuple[Array, Array]:
        """Runs that outlast their window, from somewhere along the way: slow ones, and those that then fail."""
        task, rng, followed = self._task, self._rng, self._task.settings.followed
        starts = rng.permutation(starts)[: 2 * followed]
        runs = task.engine.simulate(network, starts, task.patience)
        starts = starts[runs.stalled | (np.where(runs.broken, runs.breaks, runs.arrives) > task.window)][:followed]
        runs = task.engine.simulate(network, starts, task.patience, every=1)
        anywhere = rng.integers(np.clip(runs.arrives, 1, task.patience))
        steps = np.where(runs.broken, np.maximum(runs.breaks - 1 - task.window // 2, 0), anywhere)
        starts = task.engine.loop.resumed(starts, runs.visited[steps, np.arange(len(starts))], steps)
        starts[runs.stalled, task.engine.loop.urgency] = task.settings.urgency
        return starts[~runs.failed], starts[runs.failed]

    def _along(self, network: Network, starts: Array) -> tuple[Array, Array]:
        """Long runs from two places anywhere before they break a limit, and from shortly before they are in trouble."""
        task, rng, loop = self._task, self._rng, self._task.engine.loop
        every = max(task.window // _PLACES_PER_WINDOW, 1)
        runs = task.engine.simulate(network, starts, task.patience, every=every)

        def resumed(which: NDArray[np.intp], steps: NDArray[np.int_]) -> Array:
            places = np.clip(steps[which] // every, 0, len(runs.visited) - 1)
            return loop.resumed(starts[which], runs.visited[places, which], places * every)

        lead = rng.integers(task.window // 2, task.window, len(starts), endpoint=True)
        ends = np.maximum(np.minimum(runs.breaks, task.patience) - task.window // 2, 1)
        anywhere = [resumed(np.arange(len(starts)), rng.integers(ends)) for _ in range(2)]
        trouble = np.where(runs.broken, runs.breaks, runs.worst_at)
        near = resumed(np.flatnonzero((runs.excess > task.settings.close) & (trouble > task.window)), trouble - lead)
        stalled = resumed(np.flatnonzero(runs.stalled), runs.away_until - runs.away)
        stalled[:, loop.urgency] = task.settings.urgency
        return np.vstack(anywhere), np.vstack([near, stalled])
