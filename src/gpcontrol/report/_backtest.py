"""The files of a backtest: `backtest.json` and `report.html`."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpcontrol.arrays import Array
from gpcontrol.layout import Standing
from gpcontrol.model import Backtest, Replay, UncertainPlant
from gpcontrol.report._page import banner, page, picture, section, table

_BANNERS: dict[str, Standing] = {"passed": "good", "failed": "bad", "inconclusive": "doubt"}
_READINGS: dict[str, Any] = {"color": "black", "linewidth": 0.8, "marker": ".", "markersize": 1}


def backtest_files(model: UncertainPlant, name: str) -> dict[str, str]:
    """Each file's text, by its name, for a `model` that has been backtested. `name` is the problem's."""
    assert model.backtest is not None
    return {"backtest.json": _summary(model, model.backtest, name), "report.html": _report(model, model.backtest, name)}


def _summary(model: UncertainPlant, result: Backtest, name: str) -> str:
    def named(values: Iterable[float]) -> dict[str, float | None]:
        return {state: w if math.isfinite(w) else None for state, w in zip(result.states, values, strict=True)}

    assert model.posterior is not None
    summary = {
        "problem": name,
        "trust": model.trust,
        "verdict": model.verdict,
        "risk": result.risk,
        "held": result.held,
        "rmse": named(result.rmse.values()),
        "fit_percent": named(result.fit_percent.values()),
        "half_width": named(result.half_width.values()),
        "runs": [
            {
                "name": r.name,
                "steps": len(r.time) - 1,
                "held": r.held,
                "rmse": named(r.rmse.tolist()),
                "half_width": named(r.half_width.tolist()),
            }
            for r in result.replays
        ],
        "one_step": {state: asdict(found) for state, found in result.calibration.items()},
        "constants": {parameter: value._asdict() for parameter, value in model.posterior.constants.items()},
    }
    return json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _report(model: UncertainPlant, result: Backtest, name: str) -> str:
    accuracy, runs, errors = (table(rows[0], rows[1:]) for rows in result.tables())
    replays = [
        picture(
            _figure(replay, result.states, model.plant.inputs.names),
            f"{replay.name}: {'stayed in' if replay.held else 'left'} its tube.",
        )
        for replay in result.replays
    ]
    explanation = (
        "Each reading of a held-out run is predicted from those before it, and the error is divided by its predicted "
        "size. Under a right model the size is 1, 95% lie in the interval, and both correlations are near 0."
    )
    return page(
        f"Backtest: {name}",
        [
            banner(_BANNERS[model.trust], model.verdict),
            section("Accuracy", "Of the forecast mean. A fit of 0% is that of the readings' own mean.", accuracy),
            section("Held-out runs", runs),
            section("One-step errors", explanation, errors),
            section("The fitted model", *(table(rows[0], rows[1:]) for rows in model.tables())),
            section("Replays", "Each tube was forecast from its inputs and the readings up to its start.", *replays),
        ],
    )


def _figure(replay: Replay, outputs: tuple[str, ...], inputs: tuple[str, ...]) -> Figure:
    """A row for each output, with its residuals beside it, and then the inputs, two to a row."""
    shown = list(zip(inputs, replay.inputs.T, strict=False))
    rows = len(outputs) + math.ceil(len(shown) / 2)
    figure = Figure(figsize=(9, 2.1 * rows + 0.3), layout="constrained")
    for i, name in enumerate(outputs):
        _draw_output(figure.add_subplot(rows, 2, 2 * i + 1), replay, i, name)
        axes = figure.add_subplot(rows, 2, 2 * i + 2)
        axes.axhline(0, color="grey", linewidth=0.6)
        axes.plot(replay.time, _finite(replay.residuals[:, i]), **_READINGS)
        axes.set_ylabel(f"residual of {name}", parse_math=False)
    for place, (name, values) in enumerate(shown, start=2 * len(outputs) + 1):
        axes = figure.add_subplot(rows, 2, place)
        axes.stairs(values, replay.time, baseline=None, color="black", linewidth=0.8)
        axes.set_ylabel(name, parse_math=False)
    for axes in figure.axes[-2:]:
        axes.set_xlabel("time")
    entries = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=entries.values(), loc="outside upper center", ncols=len(entries), frameon=False)
    return figure


def _draw_output(axes: Axes, replay: Replay, column: int, name: str) -> None:
    lower, mean, upper = (_finite(values[:, column]) for values in (replay.lower, replay.mean, replay.upper))
    readings, outside = replay.readings[:, column], replay.outside[:, column]
    axes.fill_between(replay.time, lower, upper, alpha=0.25, linewidth=0, label="tube")
    axes.plot(replay.time, mean, linewidth=1.4, label="mean")
    axes.plot(replay.time, readings, label="readings", **_READINGS)
    if outside.any():
        axes.plot(replay.time[outside], readings[outside], ".", color="crimson", label="outside")
    axes.set_ylabel(name, parse_math=False)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)
