import casadi as ca
import numpy as np
import pytest

from gpcontrol import expr


@pytest.mark.parametrize("count", [0, 5, 19])
def test_compiled_rows_are_those_of_casadi_also_through_a_looped_step(count):
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    step = expr.LoopedStep("swing", ca.Function("f", [x, u], [ca.vertcat(x[1], u - ca.sin(x[0]))]), 1, 40, rk4=True)
    function = ca.Function("g", [ca.vertcat(x, u)], [step(x, u) + u])
    rows = np.random.default_rng(0).normal(size=(count, 3))
    np.testing.assert_allclose(expr.compiled(function, [step])(rows), expr.evaluate(function, rows)[0], atol=1e-12)
