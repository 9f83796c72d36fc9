"""Closed loops on the model, many at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.mpc import Law

MAX_STEPS = 20_000
_STAY = 10

Policy = Callable[[Array], Array]


def closed_loop(law: Law, policy: Policy, starts: Array, seed: int) -> Iterator[tuple[Array, Array, NDArray[np.bool_]]]:
    """For ever, yield the arguments (n, n_args), the inputs (n, n_inputs), and which runs have broken a constraint.

    A broken run stays where it broke. An input that is NaN breaks its run. A disturbance sits at a corner of its
    bound, and each run has its own rate of jumping between corners, from never to every step.
    """
    plant, signature = law.plant, law.signature
    rng = np.random.default_rng(seed)
    arguments, broken = starts, np.zeros(len(starts), dtype=bool)
    jumpiness = rng.choice([0, 0.02, 0.2, 1], (len(starts), 1))
    signs = rng.choice([-1.0, 1.0], (len(starts), len(plant.states)))
    while True:
        x, p, previous = signature.split(arguments)
        u = policy(arguments)
        fine = plant.states.contains(x) & plant.inputs.contains(u)
        if plant.constraints.nnz_out(0):
            fine &= np.all(plant.constraint_values(x, u, p) <= 0, axis=1)
        if signature.previous:
            fine &= np.all(np.abs(u - previous) <= plant.rate_limits, axis=1)
        broken = broken | ~fine
        yield arguments, u, broken
        following = plant.step(x, u, p)
        if law.disturbance.any():
            signs = np.where(rng.random(signs.shape) < jumpiness, rng.choice([-1.0, 1.0], signs.shape), signs)
            following += signs * law.disturbance
        broken = broken | ~np.isfinite(following).all(axis=1)
        arguments = np.where(broken[:, None], arguments, signature.join(following, p, u))


def failures(law: Law, policy: Policy, starts: Array, steps: int, seed: int) -> NDArray[np.bool_]:
    """Which runs break a constraint at steps 0 to `steps`, or are not settled at the last."""
    loop = closed_loop(law, policy, starts, seed)
    for _ in range(steps):
        next(loop)
    arguments, _, broken = next(loop)
    return broken | ~law.settled(arguments)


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
        """A length of run with room for starts slower than any seen."""
        slowest = self.ends[~self.failed].max() if not self.failed.all() else min(len(self.arguments), 100)
        return min(int(1.5 * slowest) + 2 * _STAY, MAX_STEPS)


def rehearse(law: Law, policy: Policy, starts: Array, steps: int | None, seed: int) -> Rehearsal:
    """Run for `steps`, or without them until the runs have settled or plainly will not."""
    visited = []
    ends = np.zeros(len(starts), dtype=int)
    was_broken = np.zeros(len(starts), dtype=bool)
    for step, (arguments, _, broken) in enumerate(closed_loop(law, policy, starts, seed)):
        visited.append(arguments)
        away = ~law.settled(arguments) & ~broken
        ends[away | (broken & ~was_broken)] = step
        was_broken = broken
        if steps is None:
            arrived = ends[~away & ~broken]
            waiting = away & (np.abs(arguments - visited[step // 2]) > 1e-4 * law.start.radius).any(axis=1)
            overdue = len(arrived) > len(ends) / 2 and step > 10 * (np.quantile(arrived, 0.9) + _STAY)
            finished = step >= _STAY + arrived.max(initial=0) and (overdue or not waiting.any())
        if step >= (steps or MAX_STEPS // 2) or (steps is None and finished):
            break
    return Rehearsal(np.array(visited), ends, broken, away)
