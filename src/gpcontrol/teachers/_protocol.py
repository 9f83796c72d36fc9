"""What distillation learns from: a control law that can be asked for its input, with a goal and a tolerance."""

from __future__ import annotations

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.loop import Feedback, PythonFeedback
from gpcontrol.plant import Limits, Plant, Signature, pasts
from gpcontrol.teachers._task import Draw, drawn_starts, fixed_starts, standing_box, standing_starts, traced_goal

Goal = Callable[..., Any] | Literal[False] | None


class Outcome(enum.IntEnum):
    """How a solve ended. A failure says nothing about whether the state is feasible."""

    SOLVED = 0
    INFEASIBLE = 1
    FAILED = 2


@dataclass(frozen=True)
class Labels:
    """A law's answers: `outcomes` (n,), and `inputs` (n, n_inputs) that are NaN unless solved.

    `reason` says why the first failure failed. `plans` (n, horizon, n_inputs) are the planned inputs, of which `inputs`
    are the first. They are None from a law that has no plans.
    """

    outcomes: NDArray[np.int8]
    inputs: Array
    reason: str = field(default="", compare=False)
    plans: Array | None = None


@dataclass(frozen=True)
class Objective:
    """What a law minimises, as CasADi functions in the user's units. `rest` is as `AbstractTeacher.rest` gives it.

    Attributes:
        stage: From `(argument, input, rest)` to the cost of a step.
        terminal: From `(argument, rest)` to the cost at the end of a plan.
    """

    stage: ca.Function
    terminal: ca.Function


