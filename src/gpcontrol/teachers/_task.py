"""What a user states about runs as functions: where they must end, and which figures of them to watch."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.errors import Error
from gpcontrol.expr import returns_truth, trace
from gpcontrol.plant import Plant, Signals

Goal = Callable[..., Any] | Literal[False] | None
Watch = Mapping[str, Callable[..., Any]]


class GoalParts(NamedTuple):
    """A goal: a `region` in words such as "in the terminal set", or "", and states' `distances` from their rest."""

    region: str
    distances: dict[str, float]


def traced_goal(goal: Goal, plant: Plant) -> ca.Function:
    """The user's goal as a function of `(x, p)`. For `goal=False` it has no results."""
    boxes = [plant.states, plant.parameters]
    if goal is False:
        return ca.Function("goal", [ca.SX.sym("signals", len(box)) for box in boxes], [ca.SX(0, 1)])
    if not callable(goal):
        raise Error(f"goal must be a function of x or (x, p), or False for a task with no end state, not {goal!r}.")
    traced = traced_with_parameters(goal, boxes, what="The goal function")
    if not traced.numel_out(0) or returns_truth(traced):
        raise Error(
            "The goal function must return numbers that are at most 0 on arrival, and not True or False. For "
            "abs(x[0]) <= 0.1, write abs(x[0]) - 0.1."
        )
    return traced


def traced_watch(watch: Watch, plant: Plant) -> ca.Function:
    """The user's figures, in their order, as one function of `(x, u, p)`."""
    if not isinstance(watch, Mapping) or not all(isinstance(name, str) and name.strip() for name in watch):
        raise Error(f'watch must map names to functions of (x, u, p), such as {{"error": distance}}, not {watch!r}.')
    boxes = [plant.states, plant.inputs, plant.parameters]
    signals = [ca.SX.sym(name, len(box)) for name, box in zip("xup", boxes, strict=True)]
    figures = [
        traced_with_parameters(function, boxes, what=f"The function of watch[{name!r}]", outputs=[name])(*signals)
        for name, function in watch.items()
    ]
    return ca.Function("watch", signals, [ca.densify(ca.vertcat(ca.SX(0, 1), *figures))])


def traced_with_parameters(
    function: Callable[..., Any], boxes: Sequence[Signals], *, what: str, outputs: Sequence[str] | None = None
) -> ca.Function:
    """As `trace`, for a function that is free to take or to leave out the last of `boxes`, the parameters."""
    whole, shorter = (accepts(function, count) for count in (len(boxes), len(boxes) - 1))
    if len(boxes[-1]) and shorter and not whole:
        return trace(lambda *signals: function(*signals[:-1]), boxes, what=what, outputs=outputs)
    if not len(boxes[-1]) and whole and not shorter:
        return trace(lambda *signals: function(*signals, np.empty(0)), boxes, what=what, outputs=outputs)
    return trace(function, boxes, what=what, outputs=outputs)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether `function` can be called with so many arguments. One that hides its signature is taken to have one."""
    if isinstance(function, ca.Function):
        return bool(function.n_in() == count)
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        return count == 1
    return True
