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
    with pytest.raises(gpc.Error, match="'through' depends on"):
        gpc.interop.from_control(system, **limits, outputs=["through"])
