"""Everything that users may pass as a controller, adapted to the protocol: as C where possible, else as Python."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop._isolation import fresh_copy, snapshot, takes_parameters, traced_if_pure
from gpcontrol.loop._protocol import UPDATE, CompiledFeedback, Feedback, PythonFeedback, Wrapper
from gpcontrol.loop._scenario import Scenario
from gpcontrol.plant import Plant, Signals, Signature

_NO_SIGNALS = Signals.parse("parameters", {})
# The memory after the last input counts the steps, and the numbers are the table of inputs.
_REPLAY = """{update}
{{
    const double *row = numbers + (long)memory[{size}] * {size};
    for (int i = 0; i < {size}; i++) input[i] = row[i];
    memory[{size}] += 1;
    return 0;
}}"""


def feedback_of(controller: Any, plant: Plant, scenario: Scenario, *, raw: bool = False) -> Feedback:
    """Recognise the controller.

    One that names no signals of its own drives every input, and reads every state, or with `raw` every output.
    """
    signature = Signature(plant.dt, plant.outputs if raw else plant.states, _NO_SIGNALS, plant.inputs, previous=False)
    if isinstance(controller, type):
        raise Error(f"The controller is the class {controller.__name__}. Pass an instance of it.")
    if isinstance(controller, Wrapper):
        return controller.around(feedback_of(controller.inner, plant, scenario, raw=raw))
    if (control := sys.modules.get("control")) and isinstance(controller, getattr(control, "InputOutputSystem", ())):
        reads = plant.outputs if _reads_outputs(controller, plant) else signature.states
        return _system(controller, control, replace(signature, states=reads, parameters=_parameters(plant, scenario)))
    if isinstance(getattr(controller, "signature", None), Signature) and hasattr(controller, "feedback"):
        feedback: Feedback = controller.feedback()
        return feedback
    if is_sequence(controller):
        table = input_table(controller, plant, scenario.steps)
        signature = replace(signature, states=_NO_SIGNALS)
        return CompiledFeedback(signature, _REPLAY.format(update=UPDATE, size=len(plant.inputs)), table, np.zeros(1))
    if callable(getattr(controller, "start", None)):
        return PythonFeedback(signature, controller.start)
    if callable(controller):
        if takes_parameters(controller):
            if not scenario.names:
                raise Error(
                    "The controller needs more than the state, but there are no parameters. Write it as f(x), or as "
                    "f(x, p) with parameters={name: values}, which is also the way to give it the time."
                )
            signature = replace(signature, parameters=_parameters(plant, scenario))
        return _function(controller, signature, scenario.steps)
    raise Error(
        "The controller must be a function of the state, an object whose start(rng) returns one, a python-control "
        f"system, or an array of inputs, not {type(controller).__name__}."
    )


def recursive_feedback(signature: Signature, recursion: ca.Function, memory: Array) -> CompiledFeedback:
    """From an expression `(memory, argument) -> (input, next memory)`, and the first `memory`."""
    sizes = len(signature.inputs), len(memory), len(signature.states), len(signature.given)
    previous, own, reading, parameters = (ca.SX.sym("a", size) for size in sizes)
    u, following = recursion(own, signature.with_given(reading, parameters, previous))
    function = ca.Function("recursion", [previous, own, reading, parameters], [ca.densify(u), ca.densify(following)])
    graph, numbers = expr.constants_as_data(expr.to_graph(function))
    own_memory = f"memory + {len(signature.inputs)}"
    call = f"recursion(memory, {own_memory}, reading, parameters, numbers, input, {own_memory});"
    source = f"{expr.c_function(graph, 'recursion')}\n{UPDATE}\n{{\n    {call}\n    return 0;\n}}\n"
    return CompiledFeedback(signature, expr.with_elementary(source, vectorised=False), numbers, memory)


def is_sequence(controller: Any) -> bool:
    """Whether the "controller" is a table of inputs."""
    return isinstance(controller, list | tuple | dict) or hasattr(controller, "__array__")


def input_table(inputs: Any, plant: Plant, steps: int) -> Array:
    """A sequence of inputs, checked: `(steps, n_inputs)`."""
    values = arrays.floats("The input sequence", arrays.by_name("The input sequence", inputs, plant.inputs.names))
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] != (len(plant.inputs),) or len(values) < steps:
        raise Error(
            f"The input sequence needs a row for each of {steps} steps and a column for each of "
            f"{list(plant.inputs.names)}, but has shape {values.shape}."
        )
    for step, column in np.argwhere(~np.isfinite(values[:steps]))[:1]:
        raise Error(f"The input {plant.inputs.names[column]!r} is {values[step, column]} at step {step}. Fill it in.")
    return values[:steps]


def _parameters(plant: Plant, scenario: Scenario) -> Signals:
    """All of the scenario's. The limits serve only to check a trace, so they need only reach around its values."""
    reach = np.abs(scenario.schedule).max(axis=0) + 1
    limits = dict(zip(scenario.names, zip(-reach, reach, strict=True), strict=True))
    return Signals.parse("parameters", limits | plant.parameters.limits)


