"""What every observer offers to the loop and to the firmware. It stands between the sensors and a law."""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Signals, Signature

_LONGEST_DELAY = 1000


@dataclass(frozen=True, eq=False)
class AbstractObserver(abc.ABC):
    """Gives the states and parameters of a law with this `signature`, from `outputs` and the user's `parameters`.

    Attributes:
        states, estimated: The names of the estimate's entries.
        delay: The steps between a reading and the step in which its input acts.
    """

    signature: Signature
    outputs: Signals
    parameters: Signals
    states: tuple[str, ...]
    estimated: tuple[str, ...]
    delay: int

    @property
    @abc.abstractmethod
    def initial(self) -> Array:
        """The first memory."""

    @property
    @abc.abstractmethod
    def observe(self) -> expr.Routine:
        """One period, `(memory, sent, y, p, argument)`, which returns a status and leaves any previous input alone.

        `sent` is the input that went to the plant in the last period. In the first, it is the one that has been acting
        and is on its way over the delay. `p` is laid out as `interface.given`, and must be finite.
        """

    @functools.cached_property
    def interface(self) -> Signature:
        """What goes in: the readings as `states`, and the parameters. A preview also covers the delay."""
        law = self.signature
        preview = tuple(name for name in law.preview if name in self.parameters.names)
        return Signature(law.dt, self.outputs, self.parameters, law.inputs, False, preview, law.ahead + self.delay)

    def sources(self) -> list[tuple[str, int]]:
        """Where each of the law's states, parameters and previews stands: in the `estimate`, or in `p`."""
        estimate, leads = self.states + self.estimated, self.interface.leads
        sources = [("estimate", estimate.index(name)) for name in self.signature.states.names]
        for name, lead in self.signature.leads:
            late = self.delay * (name in self.interface.preview)
            sources.append(
                ("estimate", estimate.index(name)) if name in estimate else ("p", leads.index((name, lead + late)))
            )
        return sources

    def fill(self, argument: expr.View, estimate: expr.View, p: expr.View) -> None:
        """Write those entries of the law's `argument`. Entries that follow one another are one copy."""
        sources, start = self.sources(), 0
        for stop in range(1, len(sources) + 1):
            array, first = sources[start]
            if stop == len(sources) or sources[stop] != (array, first + stop - start):
                argument[start:stop] = (p if array == "p" else estimate)[first : first + stop - start]
                start = stop

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "observe"}

    def to_json(self) -> dict[str, Any]:
        boxes = {"outputs": self.outputs.to_json(), "parameters": self.parameters.to_json()}
        return boxes | {"states": list(self.states), "estimated": list(self.estimated), "delay": self.delay}

    @staticmethod
    def _shared(content: Mapping[str, Any]) -> tuple[Signals, Signals, tuple[str, ...], tuple[str, ...], int]:
        """The fields after the signature, from a file."""
        outputs, parameters = (Signals.from_json(content[key]) for key in ("outputs", "parameters"))
        states, estimated = (tuple(map(str, content[key])) for key in ("states", "estimated"))
        return (
            outputs,
            parameters,
            states,
            estimated,
            arrays.count("delay", content["delay"], least=0, most=_LONGEST_DELAY),
        )
