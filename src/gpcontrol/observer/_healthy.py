"""An observer whose sensors are sound, as CasADi functions that training can differentiate.

They are the shipped routines, written out. A surprise is still set aside and then followed, so a run through a step of
a load is the one that ships. Only the tests for faulty sensors are left out.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import casadi as ca

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.observer._filter import Filter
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
    """

    memory: Array
    entries: int
    correct: ca.Function
    predict: ca.Function
    advance: ca.Function
    steady: bool


def healthy(observer: Filter) -> Healthy:
    steady = observer.stand_in is not None
    if observer.stand_in is not None:
        observer = replace(observer, gain=observer.stand_in)
    routines, first, entries = Routines(observer, faults=False), observer.belief, len(observer.box)
    correct, predict, advance = (
        expr.from_graph(expr.unrolled(routine)) for routine in (routines.correct, routines.predict, routines.advance)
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

    return Healthy(first[live], entries, on_live(correct), predict, on_live(advance), steady)
