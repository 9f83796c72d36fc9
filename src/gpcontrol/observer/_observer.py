"""An observer as it ships: numbers and graphs, from which its routines are built. Nothing here needs CasADi.

An observer stands between the sensors and a law. It is an extended Kalman filter that tests each reading. Its estimate
holds the model's states, and each parameter that the model draws and the law takes. `_design` makes one from a model.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.observer._equations import Dynamics, Equations
from gpcontrol.observer._gain import Covariance, Schedule
from gpcontrol.observer._monitor import YOUNG, Sensors
from gpcontrol.observer._routines import Routines
from gpcontrol.plant import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.observer._healthy import Healthy

_LONGEST_DELAY, _LONGEST_SETTLING = 1000, 10**6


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


@dataclass(frozen=True, eq=False)
class Observer(AbstractObserver):
    """The observer that `design_observer` makes.

    Attributes:
        box: The limits of the estimate's entries.
        first: The first estimate.
        readings: The outputs, as equations that take no `p`.
        settling: For how many periods from the start the estimate has not converged.
        stand_in: For training, a schedule in place of a covariance that is too large to write out. It is not saved.
        converged: Whether it starts as if it had been running for long.
        waiting: The inputs (delay, n_inputs) that are on their way at the start, if they are known.
    """

    box: Signals
    first: Array
    dynamics: Dynamics
    readings: Equations
    sensors: Sensors
    gain: Covariance | Schedule
    settling: int
    stand_in: Schedule | None = None
    converged: bool = False
    waiting: Array | None = None

    @property
    def belief(self) -> Array:
        """The start of the first memory: the estimate, the gain's own, the sensors' records, and the wait."""
        gain, wait = (self.gain.settled, YOUNG) if self.converged else (self.gain.initial, self.settling + 1)
        return np.concatenate([self.first, gain, self.sensors.records(converged=self.converged).ravel(), [wait]])

    @property
    def initial(self) -> Array:
        """After the belief stand a mark, the last period's parameters, and the line of inputs.

        The mark is 1 once a period has passed. Before that it is 0, or -1 if the line is known already.
        """
        inputs = self.signature.inputs
        mark, line = 0.0, np.tile(np.clip(0.0, inputs.low, inputs.high), self.delay + 1)
        if self.waiting is not None and self.delay:
            mark, line = -1.0, self.waiting[[0, 0, *range(self.delay - 1)]].ravel()
        return np.concatenate([self.belief, [mark], self.parameters.centre, line])

    @functools.cached_property
    def observe(self) -> expr.Routine:
        return Routines(self).observe

    def healthy(self) -> Healthy:
        """This observer with sound sensors, as CasADi functions."""
        from gpcontrol.observer._healthy import healthy

        return healthy(self)

    def converged_at(self, values: Mapping[str, float], u: Array) -> Observer:
        """One that starts as if it had long watched the plant rest at these `values`, by name, under the input `u`."""
        first = np.array([values[name] for name in self.box.names], float)
        return replace(self, first=first, converged=True, waiting=np.tile(u, (self.delay, 1)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "observe"}

    def to_json(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).to_json() for name in ("box", "dynamics", "readings", "sensors")}
        gain = {"covariance" if isinstance(self.gain, Covariance) else "schedule": self.gain.to_json()}
        return super().to_json() | parts | gain | {"first": self.first.tolist(), "settling": self.settling}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> Observer:
        """The C indexes its arrays unchecked, so every size is checked here."""
        outputs, parameters, states, estimated, _ = shared = cls._shared(content)
        box, inputs = Signals.from_json(content["box"]), len(signature.inputs)
        if box.names != states + estimated:
            raise ValueError("the observer's parts disagree about its estimate")
        n, m = len(box), len(outputs)
        observer = cls(
            signature,
            *shared,
            box,
            np.asarray_chkfinite(content["first"], float).reshape(n),
            Dynamics.from_json(content["dynamics"], [n, len(parameters), inputs], len(states)),
            Equations.from_json(content["readings"], [n, 0, inputs], m),
            Sensors.from_json(content["sensors"], m),
            Covariance.from_json(content["covariance"], len(states), n)
            if "covariance" in content
            else Schedule.from_json(content["schedule"], n, m),
            arrays.count("settling", content["settling"], least=0, most=_LONGEST_SETTLING),
        )
        observer.sources()
        return observer
