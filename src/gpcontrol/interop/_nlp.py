"""Somebody else's nonlinear program as a teacher."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.mpc import Teacher
from gpcontrol.mpc._solver import QUIET_IPOPT, interruptible
from gpcontrol.plant import Plant

# How far a solution may be past a bound, relative to one plus the bound's size. It is IPOPT's own default.
_SLACK = 1e-4


class NlpLaw:
    """Solves with IPOPT, always from a guess that depends on the argument alone.

    Args:
        problem: From `(x, p)` to `(f, g)`.
        setup: From the argument to `p`, `lbx`, `ubx`, `lbg`, `ubg` and `guesses`, which has a column for each attempt.
        first_input: From `(x, p)` to the input.
        options: The user's options for `casadi.nlpsol`.
    """

    def __init__(
        self, problem: ca.Function, setup: ca.Function, first_input: ca.Function, options: Mapping[str, Any]
    ) -> None:
        self.functions, self.options = (problem, setup, first_input), dict(options)
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return NlpLaw, (*self.functions, self.options)

    def __call__(self, argument: Array) -> Array | None:
        """The input, or None where IPOPT finds the problem infeasible. Any other failure raises."""
        problem, setup, first_input = self.functions
        if not hasattr(self._threads, "solver"):
            self._threads.solver = ca.nlpsol("teacher", "ipopt", problem, self.options | QUIET_IPOPT)
        solver, data = self._threads.solver, setup(argument=argument)
        for guess in ca.horzsplit(data.pop("guesses")):
            with interruptible():
                result = solver(x0=guess, **data)
            status = solver.stats()["return_status"]
            if solver.stats()["success"]:
                if all(_within(result[name], data[f"lb{name}"], data[f"ub{name}"]) for name in "xg"):
                    return np.asarray(first_input(result["x"], data["p"])).ravel()
                status = "a solution that breaks its constraints"
            elif status == "Infeasible_Problem_Detected":
                return None
        raise RuntimeError(f"IPOPT ended with {status}")


def _within(values: ca.DM, low: ca.DM, high: ca.DM) -> bool:
    found = values.full()
    slack = _SLACK * (1 + np.abs(found))
    return bool(np.all((found >= low.full() - slack) & (found <= high.full() + slack)))


def problem_function(x: Any, p: Any, f: Any, g: Any) -> ca.Function:
    """The `problem` of an `NlpLaw`, in scalar operations where possible, since they run several times faster."""
    problem = ca.Function("problem", [x, p], [f, g], ["x", "p"], ["f", "g"])
    try:
        return problem.expand()
    except RuntimeError:  # it calls an integrator or an interpolant
        return problem


def setup_function(argument: Any, **outputs: Any) -> ca.Function:
    """The `setup` of an `NlpLaw`, from expressions in `argument`."""
    values = [ca.densify(ca.MX(value)) for value in outputs.values()]
    return ca.Function("setup", [argument], values, ["argument"], list(outputs))


class NlpTeacher(Teacher):
    """A teacher whose fingerprint is that of its program."""

    def __init__(self, law: NlpLaw, plant: Plant, **options: Any) -> None:
        super().__init__(law, plant, **options)
        self._program = law

    @functools.cached_property
    def fingerprint(self) -> str:
        functions = [function.serialize() for function in self._program.functions]
        return storage.digest("NlpTeacher", dict(self.statement), functions, repr(self._program.options))
