"""Outputs that are functions of the state, and a delay, from logs to a saved model."""

import numpy as np
import pytest
from identification.rigs import LAG

import gpcontrol as gpc

QUICK = {"workers": 1, "rollouts": 300}


def swing(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] + 0.1 * (p[1] * u[0] - p[0] * np.sin(x[0]) - x[1])]


PLANT = gpc.Plant(
    swing,
    dt=0.1,
    states={"angle": (-1.4, 1.4), "rate": (-3, 3)},
    inputs={"torque": (-2, 2)},
    parameters={"stiffness": (1, 8), "gain": (0.3, 2)},
    outputs={"reach": lambda x: 2 * np.sin(x[0])},
    delay=2,
)


def run(seed, rows):
    """The inputs as they were sent, and the readings. Two inputs are under way when the log begins."""
    rng = np.random.default_rng(seed)
    sent, x, readings = np.repeat(rng.uniform(-2, 2, rows), 3)[: rows + 2], np.array([0.2, 0.0]), []
    for acting in sent[:rows]:
        readings.append(2 * np.sin(x[0]) + rng.normal(0, 0.005))
        x = swing(x, [acting], [4, 1.2]) + rng.normal(0, [0, 0.002])
    return {"reach": np.array(readings), "torque": sent[2:]}


@pytest.fixture(scope="module")
def model():
    logs = [gpc.read_log(run(seed, 120), PLANT, period=0.1) for seed in range(4)]
    return gpc.UncertainPlant(PLANT, unknown=["stiffness", "gain"]).fit(logs, **QUICK)


def test_a_log_holds_the_outputs():
    table = run(0, 20)
    log = gpc.read_log(table, PLANT, period=0.1)
    np.testing.assert_array_equal(log.outputs[:, 0], table["reach"])
    assert np.isnan(log.states).all()
    assert log.digest != gpc.read_log(table | {"reach": -table["reach"]}, PLANT, period=0.1).digest


def test_the_fit_and_its_backtest_see_through_the_sensor_and_the_delay(model):
    assert model.typical_parameters == pytest.approx({"stiffness": 4, "gain": 1.2}, rel=0.02)
    assert model.measurement_std == pytest.approx([0.005], rel=0.15)
    assert model.trust == "passed"
    assert model.backtest.fit_percent["reach"] > 80


def test_a_saved_model_goes_on_from_a_history_with_its_inputs_still_under_way(model, tmp_path):
    model.save(tmp_path / "model.gpc")
    loaded, table = gpc.load(tmp_path / "model.gpc"), run(9, 70)
    history = gpc.read_log({name: values[:50] for name, values in table.items()}, PLANT, period=0.1)
    tube = gpc.forecast(loaded, table["torque"][49:-1], history=history, **QUICK).tube(measured=True)
    assert (loaded.plant.delay, loaded.plant.outputs.names) == (2, ("reach",))
    assert tube.contains(table["reach"][49:, None])
    assert np.max(tube.upper - tube.lower) < 0.1


def test_unlogged_states_are_no_outputs_of_the_fitted_model():
    model = LAG.model.fit(LAG.logs(0, runs=2), backtest=False)
    assert (model.plant.outputs.names, model.plant.unmeasured) == (("temperature",), ("heat",))
