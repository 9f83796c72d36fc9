"""Pictures of forecasts."""

from __future__ import annotations

import base64
import html
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpcontrol import arrays, stats
from gpcontrol.arrays import Array
from gpcontrol.plant import Signals

if TYPE_CHECKING:
    from gpcontrol.forecasting._result import Forecast

NewFigure = Callable[..., Figure]
"""`pyplot.figure` for a picture to show, `Figure` for one to embed."""

_TUBE, _RUNS, _TRUE, _BAND, _LIMIT = "#1f6fb2", "#7d8894", "#111111", "#d9822b", "#c62828"
_SAMPLE_RUNS = 12


def draw_forecast(
    new: NewFigure, result: Forecast, *, states: Sequence[str] | None = None, band: stats.Ellipsoid | None = None
) -> Figure:
    """A panel for each of the `states` and, unless they were chosen, for each input and each parameter that varies."""
    plant, scenario = result.model.plant, result.scenario
    names = result.states.names if states is None else [states] if isinstance(states, str) else list(states)
    columns = [result.states.index(name) for name in names]
    inputs = range(len(plant.inputs) if states is None else 0)
    moving = np.flatnonzero(np.ptp(scenario.schedule, axis=0)).tolist() if states is None else []
    figure, panels = _grid(new, arrays.count("The number of states", len(columns)) + len(inputs) + len(moving), 2)
    for axes, column in zip(panels, columns, strict=False):
        _draw_state(axes, result, column, band)
    for axes, column in zip(panels[len(columns) :], inputs, strict=False):
        _draw_input(axes, result, column)
    for axes, column in zip(panels[len(columns) + len(inputs) :], moving, strict=False):
        axes.stairs(scenario.schedule[:, column], result.times, baseline=None, color=_TRUE)
        axes.set_ylabel(scenario.names[column], parse_math=False)
    _legend(figure, panels)
    return figure


def draw_side_by_side(new: NewFigure, results: Mapping[str, Forecast]) -> Figure:
    """A column for each forecast and a row for each state, on shared scales."""
    size = next(iter(results.values())).lower.shape[1]
    figure, panels = _grid(new, size * len(results), len(results))
    for place, (title, result) in enumerate(results.items()):
        panels[place].set_title(title)
        for column in range(size):
            _draw_state(panels[column * len(results) + place], result, column, None)
    for first in range(0, len(panels), len(results)):
        row = panels[first : first + len(results)]
        ends = np.array([axes.get_ylim() for axes in row])
        for axes in row:
            axes.set_ylim(ends.min(), ends.max())
    _legend(figure, panels)
    return figure


def notebook_html(sentences: Sequence[str], draw: Callable[..., Figure], subject: Any, table: str = "") -> str:
    """The sentences, the first in bold, above a `table` of plain text and a picture."""
    image = io.BytesIO()
    draw(Figure, subject).savefig(image, format="png", dpi=90)
    first, *rest = map(html.escape, sentences)
    text = f"<p><strong>{first}</strong></p>" + "".join(f"<p>{line}</p>" for line in rest)
    text += f"<pre>{html.escape(table)}</pre>" if table else ""
    return f'{text}<img alt="The forecast" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'


def _grid(new: NewFigure, count: int, across: int) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    rows = math.ceil(count / across)
    figure = new(figsize=(9, 2.3 * rows + 0.7), layout="constrained")
    panels = [figure.add_subplot(rows, across, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0)
    for axes in panels[-across:]:
        axes.set_xlabel("time")
    return figure, panels


def _legend(figure: Figure, panels: Sequence[Axes]) -> None:
    entries = {
        label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=3, frameon=False, fontsize=9)


def _draw_state(axes: Axes, result: Forecast, column: int, band: stats.Ellipsoid | None) -> None:
    times, states = result.times, result.model.plant.states
    shown = []
    if band is not None:
        scope = "the whole run" if band.whole else "each single step"
        level = f"{1 - band.risk:.3g} for {scope}" if band.risk < 1 else "no guarantee"
        label = f"Chebyshev, M = {band.samples:,}, η = {band.radius:.3g}: {level}"
        shown += [band.lower[:, column], band.upper[:, column]]
        axes.fill_between(times, shown[0], shown[1], color=_BAND, alpha=0.22, linewidth=0, label=label)
    if result.region.bounded:
        shown += [result.lower[:, column], result.upper[:, column]]
        label = f"tube: {1 - result.risk:.10g} for the whole run"
        axes.fill_between(times, shown[-2], shown[-1], color=_TUBE, alpha=0.25, linewidth=0, label=label)
    _draw_runs(axes, times, result.trajectories[:_SAMPLE_RUNS, :, column], "default")
    if result.region.bounded:
        axes.plot(times, result.region.centre[:, column], color=_TUBE, linewidth=1.6, label="median")
    if result.true_runs is not None:
        shown.append(result.true_runs.states[0, :, column])
        axes.plot(times, shown[-1], color=_TRUE, linewidth=1.4, linestyle="--", label="true plant")
    _frame(
        axes, states, column, np.array(shown) if result.region.bounded else np.array([*states.limits.values()])[column]
    )


def _draw_input(axes: Axes, result: Forecast, column: int) -> None:
    def held(values: Array) -> Array:
        return np.concatenate([values, values[..., -1:]], axis=-1)

    runs = held(result.inputs[:_SAMPLE_RUNS, :, column])
    _draw_runs(axes, result.times, runs, "steps-post")
    if result.true_runs is not None:
        true = held(result.true_runs.inputs[0, :, column])
        axes.plot(result.times, true, color=_TRUE, linewidth=1.4, linestyle="--", drawstyle="steps-post")
        runs = np.vstack([runs, true])
    _frame(axes, result.model.plant.inputs, column, runs)


def _draw_runs(axes: Axes, times: Array, runs: Array, style: str) -> None:
    lines = axes.plot(times, runs.T, color=_RUNS, linewidth=0.6, alpha=0.8, drawstyle=style)
    lines[0].set_label("sample rollouts")


def _frame(axes: Axes, signals: Signals, column: int, shown: Array) -> None:
    """Scale the panel to what is `shown`, and to the limits where that leaves it readable. The label states them."""
    limits = signals.low[column], signals.high[column]
    finite = shown[np.isfinite(shown)]
    low, high = (finite.min(), finite.max()) if finite.size else limits
    span = high - low or 0.1 * signals.radius[column]
    for limit in limits:
        if low - span <= limit <= high + span:
            axes.axhline(limit, color=_LIMIT, linewidth=1.2, label="limit")
            low, high = min(low, limit), max(high, limit)
    margin = 0.06 * max(span, high - low)
    axes.set_ylim(low - margin, high + margin)
    axes.set_ylabel(f"{signals.names[column]}\nlimits {limits[0]:.4g} to {limits[1]:.4g}", parse_math=False)
