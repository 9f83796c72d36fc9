"""What a plant's sensors read.

An output is a state, or a function of the state and of the input that has just acted. An angle is an output whose
readings mean the same a whole turn apart. A slow output has a new reading only every so many steps.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, from_graph, to_graph, trace
from gpcontrol.plant._signals import Signals

Outputs = Sequence[str] | Mapping[str, str | Callable[..., Any]]

MAX_SAMPLE_EVERY = 10_000

_RANGE_SAMPLES = 4096
# Jumps are sought along this many lines through the limits. Each line is cut into pieces, and the piece that changes
# most is cut again, until its length is near the rounding error.
_LINES, _PIECES, _CUTS = 128, 16, 10


@dataclasses.dataclass(frozen=True, eq=False)
class Sensing:
    """A plant's outputs with their ranges, the function `(x, u) -> y`, and which outputs are angles or slow."""

    outputs: Signals
    function: ca.Function
    angles: tuple[str, ...]
    sample_every: NDArray[np.int64]

    @classmethod
    def parse(
        cls,
        outputs: Outputs | None,
        angles: Sequence[str],
        sample_every: Mapping[str, int] | None,
        boxes: Sequence[Signals],
    ) -> Sensing:
        """From the arguments of `Plant`. `boxes` are its states, inputs and parameters."""
        states, inputs, parameters = boxes
        sources = _sources(states.names if outputs is None else outputs)
        angles = _angles(angles, tuple(sources))
        x, u = ca.SX.sym("x", len(states)), ca.SX.sym("u", len(inputs))
        limits, values = {}, []
        for name, source in sources.items():
            value = _value(name, source, states, inputs, x, u)
            function = ca.Function("output", [x, u], [value])
            (state,) = _states_read(function)
            if name in (inputs + parameters).names or (name in states.names and state != states.index(name)):
                raise Error(f"The output {name!r} has the name of another signal. Give it one of its own.")
            if state is None:
                limits[name] = _range(name, function, states, inputs)
                _check_wraps(name, function, states + inputs, limits[name], declared=name in angles)
            else:
                limits[name] = states.limits[states.names[state]]
            values.append(value)
        box = Signals.parse("outputs", limits)
        return cls(box, ca.Function("sensors", [x, u], [ca.vcat(values)]), angles, _periods(sample_every, box.names))

    @property
    def states_read(self) -> tuple[int | None, ...]:
        return _states_read(self.function)

    @property
    def feedthrough(self) -> tuple[str, ...]:
        x, u = self.function.sx_in()
        values = self.function(x, u).elements()
        return tuple(name for name, value in zip(self.outputs.names, values, strict=True) if ca.depends_on(value, u))

    def only(self, names: Sequence[str], n_states: int) -> Sensing:
        """These outputs, for a plant of `n_states` states that begin with the ones they read."""
        rows = [self.outputs.index(name) for name in names]
        x, u = ca.SX.sym("x", n_states), self.function.sx_in(1)
        function = ca.Function("sensors", [x, u], [self.function(x[: self.function.nnz_in(0)], u)[rows]])
        angles = tuple(name for name in names if name in self.angles)
        return Sensing(self.outputs.only(names), function, angles, self.sample_every[rows])

    def sampled_every(self, periods: Mapping[str, int]) -> Sensing:
        return dataclasses.replace(self, sample_every=_periods({**self.slow, **periods}, self.outputs.names))

    @property
    def slow(self) -> dict[str, int]:
        return {
            name: int(steps) for name, steps in zip(self.outputs.names, self.sample_every, strict=True) if steps > 1
        }

    def to_json(self) -> dict[str, Any]:
        """What a plant does not use is left out, since a plant's fingerprint is a digest of its JSON."""
        graph = to_graph(self.function)
        if not self.feedthrough:
            graph["inputs"] = graph["inputs"][:1]
        optional = {"angles": list(self.angles), "sample_every": self.slow}
        return {"outputs": self.outputs.to_json(), "function": graph} | {k: v for k, v in optional.items() if v}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], n_states: int, n_inputs: int) -> Sensing:
        outputs, graph, sizes = Signals.from_json(saved["outputs"]), saved["function"].copy(), [n_states, n_inputs]
        if graph["inputs"] not in (sizes, sizes[:1]) or list(map(len, graph["outputs"])) != [len(outputs)]:
            raise ValueError("the output function does not fit the signals")
        graph["inputs"] = sizes
        angles = _angles(saved.get("angles", ()), outputs.names)
        return cls(outputs, from_graph(graph), angles, _periods(saved.get("sample_every"), outputs.names))


def _states_read(function: ca.Function) -> tuple[int | None, ...]:
    """For each result of `(x, u) -> y`, the index of the state that it is, or None."""
    x, u = function.sx_in()
    indices = {state.element_hash(): i for i, state in enumerate(x.elements())}
    return tuple(indices.get(value.element_hash()) for value in function(x, u).elements())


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


