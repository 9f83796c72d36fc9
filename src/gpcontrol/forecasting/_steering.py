"""Any kind of controller, in the form in which rollouts run it: as C where possible, else as Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import arrays, native
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._isolation import fresh_copy, snapshot, takes_parameters, traced_if_pure
from gpcontrol.forecasting._scenario import Scenario
from gpcontrol.mpc import Law, Outcome
from gpcontrol.plant import Plant, Signals, Signature, c_function

_LONGEST_OPTIMISED = 10_000
_UNOPTIMISED = '#ifdef __clang__\n__attribute__((optnone, noinline))\n#else\n__attribute__((optimize("O0")))\n#endif\n'
_NO_SIGNALS = Signals.parse("parameters", {})


class Wiring(NamedTuple):
    """Where each of a controller's signals stands among the plant's, or among the scenario's parameters."""

    states: tuple[int, ...] = ()
    parameters: tuple[int, ...] = ()
    previous: tuple[int, ...] = ()
    inputs: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Steering:
    """One of three: a `sequence` (steps, n_inputs) of inputs, the C `source` of a law with its initial `memory`, or a
    Python function `start(rng)`. With `copied`, that hands out copies of a function that was not written for it.
    """

    signature: Signature
    sequence: Array | None = None
    source: str = ""
    memory: Array = field(default_factory=lambda: np.empty(0))
    start: Callable[[np.random.Generator], Callable[[Array], Any]] | None = None
    copied: bool = False
    wiring: Wiring = field(default_factory=Wiring)

    def wired(self, plant: Plant, scenario: Scenario) -> Steering:
        """This controller connected to a plant, signal by signal, by name."""
        signature = self.signature
        if not math.isclose(signature.dt, plant.dt, rel_tol=1e-9):
            raise Error(
                f"The controller's time step is {signature.dt:g}, but the plant's is {plant.dt:g}. They must agree."
            )
        if set(signature.inputs.names) != set(plant.inputs.names):
            raise Error(
                f"The controller drives {list(signature.inputs.names)}, but the plant's inputs are "
                f"{list(plant.inputs.names)}. Signals are matched by name."
            )
        for name in signature.states.names:
            if name not in plant.states.names:
                raise Error(f"The controller reads {name!r}, but the plant's states are {list(plant.states.names)}.")
        for name in signature.parameters.names:
            if name not in scenario.names:
                raise Error(f"The controller's parameter {name!r} has no value. Pass parameters={{{name!r}: ...}}.")
        inputs = tuple(map(plant.inputs.index, signature.inputs.names))
        wiring = Wiring(
            tuple(map(plant.states.index, signature.states.names)),
            tuple(map(scenario.names.index, signature.parameters.names)),
            inputs if signature.previous else (),
            inputs,
        )
        return replace(self, wiring=wiring)


def steering_of(controller: Any, plant: Plant, scenario: Scenario) -> Steering:
    """Recognise the controller, and connect it to the plant."""
    if isinstance(controller, type):
        raise Error(f"The controller is the class {controller.__name__}. Pass an instance of it.")
    signature = getattr(controller, "signature", None)
    declared = isinstance(signature, Signature)
    if not isinstance(signature, Signature):
        signature = Signature(plant.dt, plant.states, _NO_SIGNALS, plant.inputs, previous=False)
    if is_sequence(controller):
        steering = Steering(signature, sequence=_sequence(controller, plant, scenario.steps))
    elif declared and hasattr(controller, "c_source"):
        real = native.C_TYPES[controller.precision]
        steering = Steering(signature, source=_law(controller.c_source("distilled"), signature, real=real))
    elif declared and hasattr(controller, "recursion"):
        steering = _recursive(signature, controller.recursion, controller.memory)
    elif isinstance(controller, Law):
        steering = Steering(signature, start=functools.partial(_start_solving, controller))
    elif callable(getattr(controller, "start", None)):
        steering = Steering(signature, start=controller.start)
    elif callable(controller):
        steering = _function(controller, signature, declared, plant, scenario)
    else:
        raise Error(
            "The controller must be a function of the state, an object whose start(rng) returns one, or an array of "
            f"inputs, not {type(controller).__name__}."
        )
    unused = scenario.given - {*plant.parameters.names, *steering.signature.parameters.names}
    if unused:
        raise Error(f"Neither the plant nor the controller has the parameter {min(unused)!r}. Check its name.")
    return steering.wired(plant, scenario)


def straight_line(function: ca.Function, name: str) -> str:
    """The C of an expression. A long one is left unoptimised, which would take longer than all the rollouts."""
    source = c_function(function, name)
    if function.n_instructions() <= _LONGEST_OPTIMISED:
        return source
    return _UNOPTIMISED + source


def is_sequence(controller: Any) -> bool:
    """Whether the "controller" is a table of inputs."""
    return isinstance(controller, list | tuple) or hasattr(controller, "__array__")


