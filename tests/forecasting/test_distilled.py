"""Distilled controllers and MPCs go through a forecast, matched to the plant by name."""

import numpy as np
import pytest

import gpcontrol as gpc


def test_the_distilled_pendulum_is_forecast_with_the_bits_that_were_certified(pendulum, model, monkeypatch):
    mpc = gpc.RobustMPC(pendulum, horizon=20, Q=[10, 1], R=[1], tolerance=0.118)
    controller = gpc.distill(mpc, risk=0.05, confidence=0.9, seed=0, workers=1)
    solved, copied = (
        gpc.forecast(model, law, x0=[1.0, 0.0], steps=10, risk=0.3, rollouts=20, workers=1)
        for law in (mpc, lambda x: controller(x))
    )
    assert copied.trajectories == pytest.approx(solved.trajectories, abs=0.05)
    monkeypatch.setattr("gpcontrol.loop.ClosedLoop._run_in_python", None)
    result = gpc.forecast(
        model, controller, x0=[1.0, 0.0], steps=100, risk=0.05, confidence=0.95, rollouts=2000, seed=0
    )
    assert np.array_equal(result.inputs[5], controller(result.trajectories[5, :-1]))
    assert result.lower.shape == (101, 2)
    assert result.violation.count == 0
    assert np.abs(result.mean[-1]).max() < 0.02


def test_an_uncertified_controller_is_marked(pendulum, model):
    teacher = gpc.Teacher(lambda x: [np.sin(9 * x[0])], pendulum, tolerance=1e-4)
    with pytest.raises(gpc.CertificationError) as caught:
        gpc.distill(teacher, risk=0.1, confidence=0.5, max_points=5, workers=1)
    result = gpc.forecast(model, caught.value.controller, x0=[0, 0], steps=3, rollouts=80, workers=1)
    assert "NOT certified" in str(result)


def test_a_signature_is_matched_by_name_with_its_parameters_and_previous_inputs():
    inputs = {"left": (-1, 1), "right": (-2, 2)}
    designed_for = gpc.Plant(
        lambda x, u, p: 0.5 * x + 0.1 * u,
        dt=1,
        states={"a": (-1, 1), "b": (-1, 1)},
        inputs=inputs,
        parameters={"goal": (-0.1, 0.1)},
        rate_limits={"left": 0.05},
    )
    teacher = gpc.LQR(designed_for, Q=[30, 10], R=[1, 1], target={"a": "goal", "b": 0})
    distilled = gpc.distill(gpc.Teacher(teacher, designed_for), risk=0.1, confidence=0.5, max_points=20, workers=1)
    # The forecast's plant has one more state, another order, and no parameter.
    plant = gpc.Plant(
        lambda x, u: [0.5 * x[0] + 0.1 * u[0], 0.9 * x[1], 0.5 * x[2] + 0.1 * u[1]],
        dt=1,
        states={"b": (-1, 1), "hidden": (-1, 1), "a": (-1, 1)},
        inputs={"right": (-2, 2), "left": (-1, 1)},
        rate_limits={"left": 0.05},
    )
    goal, model = np.repeat([0.1, -0.1], 10), gpc.UncertainPlant(plant, noise_std=0.01)
    options = {"x0": [0.3, 0.5, -0.4], "steps": 20, "previous_input": [0, 0.7], "rollouts": 80, "workers": 1}
    for controller in (teacher, distilled):
        result = gpc.forecast(model, controller, parameters={"goal": goal}, **options)
        u = result.inputs[9, :, ::-1]
        arguments = np.column_stack([result.trajectories[9][:-1, [2, 0]], goal, np.vstack([[0.7, 0], u[:-1]])])
        assert u == pytest.approx(controller(arguments), abs=1e-12)
        assert result.violations["the rate limit of left"].count == 0
        with pytest.raises(gpc.Error, match="'goal' has no value"):
            gpc.forecast(model, controller, **options)
