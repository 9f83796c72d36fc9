"""Problems that defeat one smooth local solve, against enumeration, dynamic programming and convex equivalents."""

import itertools

import cloudpickle
import numpy as np
import pytest
from scipy import optimize

import gpcontrol as gpc
from gpcontrol.mpc._restarts import Effort
from gpcontrol.teachers import Outcome

LIMITS = {"dt": 0.2, "states": {"position": (-1, 1), "speed": (-2, 2)}, "inputs": {"drive": (-1, 1)}}


def cart(force):
    return gpc.Plant(lambda x, u: [x[0] + 0.2 * x[1], 0.9 * x[1] + 0.5 * force(u[0])], **LIMITS)


def simulate(plant, start, inputs):
    """The states (n, steps + 1, n_states) under each row of inputs (n, steps)."""
    states = [np.tile(start, (len(inputs), 1))]
    for u in np.transpose(inputs):
        states.append(plant.step(states[-1], u[:, None]))
    return np.stack(states, axis=1)


@pytest.mark.parametrize(
    "force",
    [lambda u: u * abs(u), lambda u: u**3, lambda u: 2 * (u - np.clip(u, -0.5, 0.5))],
    ids=["u|u|", "cube", "dead"],
)
def test_an_input_without_slope_at_zero_is_still_used(force):
    """Each force spans -1 to 1, so the feasible set is the linear cart's, which is convex."""
    mpc, linear = (gpc.MPC(cart(f), horizon=6, Q=[5, 1], R=0.1, terminal_cost=[5, 1]) for f in (force, lambda u: u))
    x = mpc.start.sample(np.random.default_rng(4), 40)
    labels = mpc.label(x)
    assert np.array_equal(labels.outcomes, linear.label(x).outcomes)
    assert set(labels.outcomes) == {Outcome.SOLVED, Outcome.INFEASIBLE}
    assert np.array_equal(cloudpickle.loads(cloudpickle.dumps(mpc)).label(x[4::-1]).inputs, labels.inputs[4::-1], True)

    plan = mpc.solve([0.7, 0])
    inputs = np.vstack([plan.inputs.T, list(itertools.product([-1, -0.7, 0, 0.7, 1], repeat=6))])
    costs = (simulate(mpc.plant, [0.7, 0], inputs) ** 2 @ [5, 1]).sum(axis=1) + 0.1 * (inputs**2).sum(axis=1)
    assert costs[0] <= 1.01 * costs.min()


@pytest.fixture(scope="module")
def weak():
    return gpc.Plant(
        lambda x, u: [x[0] + 0.2 * (x[1] + 0.2 * (3 * np.sin(x[0]) + u[0])), x[1] + 0.2 * (3 * np.sin(x[0]) + u[0])],
        dt=0.2,
        states={"angle": (-7, 7), "rate": (-5, 5)},
        inputs={"torque": (-1.5, 1.5)},
    )


def test_a_pendulum_that_hangs_at_rest_is_swung_up(weak):
    mpc = gpc.MPC(weak, horizon=25, cost=lambda x, u: 1 - np.cos(x[0]) + 0.2 * x[1] ** 2 + 0.01 * u[0] ** 2)
    assert np.cos(mpc.solve([np.pi, 0]).states[:, 0]).max() > 0.9


def test_no_bang_bang_plan_exists_from_a_start_that_is_called_infeasible(weak):
    mpc = gpc.MPC(weak, horizon=20, Q=1, R=1, terminal_cost=[1, 1], terminal_level=1)
    x = np.random.default_rng(2).uniform([-5, -2], [5, 2], (30, 2))
    steps, cuts = np.arange(20), itertools.combinations_with_replacement(range(21), 2)
    plans = np.array([s * np.where((a <= steps) & (steps < b), -1, 1) for a, b in cuts for s in (-1.5, 1.5)])
    outcomes = mpc.label(x).outcomes
    assert set(outcomes) == {Outcome.SOLVED, Outcome.INFEASIBLE}
    for start in x[outcomes == Outcome.INFEASIBLE]:
        states = simulate(weak, start, plans)
        assert not np.any(weak.states.contains(states).all(axis=1) & ((states[:, -1] ** 2).sum(axis=1) <= 1))


def test_no_search_is_spent_where_it_changes_nothing():
    assert gpc.MPC(cart(lambda u: u + 0.1 * np.sin(u)), horizon=6, Q=1, R=1)._effort == Effort.FAILURES


def test_a_plan_may_lie_on_the_kink_of_a_saturation():
    """More than 0.5 costs and does nothing, so this is the smooth problem with narrower limits."""
    weights = {"horizon": 5, "Q": [5, 1], "R": 0.1, "terminal_cost": [5, 1]}
    clipped = gpc.MPC(cart(lambda u: np.clip(u, -0.5, 0.5)), **weights).solve([0.8, 0.1])
    narrow = gpc.MPC(cart(lambda u: u), tightening=lambda step: {"drive": (-0.5, 0.5)}, **weights).solve([0.8, 0.1])
    assert clipped.u == pytest.approx([-0.5], abs=1e-5)
    np.testing.assert_allclose(clipped.inputs, narrow.inputs, atol=1e-4)


def test_a_table_in_the_dynamics_matches_dynamic_programming():
    def step(x, u):
        return 0.9 * x + np.interp(u, [-1, -0.3, 0.2, 1], [-0.25, -0.18, 0.12, 0.2])

    plant = gpc.Plant(step, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    mpc = gpc.MPC(plant, horizon=4, Q=1, R=0.3, terminal_cost=1)
    x, u = np.linspace(-1, 1, 801), np.linspace(-1, 1, 401)
    to_go = x**2
    for _ in range(4):
        costs = x[:, None] ** 2 + 0.3 * u**2 + np.interp(step(x[:, None], u), x, to_go)
        to_go = costs.min(axis=1)
    expected = u[costs.argmin(axis=1)][40::80]
    assert np.isclose(expected, -0.3).any()
    np.testing.assert_allclose(mpc.label(x[40::80, None]).inputs[:, 0], expected, atol=0.01)


@pytest.mark.parametrize(
    "size",
    [
        np.linalg.norm,
        lambda x: np.hypot(*x),
        lambda x: np.sqrt(x @ [[2, 1], [1, 1]] @ x),
        lambda x: np.linalg.norm(x, np.inf),
        lambda x: np.sum(abs(x) ** 1.5),
    ],
    ids=["norm", "hypot", "weighted", "largest", "power"],
)
def test_a_norm_in_the_cost_is_solved_also_where_the_plan_reaches_zero(size):
    plant = cart(lambda u: u)
    mpc = gpc.MPC(plant, horizon=4, cost=lambda x, u: size(x) + 0.01 * u[0] ** 2)

    def cost(inputs):
        return sum(map(size, simulate(plant, [0.02, -0.2], [inputs])[0, :-1])) + 0.01 * inputs @ inputs

    assert mpc.solve([0, 0]).u == pytest.approx([0], abs=1e-3)
    best = optimize.minimize(cost, np.zeros(4), method="Nelder-Mead")
    assert cost(mpc.solve([0.02, -0.2]).inputs[:, 0]) <= best.fun + 1e-4
