"""An observer as it ships: numbers and graphs, and the C that they become. Nothing here needs CasADi.

An observer stands between the sensors and a law. Once a period it *observes*: it corrects its estimate with the
readings, and predicts where the plant will be when the next input acts, which is the law's argument. Then it
*remembers* the law's input, and carries the estimate to the next period. `_design` makes one from a model.

Its memory is one flat vector: the estimate (the model's states, then the estimated parameters), the factors of the
estimate's covariance, and the inputs that have been sent and have yet to act, oldest first.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import arrays, expr, native
from gpcontrol.arrays import Array
from gpcontrol.plant import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.observer._healthy import Healthy

_GRAPHS = ("correct", "predict", "advance")


@dataclass(frozen=True, eq=False)
class Observer:
    """Gives the states and parameters of a law with this `signature`, from `outputs` and the user's `parameters`.

    Attributes:
        states, estimated: The names of the estimate's entries.
        initial: The first memory. Without the waiting inputs at its end, a memory is called a belief.
        correct: The graph `(belief, y) -> (belief, how many readings were skipped)`.
        predict: The graph `(estimate, p, u) -> estimate`, one step later.
        advance: The graph `(belief, p, u) -> belief`, one step later.
    """

    signature: Signature
    outputs: Signals
    parameters: Signals
    states: tuple[str, ...]
    estimated: tuple[str, ...]
    delay: int
    initial: Array
    correct: expr.Graph
    predict: expr.Graph
    advance: expr.Graph

    @property
    def belief_size(self) -> int:
        return len(self.initial) - self.delay * len(self.signature.inputs)

    def healthy(self) -> Healthy:
        """This observer with sound sensors, as CasADi functions."""
        from gpcontrol.observer._healthy import healthy

        return healthy(self)

    def converged_at(self, values: Mapping[str, float], u: Array) -> Observer:
        """One that starts as if it had long watched the plant rest at these `values`, by name, under the input `u`."""
        estimate = [values[name] for name in self.states + self.estimated]
        certain = np.zeros(self.belief_size - len(estimate))
        return replace(self, initial=np.concatenate([estimate, certain, np.tile(u, self.delay)]))

    def c_source(self, name: str, precision: str) -> str:
        """Static C for `NAME_observe(memory, y, p, argument)` and `NAME_remember(memory, p, u)`.

        It calls `NAME_math_sin` and the like. `observe` leaves out any previous input, and returns 2 if it skipped a
        reading. `p` must be finite.
        """
        graphs = [key for key in _GRAPHS if self.delay or key != "predict"]
        return native.render(
            "gpcontrol.observer",
            "observer.c.j2",
            observer=self,
            name=name,
            real=native.C_TYPES[precision],
            precision=precision,
            functions=[
                expr.c_function(getattr(self, key), f"{name}_{key}", precision=precision, prefix=f"{name}_math")
                for key in graphs
            ],
            sources=self._sources(),
        )

    def _sources(self) -> list[tuple[str, int]]:
        """Where each of the law's states and parameters stands: in the `estimate`, or in `p`."""
        places = {name: ("p", i) for i, name in enumerate(self.parameters.names)}
        places |= {name: ("estimate", i) for i, name in enumerate(self.states + self.estimated)}
        return [places[name] for name in (self.signature.states + self.signature.parameters).names]

    def to_json(self) -> dict[str, Any]:
        boxes = {"outputs": self.outputs.to_json(), "parameters": self.parameters.to_json()}
        names = {"states": list(self.states), "estimated": list(self.estimated)}
        graphs = {key: getattr(self, key) for key in _GRAPHS}
        return boxes | names | {"delay": self.delay, "initial": self.initial.tolist()} | graphs

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> Observer:
        """The C indexes its arrays unchecked, so every size is checked here."""
        outputs, parameters = (Signals.from_json(content[key]) for key in ("outputs", "parameters"))
        states, estimated = (tuple(map(str, content[key])) for key in ("states", "estimated"))
        delay = arrays.count("delay", content["delay"], least=0)
        initial = np.asarray_chkfinite(content["initial"], dtype=float).reshape(len(content["initial"]))
        n, p, u = len(states + estimated), len(parameters), len(signature.inputs)
        belief = len(initial) - delay * u
        if belief < 2 * n:
            raise ValueError("the observer's memory is too short")
        graphs = (
            expr.checked_graph(content["correct"], [belief, len(outputs)], [belief, 1]),
            expr.checked_graph(content["predict"], [n, p, u], [n]),
            expr.checked_graph(content["advance"], [belief, p, u], [belief]),
        )
        observer = cls(signature, outputs, parameters, states, estimated, delay, initial, *graphs)
        observer._sources()
        return observer
