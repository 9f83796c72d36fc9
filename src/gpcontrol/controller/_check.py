"""The look-ahead check: run the law on the model from an argument, and see what happens.

An argument is accepted if the run keeps every limit with a margin until it has arrived. The margin never shrinks with
the step, and a run one step further on has less ahead of it, so on the model an accepted argument leads to another.
Margins
are kept for *stages*: steps 0, 1, 2, 3 and 4, 5 to 8, and so on.

The parameters follow their preview, if they have one, and then stand still.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.controller._rounding import rounded
from gpcontrol.plant import Signature

STAGES = 8
MOST_STEPS = 10**6
FIRST_LIMIT = 3
"""The code of the first state's limits."""


@dataclass(frozen=True, eq=False)
class Check:
    """The numbers of `NAME_check`.

    Attributes:
        model: From `(argument, input)` to one vector: the next state, the values of the constraints, and results that
            are all at most 0 where the argument has arrived.
        margins: (STAGES, n_limits) in the units of each limit: the states' lower limits, their upper ones, then the
            constraints.
        stay: For how many steps in a row a run must have arrived.
        earliest, latest: The steps between which it may be accepted.
        ode: For a plant that is an ODE, its step from `(state, argument, input)`. In place of the next state, `model`
            then gives what is added to that step.
    """

    signature: Signature
    model: expr.Graph
    margins: Array
    stay: int
    earliest: int
    latest: int
    ode: expr.Integrator | None = None

    @staticmethod
    def stage(step: int) -> int:
        return 0 if step == 0 else min((step - 1).bit_length() + 1, STAGES - 1)

    @property
    def constraints(self) -> int:
        return int(self.margins.shape[1]) - 2 * len(self.signature.states)

    @property
    def codes(self) -> NDArray[np.int_]:
        """For each entry of an argument, the code of its limits. A preview has that of its parameter."""
        own = ~np.isin(np.arange(len(self.signature.arguments)), self.signature.places["preview"])
        return FIRST_LIMIT - 1 + np.cumsum(own)

    @property
    def verdicts(self) -> dict[str, str]:
        """The name and the meaning of each code that the C returns, in the order of the codes."""
        names = replace(self.signature, preview=()).arguments.names
        words = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_").upper() for name in names]
        if not all(words) or len(set(words)) < len(words):
            words = [f"X{i}" for i in range(len(names))]
        return {
            "ACCEPTED": "the run keeps every limit and arrives",
            "DOES_NOT_ARRIVE": f"the run does not arrive within {self.latest} steps",
            "NOT_FINITE": "the argument is not finite",
            **{f"LIMIT_{word}": f"the limits of {name} would break" for word, name in zip(words, names, strict=True)},
            **{f"CONSTRAINT_{i}": f"constraint {i} would break" for i in range(self.constraints)},
        }

    def bounds(self, precision: str) -> Array:
        """What the C compares with (STAGES, n_limits): the limits, less their margins, rounded inwards."""
        states, n = self.signature.states, len(self.signature.states)
        rows = []
        for margin in self.margins:
            box = rounded(states.low + margin[:n], states.high - margin[n : 2 * n], precision)
            rows.append([*box.ravel(), *rounded(margin[2 * n :], -margin[2 * n :], precision)[1]])
        return np.array(rows)

    def to_json(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name not in ("signature", "ode")}
        return plain if self.ode is None else plain | {"ode": self.ode.to_json()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> Check:
        model = expr.checked_graph(content["model"], (len(signature.arguments), len(signature.inputs)), [None])
        stay, earliest, latest = (
            arrays.count(name, content[name], least=0, most=MOST_STEPS) for name in ("stay", "earliest", "latest")
        )
        sizes = len(signature.states), *model["inputs"]
        ode = expr.Integrator.from_json(content["ode"], sizes) if "ode" in content else None
        margins = np.array(content["margins"], dtype=float).reshape(STAGES, -1)
        check = cls(signature, model, margins, stay, earliest, latest, ode)
        if not 0 <= check.constraints <= len(model["outputs"][0]) - len(signature.states):
            raise ValueError("its check has margins for other limits")
        return check
