"""Arguments and flags that several commands share. Pass `Scheduler` to `parallel.connect` for an executor."""

from pathlib import Path
from typing import Annotated

import typer

ProblemName = Annotated[
    str,
    typer.Argument(
        metavar="PROBLEM", help="An example's name, or a Python file like those that `gpcontrol examples` prints."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="The folder to write to. By default one in results/."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed of everything random.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="How many processes to use. By default one for each core.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")]
TubeRisk = Annotated[
    float | None, typer.Option(metavar="P", help="The probability that a run may leave its tube. By default 0.05.")
]
