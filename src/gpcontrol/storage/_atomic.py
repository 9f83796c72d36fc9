"""Writing files so that no reader ever sees half of one, and a set of them is replaced whole or not at all."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpcontrol.errors import Error

PathLike = str | os.PathLike[str]


def write_files(files: Mapping[Path, bytes | None]) -> None:
    """Replace these files in order, and delete those that are None.

    This asks nothing about what is there: results go through `publish`.
    Every file is on disk before the first is renamed, so a full disk changes nothing. If one cannot be renamed, as on
    Windows when another program has it open, those before it are put back.
    """
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.draft") for path in files}
    with ExitStack() as cleanup, ExitStack() as undo:
        for path, data in files.items():
            if data is None:
                continue
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                cleanup.callback(drafts[path].unlink, missing_ok=True)
                with drafts[path].open("xb") as stream:
                    stream.write(data)
                    stream.flush()
                    os.fsync(stream.fileno())
        for path, draft in drafts.items():
            with writing(path):
                earlier = path.read_bytes() if path.exists() else None
                if files[path] is None:
                    path.unlink(missing_ok=True)
                else:
                    draft.replace(path)
            undo.callback(_put_back, path, earlier)
        undo.pop_all()


def _put_back(path: Path, earlier: bytes | None) -> None:
    with writing(path):
        if earlier is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(earlier)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into the user's error."""
    try:
        yield
    except OSError as error:
        remedy = " Close any program that has it open, or write elsewhere." if type(error) is PermissionError else ""
        raise Error(f"Cannot write {path}: {error.strerror or error}.{remedy}") from error
