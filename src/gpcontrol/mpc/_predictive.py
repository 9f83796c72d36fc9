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
from gpcontrol.mpc._cost import Cost, written_cost
from gpcontrol.mpc._problem import SLACK, ControlProblem
from gpcontrol.mpc._rest import wandering
from gpcontrol.mpc._restarts import Effort, Restarts
from gpcontrol.mpc._solver import FIXED, FeasibilityHint, Result
from gpcontrol.mpc._steady import NoSteadyState, SteadyState
from gpcontrol.mpc._system import System
from gpcontrol.plant import Plant, Signals, physical, scaled
from gpcontrol.teachers import AbstractTeacher, Labels, Objective, Outcome

MAX_HORIZON = 5000
# Without a terminal set, a run has arrived when the states that the cost weighs are this near, in half-ranges.
_NEAR = 0.05
# Added under the root of a norm cost, as a share of its typical square, so that it has a slope at rest.
_ROUNDING = 1e-12
_BATCH = 256
# The starts solved to learn where the feasible set lies: at most this many, and this many steps in all.
_PROBES, _PROBED_STEPS = 128, 16_000


@dataclass(frozen=True)
class Plan:
    """One solve. `states` (horizon + 1, n_states) and `inputs` (horizon, n_inputs) are None unless it was solved.

    `status` is "solved", "infeasible" or "failed", and `reason` explains a failure.
    """

    status: str
    states: Array | None = None
    inputs: Array | None = None
    reason: str = ""

    @property
    def feasible(self) -> bool | None:
        """None after a failure, which leaves the question open."""
        return None if self.status == "failed" else self.status == "solved"

    @property
    def u(self) -> Array | None:
        """The input (n_inputs,) to apply now."""
        return None if self.inputs is None else self.inputs[0]


@dataclass(frozen=True)
class Nlp:
    """An MPC's problem for a solver of your own.

    Attributes:
        problem: The SX expressions `x`, `p`, `f` and `g` for `casadi.nlpsol`.
        fatrop_options: The options that tell Fatrop about the stages.
        inputs: From the MPC's argument to the solver's `x0`, `p` and bounds.
        first_input: From the solver's `x` to the input (n_inputs,).
    """

    problem: dict[str, ca.SX]
    fatrop_options: dict[str, Any]
    inputs: Callable[[ArrayLike], dict[str, Array]]
    first_input: Callable[[Any], Array]