def _sequence(inputs: Any, plant: Plant, steps: int) -> Array:
    values = arrays.floats("The input sequence", inputs)
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] != (len(plant.inputs),) or len(values) < steps:
        raise Error(
            f"The input sequence needs a row for each of {steps} steps and a column for each of "
            f"{list(plant.inputs.names)}, but has shape {values.shape}."
        )
    for step, column in np.argwhere(~np.isfinite(values[:steps]))[:1]:
        raise Error(f"The input {plant.inputs.names[column]!r} is {values[step, column]} at step {step}. Fill it in.")
    return values[:steps]


def _function(function: Any, signature: Signature, declared: bool, plant: Plant, scenario: Scenario) -> Steering:
    boxes = [signature.arguments]
    if not declared and takes_parameters(function):
        if not scenario.names:
            raise Error(
                "The controller needs more than the state, but there are no parameters. Write it as f(x), or as "
                "f(x, p) with parameters={name: values}, which is also the way to give it the time."
            )
        # The box serves only to check the trace, so it need only reach around the values that occur.
        reach = np.abs(scenario.schedule).max(axis=0) + 1
        limits = dict(zip(scenario.names, zip(-reach, reach, strict=True), strict=True)) | plant.parameters.limits
        signature = replace(signature, parameters=Signals.parse("parameters", limits))
        boxes.append(signature.parameters)
    pickled = snapshot(function)
    traced = traced_if_pure(pickled, boxes, signature.inputs.names, scenario.steps)
    if traced is None:
        split = len(boxes[0]) if len(boxes) > 1 else None
        return Steering(signature, start=functools.partial(_start_copy, pickled, split), copied=True)
    columns, memory = traced.sx_in(), ca.SX(0, 1)
    recursion = ca.Function("recursion", [memory, ca.vertcat(*columns)], [traced(*columns), memory])
    return _recursive(signature, recursion, np.empty(0))


def _recursive(signature: Signature, recursion: ca.Function, memory: Array) -> Steering:
    """From a function `(memory, argument) -> (input, next memory)`."""
    return Steering(
        signature, source=_law(straight_line(recursion, "recursion"), signature, memory=len(memory)), memory=memory
    )


def _law(source: str, signature: Signature, *, real: str = "", memory: int = 0) -> str:
    arguments = len(signature.arguments)
    return native.render(
        "gpcontrol.forecasting", "law.c.j2", source=source, real=real, memory=memory, arguments=arguments
    )


def _start_copy(pickled: bytes, split: int | None, rng: np.random.Generator) -> Callable[[Array], Any]:
    function = fresh_copy(pickled, rng)
    return function if split is None else lambda argument: function(argument[:split], argument[split:])


def _start_solving(law: Law, rng: np.random.Generator) -> Callable[[Array], Array]:
    def solve(argument: Array) -> Array:
        labels = law.label(argument[None])
        if labels.outcomes[0] != Outcome.SOLVED:
            outcome = Outcome(labels.outcomes[0]).name.lower()
            raise Error(f"it has no input here ({outcome}). Wrap it in a function with a fallback.")
        return labels.inputs[0]

    return solve


class PythonRun:
    """One run of a Python controller, whose faults are reported with their rollout and step."""

    def __init__(self, steering: Steering, rng: np.random.Generator, rollout: int) -> None:
        assert steering.start is not None
        self._rollout = rollout
        self._wiring = [np.array(indices, dtype=np.intp) for indices in steering.wiring]
        try:
            self._function = steering.start(rng)
        except Exception as error:
            raise Error(
                f"In rollout {rollout}, before step 0, the controller's start(rng) raised {error!r}."
            ) from error
        if not callable(self._function):
            raise Error(f"The controller's start(rng) must return a function of the state, not {self._function!r}.")

    def __call__(self, step: int, reading: Array, parameters: Array, previous: Array, out: Array) -> None:
        states, given, moves, inputs = self._wiring
        argument = reading[states]
        if len(given) or len(moves):
            argument = np.concatenate([argument, parameters[given], previous[moves]])
        try:
            answer = self._function(argument)
        except Exception as error:
            raise controller_failure(f"raised {type(error).__name__}: {error}", self._rollout, step, reading) from error
        try:
            u = np.asarray(answer, dtype=np.float64).ravel()
        except (TypeError, ValueError):
            u = np.empty(0)
        if len(u) != len(inputs) or not all(map(math.isfinite, u.tolist())):
            raise controller_failure(f"returned {answer!r}", self._rollout, step, reading)
        out[inputs] = u

    @property
    def events(self) -> Mapping[str, int]:
        """What the run has counted in its attribute `events`, such as steps on a fallback."""
        events = getattr(self._function, "events", None)
        return events if isinstance(events, Mapping) else {}


def controller_failure(fault: str, rollout: int, step: int, reading: Array) -> Error:
    return Error(
        f"In rollout {rollout} at step {step}, seeing the state {reading.tolist()}, the controller "
        f"{fault.rstrip('.')}. It must return one finite number for each input, at any state."
    )
