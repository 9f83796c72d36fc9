"""What a robust design assumes of the model and the cost, and what it says when there is no design."""

import re

import numpy as np
import pandas as pd
import pytest

import gpcontrol as gpc
from gpcontrol.examples import pendulum


def boxed(step, states, **more):
    return gpc.Plant(step, dt=1, states=dict.fromkeys(states, (-1, 1)), inputs={"u": (-1, 1)}, **more)


def failures(plant, **options):
    return [
        condition.name for condition in gpc.RobustMPC(plant, horizon=8, **options).conditions if not condition.holds
    ]


@pytest.mark.parametrize(
    ("term", "place"),
    [
        (lambda x: np.where((x[0] > 0.9) & (x[1] > 0.9) & (x[2] < -0.9) & (x[3] > 0.9), 0.1, 0), "d = (0.9|1)"),
        (lambda x: 0.01 * (x[1] > 0.4) * (x[1] < 0.4001), "b = 0.4"),
        (lambda x: 0.01 * (np.sum((x - 0.5) ** 2) < 0.05**2), "a = 0.[45]"),
        (lambda x: 0.01 * np.floor(np.abs(x[2]) + 0.001), "c = -?0.999"),
    ],
)
def test_a_jump_in_a_small_region_is_found(term, place):
    with pytest.raises(gpc.Error, match=f"model jumps near .*{place}"):
        failures(boxed(lambda x, u: 0.5 * x + 0.1 * u + term(x), "abcd"), Q=1, R=1)


@pytest.mark.parametrize(
    "term", [lambda x: np.where(x > 0.5, x - 0.5, 0), lambda x: np.sign(x) * x**2, lambda x: x > 2]
)
def test_a_switch_without_a_jump_is_accepted_but_not_called_linear(term):
    mpc = gpc.RobustMPC(boxed(lambda x, u: 0.5 * x + u + 0.1 * term(x), "x"), horizon=3, Q=1, R=1)
    assert all(condition.holds and "not a proof" in condition.method for condition in mpc.conditions)


def test_the_room_around_sampled_set_points_is_not_called_exact():
    plant = boxed(lambda x, u, p: 0.5 * x + u, "x", parameters={"r": (-0.5, 0.5)})
    mpc = gpc.RobustMPC(plant, horizon=3, Q=1, R=1, equilibrium=lambda p: [p[0]])
    (room,) = (condition for condition in mpc.conditions if "leave room" in condition.name)
    assert "65 sampled values" in room.method


@pytest.mark.parametrize("well", [np.square, np.abs])
def test_a_second_well_of_the_cost_is_named(well):
    def cost(x, u):
        return np.minimum(x[0] ** 2, well(x[0] + 0.6)) + u[0] ** 2

    (failure,) = failures(boxed(lambda x, u: x + 0.2 * u, "x"), cost=cost, equilibrium=[0])
    assert "it is not at x = -0.6," in failure


def test_weights_that_leave_a_state_out_must_still_see_it():
    assert failures(pendulum.plant, Q=[1, 0], R=1) == []
    (hanging,) = failures(pendulum.plant, Q=[0, 1], R=1)
    assert "angle = 3.14" in hanging
    swing = boxed(lambda x, u: [0.8 * x[0] + 0.6 * x[1], 0.8 * x[1] - 0.6 * x[0] + u[0], 0.5 * x[2] + u[0]], "abc")
    assert "on a swing" in failures(swing, Q={"c": 1}, R=1)[0]
    assert failures(swing, Q={"a": 1}, R=1) == []


@pytest.mark.parametrize("shape", [lambda x: x**4 + 1e-3 * x**2, lambda x: np.tanh(100 * x) ** 2])
def test_a_flat_or_steep_cost_with_one_well_is_accepted(shape):
    assert (
        failures(boxed(lambda x, u: x + 0.2 * u, "x"), cost=lambda x, u: shape(x[0]) + u[0] ** 2, equilibrium=[0]) == []
    )


def test_a_cost_that_jumps_is_refused():
    with pytest.raises(gpc.Error, match=r"cost jumps near x = 0\.5"):
        failures(boxed(lambda x, u: x + u, "x"), cost=lambda x, u: x[0] ** 2 + u[0] ** 2 + (x[0] > 0.5))


