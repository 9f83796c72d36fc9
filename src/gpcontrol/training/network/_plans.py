"""The teacher's plans: where they go, and what they cost."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher


@dataclass(frozen=True)
class Plans:
    """The `arguments` (steps + 1, n, n_args) that the model passes under `inputs` (steps, n, n_inputs)."""

    arguments: Array
    inputs: Array

    @classmethod
    def followed(cls, teacher: AbstractTeacher, starts: Array, inputs: Array) -> Plans:
        """From `starts` (n, n_args) and the planned `inputs` (n, steps, n_inputs)."""
        signature, box = teacher.signature, teacher.plant.states
        inputs, arguments, later = inputs.transpose(1, 0, 2), [starts], signature.later()
        for u in inputs:
            now = signature.blocks(arguments[-1])
            following = np.clip(np.nan_to_num(teacher.plant.step(now.states, u, now.parameters)), box.low, box.high)
            arguments.append(signature.updated(arguments[-1][:, later], states=following, previous=u))
        return cls(np.array(arguments), inputs)

    @property
    def trusted(self) -> int:
        """How many steps of a plan are taken for the law: the first half."""
        return (len(self.inputs) + 1) // 2

    @property
    def visited(self) -> tuple[Array, Array]:
        """The arguments (m, n_args) and inputs (m, n_inputs) of those steps."""
        return np.vstack(self.arguments[: self.trusted]), np.vstack(self.inputs[: self.trusted])


@dataclass(frozen=True)
class Costs:
    """The teacher's costs, or zeros, less what no controller can avoid. That gives the cost of a run a meaningful size.

    What is taken off is the cost at rest, or else the least that the teacher's plans meet.

    Attributes:
        stage: From `(argument, input)` to the cost of a step.
        terminal: From the argument to the cost at the end of a plan.
    """

    stage: ca.Function
    terminal: ca.Function

    @classmethod
    def of(cls, teacher: AbstractTeacher, plans: Plans) -> Costs:
        signature, (argument, u, _) = teacher.signature, teacher.symbols()
        running = last = ca.SX(0)
        if (objective := teacher.objective) is not None:
            p = signature.blocks(argument).parameters
            rest = teacher.resting(p)
            running, last = objective.stage(argument, u, rest), objective.terminal(argument, rest)
            if teacher.has_rest:
                x, held = ca.vertsplit(rest, [0, len(signature.states), rest.numel()])
                steady = signature.argument(x, p, held)
                least = objective.stage(steady, held, rest), objective.terminal(steady, rest)
            else:
                both = ca.Function("costs", [argument, u], [ca.densify(ca.vertcat(running, last))])
                least = np.nanmin(expr.evaluate(both, *plans.visited)[0], axis=0).tolist()
            running, last = running - least[0], last - least[1]
        return cls(
            ca.Function("stage", [argument, u], [ca.densify(running)]),
            ca.Function("terminal", [argument], [ca.densify(last)]),
        )

    def along(self, arguments: Array, inputs: Array) -> Array:
        """What runs (n,) cost that apply `inputs` (steps, n, n_inputs) at `arguments`, without a terminal cost."""
        return np.asarray(
            sum(expr.evaluate(self.stage, a, u)[0][:, 0] for a, u in zip(arguments, inputs, strict=False))
        )
