"""The two ways in which the weights are trained. Each returns a new network, and depends on its arguments alone."""

from __future__ import annotations

import functools

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.progress import Progress
from gpcontrol.training.network._curriculum import Curriculum
from gpcontrol.training.network._lessons import Lesson
from gpcontrol.training.network._mistakes import EARLY
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._optimiser import Optimiser
from gpcontrol.training.network._rounds import Round
from gpcontrol.training.network._task import Task


def imitate(
    task: Task, network: Network, lessons: list[Lesson], steps: int, rng: np.random.Generator, progress: Progress
) -> Network:
    """Fit the teacher's inputs."""
    network, settings = network.copy(), task.settings
    optimiser = Optimiser(network, steps, settings.imitation_rate, settings)
    for _ in range(steps // settings.steps_per_search):
        for examples in _mixed(lessons, settings.steps_per_search, settings.imitation_batch, rng):
            optimiser.step(task.engine.imitate(network, examples))
        progress.advance(settings.steps_per_search)
    return network


def descend(
    task: Task,
    network: Network,
    lessons: list[Lesson],
    effort: Round,
    boldness: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Network:
    """Lower the cost and the violations of the network's own runs, while it keeps to the `lessons`.

    Steps, and the slopes that they follow, are `boldness` times their usual size at most.
    """
    network, engine, settings, curriculum = network.copy(), task.engine, task.settings, Curriculum(task, rng)
    usual = np.median(np.abs(engine.simulate(network, task.feasible[:1000], task.window + task.tail).cost))
    least_cost = settings.least_cost * float(usual) + 1e-20
    optimiser = Optimiser(network, effort.steps, boldness * settings.descent_rate, settings)
    slope = functools.partial(
        engine.descend, network, penalty=effort.penalty, longest=boldness * settings.longest_slope
    )
    for _ in range(effort.steps // settings.steps_per_search):
        curriculum.search(network)
        for examples in _mixed(lessons, settings.steps_per_search, settings.batch, rng):
            gradient = slope(curriculum.batch(settings.batch), task.window, tail=task.tail, least_cost=least_cost)
            if len(mistakes := curriculum.mistakes(settings.mistakes_batch)):
                # Only the limits of the first steps count, so that no later gain is traded for them.
                gradient += len(mistakes) / settings.batch * slope(mistakes, EARLY + 1, least_cost=np.inf)
            optimiser.step(gradient + engine.imitate(network, examples) if len(examples) else gradient)
        progress.advance(settings.steps_per_search)
    return network


def _mixed(lessons: list[Lesson], steps: int, size: int, rng: np.random.Generator) -> Array:
    """The examples (steps, n, width) of so many steps. A light lesson gets fewer than `size` rows."""
    sizes = [size if lesson.weight >= 0.1 else size // 4 for lesson in lessons]
    parts = [lesson.batches(steps, rows, rng) for lesson, rows in zip(lessons, sizes, strict=True)]
    for lesson, part in zip(lessons, parts, strict=True):
        part[..., -2] *= lesson.weight * sum(sizes) / part.shape[1]
    return np.concatenate(parts, axis=1) if parts else np.empty((steps, 0, 0))
