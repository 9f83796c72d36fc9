"""The protocol that every teacher follows.

A teacher is asked with an *argument*, which its `Signature` lays out, and its answer is a *label*. Its *rest* is the
state and the input at which it holds the plant while the parameters stand still. A run has *arrived* when it is inside
the *goal*, which by default lies round that rest.
"""

from __future__ import annotations

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.loop import Feedback, PythonFeedback
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Limits, Plant, Signals, Signature
from gpcontrol.teachers._draws import Draw, DrawMissions, Draws, Missions
from gpcontrol.teachers._resting import Resting
from gpcontrol.teachers._task import Goal, GoalParts, Watch, traced_goal, traced_watch

MAX_HORIZON = 5000
# The most entries of an argument with a preview.
MAX_ARGUMENTS = 256


class Outcome(enum.IntEnum):
    """How a solve ended.

    Attributes:
        SOLVED: The teacher gave an input.
        INFEASIBLE: The teacher found no input that keeps the limits from there.
        FAILED: The solver gave no verdict, which says nothing about whether the state is feasible.
    """

    SOLVED = 0
    INFEASIBLE = 1
    FAILED = 2


@dataclass(frozen=True)
class Labels:
    """A teacher's answers at `n` arguments, as `label` returns them.

    Attributes:
        outcomes: The `Outcome` of each solve, `(n,)`.
        inputs: The input to apply at each argument, `(n, n_inputs)`. A row is NaN unless it was solved.
        reason: Why the first failed solve failed.
        plans: The planned inputs, `(n, horizon, n_inputs)`. They are None from a teacher that has no plans.
    """

    outcomes: NDArray[np.int8]
    inputs: Array
    reason: str = field(default="", compare=False)
    plans: Array | None = None


@dataclass(frozen=True)
class Objective:
    """What a teacher minimises, as CasADi functions in the user's units. `rest` is what its `resting` gives.

    Of the parameters in the argument they read only the present values.

    Attributes:
        stage: From `(argument, input, rest)` to the cost of a step.
        terminal: From `(argument, rest)` to the cost at the end of a plan.
    """

    stage: ca.Function
    terminal: ca.Function