def _angles(angles: Any, outputs: tuple[str, ...]) -> tuple[str, ...]:
    """The declared angles, in the order of the outputs."""
    angles = [angles] if isinstance(angles, str) else angles
    if not isinstance(angles, Sequence | set | frozenset):
        raise Error(f"angles must list the outputs whose readings wrap at 2π, not {angles!r}.")
    for name in angles:
        if name not in outputs:
            raise Error(f"angles names {name!r}, but the outputs are {list(outputs)}.")
    return tuple(name for name in outputs if name in angles)


def _periods(sample_every: Any, outputs: tuple[str, ...]) -> NDArray[np.int64]:
    if sample_every is not None and arrays.labels(sample_every) is None:
        raise Error(f"sample_every must map output names to the steps between two readings, not {sample_every!r}.")
    periods = np.ones(len(outputs), dtype=np.int64)
    for name, steps in () if sample_every is None else sample_every.items():
        if name not in outputs:
            raise Error(f"sample_every names {name!r}, but the outputs are {list(outputs)}.")
        periods[outputs.index(name)] = arrays.count(
            f"sample_every of {name!r}, in steps,", steps, most=MAX_SAMPLE_EVERY
        )
    periods.flags.writeable = False
    return periods


def _value(name: str, source: Any, states: Signals, inputs: Signals, x: ca.SX, u: ca.SX) -> ca.SX:
    if isinstance(source, str):
        if source not in states.names:
            raise Error(
                f"outputs names {source!r}, but the states are {list(states.names)}. For a function of them, "
                f"write outputs={{{name!r}: lambda x: ...}}."
            )
        return x[states.index(source)]
    count = _arguments_needed(source)
    if count > 2:
        raise Error(
            f"The output {name!r} takes {count} arguments, but an output is f(x) or f(x, u). If it depends on a "
            "parameter, make that parameter a state that stays constant."
        )
    return trace(source, [states, inputs][:count], what=f"The output {name!r}", outputs=[name])(*[x, u][:count])


def _arguments_needed(function: Any) -> int:
    if isinstance(function, ca.Function):
        return int(function.n_in())
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # No function, which `trace` will say, or a built-in one.
        return 1
    return max(1, sum(a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD for a in arguments))


def _crowded(box: Signals, rng: np.random.Generator, count: int) -> Array:
    """Points (count, n) of the box that crowd towards its corners."""
    return box.centre + box.radius * np.cos(rng.uniform(0, np.pi, (count, len(box))))


def _range(name: str, function: ca.Function, states: Signals, inputs: Signals) -> tuple[float, float]:
    """The least and greatest values seen within the limits."""
    rng = np.random.default_rng(0)
    values = evaluate(function, *(_crowded(box, rng, _RANGE_SAMPLES) for box in (states, inputs)))[0]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if low == high:
        raise Error(f"The output {name!r} is {low:g} at every state, so it measures nothing. Leave it out.")
    return low, high


def _check_wraps(
    name: str, function: ca.Function, box: Signals, limits: tuple[float, float], *, declared: bool
) -> None:
    """Refuse an output that wraps, unless it is a declared angle in radians.

    A wrap is a jump by 2π, or from one end of the output's range to the other. A switch jumps so too, but takes no
    value in between.
    """
    rng = np.random.default_rng(0)

    def read(points: Array) -> Array:
        x, u = np.split(points.reshape(-1, len(box)), [function.nnz_in(0)], axis=1)
        return evaluate(function, x, u)[0].reshape(points.shape[:-1])

    points = _crowded(box, rng, _RANGE_SAMPLES)
    values = read(points)
    start, end = points[:_LINES].copy(), points[_LINES : 2 * _LINES].copy()
    start[0], end[0] = points[np.nanargmin(values)], points[np.nanargmax(values)]  # These lie either side of a wrap.
    lines, shares = np.arange(_LINES), np.linspace(0, 1, _PIECES + 1)[:, None, None]
    for _ in range(_CUTS):
        along = start + shares * (end - start)
        changes = np.nan_to_num(np.abs(np.diff(read(along), axis=0)))
        piece = changes.argmax(axis=0)
        start, end = along[piece, lines], along[piece + 1, lines]
    line = changes.max(axis=0).argmax()
    jump, span = changes[:, line].max(), limits[1] - limits[0]
    inner = np.any((values > limits[0] + 1e-6 * span) & (values < limits[1] - 1e-6 * span))
    # A coarse encoder falls one count short of a whole turn.
    turn = np.isclose(jump, 2 * np.pi, rtol=0.02)
    if not inner or not (turn or jump >= 0.98 * span) or (turn and declared):
        return
    remedy = "Declare it" if turn else "Write it in radians, so that a whole turn is 2π, and declare it"
    raise Error(
        f"The output {name!r} wraps: it jumps by {jump:.4g} at {box.describe(start[line])}, and an observer would take "
        f"that for a real movement. {remedy} with angles=[{name!r}]."
    )
