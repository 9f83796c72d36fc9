"""Telling the user's code from a library's: an error is placed in the first, and a copy takes the first with it."""

import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

_LIBRARIES = (sysconfig.get_path("stdlib"), f"{Path(__file__).parent}{os.sep}", "<frozen")


def is_users_file(file: str) -> bool:
    """Whether it is neither Python's own, nor gpcontrol's, nor among the installed packages."""
    return not file.startswith(_LIBRARIES) and "-packages" not in file


def is_users_module(module: ModuleType, *, beside: Path | None = None) -> bool:
    """With `beside`, the user has named a file of theirs, and only the modules and packages next to it count."""
    name, file = getattr(module, "__name__", ""), getattr(module, "__file__", None)
    if beside is not None:
        return bool(file) and Path(str(file)) in (beside.parent / f"{name}.py", beside.parent / name / "__init__.py")
    return is_users_file(file) if file else name not in sys.stdlib_module_names
