"""One period of a closed loop, written once, as expressions.

A period has these stages, in this order:

    sense → estimate → law → limit → delay → plant → judge

The estimate and the law are the controller's. The others are here, in the two halves between which a controller's turn
and the plant's noise fall:

- `arrive`: the plant has reached a state. It is judged, and its sensors are read.
- `act`: the controller has sent an input. It is limited, delayed and judged, and the plant takes its step.

The simulator of trials and forecasts compiles both halves. Training puts the observer's expressions and its network
between them, and differentiates the whole. The shipped look-ahead is the period of a plant with no sensors or delay.

A limit is judged by its *excess*, in its own units, which is at most 0 where the limit is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol.plant import Plant

# A move may pass its rate limit by this share of the input's half-range, which is what solvers and rounding need.
_ROUNDING = 1e-7


class Arrival(NamedTuple):
    """The `readings` of a state, and its excess over each upper limit, each lower limit and each constraint.

    A constraint that depends on the input has no excess here: it is -1.
    """

    readings: ca.SX
    above: ca.SX
    below: ca.SX
    constraints: ca.SX


class Action(NamedTuple):
    """The input that is `acting`, those that are still `waiting`, and the `following` state, before any noise.

    `moves` has the excess of each input that has a rate limit. A constraint on the state alone is -1 in `constraints`.
    """

    acting: ca.SX
    waiting: ca.SX
    following: ca.SX
    moves: ca.SX
    constraints: ca.SX


@dataclass(frozen=True)
class Period:
    """The period of `plant`, whose limits, sensors and delay count.

    `step` is a function `(x, u, p) -> x⁺` to take in place of the plant's own, such as the mean of a model.
    """

    plant: Plant
    step: Callable[[ca.SX, ca.SX, ca.SX], ca.SX] | None = None

    @functools.cached_property
    def on_input(self) -> NDArray[np.bool_]:
        """Whether each constraint depends on the input."""
        constraints = self.plant.constraints
        rows = constraints.numel_out(0)
        return np.isin(np.arange(rows), constraints.jac_sparsity(0, 1).row() if rows else [])

    @property
    def rated(self) -> list[int]:
        """The inputs that have a rate limit."""
        return [int(k) for k in np.flatnonzero(np.isfinite(self.plant.rate_limits))]

    def arrive(self, x: ca.SX, acted: ca.SX, p: ca.SX, error: Any = 0, held: Any = 0, fresh: Any = 1) -> Arrival:
        """The state `x` was reached under the input `acted`, and the parameters are now `p`.

        A sensor that is `fresh` gives a new reading, with its `error`. Any other repeats the one that it `held`.
        """
        plant = self.plant
        readings = plant.sensors(x, acted) + error
        for k in map(int, np.flatnonzero(plant.sample_every > 1) if isinstance(fresh, ca.SX) else ()):
            readings[k] = ca.if_else(fresh[k], readings[k], held[k])
        constraints = self._constraints(x, ca.SX(plant.inputs.centre), p, ~self.on_input)
        return Arrival(readings, x - plant.states.high, plant.states.low - x, constraints)

    def limit(self, sent: ca.SX) -> ca.SX:
        """What the actuator makes of an input: it saturates."""
        return ca.fmin(ca.fmax(sent, self.plant.inputs.low), self.plant.inputs.high)

    def act(self, x: ca.SX, acted: ca.SX, waiting: ca.SX, sent: ca.SX, p: ca.SX) -> Action:
        """The input `sent` is within its limits. It joins those that are `waiting` over the delay, oldest first."""
        plant, count = self.plant, len(self.plant.inputs)
        queue = ca.vertcat(waiting, sent)
        acting, waiting = queue[:count, 0], queue[count:, 0]
        allowed = plant.rate_limits + _ROUNDING * plant.inputs.radius
        moves = ca.vertcat(ca.SX(0, 1), *(ca.fabs(acting[k] - acted[k]) - allowed[k] for k in self.rated))
        following = (plant.function if self.step is None else self.step)(x, acting, p)
        return Action(acting, waiting, following, moves, self._constraints(x, acting, p, self.on_input))

    def _constraints(self, x: ca.SX, u: ca.SX, p: ca.SX, judged: NDArray[np.bool_]) -> ca.SX:
        values = self.plant.constraints(x, u, p)
        return ca.vertcat(ca.SX(0, 1), *(values[i] if wanted else -1 for i, wanted in enumerate(judged)))

    def functions(self) -> tuple[ca.Function, ca.Function]:
        """The two halves, with the arguments of `arrive` and `act` and the results of `Arrival` and `Action`.

        The second limits the input first.
        """
        plant = self.plant
        x, acted, sent, p = (
            ca.SX.sym("a", len(box)) for box in (plant.states, plant.inputs, plant.inputs, plant.parameters)
        )
        waiting = ca.SX.sym("waiting", plant.delay * len(plant.inputs))
        sensors = [ca.SX.sym(name, len(plant.outputs)) for name in ("error", "held", "fresh")]
        arrival, action = self.arrive(x, acted, p, *sensors), self.act(x, acted, waiting, self.limit(sent), p)
        return (
            ca.Function("period_arrive", [x, acted, p, *sensors], [ca.densify(part) for part in arrival]),
            ca.Function("period_act", [x, acted, waiting, sent, p], [ca.densify(part) for part in action]),
        )