class AbstractTeacher(ABC):
    """What `MPC`, `RobustMPC` and `Teacher` have in common.

    Attributes:
        plant: The model and its limits.
        signature: The layout of the argument.
        tolerance: The error in each input that the teacher allows for, `(n_inputs,)`, or None.
        tolerance_stated: Whether you gave the tolerance, or gave what determines it.
        disturbance: The bound on what is added to each state at each step, `(n_states,)`.
        start: Limits that hold every start. The claims of a certificate are about the starts that `draw` gives.
        custom_start: Whether the starts come from a function of yours, and not uniformly from those limits.
        standing_start: Whether the starts are those of a plant with lags that has stood still.
        mission_steps: The length of a mission, or None if the parameters stand still.
        moving: The names of the parameters that move during a mission.
        watched: The names of the figures that a certificate bounds.
        watch: A CasADi function from `(x, u, p)` to those figures.
        goal_stated: Whether you gave `goal=`, as a function or as False.
        goal_is_default: Whether you left the size of the goal open too.
        has_rest: Whether the teacher holds the plant at a steady state. It need not if you stated the goal.
        model: The `UncertainPlant` that the teacher was designed for, if `plant` is only one of its plants, as with
            do-mpc's scenarios. A certificate then covers them all. Otherwise it is None.
        conditions: The conditions of a robust design. Other teachers have none.
    """

    conditions: Sequence[Any] = ()
    model: UncertainPlant | None = None

    def __init__(
        self,
        plant: Plant,
        *,
        horizon: int = 1,
        previous: bool = False,
        preview: Sequence[str] | None = None,
        tolerance: Any = None,
        disturbance: Any = None,
        start: Limits | Draw | None = None,
        missions: DrawMissions | None = None,
        goal: Goal = None,
        watch: Watch | None = None,
        has_rest: bool = True,
    ) -> None:
        self._horizon = arrays.count("horizon", horizon, most=MAX_HORIZON)
        self.signature = signature_of(plant, previous=previous, preview=preview, horizon=self._horizon)
        self.plant, self.has_rest = plant, has_rest
        self.tolerance_stated = tolerance is not None
        self.tolerance = None if tolerance is None else arrays.magnitudes("tolerance", tolerance, plant.inputs.names)
        if self.tolerance is not None and not self.tolerance.all():
            raise Error(f"tolerance must be positive for each of {list(plant.inputs.names)}, not {tolerance!r}.")
        self.disturbance = arrays.magnitudes(
            "disturbance", 0 if disturbance is None else disturbance, plant.states.names
        )
        self._draws = draws = Draws(plant, self.signature, start, missions)
        self.start, self.mission_steps, self.moving = draws.box, draws.steps, draws.moving
        self.custom_start, self.standing_start = callable(start) or missions is not None, draws.standing
        self.goal_stated, self.goal_is_default = goal is not None, goal is None
        self._goal = None if goal is None else traced_goal(goal, plant)
        self.watch = traced_watch({} if watch is None else watch, plant)
        self.watched = tuple(watch or ())

    @property
    def horizon(self) -> int:
        """The number of steps in a plan, which is 1 for a teacher that has none."""
        return self._horizon

    @abstractmethod
    def label(self, arguments: Array) -> Labels:
        """Solve at many arguments. Each answer depends on its own row alone, bit for bit.

        Args:
            arguments: An array `(n, n_args)`.

        Returns:
            The outcome, the first input and the plan for each row.

        Examples:
            >>> mpc.label(np.array([[1.0], [5.0]])).inputs.round(2)
            array([[0.5],
                   [nan]])
        """

    def checked_argument(self, argument: ArrayLike | Mapping[str, ArrayLike]) -> Array:
        """One argument (n_args,) from a user's vector, or from values by name with a sequence for each preview."""
        values = self.signature.read("The argument", argument) if isinstance(argument, Mapping) else argument
        return arrays.vector("The argument", values, self.signature.arguments.names)

    def checked_arguments(self, arguments: ArrayLike) -> Array:
        """A batch (n, n_args) from a user's array or table."""
        return arrays.rows("The arguments", arguments, self.signature.arguments.names)

    def draw(self, rng: np.random.Generator | int, count: int) -> Array:
        """Draw starts from the distribution that a certificate's claims are about.

        Args:
            rng: A NumPy random generator, or a seed.
            count: How many starts to draw.

        Returns:
            The first argument of each run, `(count, n_args)`. Some may be infeasible.
        """
        return self._draws.starts(np.random.default_rng(rng), arrays.count("count", count, least=0))

    def draw_missions(self, rng: np.random.Generator | int, count: int) -> Missions:
        """Draw the same starts as `draw`, together with how the parameters move after each.

        Args:
            rng: A NumPy random generator, or a seed.
            count: How many missions to draw.

        Returns:
            The starts and their schedules. If the parameters stand still, a schedule has one step.
        """
        return self._draws.missions(np.random.default_rng(rng), arrays.count("count", count, least=0))

    def closed_step(self, points: Array, parameters: Array) -> tuple[Array, Labels]:
        """The next points `(x, previous u)` of the undisturbed loop, while the `parameters` stand still.

        They may be past a limit, and are NaN where the teacher has no input.
        """
        x, previous = np.hsplit(points, [len(self.plant.states)])
        labels = self.label(self.signature.argument(x, parameters, previous))
        return np.hstack([self.plant.step(x, labels.inputs, parameters), labels.inputs]), labels

    @property
    def resting(self) -> ca.Function:
        """The CasADi function from the parameters to the steady state and input, or to zeros if there are none."""
        if self.has_rest:
            return self._resting.function
        size = len(self.plant.states + self.plant.inputs)
        return ca.Function("resting", [ca.SX.sym("p", len(self.plant.parameters))], [ca.SX.zeros(size)])

    @property
    def resting_error(self) -> float:
        """The largest error of `resting` that samples show, in half-ranges. It is infinite with no steady state."""
        return self._resting.error if self.has_rest else np.inf

    @property
    @abstractmethod
    def _resting(self) -> Resting:
        """Those two, for a teacher that has a rest."""

    def steady_state(self, parameters: Array) -> tuple[Array, Array]:
        """Find where the teacher holds the plant while the parameters stand still.

        The result is what `resting` gives, unless that is inexact and the teacher can do better.

        Args:
            parameters: An array `(n, n_parameters)`. For a plant without parameters, pass `[[]]`.

        Returns:
            The states `(n, n_states)` and the inputs `(n, n_inputs)`.

        Raises:
            Error: The teacher has a `goal` and no equilibrium.
        """
        if not self.has_rest:
            raise Error("A teacher with goal= has no steady state unless you give one, with equilibrium=.")
        box = self.plant.states + self.plant.inputs
        parameters = arrays.rows("parameters", parameters, self.plant.parameters.names)
        rest = np.clip(self._rest_at(parameters), box.low, box.high)
        return rest[:, : len(self.plant.states)], rest[:, len(self.plant.states) :]

    def _rest_at(self, parameters: Array) -> Array:
        return evaluate(self.resting, parameters)[0]

    def rest(self, arguments: Array) -> Array:
        """The steady state and input (n, n_states + n_inputs) for the parameters in `arguments`, or else zeros."""
        if not self.has_rest:
            return np.zeros((len(arguments), len(self.plant.states + self.plant.inputs)))
        return np.hstack(self.steady_state(self.signature.blocks(arguments).parameters))

    @property
    def unreachable(self) -> str:
        """A sentence on the parameters for which the plant cannot rest where `equilibrium=` says. It may be empty."""
        return ""

    @property
    def free_states(self) -> tuple[str, ...]:
        """The names of the states that may come to rest anywhere. The default goal only asks them to stop."""
        return ()

    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """New symbols for an argument, an input and a rest."""
        states, inputs = len(self.plant.states), len(self.plant.inputs)
        return ca.SX.sym("argument", len(self.start)), ca.SX.sym("u", inputs), ca.SX.sym("rest", states + inputs)

    @property
    @abstractmethod
    def objective(self) -> Objective | None:
        """What the teacher minimises. It is None if it has no cost of its own, or one that cannot be traced."""

    @functools.cached_property
    def arrival(self) -> ca.Function:
        """From `(argument, rest)` to results that are all at most 0 where a run has arrived."""
        argument, _, rest = self.symbols()
        x, p, *_ = self.signature.blocks(argument)
        results = self._near_rest(argument, rest) if self._goal is None else self._goal(x, p)
        return ca.Function("arrival", [argument, rest], [ca.densify(results)])

    @abstractmethod
    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        """Those results where the user stated no goal. Each is a distance over the one allowed, less 1."""

    def settled(self, arguments: Array) -> NDArray[np.bool_]:
        """Test arguments against the goal.

        Args:
            arguments: An array `(n, n_args)`.

        Returns:
            For each row, whether a run that is there has arrived, `(n,)`.
        """
        arguments = self.checked_arguments(arguments)
        return np.asarray(np.all(evaluate(self.arrival, arguments, self.rest(arguments))[0] <= 0, axis=1))

    @property
    def goal(self) -> str:
        """Where a run must end, in words that complete "the run ends ...". It is empty for a task with no end state."""
        (region, distances), free = self.goal_parts, self.free_states
        parts = [region] if region else []
        if placed := {name: size for name, size in distances.items() if name not in free}:
            parts.append(self._goal_near_rest(placed))
        if free:
            within = ", ".join(f"{distances[name]:.3g} in {name}" for name in free)
            parts.append(f"within {within} of where the loop would come to rest, which depends on the start")
        return ", and ".join(parts)

    @property
    def goal_parts(self) -> GoalParts:
        """The same goal, with its distances as numbers."""
        if self._goal is None:
            return self._goal_at_rest
        return GoalParts("where each result of the goal function is at most 0" if self._goal.numel_out(0) else "", {})

    @property
    @abstractmethod
    def _goal_at_rest(self) -> GoalParts:
        """Those parts where the user stated no goal."""

    def _goal_near_rest(self, distances: Mapping[str, float]) -> str:
        """The `goal` of ending within `distances` of the steady state, by the names of states, and where that is."""
        states, parameters = self.plant.states, self.plant.parameters
        ends = np.array([self._parameters.low, self._parameters.high])[: 2 if len(parameters) else 1]
        places = []
        for x, p in zip(self.steady_state(ends)[0], ends, strict=True):
            # Digits far below the distance allowed are those of the search, not of the teacher.
            shown = {n: round(x[states.index(n)], 2 - int(np.floor(np.log10(size)))) for n, size in distances.items()}
            place = ", ".join(f"{name} = {value + 0.0:.12g}" for name, value in shown.items())
            places.append(f"{place} for {parameters.describe(p)}" if len(p) else place)
        sizes = ", ".join(f"{size:.3g} in {name}" for name, size in distances.items())
        return f"within {sizes} of the steady state ({'; '.join(places)})"

    @property
    def _parameters(self) -> Signals:
        """A box that holds the parameters of every run."""
        return self.start.only(self.plant.parameters.names)

    @abstractmethod
    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        """The cost (n,) of applying `inputs` (n, n_inputs) at `arguments` (n, n_args)."""

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """A digest of everything that labels depend on, the same in every process.

        It is None if that cannot be known, as for a Python function, which may read anything. Such a teacher's answers
        must never be reused by a later call.
        """

    def feedback(self) -> Feedback:
        """The teacher in a closed loop, solved at every step."""
        return PythonFeedback(self.signature, lambda rng: self._input)

    def _input(self, argument: Array) -> Array:
        labels = self.label(argument[None])
        if labels.outcomes[0] != Outcome.SOLVED:
            outcome = Outcome(labels.outcomes[0]).name.lower()
            raise Error(f"it has no input here ({outcome}). Wrap it in a function with a fallback.")
        return labels.inputs[0]

    @property
    def statement(self) -> Mapping[str, Any]:
        """What every teacher states, as a part of its `fingerprint`.

        A function that draws runs is told by its fixed draws, which are all of it that a label depends on. Nothing
        stored stands in for a draw: answers are kept by argument, and every test draws its starts.
        """
        return {
            "plant": self.plant.fingerprint,
            "signature": self.signature.to_json(),
            "tolerance": self.tolerance,
            "disturbance": self.disturbance,
            "draws": self._draws.digest,
            "watch": [self.watched, to_graph(self.watch)],
            "goal": None if self._goal is None else to_graph(self._goal),
            "has_rest": self.has_rest,
        }


