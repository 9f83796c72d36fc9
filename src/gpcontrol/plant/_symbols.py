"""Stand-ins for numbers that let NumPy-style code build CasADi expressions.

CasADi's own symbols broadcast unlike NumPy and turn into NaN where a number is needed. These keep NumPy's rules,
because they live in NumPy arrays, and raise where an expression cannot stand in.
"""

import functools
import operator
from collections.abc import Callable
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
    "exp2": lambda a: 2**a,
    "cbrt": lambda a: ca.sign(a) * ca.fabs(a) ** (1 / 3),
    "expit": lambda a: (1 + ca.tanh(a / 2)) / 2,
    "remainder": lambda a, b: a - b * ca.floor(a / b),
    "floor_divide": lambda a, b: ca.floor(a / b),
    "heaviside": lambda a, b: (a > 0) + b * (a == 0),
    "clip": lambda a, low, high: ca.fmin(ca.fmax(a, low), high),
}


class UntraceableError(Exception):
    """The code asked a symbol for something that only a number has. The message says what to write."""


def expression(value: Any) -> ca.SX:
    """A scalar of any kind as a CasADi expression."""
    if isinstance(value, np.ndarray):
        return expression(value.item())
    return value.sx if isinstance(value, Symbol) else value if isinstance(value, ca.SX) else ca.SX(float(value))


def symbols(column: ca.SX) -> "SymbolArray":
    """A CasADi column as a one-dimensional array."""
    return _wrap(_objects(column).reshape(-1))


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


def _elementwise(function: Callable[..., Any], count: int) -> np.ufunc:
    return np.frompyfunc(lambda *values: Symbol(function(*map(expression, values))), count, 1)


def _ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if ufunc is not np.matmul:
        if ufunc.__name__ not in _UFUNCS:
            raise UntraceableError(f"{ufunc.__name__} cannot be traced. Write it with NumPy's elementary functions.")
        ufunc = _elementwise(_UFUNCS[ufunc.__name__], ufunc.nin)
    options = {name: value for name, value in options.items() if name in ("axis", "keepdims")}
    result = getattr(ufunc, method)(*map(_objects, inputs), **options)
    if out is None or isinstance(out[0], Symbol):
        return _wrap(result)
    out[0][...] = result
    return out[0]


def _where(condition: Any, a: Any, b: Any) -> Any:
    return _elementwise(ca.if_else, 3)(_objects(condition), _objects(a), _objects(b))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(_wrap(_objects(a)), bound)
    return a


def _solve(a: Any, b: Any) -> Any:
    return _objects(ca.solve(_wrap(_objects(a)).__SX__(), _wrap(_objects(b)).__SX__())).reshape(np.shape(b))


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    slopes = np.diff(fp) / np.diff(xp)
    return fp[0] + sum(s * (_clip(x, a, b) - a) for s, a, b in zip(slopes, xp, xp[1:], strict=False))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.interp: _interp,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.linalg.norm: lambda a: np.sqrt(np.sum(a * a)),
}


def _function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return _wrap(_FUNCTIONS.get(func, func._implementation)(*args, **kwargs))


class Symbol(NDArrayOperatorsMixin):
    """One number that is not known yet."""

    __array_ufunc__ = _ufunc
    __array_function__ = _function

    def __init__(self, sx: ca.SX) -> None:
        self.sx = sx

    def __SX__(self) -> ca.SX:
        return self.sx

    def __getattr__(self, name: str) -> Any:
        """NumPy's loop over a plain array of objects calls `np.sin` as the method `sin`."""
        if name not in _UFUNCS:
            raise AttributeError(name)
        return functools.partial(_elementwise(_UFUNCS[name], getattr(np, name).nin), _objects(self))

    def __bool__(self) -> bool:
        raise UntraceableError(
            "It branches on a signal, as `if x[0] > 0`, min() and max() do. Write np.where(x[0] > 0, a, b), "
            "np.minimum or np.maximum, on the signals or their single entries."
        )

    def __float__(self) -> float:
        raise UntraceableError(
            "It turns a signal into a plain number, as math.sin, float() and filling np.zeros(n) do. "
            "Write np.sin and its like, leave out float(), and return a list or fill np.zeros_like(x)."
        )

    __int__ = __index__ = __float__


class SymbolArray(np.ndarray):
    """An array of symbols, which NumPy's and CasADi's functions both accept."""

    __array_ufunc__ = _ufunc
    __array_function__ = _function

    def __SX__(self) -> ca.SX:
        rows = np.asarray(self).reshape(len(self), -1) if self.size else [[]]
        return ca.vertcat(*(ca.horzcat(ca.SX(1, 0), *map(expression, row)) for row in rows))
