"""The rest as a formula, against rests that are known in closed form, and the default goal round it."""

import numpy as np
import pytest
from scipy import optimize

import gpcontrol as gpc
from gpcontrol.expr import evaluate


def box(prefix, count, size):
    return {f"{prefix}{i}": (-size, size) for i in range(count)}


def formula(teacher, count=500):
    """Fresh parameters, and what `resting` gives for them."""
    p = teacher.plant.parameters.sample(np.random.default_rng(7), count)
    return p, evaluate(teacher.resting, p)[0]


def run(mpc, x, p=(), steps=60):
    for _ in range(steps):
        x = mpc.plant.step(x, mpc.solve([*x, *p]).u, p)
    return x


def test_an_arm_with_four_targets_rests_on_them_under_its_exact_weight():
    def weight(q):
        return 3 * np.sin(np.cumsum(q))

    def arm(x, u, p):
        inertia = 1.5 + np.cos(x[:4])
        return [*x[4:], *((u - weight(x[:4]) - 0.1 * x[4:] ** 2) / inertia)]

    states = box("q", 4, 1.3) | box("v", 4, 3)
    plant = gpc.Plant.from_ode(arm, dt=0.05, states=states, inputs=box("u", 4, 8), parameters=box("t", 4, 1.1))
    mpc = gpc.MPC(plant, horizon=5, Q=1, R=1, equilibrium=lambda p: {f"q{i}": p[i] for i in range(4)})
    p, rest = formula(mpc)
    np.testing.assert_allclose(rest, [[*t, 0, 0, 0, 0, *weight(t)] for t in p], atol=1e-5)
    assert mpc.resting_error < 1e-6
    assert mpc.resting.n_instructions() < plant.function.n_instructions() / 2


def test_a_rest_that_is_implicit_and_leaves_a_choice_of_inputs_is_the_mpcs_own():
    """Two equal pumps share the work, and each is weaker at speed."""

    def demand(p):
        return np.sin(p[0] + p[1]) * np.cos(p[2] - p[3]) / 2

    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * (np.tanh(u[0]) + np.tanh(u[1]) - demand(p))],
        dt=1,
        states={"x": (-1, 1)},
        inputs=box("u", 2, 2),
        parameters=box("p", 4, 2),
    )
    p, rest = formula(gpc.MPC(plant, horizon=3, Q=1, R=1, equilibrium={"x": 0.2}))
    share = np.arctanh(demand(p.T) / 2)
    np.testing.assert_allclose(rest, np.column_stack([0.2 + 0 * share, share, share]), atol=1e-5)


@pytest.mark.parametrize("kind", ["robust", "given", "found"])
def test_every_kind_of_teacher_has_the_formula(kind):
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.2 * (u[0] - np.sin(x[0]))],
        dt=1,
        states={"x": (-1, 1)},
        inputs={"u": (-2, 2)},
        parameters={"t": (-0.5, 0.5)},
    )
    if kind == "robust":
        teacher = gpc.RobustMPC(plant, horizon=5, Q=1, R=1, equilibrium=lambda p: {"x": p[0]})
    else:
        stated = {"equilibrium": lambda p: [p[0]]} if kind == "given" else {}
        teacher = gpc.Teacher(lambda a: np.sin(a[0]) + 0.5 * (a[1] - a[0]), plant, **stated)
    p, rest = formula(teacher)
    np.testing.assert_allclose(rest, np.hstack([p, np.sin(p)]), atol=1e-5)
    assert teacher.resting_error < 1e-5


def test_the_error_is_honest_where_no_formula_fits_and_there_may_be_no_rest():
    plant = gpc.Plant(
        lambda x, u, p: 0.8 * x + 0.2 * u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)}, parameters={"p": (-1, 1)}
    )
    jumping = gpc.Teacher(lambda a: 0.5 * np.sign(a[1] - 0.3), plant)
    assert np.isfinite(formula(jumping)[1]).all()
    assert jumping.resting_error > 0.01
    restless = gpc.Teacher(lambda a: 0.0, plant, goal=False)
    assert not formula(restless)[1].any()
    assert restless.resting_error == np.inf


def heater(**options):
    """It rests at x = u + load, with u up to 1."""
    plant = gpc.Plant(
        lambda x, u, p: [0.7 * x[0] + 0.3 * (u[0] + p[1])],
        dt=1,
        states={"x": (-1, 2)},
        inputs={"u": (-1, 1)},
        parameters={"target": options.pop("target", (0, 1)), "load": (-0.4, 0.4)},
    )
    return options.pop("kind", gpc.MPC)(plant, horizon=8, Q=1, R=0.1, equilibrium=lambda p: {"x": p[0]}, **options)


def test_in_a_corner_that_cannot_be_reached_it_rests_as_near_as_it_can():
    mpc = heater()
    p, rest = formula(mpc)
    nearest = np.minimum(p[:, 0], 1 + p[:, 1])
    np.testing.assert_allclose(rest, np.column_stack([nearest, nearest - p[:, 1]]), atol=1e-5)
    assert run(mpc, [0.0], [1, -0.4]) == pytest.approx([0.6], abs=1e-3)
    assert "At target = 1, load = -0.4, that is x = 0.6 in place of 1." in mpc.unreachable
    assert heater(target=(0, 0.5)).unreachable == ""
    with pytest.raises(gpc.Error, match="An MPC, unlike a RobustMPC, rests"):
        heater(kind=gpc.RobustMPC)
    with pytest.raises(gpc.Error, match=r"no equilibrium within its limits with x = 1\.5"):
        heater(target=(1, 2))


