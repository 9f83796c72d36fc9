"""A controller as files of C: its routines, their header, and self-tests."""

from typing import Any

from gpcontrol import expr, native
from gpcontrol.controller import Certificate, Formula, StepCode, c_context, entry_points
from gpcontrol.export._footprint import budgets
from gpcontrol.export._names import check_name


def c_file_names(name: str) -> list[str]:
    """Every file that an export under this name may write."""
    return [name + ending for ending in (".c", ".h", "_selftest.c", "_model.c", "_check_selftest.c")]


def c_files(formula: Formula, name: str, certificate: Certificate, vectors: dict[str, Any]) -> dict[str, str]:
    """What is exported, by file name."""
    entries, precision = entry_points(formula), formula.precision
    shared = {"certificate": str(certificate), "verdict": certificate.verdict, **vectors}
    # Whatever needs the plant's model has a file of its own, so that the step needs no other.
    alone = [entries[entry] for entry in ("step", *(("init", "resume", "update") if formula.observer is None else ()))]
    modelled = [routine for routine in entries.values() if routine not in alone]
    opening = rendered("opening.c.j2", formula, name, **shared)
    files = {
        ".c": opening + expr.c_source(alone, name, precision),
        ".h": rendered("controller.h.j2", formula, name, budgets=budgets(formula), **shared),
        "_selftest.c": rendered("selftest.c.j2", formula, name, **shared),
    }
    if modelled:
        files["_model.c"] = opening + expr.c_source(modelled, name, precision, elsewhere=alone)
    if formula.check is not None:
        files["_check_selftest.c"] = rendered("check_selftest.c.j2", formula, name, **shared)
    return {name + ending: text for ending, text in files.items()}


def step_source(formula: Formula, name: str) -> str:
    """The definition of `NAME_step` that needs no other file."""
    return expr.c_source([StepCode.of(formula).step], check_name(name), formula.precision)


def rendered(template: str, formula: Formula, name: str, **more: Any) -> str:
    """One of this package's templates, filled with what `c_context` knows of the formula, and with `more`."""
    context = c_context(formula, check_name(name)) | {"flash_macro": expr.FLASH_MACRO} | more
    return native.render("gpcontrol.export", template, **context)
