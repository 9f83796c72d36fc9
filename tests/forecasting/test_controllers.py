"""Every kind of controller goes through a forecast, and a faulty one is named."""

import collections
import math
import random
import sys
import types

import control
import numpy as np
import pytest

import gpcontrol as gpc

SEEN = []
GAIN = np.array([[3.85, 2.96]])


def run(model, controller, **options):
    return gpc.forecast(model, controller, **({"x0": [1, 0], "steps": 12, "rollouts": 80, "workers": 1} | options))


class InPython:
    def __init__(self, function):
        self.function = function

    def start(self, rng):
        return self.function


def test_a_traceable_function_is_compiled_and_gives_what_python_gives(model, monkeypatch):
    def law(x):
        return np.tanh(GAIN @ x) * 9

    slow = run(model, InPython(law))
    monkeypatch.setattr("gpcontrol.loop.ClosedLoop._run_in_python", None)
    fast = run(model, law)
    assert fast.trajectories == pytest.approx(slow.trajectories, abs=1e-9)
    assert fast.inputs.max() == 5


def test_a_function_that_cannot_be_traced_runs_in_python(model):
    result = run(model, lambda x: 2.0 if x[0] > 0.9 else math.sin(x[1]))
    x = result.trajectories[:, :-1]
    assert result.inputs[..., 0] == pytest.approx(np.where(x[..., 0] > 0.9, 2, np.sin(x[..., 1])))


def remembers_in_a_global(x):
    SEEN.append(x)
    return [len(SEEN) / 10]


def remembers_in_a_closure():
    calls = 0

    def law(x):
        nonlocal calls
        calls += 1
        return [calls / 10]

    return law


class RemembersInAttributes:
    def __init__(self):
        self.history = []

    def __call__(self, x):
        self.history.append(x)
        return [len(self.history) / 10]


class RestartsItself(RemembersInAttributes):
    def start(self, rng):
        self.history = []
        return self


@pytest.mark.parametrize(
    "controller", [remembers_in_a_global, remembers_in_a_closure(), RemembersInAttributes(), RestartsItself()]
)
def test_nothing_learnt_in_one_rollout_reaches_another(model, controller):
    assert run(model, controller).inputs[..., 0] == pytest.approx(np.tile(np.arange(1, 13) / 10, (80, 1)))
    assert SEEN == []


class ReadsAGlobal:
    def __call__(self, x):
        return float(GAIN[0, 0])


def test_copying_a_controller_leaves_its_class_alone(model, monkeypatch):
    run(model, ReadsAGlobal())
    monkeypatch.setitem(globals(), "GAIN", np.ones((1, 2)))
    assert np.all(run(model, ReadsAGlobal()).inputs == 1)


def test_memory_that_shows_only_late_in_a_run_is_not_compiled_away(model):
    clock = collections.Counter()

    def law(x):
        clock["step"] += 1
        return GAIN @ x + (clock["step"] > 140)

    result = run(model, law, steps=150)
    added = result.inputs[:, :, 0] - result.trajectories[:, :-1] @ GAIN[0]
    assert added == pytest.approx(np.tile(np.arange(150) >= 140, (80, 1)).astype(float))


def test_memory_that_a_copy_shares_and_hidden_randomness_are_refused(model, monkeypatch):
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.calls = 0
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)

    def law(x):
        elsewhere.calls += 1
        return [elsewhere.calls / 1e4]

    for controller in (law, lambda x: GAIN @ x + np.random.normal()):  # noqa: NPY002
        with pytest.raises(gpc.Error, match=r"run again.*start\(rng\)"):
            run(model, controller)


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_inside_a_function_gives_other_numbers_in_each_rollout(model, kind):
    own = kind(0)
    inputs = run(model, lambda x: own.random()).inputs
    assert len(np.unique(inputs)) == inputs.size
    assert own.random() == kind(0).random()


def test_start_gets_a_generator_of_its_own_for_each_rollout(model):
    class Explorer:
        def start(self, rng):
            return lambda x: rng.uniform(-1, 1)

    inputs = run(model, Explorer()).inputs
    assert len(np.unique(inputs)) == inputs.size
    assert np.array_equal(inputs, run(model, Explorer()).inputs)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: [np.nan], "nan"),
        (lambda: [1, 2], r"\[1, 2\]"),
        (lambda: None, "None"),
    ],
)
def test_a_faulty_controller_is_reported_with_its_rollout_and_step(model, fault, words):
    class Faulty:
        calls = 0

        def start(self, rng):
            return self.step

        def step(self, x):
            self.calls += 1
            return fault() if self.calls == 3 * 12 + 6 else [0]

    with pytest.raises(gpc.Error, match=f"rollout 3 at step 5.*{words}"):
        run(model, Faulty())


def test_so_is_a_compiled_one(model):
    with pytest.raises(gpc.Error, match=r"rollout 0 at step 0.*nan"):
        run(model, lambda x: np.sqrt(x[1] + 3), x0=[0, -4])


