"""The wanted columns of a file or of a table in memory, with the place of every cell."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.plant.logs._columns import TIME, Wanted, unit

MAX_BYTES = 100_000_000
MAX_ROWS = 5_000_000
_HEADER_LINES = 100
_SEPARATORS = (",", ";", "\t", "|", r"\s+")
_NUMBER = r"\s*[+-]?[.,]?\d"


@dataclass(frozen=True)
class Table:
    """Cells by signal name. Each column's index is its line in the file, or its row."""

    name: str
    cells: dict[str, pd.Series]
    headings: dict[str, str]
    all_headings: list[str]
    separator: str | None = None
    time_unit: str = ""

    def place(self, row: Any, signal: str) -> str:
        """Name a cell for a message."""
        word = "row" if self.separator is None else "line"
        return f"{self.name}, {word} {row}, column {self.headings[signal]!r}"


def from_file(
    path: str | os.PathLike[str], name: str, wanted: Wanted, headings: Sequence[str] | None, encoding: str
) -> Table:
    """Read a delimited text file. `headings` names the columns of a file that has no header."""
    lines = _lines(Path(path), encoding)
    if headings is None:
        start, separator, headings = _find_header(lines, wanted)
    else:
        start = 0
        first = next(line for line in lines if line.strip())
        separator = min(_SEPARATORS, key=lambda s: abs(len(_fields(first, s)) - len(headings or ())))
    columns = _choose(name, wanted, headings)
    frame = _parse(name, lines, start, separator, len(headings), max(columns.values(), default=0))
    cells = {signal: frame[column] for signal, column in columns.items()}
    time_unit = unit(headings[columns[TIME]]) if TIME in columns else ""
    if len(frame) and not any(re.match(_NUMBER, column.iloc[0]) for column in cells.values()):
        # A first row without any number gives the units.
        time_unit = time_unit or (cells[TIME].iloc[0].strip("()[]- ") if TIME in cells else "")
        cells = {signal: column.iloc[1:] for signal, column in cells.items()}
    found = {signal: headings[column].strip() for signal, column in columns.items()}
    return Table(name, cells, found, list(headings), separator, time_unit)


