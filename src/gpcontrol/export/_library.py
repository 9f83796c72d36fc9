"""A controller as a library: one folder that CMake, PlatformIO and Arduino each take as it is.

The layout is Arduino's, which the other two can follow. Arduino and PlatformIO compile all that is in `src`, so that
holds the export's C and nothing else. Sketches are in `examples`, and programs of plain C in `extras`.

Of the user's text, only the export's name stands in a build file, and it is an identifier. The names of signals stand
in comments of C alone.
"""

import json
from pathlib import PurePosixPath

from gpcontrol.controller import Certificate, Formula
from gpcontrol.errors import Error
from gpcontrol.export._c_files import c_file_names, rendered

# The order matters: Clang's -fno-fast-math sets the other two again.
_EXACT_FLAGS = ("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno")
_VERSION = "1.0.0"
_FROM_TEMPLATES = (
    "README.md",
    "CMakeLists.txt",
    "library.properties",
    "examples/MainLoop/MainLoop.ino",
    "examples/SelfTest/SelfTest.ino",
    "extras/main.c",
    "extras/selftest.c",
)
# The headers of Arduino's core, which a sketch would find in place of NAME.h where the file system ignores case.
_ARDUINO_HEADERS = """arduino binary client hardwareserial ipaddress pins_arduino pluggableusb print printable server
stream udp usbapi usbcore usbdesc variant wcharacter wstring"""


def library_sources(name: str) -> list[str]:
    """Every file that the library's `src` may hold."""
    return [f"src/{file}" for file in c_file_names(name)]


def library_files(formula: Formula, name: str, certificate: Certificate, files: dict[str, str]) -> dict[str, str]:
    """Each file's text by its path in the folder, from the `files` of the C export."""
    if name.lower() in _ARDUINO_HEADERS.split():
        raise Error(f"The name {name!r} is that of a header of Arduino. Choose another, such as '{name}_control'.")
    description = f"A controller made by gpcontrol: {certificate.summary}."
    clock, ticks = _period(formula.signature.dt)
    context = {
        "description": description,
        "certified": certificate.certified,
        "version": _VERSION,
        "sources": [file for file in files if file.endswith(".c")],
        "exact_flags": _EXACT_FLAGS,
        "wrong_cases": f"{name}_selftest()" + ("" if formula.check is None else f" + {name}_check_selftest()"),
        "clock": clock,
        "ticks": ticks,
    }
    manifest = {
        "name": name,
        "version": _VERSION,
        "description": description,
        "frameworks": "*",
        "platforms": "*",
        "headers": f"{name}.h",
        "build": {"flags": _EXACT_FLAGS},
    }
    library = {
        path: rendered(f"library/{PurePosixPath(path).name}.j2", formula, name, **context) for path in _FROM_TEMPLATES
    }
    library["library.json"] = json.dumps(manifest, indent=2) + "\n"
    return library | {f"src/{file}": text for file, text in files.items()}


def _period(seconds: float) -> tuple[str, int]:
    """Arduino's finest clock that can count the period to 0.1%, and its ticks. They are 0 if none can."""
    for clock, ticks in (("micros", 1e6 * seconds), ("millis", 1e3 * seconds)):
        if ticks < 2**31 and abs(round(ticks) - ticks) <= 1e-3 * ticks:
            return clock, round(ticks)
    return "micros", 0
