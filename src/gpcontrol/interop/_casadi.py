"""A controller as a CasADi expression."""

import casadi as ca

from gpcontrol.controller import Controller
from gpcontrol.errors import Error
from gpcontrol.export import check_name


def to_casadi(controller: Controller, *, name: str = "controller") -> ca.Function:
    """Turn a controller into a differentiable CasADi function, for your own simulations and optimisations.

    The function computes the same formula in double precision, so it agrees with the certified C only up to that code's
    rounding. It is the step alone, with no observer. Where several constraints on the input meet, or one is not convex,
    the C searches further than an expression can, and the two may differ.

    Args:
        controller: A controller from `distill` or `load`.
        name: The name of the function, which must be a C identifier.

    Returns:
        An SX function from the argument `x`, of `n_args` entries, to the input `u`.

    Examples:
        >>> law = gpc.interop.to_casadi(controller)
        >>> round(float(law(1.0)), 2)
        0.5
    """
    if not isinstance(controller, Controller):
        raise Error(f"to_casadi takes a Controller, as distill gives, not {controller!r}.")
    formula = controller.formula
    x = ca.SX.sym("x", len(formula.box))
    held = ca.fmin(ca.fmax(x, formula.box.low), formula.box.high)
    u = ca.fmin(ca.fmax(formula.law.expression(held), formula.limits[0]), formula.limits[1])
    inputs, constraints = formula.signature.inputs, formula.constraints
    low, high = ca.SX(inputs.low), ca.SX(inputs.high)
    for k in formula.rated:
        previous = formula.signature.blocks(held).previous[k]
        u[k] = ca.fmin(ca.fmax(u[k], previous + formula.moves[0, k]), previous + formula.moves[1, k])
        if constraints is not None:
            low[k] = ca.fmax(low[k], previous - constraints.rate_limits[k])
            high[k] = ca.fmin(high[k], previous + constraints.rate_limits[k])
    if constraints is not None:
        u = constraints.expression(x, u, (low, high), inputs, formula.precision)
    return ca.Function(check_name(name), [x], [u], ["x"], ["u"])
