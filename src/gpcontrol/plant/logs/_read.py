"""`read_log`: from a file or a table to a run on the plant's step."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant._plant import Plant
from gpcontrol.plant.logs._columns import TIME, Wanted
from gpcontrol.plant.logs._log import Log
from gpcontrol.plant.logs._resample import chronological, is_one_row_a_step, resample, typical_period

if TYPE_CHECKING:
    from gpcontrol.plant.logs._table import Table

_SECONDS = ("", "s", "sec", "secs", "second", "seconds")
_INPUT_EXCESS = 0.05  # Of an input's range: less than this past a limit is taken for saturation.


def read_log(
    source: Any,
    plant: Plant,
    *,
    columns: Mapping[str, str | int] | Sequence[str] | None = None,
    unlogged: Sequence[str] = (),
    period: float | None = None,
    time_scale: float | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    name: str | None = None,
) -> Log:
    """Read one run of `plant`, resample it to the plant's step and split it at gaps.

    Args:
        source: The path of a CSV file, a DataFrame, a dict of columns, a record array, or a
            `(rows, columns)` array. A row holds the time, the states read then, and the inputs
            applied from then on.
        plant: Its signals' names are looked for among the headings, in any letter case.
        columns: The heading or position of the signals (and of `"time"`) that are called
            something else in the table. For a table without headings, a name for each column.
        unlogged: The states that the table does not hold.
        period: The time between rows, for a table that misses no sample and has no usable clock.
        time_scale: One unit of the time column in the plant's unit, such as 0.001 for
            milliseconds and a plant in seconds. Dates and clock times count in seconds.
        time_format: The layout of dates that are not ISO 8601, as for `strptime`.
        decimal: `"."` or `","`. Needed only where the numbers leave it open.
        encoding: Of the file.
        name: What messages call the run. The default is the file's name.

    Raises:
        Error: Where the table can be read in more than one way, with the line and column.
    """
    from gpcontrol.plant.logs import _cells, _table  # These import pandas.

    unlogged = (unlogged,) if isinstance(unlogged, str) else tuple(unlogged)
    _check_options(plant, unlogged, period, time_scale, decimal)
    signals = (tuple(plant.states.names), tuple(plant.inputs.names), tuple(plant.parameters.names))
    required = [s for s in signals[0] + signals[1] if s not in unlogged] + [TIME] * (period is None)
    chosen = dict(columns) if isinstance(columns, Mapping) else {}
    headings = None if columns is None or isinstance(columns, Mapping) else [str(c) for c in columns]
    wanted = Wanted((*required, *signals[2]), chosen)
    for signal in chosen:
        if signal not in wanted.names:
            raise Error(f"`columns` maps signals to headings, and {signal!r} is not one of {list(wanted.names)}.")
    if isinstance(source, str | os.PathLike):
        table = _table.from_file(source, name or Path(source).name, wanted, headings, encoding)
    else:
        table = _table.from_memory(source, name or "the table", wanted, headings)
    _check_columns(table, [*required, *chosen], signals[0])

    decimal = decimal or _cells.decimal_mark(table)
    values = {s: _cells.numbers(table, s, decimal) for s in table.cells if s != TIME}
    lines = next(iter(table.cells.values())).index.to_numpy()
    if len(lines) < 2:
        raise Error(f"{table.name} has {len(lines)} rows of data. A log needs at least two.")
    if period is None:
        time = _cells.times(table, decimal, time_format) * (time_scale or 1.0)
    else:
        time = period * np.arange(len(lines))
    rows = chronological(time, np.column_stack(list(values.values())), lambda i: table.place(lines[i], TIME))
    if len(rows) < 2:
        raise Error(f"{table.name} has fewer than two rows with a time. Check the time column.")
    time, values = time[rows] - time[rows[0]], {signal: column[rows] for signal, column in values.items()}
    _check_values(table, lines[rows], values, plant)
    _check_clock(table, time, plant.dt, scaled=time_scale is not None)
    return _assemble(table.name, plant, signals, time, values)


def _check_options(
    plant: Plant, unlogged: tuple[str, ...], period: float | None, time_scale: float | None, decimal: str | None
) -> None:
    if not isinstance(plant, Plant):
        raise Error(f"read_log needs the Plant that the log is of, not {type(plant).__name__}.")
    states = list(plant.states.names)
    if not set(unlogged) < set(states):
        raise Error(f"`unlogged` must name some, and not all, of the states {states}: got {list(unlogged)}.")
    if TIME in (*states, *plant.inputs.names, *plant.parameters.names):
        raise Error(f"A signal called {TIME!r} cannot be told from the log's clock. Rename it.")
    for option, value in (("period", period), ("time_scale", time_scale)):
        if value is not None and not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
            raise Error(f"`{option}` must be a positive number, not {value!r}.")
    if decimal not in (None, ".", ","):
        raise Error(f"`decimal` must be '.' or ',', not {decimal!r}.")


def _check_columns(table: Table, required: Sequence[str], states: Sequence[str]) -> None:
    missing = list(dict.fromkeys(signal for signal in required if signal not in table.cells))
    if not missing:
        return
    remedies = [f"Name the column, as in columns={{{missing[0]!r}: 'its heading'}}."]
    if absent := [signal for signal in missing if signal in states]:
        remedies.append(f"If a state was not recorded, say so with unlogged={absent}.")
    if TIME in missing:
        remedies.append("If there is no clock and no sample is missing, give the time between rows as period=.")
    if not table.cells:
        remedies.append("If there are no headings, list a name for each column as columns=[...].")
    found = [heading.strip()[:30] for heading in table.all_headings[:20]]
    raise Error(f"{table.name} has no column for {missing}: its headings are {found}. {' '.join(remedies)}")


def _check_values(table: Table, lines: Array, values: Mapping[str, Array], plant: Plant) -> None:
    """Refuse empty columns, inputs that the plant cannot have had, and loggers' error codes."""
    for signal, column in values.items():
        if np.isnan(column).all():
            raise Error(
                f"{table.name}: column {table.headings[signal]!r} holds no numbers. "
                "Fill it or, for a state, name it in `unlogged`."
            )
    for signal, centre, radius in zip(plant.inputs.names, plant.inputs.centre, plant.inputs.radius, strict=True):
        beyond = np.flatnonzero(np.abs(values[signal] - centre) > radius * (1 + 2 * _INPUT_EXCESS))
        if len(beyond):
            raise Error(
                f"{table.place(lines[beyond[0]], signal)}: {values[signal][beyond[0]]:g} is outside the "
                f"input's limits, {centre - radius:g} to {centre + radius:g}, at which the plant "
                "saturates. Check the unit, or widen the limits."
            )
    for signal, centre, radius in zip(plant.states.names, plant.states.centre, plant.states.radius, strict=True):
        if signal not in values:
            continue
        rows = np.flatnonzero(np.isfinite(values[signal]))
        column = values[signal][rows]
        jumps = np.flatnonzero(np.abs(np.diff(column)) > 6 * radius)
        if len(jumps):
            at = jumps[0] + int(np.argmax(np.abs(column[jumps[0] : jumps[0] + 2] - centre)))
            raise Error(
                f"{table.place(lines[rows[at]], signal)}: {column[at]:g} differs from its neighbour by "
                "more than three times the state's range. If it is a logger's error code, empty "
                "the cell; otherwise check the unit and the limits."
            )


