"""One long record: its backtest, later checks, and forecasts that go on from it or go beyond it."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from identification.rigs import AXIS, BLACK_BOX, EXACT_TANK, LAG, TANK
from scipy.signal import lfilter

import gpcontrol as gpc
from gpcontrol import report

QUICK = {"workers": 1, "rollouts": 300}


@pytest.fixture(scope="module")
def record():
    return EXACT_TANK.logs(0, runs=1, steps=400)[0]


@pytest.fixture(scope="module")
def model(record):
    return EXACT_TANK.model.fit(record, **QUICK)


def test_a_long_record_is_backtested_in_stretches(model):
    # The sensor's 0.02, and process noise of 0.005 through a lag of about 14 steps.
    assert model.backtest.rmse["level"] == pytest.approx(np.hypot(0.02, 0.005 * np.sqrt(7)), rel=0.2)
    assert (model.trust, len(model.backtest.replays)) == ("passed", 4)
    assert "held-out stretches" in model.verdict
    assert f"{model.backtest.fit_percent['level']:.1f}%" in str(model)


def test_a_stretch_cannot_shape_its_own_tube(record, model):
    states = record.states.copy()
    states[100:200] += 0.5
    changed = gpc.backtest(EXACT_TANK.model, replace(record, states=states), **QUICK).replays[1]
    np.testing.assert_array_equal(changed.upper, model.backtest.replays[1].upper)
    assert not changed.held


def test_later_checks_add_to_earlier_ones(model, tmp_path):
    first, second = EXACT_TANK.logs(1, runs=2)
    model.check(first, **QUICK).save(tmp_path / "model.gpc")
    checked = gpc.load(tmp_path / "model.gpc").check(second, **QUICK)
    assert (checked.trust, len(checked.backtest.replays)) == ("passed", 6)
    assert checked.backtest.calibration["level"].count == model.backtest.calibration["level"].count + 200
    with pytest.raises(gpc.Error, match="count twice"):
        checked.check(first)


def test_the_report_states_the_accuracy(model):
    files = report.backtest_files(model, "tank")
    assert json.loads(files["backtest.json"])["rmse"] == model.backtest.rmse
    assert f"{model.backtest.fit_percent['level']:.1f}%" in files["report.html"]


def test_a_forecast_beyond_the_logs_says_so_first(model):
    def opening(pump, x0, steps):
        return str(gpc.forecast(model, np.full(steps, pump), x0=[x0], **QUICK)).partition("Within the range")[0]

    high = model.posterior.visited[1, 0]
    assert opening(0.6, 1.2, 50).startswith("The backtest found no fault")
    assert opening(0.6, 3.9, 50).startswith("This forecast leaves the logged range: level reaches 3.9")
    assert float(re.search(r"is (\S+) beyond", opening(0.6, 3.9, 50))[1]) == pytest.approx(3.9 - high, abs=0.03)
    assert "the horizon is 900 steps, and the longest logged run has 400" in opening(0.6, 1.2, 900)


def test_so_does_one_under_other_inputs_or_conditions(record):
    gentle = replace(record, inputs=np.clip(record.inputs, 0.4, 0.7)).with_parameters(gain=0.3)
    model = gpc.UncertainPlant(EXACT_TANK.model.plant, unknown=["drain"]).fit(gentle, residual=False, backtest=False)
    result = gpc.forecast(model, np.full(2, 1.0), x0=[1.0], parameters={"gain": 0.2}, **QUICK)
    assert [clause.partition(",")[0] for clause in result.outside_logs] == ["pump reaches 1", "gain reaches 0.2"]


def test_a_history_starts_an_unlogged_state_where_it_is_with_an_honest_spread():
    model, scores = LAG.model.fit(LAG.logs(0, runs=4), backtest=False), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        power = LAG.inputs(rng, 41)[:, 0]
        (states,), (readings,) = LAG.simulate(rng, 1, 40, lambda t, y, power=power: power[t])
        log = gpc.read_log({"temperature": readings[:, 0], "power": power}, model.plant, period=1)
        starts = gpc.forecast(model, [0.0], history=log, **QUICK).trajectories[:, 0]
        scores.append((starts.mean(axis=0) - states[-1]) / starts.std(axis=0))
    sizes = np.sqrt(np.mean(np.square(scores), axis=0))
    assert np.all((sizes > 0.2) & (sizes < 1.3))
    assert starts[:, 0].std() < 0.01  # Better than one reading.


def test_a_history_shows_how_this_run_differs_from_others(tank_model):
    (log,) = TANK.logs(5, runs=1, steps=200)
    known, fresh = (
        gpc.forecast(tank_model, np.full(60, 0.6), **start, **QUICK).half_width
        for start in ({"history": log}, {"x0": log.states[-1]})
    )
    assert known < 0.6 * fresh


def test_the_first_stretch_is_not_held_to_the_start_of_the_second():
    model = AXIS.model.fit(AXIS.logs(0, runs=1, steps=1600), residual=False, steps=50, **QUICK)
    assert model.backtest.calibration["position"].size == pytest.approx(1, abs=0.2)


def test_a_log_too_short_to_backtest_warns_of_what_its_tube_may_miss():
    """This log never opens the pump fully, and its fit covers little there."""
    rig = BLACK_BOX.but(offset=[0.0])
    model = rig.model.fit(rig.logs(3, runs=1, steps=110))
    assert "only 110 steps in a row, so the tube may be far too narrow" in model.verdict
    assert str(gpc.forecast(model, np.full(20, 0.97), x0=[1.0], **QUICK)).startswith("This forecast leaves")


def test_inputs_within_the_logged_range_can_be_beyond_what_the_logs_excited(tmp_path):
    plant = gpc.Plant(None, dt=1, states={"y": (-5, 5)}, inputs={"a": (-1, 1), "b": (-1, 1)})
    rng = np.random.default_rng(0)

    def fitted(a, b):
        y = rng.normal(lfilter([0, 0.2], [1, -0.8], a + b), 0.01)
        log = gpc.read_log({"y": y, "a": a, "b": b}, plant, period=1)
        gpc.UncertainPlant(plant).fit(log, backtest=False, residual=False, lags=0).save(tmp_path / f"{a[9] + b[9]}.gpc")
        return gpc.load(tmp_path / f"{a[9] + b[9]}.gpc")

    def warns(model, a, b):
        result = gpc.forecast(model, 0.5 * np.column_stack([a, b])[:60], x0=[0], **QUICK)
        return "never excited" in str(result).partition("Within the range")[0]

    a, b, c, d = np.repeat(rng.uniform(-1, 1, (4, 60)), 5, axis=1)
    sine, other = np.sin(np.outer([0.2, 0.9], np.arange(300)))
    assert not warns(rich := fitted(a, b), c, d)
    assert not warns(rich, sine, other)
    assert warns(sines := fitted(sine, other), c, d)
    assert not warns(sines, sine, other)
    assert warns(together := fitted(a, a), c, d)
    assert not warns(together, c, c)


def test_one_wild_rollout_cannot_move_the_mean(model):
    result = gpc.forecast(model, np.full(20, 0.6), x0=[1.0], **QUICK)
    plain = result.trajectories.mean(axis=0)
    np.testing.assert_allclose(result.mean, plain, rtol=1e-12)
    result.runs.states[0] = 900
    assert np.abs(replace(result).mean - plain).max() < 0.002
