"""The two ways in which the weights are trained. Each returns a new network, and depends on its arguments alone."""

from __future__ import annotations

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.progress import Progress
from gpcontrol.training.network._curriculum import Curriculum, Pool
from gpcontrol.training.network._engine import Practice
from gpcontrol.training.network._lessons import Lesson
from gpcontrol.training.network._mistakes import EARLY
from gpcontrol.training.network._network import LANES, Network, padded
from gpcontrol.training.network._rounds import Round
from gpcontrol.training.network._task import Task


def imitate(
    task: Task, network: Network, lessons: list[Lesson], steps: int, rng: np.random.Generator, progress: Progress
) -> Network:
    """Fit the teacher's inputs."""
    network, settings = network.copy(), task.settings
    optimiser = task.engine.optimiser(network, steps, settings.imitation_rate, settings)
    for _ in range(steps // settings.steps_per_search):
        task.engine.train(optimiser, _mixed(lessons, settings.steps_per_search, settings.imitation_batch, rng))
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

    Steps, and the slopes that they follow, are `boldness` times their usual size at most. While one stretch of them is
    taken, other threads search for the runs of the next, with the network as it was before the stretch.
    """
    network, engine, settings = network.copy(), task.engine, task.settings
    usual = np.median(np.abs(engine.simulate(network, task.feasible[:1000], task.window + task.tail).cost))
    least_cost, steps = settings.least_cost * float(usual) + 1e-20, settings.steps_per_search
    optimiser = engine.optimiser(network, effort.steps, boldness * settings.descent_rate, settings)
    pressure = effort.penalty, boldness * settings.longest_slope

    def train(pool: Pool) -> None:
        runs = pool.batches(steps, settings.batch, rng)
        practices = [Practice(pool.rows, runs, task.window, task.tail, least_cost, *pressure)]
        if len(pool.mistaken):  # Only the limits of the first steps count, so that no later gain is traded for them.
            count = max(padded(settings.mistake_repeats * len(pool.mistaken) // steps, LANES), settings.batch // 2)
            runs = rng.integers(len(pool.mistaken), size=(steps, count), dtype=np.int32)
            practices.append(Practice(pool.mistaken, runs, EARLY + 1, 0, np.inf, *pressure))
        engine.train(optimiser, _mixed(lessons, steps, settings.batch, rng), practices)

    curriculum = Curriculum(task, *rng.spawn(1))
    pool, stretches = curriculum.search(network), effort.steps // steps
    for stretch in range(stretches):
        before, trained = network.copy(), engine.spread(train, [pool])
        if 0 < stretch < stretches - 1:
            pool = curriculum.search(before)
        list(trained)
        progress.advance(steps)
    return network


def _mixed(lessons: list[Lesson], steps: int, size: int, rng: np.random.Generator) -> Array:
    """The examples (steps, n, width) of so many steps. Each lesson weighs like `size` rows. A light one has fewer."""
    sizes = [size if lesson.weight >= 0.1 else size // 4 for lesson in lessons]
    parts = [lesson.batches(steps, rows, rng) for lesson, rows in zip(lessons, sizes, strict=True)]
    for lesson, part in zip(lessons, parts, strict=True):
        part[..., -2] *= lesson.weight * size / part.shape[1]
    return np.concatenate(parts, axis=1) if parts else np.empty((steps, 0, 0))
