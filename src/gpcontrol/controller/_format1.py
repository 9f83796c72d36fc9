"""The arithmetic of the user's own kernels, and of the Matérn points of format 1. It is frozen.

Saved controllers are rebuilt from here, so the operations and their order are part of the file format: a change to
either changes the certified bits. That is why the kernels stand here a second time. Sums run from left to right. Each
lane keeps its own sum over the points, so the loop vectorises with no change to the order of additions.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller._law_code import LawCode, PointSum
from gpcontrol.controller._local import LANES, TABLE, across_lanes, offsets
from gpcontrol.controller._surfaces import KernelLaw, Surface
from gpcontrol.expr import Routine, Term, View
from gpcontrol.gp import kernels

_MOST_LANES = 32

_OfPoint = Callable[[Term], Term]


def code(law: KernelLaw) -> LawCode:
    r, frame = Routine("law", "The input, before its limits.", inline=True), law.frame
    a, y = r.input("a", len(frame)), r.output("y", len(law.surfaces))
    z = r.local("z", len(frame))
    z[:] = [(a[i] - frame.centre[i]) * (1 / frame.radius[i]) for i in range(len(frame))]
    sums: list[PointSum | None] = [None] * len(law.surfaces)
    for k, surface in enumerate(law.surfaces):
        plane = _in_order([surface.affine[-1], *(slope * z[i] for i, slope in enumerate(surface.affine[:-1]))])
        if not len(surface.weights):
            y[k] = plane
        elif surface.kernel is not None:
            y[k] = r.result_of("input", _given(k, surface.kernel, law.points(surface), surface.weights), a, plane)
        else:
            sums[k] = points = _local(k, surface)
            y[k] = r.result_of("input", points.surface, z, plane)
    return LawCode(r, points=tuple(sums))


def _in_order(terms: Iterable[expr.Operand]) -> Term:
    return functools.reduce(operator.add, map(expr.term, terms))


def _lanes(count: int) -> tuple[int, int]:
    """How many lanes so many points are summed in, and how many points that makes with the padding."""
    blocks = -(-count // _MOST_LANES)
    lanes = LANES * -(-count // (blocks * LANES))
    return lanes, blocks * lanes


def _table(name: str, numbers: Array, about: str = "") -> View:
    """With a column for each point, and zeros up to the last lane."""
    count = numbers.shape[1]
    return expr.table(name, np.pad(numbers.astype(float), [(0, 0), (0, _lanes(count)[1] - count)]), about)


def _over_points(r: Routine, count: int, value: _OfPoint) -> Term:
    lanes, padded = _lanes(count)
    sums = r.local("sum", lanes)
    if padded == lanes:
        for j in r.lanes(lanes):
            sums[j] = value(j)
    else:
        sums[:] = 0.0
        for first in r.loop(0, padded, lanes):
            for j in r.lanes(lanes):
                sums[j] += value(first + j)
    for j in r.loop(LANES if lanes > LANES else 0):
        sums[j] = _in_order(sums[start + j] for start in range(0, lanes, LANES))
    return across_lanes(sums)


def _matern(r: Routine, nu: float, square: Term) -> Term:
    """Of a squared distance that already holds the factor 2 nu."""
    d = r.let("distance", square.sqrt())
    decay = expr.apply("kernel_exp", -d)
    return {0.5: decay, 1.5: (1.0 + d) * decay, 2.5: (1.0 + d + d * d * (1 / 3)) * decay}[nu]


def _local(k: int, surface: Surface) -> PointSum:
    assert surface.metrics is not None
    count, d = surface.centres.shape
    numbers = np.column_stack([surface.weights, surface.centres, surface.metrics[:, *np.triu_indices(d)]])
    table = _table(f"points{k}", numbers.T, TABLE)

    point = Routine(f"point{k}", f"What point j adds to input {k}, at the scaled argument z.", inline=True)
    z, column = point.input("z", d), table.column(point.scalar("j", "int"))
    rows = [point.let(f"v{i}", _in_order(products)) for i, products in enumerate(offsets(point, z, column))]
    point.returns(column[0] * _matern(point, 1.5, _in_order(v * v for v in rows)))

    r = Routine(f"surface{k}", f"Input {k}: its plane and its points.", inline=True)
    z, plane = r.input("z", d), r.scalar("plane")
    r.returns(plane + _over_points(r, count, lambda j: r.result_of("value", point, z, j)))
    return PointSum(r, point, table)


def _given(k: int, kernel: kernels.Kernel, points: Array, weights: Array) -> Routine:
    r = Routine(f"surface{k}", f"Input {k}: its plane and its points.", inline=True)
    a, plane = r.input("a", points.shape[1]), r.scalar("plane")
    weight = _table("weights", weights[None]).row(0)
    terms = [
        (math.prod(factor.std * factor.std for factor in term), [_primitive(r, a, factor, points) for factor in term])
        for term in kernel.terms
    ]

    def value(j: Term) -> Term:
        products = [math.prod((factor(j) for factor in factors), start=expr.term(size)) for size, factors in terms]
        return weight[j] * _in_order(products)

    return r.returns(plane + _over_points(r, len(weights), value))


def _primitive(r: Routine, a: View, kernel: kernels.Primitive, points: Array) -> _OfPoint:
    """Computes what all points share, and gives the kernel of one."""
    stretch = math.sqrt(2 * kernel.nu) if isinstance(kernel, kernels.Matern) else 1.0
    columns = kernel.columns(points.shape[1])
    own = [r.let("scaled", a[i] * (stretch / scale)) for i, scale in columns]
    theirs = np.array([points[:, i] * (stretch / scale) for i, scale in columns])
    if isinstance(kernel, kernels.Arcsine):
        base = 0.5 + kernel.bias * kernel.bias
        length = np.sqrt(sum((row * row for row in theirs), start=np.full(len(points), base)))
        shrink = r.let("shrink", 1.0 / _in_order([base, *(v * v for v in own)]).sqrt())
        table = _table("points", np.vstack([theirs / length, kernel.bias * kernel.bias / length]))

        def arcsine(j: Term) -> Term:
            inner = _in_order([table[-1, j], *(v * table[i, j] for i, v in enumerate(own))])
            return 2 / math.pi * expr.apply("kernel_asin", inner * shrink)

        return arcsine
    table = _table("points", theirs)
    if isinstance(kernel, kernels.Linear):
        return lambda j: _in_order(v * table[i, j] for i, v in enumerate(own))

    def stationary(j: Term) -> Term:
        square = _in_order(d * d for d in [r.let("d", v - table[i, j]) for i, v in enumerate(own)])
        if isinstance(kernel, kernels.Matern):
            return _matern(r, kernel.nu, square)
        return expr.apply("kernel_exp", -0.5 * square)

    return stationary
