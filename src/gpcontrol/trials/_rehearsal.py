"""Closed loops on the teacher's exact plant, many in step, for a policy that answers in batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.loop import Lockstep
from gpcontrol.teachers import AbstractTeacher

MAX_STEPS = 20_000
STAY = 10

Policy = Callable[[Array], Array]


def closed_loop(
    teacher: AbstractTeacher, policy: Policy, starts: Array, seed: int, missions: Array | None = None
) -> Iterator[tuple[Array, Array, NDArray[np.bool_]]]:
    """For ever, yield the arguments (n, n_args), the inputs (n, n_inputs), and which runs have broken a limit.

    A broken run stays where it was. An input that is NaN breaks its run. The parameters follow `missions`
    (n, steps, n_parameters), if there are any.
    """
    disturbance = teacher.disturbance
    runs = Lockstep(teacher.plant, teacher.signature, starts, disturbance=disturbance, seed=seed, schedule=missions)
    while True:
        arguments = runs.arguments
        runs.advance(inputs := policy(arguments))
        yield arguments, inputs, runs.stopped


def run_length(slowest: int) -> int:
    """A length of run with room for starts slower than the `slowest` seen to arrive."""
    return min(int(1.5 * slowest) + 2 * STAY, MAX_STEPS)


@dataclass(frozen=True)
class Rehearsal:
    """Runs made for training. `ends` (n,) is the step at which each broke or settled for good, or the last step."""

    arguments: Array
    ends: NDArray[np.int_]
    broken: NDArray[np.bool_]
    unsettled: NDArray[np.bool_]

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.broken | self.unsettled

    @property
    def steps_needed(self) -> int:
        slowest = self.ends[~self.failed].max() if not self.failed.all() else min(len(self.arguments), 100)
        return run_length(slowest)


def rehearse(teacher: AbstractTeacher, policy: Policy, starts: Array, steps: int | None, seed: int) -> Rehearsal:
    """Run for `steps`, or without them until the runs have settled or plainly will not."""
    visited = []
    ends = np.zeros(len(starts), dtype=int)
    was_broken = np.zeros(len(starts), dtype=bool)
    for step, (arguments, _, broken) in enumerate(closed_loop(teacher, policy, starts, seed)):
        visited.append(arguments)
        away = ~teacher.settled(arguments) & ~broken
        ends[away | (broken & ~was_broken)] = step
        was_broken = broken
        if steps is None:
            arrived = ends[~away & ~broken]
            waiting = away & (np.abs(arguments - visited[step // 2]) > 1e-4 * teacher.start.radius).any(axis=1)
            overdue = len(arrived) > len(ends) / 2 and step > 10 * (np.quantile(arrived, 0.9) + STAY)
            finished = step >= STAY + arrived.max(initial=0) and (overdue or not waiting.any())
        if step >= (steps or MAX_STEPS // 2) or (steps is None and finished):
            break
    return Rehearsal(np.array(visited), ends, broken, away)
