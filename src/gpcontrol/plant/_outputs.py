"""What a plant's sensors read: some of its states, or functions of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, trace
from gpcontrol.plant._signals import Signals

Outputs = Sequence[str] | Mapping[str, str | Callable[..., Any]]

_RANGE_SAMPLES = 4096


def parse_outputs(outputs: Outputs | None, states: Signals, others: Signals) -> tuple[Signals, ca.Function]:
    """The outputs with their ranges, and the function `x -> y`. None of them may take a name of the `others`."""
    x = ca.SX.sym("x", len(states))
    limits, values = {}, []
    for name, source in _sources(states.names if outputs is None else outputs).items():
        if isinstance(source, str):
            if source not in states.names:
                raise Error(
                    f"outputs names {source!r}, but the states are {list(states.names)}. For a function of them, "
                    f"write outputs={{{name!r}: lambda x: ...}}."
                )
            value, limits[name] = x[states.index(source)], states.limits[source]
        else:
            function = trace(source, [states], what=f"The output {name!r}", outputs=[name])
            value, (state,) = function(x), states_read(function)
            limits[name] = _range(name, function, states) if state is None else states.limits[states.names[state]]
        if name in others.names or (name in states.names and not ca.is_equal(value, x[states.index(name)])):
            raise Error(f"The output {name!r} has the name of another signal. Give it one of its own.")
        values.append(value)
    return Signals.parse("outputs", limits), ca.Function("outputs", [x], [ca.vcat(values)])


def states_read(function: ca.Function) -> tuple[int | None, ...]:
    """For each result of `x -> y`, the index of the state that it is, or None."""
    x = function.sx_in(0)
    indices = {state.element_hash(): i for i, state in enumerate(x.elements())}
    return tuple(indices.get(value.element_hash()) for value in function(x).elements())


def _sources(outputs: Any) -> Mapping[str, Any]:
    if isinstance(outputs, str):
        outputs = [outputs]
    if isinstance(outputs, Sequence) and all(isinstance(name, str) for name in outputs):
        if len(set(outputs)) < len(outputs):
            raise Error(f"outputs lists a state twice in {list(outputs)}. Name two sensors of one state in a mapping.")
        outputs = {name: name for name in outputs}
    if not isinstance(outputs, Mapping) or not outputs:
        raise Error(
            "outputs must list at least one state by name, or map names to states or to functions of the state, "
            f"not {outputs!r}."
        )
    return outputs


def _range(name: str, function: ca.Function, states: Signals) -> tuple[float, float]:
    """The least and greatest values seen within the limits. The samples crowd towards the corners."""
    angles = np.random.default_rng(0).uniform(0, np.pi, (_RANGE_SAMPLES, len(states)))
    values = evaluate(function, states.centre + states.radius * np.cos(angles))[0]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if low == high:
        raise Error(f"The output {name!r} is {low:g} at every state, so it measures nothing. Leave it out.")
    return low, high
