"""`gpcontrol forecast`."""

from typing import Annotated

import typer

import gpcontrol as gpc
from gpcontrol import parallel, report
from gpcontrol.cli import _options
from gpcontrol.cli._output import Output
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
    start = "history" if "history" in loaded.names and "x0" not in loaded.names else "x0"
    model, controller, origin, steps = loaded.require("model", "controller", start, "steps")
    destination = Output(output, loaded, "forecast", ["region.csv", "forecast.json", "report.html"])
    flags = {"seed": seed, "workers": workers, "rollouts": rollouts, "risk": risk, "confidence": confidence}
    with parallel.connect(scheduler) as executor:
        options = loaded.options(gpc.forecast, gpc.distill, executor=executor, **flags)
        stated = {start: origin, "true_plant": loaded.names.get("true_plant"), "progress": True}
        # The horizon is the file's own `steps`. One among its options is the length of the runs that `distill` tests.
        result = gpc.forecast(model, controller, **(stated | options | {"steps": steps}))
    # A forecast is no test. One that diverges must replace an earlier, hopeful one.
    destination.deliver(report.forecast_files(result, loaded.name), result, passed=True)
    if not result.region.bounded or result.model.trust == "failed":
        raise typer.Exit(1)
