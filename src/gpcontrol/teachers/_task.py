"""Where runs start and where they must end, when the user states these as functions."""

import inspect
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import to_graph, trace
from gpcontrol.plant import Plant, Signals, Signature, at_rest, pasts

Draw = Callable[[np.random.Generator, int], Any]

# A function that draws starts is checked on this many, and they stand for it in a fingerprint.
_FIXED_STARTS = 1024
_TESTS = {"lt", "le", "eq", "ne", "not", "and", "or"}


def drawn_starts(draw: Draw, limits: Signals, rng: np.random.Generator, count: int) -> Array:
    """The checked starts (count, n_args) from the user's function.

    They are shuffled, so that a test which stops early sees a fair sample of a function that draws them in groups.
    """
    try:
        answer = draw(rng, count)
    except Exception as error:
        raise Error(
            f"start= raised {type(error).__name__}: {error}. It is called with a NumPy Generator and a count."
        ) from error
    starts = arrays.floats("The starts that start= draws", arrays.by_name("start=", answer, limits.names))
    if starts.shape != (count, len(limits)):
        raise Error(
            f"start=(rng, {count}) must return the shape ({count}, {len(limits)}), with a column for each of "
            f"{list(limits.names)}, not {starts.shape}."
        )
    for start in starts[~limits.contains(starts)][:1]:
        raise Error(f"start= drew {limits.describe(start)}. Each start must lie within the limits {limits.limits}.")
    return rng.permutation(starts)


def standing_box(plant: Plant, box: Signals) -> Signals:
    """The `box` of starts, with each past value where its signal may be."""
    limits = box.limits | plant.inputs.limits
    return box.within("start", {past.name: limits[past.signal] for past in pasts(plant.lags)})


def standing_starts(plant: Plant, box: Signals, rng: np.random.Generator, count: int) -> Array:
    """Starts in the `box` of a plant with lags that has stood still, under any one input.

    Past values drawn each by itself would describe leaps that no plant makes.
    """
    starts, n = box.sample(rng, count), len(plant.states)
    starts[:, :n] = at_rest(plant, starts[:, : len(plant.own_states)], plant.inputs.sample(rng, count))
    return starts


def fixed_starts(draw: Draw, limits: Signals) -> Array:
    """The same starts (n, n_args) in every process, or a refusal if the function does not draw them with its `rng`."""
    first, again, other = (drawn_starts(draw, limits, np.random.default_rng(seed), _FIXED_STARTS) for seed in (0, 0, 1))
    if not np.array_equal(first, again):
        raise Error("start= gave different starts for the same seed. Draw them with the rng that it is given alone.")
    # A few distinct starts may come equally often by chance, and a single one always does.
    distinct = np.unique(first, axis=0)
    if len(distinct) > _FIXED_STARTS // 16 and np.array_equal(np.sort(first, axis=0), np.sort(other, axis=0)):
        raise Error(
            "start= gave the same starts for another seed, so a test would repeat the training. Draw them with the "
            "rng that it is given: for recorded starts, use rng.choice(starts, n)."
        )
    return first


def traced_goal(goal: Any, signature: Signature) -> ca.Function:
    """The user's goal as a function of `(x, p)`. For `goal=False` it has no results."""
    boxes = [signature.states, signature.parameters]
    x, p = (ca.SX.sym("signals", len(box)) for box in boxes)
    if goal is False:
        return ca.Function("goal", [x, p], [ca.SX(0, 1)])
    if not callable(goal):
        raise Error(f"goal must be a function of x or (x, p), or False for a task with no end state, not {goal!r}.")
    used = 2 if _takes_two(goal) else 1
    traced = trace(goal, boxes[:used], what="The goal function")
    graph = to_graph(traced)
    if not graph["outputs"][0] or any(graph["nodes"][k][0] in _TESTS for k in graph["outputs"][0]):
        raise Error(
            "The goal function must return numbers that are at most 0 on arrival, and not True or False. For "
            "abs(x[0]) <= 0.1, write abs(x[0]) - 0.1."
        )
    return ca.Function("goal", [x, p], [traced(*[x, p][:used])])


def _takes_two(function: Callable[..., Any]) -> bool:
    if isinstance(function, ca.Function):
        return bool(function.n_in() == 2)
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True
