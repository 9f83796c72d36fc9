"""Sums in C."""

from collections.abc import Sequence

_IN_REGISTERS = 8  # Terms of one pass. The factors of more would not fit in a processor's registers.


def total(terms: Sequence[str]) -> str:
    """A sum in C, bracketed as a balanced tree, so that few additions wait for one another."""
    if len(terms) == 1:
        return terms[0]
    left, right = _halves(terms)
    return f"({total(left)} + {total(right)})"


def in_passes(terms: Sequence[str], row: int) -> tuple[list[tuple[int, str]], str]:
    """The same tree for each `j` of a loop, cut into passes that each read few terms.

    Returns the passes and the sum. A pass `(i, value)` sets `part[i][j]`, where `i` is `row` or more.
    """
    if len(terms) <= _IN_REGISTERS:
        return [], total(terms)
    left, right = _halves(terms)
    (before, stored), (after, rest) = in_passes(left, row), in_passes(right, row + 1)
    return [*before, (row, stored), *after], f"(part[{row}][j] + {rest})"


def _halves(terms: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    half = (len(terms) + 1) // 2
    return terms[:half], terms[half:]
