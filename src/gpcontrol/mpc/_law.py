"""What distillation learns from: a control law that can be asked for its input, with a goal and a tolerance."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop import Feedback, PythonFeedback
from gpcontrol.plant import Limits, Plant, Signature


class Outcome(enum.IntEnum):
    """How a solve ended. A failure says nothing about whether the state is feasible."""

    SOLVED = 0
    INFEASIBLE = 1
    FAILED = 2


@dataclass(frozen=True)
class Labels:
    """A law's answers: `outcomes` (n,), and `inputs` (n, n_inputs) that are NaN unless solved.

    `reason` says why the first failure failed.
    """

    outcomes: NDArray[np.int8]
    inputs: Array
    reason: str = field(default="", compare=False)


class Law(ABC):
    """The base of the MPCs and of `Teacher`. Arguments are laid out as `signature` says.

    Attributes:
        tolerance: The input error (n_inputs,) that the law allows for, or None.
        disturbance: The bound (n_states,) on what is added to each state at each step.
        start: The box of arguments over which claims are made.
        conditions: The design's conditions, each with `name`, `holds`, `margin` and `method`.
    """

    conditions: Sequence[Any] = ()

    def __init__(
        self,
        plant: Plant,
        *,
        previous: bool = False,
        tolerance: Any = None,
        disturbance: Any = None,
        start: Limits | None = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
        self.plant = plant
        previous = previous or bool(np.isfinite(plant.rate_limits).any())
        self.signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous)
        self.tolerance = None if tolerance is None else arrays.magnitudes("tolerance", tolerance, plant.inputs.names)
        if self.tolerance is not None and not self.tolerance.all():
            raise Error(f"tolerance must be positive for each of {list(plant.inputs.names)}, not {tolerance!r}.")
        self.disturbance = arrays.magnitudes(
            "disturbance", 0 if disturbance is None else disturbance, plant.states.names
        )
        self.start = self.signature.arguments.within("start", {} if start is None else start)

    @abstractmethod
    def label(self, arguments: Array) -> Labels:
        """The first inputs at `arguments` (n, n_args). Each depends on its own row alone, bit for bit."""

    @abstractmethod
    def steady_state(self, parameters: Array) -> tuple[Array, Array]:
        """Where the law holds the plant for `parameters` (n, n_parameters): (n, n_states) and (n, n_inputs)."""

    @abstractmethod
    def settled(self, arguments: Array) -> NDArray[np.bool_]:
        """Whether each of `arguments` (n, n_args) lies in the set where a run counts as arrived."""

    @property
    @abstractmethod
    def goal(self) -> str:
        """That set, in words that complete "the run ends ...", such as "in the terminal set"."""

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
        """What every law states, as a part of its `fingerprint`."""
        return {
            "plant": self.plant.fingerprint,
            "previous": self.signature.previous,
            "tolerance": self.tolerance,
            "disturbance": self.disturbance,
            "start": self.start.to_json(),
        }
