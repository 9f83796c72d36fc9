"""Logs stacked into the flat arrays that a fit works on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.logs import Log
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant, at_rest

_MAX_VALUES = 40_000_000  # In one linearisation, of which a fit holds up to four: about 1.3 GB.
MIN_STEPS = 10
_EXCERPTS = 6
_BY_ROW = ("readings", "inputs", "acted", "parameters", "guess", "opening")


def checked_logs(model: UncertainPlant, logs: Log | Sequence[Log]) -> list[Log]:
    """Return the logs as a list, or refuse those that the model cannot be compared with."""
    logs = [logs] if isinstance(logs, Log) or not isinstance(logs, Iterable) else list(logs)
    if not logs or not all(isinstance(log, Log) for log in logs):
        raise Error("Give a list of logs, one for each run, each made by gpc.read_log(path, plant).")
    if model.data is not None:
        raise Error("The model has prior `data`, which a fit would lose. Leave it out, and pass those runs as logs.")
    plant = (model.origin or model).plant
    rows = sum(len(log.time) for log in logs)
    n = len(plant.states)
    most = _MAX_VALUES // (n * (3 * n + len(model.drawn) + 8))
    if rows > most:
        raise Error(
            f"The logs hold {rows:,} steps, and the limit for this model is {most:,}. Use fewer or shorter runs."
        )
    if len({log.name for log in logs}) < len(logs):
        logs = [replace(log, name=f"{log.name} ({number})") for number, log in enumerate(logs, start=1)]
    logs, seen = [_conformed(log, plant, len(model.loaded)) for log in logs], dict[str, Log]()
    for log in logs:
        for name, values in zip(plant.parameters.names, log.parameters.T, strict=True):
            if name in needed_parameters(model) and np.isnan(values).all():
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


def needed_parameters(model: UncertainPlant) -> list[str]:
    """Those that a log must give. A parameter that the plant's step does not read, such as a set-point, is not one."""
    plant = model.plant
    read = [plant.parameters.names[i] for i in plant.function.jac_sparsity(0, 2).get_col()]
    return [name for name in plant.parameters.names if name in (*read, *model.conditions) and name not in model.drawn]


def _conformed(log: Log, plant: Plant, added: int) -> Log:
    """The log in this plant's columns. It may have been read for the plant of a fitted model, which has more.

    It need not know of the last parameters, which were `added` for loads.
    """
    signals = plant.states.names, plant.inputs.names, plant.parameters.names
    stated = *signals[:2], signals[2][: len(signals[2]) - added]
    alike = all(theirs[: len(ours)] == ours for theirs, ours in zip(log.signals, stated, strict=True))
    if (
        not alike
        or log.signals[1] != signals[1]
        or log.dt != plant.dt
        or not np.isfinite(log.columns(plant.outputs.names)).any()
    ):
        raise Error(f"{log.name} was read for a plant with other signals or another step. Read it again.")
    return replace(log, signals=signals, states=log.columns(signals[0]), parameters=log.columns(signals[2]))


