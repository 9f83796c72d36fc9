"""An MPC that stays feasible and stable under a bounded input error, by a design of its own."""

from collections.abc import Callable, Mapping, Sequence
from decimal import ROUND_DOWN, Context
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import to_graph
from gpcontrol.mpc._cost import Terminal
from gpcontrol.mpc._margin import Margin
from gpcontrol.mpc._predictive import Predictive
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc.robust._design import USEFUL, Designer, Ingredients, RobustDesign
from gpcontrol.mpc.robust._tracking import only_rest, require_tracking
from gpcontrol.plant import Limits, Plant, weights
from gpcontrol.teachers import Draw, DrawMissions, Watch

# The most states and inputs together. The search for the largest slopes grows with the fourth power of this.
MAX_SIGNALS = 48


class RobustMPC(Predictive):
    """An MPC that is designed to keep its limits despite a bounded error in its input, such as a distilled law's.

    It computes its own tightening, terminal cost, terminal set and tolerance, and keeps any of them that you give.
    The guarantee is for feasible starts, on the model, with constant parameters. Printing it shows the conditions that
    this rests on, some of which are only checked on samples. Besides the methods below, it has
    [those of every teacher][gpcontrol.teachers.AbstractTeacher].

    Args:
        plant: The model and its limits, with at most 48 states and inputs together.
        horizon: The number of steps in a plan.
        Q: As for `MPC`.
        R: As for `MPC`.
        cost: As for `MPC`, but a function must be continuous, and least and smooth at the steady state.
        move_penalty: As for `MPC`.
        equilibrium: As for `MPC`. The plant must be able to rest there for all values of the parameters.
        tolerance: The error in the input to be robust to, in the input's units: one number, or one for each input. By
            default the design finds one.
        disturbance: As for `MPC`. The design is robust to it too.
        start: As for `MPC`.
        missions: As for `MPC`.
        watch: As for `MPC`.
        preview: A preview is refused, since the design is for parameters that stand still over a plan. Use `MPC`.
        design: How the effect of an error on later states is bounded: `"lipschitz"` or `"tube"`. `"auto"` takes the
            better of the two.
        lipschitz: Your own Lipschitz constants `(L_f, L_u)` of a step in the state and in the input, in the maximum
            norm and in your units.
        tightening: Your own limits for each step of a plan, as for `MPC`.
        terminal_cost: Your own positive definite matrix `P`, over the states and then any previous inputs of the
            argument. Its level sets are the terminal set and the outer set.
        terminal_gain: Your own gain `K` of the local controller `u = -K x` about the steady state. By default it is the
            LQR gain.
        terminal_level: Your own level of the terminal cost that bounds the terminal set, in which each plan ends.
        outer_level: Your own level that bounds the outer set, from which the local controller must lead into the
            terminal set.

    Attributes:
        design: The design that was chosen, `"lipschitz"` or `"tube"`.
        conditions: Each `Condition` that the guarantee rests on. Only your own ingredients, or your cost, can make one
            fail.

    Examples:
        >>> robust = gpc.RobustMPC(plant, horizon=5, Q=1, R=1, equilibrium={"level": 1}, tolerance=0.02)
        >>> all(condition.holds for condition in robust.conditions)
        True
    """

    def __init__(
        self,
        plant: Plant,
        *,
        horizon: int,
        Q: Any = None,
        R: Any = None,
        cost: str | Callable[..., Any] = "quadratic",
        move_penalty: Any = None,
        equilibrium: Any = None,
        tolerance: Any = None,
        disturbance: Any = None,
        start: Limits | Draw | None = None,
        missions: DrawMissions | None = None,
        watch: Watch | None = None,
        preview: Sequence[str] | None = None,
        design: str = "auto",
        lipschitz: tuple[float, float] | None = None,
        tightening: Callable[[int], Mapping[str, Any]] | None = None,
        terminal_cost: Any = None,
        terminal_gain: Any = None,
        terminal_level: float | None = None,
        outer_level: float | None = None,
    ) -> None:
        if preview is not None and np.size(preview):
            raise Error(
                "A RobustMPC cannot take preview=, as its terminal set and its tightening are designed for parameters "
                "that stand still over a plan. Use MPC with preview= and margin=."
            )
        if isinstance(plant, Plant) and (size := len(plant.states + plant.inputs)) > MAX_SIGNALS:
            raise Error(
                f"The plant has {size} states and inputs, but the limit of a robust design is {MAX_SIGNALS}. Reduce "
                "the model, or use MPC."
            )
        super().__init__(
            plant,
            horizon=horizon,
            previous=move_penalty is not None,
            tolerance=tolerance,
            disturbance=disturbance,
            start=start,
            missions=missions,
            watch=watch,
        )
        self._set_cost(Q=Q, R=R, cost=cost, move_penalty=move_penalty, equilibrium=equilibrium, everywhere=True)
        if callable(cost):
            require_tracking(self._system, self._steady.anchors, self._cost)
        method, constants = _method(design, lipschitz)
        limits = None if tightening is None else self._tightened(tightening)
        matrix = self._matrix(terminal_cost)
        radii = self._radii(terminal_level, outer_level, matrix)
        self._given = Ingredients(method, constants, limits, matrix, self._gain(terminal_gain), *radii)

        system, radius = self._system, plant.inputs.radius
        # Given constants bound the largest error in the user's units, so there each input gets the same tolerance.
        pattern = self.tolerance if self.tolerance is not None else radius if constants is None else np.ones(system.nu)
        direction = pattern / radius / np.max(pattern / radius)
        pushes = np.pad(self.disturbance / plant.states.radius, (0, system.nz - system.nx))
        designer = Designer(system, self._steady.anchors, self._cost, self.horizon, direction, pushes, self._given)
        chosen = self._choose(designer, direction * radius)

        self.design = chosen.deviation.name
        matrix = designer.terminal_cost(chosen)
        self.conditions = tuple(designer.conditions(chosen, matrix))
        failed = [condition for condition in self.conditions if not condition.holds]
        if failed and not self._given.explicit:
            raise Error(f"No robust design was found. {failed[0]} Give a terminal_cost of your own, or use MPC.")
        # Weights on every state meet this by themselves.
        if (
            callable(cost)
            or np.linalg.matrix_rank(weights("Q", Q, plant.states.names, plant.states.radius)) < system.nx
        ):
            self.conditions += (only_rest(system, self._steady.anchors, self._cost),)
        root = chosen.local.feedback.root / chosen.inner
        terminal = Terminal.from_matrices(system, matrix, self._cost.root, root.T @ root)
        self._problem = ControlProblem(
            system, self._cost, terminal, chosen.low, chosen.high, limit_nodes=False, margin=Margin.of(system)
        )

    def __str__(self) -> str:
        assert self.tolerance is not None
        heading = (
            f"RobustMPC, {self.design} design, for input errors up to {self.plant.inputs.describe(self.tolerance)}"
        )
        return "\n".join([heading, *(f"- {condition}" for condition in self.conditions)])

    @property
    def statement(self) -> Mapping[str, Any]:
        # The design itself and not its arguments, since another release of SciPy or Clarabel may find another.
        problem = self._problem
        ends = [
            to_graph(function) for function in (problem.terminal.cost, problem.terminal.region) if function is not None
        ]
        return {**super().statement, "limits": [problem.low, problem.high], "terminal": ends}

    def _choose(self, designer: Designer, unit: Array) -> RobustDesign:
        """The design for the tolerance, which is found first if need be. A scale of 1 is a tolerance of `unit`."""
        if self.tolerance is None:
            if (scale := designer.default()) is None:
                raise Error(f"No tolerance works for this problem. {designer.obstacle}")
            if scale < USEFUL and not self._given.explicit:
                raise Error(
                    f"Only a tolerance of {self.plant.inputs.describe(_rounded_down(scale * unit))} works, which is "
                    f"too small to distil to. {designer.obstacle} To keep this design anyway, give that as tolerance=."
                )
            # Levels that are given determine the tolerance. Any other is a choice, and three digits are enough.
            exact = self._given.inner is not None and self._given.outer is not None
            self.tolerance = scale * unit if exact else _rounded_down(scale * unit)
            self.tolerance_stated = exact
        scale = float(np.max(self.tolerance / unit))
        chosen = designer.best(scale) or (designer.as_given(scale) if self._given.explicit else None)
        if chosen is not None:
            return chosen
        asked = f"The tolerance {self.plant.inputs.describe(self.tolerance)}"
        if (largest := designer.largest()) is None:
            raise Error(f"{asked} leaves no room within the limits, nor does any other. {designer.obstacle}")
        raise Error(
            f"{asked} leaves no room within the tightened limits. The largest tolerance that works is "
            f"{self.plant.inputs.describe(_rounded_down(0.995 * largest * unit))}, though few states may then be "
            "feasible. Leave tolerance= out to have a useful one chosen."
        )

    def _matrix(self, given: Any) -> Array | None:
        if given is None:
            return None
        if callable(given):
            raise Error("A RobustMPC checks its terminal cost, so that must be a matrix. For a function, use MPC.")
        matrix = weights("terminal_cost", given, self._state_names, self._system.box.radius)
        if np.linalg.eigvalsh(matrix)[0] <= 1e-12 * np.abs(matrix).max():
            raise Error("terminal_cost must be positive definite, so that the terminal set is bounded.")
        return matrix

    def _gain(self, given: Any) -> Array | None:
        if given is None:
            return None
        given, system = arrays.by_name("terminal_gain", given, self._state_names), self._system
        if hasattr(given, "columns"):
            given = arrays.by_name("terminal_gain", given.T, self.plant.inputs.names).T
        gain = np.atleast_2d(arrays.floats("terminal_gain", given))
        if gain.shape != (system.nu, system.nz) or not np.isfinite(gain).all():
            raise Error(
                f"terminal_gain needs a finite row for each input and a column for each of {self._state_names}."
            )
        return gain * system.box.radius / self.plant.inputs.radius[:, None]

    def _radii(self, inner: Any, outer: Any, matrix: Array | None) -> tuple[float | None, float | None]:
        def radius(what: str, level: Any) -> float | None:
            if level is None:
                return None
            if matrix is None:
                raise Error(f"{what} is a level of the terminal cost. Give terminal_cost too.")
            return float(arrays.positive(what, level) ** (1 if self._cost.root else 0.5))

        inner, outer = radius("terminal_level", inner), radius("outer_level", outer)
        if inner is not None and outer is not None and outer <= inner:
            raise Error("outer_level must be above terminal_level: the gap between them is what bears the input error.")
        return inner, outer

    @property
    def _state_names(self) -> list[str]:
        return [name for name in self.signature.arguments.names if name not in self.plant.parameters.names]


def _method(design: str, lipschitz: Any) -> tuple[str, Array | None]:
    if design not in ("auto", "lipschitz", "tube"):
        raise Error(f'design must be "auto", "lipschitz" or "tube", not {design!r}.')
    if lipschitz is None:
        return design, None
    if design == "tube":
        raise Error('A tube uses no Lipschitz constants. Leave out lipschitz= or design="tube".')
    constants = arrays.vector("lipschitz", lipschitz, ["L_f", "L_u"])
    return "lipschitz", np.array([arrays.positive("A Lipschitz constant", constant) for constant in constants])


def _rounded_down(values: Array) -> Array:
    digits = Context(prec=3, rounding=ROUND_DOWN)
    return np.array([float(digits.create_decimal(f"{value:.12g}")) for value in values])
