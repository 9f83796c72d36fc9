"""Tables of figures, as text."""

from __future__ import annotations

import textwrap

Rows = list[list[str]]
"""A table, whose first row holds the headings."""


def as_text(paragraph: str, tables: list[Rows]) -> str:
    parts = [textwrap.fill(paragraph, 100)]
    for rows in tables:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        parts.append("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    return "\n\n".join(parts)
