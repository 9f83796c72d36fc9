"""A plant's outputs and delay."""

import control
import numpy as np
import pytest

import gpcontrol as gpc

LIMITS = {
    "dt": 0.1,
    "states": {"angle": (-2, 2), "rate": (-3, 3)},
    "inputs": {"torque": (1, 5)},
    "parameters": {"load": (-1, 1)},
}
SENSORS = {"outputs": {"height": lambda x: np.cos(x[0]), "tacho": "rate"}, "delay": 2}


def swing(x, u, p):
    return [x[1], p[0] - u[0] - np.sin(x[0])]


@pytest.mark.parametrize("build", [gpc.Plant, gpc.Plant.from_ode])
@pytest.mark.parametrize(
    "copy", [lambda p: p, lambda p: p.fix({"load": 0}), lambda p: gpc.Plant.from_json(p.to_json())]
)
def test_sensors_survive_every_way_of_making_a_plant(build, copy):
    plant = copy(build(swing, **LIMITS, **SENSORS))
    assert (plant.delay, plant.output_states, plant.unmeasured) == (2, (None, 1), ("angle",))
    np.testing.assert_allclose(plant.measure([[0, 1], [1, 2]]), [[1, 1], [np.cos(1), 2]])
    np.testing.assert_allclose([plant.outputs.low, plant.outputs.high], [[np.cos(2), -3], [1, 3]], atol=1e-4)
    assert plant.idle_input == [1]


