"""What a controller takes on a microcontroller: flash, stack and work, with everything that each call needs."""

import struct
from contextlib import suppress
from dataclasses import dataclass

from gpcontrol import expr, native
from gpcontrol.controller import Formula, entry_points
from gpcontrol.errors import Error
from gpcontrol.layout import Table

_CALLS = ("step", "update", "check", "guard")
# These need `init` too.
_REMEMBERING = ("update", "guard")
# Of a section of an ELF file: the flag that it is loaded, and the type of one that has no bytes of its own.
_LOADED, _NO_BYTES = 2, 8


def budgets(formula: Formula) -> dict[str, tuple[int, int]]:
    """For each call that runs in the loop, the most bytes of stack and the most operations."""
    routines = {call: routine for call, routine in entry_points(formula).items() if call in _CALLS}
    return {call: (expr.stack_bytes(r, formula.precision), expr.operations(r)) for call, r in routines.items()}


@dataclass(frozen=True)
class Footprint:
    """What each call takes, and what they take together.

    Attributes:
        flash: The bytes of each call with all that it needs, linked for a Cortex-M4F, and under "all" those of the
            whole export but its self-tests. It is empty where the code does not link by itself, as in float64, for
            which that processor needs a library.
        budgets: See `budgets`.
    """

    name: str
    flash: dict[str, int]
    budgets: dict[str, tuple[int, int]]

    @classmethod
    def of(cls, formula: Formula, name: str, files: dict[str, str]) -> "Footprint":
        """From the `files` of the C export."""
        entries, flash = list(entry_points(formula)), {}
        groups = {call: [call, *["init"] * (call in _REMEMBERING)] for call in _CALLS if call in entries}
        groups["all"] = entries
        functions = [[f"{name}_{entry}" for entry in group] for group in groups.values()]
        with suppress(Error):
            images = native.cortex_m4_images(firmware(name, files), functions)
            flash = dict(zip(groups, map(_flash, images), strict=True))
        return cls(name, flash, budgets(formula))

    @property
    def table(self) -> Table:
        """Calls share code, and one runs at a time. So the last row is no sum."""
        stack, work = ({call: figures[k] for call, figures in self.budgets.items()} for k in (0, 1))
        stack["all"] = max(stack.values())
        figures = {"Flash on a Cortex-M4F, bytes": self.flash, "Most stack, bytes": stack, "Operations, roughly": work}
        columns = {heading: column for heading, column in figures.items() if column}
        labels = {call: f"{self.name}_{call}" for call in work} | {"all": "all together"}
        rows = [
            [label, *(f"{column[call]:,}" if call in column else "" for column in columns.values())]
            for call, label in labels.items()
        ]
        return Table(["Call", *columns], rows)


def firmware(name: str, files: dict[str, str]) -> dict[str, str]:
    """The files of an export that run on the plant: all but the self-tests."""
    endings = (".h", ".c", "_model.c")
    return {file: text for file, text in files.items() if file.removeprefix(name) in endings}


def _flash(image: bytes) -> int:
    """The code, constants and initial values of a 32-bit ELF file."""
    table, entry_size, count = struct.unpack_from("<32xI10xHH", image)
    sections = (struct.unpack_from("<4xII8xI", image, table + i * entry_size) for i in range(count))
    return sum(size for kind, flags, size in sections if flags & _LOADED and kind != _NO_BYTES)
