"""How the runs of trials begin, and what happens to their parameters afterwards."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.model import Realisations


@dataclass(frozen=True)
class Starts:
    """One row for each run. Parameters are in the order of `TrialSetup.names`.

    Attributes:
        arguments: The true arguments (n, n_args) of the law, at which the teacher is asked.
        parameters: The true first value of every parameter (n, n_names).
        realisations: What else each run has drawn from the model.
        schedule: The true values (n, steps, n_names) at each step, or None if all stand still. The last are held.
    """

    arguments: Array
    parameters: Array
    realisations: Realisations
    schedule: Array | None = None

    def __len__(self) -> int:
        return len(self.arguments)

    def __getitem__(self, rows: Any) -> Starts:
        realisations = Realisations(*(values[rows] for values in vars(self.realisations).values()))
        schedule = None if self.schedule is None else self.schedule[rows]
        return Starts(self.arguments[rows], self.parameters[rows], realisations, schedule)

    def over(self, steps: int) -> Array:
        """The parameters (n, steps, n_names) at the first so many steps."""
        schedule = self.parameters[:, None] if self.schedule is None else self.schedule
        return schedule.take(np.arange(steps), axis=1, mode="clip")

    @property
    def last_change(self) -> NDArray[np.intp]:
        """The step (n,) from which each run's parameters stand still."""
        if self.schedule is None:
            return np.zeros(len(self), np.intp)
        differs = np.any(self.schedule != self.schedule[:, -1:], axis=2)
        return np.asarray(np.max(differs * np.arange(1, differs.shape[1] + 1), axis=1))
