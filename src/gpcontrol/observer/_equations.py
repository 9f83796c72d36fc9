"""The model as the observer ships it: each equation and its sparse Jacobian once, and loops around them.

Equations take the estimate `z` (the states, then the estimated parameters), the parameters `p` that the user sets, and
the input `u`, all in the user's units. Slopes are in half-ranges, so that float32 holds the covariance made from them.

An estimate may pass the limits, where a model need not be defined. An entry is *guarded* if the equations divide by it,
take its root or the like. They are then evaluated at the limit, and continued along their slope beyond it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.expr import Routine, Term, View, table, where
from gpcontrol.plant import Signals

STEEPEST = 1e6
"""A slope beyond this is that of a singularity, such as a root at zero, and is taken as zero."""

# The most entries of an estimate, and operations of a graph, that cost less without a loop or a call.
_WRITTEN_OUT, _INLINED = 4, 60
_COLUMNS = 4  # A turn of a loop over a row takes up to so many columns, which share the cost of counting.

Loop = Callable[..., Iterable[Any]]
Row = Callable[[], Iterable[tuple[Term | int, Term]]]
"""A loop over a row of a Jacobian, which gives each column and its slope."""


def loop_for(r: Routine, entries: int) -> Loop:
    """`r.loop`, or for a tiny estimate `range`. Written out, its matrices stay in registers, in no more code."""
    return range if entries <= _WRITTEN_OUT else r.loop


def _routine(graph: expr.Graph, name: str, about: str) -> Routine:
    return expr.routine_of(graph, name, about, inline=len(graph["nodes"]) <= _INLINED)


@dataclass(frozen=True, eq=False)
class Equations:
    """Results of `(z, p, u)`, and their Jacobian by `z`.

    Attributes:
        values: The graph of the results.
        slopes: The graph of those entries of the Jacobian that are not always zero, row by row.
        rows, columns: Where each of them stands.
        guarded: The indices of the guarded entries of `z`.
        iterations: For an implicit substep, how many it takes. `values` is then the `newton` of `expr.implicit_nodes`,
            and `slopes` takes the solved nodes too.
    """

    values: expr.Graph
    slopes: expr.Graph
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    guarded: NDArray[np.intp]
    iterations: int = 0

    def to_json(self) -> dict[str, Any]:
        plain = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}
        return {name: value for name, value in plain.items() if value or name != "iterations"}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], inputs: list[int], results: int) -> Equations:
        def indices(name: str, size: int) -> NDArray[np.intp]:
            return np.array([arrays.count(name, index, least=0, most=size - 1) for index in content[name]], np.intp)

        rows, columns = indices("rows", results), indices("columns", inputs[0])
        if len(rows) != len(columns) or np.any(np.diff(rows) < 0):
            raise ValueError("the slopes of the observer's model have no places")
        iterations = arrays.count("iterations", content.get("iterations", 0), least=0, most=expr.MOST_ITERATIONS)
        nodes = [2 * results] if iterations else []
        values = expr.checked_graph(content["values"], [*inputs, *nodes], nodes or [results])
        slopes = expr.checked_graph(content["slopes"], [*inputs, *nodes], [len(rows)])
        return cls(values, slopes, rows, columns, indices("guarded", inputs[0]), iterations)

    @property
    def sizes(self) -> list[int]:
        """Those of `z`, `p` and `u`."""
        return list(self.values["inputs"][:3])


class Evaluator:
    """The routines of some `equations`, for estimates in the `box` and results whose half-ranges are `units`.

    Attributes:
        values, slopes: The routines `(z, p, u, results)`. Without `continued`, guarded entries just stop at a limit.
        count: How many slopes there are.
    """

    def __init__(self, name: str, equations: Equations, box: Signals, units: Array, *, continued: bool) -> None:
        self._equations, self._name, self.count = equations, name, len(equations.rows)
        self.rows, self.columns = table(f"{name}_rows", equations.rows), table(f"{name}_columns", equations.columns)
        self._first = table(f"{name}_first", np.searchsorted(equations.rows, np.arange(len(units) + 1)))
        self.values = _routine(equations.values, f"{name}_equations", f"The {name}'s equations.")
        self.slopes = _routine(equations.slopes, f"{name}_jacobian", "Their slopes, in half-ranges.")
        if equations.iterations:
            self.values, self.slopes = self._solved(len(units))
        if len(guarded := equations.guarded):
            self._guarded = table(f"{name}_guarded", guarded)
            self._limits = table(f"{name}_limits", [box.low[guarded], box.high[guarded]])
            self.slopes = self._slopes_inside()
            self.values = self._values_inside(units[equations.rows] / box.radius[equations.columns], continued)

    def rows_of(self, r: Routine, slopes: View) -> Callable[[Term], Row]:
        """A way to go through each row of these `slopes`. Those of a tiny estimate are written out, zeros and all."""
        equations, first = self._equations, self._first
        size = equations.sizes[0]
        if loop_for(r, size) is not range:
            return lambda k: lambda: ((self.columns[e], slopes[e]) for e in r.loop(first[k], first[k + 1]))
        dense = r.local("jacobian", (len(first) - 1, size))
        entries = dict(zip(zip(equations.rows, equations.columns, strict=True), slopes, strict=True))
        dense[:] = [entries.get(place, 0.0) for place in np.ndindex(dense.shape)]
        return lambda k: lambda: enumerate(dense.row(k))

    @functools.cached_property
    def add_product(self) -> Routine:
        """`(target, factor, slopes, source)`, for square matrices of the size of the estimate."""
        size, about = self._equations.sizes[0], "Adds to the target the slopes times the source."
        r = Routine(f"{self._name}_add_product", about, inline=size <= _WRITTEN_OUT)
        target, factor = r.inout("target", (size, size)), r.scalar("factor")
        slopes, source, loop = r.input("slopes", self.count), r.input("source", (size, size)), loop_for(r, size)
        stride = size // math.gcd(size, _COLUMNS)
        for e in loop(self.count):
            weight = r.let("weight", factor * slopes[e])
            row, column = r.let("row", self.rows[e]), r.let("column", self.columns[e])
            for j in loop(stride):
                for first in range(0, size, stride):
                    target[row, first + j] += weight * source[column, first + j]
        return r

    def _solved(self, states: int) -> tuple[Routine, Routine]:
        """`values` and `slopes` of an implicit substep, each of which first finds its nodes."""

        def opened(name: str, about: str, size: int) -> tuple[Routine, list[View], View, View]:
            r = Routine(f"{self._name}_{name}", about)
            z, p, u = (r.input(*pair) for pair in zip("zpu", self._equations.sizes, strict=True))
            results = r.output("results", size)
            return r, [z, p, u], expr.implicit_nodes(r, self.values, z, [p, u], self._equations.iterations), results

        values, _, nodes, results = opened("substep", "The states after an implicit substep.", states)
        results[:] = nodes[states:]
        slopes, arguments, nodes, results = opened("substep_slopes", "That substep's slopes.", self.count)
        slopes.call(self.slopes, *arguments, nodes, results)
        return values, slopes

    def _opening(self, name: str, about: str, size: int) -> tuple[Routine, list[View], View, View, Term]:
        """A routine, its arguments, its results, `z` with the guarded entries held, and whether that moved one."""
        r = Routine(f"{self._name}_{name}", about)
        arguments = [r.input(*pair) for pair in zip("zpu", self._equations.sizes, strict=True)]
        z, results = arguments[0], r.output("results", size)
        inside, moved = r.local("inside", len(z)), r.variable("moved", False)
        inside[:] = z
        for i in r.loop(len(self._guarded)):
            entry, low, high = self._guarded[i], self._limits[0, i], self._limits[1, i]
            with r.when(~z[entry].within(low, high), shortcut=True):
                inside[entry] = z[entry].clamped(low, high)
                moved.set(True)
        return r, arguments, results, inside, moved

    def _slopes_inside(self) -> Routine:
        r, (_, p, u), slopes, inside, _ = self._opening("slopes", "The slopes within the limits.", self.count)
        r.call(self.slopes, inside, p, u, slopes)
        for i in r.loop(self.count):
            slopes[i] = where(abs(slopes[i]) < STEEPEST, slopes[i], 0.0)
        return r

    def _values_inside(self, scales: Array, continued: bool) -> Routine:
        about = "The equations within the limits, and along their slopes beyond."
        r, (z, p, u), values, inside, moved = self._opening("values", about, len(self._first) - 1)
        r.call(self.values, inside, p, u, values)
        if continued and self.count:
            with r.when(moved):
                slopes, scale = r.local("slopes", self.count), table("scale", scales)
                r.call(self.slopes, z, p, u, slopes)
                for i in r.loop(self.count):
                    values[self.rows[i]] += slopes[i] * scale[i] * (z[self.columns[i]] - inside[self.columns[i]])
        return r
