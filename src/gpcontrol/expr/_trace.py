"""Turning a NumPy-style function into a CasADi one, and checking that the two agree."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr._faults import explanation, was_hidden
from gpcontrol.expr._graph import evaluate, from_graph, to_graph
from gpcontrol.expr._literals import symbolic_literals
from gpcontrol.expr._symbols import Recording, Symbol, UntraceableError, expression, recording, symbols

_CHECKS = 64
# The points among which some are sought where two added conditions both hold.
_SEARCHED = 50_000
# Added under a root. It is too small to change a value, and large enough that second derivatives do not overflow.
_TINY = 1e-150
_TESTS = {"lt", "le", "eq", "ne", "not", "and", "or"}


class Box(Protocol):
    """Where one argument of a function lies."""

    @property
    def centre(self) -> Array: ...

    def __len__(self) -> int: ...

    def sample(self, rng: np.random.Generator, count: int) -> Array: ...

    def describe(self, point: Array) -> str: ...


def trace(
    function: Callable[..., Any], arguments: Sequence[Box], *, what: str, outputs: Sequence[str] | None = None
) -> ca.Function:
    """An SX function with one column for each box in `arguments`, and one dense column as its result.

    `function` takes one array for each box, except that boxes with no signals at the end are left out. It is compared
    with numeric calls on points of the boxes, where it must be finite. `what` names it in messages; `outputs` names its
    results, if their number is known.
    """
    used = max((i + 1 for i, box in enumerate(arguments) if len(box)), default=0)
    if not callable(function):
        raise Error(f"{what} must be a function, not {function!r}.")

    def run(values: Any) -> list[Any]:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", FutureWarning)
            return entries_of(function(*values[:used]), outputs)

    # Nearly every function passes at once. `Recording` and `_literals` explain the two things that are tried next.
    for literals in (contextlib.nullcontext, symbolic_literals):
        for counting in (False, True):
            with recording(counting=counting) as record:
                try:
                    with literals():
                        traced, overlaps = _call(run, arguments, what, record)
                    _compare(run, traced, _points(arguments, overlaps), arguments, what, outputs)
                except Error as error:
                    refusal = error
                else:
                    return traced
            if not record.overlaps:
                break
    if record.overlaps:
        raise Error(
            f"{refusal} It also adds conditions: write a | b for either, and 1.0 * a + b to count."
        ) from refusal
    raise refusal


def returns_truth(traced: ca.Function) -> bool:
    """Whether any result is True or False. Where results must be at most 0, True would count as the opposite."""
    graph = to_graph(traced)
    return any(graph["nodes"][k][0] in _TESTS for k in graph["outputs"][0])


def _call(
    run: Callable[..., Any], arguments: Sequence[Box], what: str, record: Recording
) -> tuple[ca.Function, ca.Function]:
    """The function from one call with symbols, and the function that gives the `record`'s overlaps."""
    columns = [ca.SX.sym(f"a{i}", len(box)) for i, box in enumerate(arguments)]
    try:
        entries = run(list(map(symbols, columns)))
        traced = ca.Function("traced", columns, [ca.vertcat(ca.SX(0, 1), *map(expression, entries))])
        overlaps = ca.Function("overlaps", columns, [ca.densify(ca.vertcat(ca.SX(0, 1), *record.overlaps))])
    except Exception as error:
        raise Error(f"{what} cannot be traced{explanation(error)}") from error
    for caught in list(filter(was_hidden, record.errors))[-1:]:
        raise Error(f"{what} cannot be traced{explanation(caught)} Catching the error only hides it.") from caught
    try:
        return from_graph(to_graph(traced), _with_slope_at_zero), overlaps
    except Error as error:
        raise Error(f"{what} cannot be traced. {error}") from error


def _points(arguments: Sequence[Box], overlaps: ca.Function) -> list[Array]:
    """Where the trace is compared with numeric calls: at random, and wherever two added conditions both hold."""
    rng = np.random.default_rng(0)
    points = [box.sample(rng, _CHECKS) for box in arguments]
    if not overlaps.numel_out(0):
        return points
    # Conditions often hold near the middle, where few uniform points fall. So the points crowd there.
    nearness = rng.random((_SEARCHED, 1)) ** 4
    more = [box.centre + nearness * (box.sample(rng, _SEARCHED) - box.centre) for box in arguments]
    rows = np.concatenate([np.flatnonzero(holds)[:4] for holds in evaluate(overlaps, *more)[0].T])
    return [np.vstack([usual, further[rows]]) for usual, further in zip(points, more, strict=True)]


