"""What a run keeps on disk: the teacher's answers and trained weights, to save time, and the attempts made."""

import hashlib
import io
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.teachers import Outcome

Row = tuple[int, bytes, str]
"""An outcome, the bytes of the input or of the whole plan, and the reason for a failure."""

Arrays = dict[str, Array]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS solves (argument BLOB PRIMARY KEY, outcome INTEGER, input BLOB, reason TEXT);
CREATE TABLE IF NOT EXISTS weights (training TEXT PRIMARY KEY, weights BLOB);
"""
_LEDGER_SCHEMA = """
CREATE TABLE IF NOT EXISTS attempts (run TEXT, number INTEGER, test TEXT, failures INTEGER, UNIQUE (run, test));
"""
_BATCH = 500


class _Database:
    """An SQLite file that several runs may share. Without a path it lives in memory."""

    def __init__(self, path: Path | None, schema: str) -> None:
        self._path = path
        with self._guard():
            if path is None:
                self._open(":memory:", schema)
                return
            from filelock import FileLock

            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for another process while it changes the journal mode.
            with FileLock(path.parent / "open.lock"):
                self._open(path, schema)

    def _open(self, path: Path | str, schema: str) -> None:
        self._database = sqlite3.connect(path, timeout=120)
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + schema)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise Error(
                f"Cannot write to {self._path}: {error}. What was stored so far is kept: free some space, or "
                "point GPCONTROL_CACHE at a writable folder, and run the same command again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise Error(f"{self._path} is damaged ({error}). Delete that file.") from error


class Store(_Database):
    """One problem's solves. A failed one is remembered for this call alone, since its cause may pass."""

    def __init__(self, path: Path | None) -> None:
        self._lease = None if path is None else storage.use_cached(path)
        super().__init__(path, _SCHEMA)
        self._failed: dict[bytes, Row] = {}

    def close(self) -> None:
        super().close()
        if self._lease is not None:
            self._lease.release()

    def find(self, arguments: Sequence[bytes]) -> dict[bytes, Row]:
        found: dict[bytes, Row] = {}
        with self._guard():
            for start in range(0, len(arguments), _BATCH):
                batch = arguments[start : start + _BATCH]
                query = f"SELECT * FROM solves WHERE argument IN ({', '.join('?' * len(batch))})"
                found.update((row[0], row[1:]) for row in self._database.execute(query, batch))
        return found | {argument: self._failed[argument] for argument in arguments if argument in self._failed}

    def add(self, rows: dict[bytes, Row]) -> None:
        self._failed |= {argument: row for argument, row in rows.items() if row[0] == Outcome.FAILED}
        with self._guard(), self._database:
            values = [(argument, *row) for argument, row in rows.items() if row[0] != Outcome.FAILED]
            self._database.executemany("INSERT OR IGNORE INTO solves VALUES (?, ?, ?, ?)", values)

    def trained(self, settings: object, data: Sequence[Array], train: Callable[[], Arrays]) -> Arrays:
        """The result of `train`, which is called only if none is stored. It depends on `settings` and `data` alone."""
        digest = hashlib.sha256(repr(settings).encode())
        for array in data:
            digest.update(array.tobytes())
        key = digest.hexdigest()
        with self._guard():
            row = self._database.execute("SELECT weights FROM weights WHERE training = ?", (key,)).fetchone()
        if row is None:
            np.savez(packed := io.BytesIO(), allow_pickle=False, **train())
            row = (packed.getvalue(),)
            with self._guard(), self._database:
                self._database.execute("INSERT OR IGNORE INTO weights VALUES (?, ?)", (key, *row))
        return dict(np.load(io.BytesIO(row[0])))


class Ledger(_Database):
    """The attempts of one `run`, over all the calls that make it up. Each has its own share of the confidence."""

    def __init__(self, path: Path | None, run: str) -> None:
        super().__init__(path, _LEDGER_SCHEMA)
        self._run = run

    def number(self, test: str) -> int:
        """The attempt, from 1, that this test is: the one that it was before, or else the next."""
        with self._guard(), self._database:
            claim = "INSERT OR IGNORE INTO attempts SELECT :run, count(*) + 1, :test, 0 FROM attempts WHERE run = :run"
            self._database.execute(claim, {"run": self._run, "test": test})
            query = "SELECT number FROM attempts WHERE run = ? AND test = ?"
            return int(self._database.execute(query, (self._run, test)).fetchone()[0])

    def record(self, number: int, failures: int) -> int:
        """Note an attempt's failures, and return the most that it has ever had."""
        with self._guard(), self._database:
            which, values = "WHERE run = ? AND number = ?", (self._run, number)
            self._database.execute(f"UPDATE attempts SET failures = max(failures, ?) {which}", (failures, *values))
            return int(self._database.execute(f"SELECT failures FROM attempts {which}", values).fetchone()[0])

    def retire(self, number: int) -> None:
        """Keep an attempt spent, and let no test repeat it."""
        with self._guard(), self._database:
            self._database.execute("UPDATE attempts SET test = NULL WHERE run = ? AND number = ?", (self._run, number))
