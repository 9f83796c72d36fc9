"""What a run saw besides its claims: closed-loop costs, and the material for the report."""

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.certification._claims import TrialResults
from gpcontrol.certification._own_runs import feasible_missions, missions_of
from gpcontrol.controller import CompiledFormula
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.trials import Labeller, LabelPool, OutOfSolvesError, Policy, TrialSetup, closed_loop, rehearse

_RUNS_AT_ONCE, _FEWEST_RUNS, _MOST_STEPS, _AFTER_ARRIVAL = 40, 4, 500, 5
# The standard error, as a share of the teacher's cost, at which more runs are not worth their solves.
_PRECISE = 0.001
_SLICE = 25
# A long run has this many steps, or this many of the teacher's horizons.
_LONG_RUN, _HORIZONS = 200, 10


@dataclass(frozen=True)
class Loops:
    """Runs from the same starts: `arguments` (steps, runs, n_args), `inputs` and `stage_costs`, NaN once broken."""

    arguments: Array
    inputs: Array
    stage_costs: Array

    @property
    def costs(self) -> Array:
        """Of each whole run (runs,)."""
        return np.asarray(self.stage_costs.sum(axis=0))

    def __add__(self, other: "Loops") -> "Loops":
        return Loops(*map(np.hstack, zip(vars(self).values(), vars(other).values(), strict=True)))

    def first(self, steps: int) -> "Loops":
        return Loops(*(values[:steps] for values in vars(self).values()))


@dataclass(frozen=True)
class Slices:
    """The teacher's `inputs` (n_args, k, n_inputs) at `arguments` (n_args, k, n_args): each argument varied alone."""

    arguments: Array
    inputs: Array


@dataclass(frozen=True)
class Evidence:
    """`seconds_solving` is the time that workers spent in the teacher, for the solves that were not stored already."""

    teacher: AbstractTeacher
    rest: Array
    pool: LabelPool
    results: TrialResults | None
    loops: dict[str, Loops]
    slices: Slices | None
    seconds_solving: float
    seconds_per_solve: float


def focus(teacher: AbstractTeacher, pool: LabelPool) -> Array:
    """The argument (n_args,) that pictures are drawn through: the steady state, or else the most central label."""
    if not teacher.has_rest:
        return pool.arguments[
            np.argmin(np.sum(((pool.arguments - teacher.start.centre) / teacher.start.radius) ** 2, axis=1))
        ]
    parameters = teacher.signature.blocks(teacher.start.centre[None]).parameters
    x, u = teacher.steady_state(parameters)
    return np.asarray(teacher.signature.argument(x, parameters, u)[0])


def compare(
    compiled: CompiledFormula, setup: TrialSetup, labeller: Labeller, starts: Array, steps: int, solves: int
) -> dict[str, Loops]:
    """The closed loops of "controller" and "teacher" from the same starts. Empty if the budget lacks the solves.

    Missions are drawn anew, and run whole. Runs from the feasible `starts` (n, n_args) last until nearly all have
    arrived, since each step costs a solve. With no goal they are long, so that neither law gains by spending what the
    plant had stored. Runs are added until the difference in cost is known precisely, or about `solves` are spent.
    """
    teacher, stated, missions = setup.teacher, steps, None
    if not teacher.mission_steps:
        steps = min(steps if teacher.goal else max(steps, _LONG_RUN, _HORIZONS * teacher.horizon), _MOST_STEPS)
    if teacher.goal and not teacher.mission_steps:
        arrivals = rehearse(teacher, compiled, starts[: 4 * _RUNS_AT_ONCE], steps, seed=0).ends
        steps = min(steps, int(np.quantile(arrivals, 0.9)) + _AFTER_ARRIVAL)
    count = min(max(solves // steps, _FEWEST_RUNS), labeller.spare // (steps + 1))
    if not count:
        return {}
    if teacher.mission_steps:
        drawn = feasible_missions(setup, labeller, count, np.random.default_rng(0))[: labeller.spare // steps]
        starts, missions = drawn.arguments, missions_of(setup, drawn)
    labeller.progress.stage("Comparing closed loops", steps * len(starts := starts[:count]))
    policies: dict[str, Policy] = {"controller": compiled, "teacher": lambda arguments: labeller(arguments).inputs}
    loops: dict[str, Loops] = {}
    for first in range(0, len(starts), _RUNS_AT_ONCE):
        rows = slice(first, first + _RUNS_AT_ONCE)
        for name, policy in policies.items():
            more = _loops(teacher, policy, starts[rows], None if missions is None else missions[rows], steps, first)
            loops[name] = loops[name] + more if first else more
        if (cost := mean_costs(loops)) and cost["runs"] >= _RUNS_AT_ONCE and cost["standard_error"] <= _PRECISE:
            break
    if loops and steps > stated:  # A task may have an end after all, as a road has.
        whole = np.all([np.isfinite(runs.stage_costs) for runs in loops.values()], axis=0).mean(axis=1)
        loops = {name: runs.first(max(int(np.sum(whole > 0.9)), stated)) for name, runs in loops.items()}
    return loops


def slices(labeller: Labeller, through: Array) -> Slices | None:
    """Lines across the box through one argument (n_args,). None if the budget lacks the solves."""
    box = labeller.teacher.start
    lines = np.tile(through, (len(box), _SLICE, 1))
    for i, line in enumerate(lines):
        line[:, i] = np.linspace(box.low[i], box.high[i], _SLICE)
    try:
        return Slices(lines, labeller(lines.reshape(-1, len(box))).inputs.reshape(len(box), _SLICE, -1))
    except OutOfSolvesError:
        return None


def _loops(
    teacher: AbstractTeacher, policy: Policy, starts: Array, missions: Array | None, steps: int, seed: int
) -> Loops:
    loop = closed_loop(teacher, policy, starts, seed, missions)
    arguments, inputs, broken = (np.array(part) for part in zip(*(next(loop) for _ in range(steps)), strict=True))
    costs = teacher.stage_cost(np.vstack(arguments), np.nan_to_num(np.vstack(inputs))).reshape(broken.shape)
    arguments[1:][broken[:-1]] = inputs[1:][broken[:-1]] = np.nan
    return Loops(arguments, inputs, np.where(broken, np.nan, costs))


def mean_costs(loops: dict[str, Loops]) -> dict[str, float] | None:
    """Over the runs that broke no constraint under either law. None if there are too few to give a standard error.

    `excess` is the controller's extra cost as a share of the teacher's, and `standard_error` is that of `excess`.
    """
    whole = np.all([np.isfinite(runs.costs) for runs in loops.values()], axis=0)
    if not loops or whole.sum() < 2:
        return None
    ours, theirs = (loops[name].costs[whole] for name in ("controller", "teacher"))
    if not theirs.mean():
        return None
    residuals = (ours - theirs * ours.mean() / theirs.mean()) / theirs.mean()  # The delta method, for a ratio of means.
    return {
        "controller": float(ours.mean()),
        "teacher": float(theirs.mean()),
        "excess": float((ours.mean() - theirs.mean()) / abs(theirs.mean())),
        "standard_error": float(residuals.std(ddof=1) / np.sqrt(len(ours))),
        "runs": len(ours),
        "steps": len(loops["teacher"].inputs),
    }
