"""The C of called steps and tables, against SciPy and against CasADi's own evaluation of the written-out graph."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import odeint

from gpcontrol import expr, native

LANES = 8


def compiled(function, callee, values):
    """The function's C on the columns of `values` (size, LANES)."""
    source = callee.source(lanes=LANES, slopes=True)
    source += expr.c_in_pieces(expr.to_graph(function, calls=True), "graph", lanes=LANES)
    source += "void call(const double *a, double *r) { graph(a, r); }"
    library = native.load(expr.with_elementary(source), "void call(const double *a, double *r);")
    results = np.empty((function.numel_out(0), LANES))
    library.lib.call(library.pointer(np.ascontiguousarray(values)), library.pointer(results))
    return results


def swing(x, u, sin=ca.sin):
    return [x[1], -sin(x[0]) - 0.3 * x[1] * u[1] + u[0]]


@pytest.mark.parametrize(("substeps", "rk4"), [(3, True), (37, True), (20, False)])
def test_a_looped_step_and_its_slopes_are_those_of_the_written_out_step(substeps, rk4, monkeypatch):
    """With over sixteen substeps, the slopes are taken in several passes."""
    x, u, h = ca.SX.sym("x", 2), ca.SX.sym("u", 2), 0.3 / substeps
    equations = ca.Function("equations", [x, u], [ca.vertcat(*swing(x, u)) * (1 if rk4 else h) + (0 if rk4 else x)])
    values = np.random.default_rng(substeps).uniform(-1, 1, (4, LANES))

    def with_slopes(written_out):
        monkeypatch.setattr("gpcontrol.expr._calls._WRITTEN_OUT", written_out)
        step, given = expr.LoopedStep("step", equations, 0.3, substeps, rk4=rk4), ca.vertcat(x, u)
        after = step(step(x, u), u)
        return step, ca.Function("both", [given], [ca.vertcat(after, ca.gradient(after[0] * after[1], given))])

    step, function = with_slopes(0)
    results = compiled(function, step, values)
    assert results == pytest.approx(with_slopes(10**9)[1](values).full(), abs=1e-12)
    for lane, start in enumerate(values.T):
        exact = odeint(lambda x, _, u=start[2:]: swing(x, u, np.sin), start[:2], [0, 0.6])[-1]
        assert results[:2, lane] == pytest.approx(exact, abs=1e-5 if rk4 else 1e-2)


def test_each_lane_looks_up_its_own_row():
    rows, index = np.random.default_rng(0).normal(size=(5, 3)), ca.SX.sym("index")
    lookup, wanted = expr.Lookup("table", rows), [4, 4, 0, 3, 3, 3, 1, 4]
    function = ca.Function("twice", [index], [2 * lookup.function(index)])
    assert np.array_equal(compiled(function, lookup, np.array([wanted], float)), 2 * rows[wanted].T)
