"""Loading a problem: an example's name or a Python file."""

import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpcontrol import examples
from gpcontrol.errors import Error
from gpcontrol.origin import is_users_module


@dataclass(frozen=True)
class ProblemFile:
    """What a problem file defined. `name` is the example's or the file's, and an example has no `path`."""

    name: str
    names: Mapping[str, Any]
    path: Path | None = None

    def seen_from(self, folder: Path) -> str:
        """What tells this problem from others of its name, and stays the same when a project is moved or cloned."""
        if self.path is None:
            return self.name
        same_drive = self.path.drive == folder.resolve().drive
        return Path(os.path.relpath(self.path, folder.resolve()) if same_drive else self.path).as_posix()

    def require(self, *names: str) -> list[Any]:
        missing = [name for name in names if name not in self.names]
        if missing:
            raise Error(f"The problem {self.name!r} must define {', '.join(missing)}. See `gpcontrol examples`.")
        return [self.names[name] for name in names]

    def options(self, function: Callable[..., Any], *others: Callable[..., Any], **flags: Any) -> dict[str, Any]:
        """Keyword arguments for `function`: the file's `options`, overridden by the flags that are not None.

        One file can serve several commands, so options that only the `others` take are passed over.
        """
        options = self.names.get("options", {})
        if not isinstance(options, Mapping):
            raise Error(f"options in {self.name!r} must be a dict, not {options!r}.")
        own = _keywords(function)
        for name in options:
            if not any(name in _keywords(taker) for taker in (function, *others)):
                raise Error(f"options in {self.name!r} has {name!r}, but {function.__name__} takes only {own}.")
        return {k: v for k, v in options.items() if k in own} | {k: v for k, v in flags.items() if v is not None}


def _keywords(function: Callable[..., Any]) -> list[str]:
    return [name for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY]


def load_problem(name: str) -> ProblemFile:
    """Run the file. It may import modules that lie beside it."""
    known = examples.paths()
    path = known.get(name, Path(name))
    try:
        source = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {name!r} ({error.strerror}), and the examples are {', '.join(known)}.") from error
    path = path.resolve()
    if name not in known:
        sys.path.insert(0, str(path.parent))
    # As "__main__" the file's guarded script would run. Under a name that is not importable, workers get it by value.
    module = types.ModuleType("gpcontrol_problem")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    imported = set(sys.modules)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"{name}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
    finally:
        del sys.modules[module.__name__]
    if name in known:
        return ProblemFile(name, vars(module))
    _send_by_value(set(sys.modules) - imported, path)
    return ProblemFile(path.stem, vars(module), path)


def _send_by_value(modules: set[str], path: Path) -> None:
    """A cluster's workers do not have the modules that lie beside the problem file, so those travel with it."""
    import cloudpickle

    for name in modules:
        if is_users_module(sys.modules[name], beside=path):
            cloudpickle.register_pickle_by_value(sys.modules[name])
