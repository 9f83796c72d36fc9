import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from identification.rigs import BLACK_BOX, LAG

import gpcontrol as gpc
from gpcontrol import storage


def rollouts(model, x0):
    return gpc.forecast(model, np.full((15, 1), 0.5), x0=x0, rollouts=200, workers=1).trajectories


def test_models_come_back_the_same(tmp_path, tank_model):
    data = ([[1.0], [1.5]], [[0.5], [0.7]], [[1.1], [1.4]])
    unfitted = gpc.UncertainPlant(BLACK_BOX.model.plant, kernel=gpc.kernels.Matern(std=0.1), noise_std=0.01, data=data)
    without_gp = LAG.model.fit(LAG.logs(0, runs=2), residual=False, backtest=False)
    for model, x0 in ((tank_model, [1.0]), (unfitted, [1.0]), (without_gp, [0, 0.5])):
        (tmp_path / "model.gpc").unlink(missing_ok=True)
        model.save(tmp_path / "model.gpc")
        loaded = gpc.load(tmp_path / "model.gpc")
        assert (str(loaded), loaded.trust) == (str(model), model.trust)
        np.testing.assert_allclose(rollouts(loaded, x0), rollouts(model, x0), rtol=1e-9)


def test_a_loaded_model_is_fitted_again_from_where_it_first_started(tmp_path, tank_model, tank_logs):
    tank_model.save(tmp_path / "model.gpc")
    again = gpc.load(tmp_path / "model.gpc").fit(tank_logs, backtest=False)
    assert again.typical_parameters == pytest.approx(tank_model.typical_parameters, rel=1e-6)


def test_unbounded_tubes_and_missing_readings_are_saved(tmp_path, tank_model):
    replay = tank_model.backtest.replays[0]
    replay = replace(
        replay, readings=np.nan * replay.readings, lower=replay.lower - np.inf, upper=replay.upper + np.inf
    )
    tank_model.replace(backtest=replace(tank_model.backtest, replays=(replay,))).save(tmp_path / "model.gpc")
    (loaded,) = gpc.load(tmp_path / "model.gpc").backtest.replays
    for name in ("readings", "lower", "upper"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(replay, name))


def test_a_file_of_format_1_still_opens():
    """It holds the rig `LAG`, fitted to four runs."""
    model = gpc.load(Path(__file__).with_name("model-1.gpc"))
    assert model.trust == model.backtest.trust == "passed"
    assert model.typical_parameters == pytest.approx({"slow": 0.06, "fast": 0.3}, rel=0.1)
    coverage, width = LAG.coverage(model, 0)
    assert coverage > 0.9
    assert width < 0.3


@pytest.mark.parametrize(
    ("name", "x0", "expected"),
    [
        ("model-1", [0, 0.5], [0.2151084340, 0.3732631560, 0.2836935037]),
        ("model-2", [0], [0.3845706964, 0.4293141170, 0.4147345201]),
        ("model-2-slow-sensor", [50], [40.27879888, 141.2375792, 222.6028487]),
        ("model-3", [0], [0.6131742469, 1.092833292, 0.8063264545]),
    ],
)
def test_stored_models_forecast_as_their_release_did(name, x0, expected):
    """The figures are the last step of the tube and of the first rollout."""
    model = gpc.load(Path(__file__).with_name(f"{name}.gpc"))
    result = gpc.forecast(model, np.full((15, 1), 0.5), x0=x0, rollouts=200, workers=1)
    assert [result.lower[-1, 0], result.upper[-1, 0], result.trajectories[0, -1, 0]] == pytest.approx(
        expected, rel=1e-6
    )


def test_a_stored_model_gets_the_period_that_its_fit_found():
    assert gpc.load(Path(__file__).with_name("model-2-slow-sensor.gpc")).plant.sample_every.tolist() == [4]


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("model", "lags"), [["position", 10**10]]),
        (("fit", "origin", "lags"), [["force", 10**10]]),
        (("fit", "settings", "lags"), {"position": 10**10}),
        (("fit", "settings", "inducing"), 10**10),
        (("fit", "periods"), {"position": 10**10}),
        (("backtest", "runs"), -1),
    ],
)
def test_a_count_is_checked_before_it_sizes_anything(keys, value, tmp_path):
    content = part = json.loads(Path(__file__).with_name("model-2.gpc").read_text())["content"]
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    (tmp_path / "model.gpc").write_text(storage.document_text("model", 2, content))
    with pytest.raises(gpc.Error, match=r"the limit is|must be"):
        gpc.load(tmp_path / "model.gpc")


def test_damaged_files_are_refused(tmp_path, tank_model):
    path = tmp_path / "model.gpc"
    tank_model.save(path)
    text = path.read_text()
    content = json.loads(text)["content"]
    content["fit"]["mean"].pop()
    for damaged, message in [
        (text[:-200], "cut short"),
        (text.replace('"passed"', '"failed"'), "altered"),
        (text.replace('"version": 3', '"version": 4', 1), "newer format"),
        (storage.document_text("model", 1, content), "not a complete model"),
    ]:
        path.write_text(damaged)
        with pytest.raises(gpc.Error, match=message):
            gpc.load(path)
