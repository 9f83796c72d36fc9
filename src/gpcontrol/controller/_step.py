"""`NAME_step`: hold the argument within its box, ask the law, and hold its input within the limits.

It returns a status: 0 if all is well, 1 for an argument that is outside the box or unfamiliar, 2 for one that is not
finite, and 3 if no input was found that keeps the constraints. Its rounding is part of every file format.
"""

import weakref

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import _format1, _local, _ridge_code
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._input_search import keep_routine
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.controller._rounding import rounded
from gpcontrol.expr import Routine, Variable, View, where

# Up to this many arguments are compared one by one, which keeps the clamps off the path from x to u. More take a loop.
_COMPARED_SINGLY = 16


class StepCode:
    """The routines of a formula's step, and the numbers that they round.

    Attributes:
        step: `(x, u)` returns the status.
        rest: From the parameters to the state and the input at rest, side by side, as well as the formula knows them.
        law: The routines of the law.
        limit: `(x, a, y)` holds the input `y` within its limits, for the argument `x`, which is `a` within its box.
            If there are constraints on the input, it returns whether `y` keeps them.
        keep: The search for an input that keeps the constraints, if there are any.
        box: (2, n_args) within which the argument is held.
        hard: (2, n_inputs) the plant's limits on the inputs.
        moves: For each input with a rate limit, the least and the greatest change that the step adds to the previous
            one.
    """

    def __init__(self, formula: Formula) -> None:
        law, precision, inputs = formula.law, formula.precision, formula.signature.inputs
        if isinstance(law, RidgeLaw):
            self.law = _ridge_code.code(law, precision)
        else:
            self.law = (_local if law.rational else _format1).code(law)
        self.box = rounded(formula.box.low, formula.box.high, precision, outwards=True)
        self.hard = rounded(inputs.low, inputs.high, precision)
        self.moves = self._safe(formula, formula.moves)
        self.keep = None if formula.constraints is None else keep_routine(formula.constraints, inputs, precision)
        self.rest = self.law.rest or _rest(formula)
        self.limit = self._limit(formula)
        self.step = self._step(formula)

    @staticmethod
    def of(formula: Formula) -> "StepCode":
        """The same object for one formula, since a file of C may hold only one routine of each name."""
        if formula not in _CODE:
            _CODE[formula] = StepCode(formula)
        return _CODE[formula]

    def _safe(self, formula: Formula, moves: Array) -> dict[int, tuple[float, float]]:
        # The previous input and the sum are both rounded. Twice that much is left free, so no move exceeds its limit.
        slack = 4 * float(np.finfo(formula.precision).eps) * np.abs([*self.hard, *moves]).max(axis=0)
        return {k: (min(moves[0, k] + slack[k], 0.0), max(moves[1, k] - slack[k], 0.0)) for k in formula.rated}

    def _step(self, formula: Formula) -> Routine:
        r, nu = Routine("step"), len(formula.rest)
        x, u = r.input("x", len(formula.box)), r.output("u", nu)
        a, y = r.local("a", len(x)), r.local("y", nu)
        status, finite = r.variable("status", 0), r.variable("finite", True)
        self._hold(r, x, a, status, finite)
        with r.when(finite):
            if self.law.law.result is None:
                r.call(self.law.law, a, y)
            else:
                status.set(where(r.result_of("familiar", self.law.law, a, y), status, 1))
        with r.otherwise():
            y[:] = formula.rest.astype(float).tolist()
            status.set(2)
        if self.keep is None:
            r.call(self.limit, x, a, y)
        else:
            status.set(where(r.result_of("kept", self.limit, x, a, y) | ~finite, status, 3))
        u[:] = y
        return r.returns(status)

    def _hold(self, r: Routine, x: View, a: View, status: Variable, finite: Variable) -> None:
        """`a` becomes `x` within the box."""
        box = expr.table("box", self.box)
        if len(x) <= _COMPARED_SINGLY:
            a[:] = list(x)
            tests = [x[i].between(low, high) for i, (low, high) in enumerate(self.box.T)]
            with r.when(~expr.every(tests), shortcut=True):
                held = r.local("held", len(x))  # If the loop wrote `a`, that could not stay in registers.
                for i in r.loop(len(x)):
                    held[i] = x[i].clamped(box[0, i], box[1, i])
                    status.set(where(held[i] == x[i], status, 1))
                    finite.set(finite & x[i].is_finite())
                a[:] = list(held)
            return
        moved = r.variable("moved", 0)
        for j in r.lanes(len(x)):
            a[j] = x[j].clamped(box[0, j], box[1, j])
            moved += where(a[j] == x[j], 0, 1)
        with r.when(moved > 0):
            status.set(1)
            for j in r.loop(len(x)):
                finite.set(finite & x[j].is_finite())

    def _limit(self, formula: Formula) -> Routine:
        r = Routine(
            "limit", "Holds the input y within its limits. The argument is x, and a within its box.", inline=True
        )
        x, a, y = r.input("x", len(formula.box)), r.input("a", len(formula.box)), r.inout("y", len(formula.rest))
        previous, constraints = formula.signature.places["previous"], formula.constraints
        y[:] = [entry.clamped(*limits) for entry, limits in zip(y, np.clip(formula.limits, *self.hard).T, strict=True)]
        held = [(y, self.moves)]
        if constraints is not None:
            low, high = r.local("low", len(y)), r.local("high", len(y))
            low[:], high[:] = self.hard.tolist()
            widest = self._safe(formula, np.outer([-1, 1], constraints.rate_limits))
            held += [(low, widest), (high, widest)]
        for k in self.moves:
            r.note(f"The rate limit of {formula.signature.inputs.names[k]}.")
            with r.when(x[previous[k]].is_finite()):
                for values, moves in held:
                    values[k] = values[k].clamped(*(a[previous[k]] + move for move in moves[k]))
                    values[k] = values[k].clamped(*self.hard[:, k])
        if self.keep is None:
            return r
        known, middle = r.local("known", len(x)), expr.table("middle", formula.box.centre)
        for i in r.loop(len(x)):
            known[i] = where(x[i].is_finite(), x[i], middle[i])
        return r.returns(r.result_of("kept", self.keep, known, low, high, y))


_CODE: weakref.WeakKeyDictionary[Formula, StepCode] = weakref.WeakKeyDictionary()


def step_routine(formula: Formula) -> Routine:
    """`(x, u)` returns the status."""
    return StepCode.of(formula).step


def _rest(formula: Formula) -> Routine:
    about = "The state and the input at rest, for the parameters."
    if formula.resting is not None:
        return expr.routine_of(formula.resting, "rest", about)
    r, signature = Routine("rest", about, inline=True), formula.signature
    r.input("p", len(signature.parameters))
    typical = [*signature.blocks(formula.box.centre).states.tolist(), *formula.rest.astype(float).tolist()]
    r.output("rest", len(typical))[:] = typical
    return r
