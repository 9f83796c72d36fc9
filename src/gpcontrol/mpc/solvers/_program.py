"""A nonlinear program made of stages, and the form in which CasADi's solvers take it.

Each step has its own variables, and its own row of *parameters*. A row is that step's *data*, followed by *settings*
that all steps share.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc.solvers._integration import Integration
from gpcontrol.mpc.solvers._stage_code import StageCode, stage_code

# How far a scaled quantity may be past its limit and still count as within it.
SLACK = 1e-6


class Bounded(NamedTuple):
    """A column of variables or rows of a stage, with bounds that broadcast to (steps, size)."""

    values: ca.SX
    low: Any = -np.inf
    high: Any = np.inf


@dataclass(frozen=True)
class Stage:
    """Consecutive steps that share one function and differ only in their bounds.

    `function` maps (variables, parameters) to (cost, next state, rows). The first `states` variables are the state.
    `low` and `high` have shape (steps, n_variables), and `row_low` and `row_high` (steps, n_rows).
    An `integration` tells of a cheaper way to the next state and its derivatives.
    """

    function: ca.Function
    states: int
    low: Array
    high: Array
    row_low: Array
    row_high: Array
    integration: Integration | None = None

    @classmethod
    def of(
        cls, steps: int, states: int, data: ca.SX, results: list[ca.SX], variables: list[Bounded], rows: list[Bounded]
    ) -> "Stage":
        """The stage whose cost and next state are `results`."""
        columns, bounds = [], []
        for parts in (variables, rows):
            columns.append(ca.vertcat(*(part.values for part in parts)))
            sides = [np.broadcast_arrays(p.low, p.high, np.empty((steps, p.values.numel())))[:2] for p in parts]
            bounds += list(np.concatenate(sides, axis=2, dtype=float))
        return cls(ca.Function("stage", [columns[0], data], [*results, columns[1]]), states, *bounds)

    @property
    def gaps(self) -> int:
        """How many equations tie a step to the next."""
        return int(self.function.numel_out(1))


class Program:
    """Minimise the stages' costs, with each step's state equal to the last step's next state.

    `low` and `high` bound the variables and then the constraints.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = [stage for stage in stages if len(stage.low)]
        self.bounds = {
            "lbx": np.concatenate([stage.low.ravel() for stage in self.stages]),
            "ubx": np.concatenate([stage.high.ravel() for stage in self.stages]),
            "lbg": np.concatenate([np.pad(s.row_low, ((0, 0), (s.gaps, 0))).ravel() for s in self.stages]),
            "ubg": np.concatenate([np.pad(s.row_high, ((0, 0), (s.gaps, 0))).ravel() for s in self.stages]),
        }
        self.low, self.high = (np.append(self.bounds[f"{side}x"], self.bounds[f"{side}g"]) for side in ("lb", "ub"))
        self._x = ca.MX.sym("x", len(self.bounds["lbx"]))
        self.parameter_shape = sum(len(stage.low) for stage in self.stages), self.stages[0].function.numel_in(1)
        self._p = ca.MX.sym("p", int(np.prod(self.parameter_shape)))
        # For each stage, the positions of its variables and of its constraints, both with one row a step.
        self._places = []
        column = row = 0
        for stage in self.stages:
            steps, width = stage.low.shape
            height = stage.gaps + stage.row_low.shape[1]
            columns = column + np.arange(steps * width).reshape(steps, width)
            self._places.append((columns, row + np.arange(steps * height).reshape(steps, height)))
            column, row = column + steps * width, row + steps * height
        # Each gap is the next step's state minus what this step predicts: a one in the Jacobian at these places.
        pairs = list(zip(self.stages, self._places, strict=True))
        self._gap_rows = np.concatenate([rows[:, : stage.gaps].ravel() for stage, (_, rows) in pairs])
        self._gap_columns = np.concatenate([(c[:, -1:] + 1 + np.arange(stage.gaps)).ravel() for stage, (c, _) in pairs])
        self._ties = ca.DM(ca.Sparsity.triplet(row, column, self._gap_rows.tolist(), self._gap_columns.tolist()), 1.0)

    def parameters(self, data: Array, settings: Sequence[float], out: Array | None = None) -> Array:
        """The rows of all steps, in one vector. `data` has those of the last steps, and earlier ones take its first."""
        table = np.empty(self.parameter_shape) if out is None else out.reshape(self.parameter_shape)
        count, width = data.shape
        table[:-count, :width], table[-count:, :width], table[:, width:] = data[0], data, settings
        return table.ravel()

    def keeps_bounds(self, variables: Array, rows: Array) -> bool:
        """Whether the variables and the constraints' values are within `SLACK` of their bounds."""
        values = np.concatenate([variables, rows])
        return bool(np.maximum(self.low - values, values - self.high).max() <= SLACK)

    def problem(self) -> dict[str, Any]:
        """The `x`, `p`, `f` and `g` that `casadi.nlpsol` takes."""
        cost, rows = self._mapped([_values(stage) for stage in self.stages])
        return {"x": self._x, "p": self._p, "f": ca.sum1(cost), "g": rows + self._ties @ self._x}

    def structure(self) -> dict[str, Any]:
        """The options that tell Fatrop where the stages are."""
        steps = [stage for stage in self.stages for _ in stage.low]
        return {
            "structure_detection": "manual",
            "N": len(steps) - 1,
            "nx": [stage.states for stage in steps],
            "nu": [stage.low.shape[1] - stage.states for stage in steps],
            "ng": [stage.row_low.shape[1] for stage in steps],
            "equality": (self.bounds["lbg"] == self.bounds["ubg"]).tolist(),
        }

    @functools.cached_property
    def code(self) -> list[StageCode]:
        """Each stage's values and derivatives, compiled unless they are too large."""
        return stage_code([_values(stage) for stage in self.stages], [stage.integration for stage in self.stages])

    @property
    def is_large(self) -> bool:
        """Whether CasADi would take too long to differentiate it by itself."""
        return any(stage.integration is not None for stage in self.stages)

    @functools.cached_property
    def derivatives(self) -> dict[str, ca.Function]:
        """The functions that CasADi's Fatrop interface calls, by name."""
        parts, x, p = self.code, self._x, self._p
        weight, multipliers = ca.MX.sym("lam_f"), ca.MX.sym("lam_g", self._ties.size1())
        cost, rows = self._mapped([part.values for part in parts])
        *_, gradient, slopes = self._mapped([part.curvatures for part in parts], 1, ca.MX.zeros(multipliers.shape))
        lagrangian, curvatures, *_ = self._mapped([part.exact for part in parts], weight, multipliers)

        jacobian_at, hessian_at = [np.array([self._gap_rows, self._gap_columns])], []
        for part, (columns, places) in zip(parts, self._places, strict=True):
            (i, j), (k, m) = part.jacobian_pattern, part.hessian_pattern
            jacobian_at.append(np.array([places[:, i].ravel(), columns[:, j].ravel()]))
            hessian_at.append(np.array([columns[:, k].ravel(), columns[:, m].ravel()]))
        jacobian = _sparse(self._ties.shape, jacobian_at, ca.vertcat(ca.DM.ones(len(self._gap_rows)), slopes))
        hessian = _sparse((x.numel(), x.numel()), hessian_at, curvatures)

        unused = ca.MX.zeros(x.shape), ca.MX.zeros(p.shape)
        signatures = {
            "nlp_f": ([x, p], [ca.sum1(cost)]),
            "nlp_g": ([x, p], [rows + self._ties @ x]),
            "nlp_grad_f": ([x, p], [gradient]),
            "nlp_jac_g": ([x, p], [rows + self._ties @ x, jacobian]),
            "nlp_hess_l": ([x, p, weight, multipliers], [lagrangian + self._ties.T @ multipliers, hessian]),
            # Called once, on the solution. Its two gradients would give multipliers, which nothing here uses.
            "nlp_grad": ([x, p, weight, multipliers], [ca.sum1(cost), rows + self._ties @ x, *unused]),
        }
        return {name: ca.Function(name, *signature) for name, signature in signatures.items()}

    def _mapped(self, functions: Sequence[ca.Function], weight: Any = None, multipliers: Any = None) -> list[ca.MX]:
        """Each output of one function a stage, over all steps, stacked in a column."""
        outputs, first = [], 0
        table = ca.reshape(self._p, *reversed(self.parameter_shape))
        for function, (columns, rows) in zip(functions, self._places, strict=True):
            arguments = [_by_step(self._x, columns), table[:, first : (first := first + len(columns))]]
            if multipliers is not None:
                arguments += [weight, _by_step(multipliers, rows)]
            shared = [index == 2 for index in range(len(arguments))]
            outputs.append(function.map(len(columns), shared, [False] * function.n_out()).call(arguments))
        return [ca.vertcat(*map(ca.vec, parts)) for parts in zip(*outputs, strict=True)]


def _values(stage: Stage) -> ca.Function:
    """A stage's cost and its part of the constraints."""
    w, p = stage.function.sx_in()
    cost, following, rows = stage.function(w, p)
    return ca.Function("values", [w, p], [ca.densify(cost), ca.densify(ca.vertcat(-following, rows))])


def _by_step(vector: ca.MX, places: Any) -> ca.MX:
    """The consecutive entries of `vector` at `places`, one column a step."""
    first = int(places[0, 0]) if places.size else 0
    return ca.reshape(vector[first : first + places.size, 0], places.shape[1], len(places))


def _sparse(shape: tuple[int, int], places: Sequence[Any], entries: ca.MX) -> ca.MX:
    rows, columns = np.hstack(places)
    pattern = ca.Sparsity.triplet(*shape, rows.tolist(), columns.tolist())
    return ca.sparsity_cast(entries[np.lexsort((rows, columns)).tolist(), 0], pattern)
