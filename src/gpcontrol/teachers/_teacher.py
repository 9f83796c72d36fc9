"""Any function as a teacher."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, trace
from gpcontrol.plant import Limits, Plant, physical, rest_near, scaled
from gpcontrol.teachers._abstract import AbstractTeacher, Labels, Objective, Outcome
from gpcontrol.teachers._draws import Draw, DrawMissions
from gpcontrol.teachers._interrupts import interruptible
from gpcontrol.teachers._resting import CHEAP, COSTLY, Pins, Resting, fitted_rest
from gpcontrol.teachers._task import Goal, GoalParts, Watch, accepts

_AT_REST = 1e-6
_SETTLING_STEPS = 1000
# The formula for the rest will do if its error is within this share of `settle`. Otherwise each rest is searched for.
_ACCURACY = 0.1
_REMEMBERED = 200_000
# The starts at which a law with a horizon is asked, to learn whether it answers with plans.
_PROBES = 16


class Teacher(AbstractTeacher):
    """Any control law as a teacher for `distill`, such as a call of an acados solver.

    It has [the methods of every teacher][gpcontrol.teachers.AbstractTeacher].

    Args:
        law: A function from the argument `(n_args,)` to the input `(n_inputs,)`, or to None where it has no feasible
            input. Its answer must depend on the argument alone. If it raises, or returns anything but a finite input
            within the limits, that counts as a failed solve.
        plant: The model and its limits.
        horizon: The number of steps that the law looks ahead. The law may then return whole plans
            `(horizon, n_inputs)`, from which training learns more than from their first inputs.
        preview: The names of the parameters that are known ahead. In the argument, each is followed by its next
            `horizon` values.
        tolerance: The error in the input to certify, in the input's units: one number, or one for each input. Without
            it the error is only measured.
        previous: Whether the argument ends with the previous inputs. It always does if the plant has rate limits.
        equilibrium: The state at which the law holds the plant, or a function from the parameters to that state. By
            default it is found from the law, and `goal` then says where it is.
        settle: How near to the equilibrium a run must end, in the states' units: one number, one for each state, or a
            dict by name. By default it is 2.5% of each state's range. Noise never widens a distance that you state.
        cost: The cost of one step, as a function of `(x, u)` or `(x, u, p)`. Closed loops are compared by it, and are
            trained on it if it can be traced. By default it is the sum of the squared distances from the equilibrium,
            in half-ranges, or without an equilibrium the sum of the squared inputs.
        disturbance: As for `MPC`.
        goal: As for `MPC`. It takes the place of `settle`, and no equilibrium is then sought.
        start: As for `MPC`. A previous input is named `"previous NAME"`.
        missions: As for `MPC`.
        watch: As for `MPC`.
        cache_key: Text such as `"v3"`, which is your word that the law is the one that last had this key, so that its
            stored answers may be reused. Change it whenever the function, or anything that it reads, changes. Without a
            key, each distillation starts afresh.

    Examples:
        >>> teacher = gpc.Teacher(lambda x: 0.5 + 0.4 * np.tanh(1 - x[0]), plant, tolerance=0.01)
        >>> teacher.goal
        'within 0.07 in level of the steady state (level = 1)'
    """

    def __init__(
        self,
        law: Callable[[Array], Any],
        plant: Plant,
        *,
        horizon: int | None = None,
        preview: Sequence[str] | None = None,
        tolerance: Any = None,
        previous: bool = False,
        equilibrium: Any = None,
        settle: Any = None,
        cost: Callable[..., Any] | None = None,
        disturbance: Any = None,
        goal: Goal = None,
        start: Limits | Draw | None = None,
        missions: DrawMissions | None = None,
        watch: Watch | None = None,
        cache_key: str | None = None,
    ) -> None:
        if horizon is None and preview is not None:
            raise Error("preview= needs horizon=, the number of steps ahead for which the law is given its values.")
        super().__init__(
            plant,
            horizon=1 if horizon is None else horizon,
            previous=previous,
            preview=preview,
            tolerance=tolerance,
            disturbance=disturbance,
            start=start,
            missions=missions,
            goal=goal,
            watch=watch,
            has_rest=goal is None or equilibrium is not None,
        )
        if goal is not None and settle is not None:
            raise Error("goal= and settle= both say where a run must end. Give one of them.")
        if not callable(law):
            raise Error(f"law must be a function from the argument to an input, not {law!r}.")
        if cache_key is not None and not (isinstance(cache_key, str) and cache_key):
            raise Error(f'cache_key must be text that names this version of the law, such as "v3", not {cache_key!r}.')
        if cost is not None and not callable(cost):
            raise Error(f"cost must be a function of (x, u) or (x, u, p), not {cost!r}.")
        self.law, self.cache_key = law, cache_key
        self.goal_is_default = goal is None and settle is None
        self._equilibrium, self._cost = equilibrium, cost
        self._found: dict[bytes, Array] = {}
        self._settle = 0.05 * plant.states.radius
        if settle is not None:
            given = arrays.magnitudes("settle", settle, plant.states.names)
            self._settle = np.where(given > 0, given, self._settle)

    @functools.cached_property
    def horizon(self) -> int:
        """The number of steps in a plan. It is 1 if the law's first answer shows that it returns no plans."""
        inputs, steps = self.plant.inputs, self._horizon
        for argument in self.draw(np.random.default_rng(0), _PROBES if steps > 1 else 0):
            shape = None
            with interruptible(), contextlib.suppress(Exception):  # Failures are counted and explained as labels.
                shape = None if (answer := self.law(argument)) is None else self._rows(answer).shape
            if shape in ((1, len(inputs)), (steps, len(inputs))):
                return int(shape[0])
            if shape is not None:
                raise Error(
                    f"The law returned the shape {np.shape(answer)}. It must return an input for each of "
                    f"{list(inputs.names)}, or a plan of the shape ({steps}, {len(inputs)}), a row a step."
                )
        return steps

    def label(self, arguments: Array) -> Labels:
        arguments, limits = self.checked_arguments(arguments), self.plant.inputs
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
        """The outcome, the plan or else NaN, and why it failed. The input must lie within `low` and `high`."""
        try:
            if (answer := self.law(argument.copy())) is None:
                return Outcome.INFEASIBLE, np.nan, ""
            plan = self._rows(answer)
            whole = plan.shape == (self.horizon, len(low)) and np.isfinite(plan).all()
            if whole and ((plan[0] >= low) & (plan[0] <= high)).all():
                return Outcome.SOLVED, plan, ""
            expected = "an input" if self.horizon == 1 else f"a plan of {self.horizon} inputs"
            fault = f"it returned {answer!r}, which is not {expected} within {self.plant.inputs.limits}"
            if len(plan) > self.horizon == 1 and plan.shape[1:] == low.shape:
                fault += ". For a law that returns plans, give horizon="
        except Exception as error:
            fault = f"it raised {type(error).__name__}: {error}"
        return Outcome.FAILED, np.nan, fault

    def _rows(self, answer: Any) -> Array:
        """An answer with a row for each step, if it has a shape that allows that."""
        inputs = self.plant.inputs
        values = np.asarray(arrays.by_name("Its answer", answer, inputs.names), dtype=float)
        is_plain = values.size == len(inputs) or (len(inputs) == 1 and values.ndim == 1)
        return values.reshape(-1, len(inputs)) if is_plain else np.atleast_1d(values)

    @functools.cached_property
    def _resting(self) -> Resting:
        middle = self._find_rest(self._parameters.centre, None)

        def search(parameters: Array) -> Array:
            return np.array([self._find_rest(p, middle) for p in parameters])

        pins, states = None, self.plant.states
        if callable(self._equilibrium) and len(self._parameters):
            with contextlib.suppress(Error):  # A function that cannot be traced is followed as any other rest is.
                values = trace(self._equilibrium, [self._parameters], what="equilibrium=", outputs=states.names)
                pins = Pins(range(len(states)), values)
        sampling = COSTLY if self._equilibrium is None else CHEAP
        return fitted_rest(self.plant, search, self._parameters, sampling, pins=pins)

    def _rest_at(self, parameters: Array) -> Array:
        rest, states = evaluate(self.resting, parameters)[0], self.plant.states
        inexact = np.any(self._resting.errors[: len(states)] * states.radius > _ACCURACY * self._settle)
        beyond = (np.abs(scaled(self._parameters, parameters)) > 1 + 1e-9).any(axis=1)
        if len(self._found) > _REMEMBERED:
            self._found = {}
        for row in np.flatnonzero(beyond | inexact):
            if (key := parameters[row].tobytes()) not in self._found:
                self._found[key] = self._find_rest(parameters[row], rest[row])
            rest[row] = self._found[key]
        return rest

    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        return ca.fabs(self.signature.blocks(argument).states - rest[: len(self.plant.states)]) / self._settle - 1

    @property
    def _goal_at_rest(self) -> GoalParts:
        return GoalParts("", dict(zip(self.plant.states.names, self._settle.tolist(), strict=True)))

    @functools.cached_property
    def objective(self) -> Objective | None:
        if self._cost is None:
            return None
        plant = self.plant
        try:
            boxes = [plant.states, plant.inputs, plant.parameters]
            cost = trace(self._own_cost, boxes, what="cost=", outputs=["cost"])
        except Error:
            return None
        argument, u, rest = self.symbols()
        x, p, *_ = self.signature.blocks(argument)
        stage = ca.Function("stage", [argument, u, rest], [cost(x, u, p)])
        return Objective(stage, ca.Function("terminal", [argument, rest], [ca.SX(0)]))

    def _own_cost(self, x: Any, u: Any, p: Any = ()) -> Any:
        assert self._cost is not None
        return self._cost(x, u, p) if self._cost_takes_parameters else self._cost(x, u)

    @functools.cached_property
    def _cost_takes_parameters(self) -> bool:
        """A third argument that has a default is the user's own."""
        return self._cost is not None and accepts(self._cost, 3) and not accepts(self._cost, 2)

    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        x, p, *_ = self.signature.blocks(arguments)
        if self._cost is not None:
            return np.array([float(self._own_cost(*signals)) for signals in zip(x, inputs, p, strict=True)])
        offsets = (np.hstack([x, inputs]) - self.rest(arguments)) / (self.plant.states + self.plant.inputs).radius
        return np.sum(offsets[:, 0 if self.has_rest else x.shape[1] :] ** 2, axis=1)

    @property
    def fingerprint(self) -> str | None:
        if self.cache_key is None:
            return None
        return storage.digest("Teacher", dict(self.statement), self.horizon, self.cache_key)

    def _given(self, p: Array) -> Array:
        point = self._equilibrium(p) if callable(self._equilibrium) else self._equilibrium
        return arrays.vector("equilibrium", point, self.plant.states.names)

    def _find_rest(self, p: Array, guess: Array | None) -> Array:
        """A state and input, as one vector, that the closed loop maps to themselves."""
        plant, n = self.plant, len(self.plant.states)
        box = plant.states + plant.inputs
        reasons: list[str] = []

        def following(w: Array) -> Array:
            after, labels = self.closed_step(w[None], p[None])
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
