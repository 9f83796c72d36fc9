"""An MPC exactly as the user states it."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.mpc._cost import Terminal, linearisation, regulator
from gpcontrol.mpc._predictive import Predictive
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc._rest import resting_offsets
from gpcontrol.mpc._steady import SteadyState
from gpcontrol.plant import Plant, weights
from gpcontrol.teachers import Draw, Goal

# A margin reaches its full size at this step, so that a start near a limit has time to leave it.
_PHASED_IN = 3


class MPC(Predictive):
    """A nonlinear MPC that makes no claim of its own about robustness. `RobustMPC` designs one that does.

    Args:
        horizon: The number of steps in a plan.
        Q, R: Weights on the distance of the states and inputs from the steady state: matrices or their diagonals.
        cost: "quadratic", "norm" for its square root, or a function of `(x, u)` or `(x, u, p)` in place of Q and R.
        move_penalty: Weights on the change of the inputs. The previous input then becomes an argument.
        equilibrium: The steady state, or some of its signals by name, or a function of `p` that gives either.
        terminal_cost: A matrix like Q, or a function of `x` or `(x, p)`. By default it is the Riccati solution for
            weights, and nothing for a cost function.
        terminal_level: The plan must end where the terminal cost is at most this.
        terminal_limits: Whether the plant's limits also hold on the plan's last step.
        tightening: A function from the step to `{name: (low, high)}`, the narrower limits in force at that step.
        margin: The share of its half-range by which plans keep clear of each state limit and constraint.
        tolerance: The input error that you know this MPC to bear: a number, or one for each input.
        disturbance: A bound on what is added to each state at each step of the closed loops that are certified.
        goal: A function of `x` or `(x, p)` whose results are all at most 0 where a run has arrived, or False for a
            task with no end state. With a cost function, the plant then needs no equilibrium.
        start: `{name: (low, high)}` for the arguments whose starting values span less than their limits. Or a
            function `(rng, n)` that draws n starts.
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
        terminal_cost: Any = None,
        terminal_level: float | None = None,
        terminal_limits: bool = True,
        tightening: Callable[[int], Mapping[str, Any]] | None = None,
        margin: float = 0.0,
        tolerance: Any = None,
        disturbance: Any = None,
        goal: Goal = None,
        start: Mapping[str, Any] | Draw | None = None,
    ) -> None:
        if terminal_cost is None and callable(cost):
            terminal_cost = 0
        # Weights measure the distance from a steady state, whatever the goal is.
        no_weights = callable(cost) and (callable(terminal_cost) or (np.isscalar(terminal_cost) and terminal_cost == 0))
        super().__init__(
            plant,
            horizon=horizon,
            Q=Q,
            R=R,
            cost=cost,
            move_penalty=move_penalty,
            equilibrium=equilibrium,
            tolerance=tolerance,
            disturbance=disturbance,
            start=start,
            goal=goal,
            has_rest=goal is None or equilibrium is not None or not no_weights,
        )
        level = None if terminal_level is None else arrays.positive("terminal_level", terminal_level)
        terminal = self._terminal(terminal_cost, level)
        low, high = self._with_margin(*self._tightened(tightening), margin)
        if not terminal_limits:
            low[-1], high[-1] = -np.inf, np.inf
        self._problem = ControlProblem(self._system, self._cost, terminal, low, high, limit_nodes=True)
        (resting,) = evaluate(self._system.limited, *self._steady.anchors)
        barred = margin > 0 and bool(np.any((resting < low[-2]) | (resting > high[-2])))
        self._may_drift = self.has_rest and level is None and (callable(cost) or callable(terminal_cost) or barred)
        self._stated_terminal = [to_graph(terminal.cost), terminal.root, level]

    @property
    def statement(self) -> Mapping[str, Any]:
        limits = np.array([self._problem.low, self._problem.high])
        return {**super().statement, "terminal": self._stated_terminal, "limits": limits}

    def _offset(self, p: Array) -> Array:
        return self._offsets(p) if self._may_drift and len(p) else super()._offset(p)

    @functools.cached_property
    def _offsets(self) -> Callable[[Array], Array]:
        assert isinstance(self._steady, SteadyState)
        return resting_offsets(self, self._system, self._steady)

    def _with_margin(self, low: Array, high: Array, margin: float) -> tuple[Array, Array]:
        """The limits (horizon + 1, n_limited), with those of the states and constraints narrowed.

        A constraint's range is from its least value within the limits up to 0, as it is for a state's limit.
        """
        if not isinstance(margin, numbers.Real) or not 0 <= margin < 1:
            raise Error(f"margin must be a share of the half-range from 0 to below 1, such as 0.03, not {margin!r}.")
        system = self._system
        (values,) = evaluate(system.limited, *system.split(system.samples()))
        half_ranges = np.where(system.high == 0, np.maximum(-np.nanmin(values, axis=0) / 2, 0), 0)
        half_ranges[: system.nx] = 1
        narrowing = margin * np.outer(np.minimum(np.arange(len(low)) / _PHASED_IN, 1), half_ranges)
        low, high = low + narrowing, high - narrowing
        for step, column in np.argwhere(low >= high)[:1]:
            raise Error(f"margin={margin} and tightening({step}) leave no room for {system.names[column]}. Reduce one.")
        return low, high

    def _terminal(self, given: Any, level: float | None) -> Terminal:
        system, cost, states = self._system, self._cost, self.plant.states
        if callable(given):
            return Terminal.from_function(system, given, level)
        if given is None:
            jacobian = linearisation(system, self._steady.anchors)[0]
            matrix = cost.unit * regulator(jacobian, cost.hessian, system.box.names)[1]
        else:
            matrix = np.pad(weights("terminal_cost", given, states.names, states.radius), (0, system.nz - system.nx))
        if level is None:
            return Terminal.from_matrices(system, matrix, cost.root, None)
        if not matrix.any():
            raise Error("terminal_level bounds the terminal cost, which is zero. Give a terminal_cost too.")
        return Terminal.from_matrices(system, matrix, cost.root, matrix / (level**2 if cost.root else level))
