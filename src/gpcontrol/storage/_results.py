"""The one rule on what a result may replace.

Each file that is written has a mark: a digest of its bytes, its owner (the result that it is part of, in words), and
whether that result passed its test. A file is replaced only if it matches its mark, has the same owner, and is not a
result that passed giving way to one that did not. The same rule says whether a file that the new result no longer has
is deleted. A result's marks are in the manifest of its folder, also for its files in subfolders. A saved object needs
no manifest, since it carries its own checksum, kind and verdict.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpcontrol.errors import Error
from gpcontrol.storage import _documents
from gpcontrol.storage._atomic import PathLike, write_files, writing

_MANIFEST, _LOCK = ".gpcontrol.json", ".gpcontrol.lock"


class WouldReplaceError(Error):
    """A result that did not pass its test was about to replace one that did."""


@dataclass(frozen=True)
class _Mark:
    name: str
    sha256: str
    owner: str
    passed: bool


def check_folder(folder: PathLike, names: Iterable[str], *, owner: str) -> None:
    """Refuse now, and write nothing, if `publish` would refuse these files even for a result that passed."""
    folder = Path(folder)
    with writing(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise Error(f"Cannot write to {folder}: {nearest} is not a folder that you may write in. Choose another.")
    for name in names:
        _check_spelling(folder, name)
        _check(folder, name, None, owner, passed=True)


def publish(
    folder: PathLike, files: Mapping[str, str | bytes], *, owner: str, passed: bool, optional: Iterable[str] = ()
) -> list[Path]:
    """Write all the files of one result or none, while no other run writes to `folder`, and return their paths.

    `optional` names the files that such a result may have. Those that the owner's last result had, and this one lacks,
    are deleted. A name may lead into a subfolder, as `src/pump.c` does.
    """
    from filelock import FileLock

    folder = Path(folder)
    contents = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            marks = [mark for mark in _marks(folder) if mark.name not in files]
            stale = {mark.name for mark in marks if mark.owner == owner}.intersection(optional)
            for name in sorted(stale):
                _check(folder, name, None, owner, passed=passed)
            marks = [mark for mark in marks if mark.name not in stale or (folder / mark.name).exists()]
            for name, data in contents.items():
                _check_spelling(folder, name)
                new = _Mark(name, _digest(data), owner, passed)
                old = _check(folder, name, new.sha256, owner, passed=passed) or new
                # The manifest goes first and knows both versions, so a run that is killed leaves no file unmarked.
                marks += [old] if old.sha256 == new.sha256 and old.owner != owner else dict.fromkeys([new, old])
            manifest = json.dumps([asdict(mark) for mark in marks], indent=1) + "\n"
            changes = {_MANIFEST: manifest.encode(), **contents, **dict.fromkeys(stale)}
            write_files({folder / name: data for name, data in changes.items()})
    return [folder / name for name in contents]


def write_document(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Save `content` (finite numbers, text, lists, dicts, arrays) in one step."""
    path, data = Path(path), _documents.document_text(kind, version, content).encode()
    _check(path.parent, path.name, _digest(data), f"a saved {kind}", passed=_passed(content))
    write_files({path: data})


def _check(folder: Path, name: str, sha256: str | None, owner: str, *, passed: bool) -> _Mark | None:
    """Raise unless the rule lets bytes with this digest take the file's place. Returns the mark of what is there."""
    path = folder / name
    with writing(path):
        if not path.exists():
            return None
        # Opened for writing, so that a file that is read-only, or open in Excel, is found before any work is done.
        with path.open("r+b") as stream:
            data = stream.read()
    found = _digest(data)
    marks = [mark for mark in _marks(folder) if mark.name == name]
    mark = next((mark for mark in marks if mark.sha256 == found), None)
    if not data or found == sha256:
        return mark
    mark = mark or _own_mark(path, found)
    remedy = "Nothing was replaced: write somewhere else, or move or delete it."
    if mark is None:
        if marks:
            raise Error(f"{path} was changed after gpcontrol wrote it. {remedy}")
        raise Error(f"{path} was not written by gpcontrol, or has no valid mark to show that it was. {remedy}")
    if mark.owner != owner:
        raise Error(f"{path} belongs to {mark.owner}, and this is {owner}. {remedy}")
    if mark.passed and not passed:
        raise WouldReplaceError(f"{path} is certified, proved or has passed its backtest, unlike this result. {remedy}")
    return mark


def _check_spelling(folder: Path, name: str) -> None:
    """Names that differ only in letter case are one file on Windows and macOS, and give C the same macros."""
    path = folder / name
    for other in path.parent.iterdir() if path.parent.is_dir() else ():
        if other.name != path.name and other.name.casefold() == path.name.casefold() and not path.exists():
            raise Error(
                f"{path} would differ from {other.name} in letter case alone, and the two would clash. Nothing was "
                "replaced: choose another name or folder."
            )


def _marks(folder: Path) -> list[_Mark]:
    """A manifest that is missing or damaged vouches for nothing."""
    try:
        return [_Mark(**mark) for mark in json.loads((folder / _MANIFEST).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _own_mark(path: Path, sha256: str) -> _Mark | None:
    try:
        document = _documents.parse(path)
    except Error:
        return None
    return _Mark(path.name, sha256, f"a saved {document.get('kind')}", _passed(document["content"]))


def _passed(content: Mapping[str, Any]) -> bool:
    """Whether a saved controller is certified, a saved model passed its backtest, or a proof holds any start."""
    match content:
        case {"certificate": {"certified": True}} | {"trust": "passed"} | {"proved": True}:
            return True
    return False


def _digest(data: bytes) -> str:
    """Line endings do not count, since Git changes them on Windows."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