def from_memory(source: Any, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Take a DataFrame, a dict of columns, a record array or a `(rows, columns)` array."""
    if not isinstance(source, pd.DataFrame | Mapping | np.ndarray | list):
        raise Error(f"A log is a file's path, a DataFrame, a dict or an array, not {type(source).__name__}.")
    if isinstance(source, np.ndarray) and source.ndim and len(source) > MAX_ROWS:
        raise _too_long(name)
    try:
        frame = pd.DataFrame(source)
        if headings is not None:
            frame = frame.set_axis(list(headings), axis="columns")
    except (ValueError, TypeError) as error:
        raise Error(f"{name} is not a table with one row a sample and one name a column: {error}.") from error
    if len(frame) > MAX_ROWS:
        raise _too_long(name)
    if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and frame.index.name is None:
        frame = frame.rename_axis(TIME)
    keep_index = frame.index.name is not None and frame.index.name not in frame.columns
    frame = frame.reset_index(drop=not keep_index)
    headings = [str(heading) for heading in frame.columns]
    columns = _choose(name, wanted, headings)
    cells = {signal: frame.iloc[:, column] for signal, column in columns.items()}
    found = {signal: headings[column] for signal, column in columns.items()}
    return Table(name, cells, found, headings, None, unit(found.get(TIME, "")))


def _too_long(name: str) -> Error:
    return Error(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Cut it or thin it.")


def _lines(path: Path, encoding: str) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Error(f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit. Cut it or thin it.")
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except LookupError as error:
        raise Error(f"{encoding!r} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'.") from error
    except UnicodeError as error:
        raise Error(
            f"{path} is not {encoding} text ({error}). Save it as CSV in UTF-8, or name its "
            "encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    if not text.strip():
        raise Error(f"{path} is empty. Export the log again.")
    lines = re.split(r"\r*\n|\r", text, maxsplit=MAX_ROWS + _HEADER_LINES)
    if len(lines) > MAX_ROWS + _HEADER_LINES:
        raise _too_long(str(path))
    return lines


def _read_csv(text: str, separator: str, **options: Any) -> pd.DataFrame:
    # The Python engine tells a field that is absent (None) from one that is empty.
    frame: pd.DataFrame = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        engine="python",
        **options,
    )
    return frame


def _fields(line: str, separator: str) -> list[str]:
    try:
        return [str(field) for field in _read_csv(line, separator).iloc[0]]
    except (pd.errors.ParserError, pd.errors.EmptyDataError, IndexError):
        return []


def _find_header(lines: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """Return the line that names the most signals: its number, separator and fields."""
    best: tuple[int, str, list[str]] = (1, ",", [])
    best_score = (-1, False)
    for number, line in enumerate(lines[:_HEADER_LINES], start=1):
        for separator in _SEPARATORS:
            if not re.search(separator.replace("|", r"\|"), line) and separator != ",":
                continue
            fields = _fields(line.removeprefix("# "), separator)
            score = (len(wanted.match(fields)), len(fields) > 1 and separator != r"\s+")
            if score > best_score:
                best, best_score = (number, separator, fields), score
        if best_score[0] == len(wanted.names) and best_score[1]:
            break
    return best


def _choose(name: str, wanted: Wanted, headings: Sequence[str]) -> dict[str, int]:
    matches = wanted.match(headings)
    for signal, columns in matches.items():
        if len(columns) > 1:
            first, second = columns[:2]
            raise Error(
                f"{name}: columns {first + 1} ({headings[first]!r}) and {second + 1} "
                f"({headings[second]!r}) could both be {signal!r}. Choose one by its position "
                f"from 0, as in columns={{{signal!r}: {first}}}."
            )
    return {signal: columns[0] for signal, columns in matches.items()}


def _parse(name: str, lines: list[str], start: int, separator: str, width: int, last: int) -> pd.DataFrame:
    """Parse what follows line `start` into `width` columns, of which `last` is the last needed."""
    skipped = re.compile(r"\s*(#( |#|$)|```|$)")
    numbers = np.array([i + 1 for i in range(start, len(lines)) if not skipped.match(lines[i])], dtype=int)
    spare = width + 1
    # A made-up first row sets the width. Its spare column takes a separator at the end of a line.
    ruler = (" " if separator == r"\s+" else separator).join("-" * spare)
    try:
        text = "\n".join([ruler, *(lines[i - 1] for i in numbers.tolist())])
        frame = _read_csv(text, separator, skip_blank_lines=False).iloc[1:]
    except pd.errors.ParserError as error:
        found = re.search(r"in line (\d+), saw (\d+)", str(error))
        if found:
            raise _ragged(name, numbers[int(found[1]) - 2], int(found[2]), width) from error
        unclosed = next((i for i in numbers if lines[i - 1].count('"') % 2), start + 1)
        raise Error(f"{name}, line {unclosed} or later: {error}. Check the quotation marks.") from error
    # A quoted cell may span lines.
    spans = np.ones(len(frame), dtype=int)
    if len(frame) < len(numbers):
        spans += sum(frame[column].fillna("").str.count("\n").to_numpy(dtype=int) for column in frame)
    frame.index = pd.Index(numbers[np.cumsum(spans) - spans])
    wide = frame[width].dropna().str.strip() != ""
    if wide.any():
        raise _ragged(name, wide.idxmax(), spare, width)
    if len(frame) and pd.isna(frame[width - 1].iloc[-1]) and frame[width - 1].notna().sum() > len(frame) / 2:
        frame = frame.iloc[:-1]  # The logger stopped in the middle of a line.
    short = frame[last].isna()
    if short.any():
        line = short.idxmax()
        raise _ragged(name, line, int(frame.loc[line].notna().sum()), width)
    return frame


def _ragged(name: str, line: Any, fields: int, width: int) -> Error:
    hint = " If numbers have decimal commas, separate fields with semicolons." if fields > width else ""
    return Error(
        f"{name}, line {line}: {fields} fields for {width} columns, so it is unclear which value "
        f"belongs to column {min(fields + 1, width)}. Mend or remove the line.{hint}"
    )
