"""Sums in C."""

from collections.abc import Sequence


def total(terms: Sequence[str]) -> str:
    """A sum in C, bracketed as a balanced tree, so that few additions wait for one another."""
    if len(terms) == 1:
        return terms[0]
    half = (len(terms) + 1) // 2
    return f"({total(terms[:half])} + {total(terms[half:])})"
