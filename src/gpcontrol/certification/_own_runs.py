"""The teacher's own closed loops, on its exact plant. A copy cannot be expected to do what its teacher does not.

Each step costs a solve, so only a few runs are followed: before training, to refuse a teacher that fails from every
start, and afterwards, to see whether it fails where the controller does. What is found is advice, and never a claim.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.loop import Lockstep
from gpcontrol.teachers import Labels, Outcome
from gpcontrol.trials import STAY, Labeller, Starts, TrialSetup, describe

PLACES = 4
"""How many runs are followed. More make a finding surer."""

# A run whose length is open is followed for at most so many steps, and may count as stuck after the fewest.
_FEWEST_STEPS, _MOST_STEPS = 200, 1600
# It is stuck if its distance from the goal has not fallen below this share while its time doubled.
_PROGRESS = 0.99
# A limit that is broken by less, in half-ranges, is only grazed. A controller that keeps a margin of its own may pass.
_GRAZED = 1e-3
# At most so many missions are drawn for each feasible one that is wanted.
_DRAWN = 50


class OwnRuns(NamedTuple):
    """The `share` of its runs on which the teacher itself fails, and the `words` that say how and what to do."""

    share: float
    words: str


def first_runs(setup: TrialSetup, labeller: Labeller, feasible: Array, rng: np.random.Generator) -> str:
    """Why the teacher's undisturbed loop plainly fails from each of a few `feasible` starts, or "" if it does not.

    A healthy teacher costs one run.
    """
    labeller.progress.stage("Following the teacher's own runs")
    if setup.teacher.mission_steps:
        starts = feasible_missions(setup, labeller, PLACES, rng)
    else:
        starts = setup.starts_at(feasible[:PLACES], rng, held=True)
    solves, faults = labeller.spare // (4 * PLACES), []
    for k in range(PLACES):
        if k == len(starts) or not (fault := _fault(setup, labeller, starts[[k]], None, solves)):
            return ""
        faults.append(fault)
    return f"The teacher's own loop fails from {PLACES} of the {PLACES} starts tried, so no copy can pass. {faults[0]}"


def own_runs(setup: TrialSetup, labeller: Labeller, starts: Starts, steps: int, grace: int) -> OwnRuns | None:
    """Follow the teacher from a few of the `starts` of failed runs. None if too few solves are left."""
    count = min(PLACES, len(starts), labeller.spare // 2 // (steps + 2))
    if not count:
        return None
    labeller.progress.stage("Following the teacher's own runs", steps * count)
    found = (_fault(setup, labeller, starts[[k]], (steps, grace), steps + 1) for k in range(count))
    if not (faults := list(filter(None, found))):
        return OwnRuns(0.0, f"The teacher's own loop succeeds from the {count} such starts tried, on its exact model.")
    counts = " A mission that the teacher fails too still counts." * bool(setup.teacher.mission_steps)
    return OwnRuns(
        len(faults) / count,
        f"The teacher's own loop fails from {len(faults)} of the {count} such starts tried, so copying it better will "
        f"not help.{counts} {faults[0]}",
    )


def feasible_missions(setup: TrialSetup, labeller: Labeller, count: int, rng: np.random.Generator) -> Starts:
    """Up to `count` new missions whose start is feasible, found with at most a tenth of the solves that are left."""
    drawn, rows = setup.draw(rng, min(_DRAWN * count, setup.batch)), np.empty(0, int)
    for first in range(0, min(len(drawn), labeller.spare // 10) - count + 1, count):
        if len(rows) < count:
            solved = labeller(drawn.arguments[first : first + count]).outcomes == Outcome.SOLVED
            rows = np.append(rows, first + np.flatnonzero(solved))
    return drawn[rows[:count]]


def missions_of(setup: TrialSetup, starts: Starts) -> Array:
    """The teacher's parameters (n, steps, n_parameters) on the runs from `starts`, where only its missions move any."""
    teacher = setup.teacher
    blocks = teacher.signature.blocks(starts.arguments)
    schedule = starts.over(teacher.mission_steps or 1)[:, :, setup.own]
    return np.where(np.isin(teacher.plant.parameters.names, teacher.moving), schedule, blocks.parameters[:, None])


