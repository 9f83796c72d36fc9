"""Reading a delimited text file: finding its headings and its separator, and refusing lines that have lost a cell."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._columns import Wanted
from gpcontrol.logs._headings import VALUE, readings_of, tidy
from gpcontrol.logs._table import HEADER_LINES, MAX_ROWS, Table, check_size, choose_columns, select

_SEPARATORS = ",;\t| "
# Unlike the default engine, this one tells a field that is absent (None) from one that is empty.
_PARSING: dict[str, Any] = {
    "engine": "python", "skipinitialspace": True, "skip_blank_lines": False, "header": None, "dtype": object,
    "na_filter": False,
}  # fmt: skip
_COMMENT = re.compile(r"\s*(#( |#|$)|```|$)")
_WRAPPED_LINES = 200  # The most lines that a row of headings may take, with line breaks in its cells.


def from_text(text: str, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Read below the line that names the most signals, with the separator at which it does so."""
    lines = re.sub(r"\r(\r*\n)?", "\n", text.lstrip("\ufeff").replace("\0", "")).split("\n", MAX_ROWS + HEADER_LINES)
    check_size(name, rows=len(lines) - HEADER_LINES)
    if not text.strip():
        raise Error(f"{name} is empty. Export the log again.")
    if headings:
        first, width = next((line for line in lines if not _COMMENT.match(line)), ""), len(headings)
        start, separator = 0, min(_SEPARATORS, key=lambda s: abs(len(_fields(first, s)) - width))
    else:
        start, separator, headings = max(
            _candidates(lines), key=lambda c: (len(wanted.match(c[2])), len(c[2]) > 1 and c[1] != " ")
        )
        headings = [""] * _has_row_names(lines[start : start + 3], separator, len(headings)) + headings
    columns = choose_columns(name, headings, wanted, [_fields(line, separator) for line in lines[:HEADER_LINES]])
    frame = _parse(name, lines, start, separator, len(headings))
    fields = frame.notna().sum(axis="columns")
    # Notes may trail on a few lines, but one with fewer fields than most has lost a cell, and nothing says which.
    short = fields < max(fields.median(), len(headings) if separator == " " else max(columns.values()) + 1)
    if len(frame) > 1 and short.iloc[-1] and not short.all():
        frame = frame[:-1]  # The logger stopped in the middle of a line,
    elif len(frame) > 2 and lines[-1] and not _COMMENT.match(lines[-1]):
        lengths = frame.iloc[-11:, fields.iloc[-1] - 1].str.strip().str.lstrip("+-").str.len()
        if lengths.iloc[-1] < lengths.iloc[:-1].min():
            frame.iloc[-1, fields.iloc[-1] - 1] = ""  # or in the middle of its last cell.
    table = select(name, frame, headings, columns, separator)
    if (short := short[table.cells.index]).any():
        raise _ragged(name, short.idxmax(), fields[short.idxmax()], len(headings))
    return table


def _candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read headings from the top lines: the number of their last line, the separator, and the headings."""
    count = min(len(lines), HEADER_LINES)
    rows = {s: [[], *(_fields(line, s) for line in lines[: count + 1]), []] for s in _SEPARATORS}
    for i in range(count):
        for separator in _SEPARATORS:
            for headings in readings_of(*rows[separator][i : i + 3]):
                yield i + 1, separator, headings
    for i in (i for i in range(count) if lines[i].count('"') % 2):  # A quoted heading goes on in the next line.
        quotes = np.cumsum([line.count('"') for line in lines[i : i + _WRAPPED_LINES]])
        for end in (i + 1 + np.flatnonzero(quotes % 2 == 0)[:1]).tolist():
            for separator in _SEPARATORS:
                yield end, separator, _fields("\n".join(lines[i:end]), separator)


def _fields(line: str, separator: str) -> list[str]:
    line = line.removeprefix("# ")[: csv.field_size_limit()]
    line = re.sub(r"\s+(?=[(\[])", "", " ".join(line.split())) if separator == " " else line  # Units stay with names.
    reader = csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True)
    return [tidy(field) for field in next(reader, [])]


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """Whether each line starts with a quoted number that has no heading, as R writes its row names."""
    rows = [_fields(line, separator) for line in lines if re.match(r'"\d+"', line)]
    return len(rows) == len(lines) > 0 and all(len(row) == width + 1 and row[-1] for row in rows)


def _without_stray_quotes(lines: list[str], separator: str, width: int) -> list[str]:
    """A ditto mark would open a cell that swallows the rows down to the next one. It becomes a double prime.

    A cell that really spans lines shows itself by a first or second line that is no whole row of values.
    """

    def is_row(line: str) -> bool:
        cells = line.replace('"', "").split(separator.strip(" ") or None)
        return len(cells) >= width - 1 and sum(bool(VALUE.search(cell)) for cell in cells) >= 2

    lines, is_open = lines.copy(), False
    for i in (i for i, line in enumerate(lines) if line.count('"') % 2):
        if not is_open and all(map(is_row, lines[i : i + 2])):
            ditto = rf'(?<![^{re.escape(separator)} ])"(?![^{re.escape(separator)} ])|"(?=[^"]*$)'
            lines[i] = re.sub(ditto, "\N{DOUBLE PRIME}", lines[i], count=1)
        else:
            is_open = not is_open
    return lines


def _parse(name: str, lines: list[str], start: int, separator: str, width: int) -> pd.DataFrame:
    """Parse what follows line `start` into `width` columns and a spare one, for a separator that ends a line."""
    numbers = np.array([i + 1 for i in range(start, len(lines)) if not _COMMENT.match(lines[i])], dtype=int)
    rows = _without_stray_quotes([lines[i - 1] for i in numbers.tolist()], separator, width)
    text = "\n".join([separator.join("-" * (width + 1)), *rows])
    if width * len(rows) > 10 * len(text) + 10**6:  # Every row would be filled up to the width.
        raise Error(f"{name}, line {start}: {width:,} headings, but the lines below have far fewer fields. Mend it.")
    try:  # The made-up first row sets the width.
        frame = pd.read_csv(io.StringIO(text), sep=separator.replace(" ", r"\s+"), **_PARSING)
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _ragged(name, numbers[int(found[1]) - 2], int(found[2]), width) from error
        unclosed = next((i for i in numbers if lines[i - 1].count('"') % 2), start + 1)
        raise Error(f"{name}, line {unclosed} or later: {error}. Check the quotation marks.") from error
    spans = np.ones(len(frame), dtype=int)
    if len(frame) <= len(numbers):  # A quoted cell spans lines.
        spans += sum(frame[column].fillna("").str.count("\n").to_numpy(dtype=int) for column in frame)
    frame = frame[1:].set_axis(numbers[np.cumsum(spans)[:-1] - 1])
    if (wide := frame[width].dropna().str.strip() != "").any():
        raise _ragged(name, wide.idxmax(), width + 1, width)
    return frame


def _ragged(name: str, line: Any, fields: int, width: int) -> Error:
    hint = " If numbers have decimal commas, separate fields with semicolons." if fields > width else ""
    return Error(f"{name}, line {line}: {fields} fields for {width} columns, unlike a whole line. Mend it.{hint}")
