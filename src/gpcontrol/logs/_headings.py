"""Headings as people write them: with a unit, over two rows, or on two lines of one cell."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

VALUE = re.compile(r"^\W*\d|\d:\d|^PT?\d")  # A number, a date or a duration, as opposed to a word.

_SYMBOLS = "m|g|s|a|k|v|w|n|j|l|t|f|h|c|pa|hz|ω|ohms?|bar[ag]?|mol|rad|nm|wh|ah|va|var|vdc|vac|cal|lx"
_WORDS = (
    "sec|min|hr|d|deg|deg[cfk]|grad|rpm|rps|rev|u|in|ft|yd|mi|mph|kph|kmh|kn|kt|lb|lbf|lbm|oz|gal|psi[ag]?|atm|torr|hg|"
    "mmhg|o|wc|gpm|lpm|slm|sccm|cfm|btu|hp|db|dbm|ppm|ppb|pu|pct|rh|ph|ntu|lux|cc|vol|wt|rms|adc|pwm|lsb|px|per|x|e|"
    "second|minute|hour|day|degree|radian|celsius|fahrenheit|kelvin|percent|volt|amp|ampere|watt|newton|joule|pascal|"
    "hertz|meter|metre|liter|litre|gram|inch|inche|feet|count|tick|step|pulse|bit|unit|pixel|"
    "measured|meas|measurement|actual|act|pv|ist|istwert"  # These say as plainly as a unit that it is the reading.
)
_UNIT = re.compile(rf"[nuμmcdhkg]?(?:{_SYMBOLS})|(?:micro|milli|centi|kilo)?(?:{_WORDS})s?")


def is_unit(text: str) -> bool:
    """Whether every word of the text is a unit, as in `m³/h`, `0-10 V` or `%`."""
    return all(map(_UNIT.fullmatch, re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", text).casefold())))


def tidy(cell: Any) -> str:
    """A heading on one line. A unit that had the last line to itself goes in brackets."""
    *name, last = ("" if cell is None else str(cell)).strip().splitlines() or [""]
    return _with_unit(" ".join(map(str.strip, name)), last.strip()) or " ".join([*name, last])


def _with_unit(name: str, unit: str) -> str:
    """`name (unit)`, or nothing if those are not a name and a unit."""
    unit = unit.strip("()[] ")
    return f"{name} ({unit})" if name and unit and is_unit(unit) and not VALUE.search(unit) else ""


def readings_of(above: Sequence[str], row: Sequence[str], below: Sequence[str]) -> Iterator[list[str]]:
    """The headings that `row` may stand for, the plainer first. Merged cells leave all but their first one empty."""
    yield _spanning(row, below)
    if any(above) and not any(map(VALUE.search, row)):
        pairs = zip_longest(above, row, fillvalue="")
        yield [_with_unit(upper, lower) or lower or upper for upper, lower in pairs]


def _spanning(row: Sequence[str], below: Sequence[str]) -> list[str]:
    """A heading that spans columns with names of their own below it, such as `SP` and `PV`, goes to each of them."""
    headings, first = list(row), None
    for i, (cell, part) in enumerate(zip(row, below, strict=False)):
        if not any(map(str.isalpha, part)) or VALUE.search(part):
            first = None
        elif cell:
            first = i
        elif first is not None:
            headings[first], headings[i] = (f"{row[first]} ({below[k]})" for k in (first, i))
    return headings
