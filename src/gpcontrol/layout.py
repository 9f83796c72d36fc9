"""Verdicts, tables, notes and lists that are stated once, and shown as plain text or as HTML.

As text, each fits in `WIDTH` columns, however long or many its cells are. Cells may hold a user's names, so both forms
show every character as text: none can move a terminal's cursor, or become a tag.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

from rich.cells import cell_len

WIDTH = 100
# A longer name, or a longer cell of figures, goes on in the next line.
WIDEST_NAME, _WIDEST_CELL = 26, 36
_GAP = "  "

Standing = Literal["good", "doubt", "bad"]


@dataclass(frozen=True)
class Banner:
    """The `paragraphs` of a verdict. Its `standing` gives them their colour in a report."""

    standing: Standing
    paragraphs: Sequence[str]

    def text(self) -> str:
        return "\n".join(line for paragraph in self.paragraphs for line in _lines(paragraph, WIDTH))

    def html(self) -> str:
        return f'<div class="banner {self.standing}">{_tags("p", self.paragraphs)}</div>'


@dataclass(frozen=True)
class Table:
    """Rows under the headings `columns`. The first column names each row.

    Attributes:
        title: A heading for HTML. In text the first column's heading does that job.
        prose: Whether the last column holds sentences, which then take the width that is left. Otherwise a table that
            is too wide as text goes on below itself, with the first column repeated.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    prose: bool = False

    @property
    def fits(self) -> bool:
        """Whether all the columns stand side by side as text."""
        return sum(_widths([self.columns, *self.rows])) + len(_GAP) * (len(self.columns) - 1) <= WIDTH

    def text(self) -> str:
        rows = [self.columns, *self.rows]
        if self.prose:
            return _with_prose(rows)
        widths, parts = _widths(rows), [[0]]
        for column, width in enumerate(widths[1:], start=1):
            if sum(widths[shown] + len(_GAP) for shown in parts[-1]) + width > WIDTH:
                parts.append([0])
            parts[-1].append(column)
        cut = [[[row[column] for column in part] for row in rows] for part in parts]
        filled = [[row for row in part if any(row[1:])] for part in cut] if len(cut) > 1 else cut
        return "\n\n".join(_aligned(part, _widths(part)) for part in filled)

    def html(self) -> str:
        head, body = _tags("th", self.columns), "\n".join(f"<tr>{_tags('td', row)}</tr>" for row in self.rows)
        table = f'<table class="{"prose" if self.prose else "figures"}">\n<tr>{head}</tr>\n{body}\n</table>'
        return f'{_heading(self.title)}<div class="scroll">{table}</div>'


@dataclass(frozen=True)
class Notes:
    """Short paragraphs under a `title`, each with a label."""

    title: str
    notes: Sequence[tuple[str, str]]

    def text(self) -> str:
        return f"{self.title}\n{_with_prose([(_GAP + label, note) for label, note in self.notes])}"

    def html(self) -> str:
        body = "\n".join(_tags("dt", [label]) + _tags("dd", [note]) for label, note in self.notes)
        return f"{_heading(self.title)}<dl>\n{body}\n</dl>"


@dataclass(frozen=True)
class Bullets:
    """A list under a `title`."""

    title: str
    items: Sequence[str]

    def text(self) -> str:
        return "\n".join([self.title, *(line for item in self.items for line in _lines(item, WIDTH, "  - ", "    "))])

    def html(self) -> str:
        return f"{_heading(self.title)}<ul>{_tags('li', self.items)}</ul>"


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    longest = [max(cell_len(_printable(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [min(width, _WIDEST_CELL if column else WIDEST_NAME) for column, width in enumerate(longest)]


def _with_prose(rows: Sequence[Sequence[str]]) -> str:
    widths = _widths(rows)[:-1]
    return _aligned(rows, [*widths, WIDTH - sum(widths) - len(_GAP) * len(widths)])


def _aligned(rows: Sequence[Sequence[str]], widths: Sequence[int]) -> str:
    lines = []
    for name, *others in rows:
        # The rest of a long name is indented, so that it does not pass for another row.
        cells = [_lines(name, widths[0], later=_GAP), *map(_lines, others, widths[1:])]
        for parts in itertools.zip_longest(*cells, fillvalue=""):
            padded = (part + " " * (width - cell_len(part)) for part, width in zip(parts, widths, strict=True))
            lines.append(_GAP.join(padded).rstrip())
    return "\n".join(lines)


def _lines(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    """Wrapped to so many columns. Some scripts take two columns for a letter, so fewer letters may have to do."""
    text, letters = _printable(text), width
    if cell_len(first + text) <= width:
        return [first + text]
    while True:
        lines = textwrap.wrap(text, letters, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
        if max(map(cell_len, lines), default=0) <= width:
            return lines
        letters -= 1


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def _tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(_printable(text))}</{tag}>" for text in texts)


def _heading(title: str) -> str:
    return _tags("h2", [title]) + "\n" if title else ""
