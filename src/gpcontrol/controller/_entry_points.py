"""The functions that firmware calls, and what C that is written around them needs to know."""

from typing import Any

from gpcontrol import expr, native
from gpcontrol.controller import _update
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._guard import Intervention
from gpcontrol.controller._guard_code import LOOK_AHEADS, GuardCode
from gpcontrol.controller._look_ahead import check_routine
from gpcontrol.controller._step import step_routine


def entry_points(formula: Formula) -> dict[str, expr.Routine]:
    """Each routine by its name: "step", "init", "resume", "update", and "check" and "guard" if the formula has them."""
    routines = [step_routine(formula), *_update.update_code(formula)]
    routines += [check_routine(formula)] if formula.check else []
    routines += [GuardCode(formula).guard] if formula.guard else []
    return {routine.name: routine for routine in routines}


def c_context(formula: Formula, name: str) -> dict[str, Any]:
    """For the templates of bindings, headers and self-tests. `narrow` is C that rounds a double to the precision."""
    numbers = {"real": native.C_TYPES[formula.precision], "precision": formula.precision}
    return {
        **_update.context(formula, name),
        **numbers,
        "formula": formula,
        "name": name,
        "interventions": Intervention,
        "look_aheads": LOOK_AHEADS,
        "nx": len(formula.box),
        "nu": len(formula.signature.inputs),
        "narrow": native.render("gpcontrol.controller", "narrow.c.j2", **numbers),
    }
