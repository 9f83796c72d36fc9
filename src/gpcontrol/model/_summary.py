"""A fitted model's figures as tables, and tables as text."""

from __future__ import annotations

import textwrap

from gpcontrol.model._model import UncertainPlant

Rows = list[list[str]]
"""A table, whose first row holds the headings."""


def fit_tables(model: UncertainPlant) -> list[Rows]:
    """The fitted parameters, the conditions and the noise levels; nothing for a model that is not fitted."""
    if (posterior := model.posterior) is None:
        return []
    values = posterior.constants | {f"start of {name}": start for name, start in posterior.starts.items()}
    constants = [["fitted", "value", "standard error", "run to run"]]
    constants += [[name, f"{c.value:.4g}", f"{c.std:.2g}", f"{c.spread:.2g}"] for name, c in values.items()]
    conditions = [["condition", "mean over runs", "standard deviation"]]
    conditions += [[name, f"{mean:.4g}", f"{std:.2g}"] for name, (mean, std) in posterior.effects.conditions.items()]
    states = [["state", "process noise", "measurement noise", "offset, run to run", "range in the logs"]]
    for i, name in enumerate(model.plant.states.names):
        sizes = (f"{std[i]:.2g}" for std in (model.noise_std, model.measurement_std, model.offset_std))
        states.append([name, *sizes, "{:.3g} to {:.3g}".format(*posterior.visited[:, i])])
    return [table for table in (constants, conditions, states) if len(table) > 1]


def summary(model: UncertainPlant) -> str:
    """The verdict, the fitted values and the backtest's figures."""
    return as_text(model.verdict, fit_tables(model) + (model.backtest.tables() if model.backtest else []))


def as_text(paragraph: str, tables: list[Rows]) -> str:
    parts = [textwrap.fill(paragraph, 100)]
    for rows in tables:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        parts.append("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    return "\n\n".join(parts)
