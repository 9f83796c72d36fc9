"""What a controller reads in a forecast, when not every state is measured."""

import control
import numpy as np
import pytest

import gpcontrol as gpc

A, B, GAIN = np.array([[1, 0.1], [0, 0.95]]), np.array([0.005, 0.1]), np.array([12.0, 4.0])


def cart(**sensors):
    limits = {"states": {"position": (-3, 3), "speed": (-6, 6)}, "inputs": {"force": (-3, 3)}}
    plant = gpc.Plant(lambda x, u: A @ x + B * u[0], dt=0.1, **limits, **sensors)
    return gpc.UncertainPlant(plant, noise_std=[0.001, 0.02], measurement_std=0.01)


def forecast(model, controller, **options):
    return gpc.forecast(model, controller, **{"x0": [1, -0.5], "steps": 30, "rollouts": 80, "workers": 1} | options)


class InPython:
    def start(self, rng):
        return lambda x: [float(-GAIN @ x)]


@pytest.mark.parametrize("controller", [lambda x: [-GAIN @ x], InPython()], ids=["compiled", "python"])
@pytest.mark.parametrize("delay", [0, 2])
def test_a_state_feedback_gets_a_kalman_filters_estimate(controller, delay):
    result = forecast(cart(outputs=["position"], delay=delay), controller, previous_input=[0.5])
    assert "observer's estimate of position, speed from the readings of position" in repr(result).replace("\n", " ")
    mean, covariance, sent = np.zeros(2), np.diag([3.0, 12.0]), [0.5] * delay
    for step, (y,) in enumerate(result.measurements[5, :-1]):
        gain = covariance[0] / (covariance[0, 0] + 0.01**2)
        ahead = mean = mean + gain * (y - mean[0])
        for u in sent[step:]:
            ahead = A @ ahead + B * u
        sent.append(np.clip(-GAIN @ ahead, -3, 3))
        mean = A @ mean + B * sent[step]
        covariance = A @ (covariance - np.outer(gain, covariance[0])) @ A.T + np.diag([0.001, 0.02]) ** 2
    assert min(sent) == -3
    np.testing.assert_allclose(result.inputs[5, :, 0], sent[:30], atol=1e-8)


def test_without_the_observer_a_function_gets_the_outputs():
    model = cart(outputs={"twice": lambda x: 2 * x[0]})
    for result in (
        forecast(model, lambda y: -0.5 * y, observer=False),
        forecast(model, control.ss([], [], [], [[-0.5]], 0.1)),
    ):
        np.testing.assert_allclose(result.inputs, -0.5 * result.measurements[:, :-1])
        assert "reads twice with no observer" in result.sensing
    with pytest.raises(gpc.Error, match="reads 'position', but the plant's outputs are"):
        forecast(model, gpc.LQR(model, Q=1, R=1), observer=False)


def test_measured_states_are_read_as_they_are_unless_an_observer_is_asked_for():
    model, law = cart(outputs=["speed", "position"], delay=1), lambda x: [-0.1 * GAIN @ x]
    plain, filtered = forecast(model, law), forecast(model, law, observer=True)
    np.testing.assert_allclose(plain.inputs[:, 1:, 0], -0.1 * plain.measurements[:, :-2, ::-1] @ GAIN, atol=1e-12)
    errors = [np.std(each.inputs[..., 0] + 0.1 * each.trajectories[:, :-1] @ GAIN) for each in (plain, filtered)]
    assert "predicts over that delay" in filtered.sensing
    assert errors[1] < errors[0]
    assert forecast(cart(), law).sensing == ""


def test_a_state_that_cannot_be_observed_is_refused():
    with pytest.raises(gpc.Error, match=r"\['position'\], which cannot be observed.*observer=False"):
        forecast(cart(outputs=["speed"]), lambda x: [-GAIN @ x])


@pytest.mark.parametrize(("sensors", "words"), [({"outputs": ["position"]}, "measure"), ({"delay": 1}, "delay of 1")])
def test_a_learning_controller_refuses_steps_that_it_cannot_see(sensors, words):
    with pytest.raises(gpc.Error, match=f"every state measured.*{words}"):
        gpc.LearningLQR(gpc.UncertainPlant(cart(**sensors).plant, offset_std=0.1), Q=1, R=1)
