"""The arithmetic of a ridge law. Its operations and their order are part of the file format.

Every sum is a balanced tree. Each turn of a loop over units is independent of the others, so the loops vectorise with
no change to the order of additions.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._law_code import LawCode
from gpcontrol.controller._polynomial import Polynomial
from gpcontrol.controller._ridge import ROUNDING, VECTOR, RidgeLaw
from gpcontrol.expr import Routine, Term, View
from gpcontrol.plant import Signals

_IN_REGISTERS = 8  # The terms of one pass. The factors of more would not fit in a processor's registers.
_ONE_PASS = 25  # A sum of no more terms gains too little from several passes to pay for their code.
_SMALL = 24  # A network of no more units is worth having twice in the code, since its two calls then overlap.
_REST = "The state and the input that the law is centred on, for the parameters."

_OfUnit = Callable[[Term], Term]


def code(law: RidgeLaw, precision: str) -> LawCode:
    signature, network = law.signature, _network(law)
    nx, nu = len(signature.states), len(signature.inputs)
    if isinstance(law.rest, Polynomial):
        rest = _polynomial(law.rest, signature.parameters)
    else:
        rest = expr.routine_of(law.rest, "rest", _REST, inline=True)

    r = Routine("law", "The input, before its limits.", inline=True)
    argument, result = r.input("argument", len(signature.arguments)), r.output("input", nu)
    blocks = signature.blocks(np.array(list(argument), object))
    p, centre = r.local("p", len(blocks.parameters)), r.local("centre", nx + nu)
    z, h = r.local("z", len(law.scale)), r.local("h", nu)
    p[:] = list(blocks.parameters)
    r.call(rest, p, centre)
    origins = [*centre[:nx], *signature.parameters.centre, *centre[nx : nx + len(blocks.previous)]]
    features = [v - origin for v, origin in zip([*blocks.states, *p, *blocks.previous], origins, strict=True)]
    familiar = None
    if law.projection is not None:
        components = r.local("components", len(law.projection))
        familiar = r.result_of("familiar", law.projection.routine(signature, precision), argument, components)
        features += components
    z[:] = [feature * float(scale) for feature, scale in zip(features, law.scale, strict=True)]
    r.call(network, z, h)
    outputs = list(h)
    if law.anchored:
        at_rest = r.local("at_rest", nu)
        for i in np.flatnonzero(~law.is_parameter):
            z[i] = 0.0
        r.call(network, z, at_rest)
        outputs = [h[k] - at_rest[k] for k in range(nu)]
    result[:] = [centre[nx + k] + output for k, output in enumerate(outputs)]
    return LawCode(r if familiar is None else r.returns(familiar), rest, network)


def _polynomial(polynomial: Polynomial, box: Signals) -> Routine:
    r = Routine("rest", _REST, inline=True)
    p, rest = r.input("p", len(box)), r.output("rest", polynomial.coefficients.shape[1])
    q = [r.let(f"q{j}", (p[j] - box.centre[j]) * (1 / box.radius[j])) for j in range(len(box))]
    for i, column in enumerate(polynomial.coefficients.T):
        rest[i] = expr.total(
            [
                math.prod((q[j] for j in factors), start=expr.term(float(coefficient)))
                for coefficient, factors in zip(column, polynomial.factors, strict=True)
                if coefficient or not factors
            ]
        )
    return r


def _network(law: RidgeLaw) -> Routine:
    d, last = len(law.scale), law.layers[-1].astype(float)
    about = f"A network of {' and '.join(map(str, law.units))} ridge functions."
    r = Routine("network", about, inline=not law.anchored or law.size <= _SMALL)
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
