"""Reading the time column: plain numbers as they are, and dates, times of day and durations as seconds.

Only differences of time matter, so what a spelling leaves open may stay open if it changes none.
"""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gpcontrol.errors import Error
from gpcontrol.logs._columns import DATE, TIME
from gpcontrol.logs._numbers import as_text, numbers
from gpcontrol.logs._table import Table

_DAY = 86400.0
_REMEDY = "Correct the cell, or give the layout, as in time_format='%d/%m/%Y %H:%M:%S'"
_UNREADABLE = f"is not a time in the expected layout. {_REMEDY}"
_NUMBER = r"(?!\d+\.\d\d?\.)[-+−]?[\d.,'’ ]*(?:e[+-]?\d+)?"  # Not 31.01.2024.
# 20240131235959 or 2024-01-31_23-59-59, perhaps without seconds or with their decimals.
_COMPACT = r"^((?:19|20)\d\d)-?([01]\d)-?([0-3]\d)[t_ -]?(\d\d)-?(\d\d)(?:-?(\d\d)(?:[.,]?(\d{3})|[.,](\d+))?|\.0)?$"
_DURATION = r"pt?\d|[\d.,]+ ?(?:[mμun]?s(?!ep)|m(?!a)|h|d(?!ec))"  # Not 5 Sep, 5 May or 5 Dec.
_CLOCK = (  # A time of day, and what stands around it.
    r"^(?:(?P<before>[^:]*[^ ,t_:])[ ,t_]+)?(?P<hour>\d+):(?P<minute>[0-5]?\d)(?::(?P<second>[0-5]?\d))?"
    r"(?:[.,](?P<fraction>\d+)|:(?P<milli>\d{3}))?(?: ?(?P<half>[ap])\.?m\.?)?(?P<after>$|[ z+-].*)"
)
_ZONE = r"(:\d\d(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?) (?!oct|sept|sat)([a-z]{2,3}[tz]|utc|msk)(?![\w+-])"  # After a time.
_SUMMER = {"bst": "gmt", "cest": "cet", "eest": "eet", "west": "wet", "mesz": "mez"}  # And EDT for EST, and so on.
_SHORT_YEAR = r"^(\d\d?[-./ ]\w+[-./ ])(\d\d)\b"  # 31.01.24 or 31-Jan-24.


def times(table: Table, decimal: str, layout: str | None, step: float) -> tuple[pd.Series, str]:
    """Return the times, NaN where there is none, and the unit of plain numbers. `step` is in the column's unit."""
    column = table.cells[TIME]
    if column.dtype.kind in "mM":
        return (_seconds(column) if column.dtype.kind == "M" else _add_days(table, _seconds(column), _DAY)), ""
    first = "".join(as_text(column[:100])[:1])
    if not layout and re.fullmatch(_NUMBER, first) and not re.match(_COMPACT, first):
        time = numbers(table, TIME, decimal)  # In hhmmss, each new minute is a jump of 40 more than usual.
        carries = (time.diff() == time.diff().median() + 40) & (time > 1e4) & (time % 100 < 40)
        table.refuse(TIME, carries & ~(time % 100 >= 60).any(), "looks like hhmmss. Give time_format='%H%M%S'")
        return time, table.time_unit
    text = as_text(column)
    text, ahead = _without_zone(table, text) if not layout and re.search(_ZONE, first) else (text, 0.0)
    if layout:
        try:
            seconds = _stamps(column[text.index].astype(str).str.strip(), layout)
        except (ValueError, re.error) as error:
            raise Error(f"time_format={layout!r} is not a layout: {error}. Write it as for strptime.") from error
        seconds = seconds if re.search("%[dj]", layout) else _add_days(table, seconds, _DAY)
    elif re.match(_COMPACT, first):
        seconds = _stamps(text.str.replace(_COMPACT, r"\1-\2-\3 \4:\5:\6.\7\8", regex=True).str.rstrip(":."))
    elif text.iloc[[0, -1]].str.match(_DURATION).any():
        text = text.str.replace(r"(?<=\d),(?=\d)", ".", regex=True).str.replace(r"(sec|min|hr)s", r"\1", regex=True)
        text = text.str.upper() if first.startswith("p") else text.where(text.str.contains("[a-z:]"))
        seconds = _seconds(pd.to_timedelta(text, errors="coerce"))
    elif re.match(r"\d{4}[-/]", first) and _stamps(text[:1].str.upper()).notna().all():
        seconds = _stamps(text.str.upper().str.replace(",", "."))
    else:  # Some programs write the date alone at midnight.
        seconds = _days_and_clock(table, text.where(text.str.contains(":", regex=False), text + " 0:00:00"), step)
    table.refuse(TIME, seconds.isna(), _UNREADABLE)
    return (seconds - ahead).reindex(column.index), ""


