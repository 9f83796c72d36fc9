"""The functions that firmware calls, and what C that is written around them needs to know."""

from typing import Any

from gpcontrol import expr, native
from gpcontrol.controller import _update
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._look_ahead import check_routine
from gpcontrol.controller._step import step_routine


def entry_points(formula: Formula) -> dict[str, expr.Routine]:
    """Each routine by its name: "step", "init", "resume", "update", and "check" if the formula has one."""
    routines = [step_routine(formula), *_update.update_code(formula)]
    return {routine.name: routine for routine in routines + ([check_routine(formula)] if formula.check else [])}


def c_context(formula: Formula, name: str) -> dict[str, Any]:
    """For the templates of bindings, headers and self-tests. `narrow` is C that rounds a double to the precision."""
    numbers = {"real": native.C_TYPES[formula.precision], "precision": formula.precision}
    return {
        **_update.context(formula, name),
        **numbers,
        "formula": formula,
        "name": name,
        "nx": len(formula.box),
        "nu": len(formula.signature.inputs),
        "narrow": native.render("gpcontrol.controller", "narrow.c.j2", **numbers),
    }
