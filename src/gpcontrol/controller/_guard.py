"""The guard: the update for a plant that something else drives, such as a pilot, a PID or a learnt policy.

That other controller *proposes* an input. The guard steps the model with it, and looks ahead from there as the check
does. If the law could still keep every limit, the proposal is *safe*, and is passed. Otherwise the plant gets a safe
input near the proposal, or else the law's.

A proposal may hold the plant at the very edge of what is safe, where rounding or noise would push it out. So the
guard's margins are wider than the check's, from the first step on.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.controller._check import STAGES, Check


class Intervention(enum.IntEnum):
    """What the guard did with a proposed input. It is false only if the proposal was passed as it was.

    An input counts as *safe* if a look-ahead on the model accepts the state that it leads to.

    Attributes:
        PASSED: The proposal was safe, and was passed.
        CLAMPED: The proposal was held within the input's own limits, rate limits and constraints, and was then safe.
        CHANGED: The proposal was not safe. The plant gets a safe input near it, or else the law's.
        NO_PROPOSAL: The proposal was not finite. The plant gets the law's input.
        REFUSED: The check refuses the present state. The plant gets the law's input, which may not save it.
        UNSOUND: The status is 2 or more. The plant gets the law's input, which may not save it.
    """

    PASSED = 0
    CLAMPED = 1
    CHANGED = 2
    NO_PROPOSAL = 3
    REFUSED = 4
    UNSOUND = 5

    @property
    def meaning(self) -> str:
        return (
            "u is wanted, bit for bit",
            "u is wanted, held within the input's limits, rate limits and constraints",
            "wanted was not safe, and u is a safe input near it, or else the law's",
            "wanted was not finite, and u is the law's input",
            "the check refuses the present state. u is the law's input, and may not save the plant",
            "the status is 2 or more. u is the law's input, and may not save the plant",
        )[self]


@dataclass(frozen=True, eq=False)
class Guard:
    """The numbers of `NAME_guard`.

    Attributes:
        margins: (STAGES + 1, n_limits) as a `Check` has them, for the look-ahead from where a proposal leads. The last
            row is for the constraints in the step of the proposal itself.
        latest: The step by which that look-ahead must have arrived.
        rate_limits: (n_inputs,) the plant's, which may be wider than the moves of the law.
    """

    margins: Array
    latest: int
    rate_limits: Array

    def bounds(self, check: Check, precision: str) -> Array:
        """What the C compares with (STAGES + 1, n_limits)."""
        return replace(check, margins=self.margins).bounds(precision)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"rate_limits": [limit if np.isfinite(limit) else None for limit in self.rate_limits]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], check: Check | None) -> Guard:
        if check is None:
            raise ValueError("it has a guard but no check")
        margins = np.asarray_chkfinite(content["margins"], float).reshape(STAGES + 1, check.margins.shape[1])
        rates = np.array([np.inf if limit is None else float(limit) for limit in content["rate_limits"]])
        if rates.shape != (len(check.signature.inputs),) or not np.all(rates > 0):
            raise ValueError("its guard has unfit rate limits")
        return cls(margins, arrays.count("latest", content["latest"], least=0, most=check.latest), rates)
