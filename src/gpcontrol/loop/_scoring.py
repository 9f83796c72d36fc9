"""What is noted of a run besides its limits: how it keeps to a goal, and figures such as its cost."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import casadi as ca

from gpcontrol import expr, native
from gpcontrol.plant import Signature

_SCORE = "void score(const double *x, const double *acted, const double *u, const double *p, double *results)"


@dataclass(frozen=True, eq=False)
class Scoring:
    """Functions of the true argument, as `signature` lays it out. They see no preview, only the present parameters.

    Attributes:
        goal: From the argument to results that are all at most 0 inside the goal.
        figures: From the argument and the input that acts to a column of figures, or None if there are none.
        grace: The first steps of a run, which the mean and the worst of a figure leave out.
    """

    signature: Signature
    goal: ca.Function
    figures: ca.Function | None = None
    grace: int = 0

    @property
    def goals(self) -> int:
        return int(self.goal.numel_out(0))

    @property
    def count(self) -> int:
        """The number of figures."""
        return 0 if self.figures is None else int(self.figures.numel_out(0))

    def address(self, lanes: int) -> int:
        """Of C that gives the goal's results and then the figures, for so many runs at once."""
        return _compiled(self.signature, self.goal, self.figures, lanes)[1]


@functools.lru_cache(maxsize=32)
def _compiled(
    signature: Signature, goal: ca.Function, figures: ca.Function | None, lanes: int
) -> tuple[native.Library, int]:
    boxes = signature.states, signature.inputs, signature.inputs, signature.parameters
    x, acted, u, p = symbols = [ca.SX.sym("a", len(box)) for box in boxes]
    argument = signature.argument(x, p, acted)
    results = ca.vertcat(goal(argument), ca.SX(0, 1) if figures is None else figures(argument, u))
    graph = expr.to_graph(ca.Function("scored", symbols, [ca.densify(ca.cse(results))]))
    source = f"{expr.c_function(graph, 'scored', lanes=lanes)}\n{_SCORE} {{ scored(x, acted, u, p, results); }}\n"
    library = native.load(expr.with_elementary(source), f"{_SCORE};", flags=["-fno-trapping-math"])
    return library, int(library.ffi.cast("uintptr_t", library.lib.score))
