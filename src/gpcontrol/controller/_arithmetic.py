"""The arithmetic of `NAME_step`, in a shape that can be bounded. It must follow every change to the C.

A step has three parts. `prepare` and `finish` are graphs with the very operations of the C, so a `Tape` in the
controller's precision bounds their rounding. Between them stands the *basis*, the sum over points or the network. As a
graph it would be slow to bound, and its terms would not be seen to cancel. So it is given by its numbers, as the C has
rounded them, with bounds on how far the C can be from the exact function of those numbers.

Below, a *rounding* is a relative error of half the precision's epsilon.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import _format1, _local, _step
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.controller._sums import total
from gpcontrol.controller._surfaces import KernelLaw, Surface
from gpcontrol.expr import Builder, Value

# The roundings of one point's kernel, given its distance, and of the last additions. A Matérn point of format 2 in
# float32 needs most: 8 for P, so 35 for P⁴, then 4 for the quotient and 5 for the additions.
# Format 1's exp is good to 8, and a rational point needs fewer still.
_KERNEL_ROUNDINGS = 44
# A bound on the error of format 2's (1 + r) / P(r)⁴. A test proves it for every r.
FIT_ERROR = 2.2e-7
# Both formats hold exp(-r) at its value for this r, or for a larger one.
_FARTHEST = 40
# Covers the products of roundings, and the rounding of the bounds themselves.
_SECOND_ORDER = 1.01
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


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
        points: The basis of a kernel law: a sum for each input. It is empty where a user's kernel stands in `finish`.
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
        law, precision, numbers = formula.law, formula.precision, _step.context(formula, "")
        basis = _Ridges(law) if isinstance(law, RidgeLaw) else _Kernels(law, precision, _step.is_local(formula))
        d, nu, box = len(formula.box), len(formula.rest), numbers["box"]

        first = Builder(d)
        x = [value * 1.0 for value in first.inputs[0]]  # The caller's cast to the precision, which is one rounding.
        held = [value.clamped(low, high) for value, low, high in zip(x, *box, strict=True)]
        calls, kept = basis.arguments(first, held)
        prepare = first.graph(*calls, x, held, kept)

        last = Builder(*[d] * (len(calls) + 2), len(kept), *[nu] * len(calls))
        z, (x, held, kept, *results) = last.inputs[0], last.inputs[len(calls) :]
        inputs = basis.inputs(last, z, held, kept, results)
        inputs = [y.clamped(low, high) for y, low, high in zip(inputs, *numbers["limits"], strict=True)]
        largest_moves = np.full(nu, np.inf)
        for k, (down, up) in numbers["moves"].items():
            previous, hard = held[d - nu + k], numbers["hard"][:, k]
            inputs[k] = inputs[k].clamped(previous + down, previous + up).clamped(*hard)
            # The previous input, the move and their sum are rounded once each, and `hard` lies up to two inside.
            move, size = max(-down, up), np.abs(hard).max()
            largest_moves[k] = move + _SECOND_ORDER * _rounding(precision) * (2 * move + 4 * size)
        tests = [] if formula.constraints is None else last.call(formula.constraints.values, x, inputs)

        if isinstance(basis, _Kernels):
            outside = box[:1] - formula.box.radius, box[1:] + formula.box.radius
            low, high = (side[0, :d] for side in expr.Tape(prepare, precision=precision).enclose(*outside))
            points, layers = basis.points(low, high), []
        else:
            points, layers = (), [layer.astype(precision).astype(float) for layer in basis.law.layers]
        # A product, a balanced tree of additions, and two more where the tree is made of parts.
        roundings = 3 + math.ceil(math.log2(layers[-1].shape[1])) if layers else 0
        return cls(prepare, last.graph(inputs, tests), len(calls), points, tuple(layers), roundings, box, largest_moves)


@dataclass
class _Ridges:
    """What `ridge.c.j2` does around its network."""

    law: RidgeLaw

    def arguments(self, builder: Builder, a: list[Value]) -> tuple[list[list[Value]], list[Value]]:
        law, box, nx = self.law, self.law.signature.parameters, len(self.law.signature.states)
        q = {f"q{j}": (a[nx + j] - box.centre[j]) * (1 / box.radius[j]) for j in range(len(box))}
        rest = [_read_c(builder, law.rest_in_c(column, "float64"), q) for column in law.rest.coefficients.T]
        origins = [*rest[:nx], *box.centre, *rest[nx:]]
        z = [(value - origin) * scale for value, origin, scale in zip(a, origins, law.scale, strict=False)]
        at_rest = [value if nx <= i < nx + len(box) else builder.value(0) for i, value in enumerate(z)]
        return [z, at_rest] if law.anchored else [z], rest[nx:]

    def inputs(self, _builder: Builder, _z: Any, _a: Any, rest: list[Value], h: list[list[Value]]) -> list[Value]:
        return [u + functools.reduce(operator.sub, results) for u, *results in zip(rest, *h, strict=True)]


@dataclass
class _Kernels:
    """What `local.c.j2` does around its points, or else `format1.c.j2`."""

    law: KernelLaw
    precision: str
    local: bool

    def arguments(self, _: Builder, a: list[Value]) -> tuple[list[list[Value]], list[Value]]:
        frame = self.law.frame
        return [a if self.local else [(v - frame.centre[i]) * (1 / frame.radius[i]) for i, v in enumerate(a)]], []

    def inputs(self, builder: Builder, z: list[Value], a: list[Value], _: Any, h: list[list[Value]]) -> list[Value]:
        frame, inputs = self.law.frame, []
        for surface, points in zip(self.law.surfaces, h[0], strict=True):
            *slopes, level = surface.affine
            if self.local:
                offsets = zip(a, frame.centre, slopes / frame.radius, strict=True)
                plane = _tree(builder, [builder.value(level), *((v - centre) * slope for v, centre, slope in offsets)])
                plane = plane * 1.0 * 1.0 * 1.0  # It meets up to three more additions than the one below.
            else:
                plane = sum((v * slope for v, slope in zip(z, slopes, strict=True)), start=builder.value(level))
            given = surface.kernel is not None and len(surface.weights)
            inputs.append(plane + (self._given(builder, surface, a) if given else points))
        return inputs

    def _given(self, builder: Builder, surface: Surface, a: list[Value]) -> Value:
        """The sum over the points of a user's kernel, read from the C that is written for it."""
        written = _format1.surface_context(self.law, surface, "law", self.precision)
        floor = -40.0 if self.precision == "float32" else -200.0
        names: dict[str, Any] = {
            "a": a,
            "law_sqrt": lambda x: builder.apply("sqrt", x),
            "law_exp": lambda x: builder.apply("exp", builder.apply("fmax", x, floor)),
            "law_asin": lambda x: builder.apply("asin", x.clamped(-1, 1)),
        }
        sums: dict[int, Value] = {}
        for block, (weights, *_) in enumerate(written["blocks"]):
            for lane in np.flatnonzero(weights).tolist():
                names |= {"table": written["blocks"], "block": block, "lane": lane}
                for line in (*written["term"].before, *written["term"].inside):
                    variable, text = line.split(" = ")
                    names[variable] = _read_c(builder, text, names)
                term = _read_c(builder, written["value"], names)
                sums[lane] = sums[lane] + term if lane in sums else term
        folded = [[sums[lane] for lane in sorted(sums) if lane % 8 == first] for first in (0, 4, 2, 6, 1, 5, 3, 7)]
        return _tree(builder, [functools.reduce(operator.add, lanes or [builder.value(0)]) for lanes in folded])

    def points(self, low: Array, high: Array) -> tuple[Points, ...]:
        """For arguments of the basis from `low` to `high` (d,)."""
        return tuple(self._points(surface, low, high) for surface in self.law.surfaces)

    def _points(self, surface: Surface, low: Array, high: Array) -> Points:
        d, rounding = len(low), _rounding(self.precision)
        if surface.kernel is not None or surface.metrics is None:
            numbers = np.empty(0), np.empty((0, d)), np.empty((0, d, d))
        elif self.local:
            table, metrics = _local.surface_context(self.law, surface)["table"].T, np.zeros_like(surface.metrics)
            metrics[:, *np.triu_indices(d)] = table[:, 1 + d :]
            numbers = table[:, 0], table[:, 1 : 1 + d], metrics
        else:
            numbers = surface.weights, surface.centres, surface.metrics
        weights, centres, metrics = (part.astype(self.precision).astype(float) for part in numbers)
        metrics = np.triu(metrics)
        offsets = np.maximum(np.abs(low - centres), np.abs(high - centres))
        reaches = _SECOND_ORDER * np.linalg.norm(np.abs(metrics) @ offsets[:, :, None], axis=(1, 2))
        # The error of the C's distance: d + 1 roundings in each row of the metric, d/2 + 1 in the norm, and underflow.
        underflow = math.sqrt(np.finfo(self.precision).tiny) * 4 * d
        shift = (1.5 * d + 2) * rounding * reaches + underflow * (1 + np.abs(metrics).sum(axis=(1, 2)))
        # Either kernel's slope is at most the kernel, which therefore grows by at most exp(shift) over that shift.
        with np.errstate(over="ignore"):
            errors = _SECOND_ORDER * (shift + (_KERNEL_ROUNDINGS + len(weights) / 8) * rounding) * np.exp(shift)
        fit = FIT_ERROR if self.local and self.precision == "float32" else 0
        cut_short = 0 if self.law.rational else fit + (1 + _FARTHEST + reaches) * math.exp(-_FARTHEST)
        floors = np.abs(weights) * cut_short + underflow
        return Points(weights, centres, metrics, reaches, errors, _SECOND_ORDER * float(floors.sum()))


def _rounding(precision: str) -> float:
    return float(np.finfo(precision).eps) / 2


def _tree(builder: Builder, terms: list[Value]) -> Value:
    """A sum in the brackets that `total` writes."""
    return _read_c(builder, total([f"terms[{k}]" for k in range(len(terms))]), {"terms": terms})


def _read_c(builder: Builder, text: str, names: Mapping[str, Any]) -> Value:
    """The value of an expression that this package wrote in C. But for its literals, it is Python too."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, operation, right):
                return builder.apply(_OPERATORS[type(operation)], read(left), read(right))
            case ast.UnaryOp(ast.USub(), operand):
                return builder.apply("neg", read(operand))
            case ast.Call(function, [argument]):
                return read(function)(read(argument))
            case ast.Subscript(array, index):
                return read(array)[read(index)]
            case ast.Name(name):
                return names[name]
        return ast.literal_eval(node)

    return builder.value(read(_parsed(text)))


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> ast.expr:
    decimal = re.sub(r"(0x[0-9a-f.]+p[+-]\d+)f?", lambda found: repr(float.fromhex(found[1])), text)
    return ast.parse(decimal, mode="eval").body
