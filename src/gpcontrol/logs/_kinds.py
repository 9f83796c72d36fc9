"""Telling what kind of file a log is, and saying so where it is neither text nor a workbook."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import charset_normalizer

from gpcontrol.errors import Error
from gpcontrol.logs._columns import Wanted
from gpcontrol.logs._table import Table, check_size
from gpcontrol.logs._text import from_text

# Digits are no prose to judge an encoding by. With next to no sample, the first one that decodes is taken.
_DECODING: dict[str, Any] = {"cp_isolation": ["utf8", "utf16", "cp1252"], "steps": 1, "chunk_size": 1, "threshold": 99}
_OTHER_KINDS = {  # How each begins, what it is called, and what reads it.
    rb"\xd0\xcf\x11\xe0": ("an old Excel workbook", "pandas.read_excel"),
    rb"PK\x03\x04.{20,80}opendocument": ("an OpenDocument spreadsheet", "pandas.read_excel"),
    rb"PK\x03\x04|\x1f\x8b|BZh\d|\xfd7zXZ": ("a compressed archive", "pandas.read_csv or numpy.load"),
    rb"PAR1": ("a Parquet file", "pandas.read_parquet"),
    rb"ARROW1": ("a Feather file", "pandas.read_feather"),
    rb"\x89HDF": ("an HDF5 file", "pandas.read_hdf or h5py"),
    rb"MATLAB \d\.\d MAT": ("a MATLAB file", "scipy.io.loadmat"),
    rb"\x93NUMPY": ("a NumPy array", "numpy.load"),
    rb"SQLite format": ("an SQLite database", "pandas.read_sql"),
    rb'\s*(\[\s*)?\{\s*"': ("JSON", "pandas.read_json"),
    rb"\s*<(\?xml|!DOCTYPE|html)": ("XML or HTML", "pandas.read_xml or pandas.read_html"),
    rb"(?>.*?[\x01-\x08\x0e-\x19]){10}": ("a binary file", "a library for its format"),
}


def from_file(path: Path, name: str, wanted: Wanted, headings: Sequence[str] | None, encoding: str | None) -> Table:
    """Read a workbook or a delimited text file. `headings` names the columns of one that has no header."""
    try:
        check_size(name, size=path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if content.startswith(b"PK") and (b"xl/workbook.xml" in content or path.suffix.lower() in (".xlsx", ".xlsm")):
        from gpcontrol.logs._workbook import from_workbook  # This imports openpyxl.

        return from_workbook(content, name, wanted, headings)
    try:
        return from_text(_decoded(content, path, encoding), name, wanted, headings)
    except Error:
        # Only now, as a logger's text may well have a few control characters, or a line of JSON on top.
        if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            _refuse_other_kinds(content[:4096], name)
        raise


def _decoded(content: bytes, path: Path, encoding: str | None) -> str:
    try:
        text = content.decode(encoding) if encoding else charset_normalizer.from_bytes(content, **_DECODING).best()
    except (LookupError, UnicodeError) as error:
        raise Error(f"Cannot read {path} with encoding={encoding!r}: {error}. Correct it or leave it out.") from error
    if text is None:
        raise Error(f"{path} is not UTF-8, UTF-16 or cp1252 text. Give its encoding=, or save it as CSV or .xlsx.")
    return str(text)


def _refuse_other_kinds(beginning: bytes, name: str) -> None:
    for pattern, (kind, reader) in _OTHER_KINDS.items():
        if re.match(pattern, beginning, re.DOTALL):
            raise Error(
                f"{name} is {kind}, and read_log reads delimited text and .xlsx workbooks. Load it with {reader} and "
                "pass the table, or export it as CSV."
            ) from None
