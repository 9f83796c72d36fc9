"""`read_log`: from a file or a table to a run on the plant's step."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.logs._angles import refuse_wraps, towards_limits, unwrap
from gpcontrol.logs._columns import DATE, TIME, Wanted
from gpcontrol.logs._log import Log
from gpcontrol.logs._resample import MUCH, evened, is_one_row_a_step, resample, typical_period
from gpcontrol.plant import Plant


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
    encoding: str | None = None,
    name: str | None = None,
) -> Log:
    """Read one recorded run of a plant, put it on the plant's time step, and split it at its gaps.

    A row holds the time, the outputs that were read then, and the inputs that were sent from then until the next row.
    Columns for the plant's parameters are optional. Signals must be in the plant's units.

    Args:
        source: The path of a text file or an Excel workbook, a DataFrame, a dict of columns, or an array
            `(rows, columns)`.
        plant: The plant that was logged. The names of its signals are looked for among the headings, in any letter
            case.
        columns: For signals that the table calls something else, `{signal: heading or position}`, in which the clock is
            `"time"`. For a table without headings, a list with a name for each column.
        unlogged: The names of the outputs that were not recorded. Any other output without a column is refused, so that
            a misspelt heading cannot hide it.
        period: The time between rows, for a table with no usable clock. Gaps cannot be seen then.
        time_scale: One unit of the time column in the plant's unit, such as 0.001 for milliseconds and a plant in
            seconds. Dates and clock times count in seconds.
        time_format: The layout of the times, as for `strptime`. It is needed only where the cells leave that open.
        decimal: The decimal mark, `"."` or `","`. It is needed only where the numbers leave that open.
        encoding: The encoding of a text file that is not in UTF-8, UTF-16 or cp1252, such as `"cp1251"`.
        name: What messages and backtests call the run. By default it is the file's name.

    Returns:
        The run.

    Raises:
        Error: The table lacks a signal, or can be read in more than one way. Where a cell is the cause, the message
            gives its line and column.

    Examples:
        >>> table = {"Time": [0, 0.5, 1.0], "Height": [1.0, 1.1, 1.2], "Inflow": [0.9, 0.9, 0.5]}
        >>> gpc.read_log(table, plant, columns={"level": "Height"}, name="filling")
        Log('filling', 2 steps of 0.5, gaps: none)
    """
    from gpcontrol.logs import _clock, _kinds, _numbers, _rows, _table  # These import pandas.

    unlogged = (unlogged,) if isinstance(unlogged, str) else tuple(unlogged)
    _check_options(plant, unlogged, period, time_scale, decimal)
    required = [s for s in (*plant.outputs.names, *plant.inputs.names) if s not in unlogged] + [TIME] * (period is None)
    wanted = Wanted(tuple(required), tuple(plant.parameters.names), columns if isinstance(columns, Mapping) else {})
    if unknown := set(wanted.chosen) - set(names := [*required, *wanted.optional]):
        raise Error(f"`columns` maps signals to headings, and {unknown.pop()!r} is not one of {names}.")
    headings = None if columns is None or isinstance(columns, Mapping) else [str(c) for c in columns]
    if isinstance(source, str | os.PathLike):
        table = _kinds.from_file(Path(source), name or Path(source).name, wanted, headings, encoding)
    else:
        table = _table.from_memory(source, name or "the table", wanted, headings)

    decimal = decimal or _numbers.decimal_mark(table)
    signals = table.cells.columns.drop([TIME, DATE], errors="ignore")
    rows = table.cells[signals].apply(lambda column: _numbers.numbers(table, column.name, decimal))
    if period:
        rows[TIME], unit = period * np.arange(len(rows)), ""
    else:
        rows[TIME], unit = _clock.times(table, decimal, time_format, plant.dt / (time_scale or 1))
        rows[TIME] *= time_scale or 1
    rows = _rows.chronological(table, rows, plant)
    refuse_wraps(table, rows, plant)
    _rows.check_values(table, rows, plant)
    time = evened((rows[TIME] - rows[TIME].min()).to_numpy(dtype=float), plant.dt)
    _check_clock(table.name, time, plant.dt, "" if time_scale else unit)
    return _assemble(table.name, plant, time, unwrap(rows, plant))


def _check_options(
    plant: Plant, unlogged: tuple[str, ...], period: float | None, time_scale: float | None, decimal: str | None
) -> None:
    if not isinstance(plant, Plant):
        raise Error(f"read_log needs the Plant that the log is of, not {type(plant).__name__}.")
    outputs = list(plant.outputs.names)
    if not set(unlogged) <= {*outputs, *plant.states.names} or set(unlogged) >= set(outputs):
        kind = "states" if plant.measures_states else "outputs"
        raise Error(f"`unlogged` must name some, and not all, of the {kind} {outputs}: got {list(unlogged)}.")
    if TIME in (*outputs, *plant.inputs.names, *plant.parameters.names):
        raise Error(f"A signal called {TIME!r} cannot be told from the log's clock. Rename it.")
    for option, value in (("period", period), ("time_scale", time_scale)):
        if value is not None and not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
            raise Error(f"`{option}` must be a positive number, not {value!r}.")
    if decimal not in (None, ".", ","):
        raise Error(f"`decimal` must be '.' or ',', not {decimal!r}.")


def _check_clock(name: str, time: Array, dt: float, unit: str) -> None:
    if is_one_row_a_step(time, dt):
        return
    remedy = "give one unit of the time column in the plant's unit, as in time_scale=0.001"
    if unit.lower() not in ("", "s", "sec", "secs", "second", "seconds"):
        raise Error(f"{name} has its time in {unit!r}, and the plant's unit is not known: {remedy} (1 if the same).")
    if (period := typical_period(time)) > 1.05 * dt:
        raise Error(
            f"{name} has a row every {period:g}, but the plant's step is {dt:g}, so the log "
            f"does not show single steps. Give the plant a longer step or, if the units differ, {remedy}."
        )


def _assemble(name: str, plant: Plant, time: Array, rows: Any) -> Log:
    states, inputs, parameters = signals = plant.states.names, plant.inputs.names, plant.parameters.names
    logged = [signal for signal in parameters if signal in rows]
    others = [signal for signal in plant.outputs.names if signal not in states]
    readings = rows.reindex(columns=[*states, *others]).to_numpy(float, copy=True)
    held = rows[[*inputs, *logged]].to_numpy(float)
    pieces = list(resample(time, readings, held, plant.dt))
    if not pieces:
        raise Error(
            f"{name} spans {time[-1]:g} and has no whole step of {plant.dt:g} without a gap. "
            "Check for empty cells, and that the time is in the plant's unit (see time_scale)."
        )
    _warn_of_loss(name, plant.dt, time, rows[[*inputs, *logged]], sum(len(piece[0]) - 1 for piece in pieces))
    for angle in plant.angles:
        column = [*states, *others].index(angle)
        for _, stretch, _ in pieces:
            stretch[:, column] = towards_limits(stretch[:, column], *plant.outputs.limits[angle])
    time, readings, held = (np.concatenate(part) for part in zip(*pieces, strict=True))
    given = np.full((len(time), len(parameters)), np.nan)
    given[:, np.isin(parameters, logged)] = held[:, len(inputs) :]
    applied = np.clip(held[:, : len(inputs)], plant.inputs.low, plant.inputs.high)
    edges = np.cumsum([0, *(len(piece[0]) for piece in pieces)]).tolist()
    segments = tuple(slice(start, stop) for start, stop in pairwise(edges))
    direct, derived = readings[:, : len(states)], dict(zip(others, readings[:, len(states) :].T, strict=True))
    return Log(name, plant.dt, signals, time, direct, applied, given, segments, plant.outputs.names, derived)


def _warn_of_loss(name: str, dt: float, time: Array, held: Any, steps: int) -> None:
    """Say so if many steps are left out that the table has rows for. Long gaps are plain to see, and do not count."""
    intervals = np.diff(time)
    spanned = int(intervals[intervals < 2.5 * dt].sum() / dt)
    if spanned - steps > max(5, MUCH * spanned):
        empty = held.isna().sum()
        cause = (
            f"{empty.idxmax()!r} has {empty.max():,} empty cells. If it kept its value there, fill them in"
            if empty.max() >= (spanned - steps) / 2
            else "Rows are missing, or unevenly stamped. If none is missing, give the time between rows as period="
        )
        warnings.warn(f"{name} spans {spanned:,} steps, but only {steps:,} of them can be used. {cause}.", stacklevel=4)
