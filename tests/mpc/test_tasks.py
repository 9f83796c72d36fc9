"""Goals, starts, margins, plans and objectives: what a law tells the trainer about its task."""

import casadi as ca
import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.expr import evaluate
from gpcontrol.mpc import QUIET_IPOPT
from gpcontrol.teachers import Outcome

ROAD = {"states": {"s": (-100, 100), "v": (0, 5)}, "inputs": {"a": (-2, 2)}}


def car(**options):
    plant = gpc.Plant.from_ode(lambda x, u: [x[1], u[0]], dt=0.1, **ROAD)
    options = {"goal": lambda x: abs(x[1] - 2) - 0.05, "start": {"s": (-90, -80)}} | options
    return gpc.MPC(plant, horizon=10, cost=lambda x, u: 10 * (x[1] - 2) ** 2 + u[0] ** 2, **options)


def on_circle(rng, n):
    angle = rng.uniform(-2.5, 2.5, n)
    return np.column_stack([np.cos(angle / 2), np.sin(angle / 2)])


def pendulum(**options):
    return gpc.Plant(
        lambda x, u, *p: [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])],
        dt=0.1,
        states={"angle": (-1.5, 3.5), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        **options,
    )


def ends(law, x, steps):
    for _ in range(steps):
        x = law.plant.step(x, law.label(x).inputs)
    return x


def test_a_car_at_speed_arrives_without_a_rest():
    mpc = car()
    starts = mpc.draw(np.random.default_rng(0), 4)
    assert not mpc.has_rest
    assert not mpc.settled(starts).any()
    last = ends(mpc, starts, 30)
    assert mpc.settled(last).all()
    np.testing.assert_allclose(last[:, 1], 2, atol=0.05)
    with pytest.raises(gpc.Error, match="equilibrium="):
        mpc.steady_state(np.empty((1, 0)))


def test_a_quaternion_starts_on_its_circle_and_arrives():
    plant = gpc.Plant.from_ode(
        lambda q, w: [-q[1] * w[0] / 2, q[0] * w[0] / 2],
        dt=0.1,
        states={"qw": (-1.1, 1.1), "qz": (-1.1, 1.1)},
        inputs={"w": (-2, 2)},
    )
    mpc = gpc.MPC(
        plant,
        horizon=10,
        cost=lambda q, w: 10 * ((q[0] - 1) ** 2 + q[1] ** 2) + 0.1 * w[0] ** 2,
        goal=lambda q: abs(q[1]) - 0.02,
        start=on_circle,
    )
    starts = mpc.draw(np.random.default_rng(0), 4)
    assert mpc.custom_start
    np.testing.assert_allclose(np.linalg.norm(starts, axis=1), 1)
    assert mpc.settled(ends(mpc, starts, 30)).all()


def test_a_plant_that_never_rests_needs_no_equilibrium():
    plant = gpc.Plant(lambda x, u: [x[0] + 0.01 + u[0] ** 2], dt=1, states={"x": (0, 9)}, inputs={"u": (-1, 1)})
    mpc = gpc.MPC(plant, horizon=3, cost=lambda x, u: (u[0] - 0.3) ** 2, goal=False)
    teacher = gpc.Teacher(lambda x: [0.3], plant, goal=False)
    for law in (mpc, teacher):
        assert law.goal == ""
        assert law.settled(np.ones((2, 1))).tolist() == [True, True]
        np.testing.assert_allclose(law.label(np.ones((1, 1))).inputs, 0.3, atol=1e-6)
    np.testing.assert_allclose(teacher.stage_cost(np.ones((1, 1)), np.array([[0.3]])), 0.09)


@pytest.mark.parametrize("goal", [lambda x: x[0] - 1, lambda x, p: x[0] - 1 + 0 * p[0]])
def test_a_goal_may_take_the_parameters(goal):
    law = gpc.Teacher(lambda a: [0], pendulum(parameters={"target": (-1, 1)}), goal=goal)
    assert law.settled(np.array([[0.9, 0, 0.5], [1.1, 0, 0.5]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"goal": lambda x: abs(x[1] - 2) <= 0.05}, "not True or False"),
        ({"goal": True}, "goal must be a function"),
        ({"start": lambda rng, n: rng.random((2, n))}, "shape"),
        ({"start": lambda rng, n: -rng.random((n, 2))}, "within the limits"),
        ({"start": lambda rng, n: np.full((n, 2), np.nan)}, "within the limits"),
        ({"start": lambda rng, n: np.random.default_rng().random((n, 2))}, "same seed"),
        ({"start": lambda rng, n: np.linspace([0, 0], [1, 1], n)}, "another seed"),
        ({"start": lambda n: n}, "raised TypeError"),
        ({"margin": 3}, "margin must be"),
        ({"margin": 0.5, "tightening": lambda k: {"v": (0, 1)}}, "no room for v"),
    ],
)
def test_bad_tasks_are_refused(options, words):
    with pytest.raises(gpc.Error, match=words):
        car(**options)


def test_the_fingerprint_follows_the_task():
    tasks = [
        {},
        {"goal": False},
        {"goal": lambda x: abs(x[1] - 2) - 0.06},
        {"margin": 0.03},
        {"start": lambda rng, n: rng.random((n, 2))},
        {"start": lambda rng, n: 2 * rng.random((n, 2))},
    ]
    prints = [car(**task).fingerprint for task in tasks]
    assert len(set(prints)) == len(tasks)
    assert car(**tasks[-1]).fingerprint == prints[-1]


