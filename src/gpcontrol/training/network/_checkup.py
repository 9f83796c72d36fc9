"""Judging a network between rounds. This guides training, and is never a claim.

Runs are cheap and solves are dear. So many starts are simulated, and the teacher is asked only about some of those
whose run failed, to learn whether they were feasible and therefore count.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula
from gpcontrol.teachers import Outcome
from gpcontrol.training.network._curriculum import Task
from gpcontrol.training.network._mistakes import early_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.trials import MAX_STEPS, Labeller, run_length

# A check simulates enough starts for this many failures at the risk asked for, within these bounds.
_FAILURES_AT_RISK, _FEWEST_RUNS, _MOST_RUNS = 30, 5000, 1_000_000
# The most solves that a check spends, and the failures after which it knows enough.
_SUSPECTS, _ENOUGH = 600, 50
# The runs that set the pace. Longer windows see further, and their slopes are dearer and wilder.
_PACED, _SHORTEST_WINDOW, _LONGEST_WINDOW = 256, 10, 200
# The share by which a window may overstate the cost of its runs. A smaller one lengthens it, and training with it.
_HURRY = 0.003


@dataclass(frozen=True)
class Checkup:
    """How a network, frozen as `formula`, did on starts that it had not seen.

    Attributes:
        risk: An estimate of the share of feasible starts whose run fails, from `runs` runs.
        failed: Starts (n, n_args) whose run failed although the teacher is feasible there.
        steps: A length of run with room for starts slower than any seen.
        extra_cost: The share by which its runs cost more than if they began with the teacher's plans, if that is known.
    """

    network: Network
    formula: Formula
    risk: float
    runs: int
    failed: Array
    steps: int
    extra_cost: float | None


def paced(task: Task, network: Network, steps: int | None, rng: np.random.Generator) -> tuple[Task, float]:
    """The task with the window and the patience that the network's runs call for, and the share that never arrive.

    `steps` is the length of a run, if the user gave one.
    """
    law, starts = task.law, task.starts(task.feasible[:_PACED], rng)
    runs = task.engine.simulate(network, starts, length := steps or task.patience)
    while not steps and runs.stalled.mean() > 0.02 and length < MAX_STEPS // 2:
        longer = task.engine.simulate(network, starts, length := min(4 * length, MAX_STEPS // 2))
        arrived = np.mean(~runs.failed), np.mean(~longer.failed)
        if arrived[1] > arrived[0] + 0.02:
            runs = longer
        elif arrived[0] > 0.5:
            break
    arrivals = runs.arrives[runs.arrives <= runs.steps]
    usual, slow = steps or 2 * law.horizon + 20, task.patience / 2 - 10
    if law.goal and len(arrivals) > len(starts) / 2:
        usual, slow = np.quantile(arrivals, [0.6, 0.95])
    window = int(min(max(usual, law.horizon, _SHORTEST_WINDOW), _LONGEST_WINDOW, steps or np.inf))
    patience = steps or int(min(2 * max(slow, window) + 20, MAX_STEPS))
    if law.goal:
        window = _unhurried(task, network, starts[~runs.failed], window, min(patience, _LONGEST_WINDOW))
    return replace(task, window=window, patience=patience), float(np.mean(runs.arrives > runs.steps))


def _unhurried(task: Task, network: Network, starts: Array, window: int, longest: int) -> int:
    """The `window`, lengthened until its terminal cost no longer overstates what the rest of the runs cost.

    A terminal cost that proves stability is often far above that. An MPC plans afresh before it gets there, but a law
    that is trained on it hurries to be done by the end of the window, and pays for that.
    """
    whole = task.engine.simulate(network, starts, longest).cost
    while window < longest:
        if task.engine.simulate(network, starts, window).cost.sum() <= whole.sum() + _HURRY * np.abs(whole).sum():
            break
        window = min(window + 1 + window // 5, longest)
    return window


def failures(
    task: Task,
    network: Network,
    formula: Formula,
    labeller: Labeller,
    risk: float,
    steps: int | None,
    rng: np.random.Generator,
) -> tuple[float, int, Array, int]:
    """The `risk`, `runs`, `failed` and `steps` of a checkup, precise enough to compare with the `risk` asked for."""
    feasible = int(np.clip(_FAILURES_AT_RISK / risk, _FEWEST_RUNS, _MOST_RUNS * task.feasible_share))
    starts = task.draw(int(feasible / task.feasible_share), rng)
    arguments = starts.arguments
    runs = task.engine.simulate(network, rows := task.starts(arguments, rng), task.patience)
    failed, slowest = runs.failed, int(runs.arrives[~runs.failed].max()) if not runs.failed.all() else task.patience
    length = run_length(slowest)
    if (bench := task.bench).observer is not None:  # The engine's plant only stands in for the model's.
        compiled, seed = bench.compile(formula), int(rng.integers(2**63))
        length = steps or bench.rehearse(compiled, starts[: 8 * _PACED], task.patience, seed).steps_needed
        failed = bench.failures(compiled, starts, length, seed, labeller.workers)
    order = np.flatnonzero(failed)[np.argsort(runs.excess[failed])]
    suspects, mistaken = arguments[order], early_mistakes(task.engine, network, rows[order])
    chances = _chances(mistaken, min(_SUSPECTS, max(100, int(_FAILURES_AT_RISK / risk) // 20)))
    picked = rng.permutation(np.flatnonzero(rng.random(len(suspects)) < chances))
    found, asked = picked[:0], 0
    while asked < len(picked) and len(found) < _ENOUGH:
        batch = picked[asked : asked + 2 * _ENOUGH]
        found = np.append(found, batch[labeller(suspects[batch]).outcomes == Outcome.SOLVED])
        asked += len(batch)
    estimate = np.sum(1 / chances[found]) * len(picked) / max(asked, 1) / feasible
    return min(float(estimate), 1.0), feasible, suspects[found], length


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
