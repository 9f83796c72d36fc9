"""Names that a package imports on first use, so that loading a saved controller does not pay for the solvers.

The package lists them once, as the imports that type checkers and import-linter read:

    if TYPE_CHECKING:
        from gpcontrol.plant import Plant
    else:
        __getattr__ = lazy.exports(__name__)
"""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which carries out one of the `from ... import ...` statements in its source."""
    source = ast.parse(inspect.getsource(sys.modules[package]))
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:  # It is a subpackage, and asking the package for it would lead back here.
            return import_module(f"{package}.{name}")
        return getattr(import_module(homes[name]), name)

    return find
