"""A controller as a CasADi expression."""

import casadi as ca

from gpcontrol.controller import Controller, check_name


def to_casadi(controller: Controller, *, name: str = "controller") -> ca.Function:
    """The controller as a differentiable SX function from `x` (n_args) to `u` (n_inputs).

    It computes the same formula in double precision, so it agrees with the certified C only up to that code's rounding.
    """
    formula = controller.formula
    x = ca.SX.sym("x", len(formula.box))
    held = ca.fmin(ca.fmax(x, formula.box.low), formula.box.high)
    u = ca.fmin(ca.fmax(formula.law.expression(held), formula.limits[0]), formula.limits[1])
    for k in formula.rated:
        previous = held[k - len(formula.rest)]
        u[k] = ca.fmin(ca.fmax(u[k], previous + formula.moves[0, k]), previous + formula.moves[1, k])
    return ca.Function(check_name(name), [x], [u], ["x"], ["u"])
