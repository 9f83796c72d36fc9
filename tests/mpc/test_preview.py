"""Previews and margins, against the same problems written afresh for IPOPT or solved by geometry."""

import casadi as ca
import cloudpickle
import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.mpc import QUIET_IPOPT
from gpcontrol.mpc.solvers import Method, Solvers
from gpcontrol.teachers import Outcome

N = 8


def step(x, u, p):
    return [x[0] + 0.2 * x[1], x[1] + 0.2 * (p[2] * u[0] - np.sin(x[0]) + p[1])]


PLANT = gpc.Plant(
    step,
    dt=0.2,
    states={"angle": (-2, 2), "rate": (-3, 3)},
    inputs={"torque": (-4, 4)},
    parameters={"target": (-0.8, 0.8), "wind": (-0.5, 0.5), "gain": (0.8, 1.2), "wall": (0.3, 2)},
    constraints=lambda x, u, p: [x[0] - p[3]],
)
AHEAD = ["target", "wind", "wall"]


def tracking(cost="quadratic"):
    weights = {"Q": [10, 1], "R": 0.5, "move_penalty": 0.1, "terminal_cost": [30, 2], "cost": cost}
    rest = {"equilibrium": lambda p: {"angle": p[0] * p[3] / 3}}
    return gpc.MPC(PLANT, horizon=N, preview=AHEAD, margin={"angle": 0.06}, **weights, **rest)


def economic():
    ends = {"terminal_cost": lambda x, p: 9 * (x[0] - p[0]) ** 2, "goal": False, "move_penalty": 0.1}
    return gpc.MPC(PLANT, horizon=N, preview=AHEAD, margin={"angle": 0.06}, cost=priced, **ends)


def priced(x, u, p):
    return 5 * (x[0] - p[0]) ** 2 + (1 + p[1]) * u[0] ** 2 / 10


def situation(seed):
    rng = np.random.default_rng(seed)
    ahead = {"target": rng.uniform(0.2, 0.8, N + 1), "wind": rng.uniform(-0.5, 0.5, N + 1)}
    wall = np.where(np.isin(np.arange(N + 1), [5, N]), 0.3, 2)
    return {"angle": rng.uniform(0, 0.5), "rate": 0.5, "gain": 1.1, "wall": wall, "previous torque": 0.3} | ahead


def by_ipopt(given, kind):
    opti = ca.Opti()
    x, u, total = opti.variable(2, N + 1), opti.variable(N), 0
    opti.subject_to([x[:, 0] == [given["angle"], given["rate"]], opti.bounded(-4, u, 4)])
    for k in range(N + 1):
        p = [given["target"][k], given["wind"][k], given["gain"], given["wall"][k]]
        angle, rate, aim = x[0, k], x[1, k], p[0] * p[3] / 3
        if k:
            opti.subject_to(angle <= p[3] - 0.02 * min(k, 3))
        if k == N:
            term = 9 * (angle - p[0]) ** 2 if kind == "economic" else 30 * (angle - aim) ** 2 + 2 * rate**2
        else:
            opti.subject_to(
                x[:, k + 1] == ca.vertcat(angle + rate / 5, rate + (p[2] * u[k] - ca.sin(angle) + p[1]) / 5)
            )
            term = 10 * (angle - aim) ** 2 + rate**2 + 0.5 * (u[k] - (np.sin(aim) - p[1]) / p[2]) ** 2
            term = priced([angle], [u[k]], p) if kind == "economic" else term
            term += 0.1 * (u[k] - (u[k - 1] if k else given["previous torque"])) ** 2
        total += ca.sqrt(term + 1e-9) if kind == "norm" else term
    opti.minimize(total)
    opti.solver("ipopt", QUIET_IPOPT)
    return opti.solve().value(u)


@pytest.mark.parametrize("kind", ["quadratic", "norm", "economic"])
def test_each_step_of_a_plan_sees_its_own_parameters(kind):
    mpc = economic() if kind == "economic" else tracking(kind)
    for given in map(situation, range(3)):
        plan = mpc.solve(given)
        np.testing.assert_allclose(plan.inputs[:, 0], by_ipopt(given, kind), atol=2e-3)
    assert plan.states[5, 0] <= 0.24 + 1e-5


@pytest.mark.parametrize("method", [Method.FATROP, Method.IPOPT])
def test_the_fallbacks_see_the_preview_too(method, monkeypatch):
    solve = Solvers.__call__
    mpc, given = economic(), situation(5)
    mpc.solve(given)
    monkeypatch.setattr(
        Solvers, "__call__", lambda own, tried, *rest: solve(own, tried, *rest) if tried is method else None
    )
    np.testing.assert_allclose(mpc.solve(given).inputs[:, 0], by_ipopt(given, "economic"), atol=2e-3)


