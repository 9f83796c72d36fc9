"""Whether a forecast asks about anything that the logs behind its model never showed."""

from __future__ import annotations

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.loop import Runs, Scenario
from gpcontrol.model import WIDE, UncertainPlant

_SLACK = 0.05  # Of the logged range. Going past it by less is no extrapolation worth a warning.
_SHARE = 0.25  # Of the rollouts. Fewer than this outside at any one step are the tube's own spread.
_LOOKED_AT = 256  # Rollouts.


def excursions(model: UncertainPlant, scenario: Scenario, runs: Runs) -> list[str]:
    """A clause for each state, input, given parameter and horizon beyond the logs, which says how far it goes."""
    if (posterior := model.posterior) is None:
        return []
    plant, own = model.plant, len(model.own_states)
    visited = dict(zip((plant.states + plant.inputs).names, posterior.visited.T.tolist(), strict=True))
    reached = dict(zip(model.own_states, _reach(runs.states[:_LOOKED_AT, :, :own]), strict=True))
    reached |= zip(plant.inputs.names, _reach(runs.inputs[:_LOOKED_AT]), strict=True)
    for name, values in zip(scenario.names, scenario.schedule.T, strict=True):
        if name in posterior.given:
            visited[name], reached[name] = list(posterior.given[name]), (values.min(), values.max())

    radius = dict(zip((every := plant.states + plant.inputs + plant.parameters).names, every.radius, strict=True))
    clauses = []
    for name, (least, most) in reached.items():
        low, high = visited[name]
        beyond, value = max((low - least, least), (most - high, most))
        if beyond > max(_SLACK * (high - low), 1e-3 * radius[name]):
            clauses.append(
                f"{name} reaches {value:.4g}, which is {beyond:.3g} beyond the logged {low:.4g} to {high:.4g}"
            )
    named = any(clause.startswith(f"{name} reaches") for name in plant.inputs.names for clause in clauses)
    if not named and posterior.excitation and posterior.excitation.is_new(runs.inputs[:_LOOKED_AT]).mean() > _SHARE:
        clauses.append(
            "the inputs move in a way that the logs never excited: faster, at other frequencies, or independently"
        )
    if 0 < (1 + _SLACK) * posterior.longest < scenario.steps:
        clauses.append(f"the horizon is {scenario.steps:,} steps, and the longest logged run has {posterior.longest:,}")
    return clauses


def between_levels(model: UncertainPlant, runs: Runs) -> list[str]:
    """A sentence for each wide gap between an input's logged levels that the forecast goes into."""
    if (posterior := model.posterior) is None or (gaps := posterior.gaps) is None:
        return []
    sentences, n = [], len(model.plant.states)
    for signal, (low, high) in zip(gaps.signals, gaps.ends, strict=True):
        logged = np.ptp(posterior.visited[:, signal])
        if signal < n or high - low <= WIDE * logged:
            continue
        values = runs.inputs[:_LOOKED_AT, :, signal - n]
        inside = (low + _SLACK * logged < values) & (values < high - _SLACK * logged)
        if inside.mean(axis=0).max(initial=0) > _SHARE:
            sentences.append(
                f"The logs never have {model.plant.inputs.names[signal - n]} between {low:.4g} and {high:.4g}, where "
                "this forecast takes it, so they cannot show a dead band or a bend there."
            )
    return sentences


def _reach(values: Array) -> list[tuple[float, float]]:
    """For each signal in `(rollouts, steps, signals)`, how low and how high a good share of the rollouts go at once."""
    ordered, rank = np.sort(values, axis=0), int(_SHARE * len(values))
    # Rollouts that have diverged are NaN, and are sorted last.
    alive = np.sum(~np.isnan(ordered), axis=0)
    high = np.take_along_axis(ordered, np.maximum(alive - 1 - rank, 0)[None], axis=0)[0]
    return list(zip(np.fmin.reduce(ordered[rank]).tolist(), np.fmax.reduce(high).tolist(), strict=True))
