"""The arithmetic of a ridge law around its network. Its operations and their order are part of the file format."""

import math

import numpy as np

from gpcontrol import expr
from gpcontrol.controller import _format2_network, _network
from gpcontrol.controller._law_code import LawCode
from gpcontrol.controller._polynomial import Polynomial
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.expr import Routine
from gpcontrol.plant import Signals

_REST = "The state and the input that the law is centred on, for the parameters."


def code(law: RidgeLaw, precision: str) -> LawCode:
    signature, network = law.signature, (_network if law.grouped else _format2_network).network(law)
    nx, nu = len(signature.states), len(signature.inputs)
    if isinstance(law.rest, Polynomial):
        rest = _polynomial(law.rest, signature.parameters)
    else:
        rest = expr.routine_of(law.rest, "rest", _REST, inline=True)

    r = Routine("law", "The input, before its limits.", inline=True)
    argument, result = r.input("argument", len(signature.arguments)), r.output("input", nu)
    blocks = signature.blocks(np.array(list(argument), object))
    p, centre = r.local("p", len(blocks.parameters)), r.local("centre", nx + nu)
    z, h = r.local("z", len(law.scale)), r.local("h", (1 + law.anchored, nu))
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
    for k in range(nu):
        result[k] = centre[nx + k] + (h[0, k] - h[1, k] if law.anchored else h[0, k])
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
