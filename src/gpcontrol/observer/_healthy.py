"""An observer whose sensors are sound, as CasADi functions that training can differentiate."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import casadi as ca

from gpcontrol import expr
from gpcontrol.arrays import Array

if TYPE_CHECKING:
    from gpcontrol.observer._observer import Observer


class Healthy(NamedTuple):
    """One period is `correct`, then `predict` once for each input that has yet to act, the law, and `advance`.

    `p` holds the present value of each of the observer's `parameters`. The caller keeps the waiting inputs.

    Attributes:
        memory: The first memory.
        entries: So many leading entries of a memory are the estimate: the states, then the estimated parameters.
        correct: `(memory, y, u, fresh) -> memory`. `u` has just acted, and `fresh` is 1 for each output that is new.
        predict: `(estimate, p, u) -> estimate`, one step later.
        advance: `(memory, p, u) -> memory`, one step later.
        steady: Whether a steady gain stands in for the covariance that the shipped observer keeps.
    """

    memory: Array
    entries: int
    correct: ca.Function
    predict: ca.Function
    advance: ca.Function
    steady: bool


def healthy(observer: Observer) -> Healthy:
    sizes = observer.belief_size, len(observer.outputs), len(observer.signature.inputs), len(observer.outputs)
    memory, y, u, fresh = symbols = [ca.SX.sym("a", size) for size in sizes]
    corrected = expr.from_graph(observer.correct)(memory, ca.if_else(fresh, y, 1e30))[0]
    return Healthy(
        observer.initial[: observer.belief_size],
        len(observer.states + observer.estimated),
        ca.Function("correct", symbols, [corrected]),
        expr.from_graph(observer.predict),
        expr.from_graph(observer.advance),
        steady=False,
    )
