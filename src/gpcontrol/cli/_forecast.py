"""`gpcontrol forecast`."""

from typing import Annotated

import typer

import gpcontrol as gpc
from gpcontrol import parallel, report, storage
from gpcontrol.cli import _options
from gpcontrol.cli._problem import load_problem

Rollouts = Annotated[int | None, typer.Option(metavar="N", help="How many runs to simulate.")]


def forecast(
    problem: _options.ProblemName,
    output: _options.Output = None,
    seed: _options.Seed = None,
    workers: _options.Workers = None,
    rollouts: Rollouts = None,
    risk: _options.Risk = None,
    confidence: _options.Confidence = None,
    scheduler: _options.Scheduler = None,
) -> None:
    """Forecast a closed loop on a partly known plant, as a tube with a stated probability."""
    loaded = load_problem(problem)
    model, controller, x0, steps = loaded.require("model", "controller", "x0", "steps")
    flags = {"seed": seed, "workers": workers, "rollouts": rollouts, "risk": risk, "confidence": confidence}
    with parallel.connect(scheduler) as executor:
        options = loaded.options(gpc.forecast, gpc.distill, executor=executor, **flags)
        stated = {"x0": x0, "steps": steps, "true_plant": loaded.names.get("true_plant"), "progress": True}
        result = gpc.forecast(model, controller, **(stated | options))
    typer.echo(str(result))
    for path in storage.publish(
        _options.folder(output, loaded.name, "forecast"), report.forecast_files(result, loaded.name)
    ):
        typer.echo(f"Wrote {path}")
    if not result.region.bounded or result.model.trust == "failed":
        raise typer.Exit(1)
