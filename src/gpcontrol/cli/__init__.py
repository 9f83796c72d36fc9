"""The `gpcontrol` command: argument parsing and printing, with no logic."""

import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from gpcontrol import parallel
from gpcontrol.cli._backtest import backtest
from gpcontrol.cli._distill import distill, export, verify
from gpcontrol.cli._examples import examples
from gpcontrol.cli._forecast import forecast
from gpcontrol.cli._prove import prove
from gpcontrol.errors import Error

app = typer.Typer(
    help="Distil an MPC into a tiny certified controller in C, and forecast closed loops on partly known plants.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (examples, distill, verify, prove, export, forecast, backtest):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpcontrol {metadata.version('gpcontrol')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exits with 0 for success, 1 for "ran, but not certified", 2 for bad input and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names may have letters that the terminal's encoding lacks. Standard error escapes those already.
        sys.stdout.reconfigure(errors="backslashreplace")
    parallel.collect_seldom()
    try:
        app(prog_name="gpcontrol")
    except Error as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