def _function(function: Any, signature: Signature, steps: int) -> Feedback:
    """A plain `f(x)`, or `f(x, p)` if the signature has parameters."""
    boxes = [box for box in (signature.states, signature.parameters) if len(box)]
    pickled = snapshot(function)
    traced = traced_if_pure(pickled, boxes, signature.inputs.names, steps)
    if traced is None:
        return PythonFeedback(signature, functools.partial(_start_copy, pickled, signature), copied=True)
    columns, memory = traced.sx_in(), ca.SX(0, 1)
    recursion = ca.Function("recursion", [memory, ca.vertcat(*columns)], [traced(*columns), memory])
    return recursive_feedback(signature, recursion, np.empty(0))


def _start_copy(pickled: bytes, signature: Signature, rng: np.random.Generator) -> Callable[[Array], Any]:
    function = fresh_copy(pickled, rng)
    states, parameters = signature.places["states"], signature.places["parameters"]
    return (lambda argument: function(argument[states], argument[parameters])) if len(parameters) else function


def _reads_outputs(system: Any, plant: Plant) -> bool:
    """Whether a python-control system names an output that is no state, or has as many unnamed inputs as outputs."""
    if system.input_labels == [f"u[{i}]" for i in range(len(plant.outputs))]:
        return len(plant.outputs) != len(plant.states)
    return bool(set(system.input_labels) & set(plant.outputs.names) - set(plant.states.names))


def _system(system: Any, control: Any, everything: Signature) -> Feedback:
    """A discrete python-control system, which starts from a state of zero. Its inputs are readings and parameters."""
    if system.dt == 0 and (system.nstates != 0):
        raise Error(
            f"The controller is a continuous-time system. Sample it first: control.c2d(system, {everything.dt:g})."
        )
    if system.dt and system.dt is not True and not math.isclose(system.dt, everything.dt, rel_tol=1e-9):
        raise Error(f"The controller's time step is {system.dt:g}, but the plant's is {everything.dt:g}.")
    reads = _labelled(system.input_labels, "u", "inputs", everything.states, everything.parameters)
    drives = _labelled(system.output_labels, "y", "outputs", everything.inputs, _NO_SIGNALS)
    states, parameters = (
        box.only([name for name in box.names if name in reads]) for box in (everything.states, everything.parameters)
    )
    signature = Signature(everything.dt, states, parameters, everything.inputs.only(drives), previous=False)
    order = [signature.arguments.index(name) for name in reads]
    if not isinstance(system, control.LTI):
        return PythonFeedback(signature, functools.partial(_start_system, system, order, everything.dt))
    try:
        linear = control.ss(system)
    except (TypeError, ValueError, NotImplementedError, ImportError) as error:
        raise Error(f"python-control cannot give this controller states ({error}). Pass a control.ss.") from error
    x, argument = ca.SX.sym("x", linear.nstates), ca.SX.sym("argument", len(order))
    result = ca.DM(np.block([[linear.C, linear.D], [linear.A, linear.B]])) @ ca.vertcat(x, argument[order])
    recursion = ca.Function("recursion", [x, argument], ca.vertsplit(result, [0, len(drives), result.numel()]))
    return recursive_feedback(signature, recursion, np.zeros(linear.nstates))


def _labelled(labels: list[str], letter: str, what: str, usual: Signals, others: Signals) -> list[str]:
    """The signals behind a system's `labels`: those of the same names, or the `usual` ones if it has named none."""
    if labels == [f"{letter}[{i}]" for i in range(len(usual))]:
        return list(usual.names)
    if not set(labels) <= set((usual + others).names):
        raise Error(
            f"The controller's {what} are {labels}. Name them after some of {list((usual + others).names)}, or leave "
            f"them unnamed and have one for each of {list(usual.names)}."
        )
    return labels


def _start_system(system: Any, order: list[int], dt: float, rng: np.random.Generator) -> Callable[[Array], Array]:
    state, step = np.zeros(system.nstates or 0), 0

    def run(argument: Array) -> Array:
        nonlocal state, step
        u: Array = system.output(step * dt, state, argument[order])
        state, step = system.dynamics(step * dt, state, argument[order]) if len(state) else state, step + 1
        return u

    return run
