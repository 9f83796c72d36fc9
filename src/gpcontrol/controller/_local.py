"""The arithmetic of rational points, `weight / (1 + |metric (argument - place)|²)`. It is part of the file format.

It is arranged so that few operations wait for one another. The frame is folded into each point's numbers, and a point
takes one division and nothing else that is slow. Each lane keeps its own sum, so loops vectorise with no change to the
order of additions.
"""

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._law_code import LawCode, PointSum
from gpcontrol.controller._surfaces import KernelLaw, Surface
from gpcontrol.expr import Routine, Term, View

LANES = 8
TABLE = "A column for each point: its weight, its place, then the upper triangle of its metric."


def code(law: KernelLaw) -> LawCode:
    r, frame = Routine("law", "The input, before its limits.", inline=True), law.frame
    a, y = r.input("a", len(frame)), r.output("y", len(law.surfaces))
    sums = tuple(_points(law, each, k) if len(each.weights) else None for k, each in enumerate(law.surfaces))
    for k, (surface, points) in enumerate(zip(law.surfaces, sums, strict=True)):
        slopes = surface.affine[:-1] / frame.radius
        plane = expr.total([float(surface.affine[-1]), *(s * (a[i] - frame.centre[i]) for i, s in enumerate(slopes))])
        y[k] = plane if points is None else r.result_of("input", points.surface, a, plane)
    return LawCode(r, points=sums)


def offsets(r: Routine, z: View, column: View) -> list[list[Term]]:
    """The products that make up each row of `metric (z - place)`, for the point with this column of a table."""
    d = len(z)
    differences, metric = [r.let(f"d{i}", z[i] - column[1 + i]) for i in range(d)], iter(column[1 + d :])
    return [[next(metric) * difference for difference in differences[i:]] for i in range(d)]


def across_lanes(sums: View) -> Term:
    """The total, in the order in which a processor folds a vector."""
    return expr.total([sums[lane] for lane in (0, 4, 2, 6, 1, 5, 3, 7)])


def _points(law: KernelLaw, surface: Surface, k: int) -> PointSum:
    assert surface.metrics is not None
    d, count, name = len(law.frame), len(surface.weights), law.signature.inputs.names[k]
    whole, extra = count // LANES * LANES, count % LANES
    spare = 0 if extra <= 1 else -extra % (LANES // 2)
    metrics = (surface.metrics / law.frame.radius)[:, *np.triu_indices(d)]
    numbers = np.column_stack([surface.weights, law.points(surface), metrics]).T
    table = expr.table(f"points{k}", np.pad(numbers, [(0, 0), (0, spare)]), TABLE)

    point = Routine(f"point{k}", f"What point j adds to input {k}, {name}.", inline=True)
    a, column = point.input("a", d), table.column(point.scalar("j", "int"))
    rows = [point.let(f"v{i}", expr.total(products)) for i, products in enumerate(offsets(point, a, column))]
    point.returns(column[0] / expr.total([1.0, *(v * v for v in reversed(rows))]))

    r = Routine(f"surface{k}", f"Input {k}: its plane and its points.", inline=True)
    a, plane = r.input("a", d), r.scalar("plane")
    sums, rest = r.local("sum", LANES), r.local("rest", extra + spare)
    for j in r.lanes(min(whole, LANES)):
        sums[j] = r.result_of("value", point, a, j)
    for first in r.loop(LANES, whole, LANES):
        for j in r.lanes(LANES):
            sums[j] += r.result_of("value", point, a, first + j)
    for j in r.lanes(extra, spare=spare):
        rest[j] = r.result_of("value", point, a, whole + j)
    others = expr.total([plane, *rest[:extra]])
    return PointSum(r.returns(others + across_lanes(sums) if whole else others), point, table)
