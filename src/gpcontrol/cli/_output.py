"""Where a command's result goes: checked before the work, written before anything is printed, and never lost."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import typer

from gpcontrol import storage
from gpcontrol.cli._problem import ProblemFile
from gpcontrol.errors import Error


def folder(output: Path | None, subject: str, command: str) -> Path:
    """By default each problem and command has its own."""
    return output or Path("results", f"{subject}-{command}")


class Output:
    """The folder for the files called `names`, which `command` makes of `problem`. A clash is refused at once."""

    def __init__(
        self, output: Path | None, problem: ProblemFile, command: str, names: Iterable[str], flag: str = ""
    ) -> None:
        self._folder = folder(output, problem.name, command)
        self._owner = f"`{command} {problem.seen_from(self._folder)}{flag}`"
        self._aside = "uncertified" if command == "distill" else "failed"
        self._names = list(names)
        storage.check_folder(self._folder, self._names, owner=self._owner)

    def deliver(self, files: Mapping[str, str], result: object, *, passed: bool) -> None:
        """Write the files, then print the result. If they may not go in the folder, they go in one inside it."""
        try:
            written = storage.publish(self._folder, files, owner=self._owner, passed=passed, optional=self._names)
        except storage.WouldReplaceError:
            written = self._set_aside(self._aside, files, passed)
        except Error:
            show(result, self._set_aside("unplaced", files, passed))
            raise
        show(result, written)

    def _set_aside(self, name: str, files: Mapping[str, str], passed: bool) -> list[Path]:
        """Write to the first of `name`, `name-2` and so on that takes the files."""
        place, numbers = self._folder / name, itertools.count(2)
        while True:
            fresh = not place.exists()
            try:
                return storage.publish(place, files, owner=self._owner, passed=passed, optional=self._names)
            except Error:
                if fresh:
                    raise
            place = self._folder / f"{name}-{next(numbers)}"


def show(result: object, written: Iterable[Path] = ()) -> None:
    typer.echo(f"{result}\n")
    for path in written:
        typer.echo(f"Wrote {path}")
