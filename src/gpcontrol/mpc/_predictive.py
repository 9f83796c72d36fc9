"""What the nominal and the robust MPC share: solving, labelling and describing the problem."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.mpc._closed_loop import linearised_loop, wandering
from gpcontrol.mpc._cost import Cost, written_cost
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc._restarts import Effort, Restarts
from gpcontrol.mpc._solver import FIXED, FeasibilityHint, Result
from gpcontrol.mpc._steady import NoSteadyState, SteadyState
from gpcontrol.mpc._system import System
from gpcontrol.mpc.solvers import SLACK
from gpcontrol.plant import Signals, physical, scaled
from gpcontrol.teachers import AbstractTeacher, GoalParts, Labels, Missions, Objective, Outcome, Resting

# A default goal that a disturbance widens past this, in half-ranges, would mean nothing.
_WIDEST = 0.5
# Added under the root of a norm cost, as a share of its typical square, so that it has a slope at rest.
_ROUNDING = 1e-12
# Solves are prepared in batches of at most this many, and this many steps in all.
_BATCH, _BATCH_STEPS = 256, 50_000
# The starts solved to learn where the feasible set lies: at most this many, and this many steps in all.
_PROBES, _PROBED_STEPS = 128, 16_000
# The least effort at which each outcome of a first solve is searched further.
_SEARCHED_AT = {Outcome.FAILED: Effort.FAILURES, Outcome.INFEASIBLE: Effort.VERDICTS, Outcome.SOLVED: Effort.PLANS}


@dataclass(frozen=True)
class Plan:
    """The result of one solve of an MPC.

    Attributes:
        status: `"solved"` if a solver converged to a plan that keeps the constraints, `"infeasible"` if a solver found
            that there is none, and `"failed"` if none converged. The solvers search locally, so on a problem that is
            not convex a plan need not be the best, and one may exist where they find none.
        states: The planned states, `(horizon + 1, n_states)`. They are None unless the status is `"solved"`.
        inputs: The planned inputs, `(horizon, n_inputs)`, or likewise None.
        reason: Why the solve failed, if it did.
    """

    status: str
    states: Array | None = None
    inputs: Array | None = None
    reason: str = ""

    @property
    def feasible(self) -> bool | None:
        """Whether there is a plan. It is None after a failed solve, which leaves that question open."""
        return None if self.status == "failed" else self.status == "solved"

    @property
    def u(self) -> Array | None:
        """The input `(n_inputs,)` to apply now, or None if there is no plan."""
        return None if self.inputs is None else self.inputs[0]


@dataclass(frozen=True)
class Nlp:
    """An MPC's nonlinear program, for a solver of your own.

    Attributes:
        problem: The SX expressions `x`, `p`, `f` and `g`, as `casadi.nlpsol` takes them.
        fatrop_options: The options that tell Fatrop about the stages.
        inputs: A function from the MPC's argument to the keywords of a solver call: `x0`, `p` and the bounds.
        first_input: A function from the solver's `x` to the input to apply, `(n_inputs,)`.
    """

    problem: dict[str, ca.SX]
    fatrop_options: dict[str, Any]
    inputs: Callable[[ArrayLike], dict[str, Array]]
    first_input: Callable[[Any], Array]


class Predictive(AbstractTeacher):
    """An MPC without its limits and terminal ingredients.

    A subclass states the task, calls `_set_cost`, and then chooses those ingredients and sets `_problem`.
    """

    _problem: ControlProblem

    def _set_cost(self, *, Q: Any, R: Any, cost: Any, move_penalty: Any, equilibrium: Any, everywhere: bool) -> None:
        """With `everywhere`, the plant must be able to rest at `equilibrium` for all parameters within their limits."""
        self._system = system = System(self.plant, self.signature)
        written = written_cost(system, cost, Q, R)
        self._steady: SteadyState | NoSteadyState = NoSteadyState(system)
        if self.has_rest:
            met = None if everywhere else self._parameters_met()
            self._steady = SteadyState(system, equilibrium, written, yields=not everywhere, met=met)
        anchors = self._steady.anchors
        self._cost = Cost(system, anchors, written, Q=Q, R=R, move_penalty=move_penalty, root=cost == "norm")
        self._threads = threading.local()

    def _parameters_met(self) -> Array | None:
        """Scaled parameters (n, np) from some step of each fixed mission, or None if they stand still."""
        if self.mission_steps is None or (fixed := self._draws.fixed) is None:
            return None
        steps = np.random.default_rng(0).integers(self.mission_steps, size=len(fixed.schedule))
        return np.asarray(scaled(self.plant.parameters, fixed.schedule[np.arange(len(steps)), steps]))

    def __getstate__(self) -> dict[str, Any]:
        """A copy is usually for a worker, so it takes the survey along, and no worker repeats that."""
        return {"_effort": self._effort} | {name: value for name, value in vars(self).items() if name != "_threads"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=threading.local())

    def solve(self, argument: ArrayLike | Mapping[str, ArrayLike]) -> Plan:
        """Plan from one argument. The result does not depend on earlier solves.

        Args:
            argument: A vector in the order of `signature.arguments.names`, or a dict by name. In a dict, a parameter
                with a preview is a number, or a sequence of its values from now on, whose last entry is held.

        Returns:
            The plan, or the news that there is none.

        Examples:
            >>> plan = mpc.solve({"level": 0.5})
            >>> plan.status, plan.inputs.shape
            ('solved', (10, 1))
        """
        arguments = self._checked(argument)
        ((outcome, variables, reason),) = self._solutions(arguments)
        if variables is None:
            return Plan(outcome.name.lower(), reason=reason)
        z, u = self._problem.trajectory(variables)
        states, inputs = physical(self.plant.states, z[:, : self._system.nx]), self._within_limits(u)
        states[0] = self.signature.blocks(arguments[0]).states
        return Plan("solved", states, inputs)

    def label(self, arguments: Array) -> Labels:
        arguments = self.checked_arguments(arguments)
        outcomes, reasons = np.empty(len(arguments), np.int8), []
        plans = np.full((len(arguments), self.horizon, self._system.nu), np.nan)
        for row, (outcome, variables, reason) in enumerate(self._solutions(arguments)):
            outcomes[row] = outcome
            if variables is not None:
                plans[row] = self._problem.trajectory(variables)[1]
            elif reason:
                reasons.append(reason)
        plans = self._within_limits(plans)
        return Labels(outcomes, plans[:, 0].copy(), reasons[0] if reasons else "", plans)

    def nlp(self) -> Nlp:
        """Give the plain nonlinear program, for a solver of your own.

        Returns:
            The program, in scaled variables and with the start fixed by an equation.
        """
        problem = self._problem
        program = problem.plain(norm=problem.cost.root)
        symbolic = program.problem()
        function = ca.Function("nlp", [symbolic["x"], symbolic["p"]], [symbolic["f"], symbolic["g"]]).expand()
        x, p = function.sx_in()
        f, g = function(x, p)

        def inputs(argument: ArrayLike) -> dict[str, Array]:
            (guess,), (data,) = self._prepared(*self._system.from_arguments(self._checked(argument)))
            guess = problem.with_norms(guess, data) if problem.cost.root else guess
            return {"x0": guess, "p": program.parameters(data, FIXED), **program.bounds}

        def first_input(variables: Any) -> Array:
            return physical(self.plant.inputs, problem.trajectory(np.asarray(variables).ravel())[1][0])

        return Nlp({"x": x, "p": p, "f": f, "g": g}, program.structure(), inputs, first_input)

    def limits(self, step: int) -> dict[str, tuple[float, float]]:
        """Give the limits that a plan keeps to, after any tightening and margin.

        Args:
            step: The step of the plan, from 0 to `horizon`.

        Returns:
            The `(low, high)` of each state and input, in a dict by name. The last step has only states.
        """
        step, box = arrays.count("step", step, least=0, most=self.horizon), self.plant.states + self.plant.inputs
        low, high = (physical(box, side[step, : len(box)]) for side in (self._problem.low, self._problem.high))
        limits = Signals(box.names, low, high).limits
        return limits if step < self.horizon else {name: limits[name] for name in self.plant.states.names}

    @property
    def _resting(self) -> Resting:
        assert isinstance(self._steady, SteadyState)
        return self._steady.resting

    def _rest_at(self, parameters: Array) -> Array:
        assert isinstance(self._steady, SteadyState)
        rest = super()._rest_at(parameters)
        if self._resting is not self._steady.resting or self._steady.has_formula:
            return rest
        found = self._steady.search(parameters)
        return np.where(np.isnan(found), rest, found)

    @property
    def unreachable(self) -> str:
        return self._steady.unreachable if isinstance(self._steady, SteadyState) else ""

    def _scaled_symbols(self, argument: ca.SX, rest: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The scaled `z`, `p` and `(x, u)` of a symbolic argument and rest."""
        x, p, _, previous = self.signature.blocks(argument)
        z = scaled(self._system.box, ca.vertcat(x, previous))
        return z, scaled(self.plant.parameters, p), scaled(self.plant.states + self.plant.inputs, rest)

    @functools.cached_property
    def objective(self) -> Objective:
        system, terminal, (argument, u, rest) = self._system, self._problem.terminal, self.symbols()
        z, p, steady = self._scaled_symbols(argument, rest)
        if isinstance(self._steady, SteadyState) and self._resting is not self._steady.resting:
            # The loop rests beside the steady state, from which weights measure.
            own = self._steady.resting.function(self.signature.blocks(argument).parameters)
            steady = scaled(self.plant.states + self.plant.inputs, own)
        stage = self._cost.function(z, scaled(self.plant.inputs, u), p, steady[: system.nz], steady[system.nx :])
        last, tiny = terminal.cost(z, p, steady[: system.nz]), _ROUNDING * self._cost.unit
        return Objective(
            ca.Function("stage", [argument, u, rest], [ca.sqrt(stage + tiny) if self._cost.root else stage]),
            ca.Function("terminal", [argument, rest], [ca.sqrt(last + tiny) if terminal.root else last]),
        )

    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        """In the terminal set, if there is one."""
        z, p, steady = self._scaled_symbols(argument, rest)
        region = self._problem.terminal.region
        return ca.SX(0, 1) if region is None else region(z, p, steady[: self._system.nz]) / self._level - 1

    @property
    def _goal_at_rest(self) -> GoalParts:
        enlarged = f" enlarged to {self._level:.3g} times its level, as the disturbance allows no nearer"
        return GoalParts("in the terminal set" + enlarged * bool(self._level > 1), {})

    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        z, p = self._system.from_arguments(arguments)
        steady = self._steady.at(p[:, 0], roughly=not self._measures_from_rest)
        return self._cost(z, scaled(self.plant.inputs, inputs), p[:, 0], *steady)

    @property
    def fingerprint(self) -> str | None:
        if not type(self).__module__.startswith("gpcontrol."):
            return None  # a subclass may override anything
        stated = {
            "horizon": self.horizon,
            "cost": [to_graph(self._cost.function), self._cost.root],
        }
        if isinstance(self._steady, SteadyState):
            stated["equilibrium"] = [self._steady.pinned, to_graph(self._steady.pins)]
        return storage.digest(type(self).__name__, dict(self.statement), stated)

    @functools.cached_property
    def _loop(self) -> Array:
        return linearised_loop(self, self._system)

    @functools.cached_property
    def _extremes(self) -> Array:
        """How far (m, nz) from rest the loop may be pushed. Without a disturbance a good controller can rest."""
        if not self.disturbance.any():
            return np.zeros((1, self._system.nz))
        extremes, states = wandering(self, self._system, self._loop), self.plant.states
        reach = np.abs(extremes[:, : len(states)]).max(axis=0)
        if reach[worst := reach.argmax()] > _WIDEST:
            name = states.names[worst]
            raise Error(
                f"The disturbance can carry {name!r} up to {reach[worst] * states.radius[worst]:.3g} from its rest, "
                f"and its limits are {states.limits[name]}. A goal that wide would mean nothing. State a smaller "
                "disturbance=, raise that state's weight, or use an MPC with goal=."
            )
        return extremes

    @functools.cached_property
    def _level(self) -> float:
        """The terminal set's level at which a run has arrived."""
        z, _, p = (np.repeat(anchor[:1], len(self._extremes), axis=0) for anchor in self._steady.anchors)
        return float(max(evaluate(self._problem.terminal.region, z + self._extremes, p, z)[0].max(), 1))

    @functools.cached_property
    def _measures_from_rest(self) -> bool:
        """Whether the problem depends on the steady state. If not, that serves only as the solver's guess."""
        cost, terminal = self._cost.function, self._problem.terminal
        uses = [(cost, 3), (cost, 4), (terminal.cost, 2), (terminal.region, 2)]
        return any(function is not None and function.jac_sparsity(0, index).nnz() for function, index in uses)

    def _checked(self, argument: ArrayLike | Mapping[str, ArrayLike]) -> Array:
        signature, arguments = self.signature, self.checked_argument(argument)[None]
        box, p = signature.parameters, signature.over_horizon(arguments[0])
        for step in (np.abs(scaled(box, p)) > 1 + SLACK).nonzero()[0][:1]:
            when = f", at step {step} of the preview," if step else ""
            raise Error(f"{box.describe(p[step])}{when} is outside the limits {box.limits} of the parameters.")
        return arguments

    def _tightened(self, tightening: Any) -> tuple[Array, Array]:
        """The limits (horizon + 1, n_limited) at each step, from the user's function of the step, if there is one."""
        low, high = (np.tile(side, (self.horizon + 1, 1)) for side in (self._system.low, self._system.high))
        if tightening is None:
            return low, high
        if not callable(tightening):
            raise Error("tightening must be a function from the step to {name: (low, high)}.")
        box = self.plant.states + self.plant.inputs
        for step in range(self.horizon + 1):
            try:
                limits: Mapping[str, Any] = tightening(step)
            except Exception as error:
                raise Error(f"tightening({step}) raised {type(error).__name__}: {error}") from error
            inner = box.within(f"tightening({step})", limits)
            low[step, : len(box)], high[step, : len(box)] = scaled(box, inner.low), scaled(box, inner.high)
        return low, high

    def _within_limits(self, u: Array) -> Array:
        """Scaled plans (..., horizon, nu) in the user's units, without the 1e-8 by which solvers overstep a bound."""
        inputs, columns = self.plant.inputs, self._system.input_rows
        u = u.clip(self._problem.low[:-1, columns], self._problem.high[:-1, columns])
        return np.asarray(physical(inputs, u).clip(inputs.low, inputs.high))

    def _prepared(self, z: Array, p: Array) -> tuple[Array, Array]:
        """The guesses and the data for starts `z` (n, nz) and parameters `p` (n, ahead + 1, np)."""
        nx = self._system.nx
        steady = self._steady.at(p, roughly=not self._measures_from_rest)
        steady_z, steady_u = (part.repeat((self.horizon + 1) // part.shape[1], axis=1) for part in steady)
        z = np.hstack([z[:, :nx].clip(*self._system.regular[:, :nx]), z[:, nx:]])
        target = steady_z if self.has_rest else np.broadcast_to(z[:, None], steady_z.shape)
        return self._problem.guess(z, target, steady_u), self._problem.data(z, p, steady_z, steady_u)

    @property
    def _restarts(self) -> Restarts:
        if not hasattr(self._threads, "restarts"):
            self._threads.restarts = Restarts(self._problem)
        restarts: Restarts = self._threads.restarts
        return restarts

    def _probes(self, *, beyond: bool) -> tuple[Array, Array, Array]:
        """Fixed arguments that keep the limits, as scaled points, guesses and data.

        They are starts, which with `beyond` take turns with arguments that runs may meet later.
        """
        rng, count, fixed = np.random.default_rng(0), min(_PROBES, _PROBED_STEPS // self.horizon), self._draws.fixed
        missions = self.draw_missions(rng, count) if fixed is None else fixed
        arguments = missions.arguments[:count]
        if beyond:
            # Most of a large plant's box is infeasible, far from any run, and slow to be shown so.
            if self.moving or self._problem.is_large:
                later = np.resize(rng.permutation(self._along(missions, count)), arguments.shape)
            else:
                x, p, _, previous = self.signature.blocks(self.signature.arguments.sample(rng, count))
                later = self.signature.argument(x, p, previous)
            arguments = np.hstack([arguments, later]).reshape(2 * count, -1)
        z, p = self._system.from_arguments(arguments)
        admitted = self._problem.admits(z, p[:, 0])
        return _points(z, p)[admitted], *self._prepared(z[admitted], p[admitted])

    def _along(self, missions: Missions, count: int) -> Array:
        """About `count` arguments from all along some of the `missions`, each a stretch of one plan from the last."""
        signature, steps, found = self.signature, self.mission_steps or 2 * self.horizon, []
        stride = max(self.horizon // 2, 1)
        for argument, schedule in zip(missions.arguments[:, None], missions.schedule[:, None], strict=True):
            for step in range(0, min(steps, stride * count // 2), stride):
                found.append(argument := signature.updated(argument, **signature.window(schedule, step)))
                z, p = self._system.from_arguments(argument)
                (guess,), (data,) = self._prepared(z, p)
                if (variables := self._restarts.solver.solve(guess, data, doubtful=False).variables) is None:
                    break
                reached = physical(self._system.box, self._problem.trajectory(variables)[0][stride])
                x, previous = np.hsplit(reached[None], [self._system.nx])
                argument = signature.updated(argument, states=x, previous=previous)
            if len(found) >= count:
                break
        return np.vstack(found)

    @functools.cached_property
    def _hint(self) -> FeasibilityHint:
        return FeasibilityHint(self._restarts.solver, *self._probes(beyond=False))

    @functools.cached_property
    def _effort(self) -> Effort:
        """Runs leave their starts, so the survey also follows some, or else covers the rest of the limits."""
        if self._problem.convex:
            return Effort.FAILURES
        points, guesses, data = self._probes(beyond=True)
        return self._restarts.survey(guesses, data, self._hint.doubts(points))

    def _solution(self, guess: Array, data: Array, doubtful: bool) -> Result:
        result = self._restarts.solver.solve(guess, data, doubtful=doubtful)
        return self._restarts.improved(result, data) if self._effort >= _SEARCHED_AT[result.outcome] else result

    def _solutions(self, arguments: Array) -> Iterator[Result]:
        size = min(_BATCH, _BATCH_STEPS // self.horizon)
        for first in range(0, len(arguments), size):
            batch = arguments[first : first + size]
            z, p = self._system.from_arguments(batch)
            finite = np.asarray(np.isfinite(batch).all(axis=1))
            admitted = finite & self._problem.admits(z, p[:, 0])
            z, p = z[admitted], p[admitted]
            prepared = zip(*self._prepared(z, p), self._hint.doubts(_points(z, p)).tolist(), strict=True)
            for is_finite, is_admitted in zip(finite.tolist(), admitted.tolist(), strict=True):
                if is_admitted:
                    yield self._solution(*next(prepared))
                elif is_finite:
                    yield Result(Outcome.INFEASIBLE)
                else:
                    yield Result(Outcome.FAILED, reason="the argument is not finite")


def _points(z: Array, p: Array) -> Array:
    """Scaled starts beside their parameters. A preview counts by its mean, so as not to outweigh the states."""
    return np.hstack([z, p.sum(axis=1) / p.shape[1]])
