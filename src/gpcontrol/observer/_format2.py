"""The observer of a controller file of format 2, whose arithmetic is three stored graphs.

On sound readings it gives the bits that it always gave. It tests no innovation, so it has no status 4 or 5.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.observer._monitor import SKIPPED
from gpcontrol.observer._protocol import AbstractObserver
from gpcontrol.plant import Signature

_GRAPHS = ("correct", "predict", "advance")
# The update's own first input is rounded into its limits, and so may differ from the stored one by this share.
_ROUNDING = 3e-7


@dataclass(frozen=True, eq=False)
class Format2Observer(AbstractObserver):
    """`stored` is the first belief (the estimate and the factors of its covariance), and then the waiting inputs.

    Attributes:
        correct: The graph `(belief, y) -> (belief, how many readings were skipped)`.
        predict: The graph `(estimate, p, u) -> estimate`, one step later.
        advance: The graph `(belief, p, u) -> belief`, one step later.
    """

    stored: Array
    correct: expr.Graph
    predict: expr.Graph
    advance: expr.Graph

    @property
    def initial(self) -> Array:
        """After the stored numbers stand the input sent last, the last parameters, and whether a period has passed."""
        inputs = self.signature.inputs
        return np.concatenate([self.stored, np.clip(0.0, inputs.low, inputs.high), self.parameters.centre, [0.0]])

    @functools.cached_property
    def observe(self) -> expr.Routine:
        correct, predict, advance = (expr.routine_of(getattr(self, name), name) for name in _GRAPHS)
        r, delay, inputs = (
            expr.Routine("observe", "One period of the observer."),
            self.delay,
            len(self.signature.inputs),
        )
        memory, sent = r.inout("memory", len(self.initial)), r.input("sent", inputs)
        y, p = r.input("y", len(self.outputs)), r.input("p", len(self.parameters))
        argument, size, end = r.inout("argument", len(self.signature.arguments)), self.correct["inputs"][0], -len(p) - 1
        belief, line, held = memory[:size], memory[size:end].reshape(delay + 1, inputs), memory[end:-1]
        with r.when(memory[-1] != 0.0):
            line[delay] = [expr.where(u.is_finite(), u, last) for u, last in zip(sent, line.row(delay), strict=True)]
            r.call(advance, belief, held, line.row(0), belief)
            for k in r.loop(delay):
                line[k] = line.row(k + 1)
        with r.otherwise():
            for i, u in enumerate(sent):
                with r.when(u.is_finite() & (abs(u - line[0, i]) > _ROUNDING * abs(u))):
                    line[:, i] = u
        held[:], memory[-1] = p, 1.0
        skipped, ahead = r.local("skipped", 1), r.local("ahead", len(self.states + self.estimated))
        r.call(correct, belief, y, belief, skipped)
        ahead[:] = belief[: len(ahead)]
        for k in r.loop(delay):
            r.call(predict, ahead, p, line.row(k), ahead)
        self.fill(argument, ahead, p)
        return r.returns(expr.where(skipped[0] > 0.0, SKIPPED, 0))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"initial": self.stored.tolist()} | {name: getattr(self, name) for name in _GRAPHS}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> Format2Observer:
        """The C indexes its arrays unchecked, so every size is checked here."""
        outputs, parameters, states, estimated, delay = shared = cls._shared(content)
        stored = np.asarray_chkfinite(content["initial"], dtype=float).reshape(len(content["initial"]))
        n, p, u = len(states + estimated), len(parameters), len(signature.inputs)
        belief = len(stored) - delay * u
        if belief < 2 * n:
            raise ValueError("the observer's memory is too short")
        observer = cls(
            signature,
            *shared,
            stored,
            expr.checked_graph(content["correct"], [belief, len(outputs)], [belief, 1]),
            expr.checked_graph(content["predict"], [n, p, u], [n]),
            expr.checked_graph(content["advance"], [belief, p, u], [belief]),
        )
        observer.sources()
        return observer
