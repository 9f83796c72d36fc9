"""A linear-quadratic regulator around a target that may move."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.learning._calls import function
from gpcontrol.plant import Plant, Signals, Signature, solve_riccati, towards_rest, weights

Target = ArrayLike | Mapping[str, float | str] | None

ARGUMENT = "The controller's argument"

_NEWTON_STEPS = 4


class Regulator:
    """The LQR `u = u_rest - gain (x - x_rest)` of a plant's linearisation at its target, with cost-to-go matrix `P`.

    `target` is a whole state, or maps some states and inputs each to a number or to the name of a run-time parameter.
    `rest` (n_states + n_inputs,) is the equilibrium of the design, with the parameters in the middle of their limits.
    `parameters` are the plant's, and then those that only the target names.
    """

    def __init__(self, plant: Plant, Q: ArrayLike, R: ArrayLike, target: Target) -> None:
        self.plant, self.box = plant, plant.states + plant.inputs
        self.Q, self.R = (
            weights(what, value, box.names, box.radius) / np.outer(box.radius, box.radius)
            for what, value, box in (("Q", Q, plant.states), ("R", R, plant.inputs))
        )
        target = target if arrays.labels(target) is None else dict(cast(Any, target))
        # What an equilibrium is judged by when none meets the target: the signals that were named, or else the cost.
        self._miss_weights = linalg.block_diag(self.Q, self.R)
        if isinstance(target, Mapping) and target:
            self._miss_weights = np.diag([name in target for name in self.box.names] / self.box.radius**2)
        if not isinstance(target, Mapping | None):
            target = dict(zip(plant.states.names, arrays.vector("target", target, plant.states.names), strict=True))
        target = dict(target or {})
        self._moving = {self.box.index(name): value for name, value in target.items() if isinstance(value, str)}
        own = {name: self.box.limits[self.box.names[index]] for index, name in self._moving.items()}
        self.parameters = Signals.parse("parameters", plant.parameters.limits | own | plant.parameters.limits)
        self.fixed_target = {name: value for name, value in target.items() if not isinstance(value, str)}
        try:
            x, u = plant.equilibrium(self.fixed_target)
        except Error as error:
            raise Error(f"{error} A target may name only the signals that matter, as {{name: value}}.") from error
        self.rest = np.concatenate([x, u])
        self.A, self.B = plant.linearise(x, u, plant.parameters.centre)
        self.gain, self.P = self._riccati()
        limited = bool(np.isfinite(plant.rate_limits).any())
        self.signature = Signature(plant.dt, plant.states, self.parameters, plant.inputs, previous=limited)

    def known(self, z: ca.SX, p: ca.SX) -> ca.SX:
        """The plant's next state at the states and inputs `z`, for this regulator's parameters `p`."""
        n = len(self.plant.states)
        return self.plant.function(z[:n], z[n:], p[: len(self.plant.parameters), 0])

    def rest_at(self, p: ca.SX) -> ca.SX:
        """The known plant's equilibrium, states and then inputs, that meets the target for the parameters `p`."""
        z = ca.SX(self.rest)
        for _ in range(_NEWTON_STEPS if p.numel() else 0):
            z = self.towards_target(z, p, self.gain, self.linearised(lambda at: self.known(at, p), z))
        return z

    def rests(self, parameters: Array) -> Array:
        """The same in numbers: (k, n_states + n_inputs) for `parameters` (k, n_parameters)."""
        p = ca.SX.sym("p", len(self.parameters))
        return evaluate(function("rest", [p], [self.rest_at(p)]), parameters)[0]

    def linearised(self, step: Callable[[ca.SX], ca.SX], z: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The value of `step` at `z`, and its Jacobians by the state and by the input."""
        at, n = ca.SX.sym("at", len(self.box)), len(self.plant.states)
        value = step(at)
        value, slope = ca.substitute([value, ca.jacobian(value, at)], [at], [z])
        return value, slope[:, :n], slope[:, n:]

    def towards_target(self, z: ca.SX, p: ca.SX, gain: ca.SX | Array, linearised: tuple[ca.SX, ...]) -> ca.SX:
        """One Newton step from `z` to the equilibrium of a `linearised` model that is nearest the target."""
        goal = ca.SX(self.rest)
        for index, name in self._moving.items():
            goal[index] = p[self.parameters.index(name)]
        return towards_rest(self.box, z, linearised, gain, goal, self._miss_weights)

    def input_at(self, x: ca.SX, rest: ca.SX, gain: ca.SX | Array | None = None) -> ca.SX:
        """The input at `x`, before saturation."""
        n = len(self.plant.states)
        return rest[n:] - ca.SX(self.gain if gain is None else gain) @ (x - rest[:n])

    def saturated(self, u: ca.SX, previous: ca.SX) -> ca.SX:
        """`u` within the rate limits, if there is a `previous` input, and within the limits."""
        if previous.numel():
            reach = np.minimum(self.plant.rate_limits, 2 * self.plant.inputs.radius)
            u = ca.fmin(ca.fmax(u, previous - reach), previous + reach)
        return ca.fmin(ca.fmax(u, self.plant.inputs.low), self.plant.inputs.high)

    def _riccati(self) -> tuple[Array, Array]:
        """Solved in half-ranges of the limits, so that units do not matter."""
        dx, du = self.plant.states.radius, self.plant.inputs.radius
        a, b = self.A * dx / dx[:, None], self.B * du / dx[:, None]
        q, r = self.Q * np.outer(dx, dx), self.R * np.outer(du, du)
        if (solution := solve_riccati(a, b, q, r)) is None:
            raise Error(
                f"No LQR stabilises the known plant at {self.box.describe(self.rest)}. Its inputs must reach every "
                "state that does not settle by itself, and Q must weigh those states."
            )
        gain, cost = solution
        return gain * du[:, None] / dx, cost / np.outer(dx, dx)


def arguments_of(signature: Signature) -> tuple[ca.SX, ca.SX, ca.SX, ca.SX]:
    """A symbolic argument, and its states, parameters and previous inputs."""
    argument = ca.SX.sym("argument", len(signature.arguments))
    x, p, _, previous = signature.blocks(argument)
    return argument, x, p, previous
