"""Solves and spent confidence, kept on disk so that a run that was stopped loses neither."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpcontrol.errors import Error

Row = tuple[int, bytes, str]
"""An outcome, the bytes of the input, and the reason for a failure."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS solves (argument BLOB PRIMARY KEY, outcome INTEGER, input BLOB, reason TEXT);
CREATE TABLE IF NOT EXISTS attempts (run TEXT, controller TEXT, UNIQUE (run, controller));
"""
_BATCH = 500


class Store:
    """One problem's database, which several runs may share. Without a path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self._guard():
            if path is None:
                self._open(":memory:")
                return
            from filelock import FileLock

            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for another process while it changes the journal mode.
            with FileLock(path.parent / "open.lock"):
                self._open(path)

    def _open(self, path: Path | str) -> None:
        self._database = sqlite3.connect(path, timeout=120)
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def find(self, arguments: Sequence[bytes]) -> dict[bytes, Row]:
        found: dict[bytes, Row] = {}
        with self._guard():
            for start in range(0, len(arguments), _BATCH):
                batch = arguments[start : start + _BATCH]
                query = f"SELECT * FROM solves WHERE argument IN ({', '.join('?' * len(batch))})"
                found.update((row[0], row[1:]) for row in self._database.execute(query, batch))
        return found

    def add(self, rows: dict[bytes, Row]) -> None:
        with self._guard(), self._database:
            values = [(argument, *row) for argument, row in rows.items()]
            self._database.executemany("INSERT OR IGNORE INTO solves VALUES (?, ?, ?, ?)", values)

    def attempt(self, run: str, controller: str) -> int:
        """This controller's place, from 1, among all that this run has ever put to the test."""
        with self._guard(), self._database:
            self._database.execute("INSERT OR IGNORE INTO attempts VALUES (?, ?)", (run, controller))
            rows = self._database.execute("SELECT controller FROM attempts WHERE run = ? ORDER BY rowid", (run,))
            return rows.fetchall().index((controller,)) + 1

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise Error(
                f"Cannot store solves in {self._path}: {error}. Those stored so far are kept: free some space, or "
                "point GPCONTROL_CACHE at a writable folder, and run the same command again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise Error(f"The stored solves in {self._path} are damaged ({error}). Delete that file.") from error
