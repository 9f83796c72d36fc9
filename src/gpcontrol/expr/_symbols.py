"""Stand-ins for numbers that let NumPy-style code build CasADi expressions.

CasADi's own symbols broadcast unlike NumPy and turn into NaN where a number is needed. These keep NumPy's rules,
because they live in NumPy arrays, and raise where an expression cannot stand in.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_RENAMED = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "arcsinh": "asinh", "arccosh": "acosh",
    "arctanh": "atanh", "absolute": "fabs", "maximum": "fmax", "minimum": "fmin", "add": "plus", "subtract": "minus",
    "multiply": "times", "divide": "rdivide", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "equal": "eq", "not_equal": "ne", "float_power": "power", "logical_and": "logic_and", "bitwise_and": "logic_and",
    "logical_or": "logic_or", "bitwise_or": "logic_or", "logical_not": "logic_not", "invert": "logic_not",
}  # fmt: skip
_SAME = "sin cos tan sinh cosh tanh exp expm1 log log10 log1p sqrt fabs fmax fmin fmod floor ceil sign hypot power erf"
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ca, name) for name in _SAME.split()},
    **{name: getattr(ca, theirs) for name, theirs in _RENAMED.items()},
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / np.pi)),
    "negative": operator.neg,
    "copysign": ca.copysign,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "log2": lambda a: ca.log(a) / np.log(2),
    "logaddexp": lambda a, b: ca.if_else(a > b, a + ca.log1p(ca.exp(b - a)), b + ca.log1p(ca.exp(a - b))),
    "exp2": lambda a: 2**a,
    "cbrt": lambda a: ca.sign(a) * ca.fabs(a) ** (1 / 3),
    "expit": lambda a: (1 + ca.tanh(a / 2)) / 2,
    "remainder": lambda a, b: a - b * ca.floor(a / b),
    "floor_divide": lambda a, b: ca.floor(a / b),
    "rint": lambda a: a - ca.remainder(a, 1),
    "trunc": lambda a: a - ca.fmod(a, 1),
    "logical_xor": lambda a, b: ca.ne(a != 0, b != 0),
    "heaviside": lambda a, b: (a > 0) + b * (a == 0),
    "clip": lambda a, low, high: ca.fmin(ca.fmax(a, low), high),
}
# These give a condition, which is true or false, and these keep one. NumPy's sum of two conditions is their `or`.
_TESTS = ("less", "greater", "equal", "not_equal", "logical")
_ON_CONDITIONS = {
    "add": "logical_or", "maximum": "logical_or", "bitwise_or": "logical_or", "multiply": "logical_and",
    "minimum": "logical_and", "bitwise_and": "logical_and", "bitwise_xor": "logical_xor", "invert": "logical_not",
}  # fmt: skip


@dataclass
class Recording:
    """What symbols meet during one call of a function.

    `a + b` of two conditions is their `or`, while `np.sum([a, b])` counts them. A symbol is asked the same in both.

    Attributes:
        counting: Whether to count there.
        overlaps: For each such sum, the condition under which the two meanings differ.
        errors: Every error that a symbol raised, as the function may catch it and go where numbers never do.
    """

    counting: bool = False
    overlaps: list[ca.SX] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)


_RECORDING: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextlib.contextmanager
def recording(*, counting: bool) -> Iterator[Recording]:
    token = _RECORDING.set(record := Recording(counting))
    try:
        yield record
    finally:
        _RECORDING.reset(token)


def _record() -> Recording:
    return _RECORDING.get() or Recording()


class UntraceableError(Exception):
    """The code asked a symbol for something that only a number has. The message says what to write."""

    def __init__(self, *message: str) -> None:
        super().__init__(*message)
        _record().errors.append(self)


class NumberNeededError(UntraceableError):
    """The code turned a symbol into a plain number. What to write depends on the code that did."""


def expression(value: Any) -> ca.SX:
    """A scalar of any kind as a CasADi expression."""
    if isinstance(value, np.ndarray):
        return expression(value.item())
    return value.sx if isinstance(value, Symbol) else value if isinstance(value, ca.SX) else ca.SX(float(value))


def symbols(column: ca.SX) -> "SymbolArray":
    """A CasADi column as a one-dimensional array."""
    return _wrap(_objects(column).reshape(-1))


def holds_symbols(value: Any) -> bool:
    """Whether a scalar, an array or a nested list has any entry that is not known yet."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(map(holds_symbols, value.flat))
    return any(map(holds_symbols, value)) if isinstance(value, list | tuple) else isinstance(value, Symbol | ca.SX)


