"""Turning cells into numbers, without guessing what a point or a comma means."""

from unicodedata import normalize

import numpy as np
import pandas as pd

from gpcontrol.errors import Error
from gpcontrol.logs._table import MISSING, SWITCH, Table

_SWAP_MARKS = str.maketrans(",.", ".,")
_MARKED = r"^[-+−]?\d*(?:[.,' ]\d{3})*([.,])\d+(?:e[+-]?\d+)?$"  # A number, and its last mark.
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"  # Thousands, given the marks between them.


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells that hold something, as lower-case text."""
    text = pd.Series([normalize("NFKC", str(cell)).strip().lower() for cell in column.tolist()], column.index, object)
    return text[~text.isin(MISSING)]


def decimal_mark(table: Table) -> str:
    """Return the table's decimal mark, or refuse where `1,234` could be read in two ways."""
    texts = table.cells.select_dtypes(exclude=["number", "bool"])
    if table.separator != ";" and "," not in "".join(map(str, texts.to_numpy().ravel().tolist())):
        return "."
    text = as_text(texts.stack().drop_duplicates())
    marks = text.str.extract(_MARKED, expand=False).dropna()
    sure = marks[~text[marks.index].str.fullmatch(_GROUPED.format(".") + "|" + _GROUPED.format(","))].drop_duplicates()
    if len(sure) == 2:
        first, second = (f"{table.place(*cell)} holds {text[cell]!r}" for cell in sure.index)
        raise Error(f"{first}, but {second}. Use one decimal mark throughout.")
    unsure = marks[~marks.isin(sure)]
    if len(unsure) and ("," in set(marks) or table.separator == ";"):
        cell = f"{table.place(*unsure.index[0])} holds {text[unsure.index[0]]!r}"
        raise Error(f"{cell}, where the mark may separate decimals or thousands. Give decimal='.' or decimal=','.")
    return "".join(sure) or "."


def numbers(table: Table, signal: str, decimal: str) -> pd.Series:
    """Return a column as floats, with NaN for the empty cells."""
    column = table.cells[signal]
    if decimal == "," and column.dtype.kind not in "biuf":
        column = column.map(lambda cell: cell.translate(_SWAP_MARKS) if isinstance(cell, str) else cell)
    try:
        values = column.astype(float)
    except (ValueError, TypeError):  # Only the cells that are no plain numbers take the slow way.
        plain = pd.to_numeric(column.astype(object), errors="coerce").notna()
        text = as_text(column[~plain]).str.replace("\N{MINUS SIGN}", "-").replace(SWITCH)
        grouped = text.str.fullmatch(_GROUPED.format(", '’") + r"(?:\.\d*)?")
        text = text.mask(grouped, text[grouped].str.replace("[, '’]", "", regex=True))
        table.refuse(signal, pd.to_numeric(text, errors="coerce").isna(), "is not a number. Correct or empty the cell")
        values = pd.concat([column[plain].astype(float), text.astype(float)]).reindex(column.index)
    table.refuse(signal, np.isinf(values), "is not finite. Correct or empty the cell")
    return values
