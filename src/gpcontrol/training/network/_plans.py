"""The teacher's plans: where they go, what they cost, and where they saturate."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._frame import Frame

# Inputs this near, in half-ranges, are the same. This many that agree at the extreme reveal where a teacher saturates.
ALIKE, _WITNESSES = 2e-4, 5


@dataclass(frozen=True)
class Plans:
    """The `arguments` (steps + 1, n, n_args) that the model passes under `inputs` (steps, n, n_inputs)."""

    arguments: Array
    inputs: Array

    @classmethod
    def followed(cls, law: AbstractTeacher, starts: Array, inputs: Array) -> Plans:
        """From `starts` (n, n_args) and the planned `inputs` (n, steps, n_inputs)."""
        inputs, arguments, box = inputs.transpose(1, 0, 2), [starts], law.plant.states
        for u in inputs:
            x, p, _ = law.signature.split(arguments[-1])
            following = np.clip(np.nan_to_num(law.plant.step(x, u, p)), box.low, box.high)
            arguments.append(law.signature.join(following, p, u))
        return cls(np.array(arguments), inputs)

    @property
    def trusted(self) -> int:
        """How many steps of a plan are taken for the law: the first half."""
        return (len(self.inputs) + 1) // 2

    @property
    def visited(self) -> tuple[Array, Array]:
        """The arguments (m, n_args) and inputs (m, n_inputs) of those steps."""
        return np.vstack(self.arguments[: self.trusted]), np.vstack(self.inputs[: self.trusted])

    def cost(self, law: AbstractTeacher, frame: Frame) -> Array:
        """What the steps of each plan (n,) cost, as the engine counts it. The terminal cost is left out."""
        stage, rest = relative_costs(law, frame, *self.visited)[0], frame.resting(self.arguments[0])
        stages = [expr.evaluate(stage, a, u, rest)[0] for a, u in zip(self.arguments, self.inputs, strict=False)]
        return np.asarray(sum(stages))[:, 0]


def relative_costs(
    law: AbstractTeacher, frame: Frame, visited: Array, inputs: Array
) -> tuple[ca.Function, ca.Function]:
    """The law's stage and terminal costs, or zeros, less what no controller can avoid.

    That is their value at rest, or else their least at `visited` (n, n_args) with `inputs`. It gives the cost of a run
    a meaningful size.
    """
    nx, nu, n_parameters = len(law.plant.states), len(law.plant.inputs), len(law.plant.parameters)
    argument, u, rest = ca.SX.sym("argument", len(law.start)), ca.SX.sym("u", nu), ca.SX.sym("rest", nx + nu)
    running = last = ca.SX(0)
    if law.objective is not None:
        stage, terminal = law.objective.stage, law.objective.terminal
        if law.has_rest:
            steady = ca.vertcat(rest[:nx], argument[nx : nx + n_parameters, 0], rest[nx:])[: len(law.start)]
            least = stage(steady, rest[nx:], rest), terminal(steady, rest)
        else:
            resting = frame.resting(visited)
            values = expr.evaluate(stage, visited, inputs, resting)[0], expr.evaluate(terminal, visited, resting)[0]
            least = float(np.nanmin(values[0])), float(np.nanmin(values[1]))
        running, last = stage(argument, u, rest) - least[0], terminal(argument, rest) - least[1]
    return (
        ca.Function("stage", [argument, u, rest], [ca.densify(running)]),
        ca.Function("terminal", [argument, rest], [ca.densify(last)]),
    )


def saturation(law: AbstractTeacher, arguments: Array, inputs: Array) -> tuple[Array, Array]:
    """The extremes (2, n_inputs) of the teacher's `inputs` (n, n_inputs), and of their changes.

    A robust MPC saturates inside the plant's limits. Where it is not seen to, these are the plant's.
    """
    box = law.plant.inputs

    def extremes(values: Array, outer: Array) -> Array:
        seen = np.array([values.min(axis=0), values.max(axis=0)])
        witnesses = np.sum(np.abs(values - seen[:, None]) <= ALIKE * box.radius, axis=1)
        inside = np.abs(seen - outer) > ALIKE * box.radius
        return np.where(inside & (witnesses >= max(_WITNESSES, len(values) // 500)), np.clip(seen, *outer), outer)

    moves = np.outer([-1, 1], law.plant.rate_limits)
    if law.signature.previous:
        seen = extremes(inputs - law.signature.split(arguments)[2], moves)
        moves = np.where(np.isfinite(moves) & (seen * np.sign(moves) > 0), seen, moves)
    return extremes(inputs, np.array([box.low, box.high])), moves
