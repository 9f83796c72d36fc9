"""`gpcontrol forecast`, its files and the pictures."""

import csv
import json

import numpy as np
import pytest
import typer
from matplotlib import pyplot
from typer.testing import CliRunner

import gpcontrol as gpc
from gpcontrol.cli._forecast import forecast
from gpcontrol.examples import cartpole

NAMES = ["θ", "=1+1", "<b>", '$a,"b$']
PROBLEM = f"""
import gpcontrol as gpc
states = dict.fromkeys({NAMES!r}, (-1, 1))
plant = gpc.Plant(lambda x, u: GROWTH * x + u[0], dt=0.5, states=states, inputs={{"a*/b": (-1, 1)}})
model = gpc.UncertainPlant(plant, noise_std=0.01)
true_plant = plant
controller = lambda x: -0.1 * x[0]
x0, steps = [0.9, 0, 0, 0], 6
options = {{"rollouts": 300, "seed": 4}}
"""


def command(*arguments):
    app = typer.Typer()
    app.command()(forecast)
    return CliRunner().invoke(app, [*map(str, arguments), "--workers", "1"])


def solve(folder, growth=0.5, extra="", flags=()):
    (folder / "problem.py").write_text(f"GROWTH = {growth}\n{PROBLEM}{extra}", encoding="utf-8")
    outcome = command(folder / "problem.py", "-o", folder, *flags)
    summary = json.loads((folder / "forecast.json").read_text(encoding="utf-8"))
    return outcome, summary, (folder / "report.html").read_text(encoding="utf-8")


def test_the_files_hold_the_forecast_and_names_stay_text(tmp_path):
    outcome, summary, report = solve(tmp_path, flags=["--rollouts", 200])
    assert outcome.exit_code == 0
    assert (summary["rollouts"], summary["seed"], list(summary["mean_half_width"])) == (200, 4, NAMES)
    assert summary["true_plant"]["inside"]["probability"] > 0.9
    assert next(iter(summary)) == "verdict"
    assert outcome.stdout.startswith("This model has never been checked against data")
    assert report.index("never been checked") < report.index("<h2>")
    assert "<b>" not in report
    assert "&lt;b&gt;" in report
    assert "://" not in report
    with (tmp_path / "region.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert all(heading[0].isalpha() for heading in rows[0])
    widths = [float(row[f"upper_{NAMES[3]}"]) - float(row[f"lower_{NAMES[3]}"]) for row in rows]
    assert np.mean(widths) / 2 == pytest.approx(summary["mean_half_width"][NAMES[3]])
    assert [float(rows[1][heading]) for heading in ("time", "mean_θ")] == pytest.approx([0.5, 0.36], abs=0.005)


def test_a_failed_backtest_heads_every_output(tmp_path):
    outcome, summary, report = solve(tmp_path, extra='model = model.replace(trust="failed", verdict="It failed.")')
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith("It failed.")
    assert (summary["trust"], summary["verdict"]) == ("failed", "It failed.")
    assert '<div class="banner bad"><p>It failed.' in report


def test_a_loop_that_diverges_is_written_up_as_such(tmp_path):
    outcome, summary, report = solve(tmp_path, growth=50)
    assert outcome.exit_code == 1
    assert (summary["bounded"], summary["divergence"]["count"]) == (False, 300)
    assert "diverges too often" in report


def test_a_refusal_leaves_earlier_output_alone(tmp_path):
    _, before, _ = solve(tmp_path)
    outcome, after, _ = solve(tmp_path, flags=["--rollouts", 18])
    assert isinstance(outcome.exception, gpc.Error)
    assert after == before


def test_the_cart_pole_study_with_fewer_rollouts(tmp_path):
    assert command("cartpole", "-o", tmp_path, "--rollouts", 100).exit_code == 0
    summary = json.loads((tmp_path / "forecast.json").read_text(encoding="utf-8"))
    assert summary["true_plant"]["median_final_state"]["position"] == pytest.approx(0.3, abs=0.01)
    assert summary["true_plant"]["inside"]["probability"] >= 0.95
    assert summary["chebyshev_per_step"]["risk"] == pytest.approx(0.08, abs=1e-4)
    assert "at least 0.92" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_tube_is_far_narrower_than_the_chebyshev_regions():
    learner = gpc.LearningLQR(cartpole.model, Q=[1, 0.1, 0.1, 0.1], R=[0.1], target=[0.3, 0, 0, 0])
    result = gpc.forecast(cartpole.model, learner, x0=cartpole.x0, steps=100, rollouts=16000, workers=1)
    corrected, published = result.ellipsoid(), result.ellipsoid(whole=False, radius=10, rollouts=100)
    assert corrected.risk == pytest.approx(0.05)
    # Over seeds the ratios are about 36, 30, 36 and 31, each give or take a half.
    assert np.all(corrected.half_width.mean(axis=0) >= [33, 28, 33, 28] * result.half_width)
    assert np.all(published.half_width.mean(axis=0) >= result.half_width)


def test_a_result_plots_and_shows_in_a_notebook(model, lqr):
    result = gpc.forecast(model, lqr, x0=[1, 0], steps=10, rollouts=80, workers=1)
    figure = result.plot()
    assert [axes.get_ylabel().split("\n")[0] for axes in figure.axes] == ["angle", "rate", "torque"]
    pyplot.close(figure)
    assert result._repr_html_().startswith("<p><strong>This model has never been checked")