def call(function: ca.Function, *arguments: Any) -> list[Any]:
    """The results of a CasADi function of vectors that hold symbols. A matrix comes by columns."""
    columns = [ca.vertcat(ca.SX(0, 1), *map(expression, _objects(argument).flat)) for argument in arguments]
    return [symbols(ca.vec(result)) for result in function.call(columns)]


def _objects(value: Any) -> np.ndarray:
    """Anything as a plain array of objects, on which NumPy's own loops run."""
    if isinstance(value, ca.SX):
        rows = [[Symbol(value[i, j]) for j in range(value.size2())] for i in range(value.size1())]
        return np.array(rows, dtype=object).reshape(() if value.is_scalar() else value.shape)
    return np.asarray(value.full() if isinstance(value, ca.DM) else value, dtype=object)


def _wrap(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolArray) if value.ndim else value.item()
    return value


def _is_condition(value: Any) -> bool:
    return value.is_condition if isinstance(value, Symbol) else isinstance(value, bool | np.bool_)


def _apply(name: str, *values: Any, counting: bool = False) -> "Symbol":
    """One ufunc on scalars. With `counting`, conditions are the numbers 0 and 1."""
    if not counting and all(map(_is_condition, values)):
        name = _ON_CONDITIONS.get(name, name)
    if name not in _UFUNCS:
        raise UntraceableError(f"{name} cannot be traced. Write it with NumPy's elementary functions.")
    return Symbol(_UFUNCS[name](*map(expression, values)), is_condition=name.startswith(_TESTS))


def _ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """NumPy's own loop over objects. That loop takes or refuses each option that is not dealt with here."""
    name, operands = ufunc.__name__, list(map(_objects, inputs))
    dtype, mask = options.pop("dtype", None), options.pop("where", True)
    if dtype is not None and np.dtype(dtype) not in (float, object, bool if name.startswith(_TESTS) else float):
        raise UntraceableError(f"Signals are float64, so dtype={np.dtype(dtype)} cannot be traced. Leave it out.")
    if method == "reduce":
        if ufunc.identity is not None:
            options.setdefault("initial", ufunc.identity)
        if mask is not True:
            operands[0] = _where(mask, operands[0], options["initial"] if ufunc.identity is None else ufunc.identity)
    if ufunc is not np.matmul:
        counting = dtype is not None or (name == "add" and method in ("reduce", "accumulate"))
        ufunc = np.frompyfunc(functools.partial(_apply, name, counting=counting), ufunc.nin, 1, identity=None)
    result = getattr(ufunc, method)(*operands, **options)
    if mask is not True and method != "reduce":
        if out is None:
            raise UntraceableError("where= without out= leaves the other entries undefined. Write np.where.")
        result = _where(mask, result, out[0])
    if out is None or not isinstance(out[0], np.ndarray):
        return _wrap(result)
    out[0][...] = result
    return out[0]


def _where(condition: Any, a: Any, b: Any) -> Any:
    def choose(*values: Any) -> Symbol:
        return Symbol(ca.if_else(*map(expression, values)), is_condition=all(map(_is_condition, values[1:])))

    return np.frompyfunc(choose, 3, 1)(_objects(condition), _objects(a), _objects(b))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(_wrap(_objects(a)), bound)
    return a


