"""The stages of training. Each takes a `Stand`, where training has got to, and returns another.

A stand is never changed, so going back to an earlier network is only a matter of keeping its stand. The weights after
each stretch of training are stored, so that a distillation that resumes does not train for them again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers import Outcome
from gpcontrol.training.network import _descent
from gpcontrol.training.network._lessons import Lesson
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._rounds import Round
from gpcontrol.training.network._task import Task
from gpcontrol.trials import Labeller


@dataclass(frozen=True)
class Stand:
    """A `network`, its `task`, the teacher's inputs that it is `taught`, and the `effort` of its present round.

    Attributes:
        guided: Whether the teacher has had to show the way out of a stall. Descent then goes on imitating a little.
        jumps: Whether the teacher's law seems to jump, so that descent must mostly imitate.
        risks: What validation found after each round so far.
    """

    network: Network
    task: Task
    taught: Lesson
    effort: Round
    guided: bool = False
    jumps: bool = False
    risks: tuple[float, ...] = ()


@dataclass(frozen=True)
class Stages:
    """`gain` holds the lesson on the teacher's gain at rest, if there is one. All randomness comes from `rng`."""

    labeller: Labeller
    gain: list[Lesson]
    rng: np.random.Generator

    def resized(self, stand: Stand, effort: Round, *, afresh: bool = False) -> Stand:
        """With the units of another `effort`. The network is the same function, unless it starts `afresh`."""
        network, loop = stand.network, stand.task.engine.loop
        if afresh:
            stand = replace(stand, risks=())
            network = Network.empty(loop.features, loop.outputs, stand.task.engine.precision)
        points = stand.taught.batches(1, 1000, self.rng)[0, :, : network.features]
        return replace(stand, effort=effort, network=network.grown(effort.units, points, self.rng))

    def imitated(self, stand: Stand, steps: int) -> Stand:
        """Fitted to what it is taught."""
        progress, lessons = self.labeller.progress, [stand.taught, *self.gain]
        progress.stage("Imitating the teacher", steps)
        return self._trained(
            stand,
            lambda rng: _descent.imitate(stand.task, stand.network, lessons, steps, rng, progress),
            [lesson.examples for lesson in lessons],
            [steps],
        )

    def compressed(self, stand: Stand, size: int) -> Stand:
        """A network of a smaller `size`, which imitates this one along its runs. Such labels cost no solve."""
        task, loop = stand.task, stand.task.engine.loop
        starts = task.feasible[: task.settings.paced_runs * 2]
        runs = task.engine.simulate(stand.network, starts, task.window, every=1)
        arguments = np.array([loop.arguments(loop.resumed(starts, at, step)) for step, at in enumerate(runs.visited)])
        arguments = arguments[:, ~runs.broken]
        plans = Plans(arguments, np.array([loop.aims.inputs(stand.network, each) for each in arguments]))
        lesson = Lesson.of(task.teacher, plans, loop.aims.normalisation, task.settings, whole=True)
        if task.setup.observer is not None:
            lesson += stand.taught
        smaller = self.resized(replace(stand, taught=lesson), replace(stand.effort, size=size), afresh=True)
        return replace(self.imitated(smaller, 2 * task.settings.imitation_steps), taught=stand.taught)

    def descended(self, stand: Stand) -> Stand:
        """Trained on its own closed loops.

        An observer's estimates cover only some of the arguments, and the check and `step` meet the others too. So there
        the network also goes on imitating a little.
        """
        task, effort, progress, lessons = stand.task, stand.effort, self.labeller.progress, list(self.gain)
        if task.teacher.objective is None or stand.jumps:
            lessons.append(stand.taught)
        elif stand.guided or task.setup.observer is not None:
            lessons.append(replace(stand.taught, weight=task.settings.guidance))
        boldness = task.settings.gentle if stand.jumps else 1.0
        progress.stage(f"Training {sum(effort.units)} units on their closed loops", effort.steps)
        return self._trained(
            stand,
            lambda rng: _descent.descend(task, stand.network, lessons, effort, boldness, rng, progress),
            [*(lesson.examples for lesson in lessons), task.feasible, task.failed],
            [effort.steps, effort.penalty, boldness, task.window, task.tail, task.patience, task.feasible_share],
        )

    def paced(self, stand: Stand) -> Stand:
        return replace(stand, task=stand.task.paced(stand.network))

    def corrected(self, stand: Stand, starts: Array, count: int) -> Stand:
        """Also taught `count` states on the runs from `starts`: mostly early ones, and mostly on runs that fail."""
        task, rng, labeller = stand.task, self.rng, self.labeller
        teacher, loop, count = task.teacher, task.engine.loop, min(count, labeller.spare // 4)
        labeller.progress.stage("Labelling states on its runs", count)
        runs = task.engine.simulate(stand.network, starts, task.patience, every=1)
        ends = np.minimum(np.where(runs.broken | task.continuing, runs.breaks, runs.arrives + 5), task.patience)
        weights = 1.0 + 4 * runs.failed
        which = rng.choice(len(starts), count, p=weights / weights.sum())
        steps = (ends[which] * rng.random(count) ** 1.5).astype(int)
        arguments = loop.arguments(loop.resumed(starts[which], runs.visited[steps, which], steps))
        arguments = np.clip(arguments, teacher.signature.arguments.low, teacher.signature.arguments.high)
        labels = labeller(arguments, plans=True)
        if not (solved := labels.outcomes == Outcome.SOLVED).any():
            return stand
        inputs = labels.inputs[:, None] if labels.plans is None else labels.plans
        plans = Plans.followed(teacher, arguments[solved], inputs[solved])
        lesson = Lesson.of(teacher, plans, loop.aims.normalisation, task.settings, whole=not task.continuing)
        return replace(stand, taught=stand.taught + lesson, guided=not task.continuing)

    def _trained(
        self, stand: Stand, work: Callable[[np.random.Generator], Network], data: list[Array], numbers: list[float]
    ) -> Stand:
        """With the network that `work` gives, which also depends on these `data` and `numbers`."""
        seed, task = int(self.rng.integers(2**63)), stand.task
        stored = self.labeller.store.trained(
            (seed, numbers, task.settings, task.setup.key, task.everywhere, task.engine.grace, task.engine.source),
            [stand.network.matrix, *data],
            lambda: {"matrix": work(np.random.default_rng(seed)).matrix},
        )
        return replace(stand, network=replace(stand.network, matrix=stored["matrix"]))
