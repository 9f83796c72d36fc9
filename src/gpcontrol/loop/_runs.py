"""What a simulation gives: the runs, the limits that each broke, and how each ended."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant

_COUNTS, _FIGURES = ("ending", "ended", "status", "away", "inside"), ("totals", "means", "worsts")


class Ending(enum.IntEnum):
    """Why a run stopped. The last happens only where runs are told to stop at a limit."""

    COMPLETE = 0
    DIVERGED = 1
    NO_INPUT = 2
    BROKE_A_LIMIT = 3


@dataclass(frozen=True, eq=False)
class Runs:
    """Simulated runs. Each is NaN from the first step that it did not complete.

    Attributes:
        states: (count, steps + 1, n_states).
        readings: (count, steps + 1, n_outputs). They are the same array when the sensors give the exact states.
        inputs: (count, steps, n_inputs), as applied: each was sent the plant's `delay` steps before.
        broken: (count, n_limits) marks the limits that each run broke, in the order of `limit_names`.
        ending, ended: (count,) the `Ending` of each run, and the step of it, or -1 for a complete run.
        status: (count,) the highest status that a compiled controller returned, but for an observer's 4 at first.
        away, inside: (count,) under a `Scoring`, the most states in a row that were outside the goal, and how many of
            the last states were inside it.
        totals, means, worsts: (count, n_figures) under a `Scoring`: each figure's sum over all steps, and its mean and
            greatest value after the grace. They mean nothing for a run that has `ended` early.
        memory: (count, size) a compiled controller's last memory, if the scenario has one. Otherwise it has no columns.
        events: What controllers in Python counted.
    """

    states: Array
    readings: Array
    inputs: Array
    broken: NDArray[np.int32]
    ending: NDArray[np.int32]
    ended: NDArray[np.int32]
    status: NDArray[np.int32]
    away: NDArray[np.int32]
    inside: NDArray[np.int32]
    totals: Array
    means: Array
    worsts: Array
    memory: Array
    events: Counter[str]

    @classmethod
    def empty(cls, model: UncertainPlant, count: int, steps: int, figures: int = 0, memory: int = 0) -> Runs:
        plant = model.plant
        counts: dict[str, Any] = {name: np.zeros(count, np.int32) for name in _COUNTS}
        states = np.empty((count, steps + 1, len(plant.states)))
        return cls(
            states,
            np.empty((count, steps + 1, len(plant.outputs))) if has_sensor_error(model) else states,
            np.empty((count, steps, len(plant.inputs))),
            np.zeros((count, len(limit_names(plant))), np.int32),
            **counts | {name: np.zeros((count, figures)) for name in _FIGURES},
            memory=np.empty((count, memory)),
            events=Counter(),
        )

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Which runs (count,) broke a limit or did not reach their last step."""
        return np.asarray(self.broken.any(axis=1) | (self.ended >= 0))

    def put(self, first: int, part: Runs, rows: slice = slice(None)) -> None:
        """Copy some `rows` of `part` in, from row `first` on. If these runs are shorter, they get the last steps."""
        for name in ("states", "inputs", *(() if self.readings is self.states else ("readings",))):
            mine, theirs = getattr(self, name), getattr(part, name)[rows]
            mine[first : first + len(theirs)] = theirs[:, -mine.shape[1] :]
        for name in ("broken", *_COUNTS, *_FIGURES):
            theirs = getattr(part, name)[rows]
            getattr(self, name)[first : first + len(theirs)] = theirs
        if self.memory.shape[1]:
            self.memory[first : first + len(theirs)] = part.memory[rows]
        self.events.update(part.events)


def limit_names(plant: Plant) -> list[str]:
    """Everything that a run can break, in words. An input's own limits are not among them: the actuator saturates."""
    rated = [name for name, limit in zip(plant.inputs.names, plant.rate_limits, strict=True) if np.isfinite(limit)]
    return [
        *(f"the limits of {name}" for name in plant.states.names),
        *(f"the rate limit of {name}" for name in rated),
        *(f"constraint {index}" for index in range(plant.constraints.numel_out(0))),
    ]


def has_sensor_error(model: UncertainPlant) -> bool:
    """Whether the readings can differ from the states."""
    noisy = model.measurement_std.any() or model.sensor_offset_std.any() or model.posterior is not None
    return bool(noisy or not model.plant.measures_states or np.any(model.plant.sample_every > 1))
