"""A controller as files of C. An export is a list of templates, filled from one context."""

import re
from typing import Any

from gpcontrol import native
from gpcontrol.controller import _format1
from gpcontrol.controller._formula import Formula
from gpcontrol.errors import Error

# The ending of each file's name, and its template.
_C_FILES = {".c": "format1.c.j2", ".h": "controller.h.j2", "_selftest.c": "selftest.c.j2"}
_RESERVED = """alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do
double else enum explicit export extern false float for friend goto if inline int long namespace new not nullptr
operator or private protected public register restrict return short signed sizeof static struct switch template this
throw true try typedef typename typeof union unsigned using virtual void volatile while xor
assert complex ctype errno limits math signal stddef stdint stdio stdlib string time"""


def check_name(name: str) -> str:
    """Refuse a name that cannot serve as a C prefix and as the name of a header."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise Error(
            f"The name {name!r} must be a C identifier: a letter, then up to 47 letters, digits or underscores."
        )
    if name.lower() in _RESERVED.split():
        raise Error(f"The name {name!r} is a keyword or a standard header of C or C++. Choose another.")
    return name


def c_files(formula: Formula, name: str, certificate: str, vectors: dict[str, Any]) -> dict[str, str]:
    """What is exported, by file name. `certificate` is text whose first line is the verdict."""
    about = {"certificate": certificate, "verdict": certificate.partition("\n")[0], "header": True}
    context = _context(formula, name) | about | vectors
    return {name + ending: native.render("gpcontrol.controller", file, **context) for ending, file in _C_FILES.items()}


def standalone_c(formula: Formula, name: str, *more: str, **context: Any) -> str:
    """The definition of `NAME_step` that needs no other file, followed by `more` templates."""
    context |= _context(formula, name) | {"header": False}
    return "".join(native.render("gpcontrol.controller", file, **context) for file in (_C_FILES[".c"], *more))


def _context(formula: Formula, name: str) -> dict[str, Any]:
    return _format1.context(formula, check_name(name)) | {
        "formula": formula,
        "name": name,
        "real": native.C_TYPES[formula.precision],
        "precision": formula.precision,
        "nx": len(formula.box),
        "nu": len(formula.signature.inputs),
    }
