"""The format of saved objects: JSON that names its kind and format version, with a checksum of its content."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpcontrol.errors import Error
from gpcontrol.storage._atomic import PathLike

MAX_DOCUMENT_BYTES = 256 * 2**20
_MAGIC = '{"format": "gpcontrol"'


def digest(*parts: Any) -> str:
    """The SHA-256 of anything made of numbers, text, lists, dicts and NumPy arrays."""
    text = json.dumps(parts, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()


def document_text(kind: str, version: int, content: Mapping[str, Any]) -> str:
    """The text of a saved object."""
    content = json.loads(json.dumps(content, allow_nan=False, default=lambda array: array.tolist()))
    head = {"format": "gpcontrol", "kind": kind, "version": version, "sha256": digest(content)}
    return json.dumps(head | {"content": content}) + "\n"


def document_kind(path: PathLike) -> str:
    """What a saved file holds."""
    return str(parse(Path(path)).get("kind"))


@contextmanager
def reading(path: PathLike, kind: str, newest: int) -> Iterator[tuple[dict[str, Any], int]]:
    """The content of a file of this kind, and its format version, from 1 to `newest`.

    Build and check the object inside the block. A checksum can be recomputed after an edit, so whatever goes wrong
    there is refused as a fault of the file.
    """
    document = parse(Path(path))
    if document.get("kind") != kind:
        raise Error(f"{path} holds a {document.get('kind')}, not a {kind}.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise Error(f"{path} gives its format version as {version!r}, which no release writes. Restore the original.")
    if version > newest:
        raise Error(f"{path} has the newer format {version}; this release reads up to {newest}. Upgrade gpcontrol.")
    try:
        json.dumps(document, allow_nan=False)
        yield document["content"], version
    except (ImportError, OSError):
        raise
    except Exception as error:
        raise Error(f"{path} was altered: it is not a complete {kind} ({error!r}). Restore the original.") from error


def parse(path: Path) -> dict[str, Any]:
    """A saved file whose content matches its checksum."""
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
    content = document.get("content")
    if not isinstance(content, dict) or digest(content) != document.get("sha256"):
        raise Error(f"{path} was altered after it was saved: its checksum does not match. Restore the original.")
    return document
