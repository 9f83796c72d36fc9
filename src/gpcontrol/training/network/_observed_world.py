"""The closed loop as it ships: an uncertain plant, its sensors, the observer and the delay, around the network.

The network's features are those of the observer's estimate, while costs, limits and the goal are those of the true
state. Slopes pass through the estimate, but not through the filter's gain, which inputs hardly change.

For the sake of slopes a run's GP is its mean plus a constant, drawn for that run. Checkups and tests draw it in full.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.observer import expected
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._limits import Limits
from gpcontrol.training.network._plans import Plans, relative_costs
from gpcontrol.training.network._world import Step, World, corners, fenced
from gpcontrol.trials import TrialSetup


def observed_world(bench: TrialSetup, frame: Frame, limits: Limits, plans: Plans, rng: np.random.Generator) -> World:
    """`limits` are the teacher's, which the firmware clamps to."""
    loop = _Loop(bench, frame)
    law, model, signature = bench.teacher, bench.model, bench.teacher.signature
    nx, ny, d = len(law.plant.states), len(model.plant.outputs), len(frame.scale)
    true_limits = _true_limits(bench, plans, frame, rng)

    sizes = {
        "state": loop.size,
        "outputs": len(law.plant.inputs),
        "constants": loop.constants.numel(),
        "noise": nx + ny,
    }
    state, outputs, _, noise = (ca.SX.sym(name, size) for name, size in sizes.items())
    features, x, belief, waiting = loop.unpacked(state)
    argument, resting_input = loop.argument(features)
    wanted, u = resting_input + outputs * law.plant.inputs.radius, ca.SX.sym("u", outputs.numel())
    queue = ca.vertcat(waiting, u)
    acting, waiting = queue[: u.numel()], queue[u.numel() :, :]
    following = loop.mean.step(x, acting, loop.values(model.plant.parameters.names)) + loop.offset + noise[:nx]

    held = ca.SX.sym("held", belief.numel() + u.numel())
    advance, told = expr.from_graph(bench.observer.advance), loop.values(bench.observer.parameters.names)
    estimate = advance(belief, told, acting)[: loop.entries]
    factors = advance(held[: belief.numel()], told, held[belief.numel() :])[loop.entries :]
    reached = fenced(following, model.plant)
    allowed = limits.applied(argument, wanted)

    p = loop.values(signature.parameters.names)
    now, then = (ca.vertcat(states, p, last)[:d] for states, last in ((x, argument[d - u.numel() :]), (reached, u)))
    stage_cost, terminal_cost = relative_costs(law, frame, *plans.visited)
    steady = ca.vertcat(loop.rest[:nx], p, loop.rest[nx:])[:d]

    def arrival(at: ca.SX) -> ca.SX:
        return law.arrival(at - ca.fmin(ca.fmax(at - steady, -bench.goal_margin), bench.goal_margin), loop.rest)

    step = Step(
        symbols=[state, outputs, loop.constants, noise, ca.SX(0, 1)],
        u=u,
        wanted=wanted,
        allowed=allowed,
        held=(held, ca.vertcat(belief, ca.substitute(acting, u, allowed))),
        next_state=loop.observing(reached, noise[nx:], ca.vertcat(estimate, factors), waiting, u),
        cost=stage_cost(now, u, loop.rest),
        terminal=terminal_cost(now, loop.rest),
        excess=true_limits.values(x, acting, p, reached) / true_limits.margins,
        margins=true_limits.margins,
        arrivals=(arrival(now), arrival(then)),
    )

    def draw_noise(rng: np.random.Generator, steps: int, runs: int) -> Array:
        values = np.append(model.noise_std, model.measurement_std) * rng.standard_normal((steps, runs, nx + ny))
        values[..., :nx] += law.disturbance * corners(rng, steps, runs, nx)
        return values

    return World(
        features=d,
        outputs=u.numel(),
        states=loop.size,
        constants=loop.constants.numel(),
        noises=nx + ny,
        nodes=0,
        iterations=0,
        anchored=frame.anchored,
        anchor_moves=bool(bench.observer.estimated),
        kept=np.isin(signature.arguments.names, signature.parameters.names),
        functions=step.functions(law.plant.inputs.radius),
        draw_noise=draw_noise,
        starts=loop.starts,
    )


def _true_limits(bench: TrialSetup, plans: Plans, frame: Frame, rng: np.random.Generator) -> Limits:
    """The limits and constraints of the model's plant, as functions of the teacher's signals.

    Where the teacher plans within narrower limits, the room between the two is for noise, and so is all margin.
    """
    own, plant, typical = bench.teacher.plant, bench.model.plant, bench.model.typical_parameters
    usual = dict(zip(plant.parameters.names, plant.parameters.centre, strict=True)) | typical
    x, u, p = own.function.sx_in()
    values = usual | dict(zip(own.parameters.names, p.elements(), strict=True))
    constraints = plant.constraints(x, u, ca.vertcat(ca.SX(0, 1), *(values[name] for name in plant.parameters.names)))
    judged = own.with_sensors()
    judged.states, judged.constraints = plant.states, ca.Function("constraints", [x, u, p], [constraints])
    limits = Limits.kept_by(bench.teacher, plans, frame, rng, judged)
    room = np.array([plant.states.high - own.states.high, own.states.low - plant.states.low]) / plant.states.radius
    return replace(limits, margins=limits.margins + np.pad(np.maximum(room, 0).ravel(), (0, len(limits.sizes))))