class AbstractTeacher(ABC):
    """The base of the MPCs and of `Teacher`. Arguments are laid out as `signature` says.

    Attributes:
        tolerance: The input error (n_inputs,) that the law allows for, or None.
        tolerance_stated: Whether the user gave it, or gave what determines it.
        disturbance: The bound (n_states,) on what is added to each state at each step.
        start: A box that holds every start. Claims are about the starts that `draw` gives.
        custom_start: Whether those come from a function, and not uniformly from that box.
        standing_start: Whether they are those of a plant with lags that has stood still.
        horizon: The number of steps in a plan, which is 1 for a law that has none.
        goal_stated: Whether the user gave `goal=`, as a function or as False.
        has_rest: Whether the law holds the plant at a steady state. It need not if the user stated the goal.
        conditions: The design's conditions, each with `name`, `holds`, `margin` and `method`.
    """

    conditions: Sequence[Any] = ()
    horizon = 1

    def __init__(
        self,
        plant: Plant,
        *,
        previous: bool = False,
        tolerance: Any = None,
        disturbance: Any = None,
        start: Limits | Draw | None = None,
        goal: Goal = None,
        has_rest: bool = True,
    ) -> None:
        if not isinstance(plant, Plant):
            raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
        self.plant, self.has_rest = plant, has_rest
        previous = previous or bool(np.isfinite(plant.rate_limits).any())
        self.signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous)
        self.tolerance_stated = tolerance is not None
        self.tolerance = None if tolerance is None else arrays.magnitudes("tolerance", tolerance, plant.inputs.names)
        if self.tolerance is not None and not self.tolerance.all():
            raise Error(f"tolerance must be positive for each of {list(plant.inputs.names)}, not {tolerance!r}.")
        self.disturbance = arrays.magnitudes(
            "disturbance", 0 if disturbance is None else disturbance, plant.states.names
        )
        self.start, self._draw = self.signature.arguments, start if callable(start) else None
        if start is not None and not callable(start):
            self.start = self.start.within("start", start)
        self.custom_start, past = callable(start), {past.name for past in pasts(plant.lags)}
        self.standing_start = bool(past) and not callable(start) and not set(start or ()) & past
        if self.standing_start:
            self.start = standing_box(plant, self.start)
            self._draw = functools.partial(standing_starts, plant, self.start)
        self._fixed_starts = None if self._draw is None else fixed_starts(self._draw, self.start)
        self.goal_stated = goal is not None
        self._goal = None if goal is None else traced_goal(goal, self.signature)

    @abstractmethod
    def label(self, arguments: Array) -> Labels:
        """The answers at `arguments` (n, n_args). Each depends on its own row alone, bit for bit."""

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Starts (count, n_args) from the distribution that claims are about."""
        if self._draw is None or not count:
            return self.start.sample(rng, count)
        return drawn_starts(self._draw, self.start, rng, count)

    def steady_state(self, parameters: Array) -> tuple[Array, Array]:
        """Where the law holds the plant for `parameters` (n, n_parameters): (n, n_states) and (n, n_inputs)."""
        if not self.has_rest:
            raise Error("A law with goal= has no steady state unless you give one, with equilibrium=.")
        return self._steady_state(arrays.floats("parameters", parameters))

    @abstractmethod
    def _steady_state(self, parameters: Array) -> tuple[Array, Array]:
        """The same, for a law that has a rest."""

    def rest(self, arguments: Array) -> Array:
        """The steady state and input (n, n_states + n_inputs) for the parameters in `arguments`, or else zeros."""
        if not self.has_rest:
            return np.zeros((len(arguments), len(self.plant.states + self.plant.inputs)))
        return np.hstack(self.steady_state(self.signature.split(arguments)[1]))

    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """New symbols for an argument, an input and a rest."""
        states, inputs = len(self.plant.states), len(self.plant.inputs)
        return ca.SX.sym("argument", len(self.start)), ca.SX.sym("u", inputs), ca.SX.sym("rest", states + inputs)

    def split(self, argument: ca.SX) -> list[ca.SX]:
        """The states, parameters and previous inputs of a symbolic argument."""
        return [argument[part.tolist(), 0] for part in self.signature.split(np.arange(len(self.start)))]

    @property
    @abstractmethod
    def objective(self) -> Objective | None:
        """What the law minimises. It is None if the law has no cost of its own, or one that cannot be traced."""

    @functools.cached_property
    def arrival(self) -> ca.Function:
        """From `(argument, rest)` to results that are all at most 0 where a run has arrived."""
        argument, _, rest = self.symbols()
        results = self._near_rest(argument, rest) if self._goal is None else self._goal(*self.split(argument)[:2])
        return ca.Function("arrival", [argument, rest], [ca.densify(results)])

    @abstractmethod
    def _near_rest(self, argument: ca.SX, rest: ca.SX) -> ca.SX:
        """Those results where the user stated no goal. Each is a distance over the one allowed, less 1."""

    def settled(self, arguments: Array) -> NDArray[np.bool_]:
        """Whether a run has arrived at each of `arguments` (n, n_args)."""
        return np.asarray(np.all(evaluate(self.arrival, arguments, self.rest(arguments))[0] <= 0, axis=1))

    @property
    def goal(self) -> str:
        """Where that is, in words that complete "the run ends ...". They are "" for a task with no end state."""
        if self._goal is None:
            return self._goal_at_rest
        return "where each result of the goal function is at most 0" if self._goal.numel_out(0) else ""

    @property
    @abstractmethod
    def _goal_at_rest(self) -> str:
        """Those words where the user stated no goal, such as "in the terminal set"."""

    def _goal_near_rest(self, distances: Mapping[str, float]) -> str:
        """The `goal` of ending within `distances` of the steady state, by the names of states, and where that is."""
        states, parameters = self.plant.states, self.plant.parameters
        ends = self.signature.split(np.array([self.start.low, self.start.high]))[1][: 2 if len(parameters) else 1]
        places = []
        for x, p in zip(self.steady_state(ends)[0], ends, strict=True):
            # Digits far below the distance allowed are those of the search, not of the law.
            shown = {n: round(x[states.index(n)], 2 - int(np.floor(np.log10(size)))) for n, size in distances.items()}
            place = ", ".join(f"{name} = {value + 0.0:.12g}" for name, value in shown.items())
            places.append(f"{place} for {parameters.describe(p)}" if len(p) else place)
        sizes = ", ".join(f"{size:.3g} in {name}" for name, size in distances.items())
        return f"within {sizes} of the steady state ({'; '.join(places)})"

    @abstractmethod
    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        """The cost (n,) of applying `inputs` (n, n_inputs) at `arguments` (n, n_args)."""

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """A digest of everything that labels depend on, the same in every process.

        It is None if that cannot be known, as for a Python function, which may read anything. Such a law's answers must
        never be reused by a later call.
        """

    def feedback(self) -> Feedback:
        """The law in a closed loop, solved at every step."""
        return PythonFeedback(self.signature, lambda rng: self._input)

    def _input(self, argument: Array) -> Array:
        labels = self.label(argument[None])
        if labels.outcomes[0] != Outcome.SOLVED:
            outcome = Outcome(labels.outcomes[0]).name.lower()
            raise Error(f"it has no input here ({outcome}). Wrap it in a function with a fallback.")
        return labels.inputs[0]

    @property
    def statement(self) -> Mapping[str, Any]:
        """What every law states, as a part of its `fingerprint`.

        A function that draws starts is told by its fixed draws, which are all of it that a label depends on. Nothing
        stored stands in for a draw: answers are kept by argument, and every test draws its starts.
        """
        return {
            "plant": self.plant.fingerprint,
            "previous": self.signature.previous,
            "tolerance": self.tolerance,
            "disturbance": self.disturbance,
            "start": self.start.to_json(),
            "draws": storage.digest(self._fixed_starts),
            "goal": None if self._goal is None else to_graph(self._goal),
            "has_rest": self.has_rest,
        }