def _without_zone(table: Table, text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the times without the name of their zone, and the seconds by which summer time puts each ahead."""
    zones = text.str.extract(_ZONE)[1].fillna("")
    winter = zones.replace(_SUMMER).str.replace(r"dt$", "st", regex=True)
    table.refuse(TIME, winter != winter.iloc[0], "is in another time zone than the first row. Write the times in one")
    return text.str.replace(_ZONE, r"\1", regex=True), 3600.0 * (zones != winter)


def _seconds(stamps: pd.Series) -> pd.Series:
    return (stamps - stamps.min()).dt.total_seconds()


def _stamps(text: pd.Series, layout: str = "ISO8601") -> pd.Series:
    return _seconds(pd.to_datetime(text, format=layout, errors="coerce", utc=True))


def _days_and_clock(table: Table, text: pd.Series, step: float) -> pd.Series:
    """Read the time of day apart from the date around it, since pandas infers no layout from `3:00 PM`."""
    parts = text.str.extract(_CLOCK).fillna({"before": ""})
    table.refuse(TIME, parts["hour"].isna(), _UNREADABLE)
    hour, minute, second, milli = (parts[part].astype(float) for part in ("hour", "minute", "second", "milli"))
    hour = hour.where(parts["half"].isna(), hour % 12 + 12 * (parts["half"] == "p"))
    fraction = ("0." + parts["fraction"].dropna()).astype(float).reindex(text.index).fillna(milli / 1000).fillna(0)
    seconds = 3600 * hour + 60 * minute + second.fillna(0) + fraction
    if parts["before"].iloc[0] or re.search(r"\d[-./ ]\w", parts["after"].iloc[0]):
        return seconds + _midnights(table, TIME, parts["before"] + " 00:00:00" + parts["after"])
    seconds = seconds.where((parts["before"] == "") & (parts["after"] == parts["after"].iloc[0]))
    if second.isna().iloc[0] and parts["half"].isna().all():
        # `12:30` may be hours or minutes. Decimals settle it, or rows that then come one step apart.
        period, hours = seconds.diff().abs().median(), "h" in table.time_unit.lower()
        if fraction.any() or (abs(period / 60 - step) < 0.02 * step and not hours):
            return _add_days(table, seconds.where(second.notna(), 60 * hour + minute + fraction), 3600)
        if abs(period - step) > 0.02 * step and not hours and DATE not in table.cells:
            table.refuse(TIME, second.isna(), "may be hours or minutes. Give time_format='%H:%M' or '%M:%S'")
    return _add_days(table, seconds, _DAY)


def _add_days(table: Table, seconds: pd.Series, turn: float) -> pd.Series:
    """Add the days of a date column or else, each time that a clock starts again from zero, its full `turn`."""
    days = as_text(table.cells[DATE]) if DATE in table.cells else seconds[:0]
    if days.nunique() > 1 and turn >= _DAY and not seconds.max() >= _DAY:
        days = days.str.replace(r"[ t]\d+:\d\d.*", "", regex=True) + " 00:00:00"
        return seconds + _midnights(table, DATE, days).reindex(seconds.index, method="ffill")
    return seconds + (seconds.diff() < -0.9 * turn).map({True: turn, False: 0.0}).cumsum()


def _midnights(table: Table, signal: str, days: pd.Series) -> pd.Series:
    """Return the seconds at the start of each row's day, or refuse if they depend on what comes first in a date."""
    distinct = days.drop_duplicates()
    full = distinct.replace(_SHORT_YEAR, r"\g<1>20\2", regex=True).str.title().replace("Utc|Gmt", "UTC", regex=True)
    orders = (False,) if re.match(r"\d{4}", full.iloc[0]) else (True, False)
    with warnings.catch_warnings(action="ignore"):
        layouts = [guess_datetime_format(full.iloc[0], dayfirst=order) or "ISO8601" for order in orders]
    best, *others = sorted((_stamps(full, layout) for layout in layouts), key=lambda seconds: -seconds.count())
    table.refuse(signal, best.isna(), _UNREADABLE)
    remedy = _REMEDY if signal == TIME else "Write the dates as in 2024-01-31"
    for other in others:
        table.refuse(signal, (other != best) & other.notna().all(), f"could have the day or the month first. {remedy}")
    leaps = (best.diff().abs() >= 365 * _DAY) & distinct.str.match(_SHORT_YEAR)
    table.refuse(signal, leaps, f"could have the year first. {remedy}")
    return days.map(best.set_axis(distinct))
