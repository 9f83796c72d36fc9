"""`NAME_check` as routines: the shipped step and one period of the model, in a loop."""

import weakref

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._check import FIRST_LIMIT, STAGES, Check
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._rounding import rounded
from gpcontrol.controller._step import step_routine
from gpcontrol.expr import Routine, Variable, View, where

_UNDECIDED, _DOES_NOT_ARRIVE, _NOT_FINITE = -1, 1, 2
_ABOUT = "Runs the law on the model from x. `bounds` has a row for each stage: step 0, 1, 2, 3 and 4, 5 to 8, ..."
_OUTLOOK = "One step of the model: the next state, then the constraints, then results that are at most 0 on arrival."


class LookAhead:
    """The look-ahead of a `check`, and its step of the model. `most` bounds its loop, whatever `latest` is.

    Attributes:
        routine: `(x, bounds, stay, earliest, latest)` returns the code.
        bounds: The check's own.
    """

    def __init__(self, formula: Formula, check: Check, most: int) -> None:
        self._check, self._outlook = check, expr.routine_of(check.model, "outlook", _OUTLOOK)
        self._ode = None if check.ode is None else check.ode.routine("ode")
        about = "For each stage: the least value of each state, the greatest, then the greatest of each constraint."
        self.bounds = expr.table("bounds", check.bounds(formula.precision), about)
        self.routine = self._routine(formula, most)

    @staticmethod
    def of(formula: Formula) -> "LookAhead":
        """The same object for one formula, since a file of C may hold only one routine of each name."""
        assert formula.check is not None
        if formula not in _CODE:
            _CODE[formula] = LookAhead(formula, formula.check, formula.check.latest)
        return _CODE[formula]

    def predict(self, r: Routine, a: View, u: View, results: View) -> None:
        """Write the `results` of `Check.model` for the argument `a` and the input `u`, with any ODE's step added."""
        r.call(self._outlook, a, u, results)
        if self._ode is not None:
            states = len(self._check.signature.states)
            following = r.local("following", states)
            following[:] = a[:states]
            r.call(self._ode, following, a, u)
            for i in r.loop(states):
                results[i] += following[i]

    def move_on(self, r: Routine, a: View, u: View, results: View) -> None:
        """Make `a` the next argument. Each preview moves up by one step, and keeps its last value."""
        signature = self._check.signature
        a[: len(signature.states)] = results[: len(signature.states)]
        for first in np.take(signature.places["parameters"], signature.previewed).tolist():
            for i in r.loop(first, first + signature.ahead):
                a[i] = a[i + 1]
        for k, place in enumerate(signature.places["previous"].tolist()):
            a[place] = u[k]

    def _routine(self, formula: Formula, most: int) -> Routine:
        r, signature, check = Routine("look_ahead", _ABOUT), formula.signature, self._check
        x, bounds = r.input("x", len(formula.box)), r.input("bounds", (STAGES, check.margins.shape[1]))
        stay, earliest, latest = (r.scalar(name, "int") for name in ("stay", "earliest", "latest"))
        a, u = r.local("a", len(x)), r.local("u", len(signature.inputs))
        results = r.local("results", len(check.model["outputs"][0]))
        code, stage, end_of_stage, arrived_for = (
            r.variable(name, _UNDECIDED if name == "code" else 0)
            for name in ("code", "stage", "end_of_stage", "arrived_for")
        )
        a[:] = x
        _refuse_unfit(r, formula, check, x, code)
        for t in r.loop(most + 1):
            r.leave_if((t > latest) | (code != _UNDECIDED))
            with r.when((t > end_of_stage) & (stage < STAGES - 1)):
                stage += 1
                end_of_stage.set(where(t == 1, 1, 2 * end_of_stage))
            r.call(step_routine(formula), a, u)
            self.predict(r, a, u, results)
            arrived = r.variable("arrived", True)
            for i in r.loop(len(signature.states) + check.constraints, len(results)):
                arrived.set(arrived & (results[i] <= 0.0))
            arrived_for.set(where(arrived, arrived_for + 1, 0))
            broken = _first_broken(r, check, a, results, bounds.row(stage))
            code.set(where((broken != 0) | ((arrived_for >= stay) & (t >= earliest)), broken, code))
            self.move_on(r, a, u, results)
        return r.returns(where(code == _UNDECIDED, _DOES_NOT_ARRIVE, code))


_CODE: weakref.WeakKeyDictionary[Formula, LookAhead] = weakref.WeakKeyDictionary()


def check_routine(formula: Formula) -> Routine:
    """`(x)` returns the code."""
    check, ahead, r = formula.check, LookAhead.of(formula), Routine("check")
    assert check is not None
    x = r.input("x", len(formula.box))
    return r.returns(r.result_of("code", ahead.routine, x, ahead.bounds, check.stay, check.earliest, check.latest))


def _refuse_unfit(r: Routine, formula: Formula, check: Check, x: View, code: Variable) -> None:
    """An argument that is not finite, or in which anything but a state is outside its limits."""
    whole, states = check.signature.arguments, len(check.signature.states)
    if len(x) > states:
        limits = expr.table("whole", rounded(whole.low, whole.high, formula.precision, outwards=True))
        codes = expr.table("codes", check.codes)
        for i in r.loop(len(x) - 1, states - 1, -1):
            code.set(where(x[i].within(limits[0, i], limits[1, i]), code, codes[i]))
    for i in r.loop(len(x)):
        code.set(where(x[i].is_finite(), code, _NOT_FINITE))


def _first_broken(r: Routine, check: Check, a: View, results: View, bounds: View) -> Variable:
    """The code of the first limit that the argument `a`, or the `results` of its step, break. Else 0."""
    states, broken = len(check.signature.states), r.variable("broken", 0)
    for i in r.loop(check.constraints - 1, -1, -1):
        broken.set(where(results[states + i] <= bounds[2 * states + i], broken, int(check.codes.max()) + 1 + i))
    for i in r.loop(states - 1, -1, -1):
        broken.set(where(a[i].within(bounds[i], bounds[states + i]), broken, FIRST_LIMIT + i))
    return broken