def test_only_real_sensors_change_the_fingerprint():
    plain = gpc.Plant(swing, **LIMITS)
    assert "sensors" not in plain.to_json()
    assert gpc.Plant(swing, **LIMITS, outputs=["angle", "rate"]).fingerprint == plain.fingerprint
    others = [plain.with_sensors(**kind) for kind in ({"delay": 1}, {"outputs": ["angle"]}, {"outputs": ["rate"]})]
    assert len({plant.fingerprint for plant in (plain, *others)}) == 4
    assert others[0].with_sensors().fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["height"]}, "'height', but the states are"),
        ({"outputs": []}, "at least one"),
        ({"outputs": ["rate", "rate"]}, "twice"),
        ({"outputs": {"rate": "angle"}}, "name of another signal"),
        ({"outputs": {"torque": "angle"}}, "name of another signal"),
        ({"outputs": {"y": lambda x: x}}, "must return 1 value"),
        ({"outputs": {"y": lambda x: 2.0}}, "measures nothing"),
        ({"outputs": {"y": 3}}, "must be a function"),
        ({"outputs": {"y": lambda x, u, p: p[0]}}, "takes 3 arguments"),
        ({"angles": ["torque"]}, "'torque', but the outputs are"),
        ({"sample_every": {"gps": 2}}, "'gps', but the outputs are"),
        ({"sample_every": {"rate": 0.5}}, "in steps, must be a whole number"),
        ({"sample_every": 8}, "must map output names"),
        ({"delay": 0.1}, "whole number"),
        ({"delay": -1}, "at least 0"),
        ({"delay": 1000}, "limit is 50"),
    ],
)
def test_bad_sensors_are_refused(options, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.Plant(swing, **LIMITS, **options)


def test_sensor_noise_goes_by_output():
    plant = gpc.Plant(swing, **LIMITS, outputs=["rate"])
    assert gpc.UncertainPlant(plant, measurement_std=0.1).measurement_std.tolist() == [0.1]
    with pytest.raises(gpc.Error, match="rate"):
        gpc.UncertainPlant(plant, measurement_std={"angle": 0.1})


def test_a_python_control_system_lends_the_outputs_that_are_named():
    system = control.ss([[0, 1], [-1, 0]], [[0], [1]], [[2, 1], [0, 0]], [[0], [1]], outputs=["mix", "through"])
    limits = {name: LIMITS[name] for name in ("dt", "states", "inputs")}
    plant = gpc.interop.from_control(system, **limits, outputs=["mix", "rate"], delay=1)
    assert (plant.measure([1, 3]).tolist(), plant.delay) == ([5, 3], 1)
    assert gpc.interop.from_control(system, **limits, outputs=["through"]).measure([1, 3], [0.5]) == [0.5]


REAL = {
    "outputs": {"compass": lambda x: np.arctan2(np.sin(2 * x[0]), np.cos(2 * x[0])), "volts": lambda x, u: x[1] + u[0]},
    "angles": ["compass"],
    "sample_every": {"volts": 8},
}


@pytest.mark.parametrize("build", [gpc.Plant, gpc.Plant.from_ode])
@pytest.mark.parametrize(
    "copy",
    [
        lambda p: p.fix({"load": 0}),
        lambda p: gpc.Plant.from_json(p.to_json()),
        lambda p: p.with_sensors().with_sensors(**REAL),
        lambda p: p.with_sensors().with_sensors_of(p),
    ],
)
def test_angles_periods_and_feedthrough_survive_too(build, copy):
    plant = copy(build(swing, **LIMITS, **REAL))
    assert (plant.angles, plant.sample_every.tolist(), plant.feedthrough) == (("compass",), [1, 8], ("volts",))
    np.testing.assert_allclose(plant.measure([2, 1], [3]), [4 - 2 * np.pi, 4])
    np.testing.assert_allclose(plant.outputs.limits["volts"], (-2, 8), atol=0.02)
    with pytest.raises(gpc.Error, match=r"'volts' depends on the input.*measure\(x, u\)"):
        plant.measure([2, 1])


def test_a_slow_or_wrapping_state_is_not_ideal():
    plain = gpc.Plant(swing, **LIMITS)
    others = [plain.with_sensors(angles=["angle"]), plain.sampled_every({"rate": 2}), plain.sampled_every({"rate": 3})]
    assert not any(plant.is_ideal for plant in others)
    assert len({plant.fingerprint for plant in (plain, *others)}) == 4
    assert others[1].sampled_every({"rate": 1}).fingerprint == plain.fingerprint


def test_a_plant_without_the_newer_kinds_of_sensor_keeps_its_released_fingerprint():
    assert (
        gpc.Plant(swing, **LIMITS, **SENSORS).fingerprint
        == "f28f0dabb4aefac1a6a5d7b1d12a2cef809c5ed04d15771b07a33b78cc073463"
    )


@pytest.mark.parametrize(
    ("output", "angles", "words"),
    [
        (lambda x: np.arctan2(x[0], x[1]), [], r"'y' wraps.*Declare it with angles=\['y'\]"),
        (lambda x: np.arctan2(np.sin(x[0] + 1.15), np.cos(x[0] + 1.15)), [], "'y' wraps.*angle = 1.99"),
        (lambda x: np.floor(np.mod(x[0], 2 * np.pi) * 512 / np.pi) * np.pi / 512, [], "'y' wraps"),
        (lambda x: np.mod(x[0] * 180 / np.pi, 360), [], "jumps by 360.*radians"),
        (lambda x: np.mod(x[0] * 180 / np.pi, 360), ["y"], "jumps by 360.*radians"),
    ],
)
def test_a_wrap_must_be_declared_in_radians(output, angles, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.Plant(swing, **LIMITS, outputs={"y": output}, angles=angles)


@pytest.mark.parametrize(
    "output",
    [
        lambda x: np.sign(x[0]),
        lambda x: np.round(x[0]),
        lambda x: np.pi * np.tanh(1e4 * x[0]),
        lambda x: np.sin(9 * x[0]),
    ],
)
def test_a_switch_a_counter_or_a_steep_sensor_is_no_wrap(output):
    assert gpc.Plant(swing, **LIMITS, outputs={"y": output}).angles == ()


@pytest.mark.parametrize("name", ["previous torque", "load[+2]"])
def test_a_name_that_a_controller_generates_is_refused(name):
    with pytest.raises(gpc.Error, match="Use another"):
        gpc.Plant(swing, **LIMITS | {"states": {"angle": (-2, 2), name: (-3, 3)}})
