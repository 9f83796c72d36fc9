"""Turning cells into numbers and times, without guessing."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant.logs._columns import TIME
from gpcontrol.plant.logs._table import Table

_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "<na>", "nat")
_SWITCH = {"true": "1", "false": "0", "on": "1", "off": "0"}
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_CLOCK = r"\d+:\d\d:\d\d(?:[.,]\d+)?"
_STAMP = r":|\d[-/]\d|\d\.\d+\.\d"
_DAY = 86400.0


def _text(column: pd.Series) -> pd.Series:
    """Return the cells that hold something, as lower-case text."""
    text = column.dropna().astype(str).str.normalize("NFKC").str.strip().str.lower()
    return text[~text.isin(_MISSING)].str.replace("\N{MINUS SIGN}", "-").replace(_SWITCH)


def _is_numeric(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "biuf")


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def decimal_mark(table: Table) -> str:
    """Return the table's decimal mark, or refuse where `1,234` could be read in two ways."""
    texts = {signal: column for signal, column in table.cells.items() if not _is_numeric(column)}
    if table.separator != ";" and not any("," in "".join(map(str, column.tolist())) for column in texts.values()):
        return "."
    seen: dict[str, str] = {}
    proven: dict[str, str] = {}
    for signal, column in texts.items():
        text = _text(column)
        for mark in ".,":
            marked = text[text.str.fullmatch(rf"[+-]?(?:\d+[.,])*\d*[{mark}]\d+(?:e[+-]?\d+)?")]
            for record, cells in ((seen, marked), (proven, marked[~marked.str.fullmatch(_grouped(mark))])):
                if len(cells):
                    record.setdefault(mark, f"{table.place(cells.index[0], signal)} holds {cells.iloc[0]!r}")
    if len(proven) == 2:
        raise Error(f"{proven['.']}, but {proven[',']}. Use one decimal mark throughout.")
    if len(seen) == 1 and proven:
        return next(iter(proven))
    if "," not in seen and (not seen or table.separator != ";"):
        return "."
    doubtful = next(place for mark, place in seen.items() if mark not in proven)
    raise Error(
        f"{doubtful}, where the mark could be a decimal mark or separate thousands. "
        "Say which is the decimal mark, with decimal='.' or decimal=','."
    )


def numbers(table: Table, signal: str, decimal: str) -> Array:
    """Return a column as `(rows,)` numbers, with NaN for the empty cells."""
    column = table.cells[signal]
    if _is_numeric(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        plain = pd.to_numeric(column, errors="coerce").notna() & (decimal == ".")
        text = _text(column[~plain])
        thousands = ("," if decimal == "." else ".") + " '\N{RIGHT SINGLE QUOTATION MARK}"
        grouped = text.str.fullmatch(rf"{_grouped(thousands)}(?:[{decimal}]\d*)?")
        text = text.mask(grouped, text[grouped].str.replace(f"[{thousands}]", "", regex=True))
        if decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        _refuse(table, signal, ~text.str.fullmatch(_PLAIN), "is not a number. Correct or empty the cell")
        values = pd.concat([column[plain].astype(float), text.astype(float)]).reindex(column.index).to_numpy()
    _refuse(table, signal, pd.Series(np.isinf(values), column.index), "is not finite. Correct or empty the cell")
    return np.array(values, dtype=float)


def times(table: Table, decimal: str, time_format: str | None) -> Array:
    """Return the time column as `(rows,)` numbers; dates and clock times become seconds."""
    column = table.cells[TIME]
    if column.dtype.kind in "mM":
        return _seconds(column)
    if _is_numeric(column) and time_format is None:
        return numbers(table, TIME, decimal)
    if time_format is None and not _text(column.iloc[:100]).iloc[:1].str.contains(_STAMP).any():
        return numbers(table, TIME, decimal)
    text = column.loc[_text(column).index].astype(str).str.strip()
    if time_format is None and text.iloc[:1].str.fullmatch(_CLOCK).all():
        _refuse(table, TIME, ~text.str.fullmatch(_CLOCK), "is not a time like the first. Correct the cell")
        seconds = _seconds(pd.to_timedelta(text.str.replace(",", ".")))
        midnights = np.cumsum(np.diff(seconds, prepend=seconds[0]) < -0.9 * _DAY)
        return np.array(pd.Series(seconds + _DAY * midnights, text.index).reindex(column.index))
    return _dates(table, text, time_format).reindex(column.index).to_numpy()


def _dates(table: Table, text: pd.Series, time_format: str | None) -> pd.Series:
    """Return seconds. Only differences matter, so the order of day and month may stay open if it changes none."""
    remedy = "Give its layout, as in time_format='%d/%m/%Y %H:%M:%S'"
    if time_format is not None:
        layouts = [time_format]
    elif text.iloc[:1].str.match(r"\d{4}[-/]").all():
        layouts, text = ["ISO8601"], text.str.replace(",", ".")
    else:
        with warnings.catch_warnings(action="ignore"):
            guesses = [guess_datetime_format(text.iloc[0], dayfirst=first) for first in (True, False)]
        layouts = [guess for guess in guesses if guess] or ["ISO8601"]
    try:
        parsed = [pd.to_datetime(text, format=layout, errors="coerce", utc=True) for layout in layouts]
    except ValueError as error:
        raise Error(f"time_format={time_format!r} is not a layout: {error}. {remedy}.") from error
    best, *others = sorted((pd.Series(_seconds(stamps), text.index) for stamps in parsed), key=lambda s: -s.count())
    _refuse(table, TIME, best.isna(), f"is not a date and time in the expected layout. {remedy}")
    for other in others:
        if other.notna().all():
            _refuse(table, TIME, other != best, f"could have the day or the month first. {remedy}")
    return best


def _seconds(stamps: pd.Series) -> Array:
    return np.array((stamps - stamps.min()).dt.total_seconds(), dtype=float)


def _refuse(table: Table, signal: str, bad: pd.Series, complaint: str) -> None:
    if bad.any():
        row = bad.idxmax()
        raise Error(f"{table.place(row, signal)}: {str(table.cells[signal][row])[:60]!r} {complaint}.")