@pytest.mark.parametrize("disturbance", [0, 1e-9])
def test_a_refusal_says_where_control_is_lost(disturbance):
    plant = boxed(lambda x, u: [1.5 * x[0] + (0.6 - x[1]) * u[0], 0.5 * x[1]], ["x", "wear"])
    with pytest.raises(gpc.Error, match="Control is lost near") as refusal:
        gpc.RobustMPC(plant, horizon=40, Q=1, R=1, disturbance=disturbance)
    assert float(re.search(r"wear = ([\d.]+)", str(refusal.value))[1]) == pytest.approx(0.6, abs=0.02)


def test_a_refusal_says_where_the_slopes_change_most():
    plant = boxed(lambda x, u: [x[0] + 3 * x[0] ** 3 * (x[0] > 0) + u[0], 0.5 * x[1]], "xy")
    with pytest.raises(gpc.Error, match=r"No single feedback.* at x = 1\. Narrow"):
        gpc.RobustMPC(plant, horizon=40, Q=1, R=1)


def test_a_mode_out_of_reach_is_named():
    with pytest.raises(gpc.Error, match=r"does not decay by itself, in y\."):
        failures(boxed(lambda x, u: [x[0] + u[0], 1.1 * x[1]], "xy"), Q=1, R=1)


def chain(size):
    shift = 0.7 * np.eye(size) + 0.4 * np.eye(size, k=-1) - 0.4 * np.eye(size, k=1)
    return boxed(lambda x, u: 0.9 * shift @ x + np.eye(size)[0] * u[0], [f"x{i}" for i in range(size)])


def test_twelve_states_get_a_tube_and_more_meet_a_stated_limit():
    assert gpc.RobustMPC(chain(12), horizon=60, Q=1, R=1).design == "tube"
    assert gpc.RobustMPC(chain(24), horizon=2, Q=1, R=1).design == "lipschitz"
    with pytest.raises(gpc.Error, match="at most 20 states"):
        gpc.RobustMPC(chain(24), horizon=60, Q=1, R=1)
    with pytest.raises(gpc.Error, match="limit of a robust design is 48"):
        gpc.RobustMPC(chain(48), horizon=2, Q=1, R=1)


def test_labelled_options_are_read_by_name():
    def key(**options):
        mpc = gpc.RobustMPC(pendulum.plant, horizon=5, R=1, design="lipschitz", **options)
        return [*mpc.solve([0.35, 0.1]).u.round(6), *mpc.tolerance, *mpc.disturbance]

    order = ["rate", "angle"]
    expected = key(Q=[[10, 2], [2, 1]], equilibrium=[0.3, 0], terminal_gain=[-4, -3], disturbance=[0, 1e-4])
    named = {"equilibrium": pd.Series([0, 0.3], order), "disturbance": pd.Series([1e-4, 0], order)}
    for index, gain in ((order, pd.Series([-3, -4], order)), (None, pd.DataFrame([[-3, -4]], ["torque"], order))):
        assert key(Q=pd.DataFrame([[1, 2], [2, 10]], index, order), terminal_gain=gain, **named) == expected
    assert key(Q=pd.Series([1, 10], order)) == key(Q=[10, 1]) != key(Q=[1, 10])


def test_where_an_mpc_rests_is_followed_between_parameters():
    plant = boxed(lambda x, u, p: 0.5 * x + u, "x", parameters={"r": (-1, 1)})
    mpc = gpc.MPC(plant, horizon=2, cost=lambda x, u, p: (x[0] - np.sin(7 * p[0])) ** 2 + u[0] ** 2, equilibrium=[0])
    # The input is (target - x / 2) / 2, and the plant rests where it is x / 2.
    r = np.linspace(-1, 1, 101)[:, None]
    assert mpc.steady_state(r)[0] == pytest.approx(np.sin(7 * r) / 1.5, abs=0.01)


def test_the_fingerprint_is_that_of_the_design():
    changes = [{}, {"design": "tube"}, {"disturbance": 1e-3}, {"terminal_gain": [0.3]}, {"horizon": 4}, {"R": 2}]
    plant, options = boxed(lambda x, u: 0.9 * x + u, "x"), {"horizon": 3, "Q": 1, "R": 1, "tolerance": 0.01}
    keys = [gpc.RobustMPC(plant, **options | change).fingerprint for change in [*changes, {}]]
    assert len(set(keys)) == len(changes)
    assert keys[0] == keys[-1]