def test_the_plain_program_and_a_copy_have_the_preview():
    mpc, given = economic(), situation(6)
    nlp, expected = mpc.nlp(), by_ipopt(given, "economic")[0]
    solution = ca.nlpsol("own", "ipopt", nlp.problem, QUIET_IPOPT)(**nlp.inputs(given))
    assert nlp.first_input(solution["x"]) == pytest.approx([expected], abs=1e-3)
    assert cloudpickle.loads(cloudpickle.dumps(mpc)).solve(given).u == mpc.solve(given).u


def test_a_short_preview_is_held_and_a_wall_that_cannot_be_avoided_is_infeasible():
    mpc, given = economic(), situation(0) | {"target": [0.1, 0.7], "wind": 0.2}
    whole = given | {"target": [0.1] + [0.7] * 50, "wind": np.full(N + 1, 0.2)}
    np.testing.assert_array_equal(mpc.solve(given).inputs, mpc.solve(whole).inputs)
    assert mpc.solve(given | {"angle": 1.5, "wall": [2, 0.3]}).status == "infeasible"
    with pytest.raises(gpc.Error, match="at step 2 of the preview, is outside the limits"):
        mpc.solve(given | {"wind": [0, 0, 7]})


def test_without_missions_the_parameters_stand_still():
    mpc = economic()
    drawn = mpc.draw_missions(np.random.default_rng(0), 50)
    assert mpc.mission_steps is None
    assert np.all(mpc.signature.over_horizon(drawn.arguments) == drawn.schedule)
    assert np.ptp(drawn.schedule, axis=0).min() > 0.3


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (gpc.MPC, {"preview": ["angle"]}, "'angle', which is not one of the plant's parameters"),
        (gpc.MPC, {"preview": True}, "preview must list"),
        (gpc.MPC, {"preview": AHEAD, "horizon": 84}, "258 arguments, but the limit is 256"),
        (gpc.RobustMPC, {"preview": AHEAD}, "RobustMPC cannot take preview="),
        (gpc.MPC, {"margin": {"torque": 1}}, "'torque', which is not one of the states"),
        (gpc.MPC, {"margin": {"angle": 2}}, "no room for 'angle'"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(gpc.Error, match=message):
        kind(PLANT, **{"horizon": N, "Q": 1, "R": 1} | options)


@pytest.mark.parametrize(
    "obstacle", [lambda x, u: [4 - x[0] ** 2 - x[1] ** 2], lambda x, u: [100 * (2 - np.linalg.norm(x))]]
)
def test_a_margin_is_a_distance_from_an_obstacle_however_that_is_written(obstacle):
    limits = {"states": dict.fromkeys("xy", (-20, 20)), "inputs": dict.fromkeys("ab", (-1, 1))}
    plant = gpc.Plant(lambda x, u: x + 0.5 * u, dt=1, constraints=obstacle, **limits)
    mpc = gpc.MPC(plant, horizon=20, Q=1, R=1, margin=0.02, equilibrium={"x": 4, "y": 0})
    assert np.linalg.norm(mpc.solve([-4, 0.5]).states, axis=1).min() == pytest.approx(2.4, abs=1e-4)


def test_a_teacher_may_answer_with_plans_and_see_a_preview():
    def law(argument):
        return 2 * teacher.signature.over_horizon(argument)[:N, 0]

    teacher = gpc.Teacher(law, PLANT, horizon=N, preview=["target"], goal=False, cost=lambda x, u, p: p[0] * u[0])
    argument = np.array([[0, 0, *np.linspace(0, 0.8, N + 1), 0, 1, 2]])
    labels = teacher.label(argument)
    np.testing.assert_allclose(labels.plans[0, :, 0], 0.2 * np.arange(N))
    assert teacher.stage_cost(argument + 0.5, np.array([[3.0]])) == [1.5]
    assert float(teacher.objective.stage(argument[0] + 0.5, 3, 0)) == 1.5


def test_a_teacher_with_a_preview_need_not_plan_and_a_wrong_plan_is_named():
    teacher = gpc.Teacher(lambda a: a[2 + N], PLANT, horizon=N, preview=["target"], goal=False)
    labels = teacher.label(np.array([[0, 0, *np.linspace(0, 0.8, N + 1), 0, 1, 2]]))
    assert (teacher.horizon, teacher.signature.ahead, labels.plans, labels.inputs[0, 0]) == (1, N, None, 0.8)
    with pytest.raises(gpc.Error, match=r"shape \(9,\).*a plan of the shape \(8, 1\)"):
        gpc.Teacher(lambda a: np.zeros(N + 1), PLANT, horizon=N).label(np.zeros((1, 6)))
    with pytest.raises(gpc.Error, match="preview= needs horizon="):
        gpc.Teacher(lambda a: 0, PLANT, preview=["target"])
    labels = gpc.Teacher(lambda a: np.zeros(N), PLANT).label(np.zeros((1, 6)))
    assert labels.outcomes[0] == Outcome.FAILED
    assert "give horizon=" in labels.reason
