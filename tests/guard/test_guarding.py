"""A policy behind the guard, in forecasts."""

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.examples import guarded_learning

FEW = {"rollouts": 200, "risk": 0.2, "confidence": 0.8, "workers": 1}


class Pushing:
    """In Python, since it has a `start`."""

    def start(self, rng):
        return lambda x: {"force": 1.5 - x[1]}


def test_a_forecast_is_the_run_that_firmware_makes(exact, cart, moved):
    run, states = exact.start(), [np.zeros(2)]
    for _ in range(30):
        states.append(moved(states[-1], run.guard(states[-1], [1.5 - states[-1][1]])))
    for policy in (lambda x: 1.5 - x[1], Pushing()):
        result = gpc.forecast(gpc.UncertainPlant(cart.plant), exact.guarding(policy), x0=[0, 0], steps=30, **FEW)
        np.testing.assert_allclose(result.trajectories[0], states, atol=1e-5)
    assert states[-1][0] > 0.95


def test_a_policy_reads_the_estimate_in_c_and_in_python(noisy, noisy_model):
    compiled, interpreted = (
        gpc.forecast(noisy_model, noisy.guarding(policy), x0=[0, 0], steps=50, **FEW)
        for policy in (lambda x: 1.5 - x[1], Pushing())
    )
    np.testing.assert_allclose(compiled.trajectories, interpreted.trajectories, atol=1e-6)
    assert compiled.violation.probability == 0
    assert np.median(compiled.trajectories[:, -1, 0]) > 0.8


def test_a_policy_may_have_parameters_of_its_own_beside_a_preview(tracking):
    mpc, controller = tracking
    parameters = {"target": np.linspace(0, 0.5, 50), "wind": 0.1, "aim": 0.7}
    guarded = controller.guarding(lambda x, p: 3 * (p[2] - x))
    result = gpc.forecast(gpc.UncertainPlant(mpc.plant), guarded, x0=[0, 0], steps=40, parameters=parameters, **FEW)
    assert result.violation.probability == 0
    assert result.trajectories[0, -1].sum() == pytest.approx(1.2, abs=0.02)


def test_another_controller_and_a_table_of_inputs_can_be_guarded(exact, cart):
    model = gpc.UncertainPlant(cart.plant)
    alone, guarded = (gpc.forecast(model, c, x0=[0.3, 0], steps=20, **FEW) for c in (exact, exact.guarding(exact)))
    np.testing.assert_array_equal(alone.inputs, guarded.inputs)
    assert gpc.forecast(model, exact.guarding([2.0] * 30), x0=[0, 0], steps=30, **FEW).violation.probability == 0


def test_a_learner_that_is_overruled_learns_from_the_inputs_that_acted(moved):
    """The cart is as the model says, so there is nothing to learn. A deaf learner blames the plant for the guard."""
    learner = guarded_learning.learner
    deaf, hearing, x, u = learner.start(), learner.hearing_inputs().start(), np.array([0.7, 0.0]), np.zeros(1)
    fixed = learner.without_learning().start()
    for _ in range(20):
        answers = deaf(x), hearing(np.append(x, u)), fixed(x)
        u = -x[1:] + 0.01
        x = moved(x, u)
    assert answers[1] == pytest.approx(answers[2], abs=1e-6)
    assert abs(answers[0] - answers[2]) > 0.1


def test_the_example_learns_behind_the_guard():
    example = guarded_learning
    safe = gpc.distill(example.mpc, **example.options, risk=0.05, confidence=0.9, workers=1)
    alone, learning, fixed = (
        gpc.forecast(example.model, controller, x0=[-0.5, 0], steps=80, **FEW)
        for controller in (example.learner, *map(safe.guarding, (example.learner, example.learner.without_learning())))
    )
    assert alone.violation.probability > 0.9
    assert learning.violation.probability <= 0.01
    errors = [np.abs(result.trajectories[:, -1, 0] - 0.8).mean() for result in (learning, fixed)]
    assert errors[0] < 0.5 * errors[1]
