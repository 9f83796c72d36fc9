"""What a run saw besides its claims: closed-loop costs, and the material for the report."""

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula
from gpcontrol.distillation import _runs
from gpcontrol.distillation._labeller import Labeller, OutOfSolvesError
from gpcontrol.distillation._pool import Pool
from gpcontrol.distillation._trials import Results
from gpcontrol.mpc import Law

_MOST_RUNS, _FEWEST_RUNS, _MOST_STEPS = 24, 4, 500
_SLICE = 25


@dataclass(frozen=True)
class Loops:
    """Runs from the same starts: `arguments` (steps, runs, n_args), `inputs`, and `costs` (runs,), NaN if broken."""

    arguments: Array
    inputs: Array
    costs: Array


@dataclass(frozen=True)
class Slices:
    """The teacher's `inputs` (n_args, k, n_inputs) at `arguments` (n_args, k, n_args): each argument varied alone."""

    arguments: Array
    inputs: Array


@dataclass(frozen=True)
class Evidence:
    """`seconds_solving` is the time that workers spent in the teacher, for the solves that were not stored already."""

    law: Law
    rest: Array
    pool: Pool
    results: Results | None
    loops: dict[str, Loops]
    slices: Slices | None
    seconds_solving: float
    seconds_per_solve: float


def compare(machine: CompiledFormula, labeller: Labeller, starts: Array, steps: int, solves: int) -> dict[str, Loops]:
    """The closed loops of "controller" and "teacher", for about `solves` solves. Empty if the budget lacks them."""
    steps = min(steps, _MOST_STEPS)
    affordable = (labeller.budget - labeller.solves) // steps
    starts = starts[: min(int(np.clip(solves // steps, _FEWEST_RUNS, _MOST_RUNS)), affordable)]
    if not len(starts):
        return {}
    labeller.progress.stage("Comparing closed loops", steps * len(starts))
    policies: dict[str, _runs.Policy] = {"controller": machine, "teacher": lambda arguments: labeller(arguments).inputs}
    return {name: _loops(labeller.law, policy, starts, steps) for name, policy in policies.items()}


def slices(labeller: Labeller, through: Array) -> Slices | None:
    """Lines across the box through one argument (n_args,). None if the budget lacks the solves."""
    box = labeller.law.start
    lines = np.tile(through, (len(box), _SLICE, 1))
    for i, line in enumerate(lines):
        line[:, i] = np.linspace(box.low[i], box.high[i], _SLICE)
    try:
        return Slices(lines, labeller(lines.reshape(-1, len(box))).inputs.reshape(len(box), _SLICE, -1))
    except OutOfSolvesError:
        return None


def _loops(law: Law, policy: _runs.Policy, starts: Array, steps: int) -> Loops:
    loop = _runs.closed_loop(law, policy, starts, seed=0)
    arguments, inputs, broken = (np.array(part) for part in zip(*(next(loop) for _ in range(steps)), strict=True))
    costs = sum(law.stage_cost(a, np.nan_to_num(u)) for a, u in zip(arguments, inputs, strict=True))
    arguments[1:][broken[:-1]] = inputs[1:][broken[:-1]] = np.nan
    return Loops(arguments, inputs, np.where(broken[-1], np.nan, costs))


def mean_costs(loops: dict[str, Loops]) -> dict[str, float] | None:
    """Over the runs that broke no constraint under either law."""
    whole = np.all([np.isfinite(runs.costs) for runs in loops.values()], axis=0)
    if not loops or not whole.any():
        return None
    means = {name: float(runs.costs[whole].mean()) for name, runs in loops.items()}
    return means | {"runs": int(whole.sum()), "steps": len(loops["teacher"].inputs)}
