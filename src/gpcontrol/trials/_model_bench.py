"""Closed loops as they ship: the firmware's `update` on plants drawn from a model, with its sensors and its delay.

A run's start is drawn as the teacher says, and its plant from the model. A parameter that the model draws takes that
draw, also where the teacher is asked whether the start is feasible. Any other is known to the firmware. Limits are
those of the model's plant, which may be wider than those that the teacher plans within.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula, Formula, model_facts
from gpcontrol.errors import Error
from gpcontrol.loop import ClosedLoop, Feedback, Runs, Scenario, choose_sampler
from gpcontrol.model import UncertainPlant
from gpcontrol.observer import design_observer
from gpcontrol.plant import Plant
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.trials._bench import Bench, Starts
from gpcontrol.trials._rehearsal import STAY, Rehearsal

# Whole runs are kept for this many steps in all at a time, which bounds the memory that they take.
_STEPS_AT_ONCE = 2**18


def bench_for(law: AbstractTeacher, model: Any) -> Bench:
    """A teacher whose plant has sensors or a delay is never tried without them: by default it is its own model."""
    if model is None:
        return Bench(law) if law.plant.is_ideal else ModelBench(law, UncertainPlant(law.plant))
    if not isinstance(model, UncertainPlant):
        raise Error(f"model must be a gpc.UncertainPlant, not {type(model).__name__}. Write gpc.UncertainPlant(plant).")
    return ModelBench(law, model)


class ModelBench(Bench):
    """Plants drawn from `model`, run through the `observer` that is designed from it.

    Attributes:
        names: The model's parameters, and then those that only the law has.
    """

    def __init__(self, law: AbstractTeacher, model: UncertainPlant) -> None:
        _check(law, model.plant)
        super().__init__(law)
        self.model = model.replace(backtest=None)
        self.observer = design_observer(model, law.signature, start=law.start, disturbance=law.disturbance)
        self.names = tuple(dict.fromkeys(model.plant.parameters.names + law.plant.parameters.names))
        self.key = storage.digest(self.model.to_json())

    def draw(self, rng: np.random.Generator, count: int) -> Starts:
        return self.starts_at(self.law.draw(rng, count), rng, held=False)

    def starts_at(self, arguments: Array, rng: np.random.Generator, *, held: bool) -> Starts:
        """Draw a plant for each of `arguments` (n, n_args). Drawn parameters replace theirs, unless those are `held`.

        Holding them loses their correlation with the rest of a fitted model, so it is for training only.
        """
        law, model, count = self.law, self.model, len(arguments)
        x, p, _ = law.signature.split(arguments)
        values = dict(zip(model.plant.parameters.names, model.plant.parameters.sample(rng, count).T, strict=True))
        own = dict(zip(law.plant.parameters.names, p.T, strict=True))
        worlds = model.draw(rng, count, {name: (values | own)[name] for name in model.conditions})
        drawn = dict(zip(model.drawn, worlds.parameters.T, strict=True))
        values |= drawn | own if held else own | drawn

        def table(names: tuple[str, ...]) -> Array:
            return np.reshape([values[name] for name in names], (len(names), count)).T

        box, idle = law.plant.parameters, np.tile(law.plant.idle_input, (count, 1))
        arguments = law.signature.join(x, np.clip(table(box.names), box.low, box.high), idle)
        return Starts(arguments, table(self.names), replace(worlds, parameters=table(model.drawn), start=0 * x))

    def compile(self, formula: Formula) -> CompiledFormula:
        return CompiledFormula(replace(formula, observer=self.observer))

    def loop(self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int, **options: Any) -> ClosedLoop:
        return self.loop_of(compiled.feedback, starts, steps, seed, **options)

    def loop_of(
        self, feedback: Feedback, starts: Starts, steps: int, seed: int, before: Array | None = None, **options: Any
    ) -> ClosedLoop:
        """`before` (n_inputs,) acts until the first input does. By default that is the idle input."""
        model, names = self.model, self.names
        assert starts.parameters is not None
        scenario = Scenario(
            x0=self.law.signature.split(starts.arguments)[0],
            names=names,
            given=frozenset(names) - set(model.drawn),
            schedule=np.zeros((steps, len(names))),
            own=starts.parameters,
            previous=model.plant.idle_input if before is None else before,
            previous_is_given=True,
            disturbance=self.law.disturbance,
            worlds=starts.worlds,
        )
        sampler = choose_sampler("auto", model, steps)
        return ClosedLoop(model, feedback, scenario, seed=(seed,), sampler=sampler, **options)

    def followed(self, loop: ClosedLoop, starts: Starts) -> Iterator[tuple[Array, Runs]]:
        """The runs from `starts`, some at a time, with their true arguments (n, steps, n_args) after each step."""
        signature, steps = self.law.signature, loop.scenario.steps
        size = max(_STEPS_AT_ONCE // steps // 64, 1) * 64
        for first in range(0, len(starts), size):
            runs = loop(range(first, min(first + size, len(starts))))
            p = signature.split(starts.arguments[first : first + size, None])[1].repeat(steps, axis=1)
            yield signature.join(runs.states[:, 1:], p, runs.inputs), runs

    def rehearse(self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int) -> Rehearsal:
        """Runs for training. One has arrived once it stays in the goal for a while: noise may take it out again."""
        steps, parts = max(steps, STAY), []
        for arguments, runs in self.followed(self.loop(compiled, starts, steps, seed), starts):
            arguments = np.where(np.isnan(arguments), self.law.start.centre, arguments)
            inside = self.arrived(np.vstack(arguments)).reshape(len(arguments), steps)
            stays = np.asarray(np.lib.stride_tricks.sliding_window_view(inside, STAY, axis=1).all(axis=2))
            outside = ~self.model.plant.states.contains(runs.states[:, 1:])
            event = np.where(runs.failed[:, None], outside[:, : stays.shape[1]], stays)
            ends = np.where(event.any(axis=1), event.argmax(axis=1), steps - 1)
            parts.append((arguments, ends, runs.failed, ~runs.failed & ~stays.any(axis=1)))
        arguments, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Rehearsal(np.vstack([starts.arguments[None], arguments.transpose(1, 0, 2)]), *rest)

    def arrived(self, arguments: Array) -> NDArray[np.bool_]:
        """In the goal, or so once each entry has been moved towards the steady state by up to its slack."""
        law = self.law
        inside = law.settled(arguments)
        if self.slack.any() and not inside.all():
            outside = arguments[~inside]
            p = law.signature.split(outside)[1]
            distinct, which = np.unique(p, axis=0, return_inverse=True) if p.size else (p[:1], np.zeros(len(p), int))
            x, u = law.steady_state(distinct)
            away = outside - law.signature.join(x[which], p, u[which])
            inside[~inside] = law.settled(outside - np.clip(away, -self.slack, self.slack))
        return inside

    def facts(self, steps: int) -> dict[str, Any]:
        law, model = self.law, self.model
        slack = {name: size for name, size in zip(law.start.names, self.slack.tolist(), strict=True) if size}
        room = ", ".join(f"{size:g} in {name}" for name, size in slack.items())
        start = law.start.limits | model.plant.parameters.only(self.observer.estimated).limits
        return {
            "start": dict(list(start.items())[: len(law.plant.states) + len(law.plant.parameters)]),
            "goal": f"{law.goal}, give or take {room}" if slack else law.goal,
            "model": model_facts(model, self.observer, slack, choose_sampler("auto", model, steps)),
        }

    def record(self) -> dict[str, Any]:
        return {"model": self.model.to_json(), "slack": self.slack.tolist()}


def _check(law: AbstractTeacher, plant: Plant) -> None:
    """Refuse a model that is not of the plant that the teacher drives."""
    own = law.plant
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
