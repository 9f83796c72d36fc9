"""Where a controller's closed loops are tried: which starts are drawn, on what plant, and when a run has arrived.

Every run that a claim counts goes through one `TrialSetup`, and training uses the same one. A run is the firmware's
`update` on a plant drawn from a model, with its sensors and its delay. The teacher's exact plant is the model that has
no uncertainty and needs no observer.

A run's start and its mission are drawn as the teacher says. A parameter that the model draws takes that draw instead,
unless the mission gives it, and the firmware is told all the others. Each *load* steps once in mid-run, to any value in
its range. Limits are those of the model's plant, which may be wider than those that the teacher plans within.

Noise keeps a loop from resting, so a default goal has a *goal margin*: a run has arrived if it is in the goal once each
state has been moved towards its rest by up to that margin. `arrival` is this rule, for trials, checks and training.

A run fails if it breaks a limit or has not arrived at its end. A mission's goal moves, so a mission fails instead if it
is outside the goal for more steps in a row than its *grace*.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, storage
from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.errors import Error
from gpcontrol.loop import ClosedLoop, Feedback, Runs, Scenario, Scoring, choose_sampler
from gpcontrol.model import UncertainPlant
from gpcontrol.observer import Observer, design_observer
from gpcontrol.parallel import Workers
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.trials._ranges import drawn_ranges, narrowed
from gpcontrol.trials._rehearsal import MAX_STEPS, STAY, Rehearsal
from gpcontrol.trials._starts import Starts

# Whole runs are kept for this many steps in all at a time, which bounds the memory that they take.
_STEPS_AT_ONCE = 2**18
# Where training chooses the length of a run, loads step within two of the teacher's horizons, or within so many steps.
_LOAD_STEPS = 20
_TYPICAL_STARTS = 1000
# The numbers in the schedules of one batch of starts.
_SCHEDULED = 2**22


class Outcomes(NamedTuple):
    """What became of n runs.

    Attributes:
        broken, failed: Which runs broke a limit, and which did that or missed the goal.
        away: On missions, the most steps in a row that each was outside the goal.
        means, worsts: (n, n_watched) of each watched figure after the grace. They are infinite for a broken run.
    """

    broken: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    away: NDArray[np.int32]
    means: Array
    worsts: Array


class TrialSetup:
    """Plants drawn from `model`. Without one it is the teacher's plant, with whatever sensors and delay that has.

    Attributes:
        observer: What is shipped before the law, or None if the law reads the exact state at once.
        names: The model's parameters, and then those that only the teacher has.
        steps: The length of every run, if the user or the missions fix it. Otherwise training chooses one.
        grace: That of the missions and of the watched figures, if the user stated it.
        ranges: Those that are really drawn, for each entry of a start but the preview.
        stepped, last_load_step: The loads that step in mid-run, and the latest step at which one does.
        pinned: Values for parameters that the model would draw. Only the search for a cause has any.
        goal_margin: By how much (n_args,) a default goal is enlarged. It is fixed before training begins.
        settling: The steps that noise and an uncertain plant need to show how far they carry a loop from its rest.
        key: A digest of all that the runs depend on besides the teacher.
    """

    def __init__(
        self,
        teacher: AbstractTeacher,
        model: UncertainPlant | None = None,
        *,
        steps: int | None = None,
        grace: int | None = None,
    ) -> None:
        self.teacher, self.steps, self.grace = teacher, steps or teacher.mission_steps, grace
        exact = model is None and teacher.plant.is_ideal
        model = UncertainPlant(teacher.plant) if model is None else model
        _check(teacher, model)
        self.observer = None if exact else observer_for(teacher, model)
        self.model = model.replace(backtest=None)
        self.names = tuple(dict.fromkeys(model.plant.parameters.names + teacher.plant.parameters.names))
        self.stepped = model.loads.only([name for name in model.loads.names if name not in teacher.moving])
        self.ranges, self.pinned = drawn_ranges(teacher, model), dict[str, float]()
        self.last_load_step = max(2 * teacher.horizon, _LOAD_STEPS) if self.steps is None else max(self.steps // 2, 1)
        self.goal_margin, self.settling = np.zeros(len(teacher.start)), 0
        self.key = "" if exact else storage.digest(self.model.to_json())

    def changed(self, **attributes: Any) -> TrialSetup:
        """A copy with other values of some attributes, which are taken as they are."""
        other = copy.copy(self)
        if "goal_margin" in attributes:
            vars(other).pop("arrival", None)
        vars(other).update(attributes)
        return other

    @property
    def least_steps(self) -> int:
        """The shortest run that training may choose: it outlasts the loads' steps, the settling and the grace."""
        return max(self.last_load_step * bool(self.stepped) + self.settling, 2 * (self.grace or 0))

    @property
    def longest_grace(self) -> int:
        """With a longer one, a mission could spend most of its time outside the goal in one stretch."""
        return (self.steps or MAX_STEPS) // 2

    @property
    def has_grace(self) -> bool:
        """Whether runs are judged by how long they stay outside the goal, and not by where they end."""
        return self.teacher.mission_steps is not None and bool(self.teacher.goal)

    @property
    def batch(self) -> int:
        """How many starts to hold at once, since each may have a long schedule."""
        length = max(self.teacher.mission_steps or 1, self.last_load_step * bool(self.stepped))
        return max(_SCHEDULED // (length * max(len(self.names), 1)), 64)

    def draw(self, rng: np.random.Generator, count: int) -> Starts:
        """Independent starts, from the distribution that the claims are about."""
        missions = self.teacher.draw_missions(rng, count)
        return self.starts_at(missions.arguments, rng, held=False, missions=missions.schedule)

    def starts_at(
        self, arguments: Array, rng: np.random.Generator, *, held: bool, missions: Array | None = None
    ) -> Starts:
        """Draw a plant, and the steps of its loads, for each of `arguments` (n, n_args).

        Args:
            held: Whether the arguments keep their values of the parameters that the model draws. That loses their
                correlation with the rest of a fitted model, so it is for training only.
            missions: How the teacher's parameters go on (n, steps, n_parameters). By default they follow their
                preview, and then stand still.
        """
        teacher, model, count = self.teacher, self.model, len(arguments)
        signature, box = teacher.signature, teacher.plant.parameters
        values = dict(zip(model.plant.parameters.names, model.plant.parameters.sample(rng, count).T, strict=True))
        own = dict(zip(box.names, signature.blocks(arguments).parameters.T, strict=True))
        realisations = model.draw(rng, count, {name: (values | own)[name] for name in model.conditions} | self.pinned)
        drawn = dict(zip(model.drawn, realisations.parameters.T, strict=True))
        values |= own | drawn | {name: own[name] for name in (box.names if held else teacher.moving)}

        def table(names: tuple[str, ...]) -> Array:
            return np.reshape([values[name] for name in names], (len(names), count)).T

        arguments = signature.updated(arguments, parameters=np.clip(table(box.names), box.low, box.high))
        if self.observer is not None:  # The firmware starts from its `init`.
            arguments = signature.updated(arguments, previous=teacher.plant.idle_input)
        realisations = replace(realisations, parameters=table(model.drawn), start=np.zeros_like(realisations.start))
        if missions is None:
            missions = signature.over_horizon(arguments)
        return Starts(arguments, table(self.names), realisations, self._schedule(table(self.names), missions, rng))

    def _schedule(self, first: Array, missions: Array, rng: np.random.Generator) -> Array | None:
        """From the `first` values (n, n_names), each moves as its mission does, or as a load steps."""
        length = max(missions.shape[1], 1 + self.last_load_step * bool(self.stepped))
        if length == 1:
            return None
        schedule = np.repeat(first[:, None], length, axis=1)
        for j in np.flatnonzero(np.any(missions != missions[:, :1], axis=(0, 1))):
            schedule[:, :, self.own[j]] = missions[:, :, j].take(np.arange(length), axis=1, mode="clip")
        for name, after in zip(self.stepped.names, self.stepped.sample(rng, len(first)).T, strict=True):
            when = rng.integers(1, self.last_load_step, (len(first), 1), endpoint=True)
            column = schedule[:, :, self.names.index(name)]
            np.copyto(column, after[:, None], where=np.arange(length) >= when)
        return schedule

    @property
    def own(self) -> list[int]:
        """The places of the teacher's parameters among `names`."""
        return [self.names.index(name) for name in self.teacher.plant.parameters.names]

    def compile(self, formula: Formula) -> CompiledFormula:
        """The code that is tested and shipped for a law. It flags a parameter that it is told beyond those drawn."""
        estimated = () if self.observer is None else self.observer.estimated
        told = self.ranges.only([name for name in formula.signature.parameters.names if name not in estimated])
        box = narrowed(formula.box, formula.signature, told)
        return CompiledFormula(replace(formula, box=box, observer=self.observer))

    def loop(
        self, feedback: Feedback, starts: Starts, steps: int, seed: int, *, verdicts_only: bool = False
    ) -> ClosedLoop:
        """The runs of `steps` steps from `starts`."""
        return self.loop_in(self.scenario(starts, steps), feedback, seed, verdicts_only=verdicts_only)

    def scenario(self, starts: Starts, steps: int) -> Scenario:
        """Every parameter is given to the plant. A feedback is told only those that its signature names."""
        signature = self.teacher.signature
        first = signature.blocks(starts.arguments)
        return Scenario(
            x0=first.states,
            names=self.names,
            given=frozenset(self.names),
            schedule=starts.over(1) if starts.schedule is None else starts.schedule,
            own=np.zeros(len(self.names)),
            previous=first.previous if signature.previous else self.model.plant.idle_input,
            previous_is_given=True,
            disturbance=self.teacher.disturbance,
            realisations=starts.realisations,
            steps=steps,
        )

    def loop_in(self, scenario: Scenario, feedback: Feedback, seed: int, *, verdicts_only: bool = False) -> ClosedLoop:
        """The same, for a scenario that the caller has changed."""
        sampler = choose_sampler("auto", self.model, scenario.steps)
        return ClosedLoop(self.model, feedback, scenario, seed=(seed,), sampler=sampler, verdicts_only=verdicts_only)

    def failures(
        self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int, pool: Workers, grace: int = 0
    ) -> NDArray[np.bool_]:
        """Which runs of `steps` steps fail. Only missions have a `grace`."""
        return self.outcomes(compiled, starts, steps, seed, pool, grace).failed

    def outcomes(
        self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int, pool: Workers, grace: int = 0
    ) -> Outcomes:
        """The same runs, with all that claims count of them."""
        scenario = self.scenario(starts, steps)
        if self.has_grace or self.teacher.watched:
            scenario = replace(scenario, scoring=Scoring(self.teacher.signature, self.arrival, self._watch, grace))
        runs = self.loop_in(scenario, compiled.feedback, seed, verdicts_only=True).run(len(starts), pool)
        missed = runs.away > grace if self.has_grace else ~self.ended_in_goal(runs, starts, steps)
        unknown = runs.failed[:, None] | np.isnan(runs.means)
        means, worsts = (np.where(unknown, np.inf, figures) for figures in (runs.means, runs.worsts))
        return Outcomes(runs.failed, runs.failed | missed, runs.away, means, worsts)

    @functools.cached_property
    def _watch(self) -> ca.Function:
        argument, u, _ = self.teacher.symbols()
        x, p, *_ = self.teacher.signature.blocks(argument)
        return ca.Function("watched", [argument, u], [self.teacher.watch(x, u, p)])

    def ended_in_goal(self, runs: Runs, starts: Starts, steps: int) -> NDArray[np.bool_]:
        """Whether each of these `runs` had arrived after its last step."""
        schedule = starts.over(1) if starts.schedule is None else starts.schedule
        p = schedule[:, min(steps, schedule.shape[1] - 1)]
        return self.arrived(self.teacher.signature.argument(runs.states[:, -1], p[:, self.own], runs.inputs[:, -1]))

    def followed(self, loop: ClosedLoop, starts: Starts, pool: Workers | None = None) -> Iterator[tuple[Array, Runs]]:
        """The runs from `starts`, some at a time, with their true arguments (n, steps, n_args) after each step.

        The previews in those arguments stand still.
        """
        signature, steps = self.teacher.signature, loop.scenario.steps
        size = max(_STEPS_AT_ONCE // steps // 64, 1) * 64
        for first in range(0, len(starts), size):
            runs = loop.run(min(size, len(starts) - first), pool or Workers(workers=1), after=first)
            p = starts[first : first + size].over(steps + 1)[:, 1:, self.own]
            yield signature.argument(runs.states[:, 1:], p, runs.inputs), runs

    def rehearse(self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int) -> Rehearsal:
        """Runs for training. One has arrived once it stays in the goal for a while after its parameters' last change.

        Noise may take it out again.
        """
        steps, parts = max(steps, STAY) + self.last_load_step * bool(self.stepped), []
        changes = starts.last_change
        for arguments, runs in self.followed(self.loop(compiled.feedback, starts, steps, seed), starts):
            arguments = np.where(np.isnan(arguments), self.teacher.start.centre, arguments)
            inside = self.arrived(np.vstack(arguments)).reshape(len(arguments), steps)
            stays = np.asarray(np.lib.stride_tricks.sliding_window_view(inside, STAY, axis=1).all(axis=2))
            stays &= np.arange(stays.shape[1]) >= changes[: len(stays), None]
            outside, changes = ~self.model.plant.states.contains(runs.states[:, 1:]), changes[len(stays) :]
            event = np.where(runs.failed[:, None], outside[:, : stays.shape[1]], stays)
            ends = np.where(event.any(axis=1), event.argmax(axis=1), steps - 1)
            parts.append((arguments, ends, runs.failed, ~runs.failed & ~stays.any(axis=1)))
        arguments, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Rehearsal(np.vstack([starts.arguments[None], arguments.transpose(1, 0, 2)]), *rest)

    @functools.cached_property
    def arrival(self) -> ca.Function:
        """From a true argument to results that are all at most 0 where a run has arrived."""
        teacher, signature = self.teacher, self.teacher.signature
        argument = teacher.symbols()[0]
        rest = teacher.resting(signature.blocks(argument).parameters)
        nearer = argument
        if self.goal_margin.any():
            x, u = ca.vertsplit(rest, [0, len(signature.states), rest.numel()])
            away = argument - signature.updated(argument, states=x, previous=u)
            nearer = argument - ca.fmin(ca.fmax(away, -self.goal_margin), self.goal_margin)
        return ca.Function("arrival", [argument], [ca.densify(teacher.arrival(nearer, rest))])

    def arrived(self, arguments: Array) -> NDArray[np.bool_]:
        """Whether a run has arrived at each of the true `arguments` (n, n_args). It has not at one that is NaN."""
        return np.asarray(np.all(expr.evaluate(self.arrival, arguments)[0] <= 0, axis=1))


def observer_for(teacher: AbstractTeacher, model: UncertainPlant) -> Observer:
    """The observer whose first estimate suits the teacher's starts."""
    starts = teacher.signature.blocks(teacher.draw(np.random.default_rng(0), _TYPICAL_STARTS)).states
    return design_observer(
        model, teacher.signature, start=teacher.start, starts=starts, disturbance=teacher.disturbance
    )


def _check(teacher: AbstractTeacher, model: object) -> None:
    """Refuse a model that is not of the plant that the teacher drives."""
    if not isinstance(model, UncertainPlant):
        raise Error(f"model must be a gpc.UncertainPlant, not {type(model).__name__}. Write gpc.UncertainPlant(plant).")
    own, plant = teacher.plant, model.plant
    for name in set(teacher.signature.preview) & set(model.drawn):
        raise Error(
            f"The teacher has a preview of {name!r}, but the model says that nobody knows it. Leave it out of "
            "preview=, or out of the model's unknown=, varying= and loads=."
        )
    if not np.isclose(own.dt, plant.dt, rtol=1e-9, atol=0):
        raise Error(f"The teacher's time step is {own.dt:g}, but the model's is {plant.dt:g}. They must agree.")
    for kind in ("states", "inputs"):
        if (ours := getattr(own, kind).names) != (theirs := getattr(plant, kind).names):
            raise Error(
                f"The teacher's {kind} are {list(ours)}, but the model's are {list(theirs)}. Give both the same, in "
                "the same order."
            )
    for i in np.flatnonzero((own.inputs.low < plant.inputs.low) | (own.inputs.high > plant.inputs.high)):
        name = own.inputs.names[i]
        raise Error(
            f"The teacher may drive {name!r} within {own.inputs.limits[name]}, but the model's actuator stops at "
            f"{plant.inputs.limits[name]}. Narrow the teacher's limits."
        )
    if not own.is_ideal and (own.outputs.names, own.delay) != (plant.outputs.names, plant.delay):
        raise Error(
            f"The teacher's plant has the outputs {list(own.outputs.names)} and a delay of {own.delay}, but the "
            f"model's has {list(plant.outputs.names)} and {plant.delay}. State them alike, or on the model's alone."
        )
