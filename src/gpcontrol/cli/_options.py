"""Arguments and flags that several commands share. Pass `Scheduler` to `parallel.connect` for an executor."""

from pathlib import Path
from typing import Annotated

import typer

ProblemName = Annotated[str, typer.Argument(metavar="PROBLEM", help="An example's name, or a Python file.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="The folder to write to. By default, one in results/."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed of everything random.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="How many processes to use. All cores by default.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")]
Risk = Annotated[float | None, typer.Option(metavar="R", help="The probability allowed for the bad event.")]
Confidence = Annotated[float | None, typer.Option(metavar="C", help="The trust in that bound.")]
