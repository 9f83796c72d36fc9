"""Outputs that are functions of the state, and a delay, from logs to a saved model."""

import numpy as np
import pytest
from identification.rigs import LAG
from scipy.signal import lfilter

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


def turning(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] + p[0] * u[0] - 0.2 * x[1] - p[1] * (x[0] - np.pi)]


@pytest.mark.parametrize("compass", ["heading", lambda x: np.arctan2(np.sin(x[0]), np.cos(x[0]))])
def test_a_compass_that_wraps_is_fitted_and_replayed(compass):
    plant = gpc.Plant(
        turning,
        dt=0.1,
        states={"heading": (np.pi - 1.5, np.pi + 1.5), "rate": (-2, 2)},
        inputs={"rudder": (-1, 1)},
        parameters={"gain": (0.05, 0.5), "pull": (0.05, 0.6)},
        outputs={"compass": compass},
        angles=["compass"],
    )

    def log(seed):
        rng = np.random.default_rng(seed)
        rudder, states = np.repeat(rng.uniform(-1, 1, 20), 6), [np.array([np.pi + 0.02 * (-1) ** seed, 0])]
        for u in rudder[:-1]:
            states.append(turning(states[-1], [u], [0.2, 0.3]) + rng.normal(0, [0, 0.002]))
        readings = np.angle(np.exp(1j * rng.normal(np.array(states)[:, 0], 0.005)))
        return gpc.read_log({"compass": readings, "rudder": rudder}, plant, period=0.1)

    model = gpc.UncertainPlant(plant, unknown=["gain", "pull"]).fit(map(log, range(4)), residual=False, **QUICK)
    assert model.typical_parameters == pytest.approx({"gain": 0.2, "pull": 0.3}, rel=0.02)
    assert model.plant.angles == ("compass",)
    assert model.trust == "passed"
    assert model.backtest.rmse["compass"] < 0.02


def test_an_output_that_reads_the_input_which_has_just_acted():
    plant = gpc.Plant(
        lambda x, u, p: [0.95 * x[0] + p[0] * u[0]],
        dt=1,
        states={"charge": (-2, 2)},
        inputs={"current": (-1, 1)},
        parameters={"rate": (0.01, 0.5)},
        outputs={"volts": lambda x, u: x[0] + 0.5 * u[0]},
        delay=1,
    )

    def log(seed):
        rng = np.random.default_rng(seed)
        sent = np.repeat(rng.uniform(-1, 1, 34), 3)
        volts = lfilter([0, 0, 0.1], [1, -0.95], sent) + lfilter([0, 0, 0.5], [1], sent)
        return gpc.read_log({"volts": rng.normal(volts, 0.004)[4:], "current": sent[4:]}, plant, period=1)

    model = gpc.UncertainPlant(plant, unknown=["rate"]).fit(map(log, range(5)), residual=False, **QUICK)
    assert model.typical_parameters["rate"] == pytest.approx(0.1, rel=0.01)
    assert model.measurement_std == pytest.approx([0.004], rel=0.1)
    assert (model.backtest.held, model.posterior.same_row) == (5, {})
    assert model.backtest.rmse["volts"] < 0.006


BOX = gpc.Plant(None, dt=1, states={"y": (-6, 6)}, inputs={"u": (-1, 1)})


def fed_through(hold):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, 400), hold)[:400]
    y = rng.normal(lfilter([0.5, -0.2], [1, -0.8], u), 0.03)
    return u, y, gpc.read_log({"y": y[:300], "u": u[:300]}, BOX, period=1)


@pytest.mark.parametrize("hold", [1, 3])
def test_feed_through_is_fitted_saved_and_forecast_in_its_own_row(hold, tmp_path):
    u, y, log = fed_through(hold)
    gpc.UncertainPlant(BOX).fit(log, residual=False, **QUICK).save(tmp_path / "box.gpc")
    model = gpc.load(tmp_path / "box.gpc")
    assert model.early == ("u",)
    assert "took for feed-through" in model.verdict
    assert model.backtest.rmse["y"] < 0.04
    result = gpc.forecast(model, u[299:, None], history=log, **QUICK)
    assert np.abs(result.mean[:-1, 0] - y[299:]).max() < 0.12


def test_feed_through_that_may_not_be_fitted_is_named():
    model = gpc.UncertainPlant(BOX).fit(fed_through(3)[2], backtest=False, residual=False, keep="readings")
    assert not model.early
    assert "y moves with u in the same row" in model.verdict


@pytest.mark.parametrize("moves", [0, 0.1])
def test_a_controllers_answer_is_not_taken_for_feed_through(moves):
    rng, x, rows = np.random.default_rng(0), 0.0, []
    for target in np.repeat(rng.uniform(-moves, moves, 8), 50):
        y = x + rng.normal(0, 0.05)
        rows.append([y, u := 1.5 * (target - y)])
        x = 0.9 * x + 0.2 * u + rng.normal(0, 0.02)
    log = gpc.read_log(np.array(rows), BOX, columns=["y", "u"], period=1)
    model = gpc.UncertainPlant(BOX).fit(log, backtest=False, residual=False)
    assert not model.early
    assert model.posterior.same_row == {"y": ["u"]}
