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


@dataclass(frozen=True, eq=False)
class Integrator:
    """A step of `dt` in equal `substeps`.

    `equations` takes the state, and then any arrays that are held over the step. With `rk4` it gives the state's slope.
    Otherwise it gives the state after one substep, by a method of its own.
    """

    equations: Graph
    dt: float
    substeps: int
    rk4: bool

    def routine(self, name: str) -> Routine:
        """It takes the inputs of the equations, and carries the first one step on, in place."""
        r, (count, *sizes) = Routine(name, "Carries the state x one step on."), self.equations["inputs"]
        x, held = r.inout("x", count), [r.input("held", size) for size in sizes]
        equations = routine_of(self.equations, f"{name}_equations", inline=True)
        for _ in r.loop(self.substeps):
            if self.rk4:
                runge_kutta(r, equations, x, held, self.dt / self.substeps)
            else:
                r.call(equations, x, *held, x)
        return r

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, content: Mapping[str, Any], sizes: Sequence[int]) -> Integrator:
        """For equations whose inputs have these `sizes`."""
        substeps = arrays.count("substeps", content["substeps"], least=1, most=_MOST_SUBSTEPS)
        equations = checked_graph(content["equations"], sizes, sizes[:1])
        return cls(equations, arrays.positive("dt", content["dt"]), substeps, bool(content["rk4"]))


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