def entries_of(value: Any, names: Sequence[str] | None = None) -> list[Any]:
    """The scalars of a result, however it is nested. One with labels is put in the order of `names`."""
    if names is not None and (labels := arrays.labels(value)) is not None:
        if set(labels) != set(names):
            raise UntraceableError(f"It returned values for {labels}. Label them {list(names)}, or return a list.")
        value = [value[name] for name in names]
    if value is None:
        raise UntraceableError("It returned None. Is `return` missing?")
    if isinstance(value, ca.SX | ca.DM):
        return list(ca.vertsplit(ca.densify(ca.vec(value)))) if value.numel() else []
    if isinstance(value, np.ndarray):
        value = list(value.flat)
    if isinstance(value, list | tuple):
        return [entry for part in value for entry in entries_of(part)]
    return [value if isinstance(value, Symbol) else float(value)]


def _with_slope_at_zero(_: int, columns: list[ca.SX], name: str, a: ca.SX, b: Any = 0.5) -> ca.SX | None:
    """A root or fractional power, with the same values but derivatives that are numbers where its argument is zero.

    For a norm at zero the chain rule gives 0 times infinity. The root of a signal itself keeps its infinite slope.
    """
    if name == "hypot":
        a, b = a * a + b * b, 0.5
    elif name not in ("sqrt", "pow", "constpow") or not ca.SX(b).is_constant() or not 0.1 <= float(b) < 2:
        return None
    done = a.is_op(ca.OP_ADD) and any(a.dep(i).is_constant() and float(a.dep(i)) == _TINY for i in (0, 1))
    if done or ca.is_linear(a, ca.vertcat(*columns)):
        return None
    power = ca.sqrt if float(b) == 0.5 else lambda base: base**b
    return power(a + _TINY) - power(ca.SX(_TINY))


def _compare(
    run: Callable[..., Any],
    traced: ca.Function,
    points: list[Array],
    arguments: Sequence[Box],
    what: str,
    outputs: Sequence[str] | None,
) -> None:
    count = traced.numel_out(0)
    if outputs is not None and count != len(outputs):
        raise Error(f"{what} must return {len(outputs)} value(s), for {list(outputs)}, but returned {count}.")
    outputs = outputs or [f"result {i}" for i in range(count)]
    found = evaluate(traced, *points)[0]
    expected = np.empty_like(found)

    def where(row: int) -> str:
        return ", ".join(box.describe(values[row]) for box, values in zip(arguments, points, strict=True) if len(box))

    def numeric(row: int) -> list[float]:
        return [float(entry) for entry in run([values[row].copy() for values in points])]

    for row in range(len(found)):
        try:
            expected[row] = numeric(row)
        except Exception as error:
            raise Error(f"{what} raised {type(error).__name__} at {where(row)}: {error}") from error
    for row, column in np.argwhere(~np.isfinite(expected))[:1]:
        raise Error(
            f"{what} gives {expected[row, column]} for {outputs[column]!r} at {where(row)}. "
            "It must be finite within the limits: narrow them, or guard the expression with np.maximum."
        )
    size = np.abs(expected) + np.median(np.abs(expected), axis=0)
    for row, column in np.argwhere(~(np.abs(found - expected) <= 1e-8 * size + 1e-70))[:1]:
        if np.isnan(found[row, column]):
            cause = (
                "A CasADi expression turns into NaN where a plain number is needed, as in float(), the math module "
                "or an array of floats. Write np.sin and its like, and return a list."
            )
        elif numeric(row)[column] != expected[row, column]:
            cause = "A second call gave another value. It must have no randomness or memory."
        else:
            cause = "It treats symbols unlike numbers, or has memory. Look for a test of types, or an integer array."
        raise Error(
            f"{what} gives {expected[row, column]:.9g} for {outputs[column]!r} at {where(row)}, but its trace gives "
            f"{found[row, column]:.9g}. {cause}"
        )
