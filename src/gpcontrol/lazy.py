"""Names that a package imports on first use, so that loading a saved controller does not pay for the solvers."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(package: str, homes: Mapping[str, tuple[str, ...]]) -> Callable[[str], Any]:
    """A module's `__getattr__`, from the names that each submodule holds. One with no names is itself exported."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                return getattr(import_module(f"{package}.{home}"), name)
            if name == home:
                return import_module(f"{package}.{home}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
