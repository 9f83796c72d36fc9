"""A controller as a CasADi expression."""

import casadi as ca
import numpy as np

from gpcontrol.controller import Controller, Formula, Surface, check_name
from gpcontrol.gp import kernels


def to_casadi(controller: Controller, *, name: str = "controller") -> ca.Function:
    """The controller as a differentiable SX function from `x` (n_args) to `u` (n_inputs).

    It computes the same formula in double precision, so it agrees with the certified C only up to that code's rounding.
    """
    formula = controller.formula
    x = ca.SX.sym("x", len(formula.box))
    held = ca.fmin(ca.fmax(x, formula.box.low), formula.box.high)
    inputs = []
    for k, surface in enumerate(formula.surfaces):
        u = ca.fmin(ca.fmax(_value(formula, surface, held), surface.limits[0]), surface.limits[1])
        if surface.moves is not None:
            previous = held[k - len(formula.surfaces)]
            u = ca.fmin(ca.fmax(u, previous + surface.moves[0]), previous + surface.moves[1])
        inputs.append(u)
    return ca.Function(check_name(name), [x], [ca.vertcat(*inputs)], ["x"], ["u"])


def _value(formula: Formula, surface: Surface, x: ca.SX) -> ca.SX:
    z = (x - formula.frame.centre) / formula.frame.radius
    value = ca.dot(ca.DM(surface.affine), ca.vertcat(z, 1))
    for j, point in enumerate(formula.points(surface)):
        if surface.kernel is not None:
            similarity = surface.kernel.expression(x, point)
        elif surface.metrics is not None:
            offset = ca.mtimes(surface.metrics[j], z - surface.centres[j])
            similarity = kernels.Matern(lengthscale=np.sqrt(3)).expression(offset, 0 * point)
        value += float(surface.weights[j]) * similarity
    return value
