"""Keeping the plant's constraints that depend on the input, such as a voltage circle.

The step tests its input on these graphs, and searches for another if it fails. The test adds to each constraint a bound
on its own rounding error, so that what passes in float32 also passes in exact arithmetic.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.plant import Plant

NEWTON_STEPS = 8
"""From twice as far as a circle's radius, four steps reach it. More only put off the search's next stage."""

# The error that each operation is allowed, in units of the precision. It covers the elementary functions too.
_ROUNDINGS = 4
_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class InputConstraints:
    """Graphs of `(argument, input)`, each constraint being scaled to about its distance in half-ranges.

    Attributes:
        values: (m,) with the bound on their rounding added. An input is accepted where all are at most 0.
        slopes: (m, n_inputs) row by row, for each half-range of the input.
        rate_limits: (n_inputs,) the plant's, which may be wider than the moves of the law.
    """

    values: expr.Graph
    slopes: expr.Graph
    rate_limits: Array

    @classmethod
    def of(cls, plant: Plant, signature: Signature, precision: str) -> InputConstraints | None:
        """None if no constraint depends on the input."""
        import casadi as ca

        argument, u = ca.SX.sym("argument", len(signature.arguments)), ca.SX.sym("u", len(plant.inputs))
        blocks = signature.blocks(argument)
        rows = [
            row for row in plant.constraints(blocks.states, u, blocks.parameters).elements() if ca.depends_on(row, u)
        ]
        if not rows:
            return None
        rng = np.random.default_rng(0)
        samples = [box.sample(rng, _SAMPLES) for box in (signature.arguments, plant.inputs)]

        def function(result: Any) -> ca.Function:
            return ca.Function("constraints", [argument, u], [ca.densify(result)], {"cse": True})

        def largest(result: Any) -> float:
            seen = expr.evaluate(function(result), *samples)[0]
            return float(seen[np.isfinite(seen)].max(initial=0)) or 1.0

        values, slopes = [], []
        for row in rows:
            slope = ca.gradient(row, u) * plant.inputs.radius
            error = _rounding_error(expr.to_graph(function(row)), argument, u)
            # The bound is undefined at a point such as the centre of a norm. The largest seen stands in there.
            error = ca.if_else(error < np.finfo(precision).max, error, largest(error))
            size = largest(ca.norm_2(slope))
            values.append((row + _ROUNDINGS * float(np.finfo(precision).eps) * error) * (1 / size))
            slopes.append(slope * (1 / size))
        guarded, sloped = (expr.to_graph(function(ca.vertcat(*part))) for part in (values, slopes))
        return cls(guarded, sloped, plant.rate_limits)

    def __len__(self) -> int:
        return len(self.values["outputs"][0])

    def expression(self, argument: Any, u: Any, window: tuple[Any, Any], inputs: Signals, precision: str) -> Any:
        """The search's first stage alone, with more steps, on CasADi columns."""
        import casadi as ca

        values, slopes = expr.from_graph(self.values), expr.from_graph(self.slopes)
        for _ in range(4 * NEWTON_STEPS):
            excess, slope = ca.SX(0), ca.SX.zeros(len(inputs))
            each = zip(values(argument, u).elements(), ca.vertsplit(slopes(argument, u), len(inputs)), strict=True)
            for value, row in each:
                excess, slope = ca.fmax(excess, value), ca.if_else(value > excess, row, slope)
            slope = ca.if_else(ca.if_else(slope > 0, u > window[0], u < window[1]), slope, 0)
            length = ca.sqrt(ca.sumsqr(slope) + 1e-60)
            move = (excess / length + overshoot(inputs, precision)) * slope / length * inputs.radius
            u = ca.fmin(ca.fmax(u - move, window[0]), window[1])
        return u

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"rate_limits": [limit if np.isfinite(limit) else None for limit in self.rate_limits]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> InputConstraints:
        sizes = len(signature.arguments), len(signature.inputs)
        values = expr.checked_graph(content["values"], sizes, [None])
        slopes = expr.checked_graph(content["slopes"], sizes, [len(values["outputs"][0]) * sizes[1]])
        rate_limits = np.array([np.inf if limit is None else float(limit) for limit in content["rate_limits"]])
        if rate_limits.shape != sizes[1:] or not values["outputs"][0]:
            raise ValueError("its constraints have the wrong shape")
        return cls(values, slopes, rate_limits)


def overshoot(inputs: Signals, precision: str) -> float:
    """How far past a constraint Newton's step aims, in half-ranges: enough that rounding the input does not undo it."""
    return 4 * float(np.finfo(precision).eps) * float(np.max(np.abs(inputs.centre) / inputs.radius + 1))


def _rounding_error(graph: expr.Graph, *arguments: Any) -> Any:
    """To first order, the most that a result changes when each number on the way to it has a relative error of 1."""
    import casadi as ca

    nodes: list[list[Any]] = []
    for k, (operation, *operands) in enumerate(graph["nodes"]):  # Node k, times its own factor, becomes node 3 k + 2.
        operands = operands if operation in ("input", "constant") else [3 * i + 2 for i in operands]
        nodes += [[operation, *operands], ["input", len(arguments), k], ["mul", 3 * k, 3 * k + 1]]
    factors, result = ca.SX.sym("factors", len(graph["nodes"])), 3 * graph["outputs"][0][0] + 2
    perturbed = expr.from_graph({"inputs": [*graph["inputs"], factors.numel()], "nodes": nodes, "outputs": [[result]]})
    error = ca.norm_1(ca.gradient(perturbed(*arguments, factors), factors))
    return ca.substitute(error, factors, ca.DM.ones(factors.numel()))
