"""Dynamics in pieces, as with `np.interp`, `np.clip` and `np.where`, in a form that can be solved at their kinks.

Newton's method hops to and fro across a kink at which the optimum lies. So the signed distance from each kink is split
into two variables, how far above and how far below, in which the model is smooth. At most one may be positive. A price
on their product sees to that, exactly once it is high enough: the penalty method for complementarity constraints.
"""

from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate, from_graph, to_graph
from gpcontrol.mpc.solvers._program import Program, Stage

# A switch adds a third variable, which is 1 below it and 0 above.
_WIDTHS = {"fabs": 2, "fmax": 2, "fmin": 2, "lt": 3, "le": 3, "sign": 3}
_LOGIC: dict[str, Any] = {
    "not": lambda a: 1 - a,
    "and": lambda a, b: a * b,
    "or": lambda a, b: a + b - a * b,
    "if_else_zero": lambda a, b: a * b,
}


class Pieces:
    """A `program` with more variables at the end of each step. It takes one more datum, the price."""

    def __init__(self, original: Program) -> None:
        self.program = Program([_split(stage) for stage in original.stages])
        pairs = zip(original.stages, self.program.stages, strict=True)
        self._own = np.concatenate([np.indices(new.low.shape)[1].ravel() < old.low.shape[1] for old, new in pairs])
        self.exist = not self._own.all()

    def extended(self, variables: Array) -> Array:
        """A guess from one for the original program. It favours neither side of any kink."""
        guess = np.full(len(self._own), 0.5)
        guess[self._own] = variables
        return guess

    def original(self, variables: Array) -> Array:
        """The variables of the original program among those of this one."""
        return np.asarray(variables[self._own])


def _distance(operands: Any) -> Any:
    return operands[0] - operands[1] if len(operands) == 2 else operands[0]


def _split(stage: Stage) -> Stage:
    graph = to_graph(stage.function)
    kinks = {k: node for k, node in enumerate(graph["nodes"]) if node[0] in _WIDTHS}
    rng = np.random.default_rng(0)
    samples = [rng.uniform(-1, 1, (64, size)) for size in graph["inputs"]]
    operands = evaluate(from_graph(graph | {"outputs": [node[1:] for node in kinks.values()]}), *samples)
    sizes = [np.nan_to_num(np.abs(_distance(values.T)), posinf=0).mean() or 1.0 for values in operands]
    scales, rows, breaches = dict(zip(kinks, sizes, strict=True)), [], []
    highs: list[float] = []
    own, data = graph["inputs"]

    def rewrite(k: int, columns: list[ca.SX], name: str, *operands: ca.SX) -> ca.SX | None:
        if k not in kinks:
            return _LOGIC[name](*operands) if name in _LOGIC else None
        above, below, *switch = (columns[0][own + len(highs) + i] for i in range(_WIDTHS[name]))
        highs.extend([np.inf, np.inf, 1.0][: _WIDTHS[name]])
        rows.append(_distance(operands) / scales[k] - above + below)
        breaches.append(above * switch[0] + below * (1 - switch[0]) if switch else above * below)
        if switch:
            return 1 - 2 * switch[0] if name == "sign" else switch[0]
        return {"fabs": 2 * below, "fmax": below, "fmin": -above}[name] * scales[k] + operands[0]

    added = sum(_WIDTHS[node[0]] for node in kinks.values())
    smooth = from_graph(graph | {"inputs": [own + added, data + 1]}, rewrite)
    w, p = smooth.sx_in()
    cost, following, limited = smooth(w, p)
    function = ca.Function("pieces", [w, p], [cost + p[-1] * sum(breaches), following, ca.vertcat(limited, *rows)])

    def widened(bound: Array, values: Any) -> Array:
        return np.hstack([bound, np.tile(values, (len(bound), 1))])

    bounds = widened(stage.low, np.zeros(added)), widened(stage.high, highs)
    row_low, row_high = (widened(bound, np.zeros(len(rows))) for bound in (stage.row_low, stage.row_high))
    return Stage(function, stage.states, *bounds, row_low, row_high)
