"""What a controller takes on a microcontroller: flash, stack and work, with everything that each call needs."""

import struct
from contextlib import suppress
from dataclasses import dataclass

from gpcontrol import expr, native
from gpcontrol.controller import Formula, entry_points
from gpcontrol.errors import Error

_CALLS = ("step", "update", "check", "guard")
# Of a section of an ELF file: the flag that it is loaded, and the type of one that has no bytes of its own.
_LOADED, _NO_BYTES = 2, 8


def budgets(formula: Formula) -> dict[str, tuple[int, int]]:
    """For each call that runs in the loop, the most bytes of stack and the most operations."""
    routines = {call: routine for call, routine in entry_points(formula).items() if call in _CALLS}
    return {call: (expr.stack_bytes(r, formula.precision), expr.operations(r)) for call, r in routines.items()}


@dataclass(frozen=True)
class Footprint:
    """`flash` is the bytes of the whole export but its self-tests, linked for a Cortex-M4F.

    It is None where the code does not link by itself, as in float64, for which that processor needs a library.
    """

    name: str
    flash: int | None
    budgets: dict[str, tuple[int, int]]

    @classmethod
    def of(cls, formula: Formula, name: str, files: dict[str, str]) -> "Footprint":
        """From the `files` of the C export."""
        flash, functions = None, [f"{name}_{entry}" for entry in entry_points(formula)]
        with suppress(Error):
            flash = _flash(native.cortex_m4_image(firmware(name, files), functions))
        return cls(name, flash, budgets(formula))

    def __str__(self) -> str:
        lines = [
            f"{self.name}_{call} takes at most {stack:,} bytes of stack and about {operations:,} operations."
            for call, (stack, operations) in self.budgets.items()
        ]
        if self.flash is not None:
            lines.append(f"Linked for a Cortex-M4F, all of it takes {self.flash:,} bytes of flash.")
        return "\n".join(lines)


def firmware(name: str, files: dict[str, str]) -> dict[str, str]:
    """The files of an export that run on the plant: all but the self-tests."""
    endings = (".h", ".c", "_model.c")
    return {file: text for file, text in files.items() if file.removeprefix(name) in endings}


def _flash(image: bytes) -> int:
    """The code, constants and initial values of a 32-bit ELF file."""
    table, entry_size, count = struct.unpack_from("<32xI10xHH", image)
    sections = (struct.unpack_from("<4xII8xI", image, table + i * entry_size) for i in range(count))
    return sum(size for kind, flags, size in sections if flags & _LOADED and kind != _NO_BYTES)
