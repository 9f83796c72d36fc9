"""The nominal MPC against closed forms and against formulations written here, and its awkward inputs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import casadi as ca
import cloudpickle
import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import gpcontrol as gpc
from gpcontrol.mpc.solvers import _interior, _methods, _stage_code
from gpcontrol.teachers import Outcome

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
QUIET = {"print_time": False, "ipopt.print_level": 0, "ipopt.sb": "yes"}


def integrator(**changes):
    limits = {"states": {"position": (-3, 0.5), "speed": (-2, 2)}, "inputs": {"force": (-1, 1)}}
    return gpc.Plant(lambda x, u: A @ x + B @ u, dt=0.1, **(limits | changes))


def samples(mpc, count):
    return mpc.start.sample(np.random.default_rng(3), count)


@pytest.fixture(scope="module")
def mpc():
    return gpc.MPC(integrator(), horizon=5, Q=[1, 1], R=[1])


@given(st.floats(-0.2, 0.2), st.floats(-0.2, 0.2))
def test_away_from_the_limits_it_is_the_lqr(mpc, position, speed):
    gain = control.dlqr(A, B, np.eye(2), 1)[0]
    assert mpc.solve([position, speed]).u == pytest.approx(-gain @ [position, speed], abs=1e-5)


def test_a_plan_follows_the_plant_and_keeps_the_limits(mpc):
    plan = mpc.solve([0.2, 0.75])
    assert (plan.status, plan.feasible, plan.states.shape, plan.inputs.shape) == ("solved", True, (6, 2), (5, 1))
    assert plan.states[1:] == pytest.approx(mpc.plant.step(plan.states[:-1], plan.inputs), abs=1e-7)
    assert plan.states[:, 0].max() <= 0.5 + 1e-6
    assert np.abs(plan.inputs).max() <= 1


def test_feasibility_is_that_of_full_braking(mpc):
    x = samples(mpc, 600)
    steps = np.arange(6)[:, None] * 0.1
    ahead = (x[:, 0] + steps * x[:, 1] - steps**2 / 2).max(axis=0)
    behind = (x[:, 0] + steps * x[:, 1] + steps**2 / 2).min(axis=0)
    expected = np.where((ahead <= 0.5) & (behind >= -3), Outcome.SOLVED, Outcome.INFEASIBLE)
    assert 50 < expected.sum() < 550
    assert np.array_equal(mpc.label(x).outcomes, expected)


def test_the_edge_of_the_feasible_set_is_sharp(mpc):
    edge = 0.5 - 0.5 + 0.125  # full braking from speed 1 covers 0.375 in five steps
    offsets = np.array([-1e-3, -1e-5, 1e-5, 1e-3])
    assert mpc.label(np.column_stack([edge + offsets, np.ones(4)])).outcomes.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("start", [(2, 0), (0.4, 2)])
def test_an_infeasible_solve_gives_no_input_and_leaves_no_trace(mpc, start):
    for _ in range(4):
        plan = mpc.solve(start)
        assert (plan.status, plan.feasible, plan.u) == ("infeasible", False, None)
    fresh = gpc.MPC(integrator(), horizon=5, Q=[1, 1], R=[1])
    assert np.array_equal(mpc.solve([0, 0.5]).inputs, fresh.solve([0, 0.5]).inputs)


def test_a_label_depends_on_its_argument_alone(mpc, tmp_path):
    x = samples(mpc, 60)
    expected = mpc.label(x).inputs
    assert np.array_equal(mpc.label(x[::-1]).inputs[::-1], expected, equal_nan=True)
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal([r.inputs[0] for r in pool.map(mpc.label, x[:, None])], expected, equal_nan=True)
    (tmp_path / "job").write_bytes(cloudpickle.dumps((mpc, x)))
    script = "import pickle; m, x = pickle.load(open('job', 'rb')); print(m.label(x).inputs.tobytes().hex())"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (expected.tobytes().hex(), "")


def break_solvers(monkeypatch, *methods):
    """Make each of these solvers stop before its first iteration."""
    build = ca.nlpsol

    def nlpsol(name, method, problem, options):
        if method in methods:
            limit = {"fatrop": options["fatrop"] | {"max_iter": 0}} if method == "fatrop" else {"ipopt.max_iter": 0}
            options = options | limit
        return build(name, method, problem, options)

    monkeypatch.setattr(ca, "nlpsol", nlpsol)
    if "quick" in methods:
        monkeypatch.setattr(_interior, "_MOST_ITERATIONS", 0)


@pytest.mark.parametrize("broken", [("quick", "fatrop"), ("quick", "ipopt"), ("fatrop", "ipopt")])
def test_each_solver_alone_gives_the_same_labels(mpc, monkeypatch, broken):
    x = samples(mpc, 30)
    expected = mpc.label(x)
    break_solvers(monkeypatch, *broken)
    found = cloudpickle.loads(cloudpickle.dumps(mpc)).label(x)
    assert np.array_equal(found.outcomes, expected.outcomes)
    np.testing.assert_allclose(found.inputs, expected.inputs, atol=1e-3)


def test_a_failed_solve_is_not_called_infeasible(monkeypatch):
    break_solvers(monkeypatch, "quick", "fatrop", "ipopt")
    mpc = gpc.MPC(integrator(), horizon=5, Q=[1, 1], R=[1])
    plan = mpc.solve([0.4, 2])
    assert (plan.status, plan.feasible, plan.u) == ("failed", None, None)
    assert "Maximum_Iterations_Exceeded" in mpc.label(np.array([[-1.0, 0]])).reason


def test_a_model_too_large_to_compile_gives_the_same_labels(mpc, monkeypatch):
    x = samples(mpc, 20)
    usual = mpc.label(x).inputs
    # Such a model's quick solver is Fatrop, so that solver on compiled code must agree with it far more closely.
    monkeypatch.setattr(_methods, "InteriorPoint", lambda program: _methods.General(lambda: program, _methods._QUICK))
    expected = cloudpickle.loads(cloudpickle.dumps(mpc)).label(x).inputs
    monkeypatch.setattr(_stage_code, "_MOST_COMPILED", 0)
    monkeypatch.setenv("CC", "no-such-compiler")
    found = cloudpickle.loads(cloudpickle.dumps(mpc)).label(x).inputs
    np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(found, usual, atol=1e-6)


@pytest.fixture
def keyboard():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_is_not_taken_for_a_failed_solve(mpc, keyboard):
    x = samples(mpc, 100_000)
    expected = mpc.label(x[:10]).inputs
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            mpc.label(x)
        assert np.array_equal(mpc.label(x[:10]).inputs, expected, equal_nan=True)


def test_ctrl_c_that_a_solver_swallows_still_ends_the_labelling(keyboard):
    def law(x):
        with contextlib.suppress(KeyboardInterrupt):  # as CasADi does with about one in a hundred
            signal.raise_signal(signal.SIGINT)
        raise RuntimeError("the solve was abandoned")

    teacher, handler = gpc.Teacher(law, integrator(), goal=False), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        teacher.label(np.zeros((1, 2)))
    assert signal.getsignal(signal.SIGINT) is handler


def test_set_point_rate_limit_move_penalty_and_constraints_match_opti():
    def dynamics(x, u, p):
        return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])]

    plant = gpc.Plant(
        dynamics,
        dt=0.1,
        states={"angle": (-1.5, 2), "rate": (-2, 2)},
        inputs={"torque": (-4, 5)},
        parameters={"target": (-0.5, 0.5)},
        rate_limits={"torque": 1.5},
        constraints=lambda x, u, p: [x[0] ** 2 + x[1] ** 2 - 3, x[1] - u[0] - 3],
    )
    weights = {"Q": [10, 1], "R": 0.5, "move_penalty": 2, "terminal_cost": [30, 3]}
    mpc = gpc.MPC(plant, horizon=8, equilibrium=lambda p: {"angle": p[0]}, **weights)

    opti = ca.Opti()
    x, u, a = opti.variable(2, 9), opti.variable(1, 8), opti.parameter(4)
    moves = u - ca.horzcat(a[3], u[:-1])
    opti.subject_to([x[:, 0] == a[:2], opti.bounded(-1.5, x[0, :], 2), opti.bounded(-2, x[1, :], 2)])
    opti.subject_to([opti.bounded(-4, u, 5), opti.bounded(-1.5, moves, 1.5)])
    opti.subject_to([ca.sum1(x**2) <= 3, x[1, :-1] - u <= 3])
    opti.subject_to([x[0, 1:] == x[0, :-1] + 0.1 * x[1, :-1], x[1, 1:] == x[1, :-1] + 0.1 * (ca.sin(x[0, :-1]) - u)])
    tracking = (10 * (x[0, :] - a[2]) ** 2 + x[1, :] ** 2) @ ca.DM([1] * 8 + [3])
    opti.minimize(tracking + 0.5 * ca.sumsqr(u - ca.sin(a[2])) + 2 * ca.sumsqr(moves))
    opti.solver("ipopt", QUIET | {"expand": True})

    arguments = samples(mpc, 40)
    labels = mpc.label(arguments)
    assert set(labels.outcomes) == {Outcome.SOLVED, Outcome.INFEASIBLE}
    for argument, outcome, found in zip(arguments, labels.outcomes, labels.inputs, strict=True):
        opti.set_value(a, argument)
        if outcome == Outcome.SOLVED:
            assert found == pytest.approx(opti.solve().value(u[0]), abs=1e-4)
        else:
            with pytest.raises(RuntimeError, match="Infeasible_Problem_Detected"):
                opti.solve()
    states, inputs = mpc.steady_state(np.array([[0.3], [-0.5]]))
    np.testing.assert_allclose(np.hstack([states, inputs]), [[0.3, 0, np.sin(0.3)], [-0.5, 0, np.sin(-0.5)]], atol=1e-9)
    expected = 10 * 0.7**2 + 1 + 0.5 * (2 - np.sin(0.3)) ** 2 + 2 * 1.5**2
    assert mpc.stage_cost(np.array([[1, 1, 0.3, 0.5]]), np.array([[2.0]])) == pytest.approx([expected])


def test_a_written_cost_finds_its_own_set_point():
    plant = gpc.Plant(
        lambda x, u, p: 0.8 * x + 0.4 * u, dt=1, states={"x": (0, 4)}, inputs={"u": (0, 3)}, parameters={"r": (1, 3)}
    )
    mpc = gpc.MPC(plant, horizon=2, cost=lambda x, u, p: (x[0] - p[0]) ** 2 + 0.5 * u[0] ** 2)
    # The input is 0.4 (r - 0.8 x) / 0.66. The loop rests where x = 2 u, well short of the best steady state, r / 1.125.
    assert mpc.solve([1, 2]).u == pytest.approx([0.4 * 1.2 / 0.66], abs=1e-5)
    targets = np.array([[1.3], [2.9]])
    rest = targets * 0.8 / (0.66 + 0.64)
    assert np.hstack(mpc.steady_state(targets)) == pytest.approx(np.hstack([rest, rest / 2]), abs=1e-4)
    assert mpc.settled(np.hstack([rest, targets])).all()
    assert not mpc.settled(np.hstack([targets / 1.125, targets])).any()


def test_a_cost_with_kinks_matches_a_linear_program():
    def cost(x, u, p):
        return abs(x[0] - p[0]) + 3 * np.maximum(np.abs(u[0]) - 0.4, 0) - 0.13 * np.minimum(u[0], 0.1 * u[0])

    plant = gpc.Plant(
        lambda x, u, p: 0.9 * x + u, dt=1, states={"x": (-4, 4)}, inputs={"u": (-1, 1)}, parameters={"r": (-1, 1)}
    )
    mpc = gpc.MPC(plant, horizon=4, cost=cost, terminal_cost=lambda x, p: 2 * np.abs(x[0] - p[0]))
    # The variables are the inputs, and a bound on each of the three terms at each step.
    one, none = np.eye(4), np.zeros((4, 4))
    response = np.tril(0.9 ** np.subtract.outer(range(4), range(4)))
    rows = np.block(
        [[sign * response, -one, none, none] for sign in (1, -1)]
        + [[sign * one, none, -one, none] for sign in (1, -1)]
        + [[-slope * one, none, none, -one] for slope in (1, 0.1)]
    )
    arguments = samples(mpc, 25)
    for (x, r), u in zip(arguments, mpc.label(arguments).inputs, strict=True):
        miss = x * 0.9 ** np.arange(1, 5) - r
        bounds = [(-1, 1)] * 4 + [(0, None)] * 8 + [(None, None)] * 4
        prices = [0] * 4 + [1, 1, 1, 2] + [3] * 4 + [0.13] * 4
        best = optimize.linprog(prices, rows, [*-miss, *miss, *[0.4] * 8, *[0] * 8], bounds=bounds)
        assert u == pytest.approx(best.x[:1], abs=1e-5)
    assert mpc.steady_state(np.array([[0.7]]))[0][0] == pytest.approx([0.7], abs=1e-5)


def test_a_kink_that_the_cost_rewards_is_left_alone():
    plant = gpc.Plant(lambda x, u: 0.5 * x + u, dt=1, states={"x": (-2, 2)}, inputs={"u": (-1, 1)})
    mpc = gpc.MPC(plant, horizon=1, cost=lambda x, u: (abs(u[0] + 2) - 2.3) ** 2)
    assert mpc.solve([0]).u == pytest.approx([0.3], abs=1e-6)


def test_no_guess_starts_where_the_model_is_singular():
    def tank(x, u):
        reaction = 300 * x[0] * np.exp(-5 / x[1])
        return [(1 - x[0]) / 20 - reaction, (0.3947 - x[1]) / 20 + reaction - 0.117 * u[0] * (x[1] - 0.3816)]

    plant = gpc.Plant.from_ode(tank, dt=0.5, states={"c": (0.06, 0.46), "T": (0.45, 0.85)}, inputs={"v": (0, 2)})
    mpc = gpc.MPC(plant, horizon=10, Q=[1, 1], R=[1e-2], equilibrium={"T": 0.6519})
    (x,), (u,) = mpc.steady_state(np.empty((1, 0)))
    assert [*x, *u] == pytest.approx([0.2632, 0.6519, 0.7583], abs=1e-3)
    assert mpc.solve(x).u == pytest.approx(u, abs=1e-5)
    assert mpc.solve([0.3, 0.63]).feasible


def test_a_model_that_is_nan_past_its_limits_neither_hangs_nor_prints(capfd):
    plant = gpc.Plant(
        lambda x, u: [x[0] + u[0] - 0.5 * np.sqrt(x[0]), x[1] + 0.5 * np.sqrt(x[0]) - 0.5 * np.sqrt(x[1])],
        dt=1,
        states={"upper": (0, 2), "lower": (0, 2)},
        inputs={"pump": (0, 1)},
    )
    mpc = gpc.MPC(plant, horizon=8, Q=[0, 1], R=[0.01], equilibrium={"lower": 0.3})
    labels = mpc.label(np.vstack([[[0, 0], [0, 2], [2, 0], [0, 0.1], [np.nan, 1]], samples(mpc, 60)]))
    assert labels.outcomes[:5].tolist() == [0, 0, 0, 1, 2]
    assert Outcome.FAILED not in labels.outcomes[5:]
    assert capfd.readouterr() == ("", "")


def test_the_plain_program_gives_the_same_input(mpc):
    nlp = mpc.nlp()
    fatrop = {"print_time": False, "fatrop.print_level": 0, **nlp.fatrop_options}
    for method, options in (("ipopt", QUIET), ("fatrop", fatrop)):
        solution = ca.nlpsol("own", method, nlp.problem, options)(**nlp.inputs([-0.8, 0.3]))
        assert nlp.first_input(solution["x"]) == pytest.approx(mpc.solve([-0.8, 0.3]).u, abs=1e-5)


def test_the_fingerprint_changes_with_every_option():
    changes = [
        {},
        {"horizon": 6},
        {"Q": [1, 1.000001]},
        {"cost": "norm"},
        {"move_penalty": 1},
        {"equilibrium": [-1, 0]},
        {"terminal_cost": [1, 1]},
        {"terminal_cost": lambda x: x[0] ** 4},
        {"terminal_level": 3},
        {"terminal_limits": False},
        {"tightening": lambda k: {"speed": (-1, 1)}},
        {"start": {"speed": (0, 1)}},
    ]
    found = [gpc.MPC(integrator(), **({"horizon": 5, "Q": [1, 1], "R": 1} | change)).fingerprint for change in changes]
    assert len(set(found)) == len(changes)
    assert found[0] == gpc.MPC(integrator(), horizon=5, Q=np.eye(2), R=[[1]]).fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 10**9}, "limit is 5,000"),
        ({"Q": [1, 2, 3]}, "Q needs one number for each of .*position"),
        ({"Q": [[1, 3], [3, 1]]}, "positive semidefinite"),
        ({"Q": None}, "needs the weights"),
        ({"Q": 0, "R": 0}, "nothing to minimise"),
        ({"cost": "huber"}, "cost must be"),
        ({"cost": lambda x, u: x[0] ** 2}, "either Q and R"),
        ({"cost": lambda x, u: x, "Q": None, "R": None}, "must return 1 value"),
        ({"equilibrium": {"speed": 1}}, "no equilibrium within its limits with speed = 1"),
        ({"equilibrium": {"position": 2}}, "position"),
        ({"equilibrium": {"height": 0}}, "'height' is not one of"),
        ({"equilibrium": [0]}, "must give the states"),
        ({"equilibrium": lambda p: [0, 0]}, "plant has none"),
        ({"terminal_cost": 0, "terminal_level": 1}, "terminal cost, which is zero"),
        ({"tightening": 0.1}, "function from the step"),
        ({"tightening": lambda k: {"speed": (-3, 1)}}, "'speed' must lie within"),
    ],
)
def test_bad_options_are_refused(change, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.MPC(integrator(), **({"horizon": 5, "Q": [1, 1], "R": [1]} | change))


@pytest.mark.parametrize("kind", [gpc.MPC, gpc.RobustMPC])
@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        (lambda x, u: [x[0] + 1 + 0.1 * u[0], 0.5 * x[1]], "no equilibrium"),
        (lambda x, u: [x[0] + u[0], 1.1 * x[1]], "cannot be stabilised"),
    ],
)
def test_hopeless_plants_are_refused(kind, dynamics, message):
    plant = gpc.Plant(dynamics, dt=1, states={"a": (-1, 1), "b": (-1, 1)}, inputs={"u": (-1, 1)})
    with pytest.raises(gpc.Error, match=message):
        kind(plant, horizon=5, Q=1, R=1)


@pytest.mark.parametrize("argument", [[0], [0, np.nan], "far"])
def test_a_bad_argument_is_refused(mpc, argument):
    with pytest.raises(gpc.Error, match="The argument"):
        mpc.solve(argument)
