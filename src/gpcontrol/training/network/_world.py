"""The closed loop around the network, as expressions that can be differentiated.

The engine knows a loop only as a *state*, whose first entries are the network's features; *constants* that differ from
run to run; and *noise* that differs from step to step. Each step turns the network's outputs into the next state, a
cost, and values of the limits. A limit's value is in half-ranges, and is at most 0 where it is kept. Training is
pressed to stay a *margin* below that, so that the rare runs that it never met have room.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Plant
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._limits import Limits
from gpcontrol.training.network._plans import relative_costs

# A run that has left its limits is held this far out, in half-ranges, so that its numbers stay finite.
_FENCE = 1.5
# A saturated input has no slope. This share of the slope that it would have, if that leads inwards, lets it return.
_LEAK = 0.1
# An implicit step is solved to this many half-ranges, in at most this many iterations.
_SOLVED, _MOST_ITERATIONS = 1e-4, 12


@dataclass(frozen=True)
class World:
    """What the engine compiles. Sizes count entries, and each function's arguments are columns.

    Attributes:
        nodes, iterations: The unknowns of an implicit step, which start at zero, and how often `refine` improves them.
        anchored, kept: Whether the network's outputs at the steady state are subtracted, and which features (features,)
            are not zero there. With `anchor_moves` those change during a run.
        functions: With `step` for `(state, outputs, constants, noise, nodes)`:
            `refine(step)`, the better nodes, if there are any;
            `advance(step)`, the next state and `(cost, excess over the limits, distance from the goal)`;
            `finish(state, constants)`, the terminal cost;
            `adjoint(step, slopes in the next state, weights)`, the slopes in the state and the outputs;
            `finish_adjoint(state, constants, weights)`, the slopes in the last state.
            The `weights` are those of the cost, of the margins and of the goal.
        draw_noise: From `(rng, steps, runs)` to the noise (steps, runs, noises).
        starts: From arguments (n, n_args) and `rng` to states and constants, side by side.
    """

    features: int
    outputs: int
    states: int
    constants: int
    noises: int
    nodes: int
    iterations: int
    anchored: bool
    anchor_moves: bool
    kept: NDArray[np.bool_]
    functions: tuple[ca.Function, ...]
    draw_noise: Callable[[np.random.Generator, int, int], Array]
    starts: Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class Step:
    """One step of a loop as expressions of the `symbols`: state, outputs, constants, noise and nodes.

    Attributes:
        u, wanted, allowed: The input is a symbol of its own until the slopes are taken, since the leak needs the slope
            in it. Then it becomes `allowed`, which is what the firmware makes of the `wanted` one.
        held: More such symbols, through which no slope is to pass, and their values.
        excess, margins: How far each limit is broken in units of its margin, and that margin.
        arrivals: The values of the goal before the step and after it.
    """

    symbols: list[ca.SX]
    u: ca.SX
    wanted: ca.SX
    allowed: ca.SX
    held: tuple[ca.SX, ca.SX]
    next_state: ca.SX
    cost: ca.SX
    terminal: ca.SX
    excess: ca.SX
    margins: Array
    arrivals: tuple[ca.SX, ca.SX]

    def function(self, name: str, arguments: list[ca.SX], *results: ca.SX) -> ca.Function:
        filled = ca.substitute(list(results), [self.u, self.held[0]], [self.allowed, self.held[1]])
        return ca.Function(name, arguments, [ca.densify(result) for result in ca.cse(filled)])

    def functions(self, input_radius: Array) -> tuple[ca.Function, ...]:
        """Those of a `World`, but for `refine`."""
        (state, outputs, constants, *_), u, size = self.symbols, self.u, self.next_state.numel()
        seen = ca.vertcat(self.cost, ca.mmax(self.excess), ca.mmax(ca.vertcat(-1, self.arrivals[1])))
        later, weights = ca.SX.sym("later", size), ca.SX.sym("weights", 3)
        pressure = ca.dot(self.margins, _ramp(self.excess + 1))
        loss = ca.dot(later, self.next_state) + weights[0] * self.cost + weights[1] * pressure
        direct, in_input = ca.vertsplit(ca.gradient(loss, ca.vertcat(state, u)), [0, size, size + u.numel()])
        slopes = ca.jtimes(self.allowed, ca.vertcat(state, outputs), in_input, True)
        leak = ca.if_else(in_input * (self.wanted - self.allowed) > 0, _LEAK * in_input * input_radius, 0)
        ending = weights[0] * self.terminal + weights[2] * ca.sum1(ca.log1p(_ramp(self.arrivals[0])))
        return (
            self.function("advance", self.symbols, self.next_state, seen),
            self.function("adjoint", [*self.symbols, later, weights], slopes + ca.vertcat(direct, leak)),
            self.function("finish", [state, constants], self.terminal),
            self.function("finish_adjoint", [state, constants, weights], ca.gradient(ending, state)),
        )


def fenced(x: ca.SX, plant: Plant) -> ca.SX:
    """A state that is not a number lands on the fence too, and so breaks a limit."""
    fence = _FENCE * plant.states.radius
    return ca.fmin(ca.fmax(x, plant.states.centre - fence), plant.states.centre + fence)


def model_world(law: AbstractTeacher, frame: Frame, limits: Limits, visited: Array, inputs: Array) -> World:
    """The teacher's own model under its disturbance. Its runs pass through `visited` (n, n_args) with `inputs`."""
    plant, signature = law.plant, law.signature
    nx, nu, d = len(plant.states), len(plant.inputs), len(frame.scale)
    noises = nx if law.disturbance.any() else 0
    unknowns = 0 if plant.collocation is None else plant.collocation.numel_in(3)
    sizes = {"state": d, "outputs": nu, "rest": nx + nu, "noise": noises, "nodes": unknowns}
    symbols = state, outputs, rest, noise, nodes = [ca.SX.sym(name, size) for name, size in sizes.items()]

    def join(x: ca.SX, p: ca.SX, u: ca.SX) -> ca.SX:
        return ca.vertcat(x, p, u) if signature.previous else ca.vertcat(x, p)

    origin = join(rest[:nx], ca.SX(plant.parameters.centre), rest[nx:])
    argument = origin + state / frame.scale
    x, p = argument[:nx], argument[nx : nx + len(plant.parameters), 0]
    wanted = rest[nx:] + outputs * plant.inputs.radius
    allowed = limits.applied(argument, wanted)

    # The matrix of Newton's step is held, since its own slope vanishes at a solution.
    u = ca.SX.sym("u", nu)
    matrix, matrix_value = ca.SX(0, 1), ca.SX(0, 1)
    if plant.collocation is None:
        following = plant.function(x, u, p)
    else:
        radius = np.resize(plant.states.radius, unknowns)
        defect = plant.collocation(x, u, p, ca.repmat(x, unknowns // nx) + radius * nodes) / radius
        jacobian = ca.substitute(ca.jacobian(defect, nodes), u, allowed)
        held = ca.SX.sym("matrix", jacobian.sparsity())
        matrix, matrix_value = (ca.vertcat(*entries.nonzeros()) for entries in (held, jacobian))
        better = nodes - ca.solve(held, defect)
        following = x + plant.states.radius * better[-nx:]

    following += noise * law.disturbance if noises else 0
    following = fenced(following, plant)
    reached = join(following, p, u)
    stage_cost, terminal_cost = relative_costs(law, frame, visited, inputs)
    step = Step(
        symbols=symbols,
        u=u,
        wanted=wanted,
        allowed=allowed,
        held=(matrix, matrix_value),
        next_state=(reached - origin) * frame.scale,
        cost=stage_cost(argument, u, rest),
        terminal=terminal_cost(argument, rest),
        excess=limits.values(x, u, p, following) / limits.margins,
        margins=limits.margins,
        arrivals=(law.arrival(argument, rest), law.arrival(reached, rest)),
    )
    functions, iterations = step.functions(plant.inputs.radius), 0
    if unknowns:
        functions = (step.function("refine", symbols, better), *functions)
        known = frame.features(visited), frame.outputs(visited, inputs), frame.resting(visited)
        iterations = _iterations(functions[0], *known, np.zeros((len(visited), noises)))
    return World(
        features=d,
        outputs=nu,
        states=d,
        constants=nx + nu,
        noises=noises,
        nodes=unknowns,
        iterations=iterations,
        anchored=frame.anchored,
        anchor_moves=False,
        kept=np.isin(signature.arguments.names, plant.parameters.names),
        functions=functions,
        draw_noise=lambda rng, steps, runs: corners(rng, steps, runs, noises),
        starts=lambda arguments, _: np.hstack([frame.features(arguments), frame.resting(arguments)]),
    )


def _ramp(t: ca.SX) -> ca.SX:
    """Zero up to 0, then a parabola, and from 1 on a line of slope 1."""
    bend = ca.fmin(ca.fmax(t, 0), 1)
    return bend * (t - bend / 2)


def _iterations(refine: ca.Function, *step: Array) -> int:
    """How many of Newton's steps an implicit step needs before the one that `advance` takes itself."""
    step = tuple(part[:: 1 + len(part) // 500] for part in step)
    nodes = np.zeros((len(step[0]), refine.numel_out(0)))
    for count in range(_MOST_ITERATIONS):
        (better,) = expr.evaluate(refine, *step, nodes)
        if np.abs(better - nodes).max() ** 2 <= _SOLVED:  # The next change would be about the square of this one.
            return count
        nodes = better
    return _MOST_ITERATIONS


def corners(rng: np.random.Generator, steps: int, runs: int, size: int) -> Array:
    """Signs (steps, runs, size). Each run has its own rate of changing them, from never to every other step."""
    flips = rng.random((steps, runs, size)) < rng.choice([0, 0.01, 0.1, 0.5], (runs, 1))
    return np.asarray(rng.choice([-1.0, 1.0], (runs, size)) * (1 - 2 * (np.cumsum(flips, axis=0) % 2)))
