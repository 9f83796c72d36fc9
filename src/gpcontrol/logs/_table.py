"""The wanted columns of a table, with the place of every cell. Text files and workbooks come to this too."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._columns import DATE, TIME, UNIT, Wanted
from gpcontrol.logs._headings import VALUE, tidy

MAX_BYTES = 100_000_000
MAX_ROWS = 5_000_000
HEADER_LINES = 100
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "<na>", "nat")
SWITCH = {"true": "1", "false": "0", "on": "1", "off": "0"}
_FOOTER_LINES = 30
_TIME_UNIT = re.compile(r"\S{1,4}|\S*(sec|milli|min|hour|day|tick|samp|:mm).*", re.IGNORECASE)  # No description.
_STATISTIC = re.compile(
    r"\s*(mean|average|avg|median|min(imum)?|max(imum)?|sum|total|count|variance|std?\W?(dev)?|standard deviation)\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    """A column of cells and a heading for each signal, indexed by the line of a text file, or else by the row."""

    name: str
    cells: pd.DataFrame
    headings: dict[str, str]
    time_unit: str  # As the heading or a row below it gives it, if at all.
    separator: str | None

    def place(self, row: Any, signal: str) -> str:
        """Name a cell for a message."""
        return f"{self.name}, {'line' if self.separator else 'row'} {row}, column {self.headings[signal]!r}"

    def refuse(self, signal: str, bad: pd.Series, complaint: str) -> None:
        """Raise an error that shows the first cell marked in `bad`, if there is one."""
        if bad.any():
            row = bad.idxmax()
            raise Error(f"{self.place(row, signal)}: {str(self.cells[signal][row])[:60]!r} {complaint}.")


def from_memory(source: Any, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Take a DataFrame, a dict of columns, a record array or a `(rows, columns)` array."""
    if not isinstance(source, pd.DataFrame | Mapping | np.ndarray | list):
        raise Error(f"A log is a file's path, a DataFrame, a dict or an array, not {type(source).__name__}.")
    if isinstance(source, list) and source and isinstance(source[0], str | PurePath):
        raise Error("read_log reads one run. For several files, write [gpc.read_log(path, plant) for path in paths].")
    try:
        frame = pd.DataFrame(source, copy=False)
        frame = frame.set_axis(headings, axis="columns") if headings and len(frame) <= MAX_ROWS else frame
    except (ValueError, TypeError) as error:
        raise Error(f"{name} is not a table with one row a sample and one name a column: {error}.") from error
    check_size(name, rows=len(frame))
    frame = frame[: len(frame) - _footer_rows(frame.index[-_FOOTER_LINES:].to_frame(), None)]
    if frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.rename_axis(TIME)
    frame = frame.reset_index(drop=frame.index.name is None or frame.index.name in frame.columns)
    headings = list(map(tidy, frame.columns))
    top = [list(map(str, row)) for row in frame[:HEADER_LINES].to_numpy(dtype=object)]
    return select(name, frame, headings, choose_columns(name, headings, wanted, top))


def check_size(name: str, *, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise Error(f"{name} is past the limit of {MAX_BYTES // 10**6} MB or {MAX_ROWS:,} rows. Cut it or thin it.")


def choose_columns(name: str, headings: Sequence[str], wanted: Wanted, top: Sequence[Sequence[str]]) -> dict[str, int]:
    """Each signal's column. The `top` rows tell a table in long format, which has the signals' names in its cells."""
    if set(wanted.required) - {TIME} - set(wanted.match(headings)):
        named = [
            (signal, at[0]) for row in top for signal, at in wanted.match(row).items() if signal not in (TIME, DATE)
        ]
        for (signal, column), count in Counter(named).most_common(1):
            if count > 2 and not isinstance(wanted.chosen.get(signal), int):
                raise Error(
                    f"{name} is in long format, with a row for each value: its column {column + 1} names signals such "
                    f"as {signal!r}. A log has a column for each signal. Read it with pandas, and pass "
                    "table.pivot_table(index=..., columns=..., values=...) with the headings of its times, names "
                    "and values."
                )
    return wanted.choose(name, headings)


def select(
    name: str, frame: pd.DataFrame, headings: Sequence[str], columns: Mapping[str, int], separator: str | None = None
) -> Table:
    """Keep the `columns` of the samples. Rows above them hold units and descriptions, and rows below, statistics."""
    cells = frame.iloc[:, list(columns.values())].set_axis(list(columns), axis="columns")
    top = (cells[[TIME]] if TIME in columns else cells)[:HEADER_LINES].to_numpy(dtype=object)
    first = next((i for i, row in enumerate(top) if any(VALUE.search(str(cell)) for cell in row)), 0)
    found = {signal: headings[column] for signal, column in columns.items()}
    units = ["".join(unit) for unit in UNIT.findall(found.get(TIME, ""))]
    units += filter(_TIME_UNIT.fullmatch, (str(cell).strip("()[]- ") for cell in top[:first, 0] if pd.notna(cell)))
    clock = columns.get(TIME, Wanted((TIME,), (), {}).match(headings).get(TIME, [None])[0])
    last = len(frame) - _footer_rows(frame[first:][-_FOOTER_LINES:], clock)
    return Table(name, cells[first:last], found, "".join(units[:1]), separator)


def _footer_rows(tail: pd.DataFrame, clock: int | None) -> int:
    """How many of these last rows are no samples: they name a statistic, or have no time in the `clock` column.

    Without a clock, a word in a first column of numbers marks them too.
    """
    rows = [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in tail.to_numpy(dtype=object)]
    if len(rows) < 2 or not rows[0]:
        return 0
    key = clock or 0

    def is_footer(row: list[str]) -> bool:
        # A column that holds such words further up is one of states, such as a valve's "max" and "min".
        if any(_STATISTIC.fullmatch(cell) and not _is_word(upper) for cell, upper in zip(row, rows[0], strict=True)):
            return True
        timeless = _is_word(row[key]) if clock is None else not VALUE.search(row[key])
        return not any(row) or (timeless and bool(VALUE.search(rows[0][key])))

    # Percentiles, as in "25%", look like values, and stand between rows that are plainly of the footer.
    count = 0
    for i, row in enumerate(rows[:0:-1], 1):
        if is_footer(row):
            count = i
        elif not (count and any(cell.endswith("%") for cell in row)):
            break
    return count


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not VALUE.search(cell) and cell.lower() not in (*MISSING, *SWITCH)
