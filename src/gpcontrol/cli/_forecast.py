"""`gpcontrol forecast`."""

from typing import Annotated

import typer

import gpcontrol as gpc
from gpcontrol import parallel, report
from gpcontrol.cli import _options
from gpcontrol.cli._output import Output
from gpcontrol.cli._problem import load_problem

Rollouts = Annotated[int | None, typer.Option(metavar="N", help="How many runs to simulate. By default 2,000.")]
Confidence = Annotated[
    float | None, typer.Option(metavar="P", help="1 less the chance that the tube is too narrow. By default 0.95.")
]


def forecast(
    problem: _options.ProblemName,
    output: _options.Output = None,
    seed: _options.Seed = None,
    workers: _options.Workers = None,
    rollouts: Rollouts = None,
    risk: _options.TubeRisk = None,
    confidence: Confidence = None,
    scheduler: _options.Scheduler = None,
) -> None:
    """Forecast a closed loop on a partly known plant.

    The problem defines `model`, `controller`, `steps`, and `x0` or `history`. The result is a tube that holds a whole
    run with a stated probability. This writes it as a table and as a report.
    """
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
