"""Models from inputs and outputs alone."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from identification.rigs import BLACK_BOX, LAG, SPRING
from scipy.signal import lfilter

import gpcontrol as gpc

PLANT = gpc.Plant(None, dt=1.0, states={"y": (-6, 6)}, inputs={"u": (-1, 1)})


def record(seed, wait=0, rows=400):
    """Of `y⁺ = 1.4 y - 0.6 y[-1] + 0.4 u`, whose input may first `wait` some steps."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, rows // 2), 2)
    y = lfilter([0] * (1 + wait) + [0.4], [1, -1.4, 0.6], u)
    return gpc.read_log({"y": rng.normal(y, 0.01), "u": u}, PLANT, period=1)


@pytest.fixture(scope="module")
def spring():
    return SPRING.model.fit(SPRING.logs(1, runs=1, steps=400), backtest=False, lags=1)


def test_given_lags_recover_a_difference_equation():
    model = gpc.UncertainPlant(PLANT).fit(record(0), lags={"y": 1}, residual=False, backtest=False)
    a, b = model.mean_plant.linearise([0, 0], [0])
    assert model.plant.states.names == ("y", "y[-1]")
    np.testing.assert_allclose(np.hstack([a, b]), [[1.4, -0.6, 0.4], [1, 0, 0]], atol=0.01)


def test_lags_are_chosen_where_they_help_and_only_there():
    late = gpc.UncertainPlant(PLANT).fit(record(0, wait=4), residual=False, backtest=False)
    assert late.lags["y"] >= 1
    assert late.lags["u"] >= 4
    assert late.check(record(1, wait=4), workers=1, rollouts=100).backtest.rmse["y"] < 0.02
    tank = BLACK_BOX.but(offset=[0.0])
    assert tank.model.fit(tank.logs(0, runs=1, steps=300), backtest=False).lags == {}


def test_a_lightly_damped_plant_gets_all_the_lags_that_it_needs():
    """Three modes, of which the first few past values explain nearly nothing."""
    rng = np.random.default_rng(0)
    u = lfilter([0.1], [1, -0.7], rng.standard_normal(900))
    modes = [(1, 0.985 * np.exp(0.8j)), (-0.8, 0.98 * np.exp(1.5j)), (0.5, 0.97 * np.exp(2.2j))]
    y = sum(gain * lfilter([0, 1, -1], np.poly([pole, pole.conjugate()]), u) for gain, pole in modes)
    log = gpc.read_log({"y": rng.normal(y, 0.005)[:500], "u": u[:500]}, PLANT, period=1)
    model = gpc.UncertainPlant(PLANT).fit(log, backtest=False)
    result = gpc.forecast(model, u[499:-1], history=log, rollouts=100, workers=1, sampler="features")
    assert model.lags["y"] >= 5
    assert np.std(result.mean[1:, 0] - y[500:]) < 0.005


def test_each_input_gets_its_own_dead_time():
    rng = np.random.default_rng(0)
    plant = gpc.Plant(None, dt=1, states={"y": (-6, 6)}, inputs={"near": (-1, 1), "far": (-1, 1)})
    near, far = np.repeat(rng.uniform(-1, 1, (2, 200)), 3, axis=1)
    y = lfilter([0, 0.3], [1, -0.8], near) + lfilter([0] * 18 + [0.4], [1, -0.8], far)
    log = gpc.read_log({"y": rng.normal(y, 0.02), "near": near, "far": far}, plant, period=1)
    assert gpc.UncertainPlant(plant).fit(log, residual=False, backtest=False).lags == {"far": 17}


def test_a_history_goes_on_from_where_a_record_has_drifted_to(tmp_path):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, 200), 3)
    y = lfilter([0, 0.4], [1, -0.6], u + rng.normal(0, 0.03, 600)) + np.linspace(0.06, -0.06, 600)
    log = gpc.read_log({"y": rng.normal(y, 0.01), "u": u}, PLANT, period=1)
    gpc.UncertainPlant(PLANT).fit(log, backtest=False).save(tmp_path / "model.gpc")
    model = gpc.load(tmp_path / "model.gpc")
    result = gpc.forecast(model, np.zeros(60), history=log, rollouts=200, workers=1)
    assert model.lags == {}
    assert -0.07 < result.mean[30:, 0].mean() < -0.02  # The record's mean offset is 0, and its last is -0.06.


def test_a_forecast_shows_the_users_own_signals(spring):
    """The law multiplies by a row of one gain, and its parameter comes first, as on the plant that the user wrote."""
    true = gpc.Plant(lambda x, u: 0.7 * x + 0.3 * u, dt=1, states={"position": (-4, 4)}, inputs={"force": (-1, 1)})
    options = {"x0": [0.0], "steps": 40, "parameters": {"goal": 0.4}, "workers": 1, "rollouts": 300}
    result = gpc.forecast(spring, lambda x, p: p[0] - np.array([[0.3]]) @ (x - p[0]), true_plant=true, **options)
    truth = SPRING.simulate(np.random.default_rng(0), 200, 40, lambda t, y: 0.4 - 0.3 * (y[0] - 0.4))[0]
    assert result.trajectories.shape == (300, 41, 1)
    assert result.contains(truth[:, :, :1]).mean() > 0.85
    assert "[-1]" not in str(result)


def test_an_mpc_designed_on_the_model_steers_the_true_rig(spring):
    plant = spring.mean_plant
    mpc = gpc.MPC(plant, horizon=10, Q=[1, 0, 0], R=[0.01], equilibrium={"position": 0.6})
    x, past = np.zeros(2), np.zeros(2)
    for _ in range(30):
        (u,) = mpc.solve([x[0], *past]).inputs[0]
        x, past = np.array(SPRING.step(x, u, 1)), [x[0], u]
    assert x[0] == pytest.approx(0.6, abs=0.02)


def test_a_model_with_lags_is_saved_whole_and_takes_logs_read_for_either_plant(spring, tmp_path):
    spring.save(tmp_path / "model.gpc")
    loaded = gpc.load(tmp_path / "model.gpc")
    (log,) = SPRING.logs(2, runs=1, steps=30)
    again = gpc.read_log(
        {"position": log.states[:, 0], "force": np.nan_to_num(log.inputs[:, 0])}, loaded.plant, period=1
    )
    first, second = (
        gpc.forecast(model, np.zeros(10), history=history, rollouts=100, workers=1).trajectories
        for model, history in ((spring, log), (loaded, again))
    )
    np.testing.assert_allclose(first, second, atol=1e-8)
    assert (loaded.lags, loaded.origin.plant.states.names) == (spring.lags, ("position",))


@pytest.mark.parametrize(
    ("lags", "message"), [({"heat": 1}, "logged states and the inputs"), (-1, "at least 0"), (40, "the limit is 30")]
)
def test_bad_lags_are_refused(lags, message):
    with pytest.raises(gpc.Error, match=message):
        LAG.model.fit(LAG.logs(0, runs=1), lags=lags)


def test_a_needless_lag_that_makes_the_fit_run_away_is_dropped(monkeypatch):
    """The regressions give this rig one past value too many, and the fit puts its pole at 1.4."""
    monkeypatch.syspath_prepend(benchmarks := Path(__file__).parents[2] / "benchmarks")
    rigs = runpy.run_path(str(benchmarks / "random_rigs.py"))
    result = rigs["trial"](1_000_051, *rigs["fitted"](1_000_051))
    assert result.coverage > 0.95
    assert result.error < 1.2