def test_plans_with_a_margin_and_their_cost_agree_with_ipopt():
    plant = pendulum()
    mpc = gpc.MPC(plant, horizon=12, Q=[10, 1], R=0.1, move_penalty=0.2, terminal_cost=[30, 3], margin=0.1)
    assert mpc.limits(1)["rate"] == pytest.approx((-2.9, 2.9))
    np.testing.assert_allclose(list(mpc.limits(5).values()), [(-1.25, 3.25), (-2.7, 2.7), (-5, 5)])
    starts = np.array([[3.0, -2.0, 1.0], [2.5, 0.5, -1.0], [-1.4, -2.9, 0.0]])
    labels = mpc.label(starts)
    assert labels.outcomes.tolist() == [Outcome.SOLVED, Outcome.SOLVED, Outcome.INFEASIBLE]
    assert np.isnan(labels.plans[2]).all()
    np.testing.assert_array_equal(labels.plans[:, 0], labels.inputs)
    for start, plan in zip(starts[:2], labels.plans, strict=False):
        opti = ca.Opti()
        u, (angle, rate, before), cost = opti.variable(12), start, 0
        opti.subject_to(opti.bounded(-5, u, 5))
        for k in range(12):
            cost += 10 * angle**2 + rate**2 + 0.1 * u[k] ** 2 + 0.2 * (u[k] - before) ** 2
            angle, rate, before = angle + 0.1 * rate, rate + 0.1 * (ca.sin(angle) - u[k]), u[k]
            room = 3 - 0.1 * min(k + 1, 3)
            opti.subject_to(opti.bounded(-room, rate, room))
        opti.minimize(cost + 30 * angle**2 + 3 * rate**2)
        opti.solver("ipopt", QUIET_IPOPT)
        solution = opti.solve()
        np.testing.assert_allclose(plan[:, 0], solution.value(u), atol=2e-3)

        argument, rest, total = start, mpc.rest(start[None])[0], 0
        for applied in plan:
            total += float(mpc.objective.stage(argument, applied, rest))
            argument = np.append(plant.step(argument[:2], applied), applied)
        assert total + float(mpc.objective.terminal(argument, rest)) == pytest.approx(solution.value(opti.f), rel=1e-5)


def test_a_margin_narrows_a_constraint_as_it_does_a_limit():
    plant = gpc.Plant(
        lambda x, u: [x[0] + u[0]], dt=1, states={"x": (-1, 9)}, inputs={"u": (-9, 9)}, constraints=lambda x, u: x - 3
    )
    mpc = gpc.MPC(plant, horizon=5, cost=lambda x, u: (x[0] - 8) ** 2, margin=0.15, goal=False)
    np.testing.assert_allclose(mpc.solve([0]).states[1:5, 0], [2.75, 2.5, 2.25, 2.25], atol=1e-5)


def test_a_loop_that_the_margin_keeps_from_its_set_point_still_arrives():
    plant = gpc.Plant(lambda x, u: [x[0] + u[0]], dt=1, states={"x": (0, 2)}, inputs={"u": (-1, 1)})
    mpc = gpc.MPC(plant, horizon=5, Q=1, R=1, equilibrium={"x": 0}, margin=0.3)
    assert mpc.settled(ends(mpc, np.ones((1, 1)), 20)).all()


@pytest.mark.parametrize("cost", ["quadratic", "norm"])
def test_objective_and_arrival_follow_a_set_point(cost):
    plant = pendulum(parameters={"target": (-0.5, 0.5)})
    mpc = gpc.MPC(plant, horizon=5, Q=[10, 1], R=1, cost=cost, equilibrium=lambda p: {"angle": p[0]})
    arguments, inputs = np.array([[0.5, 0.0, 0.4], [0.4, 0.2, 0.4]]), np.array([[1.0], [0.0]])
    squares = np.array([0.1 + (1 - np.sin(0.4)) ** 2, 0.04 + np.sin(0.4) ** 2])
    (stage,) = evaluate(mpc.objective.stage, arguments, inputs, mpc.rest(arguments))
    np.testing.assert_allclose(stage[:, 0], squares ** (0.5 if cost == "norm" else 1), rtol=1e-6)
    assert mpc.settled(arguments).tolist() == [True, False]


def test_a_teacher_has_an_objective_only_if_its_cost_can_be_traced():
    def teacher(**options):
        return gpc.Teacher(lambda x: [0], pendulum(), **options)

    assert float(teacher(cost=lambda x, u: x[1] ** 2 + abs(u[0])).objective.stage([0, 2], -1, 0)) == 5
    assert teacher(cost=lambda x, u: float(x[0])).objective is None
    assert teacher().objective is None
    assert teacher().label(np.zeros((1, 2))).plans is None


def test_a_tolerance_is_stated_only_if_the_user_gave_it():
    assert car(tolerance=0.1).tolerance_stated
    assert not car().tolerance_stated
    assert not gpc.RobustMPC(pendulum(), horizon=5, Q=1, R=1).tolerance_stated