class Predictive(AbstractTeacher):
    """An MPC without its limits and terminal ingredients. A subclass chooses those and sets `_problem`."""

    _problem: ControlProblem

    def __init__(
        self, plant: Plant, *, horizon: int, Q: Any, R: Any, cost: Any, move_penalty: Any, equilibrium: Any, **law: Any
    ) -> None:
        super().__init__(plant, previous=move_penalty is not None, **law)
        self.horizon = arrays.count("horizon", horizon, most=MAX_HORIZON)
        self._system = System(plant, self.signature)
        written = written_cost(self._system, cost, Q, R)
        self._steady = SteadyState(self._system, equilibrium, written) if self.has_rest else NoSteadyState(self._system)
        self._cost = Cost(
            self._system, self._steady.anchors, written, Q=Q, R=R, move_penalty=move_penalty, root=cost == "norm"
        )
        self._threads = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is usually for a worker, so it takes the survey along, and no worker repeats that."""
        return {"_effort": self._effort} | {name: value for name, value in vars(self).items() if name != "_threads"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=threading.local())

    def solve(self, argument: ArrayLike) -> Plan:
        """Plan from one argument: the states, then the parameters, then the previous inputs if they matter."""
        arguments = self._checked(argument)
        ((outcome, variables, reason),) = self._solutions(arguments)
        if variables is None:
            return Plan(outcome.name.lower(), reason=reason)
        z, u = self._problem.trajectory(variables)
        states, inputs = physical(self.plant.states, z[:, : self._system.nx]), self._within_limits(u)
        states[0] = self.signature.split(arguments[0])[0]
        return Plan("solved", states, inputs)

    def label(self, arguments: Array) -> Labels:
        outcomes, reasons = np.empty(len(arguments), np.int8), []
        plans = np.full((len(arguments), self.horizon, self._system.nu), np.nan)
        for row, (outcome, variables, reason) in enumerate(self._solutions(np.asarray(arguments, dtype=np.float64))):
            outcomes[row] = outcome
            if variables is not None:
                plans[row] = self._problem.trajectory(variables)[1]
            elif reason:
                reasons.append(reason)
        plans = self._within_limits(plans)
        return Labels(outcomes, plans[:, 0].copy(), reasons[0] if reasons else "", plans)

    def nlp(self) -> Nlp:
        """The plain nonlinear program, in scaled variables, with the start fixed by an equation."""
        problem = self._problem
        program = problem.plain(norm=problem.cost.root)
        symbolic = program.problem()
        function = ca.Function("nlp", [symbolic["x"], symbolic["p"]], [symbolic["f"], symbolic["g"]]).expand()
        x, p = function.sx_in()
        f, g = function(x, p)

        def inputs(argument: ArrayLike) -> dict[str, Array]:
            (guess,), (data,) = self._prepared(*self._system.from_arguments(self._checked(argument)))
            guess = problem.with_norms(guess, data) if problem.cost.root else guess
            return {"x0": guess, "p": np.append(data, FIXED), **program.bounds}

        def first_input(variables: Any) -> Array:
            return physical(self.plant.inputs, problem.trajectory(np.asarray(variables).ravel())[1][0])

        return Nlp({"x": x, "p": p, "f": f, "g": g}, program.structure(), inputs, first_input)

    def limits(self, step: int) -> dict[str, tuple[float, float]]:
        """The limits that a plan keeps to at `step`, for each state and input."""
        step, box = arrays.count("step", step, least=0, most=self.horizon), self.plant.states + self.plant.inputs
        low, high = (physical(box, side[step, : len(box)]) for side in (self._problem.low, self._problem.high))
        limits = Signals(box.names, low, high).limits
        return limits if step < self.horizon else {name: limits[name] for name in self.plant.states.names}

    def _steady_state(self, parameters: Array) -> tuple[Array, Array]:
        assert isinstance(self._steady, SteadyState)
        p = scaled(self.plant.parameters, parameters)
        (x, u), (dx, du) = self._steady.in_units(p), np.hsplit(self._offset(p), [self._system.nx])
        return x + self.plant.states.radius * dx, u + self.plant.inputs.radius * du

    def _scaled_symbols(self, argument: ca.SX, rest: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The scaled `z`, `p` and `(x, u)` of a symbolic argument and rest."""
        x, p, previous = self.split(argument)
        z = scaled(self._system.box, ca.vertcat(x, previous))
        return z, scaled(self.plant.parameters, p), scaled(self.plant.states + self.plant.inputs, rest)

    @functools.cached_property
    def objective(self) -> Objective:
        system, terminal, (argument, u, rest) = self._system, self._problem.terminal, self.symbols()
        z, p, steady = self._scaled_symbols(argument, rest)
        # Weights measure from the steady state. The loop may rest beside it: by this much, for the middle parameters.
        steady -= self._offset(np.zeros((1, system.np)))[0]
        stage = self._cost.function(z, scaled(self.plant.inputs, u), p, steady[: system.nz], steady[system.nx :])
        last, tiny = terminal.cost(z, p, steady[: system.nz]), _ROUNDING * self._cost.unit
        return Objective(
            ca.Function("stage", [argument, u, rest], [ca.sqrt(stage + tiny) if self._cost.root else stage]),
            ca.Function("terminal", [argument, rest], [ca.sqrt(last + tiny) if terminal.root else last]),
        )

    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        z, p, steady = self._scaled_symbols(argument, rest)
        if (region := self._problem.terminal.region) is None:
            return ca.fabs(z[self._watched] - steady[self._watched]) / self._allowance - 1
        return region(z, p, steady[: self._system.nz]) / self._allowance - 1

    @property
    def _goal_at_rest(self) -> str:
        if self._problem.terminal.region is None:
            states = self.plant.states
            sizes = zip(self._watched, self._allowance * states.radius[self._watched], strict=True)
            return self._goal_near_rest({states.names[i]: size for i, size in sizes})
        if (level := self._allowance[0]) > 1:
            return f"in the terminal set enlarged to {level:.3g} times its level, as the disturbance allows no nearer"
        return "in the terminal set"

    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        z, p = self._system.from_arguments(arguments)
        return self._cost(z, scaled(self.plant.inputs, inputs), p, *self._steady.at(p))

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

    def _offset(self, p: Array) -> Array:
        """How far from the steady state the closed loop rests, in scaled `(x, u)`. Shape (n, nx + nu)."""
        return np.zeros((len(p), self._system.nx + self._system.nu))

    @functools.cached_property
    def _allowance(self) -> Array:
        """The terminal set's level (1,), or else the distance in each watched state, at which a run has arrived."""
        extremes, region = wandering(self, self._system), self._problem.terminal.region
        if region is None:
            return np.maximum(np.abs(extremes[:, self._watched]).max(axis=0), _NEAR)
        z, _, p = (np.repeat(anchor[:1], len(extremes), axis=0) for anchor in self._steady.anchors)
        return np.maximum(evaluate(region, z + extremes, p, z)[0].max(axis=0), 1)

    @property
    def _watched(self) -> list[int]:
        return self._cost.weighted or list(range(self._system.nx))

    def _checked(self, argument: ArrayLike) -> Array:
        arguments = arrays.vector("The argument", argument, self.signature.arguments.names)[None]
        parameters, p = self.plant.parameters, self.signature.split(arguments[0])[1]
        if np.any(np.abs(scaled(parameters, p)) > 1 + SLACK):
            raise Error(f"{parameters.describe(p)} is outside the limits {parameters.limits} of the parameters.")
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
        u = np.clip(u, self._problem.low[:-1, columns], self._problem.high[:-1, columns])
        return np.clip(physical(inputs, u), inputs.low, inputs.high)

    def _prepared(self, z: Array, p: Array) -> tuple[Array, Array]:
        nx, steady = self._system.nx, self._steady.at(p)
        z = np.hstack([np.clip(z[:, :nx], *self._system.regular[:, :nx]), z[:, nx:]])
        target = steady if self.has_rest else (z, steady[1])
        return self._problem.guess(z, *target), np.hstack([z, p, *steady])

    @property
    def _restarts(self) -> Restarts:
        if not hasattr(self._threads, "restarts"):
            self._threads.restarts = Restarts(self._problem)
        restarts: Restarts = self._threads.restarts
        return restarts

    def _probes(self, *, beyond: bool) -> tuple[Array, Array, Array]:
        """Fixed arguments that keep the limits, as scaled `(z, p)`, guesses and data.

        They are starts, which with `beyond` take turns with arguments from all over the limits.
        """
        rng, count = np.random.default_rng(0), min(_PROBES, _PROBED_STEPS // self.horizon)
        arguments = self.start.sample(rng, count) if self._fixed_starts is None else self._fixed_starts[:count]
        if beyond:
            arguments = np.hstack([arguments, self.signature.arguments.sample(rng, count)]).reshape(2 * count, -1)
        z, p = self._system.from_arguments(arguments)
        admitted = self._problem.admits(z, p)
        return np.hstack([z, p])[admitted], *self._prepared(z[admitted], p[admitted])

    @functools.cached_property
    def _hint(self) -> FeasibilityHint:
        return FeasibilityHint(self._restarts.solver, *self._probes(beyond=False))

    @functools.cached_property
    def _effort(self) -> Effort:
        """Runs leave the box of starts, so the survey also covers the rest of the limits."""
        if self._problem.convex:
            return Effort.FAILURES
        points, guesses, data = self._probes(beyond=True)
        return self._restarts.survey(guesses, data, self._hint.doubts(points))

    def _solution(self, guess: Array, data: Array, doubtful: bool) -> Result:
        result = self._restarts.solver.solve(guess, data, doubtful=doubtful)
        needed = {Outcome.FAILED: Effort.FAILURES, Outcome.INFEASIBLE: Effort.VERDICTS, Outcome.SOLVED: Effort.PLANS}
        return self._restarts.improved(result, data) if self._effort >= needed[result.outcome] else result

    def _solutions(self, arguments: Array) -> Iterator[Result]:
        for first in range(0, len(arguments), _BATCH):
            batch = arguments[first : first + _BATCH]
            z, p = self._system.from_arguments(batch)
            finite = np.asarray(np.isfinite(batch).all(axis=1))
            admitted = finite & self._problem.admits(z, p)
            z, p = z[admitted], p[admitted]
            prepared = zip(*self._prepared(z, p), self._hint.doubts(np.hstack([z, p])), strict=True)
            for is_finite, is_admitted in zip(finite, admitted, strict=True):
                if is_admitted:
                    yield self._solution(*next(prepared))
                elif is_finite:
                    yield Result(Outcome.INFEASIBLE)
                else:
                    yield Result(Outcome.FAILED, reason="the argument is not finite")
