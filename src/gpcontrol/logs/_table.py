"""The wanted columns of a text file, a workbook or a table in memory, with the place of every cell."""

import csv
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._columns import TIME, UNIT, Wanted

MAX_BYTES = 100_000_000
MAX_ROWS = 5_000_000
_HEADER_LINES = 100
# Digits are no prose to judge an encoding by. With next to no sample, the first one that decodes is taken.
_DECODING: dict[str, Any] = {"cp_isolation": ["utf8", "utf16", "cp1252"], "steps": 1, "chunk_size": 1, "threshold": 99}
_SEPARATORS = ",;\t| "
_AS_WRITTEN = {"header": None, "dtype": object, "na_filter": False}
# Unlike the default engine, this one tells a field that is absent (None) from one that is empty.
_PARSING = {"engine": "python", "skipinitialspace": True, "skip_blank_lines": False, **_AS_WRITTEN}
_COMMENT = re.compile(r"\s*(#( |#|$)|```|$)")
_TIME_UNIT = re.compile(r"\S{1,4}|\S*(sec|milli|min|hour|day|tick|samp|:mm).*", re.IGNORECASE)  # No description.
_VALUE = re.compile(r"^\W*\d|\d:\d|^PT?\d")  # A number, a date or a duration, as opposed to a word.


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
    try:
        frame = pd.DataFrame(source, copy=False)
        frame = frame.set_axis(headings, axis="columns") if headings and len(frame) <= MAX_ROWS else frame
    except (ValueError, TypeError) as error:
        raise Error(f"{name} is not a table with one row a sample and one name a column: {error}.") from error
    _check_size(name, rows=len(frame))
    if frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.rename_axis(TIME)
    frame = frame.reset_index(drop=frame.index.name is None or frame.index.name in frame.columns)
    return _select(name, frame, [str(heading).strip() for heading in frame.columns], wanted)


