"""A controller as a CasADi expression."""

import math

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.distillation import Controller, check_name
from gpcontrol.distillation._formula import Formula, Surface
from gpcontrol.gp import kernels

_TINY = 1e-30  # Keeps the derivative of a distance finite where it is zero.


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
            similarity = sum(math.prod(_primitive(k, x, point) for k in term) for term in surface.kernel.terms)
        elif surface.metrics is not None:
            similarity = _matern(1.5, ca.sumsqr(ca.mtimes(surface.metrics[j], z - surface.centres[j])))
        value += float(surface.weights[j]) * similarity
    return value


def _matern(nu: float, squared_distance: ca.SX) -> ca.SX:
    r = ca.sqrt(squared_distance + _TINY)
    return ca.exp(-r) * {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r * r / 3}[nu]


def _primitive(kernel: kernels.Primitive, x: ca.SX, point: Array) -> ca.SX:
    a = ca.vertcat(*(x[i] / scale for i, scale in kernel.columns(len(point))))
    b = kernel.scaled(point[None])
    if isinstance(kernel, kernels.Arcsine):
        lifted = ca.vertcat(kernel.bias, a)
        unit = 2 / np.pi * ca.asin(ca.dot(lifted, ca.DM(kernel.directions(b)[0])) / ca.sqrt(0.5 + ca.sumsqr(lifted)))
    elif isinstance(kernel, kernels.Linear):
        unit = ca.dot(a, ca.DM(b[0]))
    elif isinstance(kernel, kernels.Matern):
        unit = _matern(kernel.nu, 2 * kernel.nu * ca.sumsqr(a - b[0]))
    else:
        unit = ca.exp(-ca.sumsqr(a - b[0]) / 2)
    return kernel.std**2 * unit
