"""A formula's guard, compiled."""

from typing import Any

import numpy as np

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller._entry_points import c_context
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._guard import Guard
from gpcontrol.controller._guard_code import GuardCode
from gpcontrol.controller._update import first_memory
from gpcontrol.loop import UPDATE_FLAGS

_FUNCTIONS = {
    "period": "int bound_period(double *, double *, double *, double *, double *, double *);",
    "peek": "void bound_peek(double *, double *, double *, double *, double *);",
    "passes": "int bound_passes(double *, double *, double *, double *);",
    "model": "void bound_model(double *, double *, double *);",
    "law": "void bound_law(double *, double *);",
}


class CompiledGuard:
    """The shipped guard, behind the functions of `guard_binding.c.j2`. Its margins are data, in `numbers`."""

    def __init__(self, formula: Formula) -> None:
        assert formula.guard is not None
        self.formula, context = formula, c_context(formula, "guard")
        routines = expr.c_source([GuardCode(formula).choose], "guard", formula.precision)
        binding = native.render("gpcontrol.controller", "guard_binding.c.j2", **context)
        self.source = "#include <stdint.h>\n" + context["state"] + routines + binding
        self.library = native.load(self.source, "".join(_FUNCTIONS.values()), flags=UPDATE_FLAGS)
        self.numbers = self.numbers_of(formula.guard)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledGuard, (self.formula,)

    def numbers_of(self, guard: Guard) -> Array:
        """Those of a guard with other margins."""
        assert self.formula.check is not None
        return np.append(guard.latest, guard.bounds(self.formula.check, self.formula.precision))

    @property
    def by_address(self) -> dict[str, int]:
        """What other C in this process needs to call each function."""
        ffi, lib = self.library
        return {name: int(ffi.cast("uintptr_t", getattr(lib, f"bound_{name}"))) for name in _FUNCTIONS}

    def period(self, memory: Array, y: Array, p: Array, wanted: Array) -> tuple[Array, int]:
        """The input and the status. `memory` is laid out as `first_memory`, and is changed in place."""
        u = np.empty(len(wanted))
        status = self.library.lib.bound_period(*map(self.library.pointer, (self.numbers, memory, y, p, wanted, u)))
        return u, status

    def peek(self, memory: Array, y: Array, p: Array) -> tuple[Array, Array]:
        """The argument and the law's input that the next period will have."""
        argument, u = np.empty(len(self.formula.box)), np.empty(len(self.formula.signature.inputs))
        self.library.lib.bound_peek(*map(self.library.pointer, (memory, y, p, argument, u)))
        return argument, u

    def record(self, cases: Array) -> dict[str, Any]:
        """Known cases for the self-test. A row of `cases` is a memory, the readings, the parameters and a proposal."""
        cases, interface, results = cases.astype(self.formula.precision).astype(float), self.formula.interface, []
        ends = np.cumsum([len(first_memory(self.formula)), len(interface.states), len(interface.given)])
        for case in cases:
            memory, *given = np.split(case.copy(), ends)
            u, status = self.period(memory, *given)
            results.append((u.tolist(), status, int(memory[-1])))
        inputs, statuses, interventions = map(list, zip(*results, strict=True))
        return {"cases": cases.tolist(), "inputs": inputs, "statuses": statuses, "interventions": interventions}

    def reproduces(self, known: dict[str, Any]) -> bool:
        return self.record(np.array(known["cases"])) == known
