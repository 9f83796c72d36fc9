"""Putting a table's rows in order of time, and refusing values that the plant cannot have had."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._columns import TIME
from gpcontrol.logs._resample import MUCH
from gpcontrol.logs._table import Table
from gpcontrol.plant import Plant

_FEW_ROWS = 3
_MAX_DISPLACEMENT = 3  # Rows further out of order than this suggest a clock that was set back.
_INPUT_EXCESS = 0.05  # Of an input's range: less than this past a limit is taken for saturation.


def chronological(table: Table, rows: pd.DataFrame, plant: Plant) -> pd.DataFrame:
    """Return `rows`, which has a column for the time and for each signal, sorted and with one row for each time."""
    timeless = rows[TIME].isna() & rows.notna().any(axis="columns")
    if timeless.sum() > max(_FEW_ROWS, MUCH * len(rows)):
        remedy = "Fill them in or, if no sample is missing, give the time between rows as period="
        table.refuse(TIME, timeless, f"is no time, and {timeless.sum():,} rows of values have none. {remedy}")
    rows = rows[rows[TIME].notna()]
    rows = rows[::-1] if rows[TIME].is_monotonic_decreasing else rows
    rows = rows if rows[TIME].is_unique else rows.drop_duplicates()
    order = np.argsort(rows[TIME].to_numpy(), kind="stable")
    if np.any(np.abs(order - np.arange(len(rows))) > _MAX_DISPLACEMENT):
        complaint = "goes back in time. If a new run starts there, give it a log of its own; otherwise sort the rows"
        table.refuse(TIME, rows[TIME].diff() == rows[TIME].diff().min(), complaint)
    rows = rows.iloc[order]
    # A simulator writes a time twice where an input switches, and the states have not moved in between.
    repeated = rows[TIME].diff() < 1e-6 * plant.dt
    moves = rows.filter(plant.outputs.names).diff().abs()
    conflict = repeated & (moves > 0.1 * moves[~repeated].mean().fillna(0)).any(axis="columns")
    remedy = "Remove one or, if the clock is coarse and no sample is missing, give the time between rows as period="
    table.refuse(TIME, conflict, f"is the same time as in an earlier row, with other readings. {remedy}")
    rows = rows.groupby((~repeated).cumsum()).last().set_axis(rows.index[~repeated]) if repeated.any() else rows
    if len(rows) < 2:
        raise Error(f"{table.name} has {len(rows)} rows of data with a time of their own. A log needs at least two.")
    return rows


def check_values(table: Table, rows: pd.DataFrame, plant: Plant) -> None:
    """Refuse empty columns, loggers' error codes, and signals that are in another unit than their limits."""
    limits = (plant.outputs + plant.inputs + plant.parameters).limits
    for signal in rows.columns.drop(TIME):
        values, (low, high) = rows[signal].dropna(), limits[signal]
        if signal in plant.angles:  # Its readings may be from any turn that starts at -π or 0.
            low, high = min(low, -np.pi), max(high, 2 * np.pi)
        if values.empty:
            raise Error(f"{table.name}: {table.headings[signal]!r} holds no numbers. Fill it, or see `unlogged`.")
        excess = np.maximum(low - values, values - high) / (high - low)
        limit = (
            f"{low:g} to {high:g}, for {signal!r}. Check the unit, widen the limits or empty a cell with an error code"
        )
        if signal in plant.inputs.names:
            table.refuse(signal, excess > _INPUT_EXCESS, f"is outside the input's limits, {limit}")
        # A run may leave the limits, but not by a leap, not by several times their range, and not for most of its time.
        leaps = np.fmax(values.diff().abs(), values.diff(-1).abs()) > 3 * (high - low)
        far = (leaps & (excess > 1)) | (excess > (0.5 if excess.median() > 0.5 else 3))
        table.refuse(signal, far, f"is far outside the limits, {limit}")
