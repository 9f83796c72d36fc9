"""How a certificate writes its numbers. A bound is rounded so that it never promises more than was found."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

# A range is written to about this many digits of its width.
_RANGE_DIGITS = 5
# Digits beyond these are the noise of arithmetic, as in 0.1 + 0.2.
_MEANT_DIGITS = 14


def rounded_up(value: float, digits: int) -> str:
    return f"{float(Context(digits, ROUND_CEILING).create_decimal(repr(value))):.{digits}g}"


def rounded_down(value: float, digits: int) -> str:
    return f"{float(Context(digits, ROUND_FLOOR).create_decimal(repr(value))):.{digits}g}"


def percent(share: float) -> str:
    """Rounded down."""
    return f"{rounded_down(float(100 * _meant(share)), 4)}%"


def distance(size: float) -> str:
    """How far from its rest a signal may be, rounded up."""
    return rounded_up(float(_meant(size)), 3)


def inner_range(low: float, high: float) -> str:
    """A range that was covered, rounded inwards."""
    return f"{_within(low, high - low, ROUND_CEILING)} to {_within(high, high - low, ROUND_FLOOR)}"


def outer_range(low: float, high: float) -> str:
    """A range that is kept, rounded outwards."""
    return f"{_within(low, high - low, ROUND_FLOOR)} to {_within(high, high - low, ROUND_CEILING)}"


def point(value: float, low: float, high: float) -> str:
    """A value near this range. A solver's last digits are left out, so that they do not read as an offset."""
    return f"{round(value, -_last_digit(high - low)) + 0.0:.{_MEANT_DIGITS}g}"


def counted(count: int, noun: str) -> str:
    """As in "1 step" and "2,000 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _meant(value: float) -> Decimal:
    return Decimal(f"{value:.{_MEANT_DIGITS}g}")


def _last_digit(width: float) -> int:
    """The power of ten of the last digit that is written of a range."""
    return math.ceil(math.log10(width)) - _RANGE_DIGITS


def _within(value: float, width: float, rounding: str) -> str:
    unit = Decimal(10) ** _last_digit(width)
    return f"{float((_meant(value) / unit).to_integral_value(rounding) * unit) + 0.0:.{_MEANT_DIGITS}g}"
