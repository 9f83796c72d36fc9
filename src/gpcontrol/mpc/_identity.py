"""A digest of a Python function that changes with its code and with anything that it refers to."""

import dis
import hashlib
import importlib.util
import io
import pickle
import site
import sys
import sysconfig
import types
import uuid
from typing import Any

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def identity(function: Any) -> str:
    """Equal digests mean equal code and data. What cannot be looked into gets a digest that never repeats."""
    stream = io.BytesIO()
    try:
        _Describer(stream).dump(function)
    except Exception:
        return uuid.uuid4().hex
    return hashlib.sha256(stream.getvalue()).hexdigest()


def _installed(module: str | None) -> bool:
    """Whether a module is a library's, so that its name and version describe it. The user's own are read in full."""
    top = (module or "").partition(".")[0]
    if top == "gpcontrol" or top in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return top != "__main__" and file is not None and file.startswith(_INSTALLED)


class _Describer(pickle.Pickler):
    """Writes a pickle that is hashed and never loaded, with functions, classes and modules by their content."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            constants = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in value.co_consts]
            content: Any = (value.co_code, constants, value.co_names, value.co_varnames, value.co_exceptiontable)
        elif isinstance(value, types.ModuleType) and _installed(value.__name__):
            content = (value.__name__, str(getattr(value, "__version__", "")))
        elif isinstance(value, types.ModuleType) or (isinstance(value, type) and not _installed(value.__module__)):
            members = {name: v for name, v in vars(value).items() if callable(v) or not name.startswith(("__", "_abc"))}
            content = (members, getattr(value, "__bases__", ()))
        elif isinstance(value, types.FunctionType) and not _importable(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            content = (value.__code__, value.__defaults__, value.__kwdefaults__, cells, _references(value))
        elif isinstance(value, staticmethod | classmethod):
            content = value.__func__
        elif isinstance(value, property):
            content = value.fget
        elif isinstance(getattr(value, "__wrapped__", None), types.FunctionType) and not _importable(value):
            content = value.__wrapped__
        else:
            return NotImplemented
        # As the state, the content is written after the object is noted, so cycles end.
        return dict, (), (content,)


def _importable(function: Any) -> bool:
    module = function.__module__
    return _installed(module) and "<" not in function.__qualname__


def _references(function: types.FunctionType) -> list[Any]:
    """The globals that a function reads, and the modules that it imports as it runs."""
    found: list[Any] = []
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                found.append(function.__globals__[name])
            elif instruction.opname == "IMPORT_NAME" and name and importlib.util.find_spec(name.partition(".")[0]):
                found.append(importlib.import_module(name))
    return found
