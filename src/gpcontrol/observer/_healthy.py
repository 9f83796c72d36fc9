"""An observer whose sensors are sound, as CasADi functions that training can differentiate.

They are the shipped routines, written out. A surprise is still set aside and then followed, so a run through a step of
a load is the one that ships. Only the tests for faulty sensors are left out. The model's step and the table of gains
are called, so that their size does not count again at each use.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.expr import Routine, Term, View, table, where
from gpcontrol.observer._filter import Filter
from gpcontrol.observer._gain import Schedule
from gpcontrol.observer._routines import Routines


class Healthy(NamedTuple):
    """One period is `correct`, then `predict` once for each input that has yet to act, the law, and `advance`.

    `p` holds the present value of each of the observer's `parameters`. The caller keeps the waiting inputs.

    Attributes:
        memory: The first memory.
        entries: So many leading entries of a memory are the estimate: the states, then the estimated parameters.
        correct: `(memory, y, u, fresh) -> memory`. `u` has just acted, and `fresh` is 1 for each output that is new.
        predict: `(estimate, p, u) -> estimate`, one step later.
        advance: `(memory, p, u) -> memory`, one step later.
        steady: Whether gains that were computed beforehand stand in for a covariance that the shipped observer keeps.
        callees: What these functions call.
    """

    memory: Array
    entries: int
    correct: ca.Function
    predict: ca.Function
    advance: ca.Function
    steady: bool
    callees: list[expr.Callee]


@dataclass(frozen=True, eq=False)
class _LookedUp(Schedule):
    """A schedule that gets the present gain of a reading from the routine `fetch`, by its place among all gains."""

    fetch: Routine

    def absorb(self, r: Routine, own: View, work: View, k: Term, noise: Term) -> float:
        ages, place = table("ages", self.ages), r.local("place", 1)
        row = r.sum(len(self.ages), lambda j: where(own[0] >= ages[j], 1.0, 0.0), start=-1.0)
        place[0] = row * float(self.gains.shape[1]) + table("readings", np.arange(float(self.gains.shape[1])))[k]
        r.call(self.fetch, place, work)
        return 1.0


def healthy(observer: Filter) -> Healthy:
    steady = observer.stand_in is not None
    gain, entries = observer.stand_in or observer.gain, len(observer.box)
    callees: dict[Routine, expr.Callee] = {}
    if isinstance(gain, Schedule):
        fetch = Routine("fetch", "Stands for a lookup.")
        fetch.input("place", 1), fetch.output("gain", entries)
        callees[fetch] = expr.Lookup("observer_gain", gain.gains.reshape(-1, entries))
        gain = _LookedUp(**vars(gain), fetch=fetch)
    observer = replace(observer, gain=gain)
    routines, first, dynamics = Routines(observer, faults=False), observer.belief, observer.dynamics
    equations = expr.from_graph(expr.unrolled(routines.stepper.equations))
    callees[routines.stepper.carry] = expr.LoopedStep(
        "observer_step", equations, observer.signature.dt, dynamics.substeps, rk4=dynamics.rk4
    )
    calls = {routine: callee.function for routine, callee in callees.items()}
    correct, predict, advance = (
        expr.from_graph(expr.unrolled(routine, calls=calls))
        for routine in (routines.correct, routines.predict, routines.advance)
    )
    # Entries that only the tests for faults would change are constants here.
    whole = ca.SX.sym("whole", len(first))
    results = [function(whole, *function.sx_in()[1:]) for function in (correct, advance)]
    live = [i for i in range(len(first)) if i < entries or not all(ca.is_equal(each[i], whole[i]) for each in results)]
    memory, whole = ca.SX.sym("memory", len(live)), ca.SX(first)
    whole[live] = memory

    def on_live(function: ca.Function) -> ca.Function:
        others = function.sx_in()[1:]
        return ca.Function("healthy", [memory, *others], [ca.cse(ca.densify(function(whole, *others)[live]))])

    return Healthy(first[live], entries, on_live(correct), predict, on_live(advance), steady, list(callees.values()))