def _fault(setup: TrialSetup, labeller: Labeller, start: Starts, tested: tuple[int, int] | None, solves: int) -> str:
    """How the run from one `start` fails, in a sentence. It is "" if it does not, or if `solves` are too few to tell.

    `tested` are the steps and the grace of a controller's runs. Before there is one, only a plain fault counts: the run
    is undisturbed, it may graze a limit, and where the teacher has no input the last one is held.
    """
    plain, (steps, grace) = tested is None, tested or (setup.steps, setup.grace)
    teacher, signature = setup.teacher, setup.teacher.signature
    disturbance, schedule = teacher.disturbance * (not plain), missions_of(setup, start)
    run = Lockstep(teacher.plant, signature, start.arguments, disturbance=disturbance, seed=0, schedule=schedule)
    opening, distances = f"From {describe(signature, start.arguments[0])} it", []
    acted = signature.blocks(start.arguments[0]).previous if signature.previous else teacher.plant.idle_input
    inside, outside, unanswered = 0, 0, ""
    for step in range(min((steps or _MOST_STEPS) + 1, solves)):
        argument = run.arguments[0]
        distances.append(expr.evaluate(setup.arrival, run.arguments)[0].max(initial=-np.inf))
        inside, outside = (inside + 1, 0) if distances[-1] <= 0 else (0, outside + 1)
        if setup.has_grace and outside > (setup.longest_grace if grace is None else grace):
            place = describe(signature, argument)
            return f"{opening} is outside the goal for {outside:,} steps in a row, until {place}. Ease the missions."
        if (step == steps or (steps is None and _is_stuck(distances))) and outside and not setup.has_grace:
            remedy = "Allow more steps if it is only slow, or else change" if steps else "It comes no nearer. Change"
            place = f"after {step:,} steps it is at {describe(signature, argument)}"
            stalled = f"does not end {teacher.goal}: {place}. {remedy} the teacher or its goal"
            return f"{opening} {unanswered or stalled}."
        if step == steps or (plain and teacher.goal and not teacher.mission_steps and inside >= STAY):
            break
        labels = labeller(run.arguments)
        unanswered = unanswered or _unanswered(labels, describe(signature, argument))
        u = acted if plain and labels.outcomes[0] != Outcome.SOLVED else labels.inputs[0]
        if fault := _too_fast(setup, acted, u):
            return f"{opening} {fault}."
        run.advance((acted := u)[None])
        if run.stopped[0]:
            if plain and _only_grazes(setup, argument, u):
                break
            broken = f"breaks a limit or constraint at {describe(signature, argument)}"
            return f"{opening} {unanswered or f'{broken}. Make the teacher keep a margin from it, or narrow start='}."
    return ""


def _is_stuck(distances: list[float]) -> bool:
    """Whether neither the nearest nor the furthest point of the run's second half beats those of its second quarter."""
    if len(distances) < _FEWEST_STEPS or len(distances) % _FEWEST_STEPS:
        return False
    _, before, now = np.split(distances, [len(distances) // 4, len(distances) // 2])
    return bool(now.max() > _PROGRESS * before.max() and now.min() > before.min() - (1 - _PROGRESS) * before.max())


def _too_fast(setup: TrialSetup, before: Array, u: Array) -> str:
    """A move that the model's actuator cannot make, although the teacher's can."""
    plant, own = setup.model.plant, setup.teacher.plant
    for k in np.flatnonzero((np.abs(u - before) > plant.rate_limits) & (plant.rate_limits < own.rate_limits)):
        name, limit = plant.inputs.names[k], plant.rate_limits[k]
        return (
            f"moves {name!r} by {abs(u[k] - before[k]):.3g} in one step, but the model's rate limit is {limit:g}. Give "
            f"the teacher's plant rate_limits={{{name!r}: {limit:g}}} too"
        )
    return ""


def _unanswered(labels: Labels, place: str) -> str:
    if labels.outcomes[0] == Outcome.INFEASIBLE:
        return f"reaches {place}, where it is infeasible. Make it look further ahead, or narrow start="
    if labels.outcomes[0] == Outcome.FAILED:
        return f"reaches {place}, where its solve fails ({labels.reason}). Mend it there"
    return ""


def _only_grazes(setup: TrialSetup, argument: Array, u: Array) -> bool:
    """Whether the step from `argument` under `u` all but keeps the model's limits and the teacher's constraints."""
    limits, own, (x, p, *_) = setup.model.plant.states, setup.teacher.plant, setup.teacher.signature.blocks(argument)
    following = own.step(x, u, p)
    beyond = np.abs(following - limits.centre) / limits.radius - 1
    values = own.constraint_values([x, following, own.states.centre], [u, u, own.inputs.centre], p)
    return bool(beyond.max() <= _GRAZED and np.all(values[:2] <= _GRAZED * np.abs(values).max(axis=0)))
