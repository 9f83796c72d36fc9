"""Turning a NumPy-style function into a CasADi one, and checking that the two agree."""

import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.errors import Error
from gpcontrol.plant._graph import evaluate, to_graph
from gpcontrol.plant._signals import Signals
from gpcontrol.plant._symbols import Symbol, UntraceableError, expression, symbols

_CHECKS = 64


def trace(
    function: Callable[..., Any], arguments: Sequence[Signals], *, what: str, outputs: Sequence[str] | None = None
) -> ca.Function:
    """An SX function with one column for each box in `arguments`, and one dense column as its result.

    `function` takes one array for each box, except that boxes with no signals at the end are left out. It is compared
    with numeric calls on points of the boxes, where it must be finite. `what` names it in messages; `outputs` names its
    results, if their number is known.
    """
    columns = [ca.SX.sym(f"a{i}", len(box)) for i, box in enumerate(arguments)]
    used = max((i + 1 for i, box in enumerate(arguments) if len(box)), default=0)
    if not callable(function):
        raise Error(f"{what} must be a function, not {function!r}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            entries = _entries(function(*map(symbols, columns[:used])))
        traced = ca.Function("traced", columns, [ca.vertcat(ca.SX(0, 1), *map(expression, entries))])
    except Exception as error:
        raise Error(f"{what} cannot be traced{_place(error)}. {_remedy(error)}") from error
    if outputs is not None and len(entries) != len(outputs):
        raise Error(f"{what} must return {len(outputs)} value(s), for {list(outputs)}, but returned {len(entries)}.")
    try:
        to_graph(traced)
    except Error as error:
        raise Error(f"{what} cannot be traced. {error}") from error
    _compare(function, traced, arguments, used, what, outputs or [f"result {i}" for i in range(len(entries))])
    return traced


def _entries(value: Any) -> list[Any]:
    """The scalars of a result, however it is nested."""
    if value is None:
        raise UntraceableError("It returned None. Is `return` missing?")
    if isinstance(value, ca.SX | ca.DM):
        return list(ca.vertsplit(ca.densify(ca.vec(value)))) if value.numel() else []
    if isinstance(value, np.ndarray):
        value = list(value.flat)
    if isinstance(value, list | tuple):
        return [entry for part in value for entry in _entries(part)]
    return [value if isinstance(value, Symbol) else float(value)]


def _remedy(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UntraceableError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    return (
        f"It raised {type(error).__name__}: {error}. It is called with one-dimensional arrays, "
        "and may use arithmetic and NumPy's or CasADi's elementary functions."
    )


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames[1:] if not any(part in frame.filename for part in ("_symbols.py", "-packages"))]
    return f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""


def _compare(
    function: Callable[..., Any],
    traced: ca.Function,
    arguments: Sequence[Signals],
    used: int,
    what: str,
    outputs: Sequence[str],
) -> None:
    rng = np.random.default_rng(0)
    points = [box.sample(rng, _CHECKS) for box in arguments]
    found = evaluate(traced, *points)[0]
    expected = np.empty_like(found)

    def where(row: int) -> str:
        return ", ".join(box.describe(values[row]) for box, values in zip(arguments, points, strict=True) if len(box))

    for row in range(_CHECKS):
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore", FutureWarning)
                result = function(*(values[row].copy() for values in points[:used]))
            expected[row] = [float(entry) for entry in _entries(result)]
        except Exception as error:
            raise Error(f"{what} raised {type(error).__name__} at {where(row)}: {error}") from error
    for row, column in np.argwhere(~np.isfinite(expected))[:1]:
        raise Error(
            f"{what} gives {expected[row, column]} for {outputs[column]!r} at {where(row)}. "
            "It must be finite within the limits: narrow them, or guard the expression with np.maximum."
        )
    size = np.abs(expected) + np.median(np.abs(expected), axis=0)
    for row, column in np.argwhere(~(np.abs(found - expected) <= 1e-8 * size + 1e-300))[:1]:
        raise Error(
            f"{what} gives {expected[row, column]:.9g} for {outputs[column]!r} at {where(row)}, but its trace gives "
            f"{found[row, column]:.9g}. It must depend on its arguments alone, with no randomness or memory, and use "
            "np.sin in place of math.sin, no float(), and a list in place of a filled np.zeros(n)."
        )