def _check_clock(table: Table, time: Array, dt: float, *, scaled: bool) -> None:
    if is_one_row_a_step(time, dt):
        return
    remedy = "give one unit of the time column in the plant's unit, as in time_scale=0.001"
    if not scaled and table.time_unit.lower() not in _SECONDS:
        raise Error(
            f"{table.name}: column {table.headings[TIME]!r} is in {table.time_unit!r}, and the "
            f"plant's unit of time is not known. To go on, {remedy} (1 if they are the same)."
        )
    period = typical_period(time)
    if period > 1.05 * dt:
        raise Error(
            f"{table.name} has a row every {period:g}, but the plant's step is {dt:g}, so the log "
            f"does not show single steps. Give the plant a longer step or, if the units differ, {remedy}."
        )


def _assemble(
    name: str,
    plant: Plant,
    signals: tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]],
    time: Array,
    values: Mapping[str, Array],
) -> Log:
    states, inputs, parameters = signals
    logged = [i for i, signal in enumerate(parameters) if signal in values]
    readings = np.column_stack([values.get(signal, np.full(len(time), np.nan)) for signal in states])
    held = np.column_stack([values[signal] for signal in (*inputs, *(parameters[i] for i in logged))])
    pieces = list(resample(time, readings, held, plant.dt))
    if not pieces:
        raise Error(
            f"{name} spans {time[-1]:g} and has no whole step of {plant.dt:g} without a gap. "
            "Check for empty cells, and that the time is in the plant's unit (see time_scale)."
        )
    time, readings, held = (np.concatenate(part) for part in zip(*pieces, strict=True))
    given = np.full((len(time), len(parameters)), np.nan)
    given[:, logged] = held[:, len(inputs) :]
    applied = np.clip(held[:, : len(inputs)], plant.inputs.low, plant.inputs.high)
    edges = np.cumsum([0, *(len(piece[0]) for piece in pieces)]).tolist()
    segments = tuple(slice(start, stop) for start, stop in pairwise(edges))
    return Log(name, plant.dt, signals, time, readings, applied, given, segments)
