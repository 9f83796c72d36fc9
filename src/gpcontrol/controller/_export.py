"""A controller as files of C. An export is a list of templates, filled from one context."""

import re
from typing import Any

from gpcontrol import expr, native
from gpcontrol.controller import _step, _update
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._look_ahead import check_routine
from gpcontrol.errors import Error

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


def c_file_names(name: str) -> list[str]:
    """Every file that an export under this name may write."""
    return [name + ending for ending in (".c", ".h", "_selftest.c", "_model.c", "_check_selftest.c")]


def c_files(formula: Formula, name: str, certificate: str, vectors: dict[str, Any]) -> dict[str, str]:
    """What is exported, by file name. `certificate` is text whose first line is the verdict."""
    context = _context(formula, name) | {"certificate": certificate, "verdict": certificate.partition("\n")[0]}
    # Whatever needs the plant's model has a file of its own, so that the step needs no other.
    step, model = (["step", "update"], []) if formula.observer is None else (["step"], ["update"])
    if formula.check is not None:
        model += ["check"]
    opening = _render("opening.c.j2", context)
    code = {ending: opening + _code(parts, context) for ending, parts in ((".c", step), ("_model.c", model)) if parts}
    entries = {"step": _step.step_routine(formula), "update": _update.update_code(formula).update}
    if formula.check is not None:
        entries["check"] = check_routine(formula)
    stack = {entry: expr.stack_bytes(routine, formula.precision) for entry, routine in entries.items()}
    files = {
        ".c": code[".c"],
        ".h": _render("controller.h.j2", context | {"stack": stack}),
        "_selftest.c": _render("selftest.c.j2", context | vectors),
        **code,
    }
    if formula.check is not None:
        files["_check_selftest.c"] = _render("check_selftest.c.j2", context | vectors)
    return {name + ending: text for ending, text in files.items()}


def standalone_c(formula: Formula, name: str, *more: str, **context: Any) -> str:
    """The definition of `NAME_step` that needs no other file, followed by `more` parts."""
    state = expr.c_record(_update.state_record(formula), name, formula.precision) if "update" in more else ""
    return state + _code(["step", *more], context | _context(formula, name))


def rendered(template: str, formula: Formula, name: str, **context: Any) -> str:
    """One template by itself."""
    return _render(template, context | _context(formula, name))


def _code(parts: list[str], context: dict[str, Any]) -> str:
    """The routines that are among the parts, and then the templates."""
    name, precision = context["name"], context["precision"]
    formula, step = context["formula"], _step.step_routine(context["formula"])
    defined = [step] if "step" in parts else []
    defined += _update.update_code(formula) if "update" in parts else ()
    defined += [check_routine(formula)] if "check" in parts else []
    routines = expr.c_source(defined, name, precision, elsewhere=[] if "step" in parts else [step])
    templates = [part for part in parts if part not in ("step", "update", "check")]
    return routines + "".join(_render(f"{part}.c.j2", context) for part in templates)


def _render(template: str, context: dict[str, Any]) -> str:
    return native.render("gpcontrol.controller", template, **context)


def _context(formula: Formula, name: str) -> dict[str, Any]:
    return {
        **_update.context(formula, name),
        "formula": formula,
        "name": check_name(name),
        "real": native.C_TYPES[formula.precision],
        "precision": formula.precision,
        "nx": len(formula.box),
        "nu": len(formula.signature.inputs),
    }
