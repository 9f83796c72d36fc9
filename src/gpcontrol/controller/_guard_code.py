"""`NAME_guard` as routines: the update, the check, and a search for a safe input near the proposal.

The search is along the line from the law's input to an *aim*, and a point on it is a *share* of the way. With one input
the aim is the proposal. With several it is a guess at the nearest safe input, so that those which do no harm are left
alone. Every input that the guard gives is either the law's, or was itself found safe. Nothing rests on that guess, nor
on the safe shares being an interval.

The greatest share that is safe for one period would bounce the plant off a limit, and chatter between pushing and
braking. So the search is for an input that could be held for two periods, which brings the plant to rest there.
"""

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._check import STAGES
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._guard import Intervention
from gpcontrol.controller._look_ahead import LookAhead
from gpcontrol.controller._nearest_safe import nearest_routine
from gpcontrol.controller._step import StepCode
from gpcontrol.controller._update import state_record, update_code
from gpcontrol.expr import Members, Routine, Term, Variable, View, where

# The periods for which a changed input must be safe to hold. More steadies it under noise, and changes it more.
_HELD = 2
# Each halving of the shares costs a look-ahead.
_HALVINGS = 5

LOOK_AHEADS = 3 + _HALVINGS
"""The most whole ones in a call: for the present state, the proposal, each halving, and the input found."""