@dataclass(frozen=True, eq=False)
class LoggedRuns:
    """Rows of several runs, one run after another.

    Attributes:
        readings: `(rows, outputs)`, NaN where there is none.
        inputs: `(rows, m)`, as they act on the plant.
        acted: `(rows, m)`, those that led to each row.
        parameters: `(rows, k)`; only those that the user gives mean anything.
        guess: `(rows, n)`, roughly the state. A filter starts from it where a segment starts.
        run: `(rows,)`, the number of the run, counting up from 0.
        first: `(rows,)`, true where a segment starts.
        opening: `(rows,)`, true where the experiment itself starts.
        reach: `(2, n)`, the limits of the states, widened to hold their readings.
    """

    readings: Array
    inputs: Array
    acted: Array
    parameters: Array
    guess: Array
    run: NDArray[np.intp]
    first: NDArray[np.bool_]
    opening: NDArray[np.bool_]
    reach: Array

    @classmethod
    def stack(cls, model: UncertainPlant, logs: Sequence[Log]) -> LoggedRuns:
        """Stack whole logs, with the columns that this `model` has."""
        plant, lengths = model.plant, [len(log.time) for log in logs]
        edges = np.cumsum([0, *lengths])
        rows = np.arange(edges[-1])
        first = np.isin(rows, [edge + s.start for edge, log in zip(edges, logs, strict=False) for s in log.segments])
        # The last row of a segment has no input. It gets the one before, which nothing depends on.
        held = rows - np.roll(first, -1)
        # Over a delay, the inputs that act first were sent before the segment began. So it starts that much later.
        place = rows - np.maximum.accumulate(np.where(first, rows, 0))
        sent = held - np.minimum(place[held], plant.delay)
        opening = np.isin(rows, np.minimum(edges[:-1] + plant.delay, edges[1:] - 1))
        readings = np.concatenate([log.columns(plant.outputs.names) for log in logs])
        logged = np.concatenate([log.inputs for log in logs])
        ahead = np.where(np.isin(plant.inputs.names, model.early), logged[sent + 1], logged[sent])
        inputs = np.where(np.isnan(ahead), logged[sent], ahead)
        # Under feed-through, a segment's last reading answers an input that the log may not have.
        readings[np.roll(np.isnan(ahead).any(axis=1), 1) & ~first] = np.nan
        starting = (place <= plant.delay) | opening
        # Nothing says which input led to a segment's first row.
        readings[np.ix_(starting, np.isin(plant.outputs.names, plant.feedthrough))] = np.nan
        acted = inputs[rows - ~starting]
        for name in plant.angles:
            column, middle = readings[:, plant.outputs.index(name)], plant.outputs.centre[plant.outputs.index(name)]
            for segment in np.split(column, np.flatnonzero(first)[1:]):
                segment[np.isfinite(segment)] = unwrapped(segment[np.isfinite(segment)], middle)
        parameters = np.concatenate([log.columns(plant.parameters.names) for log in logs])
        parameters = np.where(np.isnan(parameters).all(axis=0), plant.parameters.centre, parameters)
        guess = np.tile(plant.states.centre[: len(model.own_states)], (len(rows), 1))
        for output, state in read_states(plant, readings).items():
            known = np.isfinite(readings[:, output])
            guess[:, state] = np.interp(rows, rows[known], readings[known, output])
        guess = at_rest(plant, guess, inputs)
        reach = np.array([np.fmin(plant.states.low, guess.min(axis=0)), np.fmax(plant.states.high, guess.max(axis=0))])
        run = np.repeat(np.arange(len(logs)), lengths)
        return cls(readings, inputs, acted, parameters[held], guess, run, starting, opening, reach)

    def __len__(self) -> int:
        return len(self.run)

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each run."""
        edges = np.searchsorted(self.run, np.arange(self.run[-1] + 2)).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def places(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each row, its number within its segment, and the length of that segment."""
        starts, segment = np.flatnonzero(self.first), np.cumsum(self.first) - 1
        return np.arange(len(self)) - starts[segment], np.diff(starts, append=len(self))[segment]

    @cached_property
    def logged(self) -> NDArray[np.intp]:
        """The outputs that have readings."""
        return np.flatnonzero(np.isfinite(self.readings).any(axis=0))

    @cached_property
    def rows_read(self) -> int:
        """The number of rows that have a reading."""
        return int(np.isfinite(self.readings).any(axis=1).sum())

    def blocks(self, size: int) -> Iterator[slice]:
        """Yield the rows, at most `size` at a time."""
        for start in range(0, len(self), size):
            yield slice(start, min(start + size, len(self)))

    def take(self, rows: NDArray[np.intp]) -> LoggedRuns:
        """These rows, in order. A new segment starts wherever some were left out."""
        first = self.first[rows] | (np.diff(rows, prepend=-2) > 1)
        run = np.unique(self.run[rows], return_inverse=True)[1]
        tables = {name: getattr(self, name)[rows] for name in _BY_ROW}
        return replace(self, run=run, first=first, **tables)

    def without(self, blind: NDArray[np.bool_]) -> LoggedRuns:
        """The same rows, with no readings in the `blind` ones, so that a filter runs free over them."""
        return replace(self, readings=np.where(blind[:, None], np.nan, self.readings))

    def excerpt(self, size: int) -> LoggedRuns:
        """About `size` rows in long stretches, spread evenly."""
        if len(self) <= size:
            return self
        length = size // _EXCERPTS
        starts = np.linspace(0, len(self) - length, _EXCERPTS).astype(int)
        # A run's first stretch moves to its beginning, where the transient usually is.
        runs, earliest = np.unique(self.run[starts], return_index=True)
        starts[earliest] = [self.spans[run].start for run in runs]
        return self.take(np.unique(starts[:, None] + np.arange(length)))

    def steps_of(self, output: int) -> Array:
        """The changes of an output from each of its readings to the next in the same segment."""
        rows = np.flatnonzero(np.isfinite(self.readings[:, output]))
        return np.diff(self.readings[rows, output])[np.diff(np.cumsum(self.first)[rows]) == 0]


def unwrapped(angles: Array, middle: ArrayLike) -> Array:
    """`angles` `(..., steps)` without their wraps, and moved by whole turns to have their mean nearest `middle`."""
    if not angles.size:
        return angles
    angles = np.unwrap(angles)
    return np.asarray(angles + 2 * np.pi * np.round((middle - angles.mean(axis=-1, keepdims=True)) / (2 * np.pi)))


def read_states(plant: Plant, readings: Array) -> dict[int, int]:
    """For each output that has `readings` and is simply a state, the index of that state."""
    logged = np.flatnonzero(np.isfinite(readings).any(axis=0))
    return {output: state for output, state in enumerate(plant.output_states) if state is not None and output in logged}
