"""Choosing the runs that closed-loop training learns from.

Failures are rare, so uniform starts alone would show few. But simulation is cheap and needs no solve: it finds the
*hard* starts, whose runs nearly break a limit, just break one, or do not arrive. A run that breaks a limit by far most
likely began where nothing could save it, and is left out unless the teacher is known to be feasible there. Once hard
starts have become rare, more are found near the hardest.

What happens after a run's first window is learnt by taking the run up again from a state that it has visited.
"""

from __future__ import annotations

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


class Curriculum:
    """A batch is half ordinary runs, a quarter that were hard lately, and a quarter that are hard at present.

    Where few are hard, ordinary runs take their place, or the network would learn those few by heart.
    """

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self._task, self._rng = task, rng
        self._ordinary = self._lately = self._hard = self._mistaken = task.feasible[:0]

    def _some(self, rows: Array, count: int) -> Array:
        return rows[self._rng.integers(len(rows), size=count)] if len(rows) else rows

    def batch(self, count: int) -> Array:
        hard = [self._some(rows, min(count // 4, (len(rows) + 1) // 2)) for rows in (self._lately, self._hard)]
        return np.vstack([self._some(self._ordinary, count - sum(map(len, hard))), *hard])

    def mistakes(self, count: int) -> Array:
        """Starts from which the network lately broke a limit at once and needlessly: `count` of them, or none."""
        return self._some(self._mistaken, count)

    def search(self, network: Network) -> None:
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
        self._ordinary = np.vstack([new[ordinary], known, later])
        self._hard = np.vstack([found, still, known[of_known > close]])
        mistaken = sure_mistakes(task.engine, network, new[of_new > 0], task.window)
        self._mistaken = np.vstack([mistaken, self._mistaken])[: settings.remembered]
        fresh = rng.permutation(found)[: settings.remembered // 4]
        self._lately = np.vstack([fresh, task.failed, self._lately[of_lately < hopeless]])[: settings.remembered]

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
