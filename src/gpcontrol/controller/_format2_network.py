"""The network of a ridge law from a file of format 2. Its operations and their order are part of that format.

Every sum is one balanced tree. Each turn of a loop over units is independent of the others, so the loops vectorise with
no change to the order of additions.
"""

import math
from collections.abc import Callable, Sequence

from gpcontrol import expr
from gpcontrol.controller._ridge import ROUNDING, VECTOR, RidgeLaw
from gpcontrol.expr import Routine, Term, View

_IN_REGISTERS = 8  # The terms of one pass. The factors of more would not fit in a processor's registers.
_ONE_PASS = 25  # A sum of no more terms gains too little from several passes to pay for their code.
_SMALL = 24  # A network of no more units is worth having twice in the code, since its two calls then overlap.

_OfUnit = Callable[[Term], Term]


def network(law: RidgeLaw) -> Routine:
    """`(z, h)`, where `h` has a row for the argument and, if the law is anchored, one for the steady state."""
    r, once = Routine("network", inline=True), _once(law)
    z, h = r.input("z", len(law.scale)), r.output("h", (1 + law.anchored, len(law.layers[-1])))
    r.call(once, z, h.row(0))
    if law.anchored:
        at_rest = r.local("at_rest", len(z))
        at_rest[:] = [entry if kept else 0.0 for entry, kept in zip(z, law.is_parameter, strict=True)]
        r.call(once, at_rest, h.row(1))
    return r


def _once(law: RidgeLaw) -> Routine:
    d, last = len(law.scale), law.layers[-1].astype(float)
    about = f"A network of {' and '.join(map(str, law.units))} ridge functions."
    r = Routine("layers", about, inline=not law.anchored or law.size <= _SMALL)
    z, h = r.input("z", d), r.output("h", len(last))
    units = r.local("unit", law.size)
    rows = max(_rows(d + 1), 1 + _rows(law.size - law.units[-1]))
    parts = r.local("part", (rows, max(law.units)))
    for k, layer in enumerate(law.layers[:-1]):
        about = "A column for each unit, and a row for each entry of z, for the bias, and for each earlier unit."
        first = sum(law.units[:k])
        weights = expr.table(f"layer{k}", layer.T.astype(float), "" if k else about)
        _layer(r, weights, z, units[:first], units[first : first + len(layer)], parts)

    weights, sums = expr.table("output", last[:, d + 1 :]), r.local("sum", (len(last), VECTOR))
    for i in r.loop(len(last)):
        for j in r.lanes(VECTOR):
            sums[i, j] = expr.total([weights[i, n + j] * units[n + j] for n in range(0, law.size, VECTOR)])
    for k, row in enumerate(last):
        h[k] = expr.total([row[d], *(row[i] * z[i] for i in range(d))]) + expr.total(sums.row(k))
    return r


def _layer(r: Routine, weights: View, z: View, earlier: View, units: View, parts: View) -> None:
    def products(first: int, factors: View) -> list[_OfUnit]:
        return [lambda j, i=i: weights[first + i, j] * factors[i] for i in range(len(factors))]  # type: ignore[misc]

    def stored(row: int, value: _OfUnit) -> _OfUnit:
        for j in r.lanes(len(units)):
            parts[row, j] = value(j)
        return lambda j: parts[row, j]

    def tree(terms: Sequence[_OfUnit], row: int, most: int = _ONE_PASS) -> _OfUnit:
        """The same tree as `expr.total`, with each left half of a long one summed in a pass of its own."""
        if len(terms) <= most:
            return lambda j: expr.total([term(j) for term in terms])
        half = (len(terms) + 1) // 2
        left = stored(row, tree(terms[:half], row, _IN_REGISTERS))
        right = tree(terms[half:], row + 1, _IN_REGISTERS)
        return lambda j: left(j) + right(j)

    direct = tree([lambda j: weights[len(z), j], *products(0, z)], 0)
    if len(earlier) and max(len(z) + 1, len(earlier)) > _ONE_PASS:
        direct = stored(0, direct)
    indirect = tree(products(len(z) + 1, earlier), 1)
    for j in r.lanes(len(units)):
        t = r.let("t", direct(j) + indirect(j) if len(earlier) else direct(j))
        units[j] = t + (t * t + ROUNDING).sqrt()


def _rows(terms: int) -> int:
    """How many partial sums a tree of so many terms holds at once."""
    return 0 if terms <= _ONE_PASS else math.ceil(math.log2(terms / _IN_REGISTERS))
