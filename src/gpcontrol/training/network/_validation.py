"""Judging a network between rounds. This guides training, and is never a claim.

Runs are cheap and solves are dear. So many starts are simulated, and the teacher is asked only about some of those
whose run failed, to learn whether they were feasible and therefore count.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.teachers import Outcome
from gpcontrol.training.network._mistakes import early_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._task import Task
from gpcontrol.trials import Labeller, run_length

# Runs are drawn and simulated about this many numbers at a time, which bounds the memory that missions take.
_AT_ONCE = 2**23


@dataclass(frozen=True)
class Validation:
    """How a network, frozen as `formula`, did on starts that it had not seen.

    Attributes:
        risk: An estimate of the share of feasible starts whose run fails, from `runs` runs.
        failed, failed_rows: Starts (n, n_args) whose run failed although the teacher is feasible there, and those runs.
        steps, grace: A length of run, and of a mission's excursions from its goal, with room for worse than were seen.
        extra_cost: The share by which its runs cost more than the teacher's, if that is known.
    """

    network: Network
    formula: Formula
    risk: float
    runs: int
    failed: Array
    failed_rows: Array
    steps: int
    grace: int = 0
    extra_cost: float | None = None


class _Failures(NamedTuple):
    """The `arguments`, the loop's `rows` and the `excess` over the limits of runs that failed."""

    arguments: Array
    rows: Array
    excess: Array


def validate(
    task: Task, network: Network, labeller: Labeller, risk: float, rng: np.random.Generator, *, roughly: bool = False
) -> Validation:
    """Precise enough to compare with the `risk` asked for.

    With an observer, the engine's loop only stands in for the one that ships. It is far quicker, and judges `roughly`.
    """
    settings, formula = task.settings, task.engine.loop.aims.formula(network)
    wanted = settings.failures_at_risk / risk
    feasible = int(np.clip(wanted, settings.fewest_runs, settings.most_runs * task.feasible_share))
    shipped = None if roughly or task.setup.observer is None else task.setup.compile(formula)
    failures, steps, grace = _simulated(task, network, shipped, int(feasible / task.feasible_share), labeller, rng)

    order = np.argsort(failures.excess)
    mistaken = early_mistakes(task.engine, network, failures.rows[order])
    chances = _chances(mistaken, min(settings.suspects, max(2 * settings.enough_failures, int(wanted) // 20)))
    picked = rng.permutation(np.flatnonzero(rng.random(len(order)) < chances))
    found, asked = picked[:0], 0
    while asked < len(picked) and len(found) < settings.enough_failures:
        batch = picked[asked : asked + 2 * settings.enough_failures]
        found = np.append(found, batch[labeller(failures.arguments[order[batch]]).outcomes == Outcome.SOLVED])
        asked += len(batch)
    estimate = min(float(np.sum(1 / chances[found])) * len(picked) / max(asked, 1) / feasible, 1.0)
    arguments, rows = failures.arguments[order[found]], failures.rows[order[found]]
    return Validation(network, formula, estimate, feasible, arguments, rows, steps, grace)


def _simulated(
    task: Task,
    network: Network,
    shipped: CompiledFormula | None,
    count: int,
    labeller: Labeller,
    rng: np.random.Generator,
) -> tuple[_Failures, int, int]:
    """Those of `count` new runs that fail, and the steps and the grace that such runs need."""
    setup, settings, length = task.setup, task.settings, task.setup.steps or task.patience
    size = max(_AT_ONCE // (task.feasible.shape[1] + len(task.teacher.start)), settings.paced_runs)
    parts, steps, longest = [], setup.steps or 0, 0
    for first in range(0, count, size):
        starts, seed = task.draw(min(size, count - first), rng), int(rng.integers(2**63))
        if shipped is None:
            runs = task.engine.simulate(network, rows := task.rows(starts, rng), length)
            failed, away, rows, excess = runs.failed, runs.away, rows[runs.failed], runs.excess[runs.failed]
            if not setup.steps:
                steps = max(steps, run_length(length if failed.all() else int(runs.arrives[~failed].max())))
        else:
            some = starts[: 8 * settings.paced_runs]
            steps = steps or max(setup.rehearse(shipped, some, task.patience, seed).steps_needed, setup.least_steps)
            outcomes = setup.outcomes(shipped, starts, steps, seed, labeller.workers, task.engine.grace or 0)
            failed, away, rows = outcomes.failed, outcomes.away.astype(int), task.rows(starts[outcomes.failed], rng)
            excess = task.engine.simulate(network, rows, length).excess
        longest = max(longest, int(away[~failed].max(initial=0)))
        parts.append(_Failures(starts.arguments[failed], rows, excess))
    grace = min(int(np.ceil(settings.grace_room * longest)) + 1, task.engine.grace or 0)
    return _Failures(*map(np.concatenate, zip(*parts, strict=True))), steps, grace


def _chances(mistaken: NDArray[np.bool_], solves: int) -> Array:
    """The chance (n,) that the teacher is asked about each failed run, so that about `solves` are spent.

    It is likeliest to be feasible where the network was `mistaken`, and those get up to half. The other runs come in
    the order of how far they broke a limit, and get less and less.
    """
    chances, count = np.empty(len(mistaken)), int(mistaken.sum())
    chances[mistaken] = solves / 2 / max(count, 1)
    left, others = solves - min(count, solves // 2), len(mistaken) - count
    sure = left / (1 + 1.5 * np.log(max(others / left, 1)))
    chances[~mistaken] = sure / (1 + np.arange(others))
    return np.minimum(chances, 1)
