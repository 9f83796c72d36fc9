"""An MPC exactly as the user states it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import to_graph
from gpcontrol.mpc._cost import Terminal, linearisation, regulator, weights
from gpcontrol.mpc._predictive import Predictive
from gpcontrol.mpc._problem import Problem
from gpcontrol.mpc._rest import resting_offsets
from gpcontrol.plant import Plant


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
        tolerance: The input error that you know this MPC to bear: a number, or one for each input.
        disturbance: A bound on what is added to each state at each step of the closed loops that are certified.
        start: `{name: (low, high)}` for the arguments whose starting values span less than their limits.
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
        tolerance: Any = None,
        disturbance: Any = None,
        start: Mapping[str, Any] | None = None,
    ) -> None:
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
        )
        level = None if terminal_level is None else arrays.positive("terminal_level", terminal_level)
        if terminal_cost is None and callable(cost):
            terminal_cost = 0
        terminal = self._terminal(terminal_cost, level)
        low, high = self._tightened(tightening)
        if not terminal_limits:
            low[-1], high[-1] = -np.inf, np.inf
        self._problem = Problem(self._system, self._cost, terminal, low, high, limit_nodes=True)
        self._may_drift = level is None and (callable(cost) or callable(terminal_cost))
        self._stated_terminal = [to_graph(terminal.cost), terminal.root, level]

    @property
    def statement(self) -> Mapping[str, Any]:
        limits = np.array([self._problem.low, self._problem.high])
        return {**super().statement, "terminal": self._stated_terminal, "limits": limits}

    def _offset(self, p: Array) -> Array:
        return self._offsets(p) if self._may_drift and len(p) else super()._offset(p)

    @functools.cached_property
    def _offsets(self) -> Callable[[Array], Array]:
        return resting_offsets(self, self._system, self._steady)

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
