"""Calling a CasADi function once per control step, without converting its arguments each time."""

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol.arrays import Array


class Call:
    """A function with buffers of its own. Results are flat, by columns, and the next call overwrites them."""

    def __init__(self, function: ca.Function) -> None:
        self._function = function
        self._arguments = [np.zeros(function.nnz_in(i)) for i in range(function.n_in())]
        self._results = [np.zeros(function.nnz_out(i)) for i in range(function.n_out())]
        self._buffer, self._run = function.buffer()
        for attach, buffers in ((self._buffer.set_arg, self._arguments), (self._buffer.set_res, self._results)):
            for index, values in enumerate(buffers):
                if values.size:
                    attach(index, values.data)

    def __reduce__(self) -> tuple[type, tuple[ca.Function]]:
        return Call, (self._function,)

    def __deepcopy__(self, memo: object) -> "Call":
        return Call(self._function)

    def __call__(self, *arguments: ArrayLike) -> list[Array]:
        for values, argument in zip(self._arguments, arguments, strict=True):
            values[:] = argument
        self._run()
        return self._results


def function(name: str, arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    """An SX function with dense results, which computes each repeated expression once."""
    return ca.Function(name, arguments, ca.cse([ca.densify(ca.SX(result)) for result in results]))
