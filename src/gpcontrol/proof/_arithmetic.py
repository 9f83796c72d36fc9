"""The shipped step, read from its routines into a shape that can be bounded.

The step is unrolled into a graph, and cut in three. `prepare` and `finish` hold the very operations of the C, so a
`Tape` in the controller's precision bounds their rounding. Between them stands the *basis*, the sum over points or the
network. As a graph it would be slow to bound, and its terms would not be seen to cancel. So it is given by its numbers,
as the C has rounded them, with bounds on how far the C can be from the exact function of those numbers.

Below, a *rounding* is a relative error of half the precision's epsilon.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import Formula, KernelLaw, PointSum, RidgeLaw, StepCode

# The roundings of one point, given its distance. A Matérn point needs 8 for its exp and 3 more. A rational needs fewer.
_KERNEL_ROUNDINGS = 16
# A Matérn point holds exp(-r) at its value for this r, or for a larger one.
_FARTHEST = 40
# Covers the products of roundings, and the rounding of the bounds themselves.
_SECOND_ORDER = 1.01
# An anchored network is also evaluated at the steady state.
_MOST_CALLS = 2


@dataclass(frozen=True, eq=False)
class Points:
    """`Σ weights[j] k(|metrics[j] (z - centres[j])|)` for m points in d dimensions, with the `k` of their `KernelLaw`.

    The C's sum is off by at most `floor + Σ |weights[j]| errors[j] k(rⱼ)`. `reaches` (m,) bound each `rⱼ` in the box.
    """

    weights: Array
    centres: Array
    metrics: Array
    reaches: Array
    errors: Array
    floor: float


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """One step, for an argument that is finite.

    Attributes:
        prepare: From the argument to the `calls` arguments of the basis, and then to what else `finish` needs.
        finish: From the results of `prepare`, and those of each call of the basis, to the inputs and to the tests of
            the constraints. Those inputs are the C's only where every test is at most 0. Elsewhere it moves them.
        points: The basis of a kernel law: a sum for each input. It is empty where a user's kernel stands in `prepare`.
        layers: The basis of a ridge law. A term of a layer's sums meets at most `roundings` of them.
        box: (2, n_args) within which the argument is held.
        largest_moves: (n_inputs,) bounds on the change from a previous input that lies within `box` and its limits.
    """

    prepare: expr.Graph
    finish: expr.Graph
    calls: int
    points: tuple[Points, ...]
    layers: tuple[Array, ...]
    roundings: int
    box: Array
    largest_moves: Array

    @classmethod
    def of(cls, formula: Formula) -> Arithmetic:
        law, precision, code = formula.law, formula.precision, StepCode.of(formula)
        prepare, finish, calls = _Reading(formula, code).parts()
        largest_moves = np.full(len(formula.rest), np.inf)
        for k, (down, up) in code.moves.items():
            # The previous input, the move and their sum are rounded once each, and the limits lie up to two inside.
            move, size = max(-down, up), np.abs(code.hard[:, k]).max()
            largest_moves[k] = move + _SECOND_ORDER * _rounding(precision) * (2 * move + 4 * size)
        if isinstance(law, RidgeLaw):
            assert code.law.network is not None
            layers = tuple(layer.astype(precision).astype(float) for layer in law.layers)
            return cls(prepare, finish, calls, (), layers, _longest_sum(code.law.network), code.box, largest_moves)
        outside = code.box[:1] - formula.box.radius, code.box[1:] + formula.box.radius
        low, high = (side[0, : len(formula.box)] for side in expr.Tape(prepare, precision=precision).enclose(*outside))
        points = tuple(_points(law, each, low, high, precision) for each in code.law.points)
        return cls(prepare, finish, calls, points, (), 0, code.box, largest_moves)


class _Reading:
    """Unrolls the step. The results of the basis are a second input of the graph, and its arguments are noted."""

    def __init__(self, formula: Formula, code: StepCode) -> None:
        self._formula, self._code, self._nu = formula, code, len(formula.rest)
        self._builder = expr.Builder(len(formula.box), _MOST_CALLS * self._nu)
        self._calls: list[list[expr.Value]] = []
        self._tests: list[expr.Value] = []

    def parts(self) -> tuple[expr.Graph, expr.Graph, int]:
        builder, code = self._builder, self._code
        instead: dict[Any, Any] = {code.law.network: self._network, code.keep: self._keep}
        for k, points in enumerate(code.law.points):
            if points is not None:
                instead[points.surface] = functools.partial(self._surface, k, _additions(points)[0])
        x = [value * 1.0 for value in builder.inputs[0]]  # The caller's cast to the precision, which is one rounding.
        (inputs,), _ = expr.Unroller(builder, self._formula.precision, instead=instead, finite=True).call(code.step, x)
        calls = self._calls or [x]
        whole = builder.graph(*calls, list(map(builder.value, inputs)), self._tests)
        arguments, results = whole["outputs"][:-2], whole["outputs"][-2:]

        later = {value.index for value in builder.inputs[1]}
        handed_on = {k for result in results for k in result}
        for k in expr.needed(whole, list(handed_on)):
            if later.intersection(operands := expr.operands_of(whole["nodes"][k])):
                later.add(k)
                handed_on.update(operands)
        kept = sorted(k for k in handed_on - later if whole["nodes"][k][0] != "constant")
        readings, basis = ([value.index for value in values] for values in builder.inputs)
        prepare = expr.part_of(whole, [readings], [*arguments, kept])
        return prepare, expr.part_of(whole, [*arguments, kept, basis[: len(calls) * self._nu]], results), len(calls)

    def _network(self, z: Sequence[expr.Entry]) -> tuple[list[list[expr.Value]], None]:
        law = self._formula.law
        assert isinstance(law, RidgeLaw)
        at_rest = [entry if kept else 0.0 for entry, kept in zip(z, law.is_parameter, strict=True)]
        self._calls = [list(map(self._builder.value, case)) for case in (z, at_rest)[: 1 + law.anchored]]
        return [self._builder.inputs[1][: len(self._calls) * self._nu]], None

    def _surface(self, k: int, additions: int, z: list[expr.Value], plane: list[expr.Entry]) -> tuple[list[Any], Any]:
        if self._calls not in ([], [z]):
            raise ValueError("the points of all inputs must read one argument")
        self._calls, rounded = [z], self._builder.value(plane[0])
        for _ in range(additions - 1):
            rounded = rounded * 1.0
        return [], rounded + self._builder.inputs[1][k]

    def _keep(self, x: list[expr.Value], _low: Any, _high: Any, u: list[expr.Value]) -> tuple[list[Any], bool]:
        assert self._formula.constraints is not None
        self._tests = self._builder.call(self._formula.constraints.values, x, u)
        return [u], True


def _depths(graph: expr.Graph, starts: Sequence[int]) -> dict[int, int]:
    """The most operations on a path to each node from one of the `starts`, where paths begin anew."""
    depths = dict.fromkeys(starts, 0)
    for k, node in enumerate(graph["nodes"]):
        if k not in depths and (before := [depths[i] for i in expr.operands_of(node) if i in depths]):
            depths[k] = 1 + max(before)
    return depths


def _longest_sum(network: expr.Routine) -> int:
    """The most roundings that a weight meets on its way into the sum of a unit, or of a result."""
    graph = expr.unrolled(network)
    nodes = graph["nodes"]
    units = {k: node[1] for k, node in enumerate(nodes) if node[0] == "add" and nodes[node[2]][0] == "sqrt"}
    leaves = [k for k, node in enumerate(nodes) if k in units or not expr.operands_of(node)]
    depths = _depths(graph, leaves)
    return max(depths[k] for k in (*units.values(), *graph["outputs"][0]))


def _additions(points: PointSum) -> tuple[int, int]:
    """How many additions the plane meets on its way into the result, and the most that a point does."""
    d, count = points.surface.arguments[0].storages[0].size or 0, points.table.shape[1]
    builder = expr.Builder(d, 1, count)
    z, plane, terms = builder.inputs
    unroller = expr.Unroller(builder, "float64", instead={points.point: lambda _, j: ([], terms[j[0]])})
    result = unroller.call(points.surface, z, plane)[1]
    assert isinstance(result, expr.Value)
    graph = builder.graph([result])
    of_plane, of_point = (_depths(graph, [value.index for value in part])[result.index] for part in (plane, terms))
    return of_plane, of_point


def _points(law: KernelLaw, points: PointSum | None, low: Array, high: Array, precision: str) -> Points:
    """For arguments of the basis from `low` to `high` (d,)."""
    d, rounding = len(low), _rounding(precision)
    table = np.empty((0, 1 + d + d * (d + 1) // 2)) if points is None else np.transpose(points.table.values)
    table = table.astype(precision).astype(float)
    table = table[table.any(axis=1)]  # A point of zeros only pads the lanes.
    weights, centres, metrics = table[:, 0], table[:, 1 : 1 + d], np.zeros((len(table), d, d))
    metrics[:, *np.triu_indices(d)] = table[:, 1 + d :]
    offsets = np.maximum(np.abs(low - centres), np.abs(high - centres))
    reaches = _SECOND_ORDER * np.linalg.norm(np.abs(metrics) @ offsets[:, :, None], axis=(1, 2))
    # The error of the C's distance: d + 1 roundings in each row of the metric, d/2 + 1 in the norm, and underflow.
    underflow = math.sqrt(np.finfo(precision).tiny) * 4 * d
    shift = (1.5 * d + 2) * rounding * reaches + underflow * (1 + np.abs(metrics).sum(axis=(1, 2)))
    roundings = _KERNEL_ROUNDINGS + (0 if points is None else _additions(points)[1])
    # Either kernel's slope is at most the kernel, which therefore grows by at most exp(shift) over that shift.
    with np.errstate(over="ignore"):
        errors = _SECOND_ORDER * (shift + roundings * rounding) * np.exp(shift)
    cut_short = 0 if law.rational else (1 + _FARTHEST + reaches) * math.exp(-_FARTHEST)
    floors = np.abs(weights) * cut_short + underflow
    return Points(weights, centres, metrics, reaches, errors, _SECOND_ORDER * float(floors.sum()))


def _rounding(precision: str) -> float:
    return float(np.finfo(precision).eps) / 2
