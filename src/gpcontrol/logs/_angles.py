"""Readings that wrap. A declared angle is unwrapped, and a wrap in any other output is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.plant import Plant

if TYPE_CHECKING:
    import pandas as pd

    from gpcontrol.logs._table import Table

TURN = 2 * np.pi


def unwrap(rows: pd.DataFrame, plant: Plant) -> pd.DataFrame:
    """Return `rows` with each angle going the short way round. One that spans more than a turn was logged unwrapped."""
    rows = rows.copy()
    for name in (name for name in plant.angles if name in rows):
        if rows[name].max() - rows[name].min() < 1.01 * TURN:
            rows.loc[rows[name].notna(), name] = np.unwrap(rows[name].dropna())
    return rows


def towards_limits(values: Array, low: float, high: float) -> Array:
    """Return a stretch of an angle, moved by the fewest whole turns that bring its median nearest its limits."""
    if np.isnan(values).all():
        return values
    median = np.nanmedian(values)
    if low <= median <= high:
        return values
    inset = min(np.pi, (high - low) / 2)
    return values + TURN * np.round((np.clip(median, low + inset, high - inset) - median) / TURN)


def refuse_wraps(table: Table, rows: pd.DataFrame, plant: Plant) -> None:
    """Refuse an output that leaps from one end of a turn to the other, where it would go on smoothly if unwrapped."""
    for name in (name for name in plant.outputs.names if name in rows):
        values = rows[name].dropna()
        for turn in (360.0,) if name in plant.angles else (TURN, 360.0):
            moves = values.diff().abs()
            leaps = moves > turn / 2
            within = any(values.between(low - 1e-3 * turn, low + 1.001 * turn).all() for low in (0, -turn / 2))
            usual = moves[~leaps].max()
            if within and usual < turn / 4 and (turn - moves[leaps] <= 2 * usual).all():
                remedy = "Declare it" if turn == TURN else "Convert it to radians, and declare it"
                table.refuse(
                    name,
                    leaps,
                    f"is a whole turn from the reading before, so {name!r} wraps. {remedy} with "
                    f"Plant(angles=[{name!r}]), or unwrap the column",
                )
