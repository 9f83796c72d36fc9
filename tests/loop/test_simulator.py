"""The compiled simulator against a short loop in NumPy, and what it promises about compiling and randomness."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import casadi as ca
import control
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpcontrol as gpc
from gpcontrol import loop, native
from gpcontrol.parallel import Workers

PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0] + p[0])],
    dt=0.1,
    states={"angle": (-1.2, 1.2), "rate": (-1.5, 1.5)},
    inputs={"torque": (-2, 2)},
    parameters={"load": (-0.5, 0.5)},
    rate_limits={"torque": 1.5},
    constraints=lambda x, u, p: [x[0] * x[1] - 0.8, u[0] * x[1] - 1.7],
)
MODEL, CALM, STEPS = gpc.UncertainPlant(PLANT), np.zeros(2), 25
LQR = gpc.LQR(gpc.Plant.from_json(PLANT.to_json() | {"rate_limits": [1.8]}), Q=[10, 1], R=[1])
STARTS = LQR.signature.arguments.sample(np.random.default_rng(0), 3001)


def oracle(starts):
    """The states, the limits broken, and the last inputs."""
    x, p, _, previous = LQR.signature.blocks(starts)
    states, broken = [x], np.zeros((len(x), 5), bool)
    for _ in range(STEPS):
        u = np.clip(LQR(np.hstack([x, p, previous])), -2, 2)
        broken[:, 2:] |= np.hstack([np.abs(u - previous) > 1.5, PLANT.constraint_values(x, u, p) > 0])
        x, previous = PLANT.step(x, u, p), u
        broken[:, :2] |= np.abs(x) > [1.2, 1.5]
        states.append(x)
    broken[:, 3] |= x[:, 0] * x[:, 1] > 0.8
    return np.stack(states, axis=1), broken, previous


def simulate(feedback=None, disturbance=CALM, pool=None, starts=STARTS, **options):
    scenario = loop.scenario_at(LQR.signature, starts, STEPS, disturbance)
    closed = loop.ClosedLoop(MODEL, feedback or LQR.feedback(), scenario, seed=(0,), **options)
    return closed.run(len(starts), pool or Workers(workers=1))


@pytest.mark.parametrize("count", [3001, 90])
def test_runs_and_broken_limits_are_those_of_a_numpy_loop(count):
    in_python = loop.PythonFeedback(LQR.signature, lambda rng: LQR)
    runs = simulate(in_python if count < 100 else None, starts=STARTS[:count])
    states, broken, _ = oracle(STARTS[:count])
    assert broken.any(axis=0).sum() >= 4
    np.testing.assert_allclose(runs.states, states, atol=1e-10)
    np.testing.assert_array_equal(runs.broken, broken)


def test_runs_that_may_stop_early_have_independent_normal_noise_of_the_stated_sizes():
    """The last state is (this step's noise, another, the first of the step before), and the reading adds its own."""
    wide = dict.fromkeys("abcd", (-99, 99))
    plant = gpc.Plant(lambda x, u: [0 * u[0], 0 * x[0], 0 * x[0], x[0]], dt=1, states=wide, inputs={"u": (-1, 1)})
    model = gpc.UncertainPlant(
        plant, noise_std=[1, 2, 3, 0], measurement_std=[0.3, 1, 1, 2], sensor_offset_std={"a": 0.4}
    )
    signature, (memory, x) = gpc.Teacher(lambda x: [0], plant).signature, (ca.SX(0, 1), ca.SX.sym("x", 4))
    idle = loop.recursive_feedback(signature, ca.Function("idle", [memory, x], [0 * x[0], memory]), np.empty(0))
    scenario = loop.scenario_at(signature, np.zeros((100_000, 4)), 3, np.zeros(4))
    runs = loop.ClosedLoop(model, idle, scenario, seed=(0,), verdicts_only=True).run(100_000, Workers(workers=1))
    noise = np.hstack([runs.states[:, -1], (runs.readings - runs.states)[:, -1]]) / [1, 2, 3, 1, 0.5, 1, 1, 2]
    assert min(stats.kstest(column, "norm").pvalue for column in noise.T) > 1e-3
    np.testing.assert_allclose(np.corrcoef(np.hstack([noise, noise**2]).T), np.eye(16), atol=0.02)
    assert np.sum(np.abs(noise) > 3.5) == pytest.approx(noise.size * 2 * stats.norm.sf(3.5), rel=0.2)


def test_verdicts_and_lockstep_follow_the_same_rule():
    states, broken, inputs = oracle(STARTS)
    verdicts, stepped = (
        simulate(verdicts_only=True),
        loop.Lockstep(PLANT, LQR.signature, STARTS, disturbance=CALM, seed=0),
    )
    for _ in range(STEPS):
        stepped.advance(LQR(stepped.arguments))
    fine = ~broken.any(axis=1)
    assert 0.2 < fine.mean() < 0.8
    np.testing.assert_array_equal([verdicts.failed, stepped.stopped], [~fine, ~fine])
    last = np.hstack([states[:, -1], STARTS[:, 2:3], inputs])[fine]
    np.testing.assert_allclose(stepped.arguments[fine], last, atol=1e-10)
    np.testing.assert_allclose(
        np.hstack([verdicts.states[:, -1], verdicts.inputs[:, 0]])[fine], last[:, [0, 1, 3]], atol=1e-10
    )


def test_a_disturbance_jumps_between_corners_at_four_rates():
    runs = simulate(disturbance=np.array([0, 0.01]), starts=0.1 * STARTS)
    pushes = runs.states[:, 1:] - PLANT.step(runs.states[:, :-1], runs.inputs, 0.1 * STARTS[:, None, 2:3])
    np.testing.assert_allclose(np.abs(pushes), np.broadcast_to([0, 0.01], pushes.shape), atol=1e-12)
    flips = np.diff(np.sign(pushes[..., 1]), axis=1) != 0
    halves = np.array([0, 0.02, 0.2, 1]) / 2
    assert np.mean(pushes[:, 0, 1] > 0) == pytest.approx(0.5, abs=0.03)
    assert flips.mean() == pytest.approx(halves.mean(), abs=0.012)
    assert np.mean(~flips.any(axis=1)) == pytest.approx(np.mean((1 - halves) ** (STEPS - 1)), abs=0.03)


def test_runs_do_not_depend_on_where_they_are_simulated():
    with ThreadPoolExecutor(3) as executor:
        pools = Workers(workers=1), Workers(workers=2), Workers(executor=executor)
        first, *others = (simulate(disturbance=np.full(2, 0.01), pool=pool).states for pool in pools)
    np.testing.assert_array_equal(others, [first, first])


def line():
    return gpc.UncertainPlant(
        gpc.Plant(
            lambda x, u: [0.9 * x[0] + 0.1 * u[0], 0.5 * x[1] + u[1]],
            dt=1,
            states={"a": (-5, 5), "b": (-5, 5)},
            inputs={"left": (-9, 9), "right": (-9, 9)},
        )
    )


def forecast(controller, model=None):
    return gpc.forecast(model or line(), controller, x0=[2, 1], steps=12, rollouts=80, workers=1)


def test_new_gains_need_no_new_compile(monkeypatch):
    model = line()
    forecast(gpc.LQR(model, Q=[3, 2], R=[1.5, 7]), model)
    forecast(lambda x: -0.3 * np.tanh(x), model)
    monkeypatch.setattr(native, "load", None)
    for controller in (gpc.LQR(model, Q=[40, 5], R=[0.3, 2]), lambda x: -0.7 * np.tanh(x)):
        assert forecast(controller, model).inputs[0, 0] == pytest.approx(controller(np.array([2.0, 1.0])))


@pytest.mark.parametrize("kind", ["linear", "nonlinear"])
def test_a_python_control_system_runs_as_a_system_matched_by_name(kind):
    a, b, c, d = [[1.0]], [[0, -0.5]], [[0], [1]], [[-0.2, 0], [0, -2]]
    names = {"inputs": ["b", "a"], "outputs": ["right", "left"], "dt": 1}
    system = control.ss(a, b, c, d, **names)
    if kind == "nonlinear":
        system = control.nlsys(lambda t, x, u, p: a @ x + b @ u, lambda t, x, u, p: c @ x + d @ u, states=1, **names)
    plant = control.ss(
        np.diag([0.9, 0.5]), np.diag([0.1, 1]), np.eye(2), 0, 1, inputs=["left", "right"], outputs=["a", "b"]
    )
    closed = control.interconnect([plant, control.ss(a, b, c, d, **names)], inputs=[], outputs=["a", "b"])
    expected = control.initial_response(closed, np.arange(13), [2, 1, 0]).outputs.T
    np.testing.assert_allclose(forecast(system).trajectories[7], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("system", "words"),
    [
        (control.ss(-1, [[1, 0]], [[1], [0]], 0), "continuous"),
        (control.ss(0.5, [[1, 0]], [[1], [0]], 0, 0.5), "time step"),
        (control.tf(1, [1, -0.5], 1), r"one for each of \['a', 'b'\]"),
        (control.ss(0.5, [[1, 0]], [[1], [0]], 0, 1, inputs=["error", "b"]), "error"),
    ],
)
def test_a_system_that_does_not_fit_is_refused(system, words):
    with pytest.raises(gpc.Error, match=words):
        forecast(system)


def test_labelled_inputs_go_by_name():
    table = pd.DataFrame({"right": np.full(12, 0.25), "left": np.arange(12) / 2})
    np.testing.assert_array_equal(forecast(table).inputs[0], table[["left", "right"]])
    for answer in (table.iloc[3], {"right": 0.25, "left": 1.5}):
        assert forecast(lambda x, answer=answer: answer).inputs[0, 0].tolist() == [1.5, 0.25]


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize("compiled", [True, False])
def test_readings_and_delay_are_those_of_a_numpy_loop(delay, compiled):
    plant = PLANT.with_sensors(
        outputs={"tacho": "rate", "height": lambda x: np.cos(x[0]), "angle": "angle"}, delay=delay
    )
    model = gpc.UncertainPlant(plant, measurement_std={"tacho": 0.02, "height": 0.1}, sensor_offset_std={"angle": 0.03})
    starts, feedback = (
        0.5 * STARTS[:300],
        LQR.feedback() if compiled else loop.PythonFeedback(LQR.signature, lambda _: LQR),
    )
    scenario = loop.scenario_at(LQR.signature, starts, STEPS, CALM)
    runs = loop.ClosedLoop(model, feedback, scenario, seed=(0,)).run(len(starts), Workers(workers=1))

    angle, rate = np.moveaxis(runs.states, 2, 0)
    errors = runs.readings - np.stack([rate, np.cos(angle), angle], axis=2)
    np.testing.assert_allclose(errors.std(axis=1).mean(axis=0), [0.02, 0.1, 0], rtol=0.05, atol=1e-12)
    assert errors[:, 0, 2].std() == pytest.approx(0.03, rel=0.15)
    x, p, _, previous = LQR.signature.blocks(starts)
    sent = [previous] * (delay + 1)
    for t in range(STEPS):
        sent.append(np.clip(LQR(np.hstack([x + errors[:, t, [2, 0]], p, sent[-1]])), -2, 2))
        x = PLANT.step(x, sent[t + 1], p)
        np.testing.assert_allclose(runs.inputs[:, t], sent[t + 1], atol=1e-9)
        np.testing.assert_allclose(runs.states[:, t + 1], x, atol=1e-9)
    jerked = (np.abs(np.diff(sent[: STEPS + 1], axis=0)) > 1.5).any(axis=(0, 2))
    assert jerked.any()
    np.testing.assert_array_equal(runs.broken[:, 2], jerked)


@pytest.mark.parametrize("compiled", [True, False])
def test_each_run_follows_its_own_schedule_and_is_scored_as_in_a_numpy_loop(compiled):
    """The controller cancels the load that it foresees two steps ahead. The schedule ends before the run does."""
    signature = replace(LQR.signature, preview=("load",), ahead=2)
    gain = np.array([[6, 3, 0, 0, 1, 0]])
    argument, u, none = ca.SX.sym("argument", 6), ca.SX.sym("u"), ca.SX(0, 1)
    feedback = loop.PythonFeedback(signature, lambda _: lambda a: gain @ a)
    if compiled:
        law = ca.Function("law", [none, argument], [gain @ argument, none])
        feedback = loop.recursive_feedback(signature, law, np.empty(0))
    loads = np.random.default_rng(0).uniform(-0.5, 0.5, (70, 20, 1))
    x, previous = 0.2 * STARTS[:70, :2], np.zeros((70, 1))
    starts = signature.argument(x, previous=previous, **signature.window(loads, 0))
    goal = ca.Function("goal", [argument], [ca.fabs(argument[:2]) - 0.05])
    figures = ca.Function("figures", [argument, u], [ca.vertcat(argument[0] * argument[2], u - argument[5])])
    scenario = loop.scenario_at(signature, starts, STEPS, CALM, loads)
    scenario = replace(scenario, scoring=loop.Scoring(signature, goal, figures, grace=4))
    runs = loop.ClosedLoop(MODEL, feedback, scenario, seed=(0,)).run(70, Workers(workers=1))
    stepped = loop.Lockstep(PLANT, signature, starts, disturbance=CALM, seed=0, schedule=loads)

    inside, values = [np.abs(x).max(axis=1) <= 0.05], []
    for t in range(STEPS):
        load, u = loads[:, min(t, 19)], np.clip(x @ gain[:, :2].T + loads[:, min(t + 2, 19)], -2, 2)
        values.append(np.hstack([x[:, :1] * load, u - previous]))
        x, previous = PLANT.step(x, u, load), u
        inside.append(np.abs(x).max(axis=1) <= 0.05)
        stepped.advance(stepped.arguments @ gain.T)
    np.testing.assert_allclose(runs.states[:, -1], x, atol=1e-10)
    np.testing.assert_allclose(stepped.arguments[~runs.failed, :2], x[~runs.failed], atol=1e-10)
    expected = np.sum(values, axis=0), np.mean(values[4:], axis=0), np.max(values[4:], axis=0)
    np.testing.assert_allclose([runs.totals, runs.means, runs.worsts], expected, atol=1e-10)
    marks = ["".join("+" if mark else "-" for mark in run) for run in np.transpose(inside)]
    assert runs.away.tolist() == [max(map(len, run.split("+"))) for run in marks]
    assert runs.inside.tolist() == [len(run.split("-")[-1]) for run in marks]
    assert len(set(runs.away)) > 5


def test_a_slow_sensor_repeats_its_reading_and_one_of_the_input_reads_that_which_has_acted():
    outputs = {"angle": "angle", "rate": "rate", "strain": lambda x, u: x[0] + u[0]}
    model = gpc.UncertainPlant(PLANT.with_sensors(outputs=outputs, sample_every={"rate": 4}))
    scenario = loop.scenario_at(LQR.signature, starts := 0.3 * STARTS[:20], STEPS, CALM)
    runs = loop.ClosedLoop(model, LQR.feedback(), scenario, seed=(0,)).run(20, Workers(workers=1))
    np.testing.assert_array_equal(runs.readings[..., 1], runs.states[:, np.arange(STEPS + 1) // 4 * 4, 1])
    acted = np.hstack([starts[:, 3:], runs.inputs[..., 0]])
    np.testing.assert_allclose(runs.readings[..., 2], runs.states[..., 0] + acted, atol=1e-12)