class _Loop:
    """The layout of a run's state and constants, as they stand just after the observer has read the sensors.

    The state is the features, the true state, the observer's belief and the waiting inputs, each scaled to about ±1.
    The constants are the true steady state, the parameters, the offsets of the dynamics and those of the sensors.
    """

    def __init__(self, bench: TrialSetup, frame: Frame) -> None:
        self._bench, self._frame = bench, frame
        observer, plant = bench.observer, bench.model.plant
        self.mean = expected(bench.model, bench.model.drawn)
        estimated = plant.states + plant.parameters.only(observer.estimated)
        self.entries, factors = len(estimated), observer.belief_size - len(estimated)
        units = [1 + 0 * frame.scale, plant.states.radius, np.append(estimated.radius, np.ones(factors))]
        units.append(np.tile(plant.inputs.radius, plant.delay))
        self._units, self._edges = np.concatenate(units), np.cumsum([0, *map(len, units)]).tolist()
        self.size = len(self._units)
        sizes = len(plant.states + plant.inputs), len(bench.names), len(plant.states), len(plant.outputs)
        parts = self.rest, self._parameters, self.offset, self._sensor_offset = [ca.SX.sym("c", n) for n in sizes]
        self.constants = ca.vertcat(*parts)

        x, noise = ca.SX.sym("x", len(plant.states)), ca.SX.sym("noise", len(plant.outputs))
        belief, waiting = map(ca.SX, np.split(observer.initial, [observer.belief_size]))
        first = self.observing(x, noise, belief, waiting, ca.SX(plant.idle_input))
        self._begin = ca.Function("begin", [x, noise, self.constants], [ca.densify(first)])

    def values(self, names: tuple[str, ...]) -> ca.SX:
        """The true values of these parameters."""
        return ca.vertcat(ca.SX(0, 1), *(self._parameters[self._bench.names.index(name)] for name in names))

    def unpacked(self, state: ca.SX) -> list[ca.SX]:
        return list(ca.vertsplit(state * self._units, self._edges))

    def argument(self, features: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The law's argument, and the input of its steady state."""
        signature, offsets = self._frame.signature, features / self._frame.scale
        nx = len(signature.states)
        origin, u = self._origin(signature.parameters.centre + offsets[nx : nx + len(signature.parameters), :])
        return origin + offsets, u

    def observing(self, x: ca.SX, noise: ca.SX, belief: ca.SX, waiting: ca.SX, sent: ca.SX) -> ca.SX:
        """The state once the observer has corrected `belief` with the readings of `x`, and predicted over the delay."""
        observer, plant, frame = self._bench.observer, self._bench.model.plant, self._frame
        belief = expr.from_graph(observer.correct)(belief, plant.output_function(x) + self._sensor_offset + noise)[0]
        ahead, told = belief[: self.entries], self.values(observer.parameters.names)
        for u in ca.vertsplit(waiting, len(plant.inputs)) if plant.delay else ():
            ahead = expr.from_graph(observer.predict)(ahead, told, u)
        names = observer.states + observer.estimated + observer.parameters.names
        known = dict(zip(names, ca.vertcat(ahead, told).elements(), strict=True))
        p = ca.vertcat(ca.SX(0, 1), *(known[name] for name in frame.signature.parameters.names))
        box = frame.signature.arguments
        argument = ca.fmin(ca.fmax(ca.vertcat(ahead[: len(plant.states)], p, sent)[: len(box)], box.low), box.high)
        return ca.vertcat((argument - self._origin(p)[0]) * frame.scale, x, belief, waiting) / self._units

    def starts(self, arguments: Array, rng: np.random.Generator) -> Array:
        model, count = self._bench.model, len(arguments)
        starts = self._bench.starts_at(arguments, rng, held=True)
        assert starts.worlds is not None
        lasting = np.sqrt(np.maximum(self.mean.variance - model.noise_std**2, 0))
        offsets = lasting * rng.standard_normal((count, len(lasting)))
        constants = np.hstack([self._frame.resting(arguments), starts.parameters, offsets, starts.worlds.sensor_offset])
        noise = model.measurement_std * rng.standard_normal(starts.worlds.sensor_offset.shape)
        return np.hstack([expr.evaluate(self._begin, arguments[:, : len(lasting)], noise, constants)[0], constants])

    def _origin(self, p: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The argument whose features are zero, and the input there, for the parameters `p`."""
        signature = self._frame.signature
        rest = self._frame.rest.expression((p - signature.parameters.centre) / signature.parameters.radius)
        x, u = ca.vertsplit(ca.SX(ca.densify(rest)), [0, len(signature.states), rest.numel()])
        return ca.vertcat(x, signature.parameters.centre, u)[: len(signature.arguments)], u
