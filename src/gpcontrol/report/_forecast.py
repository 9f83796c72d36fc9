"""The files of a forecast: `region.csv`, `forecast.json` and `report.html`."""

import csv
import io
import json
import math
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.forecasting import Forecast, draw_forecast
from gpcontrol.layout import Standing
from gpcontrol.report._page import banner, page, picture, section, table

_PAPER_ROLLOUTS, _PAPER_RADIUS = 100, 10.0


def forecast_files(result: Forecast, name: str) -> dict[str, str]:
    """Each file's text, by its name. `name` is the problem's."""
    band = _paper_band(result)
    return {
        "region.csv": _region(result),
        "forecast.json": json.dumps(_summary(result, name, band), indent=2, ensure_ascii=False, allow_nan=False) + "\n",
        "report.html": _report(result, name, band),
    }


def _paper_band(result: Forecast) -> stats.Ellipsoid | None:
    first = result.runs.ended[:_PAPER_ROLLOUTS]
    if len(first) < _PAPER_ROLLOUTS or (first < 0).sum() < 2:
        return None
    return result.ellipsoid(whole=False, radius=_PAPER_RADIUS, rollouts=_PAPER_ROLLOUTS)


def _region(result: Forecast) -> str:
    """A heading begins with its kind, so that no spreadsheet takes a signal's name for a formula."""
    std = np.sqrt(np.diagonal(result.covariance, axis1=1, axis2=2))
    kinds = {
        "lower": result.lower,
        "centre": result.region.centre,
        "upper": result.upper,
        "mean": result.mean,
        "std": std,
    }
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["step", "time", *(f"{kind}_{name}" for name in result.states.names for kind in kinds)])
    rows = np.stack(list(kinds.values()), axis=2).reshape(len(std), -1)
    writer.writerows(
        [step, f"{time:.12g}", *row.tolist()] for step, (time, row) in enumerate(zip(result.times, rows, strict=True))
    )
    return text.getvalue()


def _summary(result: Forecast, name: str, band: stats.Ellipsoid | None) -> dict[str, Any]:
    plant = result.model.plant

    def by_state(values: Array) -> dict[str, float | None]:
        return {k: float(v) if np.isfinite(v) else None for k, v in zip(result.states.names, values, strict=True)}

    summary = {
        "verdict": result.verdict,
        "outside_logs": result.outside_logs,
        "trust": result.model.trust,
        "problem": name,
        "bounded": result.region.bounded,
        "risk": result.risk,
        "confidence": result.confidence,
        "rollouts": len(result.trajectories),
        "steps": result.scenario.steps,
        "dt": plant.dt,
        "seed": result.seed,
        "sampler": result.sampler,
        "x0": by_state(_mean_start(result)),
        "mean_half_width": by_state(result.half_width),
        "violation": result.violation.to_json(),
        "violations": {limit: rate.to_json() for limit, rate in result.violations.items()},
        "divergence": result.divergence.to_json(),
        "events": result.events,
        "chebyshev_per_step": band
        and {
            "rollouts": band.samples,
            "radius": band.radius,
            "risk": band.risk,
            "mean_half_width": by_state(band.half_width.mean(axis=0)),
        },
        "true_plant": None,
    }
    if result.true_trajectories is not None and result.true_coverage is not None:
        final = np.median(result.true_trajectories[:, -1], axis=0)
        summary["true_plant"] = {"inside": result.true_coverage.to_json(), "median_final_state": by_state(final)}
    return summary | {"sentences": result.sentences()}


def _report(result: Forecast, name: str, band: stats.Ellipsoid | None) -> str:
    verdict, *findings = result.sentences()
    caption = "The tube of each state with sample rollouts, and their inputs. A limit far from the runs is only stated."
    sections = [
        banner(_standing(result), verdict),
        section("What the forecast says", *findings),
        section("The tube", picture(draw_forecast(Figure, result), caption), _state_table(result)),
        section("Limits", "Limits are watched, not enforced. Inputs saturate.", _limit_table(result)),
    ]
    if band is not None:
        sections.append(_band_section(result, band))
    scenario = result.scenario
    facts = [
        ("Rollouts", f"{len(result.trajectories):,}"),
        ("Steps", f"{scenario.steps:,}, with dt = {result.model.plant.dt:g}"),
        ("Start", "On average " * (scenario.x0.ndim > 1) + result.states.describe(_mean_start(result))),
        ("Sampler", result.sampler),
        ("Seed", result.seed),
    ]
    return page(f"Forecast: {name}", [*sections, section("How it was made", table(["Setting", "Value"], facts))])


def _standing(result: Forecast) -> Standing:
    if result.model.trust == "failed" or not result.region.bounded:
        return "bad"
    return "good" if result.model.trust == "passed" and not result.outside_logs else "doubt"


def _mean_start(result: Forecast) -> Array:
    return np.atleast_2d(result.scenario.x0).mean(axis=0)[: len(result.states)]


def _state_table(result: Forecast) -> Markup:
    columns = {
        "Lowest in the tube": result.lower.min(axis=0),
        "Highest in the tube": result.upper.max(axis=0),
        "Mean half-width": result.half_width,
        "Median at the end": result.region.centre[-1],
    }
    if result.true_trajectories is not None:
        columns["True plant's median at the end"] = np.median(result.true_trajectories[:, -1], axis=0)
    rows = zip(result.states.names, *([f"{v:.4g}" for v in values] for values in columns.values()), strict=True)
    return table(["State", *columns], rows)


def _limit_table(result: Forecast) -> Markup:
    rates = {f"Breaks {limit}": rate for limit, rate in result.violations.items()}
    rates |= {"Diverges": result.divergence, "Any of these": result.violation}
    rows = [(event, f"{rate.count:,}", "{:.3g} to {:.3g}".format(*rate.interval)) for event, rate in rates.items()]
    return table(["A run", "Rollouts", f"Probability, at confidence {result.confidence:.10g}"], rows)


def _band_section(result: Forecast, band: stats.Ellipsoid) -> Markup:
    names = result.states.names
    level = (
        f"holds any one step with probability at least {math.floor(1000 * (1 - band.risk)) / 1000:g}"
        if band.risk < 1
        else "has no guarantee here"
    )
    rows = [
        (name, f"{ours:.3g}", f"{theirs:.3g}")
        for name, ours, theirs in zip(names, result.half_width, band.half_width.mean(axis=0), strict=True)
    ]
    return section(
        "Beside the Chebyshev band",
        f"Capone, Lederer and Hirche draw η = {band.radius:g} standard deviations of M = {band.samples} rollouts. "
        f"That band {level}. It promises nothing about a whole run, which the tube does.",
        picture(draw_forecast(Figure, result, states=names, band=band), "Both regions, each under its true level."),
        table(["Mean half-width", "Tube", "Chebyshev band"], rows),
    )
