"""`gpcontrol examples`."""

from typing import Annotated

import typer

from gpcontrol.errors import Error
from gpcontrol.examples import description, paths


def examples(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The example to print.")] = None,
) -> None:
    """List the examples, or print one to start from."""
    known = paths()
    if name is None:
        for example, path in known.items():
            typer.echo(f"{example:20}{description(path)}")
    elif name in known:
        typer.echo(known[name].read_bytes(), nl=False)
    else:
        raise Error(f"There is no example {name!r}. The examples are {', '.join(known)}.")