def signature_of(plant: Plant, *, previous: bool, preview: Sequence[str] | None, horizon: int) -> Signature:
    """The argument of a teacher with these options. A plant with rate limits adds the previous inputs by itself."""
    if not isinstance(plant, Plant):
        remedy = " Design on model.mean_plant, and pass model= to distill." * hasattr(type(plant), "mean_plant")
        raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.{remedy}")
    names = [preview] if isinstance(preview, str) else () if preview is None else preview
    if isinstance(names, Mapping) or not np.iterable(names):
        raise Error(f"preview must list the names of the parameters that are known ahead, not {preview!r}.")
    for name in (names := tuple(names)):
        if name not in plant.parameters.names:
            raise Error(
                f"preview names {name!r}, which is not one of the plant's parameters {list(plant.parameters.names)}. "
                "Make what is known ahead a parameter of the plant."
            )
    previous = previous or bool(np.isfinite(plant.rate_limits).any())
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous, names, horizon)
    if names and (size := len(signature.arguments)) > MAX_ARGUMENTS:
        raise Error(
            f"A preview of {list(signature.preview)} over {horizon} steps makes {size} arguments, but the limit is "
            f"{MAX_ARGUMENTS}. Shorten the horizon, with a longer time step if need be, or preview fewer parameters."
        )
    return signature
