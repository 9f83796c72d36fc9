"""Calling a CasADi function once per control step, without converting its arguments each time."""

import functools

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import expr, native
from gpcontrol.arrays import Array

_MOST_COMPILED = 200_000  # Operations. More would take the compiler longer than most forecasts take without it.


class Call:
    """A function with buffers of its own. Results are flat, by columns, and the next call overwrites them.

    With its `source`, from `c_source`, it runs as machine code.
    """

    def __init__(self, function: ca.Function, source: str | None = None) -> None:
        self._made_from = function, source
        self._arguments = [np.zeros(function.nnz_in(i)) for i in range(function.n_in())]
        self._results = [np.zeros(function.nnz_out(i)) for i in range(function.n_out())]
        if source is not None:
            library = _library(source)
            self._run = functools.partial(library.lib.run, [*map(library.pointer, self._arguments + self._results)])
            return
        self._buffer, self._run = function.buffer()
        for attach, buffers in ((self._buffer.set_arg, self._arguments), (self._buffer.set_res, self._results)):
            for index, values in enumerate(buffers):
                if values.size:
                    attach(index, values.data)

    def __reduce__(self) -> tuple[type, tuple[ca.Function, str | None]]:
        return Call, self._made_from

    def __deepcopy__(self, memo: object) -> "Call":
        return Call(*self._made_from)

    def __call__(self, *arguments: ArrayLike) -> list[Array]:
        for values, argument in zip(self._arguments, arguments, strict=True):
            values[:] = argument
        self._run()
        return self._results


def function(name: str, arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    """An SX function with dense results, which computes each repeated expression once."""
    return ca.Function(name, arguments, ca.cse([ca.densify(ca.SX(result)) for result in results]))


def c_source(function: ca.Function) -> str | None:
    """C for a `Call` of the function, unless it is too large to compile."""
    if function.n_instructions() > _MOST_COMPILED:
        return None
    buffers = ", ".join(f"buffers[{i}]" for i in range(function.n_in() + function.n_out()))
    code = expr.c_function(expr.to_graph(function), "evaluate")
    return expr.with_elementary(f"{code}\nvoid run(double **buffers) {{ evaluate({buffers}); }}\n")


@functools.lru_cache(maxsize=16)
def _library(source: str) -> native.Library:
    return native.load(source, "void run(double **buffers);")
