"""The limits as training sees them: where the teacher saturates, and how much room its runs leave."""

from __future__ import annotations

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Plant
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._plans import Plans, saturation

# The bounds on a margin, in half-ranges. A wider one makes broken limits rarer, and runs along a limit dearer.
_NARROWEST, _WIDEST = 0.006, 0.02
# The teacher's margin is read off its plans from this step on, since a start may lie on a limit.
_SETTLED_IN = 3
# Newton's steps towards a constraint on the inputs, and how far inside it they aim.
_PROJECTIONS, _INSIDE = 3, 1e-3


@dataclass(frozen=True)
class Limits:
    """The limited quantities are both sides of each state, then the plant's constraints.

    Attributes:
        inputs, moves: The least and greatest input, and change of the input, (2, n_inputs) that the teacher applies.
        sizes, of_input: Each constraint's typical size, and whether it depends on the input.
        margins: The margin of each limited quantity.
        rests_inside: Whether the steady state keeps those margins. If not, the law has to rest beside it.
    """

    plant: Plant
    inputs: Array
    moves: Array
    sizes: Array
    of_input: NDArray[np.bool_]
    margins: Array
    rests_inside: bool = True

    @classmethod
    def kept_by(
        cls, law: AbstractTeacher, plans: Plans, frame: Frame, rng: np.random.Generator, plant: Plant
    ) -> Limits:
        """Those of `plant`, with half of the margin that the teacher's plans keep, or of the room at rest if less."""
        inputs, moves = saturation(law, plans.arguments[0], plans.inputs[0])
        boxes = plant.states, plant.inputs, plant.parameters
        sizes = np.nanmean(np.abs(plant.constraint_values(*(box.sample(rng, 1000) for box in boxes))), axis=0)
        x, u, p = plant.constraints.sx_in()
        of_input = np.array([ca.depends_on(row, u) for row in plant.constraints(x, u, p).elements()], dtype=bool)
        limits = cls(plant, inputs, moves, np.where(sizes > 0, sizes, 1), of_input, np.empty(0))
        values = ca.Function("values", [x, u, p], [ca.densify(limits.values(x, u, p, x))])

        def room(states: Array, inputs: Array, parameters: Array) -> Array:
            return -expr.evaluate(values, states, inputs, parameters)[0].max(axis=0)

        step = min(_SETTLED_IN, len(plans.inputs) - 1)
        states, parameters, _ = law.signature.split(plans.arguments[step])
        margins = np.clip(room(states, plans.inputs[step], parameters) / 2, _NARROWEST, _WIDEST)
        at_rest = np.full(len(margins), np.inf)
        if law.has_rest:
            x_rest, u_rest = np.hsplit(frame.resting(plans.arguments[0]), [len(plant.states)])
            at_rest = room(x_rest, u_rest, parameters)
        margins = np.minimum(margins, np.maximum(at_rest / 2, _NARROWEST))
        projected = np.append(np.zeros(2 * len(plant.states), dtype=bool), of_input)
        margins[projected] = _INSIDE / 2  # `applied` keeps these wherever it can.
        return replace(limits, margins=margins, rests_inside=bool(np.all((at_rest >= margins) | projected)))

    def values(self, x: ca.SX, u: ca.SX, p: ca.SX, following: ca.SX) -> ca.SX:
        """The limited quantities of a step from `x` to `following`: all that its input has a say in."""
        plant = self.plant
        scaled = (following - plant.states.centre) / plant.states.radius
        now, then = plant.constraints(x, u, p), plant.constraints(following, u, p)
        rows = [(now if direct else then)[i] / self.sizes[i] for i, direct in enumerate(self.of_input)]
        return ca.vertcat(scaled - 1, -1 - scaled, *rows)

    def admits(self, x: Array, p: Array) -> NDArray[np.bool_]:
        """Whether each state (n, n_states) is itself within the limits."""
        inside = self.plant.states.contains(x)
        if not self.of_input.all():
            inside &= np.all(
                self.plant.constraint_values(x, self.plant.inputs.centre, p)[:, ~self.of_input] <= 0, axis=1
            )
        return np.asarray(inside)

    def applied(self, argument: ca.SX, wanted: ca.SX) -> ca.SX:
        """The input that the firmware makes of the law's: within its limits, its rate limits and the constraints."""
        plant, nx = self.plant, len(self.plant.states)
        low, high = ca.SX(self.inputs[0]), ca.SX(self.inputs[1])
        for k in map(int, np.flatnonzero(np.isfinite(plant.rate_limits))):
            window = [argument[k - len(plant.inputs)] + move for move in self.moves[:, k]]
            low[k], high[k] = (ca.fmin(ca.fmax(side[k], window[0]), window[1]) for side in (low, high))
        u = ca.fmin(ca.fmax(wanted, low), high)
        symbol = ca.SX.sym("u", len(plant.inputs))
        constraints = plant.constraints(argument[:nx], symbol, argument[nx : nx + len(plant.parameters), 0])
        for i in np.flatnonzero(self.of_input).tolist() * _PROJECTIONS:
            value = constraints[i] / self.sizes[i]
            slope = ca.gradient(value, symbol) * plant.inputs.radius
            move = ca.fmax(value + _INSIDE, 0) * slope / (ca.sumsqr(slope) + 1e-9) * plant.inputs.radius
            u = ca.fmin(ca.fmax(u - ca.substitute(move, symbol, u), low), high)
        return u
