"""Writing files so that no reader, crash or second writer ever sees half of one, and the format of saved objects."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from gpcontrol.errors import Error

PathLike = str | os.PathLike[str]

MAX_DOCUMENT_BYTES = 256 * 2**20
_MAGIC = '{"format": "gpcontrol"'


def cache_folder() -> Path:
    """Where compiled code and stored solves live: `GPCONTROL_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("GPCONTROL_CACHE") or platformdirs.user_cache_dir("gpcontrol"))


def digest(*parts: Any) -> str:
    """The SHA-256 of anything made of numbers, text, lists, dicts and NumPy arrays."""
    text = json.dumps(parts, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()


def write_file(path: PathLike, content: str | bytes) -> None:
    """Replace one file in one step."""
    _replace({Path(path): content})


def publish(
    folder: PathLike, files: Mapping[str, str | bytes], *, check: Callable[[Path], None] | None = None
) -> list[Path]:
    """Write files that belong together, while no other run writes to `folder`. Other files there are left alone.

    `check(folder)` runs first, under the same lock, and may raise to leave the folder as it is.
    """
    from filelock import FileLock

    folder = Path(folder)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".gpcontrol.lock"):
            if check is not None:
                check(folder)
            _replace({folder / name: content for name, content in files.items()})
    return [folder / name for name in files]


def _replace(files: Mapping[Path, str | bytes]) -> None:
    """Every file is on disk before the first is renamed, so a full disk changes nothing."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            with _writing(path):
                if path.is_dir():
                    raise Error(f"Cannot write {path}: it is a folder.")
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_name(f".{uuid.uuid4().hex}.draft")
                with draft.open("xb") as stream:
                    drafts[path] = draft
                    stream.write(content.encode() if isinstance(content, str) else content)
                    stream.flush()
                    os.fsync(stream.fileno())
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error


def document_text(kind: str, version: int, content: Mapping[str, Any]) -> str:
    """A saved object: JSON that names its kind and format version, with a checksum of the content."""
    content = json.loads(json.dumps(content, allow_nan=False, default=lambda array: array.tolist()))
    head = {"format": "gpcontrol", "kind": kind, "version": version, "sha256": digest(content)}
    return json.dumps(head | {"content": content}) + "\n"


def write_document(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Save `content` (finite numbers, text, lists, dicts, arrays) in one step."""
    write_file(path, document_text(kind, version, content))


def document_kind(path: PathLike) -> str:
    """What a saved file holds."""
    return str(_parse(Path(path)).get("kind"))


def read_document(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """The content of a file of this kind. `version` is the newest format that the caller reads."""
    document = _parse(Path(path))
    if document.get("kind") != kind:
        raise Error(f"{path} holds a {document.get('kind')}, not a {kind}.")
    found = document.get("version")
    if isinstance(found, int) and found > version:
        raise Error(f"{path} has the newer format {found}; this release reads up to {version}. Upgrade gpcontrol.")
    content = document.get("content")
    if found != version or not isinstance(content, dict) or digest(content) != document.get("sha256"):
        raise Error(f"{path} was altered after it was saved: its checksum does not match. Restore the original.")
    return content


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise Error(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MB for a saved file.")
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if not _MAGIC.encode().startswith(data[: len(_MAGIC)]):
            raise Error(f"{path} is not a file that gpcontrol saved.") from error
        fault = "was altered" if data.count(b"{") == data.count(b"}") > 0 else "is cut short"
        raise Error(f"{path} {fault} and cannot be read. Restore the original.") from error
    if not isinstance(document, dict) or document.get("format") != "gpcontrol":
        raise Error(f"{path} is not a file that gpcontrol saved.")
    return document
