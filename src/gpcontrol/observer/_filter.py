"""The numbers of an observer, and the layout of its memory. Its routines are built from these alone.

It is an extended Kalman filter that tests each reading. Its estimate holds the model's states, and each parameter that
the model draws and the law takes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.observer._dynamics import Dynamics
from gpcontrol.observer._equations import Equations
from gpcontrol.observer._gain import Covariance, Schedule
from gpcontrol.observer._monitor import YOUNG, Sensors
from gpcontrol.observer._protocol import AbstractObserver
from gpcontrol.plant import Signals


@dataclass(frozen=True, eq=False)
class Filter(AbstractObserver):
    """The numbers that `design_observer` finds.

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
        """After the belief stand a mark, the last period's parameters, the line of inputs, and the next estimate.

        The mark is 1 once a period has passed. Before that it is 0, or -1 if the line is known already. The next
        estimate is there only with a delay. It is the first step of the prediction, kept so as not to take it twice.
        """
        inputs = self.signature.inputs
        mark, line = 0.0, np.tile(np.clip(0.0, inputs.low, inputs.high), self.delay + 1)
        if self.waiting is not None and self.delay:
            mark, line = -1.0, self.waiting[[0, 0, *range(self.delay - 1)]].ravel()
        return np.concatenate([self.belief, [mark], self.parameters.centre, line, self.first if self.delay else []])
