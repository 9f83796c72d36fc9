"""Logs stacked into the flat arrays that a fit works on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.logs import Log

if TYPE_CHECKING:
    from gpcontrol.model import UncertainPlant

_MAX_VALUES = 40_000_000  # In one linearisation, of which a fit holds up to four: about 1.3 GB.
MIN_STEPS = 10
_EXCERPTS = 16


def checked_logs(model: UncertainPlant, logs: Log | Sequence[Log]) -> list[Log]:
    """Return the logs as a list, or refuse those that the model cannot be compared with."""
    logs = [logs] if isinstance(logs, Log) or not isinstance(logs, Iterable) else list(logs)
    if not logs or not all(isinstance(log, Log) for log in logs):
        raise Error("Give a list of logs, one for each run, each made by gpc.read_log(path, plant).")
    if model.data is not None:
        raise Error("The model has prior `data`, which a fit would lose. Leave it out, and pass those runs as logs.")
    plant = model.plant
    signals = tuple(tuple(group.names) for group in (plant.states, plant.inputs, plant.parameters))
    rows = sum(len(log.time) for log in logs)
    n = len(signals[0])
    most = _MAX_VALUES // (n * (3 * n + len(model.drawn) + 8))
    if rows > most:
        raise Error(
            f"The logs hold {rows:,} steps, and the limit for this model is {most:,}. Use fewer or shorter runs."
        )
    if len({log.name for log in logs}) < len(logs):
        logs = [replace(log, name=f"{log.name} ({number})") for number, log in enumerate(logs, start=1)]
    seen: dict[str, Log] = {}
    for log in logs:
        if log.signals != signals or log.dt != plant.dt:
            raise Error(f"{log.name} was read for a plant with other signals or another step. Read it again.")
        for name, values in zip(signals[2], log.parameters.T, strict=True):
            if name not in model.drawn and np.isnan(values).all():
                raise Error(
                    f"{log.name} has no value for the parameter {name!r}. Log it, set it with "
                    "log.with_parameters(...), or have it fitted by naming it in `unknown` or `varying`."
                )
        if (digest := log.digest) in seen:
            raise Error(
                f"{seen[digest].name} and {log.name} hold the same data, which would count twice "
                "and could not be held out. Remove one of them."
            )
        seen[digest] = log
    return logs


@dataclass(frozen=True, eq=False)
class Runs:
    """Rows of several runs, one run after another.

    Attributes:
        readings: `(rows, n)`, NaN where there is none.
        inputs: `(rows, m)`.
        parameters: `(rows, k)`; only those that the user gives mean anything.
        run: `(rows,)`, the number of the run, counting up from 0.
        first: `(rows,)`, true where a segment starts.
        opening: `(rows,)`, true where the experiment itself starts.
    """

    readings: Array
    inputs: Array
    parameters: Array
    run: NDArray[np.intp]
    first: NDArray[np.bool_]
    opening: NDArray[np.bool_]

    @classmethod
    def stack(cls, logs: Sequence[Log]) -> Runs:
        """Stack whole logs."""
        lengths = [len(log.time) for log in logs]
        edges = np.cumsum([0, *lengths])
        rows = np.arange(edges[-1])
        first = np.isin(rows, [edge + s.start for edge, log in zip(edges, logs, strict=False) for s in log.segments])
        # The last row of a segment has no input. It gets the one before, which nothing depends on.
        held = rows - np.roll(first, -1)
        return cls(
            np.concatenate([log.states for log in logs]),
            np.concatenate([log.inputs for log in logs])[held],
            np.concatenate([log.parameters for log in logs])[held],
            np.repeat(np.arange(len(logs)), lengths),
            first,
            np.isin(rows, edges),
        )

    def __len__(self) -> int:
        return len(self.run)

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each run."""
        edges = np.searchsorted(self.run, np.arange(self.run[-1] + 2)).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def blocks(self, size: int) -> Iterator[slice]:
        """Yield the rows, at most `size` at a time."""
        for start in range(0, len(self), size):
            yield slice(start, min(start + size, len(self)))

    def excerpt(self, size: int) -> tuple[Runs, NDArray[np.intp]]:
        """Return about `size` rows in long stretches, spread evenly, and their numbers."""
        rows = np.arange(len(self))
        if len(self) > size:
            length = size // _EXCERPTS
            starts = np.linspace(0, len(self) - length, _EXCERPTS).astype(int)
            # A run's first stretch moves to its beginning, where the transient usually is.
            runs, earliest = np.unique(self.run[starts], return_index=True)
            starts[earliest] = [self.spans[run].start for run in runs]
            rows = np.unique(starts[:, None] + np.arange(length))
        first = self.first[rows] | (np.diff(rows, prepend=-2) > 1)
        run = np.unique(self.run[rows], return_inverse=True)[1]
        taken = Runs(self.readings[rows], self.inputs[rows], self.parameters[rows], run, first, self.opening[rows])
        return taken, rows

    def interpolated(self, fallback: Array) -> Array:
        """Return the readings with their holes filled; `fallback` `(n,)` where a state has none."""
        rows = np.arange(len(self))
        filled = np.tile(fallback, (len(self), 1))
        for i, column in enumerate(self.readings.T):
            known = np.isfinite(column)
            if known.any():
                filled[:, i] = np.interp(rows, rows[known], column[known])
        return filled
