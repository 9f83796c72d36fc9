"""The one protocol through which a closed loop runs a controller.

Once a period, a controller maps `(memory, reading, parameters)` to `(input, memory, status)`. Its `signature` names
the signals that it reads, is told and drives. A `Feedback` is that map, in C or in Python. The project's controllers
each have the method `feedback()`, and `_adapters` makes one of everything else.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.plant import Signature

UPDATE = (
    "int update(const double *numbers, double *memory, const double *reading, const double *parameters, double *input)"
)
"""The protocol in C. It returns the status, which is 0 unless the controller was used outside what it was made for."""

UPDATE_FLAGS = ("-fno-tree-slp-vectorize",)
"""How it is compiled. Numbers that were just stored one by one stall a processor that loads them as one vector."""


@dataclass(frozen=True, eq=False)
class CompiledFeedback:
    """A C file, `source`, that defines `UPDATE`.

    `numbers`, such as gains, are data to that code, so that new ones need no new compile. A run's memory begins with
    the input that was sent last, which the loop keeps there. The controller's own `memory` follows, and starts
    from these values.
    """

    signature: Signature
    source: str
    numbers: Array = field(default_factory=lambda: np.empty(0))
    memory: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class PythonFeedback:
    """`start(rng)` gives a function for one run, from the argument that `signature` lays out to the input.

    Its memory is its own. With `copied`, these are copies of a function that was not written to be started afresh.
    """

    signature: Signature
    start: Callable[[np.random.Generator], Callable[[Array], object]]
    copied: bool = False


Feedback = CompiledFeedback | PythonFeedback


class Wrapper(abc.ABC):
    """A controller that is built around an `inner` one, which may be anything that users pass as a controller."""

    inner: Any

    @abc.abstractmethod
    def around(self, feedback: Feedback) -> Feedback:
        """The whole, from the inner controller's feedback."""