def test_the_lqr_has_the_gain_of_python_control(pendulum, lqr):
    gain, _, _ = control.dlqr([[1, 0.1], [0.1, 1]], [[0], [-0.1]], np.diag([10, 1]), 1)
    assert lqr.gain == pytest.approx(gain)
    assert lqr([0.1, 0.2]) == pytest.approx(-gain @ [0.1, 0.2])
    assert lqr([[3, 3], [-1, -3]]).tolist() == [[5], [-5]]


def test_the_lqr_follows_a_target_to_the_equilibrium_of_the_nonlinear_plant(pendulum):
    controller = gpc.LQR(pendulum, Q=[10, 1], R=[1], target={"angle": "goal"})
    goal = np.repeat([0.9, -0.4], 80)
    result = run(gpc.UncertainPlant(pendulum), controller, steps=160, parameters={"goal": goal})
    assert result.mean[[80, 160], 0] == pytest.approx([0.9, -0.4], abs=1e-4)


def test_what_no_lqr_can_hold_is_refused(pendulum):
    with pytest.raises(gpc.Error, match="no equilibrium"):
        gpc.LQR(pendulum, Q=[1, 1], R=[1], target=[0, 1])
    adrift = gpc.Plant(lambda x, u: [2 * x[0]], dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    with pytest.raises(gpc.Error, match="No LQR stabilises"):
        gpc.LQR(adrift, Q=[1], R=[1])
    with pytest.raises(gpc.Error, match="UncertainPlant"):
        gpc.LearningLQR(pendulum, Q=[1, 1], R=[1])


@pytest.fixture(scope="module")
def learner(model):
    return gpc.LearningLQR(model, Q=[10, 1], R=[1], target={"angle": 0.3})


def test_the_learner_removes_the_offset_of_a_wrong_model(pendulum, learner):
    def final_angle(step):
        x = np.zeros(2)
        for _ in range(150):
            u = step(x)
            x = pendulum.step(x, u) + np.array([0, 0.03 + 0.01 * np.sin(x[0]) - 0.004 * u[0]])
        return x[0]

    assert abs(final_angle(learner.without_learning().start()) - 0.3) > 0.08
    assert abs(final_angle(learner.start()) - 0.3) < 0.002


def test_learning_lowers_the_cost_where_the_inputs_cannot_cancel_what_is_learnt():
    rng = np.random.default_rng(0)
    a, b = 0.95 * np.eye(3) + 0.03 * rng.standard_normal((3, 3)), 0.1 * rng.standard_normal((3, 1))
    states = {"wide": (-1, 10), "y": (-1, 1), "z": (-1, 1)}
    model = gpc.UncertainPlant(
        gpc.Plant(lambda x, u: a @ x + b @ u, dt=1, states=states, inputs={"u": (-1, 1)}), offset_std=0.002
    )
    learner = gpc.LearningLQR(model, Q=[10, 1, 0.1], R=[1])
    assert gpc.compare_learning(model, learner, x0=[0, 0, 0], steps=300, rollouts=80, workers=1).improved.count > 70


def test_the_compiled_learner_is_the_python_one(model, learner):
    result = run(model, learner)
    step = learner.start()
    assert [step(x) for x in result.trajectories[41, :-1]] == pytest.approx(result.inputs[41], abs=1e-9)


def test_the_learner_starts_from_the_model_s_data(pendulum, model):
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-0.5, 0.5, (60, 2)), rng.uniform(-1, 1, (60, 1))
    data = x, u, pendulum.step(x, u) + np.array([0, 0.03])
    informed = gpc.UncertainPlant(pendulum, kernel=model.kernels, noise_std=model.noise_std, data=data)
    learner = gpc.LearningLQR(informed, Q=[10, 1], R=[1], target={"angle": 0})
    assert learner.start()([0, 0]) == pytest.approx([0.3], abs=0.03)


def test_learning_on_and_off_meet_the_same_plants(model, learner):
    comparison = gpc.compare_learning(model, learner, x0=[0, 0], steps=60, rollouts=200, workers=1)
    on, off = comparison.learning.trajectories, comparison.fixed.trajectories
    assert np.array_equal(on[:, 1], off[:, 1])
    assert np.abs(on[:, -1, 0] - 0.3).mean() < 0.3 * np.abs(off[:, -1, 0] - 0.3).mean()
    x, u = off[7, :-1] - [0.3, 0], comparison.fixed.inputs[7] - np.sin(0.3)
    assert comparison.costs[7, 1] == pytest.approx(np.sum(x**2 * [10, 1]) + np.sum(u**2))
    assert comparison.improved.interval[0] > 0.5
    assert str(comparison).startswith(model.verdict)
    assert "<img" in comparison._repr_html_()


def test_two_controllers_that_take_other_paths_still_meet_one_function(blank):
    model = gpc.UncertainPlant(blank, kernel=gpc.kernels.SquaredExponential(on=[2, 3]))
    inputs = np.random.default_rng(0).uniform(-3, 3, (9, 2))
    both = gpc.compare_learning(model, inputs, fixed=inputs[::-1], x0=[0, 0], rollouts=80, workers=1)
    assert np.array_equal(both.learning.trajectories[:, 1:], both.fixed.trajectories[:, :0:-1])
    with pytest.raises(gpc.Error, match="fixed="):
        gpc.compare_learning(model, inputs, x0=[0, 0])
