"""The cache of compiled code and stored solves, and its size limit.

An entry is the files and folders in one sub-folder whose names begin with the same key of 32 hexadecimal digits.
Nothing else is counted or deleted. A run that needs an entry holds a lease: a locked file of its own, which the system
unlocks when the run ends, however it ends.
"""

from __future__ import annotations

import itertools
import os
import shutil
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from gpcontrol.errors import Error
from gpcontrol.storage._atomic import writing

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Room for the solves of some fifty long distillations.
MAX_CACHE_BYTES = 10**9
# A library is loaded just after it is looked up, with no lease. This covers the time between.
_GRACE_SECONDS = 60
_KEY_LENGTH = 32


def cache_folder() -> Path:
    """Where compiled code and stored solves live: `GPCONTROL_CACHE`, or the platform's cache folder."""
    chosen = os.environ.get("GPCONTROL_CACHE") or platformdirs.user_cache_dir("gpcontrol")
    try:
        return Path(chosen).expanduser()
    except RuntimeError as error:
        raise Error(f"The cache {chosen} lies in a home folder that is not known. Set GPCONTROL_CACHE.") from error


def use_cached(path: Path) -> BaseFileLock:
    """Keep the entry of `path` until `release()` is called on the result, and prune the others to the limit."""
    from filelock import FileLock, Timeout

    root = path.parent.parent
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"Cannot make the cache {root}: {error.strerror}. Set GPCONTROL_CACHE to a folder that you may write in."
        ) from error
    with writing(path), FileLock(root / "prune.lock"):
        for number in itertools.count():
            lease = FileLock(path.with_suffix(f".{number}.lease"), timeout=0, thread_local=False)
            with suppress(Timeout):
                lease.acquire()
                break
        with suppress(FileNotFoundError):
            os.utime(path)
        _prune(root)
    return lease


def _prune(root: Path) -> None:
    """Delete entries, least recently used first, until the rest fit."""
    from filelock import FileLock

    entries: dict[Path, dict[Path, os.stat_result]] = defaultdict(dict)
    for folder in ("native", "solves"):
        for path in (root / folder).glob("[0-9a-f]" * _KEY_LENGTH + ".*"):
            with suppress(FileNotFoundError):
                entries[path.with_name(path.name[:_KEY_LENGTH])][path] = path.stat()
    sizes = {key: sum(map(_size, files)) for key, files in entries.items()}
    used = {key: max(status.st_mtime for status in files.values()) for key, files in entries.items()}
    excess = sum(sizes.values()) - MAX_CACHE_BYTES
    for key in sorted(entries, key=used.__getitem__):
        if excess <= 0 or time.time() - used[key] < _GRACE_SECONDS:
            return
        # A lease that is held raises an OSError. So does, on Windows, deleting a library that is loaded.
        with suppress(OSError):
            with ExitStack() as leases:
                for path in entries[key]:
                    if path.suffix == ".lease":
                        leases.enter_context(FileLock(path, timeout=0))
            for path in sorted(entries[key], key=_size, reverse=True):
                if path.is_dir():
                    # Moved first, so that nobody finds half of it. What a killed run leaves is an entry of its own.
                    shutil.rmtree(path.rename(path.with_name(f"{uuid.uuid4().hex}.old")))
                else:
                    path.unlink(missing_ok=True)
            excess -= sizes[key]


def _size(path: Path) -> int:
    """The bytes of a file, or of all files in a folder. Others may be deleting some."""
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
