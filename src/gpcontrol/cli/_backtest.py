"""`gpcontrol backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpcontrol as gpc
from gpcontrol import parallel, report
from gpcontrol.cli import _options
from gpcontrol.cli._output import Output
from gpcontrol.cli._problem import ProblemFile, load_problem

if TYPE_CHECKING:
    from gpcontrol.logs import Log

Logs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="LOG", help="A CSV or Excel file for each run. By default the problem's `logs`."),
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="The most steps to replay of each run. By default 1,000.")]


def _read(path: Path, plant: "gpc.Plant") -> "Log":
    """The reader's errors suggest its options, which the command has no flags for."""
    try:
        return gpc.read_log(path, plant)
    except gpc.Error as error:
        if not path.is_file():
            raise
        raise gpc.Error(
            f"{error}\nTo give the reader options, define `read` in the problem file, as in:\n"
            "    def read(path): return gpc.read_log(path, plant, columns={...})"
        ) from error


def backtest(
    problem: _options.ProblemName,
    files: Logs = None,
    output: _options.Output = None,
    seed: _options.Seed = None,
    workers: _options.Workers = None,
    risk: _options.TubeRisk = None,
    steps: Steps = None,
    scheduler: _options.Scheduler = None,
) -> None:
    """Fit a model to logged runs, and test it on them.

    The problem defines `model`. Each run must stay in the tube of a fit that has not seen it. This writes a report, and
    the fitted model as `model.gpc`, which `gpc.load` opens.
    """
    from gpcontrol import identification
    from gpcontrol.model import model_text

    loaded = load_problem(problem)
    (model,) = loaded.require("model")
    if not isinstance(model, gpc.UncertainPlant):
        raise gpc.Error(f"model in {loaded.name!r} must be a gpc.UncertainPlant, not {type(model).__name__}.")
    if not files and "logs" not in loaded.names:
        raise gpc.Error(f"Name the logs' files after {problem!r}, or define `logs` in it.")
    destination = Output(output, loaded, "backtest", ["model.gpc", "backtest.json", "report.html"])
    read = loaded.names.get("read", lambda path: _read(path, (model.origin or model).plant))
    logs = [read(path) for path in files] if files else loaded.names["logs"]
    with parallel.connect(scheduler) as executor:
        flags = {"seed": seed, "workers": workers, "risk": risk, "steps": steps, "executor": executor}
        # The file's `options` are for other commands, to which `risk` and `steps` mean something else.
        own = ProblemFile(loaded.name, {"options": loaded.names.get("fit_options", {})})
        options = own.options(identification.fit, **flags)
        model = identification.backtested(model, logs, **({"progress": True} | options))
    written = report.backtest_files(model, loaded.name) | {"model.gpc": model_text(model)}
    destination.deliver(written, model, passed=model.trust == "passed")
    if model.trust != "passed":
        raise typer.Exit(1)
