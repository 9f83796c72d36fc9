"""`gpcontrol prove`."""

from typing import Annotated

import typer

import gpcontrol as gpc
from gpcontrol import report
from gpcontrol.cli import _options
from gpcontrol.cli._distill import Saved
from gpcontrol.cli._output import Output
from gpcontrol.cli._problem import load_problem
from gpcontrol.errors import Error

Noise = Annotated[
    list[str] | None,
    typer.Option(metavar="STATE=BOUND", help="The largest error of a state's reading. Repeat it for others."),
]
Seconds = Annotated[
    float | None, typer.Option(metavar="S", help="The processor time after which the search stops. By default 240.")
]


def prove(
    file: Saved,
    problem: _options.ProblemName,
    output: _options.Output = None,
    noise: Noise = None,
    seconds: Seconds = None,
    workers: _options.Workers = None,
) -> None:
    """Prove from which starts a saved controller cannot fail.

    From each proved start it keeps every limit for ever, reaches the goal and stays there. The problem's `mpc` gives
    the model, the limits and the goal.
    """
    controller, loaded = gpc.Controller.load(file), load_problem(problem)
    (mpc,) = loaded.require("mpc")
    destination = Output(output, loaded, "prove", report.PROOF_FILES)
    limit = {} if seconds is None else {"seconds": seconds}
    proof = gpc.prove(controller, mpc, noise=_bounds(noise), workers=workers, progress=True, **limit)
    destination.deliver(report.proof_files(proof, loaded.name), proof, passed=proof.share > 0)
    if not proof.share:
        raise typer.Exit(1)


def _bounds(pairs: list[str] | None) -> dict[str, float] | None:
    bounds = {}
    for pair in pairs or ():
        name, _, bound = pair.rpartition("=")
        try:
            bounds[name] = float(bound if name else "")
        except ValueError:
            raise Error(f"--noise takes a state and a bound, such as angle=0.002, not {pair!r}.") from None
    return bounds or None
