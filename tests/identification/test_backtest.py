import json
from dataclasses import replace

import numpy as np
import pytest
import typer
from identification.rigs import SLOSHING, TANK
from typer.testing import CliRunner

import gpcontrol as gpc
from gpcontrol.cli._backtest import backtest as command
from gpcontrol.examples import heater
from gpcontrol.model import Backtest, Calibration, Replay

QUICK = {"workers": 1, "rollouts": 300}


def test_a_right_model_passes_without_overstating(tank_model):
    found = tank_model.backtest.calibration["level"]
    assert (tank_model.trust, tank_model.backtest.held) == ("passed", 5)
    assert "cannot confirm that risk" in tank_model.verdict
    assert "below 0.46" in tank_model.verdict  # 1 - 0.05^(1/5), rounded up.
    assert found.size == pytest.approx(1, abs=0.1)
    assert found.covered == pytest.approx(0.95, abs=0.03)


def test_right_models_are_seldom_failed():
    trust = [TANK.model.fit(TANK.logs(seed, runs=4), **QUICK).trust for seed in range(1, 7)]
    assert trust.count("failed") <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_hidden_state_fails_and_every_forecast_says_so(seed):
    model = SLOSHING.model.fit(SLOSHING.logs(seed, runs=4, steps=150), **QUICK)
    assert model.trust == "failed"
    assert "follow their own past" in model.verdict
    assert "FAILED" in str(gpc.forecast(model, np.full((5, 1), 0.5), x0=[1.0], workers=1))[:100]


def test_a_held_out_run_cannot_shape_its_own_tube(tank_logs, tank_model):
    """Not through the data, nor through hyperparameters that a fit to all runs has left in the model."""
    states = tank_logs[0].states.copy()
    states[:, 0] += np.linspace(0, 1.5, len(states))
    result = gpc.backtest(tank_model, [replace(tank_logs[0], states=states), *tank_logs[1:]], workers=1)
    np.testing.assert_array_equal(result.replays[0].upper, tank_model.backtest.replays[0].upper)
    assert not result.replays[0].held


def test_workers_do_not_change_the_result(tank_logs, tank_model):
    result = gpc.backtest(TANK.model, tank_logs, workers=2)
    assert result.calibration == tank_model.backtest.calibration
    assert result.half_width == tank_model.backtest.half_width


def test_a_fit_beside_its_backtest_is_the_fit_before_it(tank_logs, tank_model):
    model = TANK.model.fit(tank_logs, workers=2)
    np.testing.assert_array_equal(model.posterior.mean, tank_model.posterior.mean)
    assert (model.verdict, model.backtest.calibration) == (tank_model.verdict, tank_model.backtest.calibration)


def test_new_runs_check_a_model_as_it_is_and_a_failure_sticks(tank_logs, tank_model):
    worn = TANK.but(step=lambda x, u, gain: TANK.step(x, u, 0.6 * gain))
    failed = tank_model.check(worn.logs(1, runs=3), **QUICK)
    assert (failed.trust, failed.backtest.held, len(failed.backtest.replays)) == ("failed", 5, 8)
    assert failed.posterior is tank_model.posterior
    again = failed.check(TANK.logs(2, runs=3), **QUICK)
    assert (again.trust, again.backtest.trust) == ("failed", "failed")
    with pytest.raises(gpc.Error, match="was fitted to run 0"):
        tank_model.check(tank_logs)


def test_one_run_is_never_called_checked(tank_logs):
    assert TANK.model.fit(tank_logs[:1]).trust == "unchecked"
    with pytest.raises(gpc.Error, match="at least two logs"):
        gpc.backtest(TANK.model, tank_logs[:1])


def test_the_verdict_says_what_was_not_replayed():
    model = TANK.model.fit(TANK.logs(0, runs=24, steps=20), steps=10, residual=False, **QUICK)
    assert "other 4 runs were not replayed" in model.verdict
    assert "200 of those runs' 400 steps" in model.verdict
    assert "shorter than 10 steps" in gpc.backtest(model, TANK.logs(1, runs=3), steps=3, **QUICK).doubts[0]


@pytest.mark.parametrize(
    ("held", "left", "width", "trust"),
    [
        (8, 0, 1, "passed"),
        (7, 1, 1, "passed"),
        (6, 2, 1, "inconclusive"),
        (5, 3, 1, "failed"),
        (1, 3, 1, "failed"),
        (2, 0, 1, "inconclusive"),
        (8, 0, 20, "inconclusive"),
        (8, 0, np.inf, "inconclusive"),
    ],
)
def test_what_the_counts_allow(held, left, width, trust):
    assert judged([0] * held + [2] * left, width).trust == trust


def judged(errors, width, *, swing=5, size=1.0, correlation=0.0):
    """A backtest whose replays miss a wave of this `swing` by constant `errors`."""
    time = np.arange(21)
    wave = swing * np.sin(time)[:, None]
    replays = [Replay("run", time, wave + e, wave, wave - width, wave + width, np.zeros((20, 1)), 20) for e in errors]
    calibration = {"x": Calibration(1000, size, 0.95, correlation, 0.0)}
    return Backtest(("x",), np.array([10]), 0.05, tuple(replays), calibration, len(replays))


def test_correlated_errors_fail_a_model_only_if_it_is_also_inaccurate():
    accurate, useless = (judged([0.3, -0.3] * 2, 1, swing=swing, correlation=0.4) for swing in (5, 0.1))
    assert accurate.rmse == {"x": pytest.approx(0.3)}
    assert accurate.fit_percent["x"] == pytest.approx(100 * (1 - 0.3 / np.hypot(0.3, 5 / np.sqrt(2))), abs=0.3)
    assert (accurate.trust, useless.trust) == ("passed", "failed")
    assert "accurate, with correlated errors" in accurate.verdict
    assert "useless" in useless.verdict
    assert "useless" not in accurate.verdict


def test_errors_of_no_size_are_not_held_against_a_model():
    assert judged([0.9, -0.9] * 2, 1, swing=2, size=1e-9, correlation=1.0).trust == "passed"


def test_the_heater_rig(shared):
    logs = [heater.read(path) for path in sorted((shared / "data" / "tclab").glob("*.csv"))]
    result = gpc.backtest(heater.model, logs, workers=1)
    assert len(result.replays) == 8
    assert result.held == 8
    assert result.half_width["T1"] <= 5
    assert result.trust == "passed"


@pytest.mark.parametrize(("rig", "status", "trust"), [(TANK, 0, "passed"), (SLOSHING, 1, "failed")])
def test_the_command(tmp_path, rig, status, trust):
    problem = tmp_path / "tank.py"
    problem.write_text("from identification.rigs import TANK\nmodel = TANK.model\nfit_options = {'rollouts': 300}\n")
    files = [tmp_path / f"a&b {run}.csv" for run in range(4)]
    for path, log in zip(files, rig.logs(0, runs=4, steps=150), strict=True):
        np.savetxt(path, np.column_stack([log.time, log.states, log.inputs]), delimiter=",", header="t,level,pump")
    app = typer.Typer()
    app.command()(command)
    done = CliRunner().invoke(app, [*map(str, [problem, *files, "-o", tmp_path]), "--workers", "1"])
    assert done.exit_code == status, done.exception
    assert json.loads((tmp_path / "backtest.json").read_text())["trust"] == trust
    assert gpc.load(tmp_path / "model.gpc").trust == trust
    assert "a&amp;b 0.csv" in (tmp_path / "report.html").read_text()
