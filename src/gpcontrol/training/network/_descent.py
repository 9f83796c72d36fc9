"""The two ways in which the weights are trained. Each returns a new network, and depends on its arguments alone."""

from __future__ import annotations

import functools

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.progress import Progress
from gpcontrol.training.network._curriculum import Curriculum, Task
from gpcontrol.training.network._engine import Engine
from gpcontrol.training.network._lessons import Lesson
from gpcontrol.training.network._mistakes import EARLY
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._optimiser import Optimiser
from gpcontrol.training.network._schedule import Schedule

# Larger batches give steadier steps, and fewer of them in the same time.
_EXAMPLES, _RUNS, _MISTAKES = 256, 64, 32
_IMITATION_RATE, _DESCENT_RATE = 6e-3, 7e-3
_STEPS_PER_SEARCH = 100
# The longest slope of one run's loss in its state. Shorter is steadier, and heeds broken limits less.
_LONGEST_SLOPE = 100.0
# A run's cost counts relative to its own size plus this share of the usual one, so that cheap runs matter too.
_LEAST_COST = 0.3


def imitate(
    engine: Engine, network: Network, lessons: list[Lesson], steps: int, rng: np.random.Generator, progress: Progress
) -> Network:
    """Fit the teacher's inputs."""
    network = network.copy()
    optimiser = Optimiser(network, steps, _IMITATION_RATE)
    for _ in range(steps // _STEPS_PER_SEARCH):
        for examples in _mixed(lessons, _EXAMPLES, rng):
            optimiser.step(engine.imitate(network, examples))
        progress.advance(_STEPS_PER_SEARCH)
    return network


def descend(
    task: Task,
    network: Network,
    lessons: list[Lesson],
    schedule: Schedule,
    boldness: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Network:
    """Lower the cost and the violations of the network's own runs, while it keeps to the `lessons`.

    Steps, and the slopes that they follow, are `boldness` times their usual size at most.
    """
    network, engine, curriculum = network.copy(), task.engine, Curriculum(task, rng)
    usual = np.median(np.abs(engine.simulate(network, task.starts(task.feasible[:1000], rng), task.window).cost))
    least_cost = _LEAST_COST * float(usual) + 1e-20
    optimiser = Optimiser(network, schedule.steps, boldness * _DESCENT_RATE)
    slope = functools.partial(engine.descend, penalty=schedule.penalty, longest=boldness * _LONGEST_SLOPE)
    for _ in range(schedule.steps // _STEPS_PER_SEARCH):
        curriculum.search(network)
        for examples in _mixed(lessons, _RUNS, rng):
            gradient = slope(network, curriculum.batch(_RUNS), task.window, least_cost=least_cost)
            if len(mistakes := curriculum.mistakes(_MISTAKES)):
                # Only the limits of the first steps count, so that no later gain is traded for them.
                gradient += _MISTAKES / _RUNS * slope(network, mistakes, EARLY + 1, least_cost=np.inf)
            optimiser.step(gradient + engine.imitate(network, examples) if len(examples) else gradient)
        progress.advance(_STEPS_PER_SEARCH)
    return network


def _mixed(lessons: list[Lesson], size: int, rng: np.random.Generator) -> Array:
    """The examples (steps, n, width) of the steps up to the next search. A light lesson gets fewer than `size` rows."""
    sizes = [size if lesson.weight >= 0.1 else size // 4 for lesson in lessons]
    parts = [lesson.batches(_STEPS_PER_SEARCH, rows, rng) for lesson, rows in zip(lessons, sizes, strict=True)]
    for lesson, part in zip(lessons, parts, strict=True):
        part[..., -2] *= lesson.weight * sum(sizes) / part.shape[1]
    return np.concatenate(parts, axis=1) if parts else np.empty((_STEPS_PER_SEARCH, 0, 0))