def test_two_coupled_set_points_share_the_miss():
    gains = np.array([[1, 0.4], [0.4, 1]])
    plant = gpc.Plant(
        lambda x, u, p: 0.8 * x + 0.2 * gains @ u,
        dt=1,
        states=box("x", 2, 2),
        inputs={"u0": (0, 1), "u1": (0, 1)},
        parameters={"t0": (0.2, 1.2), "t1": (0.2, 1.2)},
    )
    p, rest = formula(gpc.MPC(plant, horizon=4, Q=1, R=1, equilibrium=lambda p: {"x0": p[0], "x1": p[1]}), 60)
    u = np.array([optimize.lsq_linear(gains, target, (0, 1), method="bvls").x for target in p])
    assert np.ptp(u @ gains - p) > 0.1
    np.testing.assert_allclose(rest, np.hstack([u @ gains, u]), atol=1e-4)


def test_a_margin_that_bars_the_highest_set_points_leaves_the_others_exact():
    plant = gpc.Plant(
        lambda x, u, p: 0.5 * x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)}, parameters={"t": (-1, 1)}
    )
    mpc = gpc.MPC(plant, horizon=5, Q=1, R=0.001, margin=0.3, equilibrium=lambda p: {"x": p[0]})
    p, rest = formula(mpc)
    (highest,) = run(mpc, [0.0], [1.0])
    assert highest < 0.91
    np.testing.assert_allclose(rest[:, 0], np.clip(p[:, 0], -highest, highest), atol=1e-3)


def follower(second, **options):
    """An input that drives `a`, and a state `b` without weight."""
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.2 * u[0], second(x)], dt=1, states=dict.fromkeys("ab", (-1, 1)), inputs={"u": (-2, 2)}
    )
    return gpc.MPC(plant, horizon=10, Q={"a": 1}, R=1, **options)


def test_a_state_without_weight_must_have_settled_too():
    mpc = follower(lambda x: 0.95 * x[1] + 0.05 * x[0])
    assert mpc.settled(np.array([[0.01, 0.04], [0.01, 0.5]])).tolist() == [True, False]
    assert mpc.free_states == ()
    assert not follower(lambda x: 0.95 * x[1] + 0.05 * x[0], terminal_level=0.01).settled(np.array([[0.0, 0.5]]))[0]


def test_a_state_that_may_rest_anywhere_must_have_stopped():
    mpc = follower(lambda x: x[1] + 0.5 * x[0])
    assert mpc.free_states == ("b",)
    assert "0.05 in b of where the loop would come to rest" in mpc.goal
    starts = np.array([[0.015, 0.7], [0.021, -0.7]])
    assert [abs(run(mpc, x)[1] - x[1]) < 0.05 for x in starts] == mpc.settled(starts).tolist() == [True, False]


def test_a_state_that_the_loop_leaves_drifting_is_named():
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.1 * u[0], x[1] + 0.1 * x[0], x[2] + 0.1 * x[1]],
        dt=0.1,
        states=dict.fromkeys(["thrust", "speed", "place"], (-1, 1)),
        inputs={"u": (-1, 1)},
    )
    with pytest.raises(gpc.Error, match=r"no weight on \['place'\]"):
        gpc.MPC(plant, horizon=10, Q={"thrust": 1}, R=0.01).settled(np.zeros((1, 3)))


def test_a_disturbance_widens_the_goal_only_while_that_means_something():
    def slow(disturbance):
        return follower(lambda x: 0.9 * x[1], disturbance={"b": disturbance})

    assert slow(0.02).settled(np.array([[0, 0.19], [0, 0.25]])).tolist() == [True, False]
    with pytest.raises(gpc.Error, match=r"carry 'b' up to 0\.66 .* would mean nothing"):
        slow(0.06).settled(np.zeros((1, 2)))


def test_a_whole_quaternion_is_turned_to_its_set_point():
    def body(x, u):
        (w, *v), rates = x[:4], x[4:]
        return [-np.dot(v, rates) / 2, *((w * rates + np.cross(v, rates)) / 2), *u]

    states = box("q", 4, 1.1) | box("w", 3, 2)
    plant = gpc.Plant.from_ode(body, dt=0.1, substeps=1, states=states, inputs=box("u", 3, 2))
    mpc = gpc.MPC(plant, horizon=8, Q=[1, 10, 10, 10, 1, 1, 1], R=0.1, equilibrium=[1, 0, 0, 0, 0, 0, 0])
    start = np.array([0.8, 0.4, -0.4, 0.2, 0, 0, 0])
    assert not mpc.settled(start[None])[0]
    assert run(mpc, start, steps=80) == pytest.approx([1, 0, 0, 0, 0, 0, 0], abs=1e-3)


def test_two_tanks_that_share_their_water_settle_at_the_level_that_it_allows():
    plant = gpc.Plant(lambda x, u: [x[0] + u[0], x[1] - u[0]], dt=1, states=box("h", 2, 1), inputs={"u": (-0.2, 0.2)})
    mpc = gpc.MPC(plant, horizon=5, Q=1, R=1)
    assert run(mpc, [0.8, 0.0]) == pytest.approx([0.4, 0.4], abs=1e-4)
    assert mpc.settled(np.array([[0.4, 0.4], [0.5, 0.3]])).tolist() == [True, False]


@pytest.mark.parametrize(
    "rhs", [lambda x, u: [u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), u[1]], lambda x, u: [u[0], 0 * x[1], u[1]]]
)
def test_neither_a_parked_car_nor_a_forgotten_equation_passes_for_a_conserved_quantity(rhs):
    plant = gpc.Plant.from_ode(rhs, dt=0.1, states=box("x", 3, 1), inputs=box("u", 2, 1))
    with pytest.raises(gpc.Error, match=r"cannot be stabilised.*in x1"):
        gpc.MPC(plant, horizon=5, Q=1, R=1)
