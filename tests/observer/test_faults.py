"""What the observer makes of sensors that fail, and that it raises no alarm on those that do not."""

import functools

import numpy as np
import pytest
from observers import converter, loops, observer_of, pendulum, regulated, upright

import gpcontrol as gpc

RUNS = 100
# The model, its law, the box of starts, and the steps of sensors whose rounding is as large as their stated noise.
PLANTS = {
    "pendulum": (pendulum, upright, [[-0.8, -1], [1.5, 1]], [0.0173]),
    "converter": (converter, regulated, [[0, 0], [0.5, 25]], [0.0346, 0.069]),
}


@functools.cache
def observer(name):
    return observer_of(PLANTS[name][0]())


def run(name, steps, *, truth=None, fault=None, load_steps=False):
    make, law, box, _ = PLANTS[name]
    truth, rng = truth or make(), np.random.default_rng(1)
    loads = [truth.plant.parameters.sample(rng, RUNS) for _ in range(1 + steps // 60)]
    x0 = rng.uniform(*box, (RUNS, 2))
    return loops(observer(name), truth, law, x0, steps, p=lambda t: loads[t // 60 * load_steps], fault=fault)


def added(size, start, stop):
    """A fault of the last sensor."""
    return lambda t, y: y + size * (start <= t < stop) * np.eye(y.shape[1])[-1]


def first(flags):
    return np.where(flags.any(axis=0), flags.argmax(axis=0), np.inf)


@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.parametrize("gain", [0.95, 1.05])
def test_a_model_that_is_off_and_steps_of_the_load_raise_no_alarm(name, gain):
    statuses = run(name, 300, truth=PLANTS[name][0](gain), load_steps=True).statuses
    assert np.mean(statuses[20:] >= 2) < 1e-3


@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.parametrize("kind", ["quantised", "finely quantised", "quantised and still", "exact", "noisier"])
def test_sensors_that_differ_from_what_was_stated_raise_no_alarm(name, kind):
    model, step = PLANTS[name][0](), np.array(PLANTS[name][3]) / (3 if "finely" in kind else 1)
    truth = model.replace(
        measurement_std=model.measurement_std * 3 * (kind == "noisier"),
        noise_std=model.noise_std * (kind not in ("quantised and still", "exact")),
    )
    rounded = (lambda t, y: (np.round(y / step + 0.3) - 0.3) * step) if "quantised" in kind else None
    assert np.mean(run(name, 300, truth=truth, fault=rounded).statuses[40:] >= 2) < 0.01


def test_a_step_of_the_load_is_followed_nearly_as_fast_as_by_a_filter_that_is_told_of_it():
    model, readings = pendulum(), []
    options = {"p": lambda t: [-0.5 + (t >= 60)], "fault": lambda t, y: readings.append(y[:, 0]) or y}
    runs = loops(observer("pendulum"), model, upright, np.zeros((RUNS, 2)), 100, **options)
    f, mean, covariance, told = np.array([[1, 0.1, 0], [0.1, 1, 0.1], [0, 0, 1]]), np.zeros((RUNS, 3)), np.eye(3), []
    for t, y in enumerate(readings):
        covariance[2, 2] += t == 60
        gain = covariance[0] / (covariance[0, 0] + 0.005**2)
        told.append(mean := mean + np.outer(y - mean[:, 0], gain))
        mean = mean @ f.T - upright(runs.arguments[t]) * [0, 0.1, 0]
        covariance = f @ (covariance - np.outer(gain, covariance[0])) @ f.T + np.diag([0, 0.005, 0.004]) ** 2
    ours, best = (np.median(first(np.array(each)[60:, :, 2] > 0.3)) for each in (runs.arguments, told))
    assert ours <= best + 5  # Three readings to leave the noise, and two to tell the step from an outlier.


@pytest.mark.parametrize(("name", "size"), [("pendulum", 0.06), ("pendulum", -1), ("converter", 0.4), ("converter", 6)])
def test_a_lone_outlier_is_skipped(name, size):
    sound, wild = run(name, 100), run(name, 100, fault=added(size, 50, 51))
    assert np.abs(wild.states - sound.states).max(axis=0).mean() < 0.005
    assert np.all(wild.statuses[51:] == 0) and (abs(size) < 1 or np.all(wild.statuses[50] == 2))


@pytest.mark.parametrize(("name", "size"), [("pendulum", 0.3), ("converter", -4)])
@pytest.mark.parametrize("length", [8, 100])
def test_a_sensor_that_stays_wrong_is_flagged_until_it_is_right_again(name, size, length):
    statuses = run(name, 200, fault=added(size, 50, 50 + length)).statuses
    assert np.all(statuses[50:52] == 2) and np.all(statuses[52 : 50 + length] == 5)
    assert np.mean(statuses[90 + length :] >= 2) < 0.02


def test_a_wrong_sensor_that_others_can_replace_does_not_move_the_plant():
    model = pendulum(outputs={"angle": "angle", "second": "angle"})
    runs = loops(
        observer_of(model), model, upright, np.zeros((20, 2)), 200, p=lambda t: [0.3], fault=added(0.5, 50, 200)
    )
    assert np.all(runs.statuses[52:] == 5) and np.abs(runs.states[40:, :, 0]).max() < 0.04


def test_two_sensors_that_drift_apart_are_flagged():
    model = pendulum(outputs={"angle": "angle", "second": "angle"})
    options = {"p": lambda t: [0.3], "fault": lambda t, y: y + np.array([0, 0.001 * t])}
    assert np.all(loops(observer_of(model), model, upright, np.zeros((20, 2)), 400, **options).statuses[300:] == 5)


@pytest.mark.parametrize(("name", "output"), [("pendulum", 0), ("converter", 0), ("converter", 1)])
@pytest.mark.parametrize("step", [1e-9, 0.07])
def test_a_frozen_sensor_is_flagged_within_eight_readings(name, output, step):
    held, step = {}, step * np.array(PLANTS[name][3])

    def frozen(t, y):
        y = np.round(y / step) * step
        if 60 <= t < 72:
            y[:, output] = held.setdefault("reading", y[:, output].copy())
        return y

    statuses = run(name, 130, fault=frozen).statuses
    assert np.mean(statuses[68:72] == 5) >= 0.95 and np.all(statuses[110:] < 2)


@pytest.mark.parametrize(("step", "at"), [(0.0173, 60), (1e-6, 6)])
def test_an_encoder_that_freezes_is_flagged_before_the_pendulum_falls(step, at):
    held = {}
    runs = run("pendulum", 200, fault=lambda t, y: held.setdefault(min(t, at), np.round(y / step) * step))
    lost, flagged = first(~pendulum().plant.states.contains(runs.states)), first(runs.statuses == 5)
    assert np.mean(np.isfinite(lost)) > 0.9 and np.mean(flagged < lost) >= 0.95


def test_a_blow_to_the_plant_is_followed_and_not_blamed_on_the_sensor():
    model = pendulum()
    options = {"p": lambda t: [15.0 * (t == 50)]}
    runs = loops(observer("pendulum"), model, upright, np.zeros((RUNS, 2)), 150, **options)
    assert np.all(runs.statuses[70:] < 2) and np.abs(runs.states[120:]).max() < 0.1


def test_a_wild_first_reading_is_soon_forgotten():
    limits = {"states": {"x": (-1, 1)}, "inputs": {"u": (-1, 1)}}
    model = gpc.UncertainPlant(gpc.Plant(lambda x, u: x + 0.1 * u, dt=1, **limits), measurement_std=0.002)
    runs = loops(observer_of(model), model, lambda a: -a, np.zeros((20, 1)), 30, fault=added(0.8, 0, 1))
    assert np.all(runs.statuses[1] >= 2) and not runs.statuses[5:].any()
    assert np.abs(runs.arguments - runs.states)[5:].max() < 0.01
