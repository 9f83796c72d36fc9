"""`gpcontrol distill`, `verify` and `export`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

import gpcontrol as gpc
from gpcontrol import parallel, report
from gpcontrol.cli import _options
from gpcontrol.cli._output import Output, folder, show
from gpcontrol.cli._problem import load_problem
from gpcontrol.controller import Certificate
from gpcontrol.export import Footprint, c_file_names, check_name

Name = Annotated[str, typer.Option("--name", metavar="NAME", help="The prefix of the C files and functions.")]
Precision = Annotated[
    str | None, typer.Option(metavar="float32|float64", help="The precision of the C code. By default float32.")
]
Match = Annotated[
    str | None,
    typer.Option(
        metavar="auto|inputs|runs", help="Whether to train it to copy the MPC's inputs, or on its own closed loops."
    ),
]
MaxPoints = Annotated[
    int | None, typer.Option(metavar="N", help="The most kernel points or network units. By default 1,000.")
]
MaxSolves = Annotated[int | None, typer.Option(metavar="N", help="The most solves of the MPC. By default 200,000.")]
Risk = Annotated[float | None, typer.Option(metavar="P", help="The share of runs that may fail. By default 0.001.")]
Confidence = Annotated[
    float | None, typer.Option(metavar="P", help="1 less the chance of a false certificate. By default 0.999.")
]
SameRisk = Annotated[float | None, typer.Option(metavar="P", help="The risk to test. By default the certificate's.")]
SameConfidence = Annotated[
    float | None, typer.Option(metavar="P", help="The confidence of the test. By default the certificate's.")
]
CheckRisk = Annotated[
    float | None, typer.Option(metavar="P", help="The share of runs that may fail after the check has accepted.")
]
Grace = Annotated[int | None, typer.Option(metavar="STEPS", help="How long a mission may stay outside the goal.")]
MaxExcess = Annotated[
    float | None, typer.Option(metavar="SHARE", help="The most cost above the teacher's, as in 0.05.")
]
Fmu = Annotated[bool, typer.Option("--fmu", help="Write NAME.fmu, for co-simulation, in place of the C files.")]
Library = Annotated[
    bool, typer.Option("--library", help="Write a library for CMake, PlatformIO and Arduino, with a main loop.")
]
Guard = Annotated[bool, typer.Option("--guard", help="Also make NAME_guard, to keep another controller safe.")]
Saved = Annotated[Path, typer.Argument(metavar="FILE.gpc", help="A saved controller.")]


def distill(
    problem: _options.ProblemName,
    output: _options.Output = None,
    seed: _options.Seed = None,
    workers: _options.Workers = None,
    risk: Risk = None,
    check_risk: CheckRisk = None,
    confidence: Confidence = None,
    name: Name = "controller",
    match: Match = None,
    precision: Precision = None,
    max_points: MaxPoints = None,
    max_solves: MaxSolves = None,
    grace: Grace = None,
    max_excess: MaxExcess = None,
    guard: Guard = False,
    scheduler: _options.Scheduler = None,
) -> None:
    """Turn an MPC into a small certified controller in C.

    The problem defines `mpc`, and may define `options` for `gpc.distill`, which the flags override. This writes the C,
    the saved controller, its certificate and a report. After an interruption, run it again to resume.
    """
    check_name(name)
    loaded = load_problem(problem)
    (mpc,) = loaded.require("mpc")
    names = [*c_file_names(name), f"{name}.gpc", "certificate.json", "report.html"]
    destination = Output(output, loaded, "distill", names, f" --name {name}")
    flags = {"seed": seed, "workers": workers, "risk": risk, "confidence": confidence, "precision": precision}
    interrupted = False
    with parallel.connect(scheduler) as executor, ThreadPoolExecutor(1) as meanwhile:
        # This imports Matplotlib while compilers and workers run.
        meanwhile.submit(getattr, report, "distillation_files")
        options = loaded.options(
            gpc.distill,
            gpc.forecast,
            executor=executor,
            match=match,
            check_risk=check_risk,
            max_points=max_points,
            max_solves=max_solves,
            grace=grace,
            max_excess=max_excess,
            guard=guard or None,
            **flags,
        )
        options.setdefault("progress", True)
        try:
            controller = gpc.distill(mpc, **options)
        except (gpc.CertificationError, gpc.Interrupted) as stop:
            controller, interrupted = stop.controller, isinstance(stop, gpc.Interrupted)
        footprint = meanwhile.submit(Footprint.of, controller.formula, name, controller.c_files(name))
        files = report.distillation_files(controller, name=name, title=loaded.name, footprint=footprint.result)
    summary = f"{controller.certificate}\n\n{footprint.result().table.text()}"
    destination.deliver(files, summary, passed=controller.certificate.certified)
    if interrupted:
        raise KeyboardInterrupt
    _finish(controller.certificate)


def verify(
    file: Saved,
    problem: _options.ProblemName,
    seed: _options.Seed = None,
    workers: _options.Workers = None,
    risk: SameRisk = None,
    check_risk: CheckRisk = None,
    confidence: SameConfidence = None,
    scheduler: _options.Scheduler = None,
) -> None:
    """Test a saved controller's claims again, on fresh starts.

    The problem is the one that the controller was distilled from.
    """
    controller = gpc.Controller.load(file)
    loaded = load_problem(problem)
    (mpc,) = loaded.require("mpc")
    with parallel.connect(scheduler) as executor:
        certificate = gpc.verify(
            controller,
            mpc,
            model=loaded.options(gpc.distill, gpc.forecast).get("model"),
            risk=risk,
            check_risk=check_risk,
            confidence=confidence,
            seed=seed,
            workers=workers,
            executor=executor,
            progress=True,
        )
    show(certificate)
    _finish(certificate)


def export(
    file: Saved, output: _options.Output = None, name: Name = "controller", library: Library = False, fmu: Fmu = False
) -> None:
    """Write a saved controller as C, as a library or as an FMU."""
    if library and fmu:
        raise gpc.Error("--library and --fmu are two different exports. Run the command once for each.")
    controller, place = gpc.Controller.load(file), folder(output, file.stem, "library" if library else "export")
    if library:
        written = controller.export_library(place, name=name)
    elif fmu:
        written = [controller.export_fmu(place / f"{name}.fmu", name=name)]
    else:
        written = controller.export_c(place, name=name)
    show(controller.certificate, written)
    _finish(controller.certificate)


def _finish(certificate: Certificate) -> None:
    if not certificate.certified:
        raise typer.Exit(1)
