"""The files of a backtest: `backtest.json` and `report.html`."""

import json
import math
from dataclasses import asdict

import numpy as np
from matplotlib.figure import Figure

from gpcontrol.model import Backtest, Replay, UncertainPlant, fit_tables
from gpcontrol.report._page import banner, page, picture, section, table

_BANNERS = {"passed": "good", "failed": "bad", "inconclusive": "doubt"}


def backtest_files(model: UncertainPlant, name: str) -> dict[str, str]:
    """Each file's text, by its name, for a `model` that has been backtested. `name` is the problem's."""
    assert model.backtest is not None
    return {"backtest.json": _summary(model, model.backtest, name), "report.html": _report(model, model.backtest, name)}


def _summary(model: UncertainPlant, result: Backtest, name: str) -> str:
    def widths(values: list[float]) -> dict[str, float | None]:
        return {state: w if math.isfinite(w) else None for state, w in zip(result.states, values, strict=True)}

    assert model.posterior is not None
    summary = {
        "problem": name,
        "trust": model.trust,
        "verdict": model.verdict,
        "risk": result.risk,
        "held": result.held,
        "half_width": widths(list(result.half_width.values())),
        "runs": [
            {"name": r.name, "steps": len(r.time) - 1, "held": r.held, "half_width": widths(r.half_width.tolist())}
            for r in result.replays
        ],
        "one_step": {state: asdict(found) for state, found in result.calibration.items()},
        "constants": {parameter: value._asdict() for parameter, value in model.posterior.constants.items()},
    }
    return json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _report(model: UncertainPlant, result: Backtest, name: str) -> str:
    runs, errors = (table(rows[0], rows[1:]) for rows in result.tables())
    replays = [
        picture(_figure(replay, result.states), f"{replay.name}: {'stayed in' if replay.held else 'left'} its tube.")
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
            section("Held-out runs", runs),
            section("One-step errors", explanation, errors),
            section("The fitted model", *(table(rows[0], rows[1:]) for rows in fit_tables(model))),
            section("Replays", "Each tube was forecast from the run's first readings and its inputs.", *replays),
        ],
    )


def _figure(replay: Replay, states: tuple[str, ...]) -> Figure:
    columns = min(len(states), 3)
    rows = math.ceil(len(states) / columns)
    figure = Figure(figsize=(9, 2.4 * rows), layout="constrained")
    for i, state in enumerate(states):
        axes, outside = figure.add_subplot(rows, columns, i + 1), replay.outside[:, i]
        lower, upper = (np.where(np.isfinite(edge[:, i]), edge[:, i], np.nan) for edge in (replay.lower, replay.upper))
        axes.fill_between(replay.time, lower, upper, alpha=0.25, linewidth=0, label="tube")
        axes.plot(
            replay.time, replay.readings[:, i], ".-", color="black", linewidth=0.8, markersize=1, label="readings"
        )
        if outside.any():
            axes.plot(replay.time[outside], replay.readings[outside, i], ".", color="crimson", label="outside")
        axes.set_xlabel("time")
        axes.set_ylabel(state, parse_math=False)
        if i == 0 or outside.any():
            axes.legend(fontsize="small")
    return figure