class GuardCode:
    """The routines of a formula's guard.

    Attributes:
        foresee: `(a, u, results)` carries the argument `a` one step on under `u`, with the `results` of `Check.model`.
        safe: `(x, previous, u, bounds, latest, periods)` holds `u` within its own limits, and returns whether it is
            then safe for so many periods.
        choose: `(s, y, p, wanted, u, bounds, latest)` is the guard, with its margins as data.
        guard: `(s, y, p, wanted, u)` returns the update's status.
    """

    def __init__(self, formula: Formula) -> None:
        assert formula.check is not None
        assert formula.guard is not None
        self._formula, self._check, self._guard = formula, formula.check, formula.guard
        self._ahead, self._inputs = LookAhead.of(formula), len(formula.signature.inputs)
        self._results = len(self._check.model["outputs"][0])
        self.foresee = self._foresee()
        self.safe = self._safe()
        self.choose = self._choose()
        r = Routine("guard")
        bounds = expr.table("guard_bounds", self._guard.bounds(self._check, formula.precision))
        self.guard = r.returns(r.result_of("status", self.choose, *self._call(r), bounds, self._guard.latest))

    def _call(self, r: Routine) -> tuple[Members, View, View, View, View]:
        interface, state = self._formula.interface, r.record("s", state_record(self._formula))
        y, p = r.input("y", len(interface.states)), r.input("p", len(interface.given))
        return state, y, p, r.input("wanted", self._inputs), r.output("u", self._inputs)

    def _foresee(self) -> Routine:
        r = Routine("foresee", "Carries the argument a one step on, under the input u.")
        a, u = r.inout("a", len(self._formula.box)), r.input("u", self._inputs)
        results = r.output("results", self._results)
        self._ahead.predict(r, a, u, results)
        self._ahead.move_on(r, a, u, results)
        return r

    def _safe(self) -> Routine:
        about = "Holds u within its limits. Returns whether the law could keep every limit after some periods of it."
        r, check, states = Routine("safe", about), self._check, len(self._formula.signature.states)
        x, previous = r.input("x", len(self._formula.box)), r.input("previous", self._inputs)
        u, bounds = r.inout("u", self._inputs), r.input("bounds", self._guard.margins.shape)
        latest, periods = r.scalar("latest", "int"), r.scalar("periods", "int")
        a, results = r.local("a", len(x)), r.local("results", self._results)
        safe = self._hold(r, x, previous, u)
        a[:] = x
        for period in r.loop(_HELD):
            r.leave_if(period >= periods)
            r.call(self.foresee, a, u, results)
            for i in r.loop(states):
                safe.set(safe & a[i].within(bounds[0, i], bounds[0, states + i]))
            for i in r.loop(check.constraints):
                safe.set(safe & (results[states + i] <= bounds[STAGES, 2 * states + i]))
        with r.when(safe):
            timing = check.stay, check.earliest, latest
            safe.set(r.result_of("code", self._ahead.routine, a, bounds[:STAGES], *timing) == 0)
        return r.returns(safe)

    def _hold(self, r: Routine, x: View, previous: View, u: View) -> Variable:
        """Within the plant's limits, rate limits and constraints on the input. Returns whether that could be done."""
        code, rates = StepCode.of(self._formula), self._guard.rate_limits
        low, high = r.local("low", len(u)), r.local("high", len(u))
        low[:], high[:] = code.hard.tolist()
        # The previous input and the sum are both rounded, as in the step.
        slack = 4 * float(np.finfo(self._formula.precision).eps) * np.maximum(np.abs(code.hard).max(axis=0), rates)
        for k in np.flatnonzero(np.isfinite(rates)).tolist():
            move = max(float(rates[k] - slack[k]), 0.0)
            low[k] = (previous[k] - move).clamped(*code.hard[:, k])
            high[k] = (previous[k] + move).clamped(*code.hard[:, k])
        for i in r.loop(len(u)):
            u[i] = u[i].clamped(low[i], high[i])
        return r.variable("safe", True if code.keep is None else r.result_of("kept", code.keep, x, low, high, u))

    def _choose(self) -> Routine:
        r, check = Routine("choose", "The guard, for these bounds on the look-ahead."), self._check
        state, y, p, wanted, u = self._call(r)
        margins = r.input("bounds", self._guard.margins.shape), r.scalar("latest", "int")
        proposal, previous, trial = (r.local(name, len(u)) for name in ("proposal", "previous", "trial"))
        r.note("Copies, since wanted may be u or s->input.")
        proposal[:], previous[:] = wanted, state["input"]
        status = r.result_of("status", update_code(self._formula).update, state, y, p, u)
        did, share = r.variable("did", int(Intervention.UNSOUND)), r.variable("share", 0.0)
        with r.when(status < 2):
            timing = check.stay, check.earliest, check.latest
            code = r.result_of("code", self._ahead.routine, state["argument"], self._ahead.bounds, *timing)
            did.set(int(Intervention.REFUSED))
            did.set(where(code == 0, int(Intervention.NO_PROPOSAL), did))
        with r.when((did == int(Intervention.NO_PROPOSAL)) & expr.every([entry.is_finite() for entry in proposal])):
            trial[:] = proposal
            question = state["argument"], previous, trial, *margins
            with r.when(r.result_of("whole", self.safe, *question, 1)):
                same = r.let("same", expr.every([a == b for a, b in zip(trial, proposal, strict=True)]))
                u[:] = [where(same, *pair) for pair in zip(proposal, trial, strict=True)]
                did.set(int(Intervention.CLAMPED))
                did.set(where(same, int(Intervention.PASSED), did))
                share.set(1.0)
            with r.otherwise():
                did.set(int(Intervention.CHANGED))
                self._search(r, question, u, share)
        state["input"][:] = u
        state.number("share").set(share)
        state.number("intervened").set(did)
        return r.returns(status)

    def _search(self, r: Routine, question: tuple[View, View, View, View, Term], u: View, share: Variable) -> None:
        """Move `u` from the law's input towards the unsafe one of the `question`, which are the arguments of `safe`."""
        x, previous, trial, bounds, _ = question
        aim, found = r.local("aim", len(u)), r.local("found", len(u))
        if len(u) > 1:
            r.call(nearest_routine(self._formula, self.foresee, _HELD), x, bounds, previous, trial, aim)
        else:
            aim[:] = trial
        found[:], step = u, r.variable("step", 1.0)
        for _ in r.loop(_HALVINGS):
            step *= 0.5
            for i in r.loop(len(u)):
                trial[i] = u[i] + (share + step) * (aim[i] - u[i])
            with r.when(r.result_of("lasting", self.safe, *question, _HELD)):
                share += step
                found[:] = trial
        with r.when(share > 0.0):
            r.note("The law may have to take over after just one period.")
            trial[:] = found
            with r.when(r.result_of("sure", self.safe, *question, 1)):
                u[:] = trial
            with r.otherwise():
                share.set(0.0)
