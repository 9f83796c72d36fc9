"""Any function as a law to distil."""

import functools
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import trace
from gpcontrol.plant import Limits, Plant, Signals, physical, rest_near, scaled
from gpcontrol.teachers._interrupts import interruptible
from gpcontrol.teachers._protocol import AbstractTeacher, Goal, Labels, Objective, Outcome
from gpcontrol.teachers._rest import Interpolant, closed_step
from gpcontrol.teachers._task import Draw

_AT_REST = 1e-6
_SETTLING_STEPS = 1000
# Rests are interpolated if this many of them predict others within this share of `settle`. Otherwise each is found.
_MOST_RESTS, _ACCURACY = 400, 0.1
_REMEMBERED = 200_000


class Teacher(AbstractTeacher):
    """A control law given as a function from the argument (n_args,) to an input, or to None where it is infeasible.

    Raising, or returning something that is not a finite input within the limits, counts as a failed solve. The answer
    must depend on the argument alone.

    Args:
        tolerance: The input error to certify, a number or one per input. Without it the error is only measured.
        previous: Whether the argument ends with the previous inputs. It does if the plant has rate limits.
        equilibrium: The state at which the law holds the plant, or a function from the parameters to it. By default it
            is found from the law.
        settle: How near that state a run must end, for each state. By default 2.5% of the state's range.
        cost: A function of the state and the input, to compare closed loops by. By default the sum of their squared
            distances from the equilibrium, in half-ranges, and without an equilibrium the sum of the squared inputs.
        goal: A function of `x` or `(x, p)` whose results are all at most 0 where a run has arrived, in place of an
            equilibrium and `settle`. False stands for a task with no end state.
        disturbance: The bound on what is added to each state at each step.
        start: Narrower limits for the arguments from which runs start, as `{name: (low, high)}`. Or a function
            `(rng, n)` that draws n of them.
        cache_key: Your word that the law is the one that last had this key, so that its stored answers may be reused.
            Change it whenever the function, or anything that it reads, changes. Without it, each call starts afresh.
    """

    def __init__(
        self,
        law: Callable[[Array], Any],
        plant: Plant,
        *,
        tolerance: Any = None,
        previous: bool = False,
        equilibrium: Any = None,
        settle: Any = None,
        cost: Callable[[Array, Array], float] | None = None,
        disturbance: Any = None,
        goal: Goal = None,
        start: Limits | Draw | None = None,
        cache_key: str | None = None,
    ) -> None:
        super().__init__(
            plant,
            previous=previous,
            tolerance=tolerance,
            disturbance=disturbance,
            start=start,
            goal=goal,
            has_rest=goal is None or equilibrium is not None,
        )
        if goal is not None and settle is not None:
            raise Error("goal= and settle= both say where a run must end. Give one of them.")
        if not callable(law):
            raise Error(f"law must be a function from the argument to an input, not {law!r}.")
        if cache_key is not None and not (isinstance(cache_key, str) and cache_key):
            raise Error(f'cache_key must be text that names this version of the law, such as "v3", not {cache_key!r}.')
        self.law, self.cache_key = law, cache_key
        self._equilibrium, self._cost = equilibrium, cost
        self._found: dict[bytes, Array] = {}
        self._settle = 0.05 * plant.states.radius
        if settle is not None:
            given = arrays.magnitudes("settle", settle, plant.states.names)
            self._settle = np.where(given > 0, given, self._settle)

    def label(self, arguments: Array) -> Labels:
        limits = self.plant.inputs
        outcomes = np.empty(len(arguments), np.int8)
        plans = np.empty((len(arguments), self.horizon, len(limits)))
        slack = 1e-4 * limits.radius  # Solvers overstep a bound a little.
        low, high, reason = limits.low - slack, limits.high + slack, ""
        with interruptible() as interrupts:
            for row, argument in enumerate(arguments):
                if interrupts:
                    break
                outcomes[row], plans[row], fault = self._ask(argument, low, high)
                reason = reason or fault
        plans = np.clip(plans, limits.low, limits.high)
        return Labels(outcomes, plans[:, 0].copy(), reason, plans if self.horizon > 1 else None)

    def _ask(self, argument: Array, low: Array, high: Array) -> tuple[Outcome, Array | float, str]:
        """The outcome, the plan or else NaN, and the reason for a failure. Answers must lie within `low` and `high`."""
        limits = self.plant.inputs
        try:
            if (answer := self.law(argument.copy())) is None:
                return Outcome.INFEASIBLE, np.nan, ""
            u = np.asarray(arrays.by_name("Its answer", answer, limits.names), dtype=float).reshape(-1)
            if u.shape == low.shape and ((u >= low) & (u <= high)).all():
                return Outcome.SOLVED, self._plan(u), ""
            fault = f"it returned {answer!r}, which is not an input within {limits.limits}"
        except Exception as error:
            fault = f"it raised {type(error).__name__}: {error}"
        return Outcome.FAILED, np.nan, fault

    def _plan(self, u: Array) -> Array:
        """The inputs (horizon, n_inputs) that were planned with the answer `u`, which the law has just given."""
        return u[None]

    def _steady_state(self, parameters: Array) -> tuple[Array, Array]:
        n = len(self.plant.states)
        rest = self._rests(at := scaled(self._parameters, parameters))
        if len(self._found) > _REMEMBERED:
            self._found = {}
        for row in np.flatnonzero((np.abs(at) > 1 + 1e-9).any(axis=1) | (not self._rests.accurate)):
            if (key := parameters[row].tobytes()) not in self._found:
                self._found[key] = self._find_rest(parameters[row], rest[row])
            rest[row] = self._found[key]
        x = np.array([self._given(p) for p in parameters]) if callable(self._equilibrium) else rest[:, :n]
        return x.reshape(len(parameters), n), np.clip(rest[:, n:], self.plant.inputs.low, self.plant.inputs.high)

    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        n = len(self.plant.states)
        return ca.fabs(argument[:n] - rest[:n]) / self._settle - 1

    @property
    def _goal_at_rest(self) -> str:
        return self._goal_near_rest(dict(zip(self.plant.states.names, self._settle, strict=True)))

    @functools.cached_property
    def objective(self) -> Objective | None:
        if self._cost is None:
            return None
        try:
            cost = trace(self._cost, [self.plant.states, self.plant.inputs], what="cost=", outputs=["cost"])
        except Error:
            return None
        argument, u, rest = self.symbols()
        stage = ca.Function("stage", [argument, u, rest], [cost(self.split(argument)[0], u)])
        return Objective(stage, ca.Function("terminal", [argument, rest], [ca.SX(0)]))

    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        x = self.signature.split(arguments)[0]
        if self._cost is not None:
            return np.array([float(self._cost(*pair)) for pair in zip(x, inputs, strict=True)])
        offsets = (np.hstack([x, inputs]) - self.rest(arguments)) / (self.plant.states + self.plant.inputs).radius
        return np.sum(offsets[:, 0 if self.has_rest else x.shape[1] :] ** 2, axis=1)

    @property
    def fingerprint(self) -> str | None:
        return None if self.cache_key is None else storage.digest("Teacher", dict(self.statement), self.cache_key)

    def _given(self, p: Array) -> Array:
        point = self._equilibrium(p) if callable(self._equilibrium) else self._equilibrium
        return arrays.vector("equilibrium", point, self.plant.states.names)

    @functools.cached_property
    def _parameters(self) -> Signals:
        """The parameters with which runs start."""
        _, (low, high), _ = self.signature.split(np.array([self.start.low, self.start.high]))
        return Signals(self.plant.parameters.names, low, high)

    @functools.cached_property
    def _rests(self) -> Interpolant:
        """The steady state and input over those parameters, since finding one costs many calls of the law."""
        box = self._parameters
        middle = self._find_rest(box.centre, None)

        def find(points: Array) -> Array:
            return np.array([self._find_rest(p, middle) for p in physical(box, points)])

        accuracy = np.full(len(middle), np.inf)
        if self._equilibrium is None:
            accuracy[: len(self._settle)] = _ACCURACY * self._settle
        return Interpolant(find, len(box), accuracy, _MOST_RESTS)

    def _find_rest(self, p: Array, guess: Array | None) -> Array:
        """A state and input, as one vector, that the closed loop maps to themselves."""
        plant, n = self.plant, len(self.plant.states)
        box = plant.states + plant.inputs
        reasons: list[str] = []

        def following(w: Array) -> Array:
            after, labels = closed_step(self, w[None], p[None])
            if labels.outcomes[0] != Outcome.SOLVED:
                reasons.append(f"At {plant.states.describe(w[:n])}, {labels.reason or 'it returned None'}")
            return np.asarray(after[0])

        def drift(point: Array) -> Array:
            return np.nan_to_num(scaled(box, following(physical(box, np.clip(point, -1, 1)))) - point, nan=10.0)

        pinned = {} if self._equilibrium is None else dict(zip(plant.states.names, self._given(p), strict=True))
        try:
            w = np.concatenate(plant.equilibrium(pinned, parameters=p)) if pinned or guess is None else guess
        except Error:
            if not pinned:
                raise
            w = np.append(self._given(p), plant.inputs.centre)  # A rounded set-point.
            return np.append(w[:n], np.nan_to_num(following(w)[n:]))
        if pinned:
            return w
        for start in (w, *box.sample(np.random.default_rng(0), 3)):
            for step in range(_SETTLING_STEPS):
                point = scaled(box, start)
                if step % 200 == 0:
                    if np.abs(drift(point)).max() <= _AT_REST * 1e-3:
                        return start
                    if (found := rest_near(drift, point, accuracy=_AT_REST)) is not None:
                        return physical(box, found)
                if not box.contains(start := following(start)):
                    break
        at = f" at {plant.parameters.describe(p)}" if len(p) else ""
        fault = f" The law gave no input on the way. {reasons[0]}." if reasons else ""
        raise Error(
            f"Found no equilibrium at which the teacher holds the plant{at}.{fault} Give one with equilibrium=."
        )
