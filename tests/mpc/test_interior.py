"""The quick solver by itself, on random programs against IPOPT and on ones whose answer is known."""

import functools

import casadi as ca
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpcontrol.mpc import QUIET_IPOPT
from gpcontrol.mpc.solvers import Bounded, Program, Stage
from gpcontrol.mpc.solvers._interior import InteriorPoint

NONE = ca.SX(0, 1)


@functools.cache
def convex(states, inputs):
    """A linear plant whose matrices, start and target are data. It has bounds, a ball, an equation and a free row."""
    x, u = ca.SX.sym("x", states), ca.SX.sym("u", inputs + 1)
    a, b = ca.SX.sym("a", states, states), ca.SX.sym("b", states, inputs)
    start, target = ca.SX.sym("start", states), ca.SX.sym("target", states)
    data, free = ca.vertcat(ca.vec(a), ca.vec(b), start, target), ca.SX.sym("free", 1)
    results = [ca.sumsqr(x - target) + 0.1 * ca.sumsqr(u), a @ x + b @ u[1:]]
    rows = [Bounded(ca.sumsqr(u), high=0.6), Bounded(u[0] - ca.sum1(u[1:]), 0.1, 0.1), Bounded(x[0] * u[0])]
    stages = [
        Stage.of(1, 0, data, [(free - 1) ** 2, start], [Bounded(free, high=0.5)], [Bounded(NONE)]),
        Stage.of(8, states, data, results, [Bounded(x, -1, 1), Bounded(u, -0.4, 0.5)], rows),
        Stage.of(1, states, data, [ca.sumsqr(x), NONE], [Bounded(x)], [Bounded(ca.sumsqr(x), high=0.3)]),
    ]
    program = Program(stages)
    exact = QUIET_IPOPT | {"ipopt.tol": 1e-10, "expand": True}
    return program, InteriorPoint(program), ca.nlpsol("oracle", "ipopt", program.problem(), exact)


def random_data(rng, states, inputs):
    a = rng.uniform(0.5, 1.2) * np.linalg.qr(rng.normal(size=(states, states)))[0]
    b = rng.normal(0, rng.uniform(0, 1) ** 2, (states, inputs))
    parts = a, b, rng.uniform(-0.9, 0.9, states), rng.normal(size=states)
    return np.concatenate([part.ravel() for part in parts])[None]


@pytest.mark.parametrize(("states", "inputs"), [(1, 1), (3, 2), (6, 2)])
def test_it_finds_what_ipopt_finds_and_nothing_where_there_is_no_plan(states, inputs):
    program, solver, oracle = convex(states, inputs)
    rng, solved, infeasible = np.random.default_rng(states), 0, 0
    for _ in range(40):
        data, guess = random_data(rng, states, inputs), rng.normal(0, 0.3, len(program.bounds["lbx"]))
        found, expected = solver(guess, data, ()), oracle(x0=guess, p=program.parameters(data, ()), **program.bounds)
        if oracle.stats()["success"]:
            np.testing.assert_allclose(found, expected["x"].full().ravel(), atol=2e-4)
            solved += 1
        else:
            assert found is None
            infeasible += 1
    assert solved >= 10
    assert infeasible >= 2


@given(st.integers(0, 10**6), st.sampled_from([0.0, 1e9, np.nan, np.inf]))
def test_no_result_depends_on_an_earlier_call(seed, poison):
    program, solver, _ = convex(3, 2)
    rng, guess = np.random.default_rng(seed), np.zeros(len(program.bounds["lbx"]))
    data = random_data(rng, 3, 2)
    solver(guess + poison, random_data(rng, 3, 2) + poison, ())
    np.testing.assert_array_equal(solver(guess, data, ()), InteriorPoint(program)(guess, data, ()))


def alone(cost, low=-np.inf, high=np.inf):
    w = ca.SX.sym("w", 2)
    stage = Stage.of(1, 0, ca.SX.sym("unused"), [cost(w), NONE], [Bounded(w, low, high)], [Bounded(NONE)])
    return lambda *guess: InteriorPoint(Program([stage]))(np.array(guess), np.zeros((1, 1)), ())


def test_negative_curvature_leads_down_to_a_minimum_and_not_up_to_a_saddle():
    solve = alone(lambda w: (w[0] ** 2 - 1) ** 2 + 100 * (w[1] - w[0] ** 2) ** 2)
    np.testing.assert_allclose(solve(0.01, 0.0), [1, 1], atol=1e-6)
    np.testing.assert_allclose(solve(-0.01, 0.0), [-1, 1], atol=1e-6)


def test_it_steps_back_from_where_the_cost_is_not_defined_and_never_stops_there():
    solve = alone(lambda w: w[0] - ca.log(w[0]) + (w[1] - 1) ** 2, low=[-np.inf, 0.25], high=[np.inf, 0.25])
    np.testing.assert_allclose(solve(5.0, 0.0), [1, 0.25], atol=1e-6)
    assert alone(lambda w: ca.sqrt(w[0]) + w[1] ** 2)(-1.0, 0.0) is None
