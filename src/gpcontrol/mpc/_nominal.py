"""An MPC exactly as the user states it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.mpc._closed_loop import destination, run_to_rest
from gpcontrol.mpc._conserved import conserved_directions
from gpcontrol.mpc._cost import Terminal, linearisation, regulator
from gpcontrol.mpc._margin import Margin, phased_in
from gpcontrol.mpc._predictive import Predictive
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc._steady import SteadyState
from gpcontrol.plant import Limits, Plant, weights
from gpcontrol.teachers import COSTLY, Draw, DrawMissions, Goal, GoalParts, Pins, Resting, Watch, fitted_rest

# By default, a state has settled when it is this near to where it will rest, in half-ranges.
_NEAR = 0.05


class MPC(Predictive):
    """A nonlinear MPC that makes no claim of its own about robustness. `RobustMPC` designs one that does.

    Args:
        horizon: The number of steps in a plan.
        preview: The names of the parameters that are known over the horizon. Step k of a plan sees their values k
            steps ahead, in the dynamics, the costs, the constraints and `equilibrium`.
        Q, R: Weights on the distance of the states and inputs from the steady state: matrices or their diagonals.
        cost: "quadratic", "norm" for its square root, or a function of `(x, u)` or `(x, u, p)` in place of Q and R.
        move_penalty: Weights on the change of the inputs. The previous input then becomes an argument.
        equilibrium: The steady state, or some of its signals by name, or a function of `p` that gives either.
        terminal_cost: A matrix like Q, or a function of `x` or `(x, p)`. By default it is the Riccati solution for
            weights, and nothing for a cost function.
        terminal_level: The plan must end where the terminal cost is at most this.
        terminal_limits: Whether the plant's limits also hold on the plan's last step.
        tightening: A function from the step to `{name: (low, high)}`, the narrower limits in force at that step.
        margin: The share of its half-range by which plans keep clear of each state limit and constraint,
            or `{state: distance}` in the states' own units.
        tolerance: The input error that you know this MPC to bear: a number, or one for each input.
        disturbance: A bound on what is added to each state at each step of the closed loops that are certified.
        goal: A function of `x` or `(x, p)` whose results are all at most 0 where a run has arrived, or False for a
            task with no end state. With a cost function, the plant then needs no equilibrium.
        start: `{name: (low, high)}` for the arguments whose starting values span less than their limits. Or a
            function `(rng, n)` that draws n starts.
        missions: A function `(rng, n)` that draws n runs as a dict by name: (n, steps) for a parameter that moves, and
            (n,) for a constant or a start. `gpcontrol.missions` has ready ones.
        watch: `{name: function of (x, u, p)}`, the figures that the certificate is to bound.
    """

    def __init__(
        self,
        plant: Plant,
        *,
        horizon: int,
        preview: Sequence[str] | None = None,
        Q: Any = None,
        R: Any = None,
        cost: str | Callable[..., Any] = "quadratic",
        move_penalty: Any = None,
        equilibrium: Any = None,
        terminal_cost: Any = None,
        terminal_level: float | None = None,
        terminal_limits: bool = True,
        tightening: Callable[[int], Mapping[str, Any]] | None = None,
        margin: float | Mapping[str, float] = 0.0,
        tolerance: Any = None,
        disturbance: Any = None,
        goal: Goal = None,
        start: Limits | Draw | None = None,
        missions: DrawMissions | None = None,
        watch: Watch | None = None,
    ) -> None:
        if terminal_cost is None and callable(cost):
            terminal_cost = 0
        # Weights measure the distance from a steady state, whatever the goal is.
        no_weights = callable(cost) and (callable(terminal_cost) or (np.isscalar(terminal_cost) and terminal_cost == 0))
        super().__init__(
            plant,
            horizon=horizon,
            previous=move_penalty is not None,
            preview=preview,
            tolerance=tolerance,
            disturbance=disturbance,
            start=start,
            missions=missions,
            goal=goal,
            watch=watch,
            has_rest=goal is None or equilibrium is not None or not no_weights,
        )
        self._set_cost(Q=Q, R=R, cost=cost, move_penalty=move_penalty, equilibrium=equilibrium, everywhere=False)
        level = None if terminal_level is None else arrays.positive("terminal_level", terminal_level)
        terminal, kept = self._terminal(terminal_cost, level), Margin.of(self._system, margin)
        narrowing = np.outer(phased_in(self.horizon), kept.narrowing)
        low, high = self._tightened(tightening)
        low, high = low + narrowing, high - narrowing
        for step, column in np.argwhere(low >= high)[:1]:
            name = self._system.names[column]
            raise Error(f"margin={margin} and tightening({step}) leave no room for {name}. Reduce one.")
        if not terminal_limits:
            low[-1], high[-1] = -np.inf, np.inf
        self._problem = ControlProblem(self._system, self._cost, terminal, low, high, limit_nodes=True, margin=kept)
        self._may_drift = level is None and (callable(cost) or callable(terminal_cost) or self._barred())
        self._stated_terminal = [to_graph(terminal.cost), terminal.root, level]

    @property
    def statement(self) -> Mapping[str, Any]:
        problem = self._problem
        limits = [problem.low, problem.high, to_graph(problem.margin.clearance)]
        return {**super().statement, "terminal": self._stated_terminal, "limits": limits}

    def _barred(self) -> bool:
        """Whether the margin keeps the plant from one of its steady states."""
        problem, anchors = self._problem, self._steady.anchors
        (limited,) = evaluate(self._system.limited, *anchors)
        (clearance,) = evaluate(problem.margin.clearance, *anchors, np.ones((len(limited), 1)))
        outside = (limited < problem.low[-2]) | (limited > problem.high[-2])
        return bool(outside[:, problem.margin.narrowing > 0].any() or np.any(clearance > 0))

    @functools.cached_property
    def _resting(self) -> Resting:
        steady, plant = self._steady, self.plant
        assert isinstance(steady, SteadyState)
        if not self._may_drift:
            return steady.resting

        def search(parameters: Array) -> Array:
            return run_to_rest(self, steady.search(parameters), parameters)

        pins, excess = Pins(steady.pinned, steady.pins), steady.excess(self._problem.low[-2], self._problem.high[-2])
        return fitted_rest(plant, search, plant.parameters, COSTLY, pins=pins, excess=excess)

    @functools.cached_property
    def _conserved(self) -> Array:
        return conserved_directions(self._system, self._steady.anchors)

    @functools.cached_property
    def _destination(self) -> Array:
        """From the scaled distance to the rest, to that (nx,) at which the loop will leave the states."""
        system, weighted = self._system, self._cost.weighted
        if len(weighted) == system.nx and not self._conserved.size:
            return np.zeros((system.nx, system.nz))
        return destination(self._loop, system, weighted, self._conserved)

    @functools.cached_property
    def _distances(self) -> dict[int, float]:
        """How near to its destination each state must be, in half-ranges. A terminal set sees to the weighted ones."""
        system = self._system
        pushed = np.abs(self._extremes[:, : system.nx] - self._extremes @ self._destination.T).max(axis=0)
        covered = () if self._problem.terminal.region is None else self._cost.weighted
        return {i: max(float(pushed[i]), _NEAR) for i in range(system.nx) if i not in covered}

    @property
    def free_states(self) -> tuple[str, ...]:
        if self.goal_stated:
            return ()
        return tuple(self.plant.states.names[i] for i in self._distances if self._destination[i].any())

    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        z, _, steady = self._scaled_symbols(argument, rest)
        away = z - steady[: self._system.nz]
        to_go = away[: self._system.nx] - ca.sparsify(ca.DM(self._destination)) @ away
        settled = [ca.fabs(to_go[i]) / distance - 1 for i, distance in self._distances.items()]
        return ca.vertcat(super()._near_rest(argument, rest), *settled)

    @property
    def _goal_at_rest(self) -> GoalParts:
        states = self.plant.states
        sizes = {states.names[i]: float(distance * states.radius[i]) for i, distance in self._distances.items()}
        return GoalParts("" if self._problem.terminal.region is None else super()._goal_at_rest.region, sizes)

    def _terminal(self, given: Any, level: float | None) -> Terminal:
        system, cost, states = self._system, self._cost, self.plant.states
        if callable(given):
            return Terminal.from_function(system, given, level)
        if given is None:
            jacobian = linearisation(system, self._steady.anchors)[0]
            matrix = cost.unit * regulator(jacobian, cost.hessian, system.box.names, self._conserved)[1]
        else:
            matrix = np.pad(weights("terminal_cost", given, states.names, states.radius), (0, system.nz - system.nx))
        if level is None:
            return Terminal.from_matrices(system, matrix, cost.root, None)
        if not matrix.any():
            raise Error("terminal_level bounds the terminal cost, which is zero. Give a terminal_cost too.")
        return Terminal.from_matrices(system, matrix, cost.root, matrix / (level**2 if cost.root else level))
