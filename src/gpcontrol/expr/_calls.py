"""Functions that a graph calls, and does not contain.

A step of a large ODE is tens of thousands of operations, and a closed loop takes several such steps in each period.
Written out, they and their slopes take minutes to compile. As a *callee*, the equations stand once, inside loops. To
CasADi a callee is one operation, which it can evaluate and differentiate. Its C computes many cases at once, as that
of `c_function` does, for simulation and training. It never ships.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import casadi as ca
import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.expr._graph import to_graph
from gpcontrol.expr._long import c_in_pieces

# A step of at most so many operations is written out. It then compiles as soon, and its slopes cost less.
_WRITTEN_OUT = 600


class Callee(Protocol):
    """`function` maps one column to another."""

    function: ca.Function

    def source(self, *, precision: str = "float64", lanes: int, slopes: bool = False) -> str:
        """The C that a graph which calls the function needs before it, also if it takes `slopes` through it."""


class LoopedStep:
    """A step of `dt` in equal `substeps`, as a callee from the state and what is held, in one column, to the state.

    `equations` takes the state, and then any columns that are held over the step. With `rk4` it gives the slopes of
    the state's leading entries, and otherwise their values after one substep. Any later entries are held too.
    """

    def __init__(self, name: str, equations: ca.Function, dt: float, substeps: int, *, rk4: bool) -> None:
        given, count = equations.sx_in(), equations.numel_out(0)
        column = ca.vertcat(*given)
        x, held = column[:count, 0], column[count:, 0]
        change = equations(*given) if rk4 else equations(*given) - x
        self._change = ca.Function(f"{name}_change", [x, held], [ca.densify(change)])
        self._name, self._substeps, h = name, substeps, dt / substeps
        self._stages = _Stages([h / 6, h / 3, h / 3, h / 6], [h / 2, h / 2, h, 0]) if rk4 else _Stages([1], [0])
        for _ in range(substeps):
            x = self._substep(x, held) if rk4 else equations(*ca.vertsplit(ca.vertcat(x, held), _edges(given)))
        self._looped = substeps * len(self._stages.weights) * self._change.n_instructions() > _WRITTEN_OUT
        self.function = ca.Function(name, [column], [ca.densify(x)], {"never_inline": self._looped})

    def __call__(self, *columns: ca.SX) -> ca.SX:
        return self.function(ca.vertcat(*columns))

    def _substep(self, x: ca.SX, held: ca.SX) -> ca.SX:
        point, total = x, 0
        for weight, ahead in zip(self._stages.weights, self._stages.ahead, strict=True):
            slope = self._change(point, held)
            point, total = x + ahead * slope, total + weight * slope
        return x + total

    def source(self, *, precision: str = "float64", lanes: int, slopes: bool = False) -> str:
        if not self._looped:
            return ""
        functions, (x, held) = [self._change], self._change.sx_in()
        if slopes:
            seeds = ca.SX.sym("seeds", x.numel())
            back = ca.jtimes(self._change(x, held), ca.vertcat(x, held), seeds, True)
            functions.append(ca.Function(f"{self._name}_back", [x, held, seeds], [ca.cse(ca.densify(back))]))
        parts = [c_in_pieces(to_graph(each), each.name(), precision=precision, lanes=lanes) for each in functions]
        sizes = {"count": x.numel(), "held": held.numel(), "substeps": self._substeps, "stages": self._stages}
        return _rendered("looped_step.c.j2", self._name, precision, lanes, equations=parts, slopes=slopes, **sizes)


class Lookup:
    """A callee from the index of one of the `rows` (n_rows, width) of a table to that row."""

    def __init__(self, name: str, rows: Array) -> None:
        index, self._rows = ca.SX.sym("index"), np.asarray(rows, float)
        chosen = ca.DM(self._rows.T) @ (index == ca.DM(np.arange(len(rows))))
        self.function = ca.Function(name, [index], [ca.densify(chosen)], {"never_inline": True})

    def source(self, *, precision: str = "float64", lanes: int, slopes: bool = False) -> str:
        return _rendered("lookup.c.j2", self.function.name(), precision, lanes, rows=self._rows)


@dataclass(frozen=True)
class _Stages:
    """Of a substep: the weight of each stage's slope in the result, and in the point of the next stage."""

    weights: list[float]
    ahead: list[float]


def _edges(columns: list[ca.SX]) -> list[int]:
    return list(map(int, np.cumsum([0, *(column.numel() for column in columns)])))


def _rendered(template: str, name: str, precision: str, lanes: int, **context: Any) -> str:
    real = native.C_TYPES[precision]
    return native.render("gpcontrol.expr", template, name=name, real=real, precision=precision, lanes=lanes, **context)