def _solve(a: Any, b: Any) -> Any:
    return _objects(ca.solve(_wrap(_objects(a)).__SX__(), _wrap(_objects(b)).__SX__())).reshape(np.shape(b))


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = _wrap(_objects(x)), _objects(xp), _objects(fp)
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = np.argsort(xp)[np.arange(-1, len(xp) + 1) % len(xp)]
        xp, fp = xp[order] + abs(period) * np.r_[-1, np.zeros(len(xp)), 1], fp[order]
    fixed, value = not holds_symbols(xp), fp[0] + 0 * x
    if fixed and np.any(np.diff(xp) < 0):
        raise UntraceableError("np.interp gives nonsense unless its points increase. Sort the table by them.")
    reached = [np.minimum(x, point) for point in xp]
    for k, (a, b, rise) in enumerate(zip(xp[:-1], xp[1:], np.diff(fp), strict=True)):
        value = value + (rise * (x >= a) if fixed and a == b else rise / (b - a) * (reached[k + 1] - reached[k]))
    value = value if left is None else _where(x < xp[0], left, value)
    return value if right is None else _where(x > xp[-1], right, value)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, along = np.asanyarray(x).view(SymbolArray), {"axis": axis, "keepdims": keepdims}
    if ord not in (None, "fro") and (x.ndim if axis is None else np.size(axis)) != 1:
        raise UntraceableError(f"The matrix norm of order {ord} cannot be traced. Write it with sums and np.max.")
    if ord in (None, "fro", 2):
        return np.sqrt(np.sum(x * x, **along))
    if np.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), **along)
    return np.sum(abs(x) ** ord, **along) ** (1 / ord) if ord else np.sum(x != 0, **along)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    most = sys.float_info.max
    value = _where(x > most, most if posinf is None else posinf, nan)
    return _where(abs(x) <= most, x, _where(x < -most, -most if neginf is None else neginf, value))


def _round(a: Any, decimals: int | None = None) -> Any:
    scale = 10.0 ** (decimals or 0)
    return np.rint(a * scale) / scale


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.interp: _interp,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.linalg.det: lambda a: Symbol(ca.det(a.__SX__())),
    np.linalg.norm: _norm,
    np.zeros_like: lambda a, *args, **options: np.zeros_like(_objects(a), *args, **options),
    np.nan_to_num: _nan_to_num,
    **dict.fromkeys((np.round, np.around), _round),
}


def _function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return _wrap(_FUNCTIONS.get(func, func._implementation)(*args, **kwargs))


class Symbol(NDArrayOperatorsMixin):
    """One number that is not known yet."""

    __array_ufunc__ = _ufunc
    __array_function__ = _function
    __round__ = round = _round

    def __init__(self, sx: ca.SX, *, is_condition: bool = False) -> None:
        self.sx, self.is_condition = sx, is_condition

    def __add__(self, other: Any) -> Any:
        if not (self.is_condition and _is_condition(other)):
            return np.add(self, other)
        _record().overlaps.append(ca.logic_and(self.sx, expression(other)))
        return _apply("add", self, other, counting=_record().counting)

    def __SX__(self) -> ca.SX:
        return self.sx

    def __getattr__(self, name: str) -> Any:
        """NumPy's loop over a plain array of objects calls `np.sin` as the method `sin`."""
        if name not in _UFUNCS:
            _record().errors.append(error := AttributeError(f"a signal has no attribute {name!r}"))
            raise error
        return functools.partial(_apply, name, self)

    def __bool__(self) -> bool:
        raise UntraceableError(
            "It branches on a signal, as `if x[0] > 0`, min() and max() do. Write np.where(x[0] > 0, a, b), "
            "np.minimum or np.maximum, on the signals or their single entries."
        )

    def __float__(self) -> float:
        raise NumberNeededError

    __int__ = __index__ = __float__


class SymbolArray(np.ndarray):
    """An array of symbols, which NumPy's and CasADi's functions both accept."""

    __array_ufunc__ = _ufunc
    __array_function__ = _function
    round = _round  # type: ignore[assignment]

    def __SX__(self) -> ca.SX:
        rows = np.asarray(self).reshape(len(self), -1) if self.size else [[]]
        return ca.vertcat(*(ca.horzcat(ca.SX(1, 0), *map(expression, row)) for row in rows))
