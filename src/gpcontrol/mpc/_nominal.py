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
    """A nonlinear MPC, exactly as you state it. It claims no robustness; `RobustMPC` designs one that does.

    Besides the methods below, it has [those of every teacher][gpcontrol.teachers.AbstractTeacher].

    Args:
        plant: The model and its limits.
        horizon: The number of steps in a plan, from 1 to 5,000.
        preview: The names of the parameters that are known over the horizon. Step `k` of a plan sees their values `k`
            steps ahead, in the dynamics, the costs, the constraints and `equilibrium`. Other parameters stand still
            over a plan.
        Q: The weights on the states' distance from the steady state, in your units: a positive semidefinite matrix, its
            diagonal, one number, or a dict by name in which a state that is left out has no weight. It is needed unless
            `cost` is a function.
        R: The same for the inputs.
        cost: The cost of one step. `"quadratic"` is the weighted sum of squares, and `"norm"` is its square root. A
            function of `(x, u)` or `(x, u, p)` takes the place of `Q` and `R`.
        move_penalty: Weights like `R` on the change of the inputs from one step to the next. The previous inputs then
            become part of the argument. With a norm cost, the penalty is under the root.
        equilibrium: The steady state to steer to: all states, all states and inputs, or a dict of some of them by name,
            for which the others are solved. A function of `p` that returns one of these makes it follow the parameters.
            By default it is what `plant.equilibrium()` finds, or with a cost function the steady state of least cost.
        terminal_cost: The cost of a plan's last state: a matrix like `Q`, or a function of `x` or `(x, p)`. With a norm
            cost, a matrix is under the root. By default it is the Riccati solution for the weights, and zero with a
            cost function.
        terminal_level: Makes each plan end where the terminal cost is at most this. By default there is no terminal
            set.
        terminal_limits: Whether the plant's limits also hold on the last step of a plan.
        tightening: A function from the step of a plan, 0 to `horizon`, to `{name: (low, high)}`: narrower limits that
            hold at that step.
        margin: The distance that plans keep from each state limit and constraint, which leaves room for the errors of a
            distilled controller. It is a share of each half-range, or `{state: distance}` in the states' own units.
        tolerance: The error in the input that you know this MPC to bear, in the input's units: one number, or one for
            each input. It is your statement, and is not checked. With it, `distill` by default holds the controller to
            that error.
        disturbance: A bound on what is added to each state at each step of the runs that are certified, in the state's
            units: one number, one for each state, or a dict by name. By default nothing is added.
        goal: Where a run must end: a function of `x` or `(x, p)` whose results are all at most 0 there, or False for a
            task with no end state. With a goal and a cost function, the plant needs no equilibrium. By default a run
            must end near the steady state.
        start: Where runs start: `{name: (low, high)}` for entries of the argument, or a function `(rng, n)` that draws
            `n` independent starts from `rng`. By default starts are uniform within the limits.
        missions: How the parameters move during a run: a function `(rng, n)` that draws `n` runs as a dict by name,
            with an array `(n, steps)` for a parameter that moves and `(n,)` for a constant or a start. `gpc.missions`
            has ready ones. By default the parameters stand still.
        watch: Figures that the certificate is to bound, as `{name: f}`, where `f(x, u, p)` returns one number.

    Examples:
        >>> mpc = gpc.MPC(plant, horizon=10, Q={"level": 1}, R=0.1, equilibrium={"level": 1.5})
        >>> mpc.solve([1.5]).u.round(3)
        array([0.612])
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
