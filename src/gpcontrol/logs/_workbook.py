"""Reading a workbook. A sheet is as large as its furthest cell says, so it is never held whole."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import openpyxl
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._columns import Wanted
from gpcontrol.logs._headings import readings_of, tidy
from gpcontrol.logs._table import HEADER_LINES, Table, check_size, choose_columns, select

_LAST_ROW = 2**20  # Excel's own limit.
_FIRST_COLUMNS = 20  # These are kept beside the wanted ones, as they may label a footer.


def from_workbook(content: bytes, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    """Read below the row, of any sheet, that names the most signals."""
    try:
        check_size(f"{name}, unpacked,", size=sum(p.file_size for p in zipfile.ZipFile(io.BytesIO(content)).filelist))
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            return _read(book, name, wanted, headings)
    except Error:
        raise
    except Exception as error:  # A damaged workbook can fail in the zip, XML or spreadsheet layer.
        raise Error(f"{name} is not a readable workbook ({error}). Save it again, as .xlsx or CSV.") from error


def _read(book: Any, name: str, wanted: Wanted, headings: Sequence[str] | None) -> Table:
    best = {sheet.title: _best_headings(sheet, wanted, headings) for sheet in book.worksheets}
    if len(runs := [title for title, (_, found) in best.items() if {*wanted.required} <= {*wanted.match(found)}]) > 1:
        raise Error(f"{name} has a log on each of the sheets {sorted(runs)}. Pass one, read by pandas.read_excel.")
    title = max(best, key=lambda title: len(wanted.match(best[title][1])))
    sheet, (start, headings) = book[title], best[title]
    columns = choose_columns(name, headings, wanted, _top(sheet))
    kept = sorted({*range(min(len(headings), _FIRST_COLUMNS)), *columns.values()})
    rows = dict(_rows(sheet, start, kept))
    frame = pd.DataFrame(list(rows.values()), list(rows), kept, dtype=object)
    return select(name, frame, [headings[i] for i in kept], {signal: kept.index(i) for signal, i in columns.items()})


def _top(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Each row is then as long as its own cells.
    return [list(map(tidy, row)) for row in sheet.iter_rows(max_row=HEADER_LINES, values_only=True)]


def _best_headings(sheet: Any, wanted: Wanted, given: Sequence[str] | None) -> tuple[int, list[str]]:
    """The number of the sheet's row of headings, and those headings. `given` ones must be as many as its columns."""
    top = _top(sheet)
    width = max((i + 1 for row in top for i, cell in enumerate(row) if cell), default=0)
    if given:
        return 0, list(given) if len(given) == width else []
    rows = [[], *((row + [""] * width)[:width] for row in top), []]
    found = ((i + 1, headings) for i in range(len(top)) for headings in readings_of(*rows[i : i + 3]))
    return max(found, key=lambda candidate: len(wanted.match(candidate[1])), default=(0, []))


def _rows(sheet: Any, start: int, kept: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
    """The number and the `kept` cells of each row after `start`. One empty row stands for a stretch of them."""
    empty = False
    rows = sheet.iter_rows(min_row=start + 1, max_row=_LAST_ROW, values_only=True)
    for number, row in enumerate(rows, start + 1):
        if row or not empty:
            cells = ["" if i >= len(row) or row[i] is None else row[i] for i in kept]
            was_empty, empty = empty, cells.count("") == len(cells)
            if not (empty and was_empty):
                yield number, cells
