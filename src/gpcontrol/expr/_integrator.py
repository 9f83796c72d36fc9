"""One time step of an ODE as loops over substeps and stages, around equations that stand in the code once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.expr._c import Graph, checked_graph
from gpcontrol.expr._routine import Routine
from gpcontrol.expr._terms import View, table
from gpcontrol.expr._traced import routine_of

_MOST_SUBSTEPS = 1024
MOST_ITERATIONS = 25
"""Of Newton's method, in one implicit substep."""


@dataclass(frozen=True, eq=False)
class Integrator:
    """A step of `dt` in equal `substeps`.

    `equations` takes the state, and then any arrays that are held over the step. With `rk4` it gives the state's slope.
    With `iterations` it is the `newton` of `implicit_nodes`. Otherwise it gives the state after one substep.
    """

    equations: Graph
    dt: float
    substeps: int
    rk4: bool
    iterations: int = 0

    def routine(self, name: str) -> Routine:
        """It takes the inputs of the equations, and carries the first one step on, in place."""
        r, (count, *sizes) = Routine(name, "Carries the state x one step on."), self.equations["inputs"]
        x, held = r.inout("x", count), [r.input("held", size) for size in (sizes[:-1] if self.iterations else sizes)]
        equations = routine_of(self.equations, f"{name}_equations", inline=True)
        for _ in r.loop(self.substeps):
            if self.rk4:
                runge_kutta(r, equations, x, held, self.dt / self.substeps)
            elif self.iterations:
                x[:] = implicit_nodes(r, equations, x, held, self.iterations)[count:]
            else:
                r.call(equations, x, *held, x)
        return r

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or name != "iterations"}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], sizes: Sequence[int]) -> Integrator:
        """For equations whose inputs have these `sizes`."""
        substeps = arrays.count("substeps", content["substeps"], least=1, most=_MOST_SUBSTEPS)
        iterations = arrays.count("iterations", content.get("iterations", 0), least=0, most=MOST_ITERATIONS)
        nodes = [2 * sizes[0]] if iterations else []
        equations = checked_graph(content["equations"], [*sizes, *nodes], nodes or sizes[:1])
        return cls(equations, arrays.positive("dt", content["dt"]), substeps, bool(content["rk4"]), iterations)


def implicit_nodes(r: Routine, newton: Routine, x: View, held: Sequence[View], iterations: int) -> View:
    """Add to `r` an implicit substep, and return its two nodes. The second is the state at its end.

    Both start at `x`, or at its leading entries, and `newton(x, *held, nodes, better)` refines them.
    """
    count = (newton.arguments[-1].storages[0].size or 0) // 2
    nodes = r.local("nodes", 2 * count)
    nodes[:count] = nodes[count:] = x[:count]
    for _ in r.loop(iterations):
        r.call(newton, x, *held, nodes, nodes)
    return nodes


def runge_kutta(r: Routine, slope_of: Routine, x: View, held: Sequence[View], h: float) -> None:
    """Add to `r` one classical step of length `h`. `slope_of(x, *held, slope)` may omit the last entries of `x`."""
    count = slope_of.arguments[-1].storages[0].size or 0
    weights, ahead = table("weights", h / 6 * np.array([1, 2, 2, 1])), table("ahead", [h / 2, h / 2, h, 0])
    stage, slope, change = r.local("stage", len(x)), r.local("slope", count), r.local("change", count)
    stage[:], change[:] = x, 0.0
    for k in r.loop(4):
        r.call(slope_of, stage, *held, slope)
        for i in r.loop(count):
            change[i] += weights[k] * slope[i]
            stage[i] = x[i] + ahead[k] * slope[i]
    for i in r.loop(count):
        x[i] += change[i]
