"""The margins that training is pressed to keep from the limits, so that the rare runs which it never met have room.

The limited quantities are both sides of each state, in half-ranges, and then the constraints. One on the state is
scaled to a distance from its boundary, in the same units, and one on the input to its typical size. They are those of
the model's plant. Where the teacher plans within narrower limits, the room between is all margin.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.loop import Action, Arrival, Period
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._saturation import INSIDE, constraint_sizes
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.trials import TrialSetup

# The teacher's margin is read off its plans from this step on, since a start may lie on a limit.
_SETTLED_IN = 3
# The steps of the plans that stand for a constraint's boundary: so many that come nearest to it.
_NEAREST = 50


@dataclass(frozen=True)
class Margins:
    """`widths` has the margin of each limited quantity, and `sizes` the unit of each constraint.

    `rests_inside` says whether the steady state keeps those margins. If not, the law has to rest beside it.
    """

    period: Period
    sizes: Array
    widths: Array
    rests_inside: bool = True

    @classmethod
    def kept_by(cls, setup: TrialSetup, plans: Plans, settings: NetworkSettings) -> Margins:
        """Half of the margin that the teacher's plans keep, or half of the room at rest if that is less."""
        teacher, plant = setup.teacher, setup.model.plant
        argument, u, _ = teacher.symbols()
        x, own = (blocks := teacher.signature.blocks(argument)).states, blocks.parameters
        values = dict(zip(plant.parameters.names, plant.parameters.centre, strict=True)) | setup.model.drawn_means
        values |= dict(zip(teacher.signature.parameters.names, own.elements(), strict=True))
        p = ca.vertcat(ca.SX(0, 1), *(values[name] for name in plant.parameters.names))
        period = Period(plant.with_sensors())
        slopes = _slopes_at_boundary(plant.constraints(x, u, p), x, plant.states.radius, [argument, u], plans)
        margins = cls(period, np.where(period.on_input | ~(slopes > 0), constraint_sizes(plant), slopes), np.empty(0))

        def room(states: ca.SX, inputs: ca.SX, step: int) -> Array:
            excess = margins.excess(
                period.act(states, inputs, ca.SX(0, 1), inputs, p), period.arrive(states, inputs, p)
            )
            function = ca.Function("excess", [argument, u], [ca.densify(excess)])
            return -expr.evaluate(function, plans.arguments[step], plans.inputs[step])[0].max(axis=0)

        narrowest, kept = settings.narrowest_margin, room(x, u, min(_SETTLED_IN, len(plans.inputs) - 1))
        widths, at_rest = np.clip(kept / 2, narrowest, settings.widest_margin), np.full(len(kept), np.inf)
        if teacher.has_rest:
            at_rest = room((rest := teacher.resting(own))[: x.numel()], rest[x.numel() :], 0)
        widths = np.minimum(widths, np.maximum(at_rest / 2, narrowest))
        projected = np.append(np.zeros(2 * x.numel(), dtype=bool), period.on_input)
        widths[projected] = INSIDE / 2  # The firmware keeps these wherever it can.
        inside = bool(np.all((at_rest >= widths) | projected))
        planned = teacher.plant.states
        spare = np.array([plant.states.high - planned.high, planned.low - plant.states.low]) / plant.states.radius
        widths[: spare.size] += np.maximum(spare, 0).ravel()
        return replace(margins, widths=widths, rests_inside=inside)

    def excess(self, action: Action, arrival: Arrival) -> ca.SX:
        """The limited quantities of an input's `action`, and of the `arrival` that it leads to. At most 0 is kept."""
        radius, on_input = self.period.plant.states.radius, self.period.on_input
        rows = [(action if direct else arrival).constraints[i] / self.sizes[i] for i, direct in enumerate(on_input)]
        return ca.vertcat(arrival.above / radius, arrival.below / radius, *rows)


def _slopes_at_boundary(constraints: ca.SX, x: ca.SX, radius: Array, symbols: list[ca.SX], plans: Plans) -> Array:
    """How fast each constraint rises with the states, in their half-ranges, where the plans come nearest to it."""
    if not constraints.numel():
        return np.empty(0)
    lengths = ca.sqrt(ca.sum2((ca.jacobian(constraints, x) @ np.diag(radius)) ** 2))
    function = ca.Function("slopes", symbols, [ca.densify(constraints), ca.densify(lengths)])
    values, slopes = expr.evaluate(function, *plans.visited)
    return np.asarray(np.median(np.take_along_axis(slopes, np.argsort(-values, axis=0)[:_NEAREST], axis=0), axis=0))
