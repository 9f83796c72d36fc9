"""The observer as the rest of the product sees it: its routine, its form for training, and its part of a file.

Only the form for training needs CasADi.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.observer._dynamics import Dynamics
from gpcontrol.observer._equations import Equations
from gpcontrol.observer._filter import Filter
from gpcontrol.observer._gain import Covariance, Schedule
from gpcontrol.observer._monitor import Sensors
from gpcontrol.observer._routines import Routines
from gpcontrol.plant import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.observer._healthy import Healthy

_LONGEST_SETTLING = 10**6


class Observer(Filter):
    """What `design_observer` makes."""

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
