"""What the teacher's runs cost, to tell how much dearer a network's are. This guides training, and is never a claim."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.loop import Lockstep
from gpcontrol.teachers import Outcome
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._task import Task
from gpcontrol.trials import Labeller

_FEWEST_RUNS = 4


@dataclass(frozen=True)
class PlannedCosts:
    """For a task that ends: runs that follow the teacher's plans, and are then finished by the network.

    The plans are no test of it, but a network sees far too many other starts to learn these by heart.
    """

    starts: Array
    ends: Array
    costs: Array

    @classmethod
    def of(cls, task: Task, plans: Plans, rng: np.random.Generator) -> PlannedCosts:
        costs = task.engine.loop.aims.costs.along(plans.arguments, plans.inputs)
        return cls(task.rows_at(plans.arguments[0], rng), task.rows_at(plans.arguments[-1], rng), costs)

    def finished(self, task: Task, network: Network) -> Array:
        """What each such run (n,) costs."""
        return self.costs + task.engine.simulate(network, self.ends, max(task.patience - task.teacher.horizon, 0)).cost

    def excess(self, task: Task, network: Network) -> float:
        planned = self.finished(task, network)
        own = task.engine.simulate(network, self.starts, max(task.patience, task.teacher.horizon)).cost
        return float((own.sum() - planned.sum()) / (np.abs(planned).sum() + 1e-300))


@dataclass(frozen=True)
class LongRuns:
    """For a continuing task: a few of the teacher's own runs, solved at every step.

    Attributes:
        costs: Of each run (n,), as the engine counts them. `size` is their sum in the teacher's own terms.
    """

    starts: Array
    steps: int
    costs: Array
    size: float

    @classmethod
    def of(cls, task: Task, labeller: Labeller, rng: np.random.Generator) -> LongRuns | None:
        """None if the solves would not last, or the teacher finishes none of them."""
        teacher, steps = task.teacher, task.patience
        count = max(task.settings.compared_solves // steps, _FEWEST_RUNS)
        if count * steps > labeller.spare // 4:
            return None
        labeller.progress.stage("Following the teacher's own runs", count * steps)
        starts = task.draw(count, rng)
        loop = Lockstep(
            teacher.plant,
            teacher.signature,
            starts.arguments,
            disturbance=teacher.disturbance,
            seed=0,
            schedule=starts.schedule,
        )
        arguments, inputs = [], []
        for _ in range(steps):
            arguments.append(loop.arguments)
            inputs.append((labels := labeller(loop.arguments)).inputs)
            loop.advance(np.where((labels.outcomes == Outcome.SOLVED)[:, None], labels.inputs, np.nan))
        if not (whole := ~loop.stopped).any():
            return None
        visited, applied = np.array(arguments)[:, whole], np.array(inputs)[:, whole]
        size = abs(float(teacher.stage_cost(np.vstack(visited), np.vstack(applied)).sum()))
        return cls(task.rows(starts[whole], rng), steps, task.engine.loop.aims.costs.along(visited, applied), size)

    def excess(self, task: Task, network: Network) -> float:
        own = task.engine.simulate(network, self.starts, self.steps).stages
        return float((own.sum() - self.costs.sum()) / (self.size + 1e-300))