def from_file(path: Path, name: str, wanted: Wanted, headings: Sequence[str] | None, encoding: str | None) -> Table:
    """Read a workbook or a delimited text file. `headings` names the columns of one that has no header."""
    try:
        _check_size(name, size=path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _from_workbook(content, name, wanted, headings)
    try:
        text = content.decode(encoding) if encoding else charset_normalizer.from_bytes(content, **_DECODING).best()
    except (LookupError, UnicodeError) as error:
        raise Error(f"Cannot read {path} with encoding={encoding!r}: {error}. Correct it or leave it out.") from error
    if text is None:
        raise Error(f"{path} is not UTF-8, UTF-16 or cp1252 text. Give its encoding=, or save it as CSV or .xlsx.")
    return _from_text(str(text), name, wanted, headings)


def _check_size(name: str, *, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise Error(f"{name} is past the limit of {MAX_BYTES // 10**6} MB or {MAX_ROWS:,} rows. Cut it or thin it.")


def _from_workbook(content: bytes, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Read below the row, of any sheet, that names the most signals."""
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist)
        sheets = pd.read_excel(io.BytesIO(content), None, engine="openpyxl", **_AS_WRITTEN) if size <= MAX_BYTES else {}
    except Exception as error:  # A damaged workbook can fail in the zip, XML or spreadsheet layer.
        raise Error(f"{name} is not a readable workbook ({error}). Save it again, as .xlsx or CSV.") from error
    _check_size(f"{name}, unpacked,", size=size)
    rows = [(title, *row) for title, sheet in sheets.items() for row in sheet[:_HEADER_LINES].itertuples()]
    top = [(title, row + 1, [str(cell).strip() for cell in cells]) for title, row, *cells in rows]
    top = [(title, 0, list(headings)) for title, _, cells in top if len(cells) == len(headings)] if headings else top
    if len(runs := {title for title, _, cells in top if {*wanted.required} <= {*wanted.match(cells)}}) > 1:
        raise Error(f"{name} has a log on each of the sheets {sorted(runs)}. Pass one, read by pandas.read_excel.")
    title, start, headings = max(top, key=lambda c: len(wanted.match(c[2])), default=(next(iter(sheets)), 0, []))
    sheet = sheets[title][start:].rename(index=lambda row: row + 1)
    return _select(name, sheet.where(sheet.notna(), "#error"), headings, wanted)  # Only error values come as NaN.


def _from_text(text: str, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Read below the line that names the most signals, with the separator at which it does so."""
    lines = re.sub(r"\r(\r*\n)?", "\n", text.lstrip("\ufeff").replace("\0", "")).split("\n", MAX_ROWS + _HEADER_LINES)
    _check_size(name, rows=len(lines) - _HEADER_LINES)
    if not text.strip():
        raise Error(f"{name} is empty. Export the log again.")
    if headings:
        first, width = next((line for line in lines if not _COMMENT.match(line)), ""), len(headings)
        start, separator = 0, min(_SEPARATORS, key=lambda s: abs(len(_fields(first, s)) - width))
    else:
        top = [(i, s, _fields(line, s)) for i, line in enumerate(lines[:_HEADER_LINES], 1) for s in _SEPARATORS]
        start, separator, headings = max(top, key=lambda c: (len(wanted.match(c[2])), len(c[2]) > 1 and c[1] != " "))
    last_needed = max(wanted.choose(name, headings).values())
    frame = _parse(name, lines, start, separator, len(headings))
    fields = frame.notna().sum(axis="columns")
    # Notes may trail on a few lines, but one with fewer fields than most has lost a cell, and nothing says which.
    short = fields < max(fields.median(), len(headings) if separator == " " else last_needed + 1)
    if len(frame) > 1 and short.iloc[-1] and not short.all():
        frame = frame[:-1]  # The logger stopped in the middle of a line,
    elif len(frame) > 2 and lines[-1] and not _COMMENT.match(lines[-1]):
        lengths = frame.iloc[-11:, fields.iloc[-1] - 1].str.strip().str.lstrip("+-").str.len()
        if lengths.iloc[-1] < lengths.iloc[:-1].min():
            frame.iloc[-1, fields.iloc[-1] - 1] = ""  # or in the middle of its last cell.
    table = _select(name, frame, headings, wanted, separator)
    if (short := short[table.cells.index]).any():
        raise _ragged(name, short.idxmax(), fields[short.idxmax()], len(headings))
    return table


def _fields(line: str, separator: str) -> list[str]:
    line = line.removeprefix("# ")[: csv.field_size_limit()]
    line = re.sub(r"\s+(?=[(\[])", "", " ".join(line.split())) if separator == " " else line  # Units stay with names.
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _parse(name: str, lines: list[str], start: int, separator: str, width: int) -> pd.DataFrame:
    """Parse what follows line `start` into `width` columns and a spare one, for a separator that ends a line."""
    numbers = np.array([i + 1 for i in range(start, len(lines)) if not _COMMENT.match(lines[i])], dtype=int)
    text = "\n".join([separator.join("-" * (width + 1)), *(lines[i - 1] for i in numbers.tolist())])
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


def _select(name: str, frame: pd.DataFrame, headings: Sequence[str], wanted: Wanted, sep: str | None = None) -> Table:
    """Keep the wanted columns, from the first row that has a time. Rows above it hold units and descriptions."""
    columns = wanted.choose(name, headings)
    cells = frame.iloc[:, list(columns.values())].set_axis(list(columns), axis="columns")
    top = (cells[[TIME]] if TIME in columns else cells)[:_HEADER_LINES].to_numpy(dtype=object)
    first = next((i for i, row in enumerate(top) if any(_VALUE.search(str(cell)) for cell in row)), 0)
    found = {signal: headings[column] for signal, column in columns.items()}
    units = ["".join(unit) for unit in UNIT.findall(found.get(TIME, ""))]
    units += filter(_TIME_UNIT.fullmatch, (str(cell).strip("()[]- ") for cell in top[:first, 0] if pd.notna(cell)))
    return Table(name, cells[first:], found, "".join(units[:1]), sep)
