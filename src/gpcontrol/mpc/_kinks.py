"""Costs with `abs`, `maximum`, `minimum` and norms in them, rewritten so that a Newton-type solver converges.

Where a larger `maximum(a, b)` only ever costs more, it can be a variable `t` with `t >= a` and `t >= b`. The optimum is
the same, and the problem is smooth. Likewise a norm `sqrt(s)` can be a positive `t` with `t >= s / t`.
"""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate, from_graph, to_graph

# The new variables are scaled so that 1 is a feasible guess. This bounds them where the cost is switched off.
MOST = 100.0
# A norm is never less than this share of its largest value, which keeps its rows smooth.
_LEAST_NORM = 1e-5
_KINKS = ("fabs", "fmax", "fmin")


def smoothed(cost: ca.Function, samples: Sequence[Array]) -> ca.Function:
    """`cost` with one more argument, the new variables, and one more result, rows that must be at most 0.

    `samples` are rows of the arguments of `cost`. A kink that the cost rewards at any of them is left as it is.
    """
    graph = to_graph(cost)
    kinks = [k for k, node in enumerate(graph["nodes"]) if node[0] in _KINKS or _is_norm(graph, k, samples)]
    lifted: dict[int, float] = {}
    guesses = np.empty((len(samples[0]), 0))
    rng = np.random.default_rng(0)
    for k in reversed(kinks):  # outer kinks first, since an inner one must not loosen their rows either
        name, *operands = graph["nodes"][k]
        values, parts = evaluate(from_graph(graph | {"outputs": [[k], operands]}), *samples)
        scale = (float(np.nanmax(np.abs(parts if name in _KINKS else values))) or 1.0) * (-1 if name == "fmin" else 1)
        trial = _lift(graph, lifted | {k: scale})
        above = np.hstack([guesses, values / scale + rng.random(values.shape) ** 4])
        arguments = trial.sx_in()
        value, rows = trial(*arguments)
        slopes = ca.densify(ca.jacobian(ca.vertcat(value, rows[: 2 * len(lifted), 0]), arguments[-1][-1]))
        if np.all(evaluate(ca.Function("slopes", arguments, [slopes]), *samples, above)[0] >= 0):
            lifted[k], guesses = scale, above
    return _lift(graph, lifted)


def _lift(graph: dict[str, Any], scales: dict[int, float]) -> ca.Function:
    """Replace each node in `scales` by that multiple of a new variable, and add its two rows."""
    nodes, extra = list(graph["nodes"]), len(graph["inputs"])
    operands = []
    for index, k in enumerate(scales):
        operands += [nodes[k][1], nodes[k][-1]]
        nodes[k] = ["input", extra, index]
    inputs, outputs = [*graph["inputs"], len(scales)], [*graph["outputs"], operands]
    function = from_graph({"inputs": inputs, "nodes": nodes, "outputs": outputs})
    *arguments, variables = function.sx_in()
    value, parts = function(*arguments, variables * ca.DM(list(scales.values())) if scales else variables)
    rows = []
    for index, (k, scale) in enumerate(scales.items()):
        name, t, a, b = graph["nodes"][k][0], variables[index], parts[2 * index], parts[2 * index + 1]
        if name in _KINKS:
            rows += [a / scale - t, (-a if name == "fabs" else b) / scale - t]
        else:
            rows += [(a / scale**2 + _LEAST_NORM**2) / t - t, _LEAST_NORM / 2 - t]
    return ca.Function("smoothed", [*arguments, variables], [value, ca.vertcat(ca.SX(0, 1), *rows)])


def _is_norm(graph: dict[str, Any], k: int, samples: Sequence[Array]) -> bool:
    """Whether node `k` is the root of something that stays positive far beyond the limits, where a solver may stray."""
    if graph["nodes"][k][0] != "sqrt":
        return False
    (values,) = evaluate(from_graph(graph | {"outputs": [[k]]}), *(10 * part for part in samples))
    return bool(np.all(values >= 0))
