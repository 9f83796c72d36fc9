"""Labels of a twelve-state model, against the same problem written afresh for IPOPT."""

import casadi as ca
import cloudpickle
import numpy as np
import pytest
from scipy import linalg

import gpcontrol as gpc
from gpcontrol.examples import drone
from gpcontrol.mpc import QUIET_IPOPT, _problem
from gpcontrol.mpc.solvers import Method, Solvers, _methods
from gpcontrol.teachers import Outcome


def test_a_copy_for_a_worker_leaves_the_slopes_behind_and_rests_in_the_same_place():
    def chain(x, u, p):
        return [left - np.tanh(own) for left, own in zip([u[0] + p[0], *x[:-1]], x, strict=True)]

    signals = {"states": {f"x{i}": (-2, 2) for i in range(12)}, "inputs": {"u": (-2, 2)}}
    plant = gpc.Plant.from_ode(chain, dt=0.5, substeps=8, parameters={"load": (-0.1, 0.1)}, **signals)
    mpc, loads = gpc.MPC(plant, horizon=5, Q={"x11": 1}, R=1, equilibrium={"x11": 0.2}), np.array([[0.05]])
    slopes = plant.linearise(np.zeros(12), [0], [0])
    sent = cloudpickle.dumps(mpc)
    assert len(sent) < len(plant._jacobians.serialize()) + len(plant.function.serialize())
    copy = cloudpickle.loads(sent)
    np.testing.assert_array_equal(copy.plant.linearise(np.zeros(12), [0], [0])[0], slopes[0])
    np.testing.assert_array_equal(copy._steady.search(loads), mpc._steady.search(loads))


def test_the_drone_is_labelled_as_ipopt_solves_it_and_by_the_quick_solver_alone(monkeypatch):
    mpc, plant = drone.mpc, drone.plant
    hover, weights = np.full(4, 9.81 / 4), ca.DM([10, 10, 10, 1, 1, 2, 1, 1, 1, 0.1, 0.1, 0.1])
    a, b = plant.linearise(np.zeros(12), hover)
    riccati = linalg.solve_discrete_are(a, b, np.diag(weights.elements()), 0.5 * np.eye(4))
    opti = ca.Opti()
    x, u, start = opti.variable(12, 26), opti.variable(4, 25), opti.parameter(12)
    opti.subject_to([x[:, 0] == start, opti.bounded(0, u, 5)])
    opti.subject_to(x[:, 1:] == plant.function.map(25)(x[:, :-1], u, ca.DM(0, 25)))
    for step in range(1, 26):
        room = plant.states.high * (1 - 0.01 * min(step, 3))
        opti.subject_to(opti.bounded(-room, x[:, step], room))
    opti.minimize(ca.sum2(weights.T @ x[:, :-1] ** 2) + 0.5 * ca.sumsqr(u - 9.81 / 4) + ca.bilin(riccati, x[:, -1]))
    opti.set_initial(u, 9.81 / 4)
    opti.solver("ipopt", QUIET_IPOPT)

    starts = mpc.draw(np.random.default_rng(1), 40)
    mpc.label(starts[:1])
    monkeypatch.setattr(_methods.General, "__call__", None)  # Falling back makes a label up to 200 times dearer.
    labels = mpc.label(starts)
    assert np.all(labels.outcomes == Outcome.SOLVED)
    for argument, plan in zip(starts[4:8], labels.plans[4:8], strict=True):
        opti.set_value(start, argument)
        np.testing.assert_allclose(plan, opti.solve().value(u).T, atol=5e-3)


def swinging(method):
    def rhs(x, u, p):
        return [x[1], u[0] * np.cos(x[0]) - 3 * np.sin(x[0]) + p[0] - 0.3 * x[1] ** 3, x[0] * u[1] - x[2]]

    limits = {"states": dict.fromkeys("abc", (-1, 1.5)), "inputs": {"u": (-3, 2), "v": (0, 1)}}
    plant = gpc.Plant.from_ode(rhs, dt=0.1, method=method, substeps=3, parameters={"p": (-1, 1)}, **limits)

    def cost(x, u):
        return (x[0] - 0.5) ** 2 + abs(x[2] - 0.2) + 0.01 * u @ u

    return gpc.MPC(plant, horizon=6, cost=cost, move_penalty=0.01, preview=["p"], goal=False)


@pytest.mark.parametrize("method", ["rk4", "euler"])
def test_a_step_that_is_integrated_in_a_loop_has_the_derivatives_of_the_unrolled_one(method, monkeypatch):
    unrolled = swinging(method)._problem.elastic()
    monkeypatch.setattr(_problem, "_MOST_UNROLLED", 0)
    looped, rng = swinging(method)._problem.elastic(), np.random.default_rng(0)
    assert (unrolled.is_large, looped.is_large) == (False, True)
    point = [rng.uniform(-1, 1, symbol.shape) for symbol in unrolled.derivatives["nlp_hess_l"].mx_in()]
    for name, expected in unrolled.derivatives.items():
        given = point[: expected.n_in()]
        for found, right in zip(looped.derivatives[name].call(given), expected.call(given), strict=True):
            np.testing.assert_allclose(found.full(), right.full(), atol=1e-5 if name == "nlp_hess_l" else 1e-12)


@pytest.mark.parametrize("method", [Method.QUICK, Method.FATROP, Method.IPOPT])
def test_each_solver_finds_the_same_plan_with_such_a_loop(method, monkeypatch):
    def plan(mpc):
        z, p = mpc._system.from_arguments(np.array([[0.1, 0.4, -0.3, *np.linspace(-1, 1, 7), 0, 0.5]]))
        (guess,), (data,) = mpc._prepared(z, p)
        return Solvers(lambda: mpc._problem.plain(norm=False))(method, guess, data, (1.0, 0.0))

    expected = plan(swinging("rk4"))
    monkeypatch.setattr(_problem, "_MOST_UNROLLED", 0)
    np.testing.assert_allclose(plan(swinging("rk4")), expected, atol=1e-4)
