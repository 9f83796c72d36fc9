"""Compiling C into cached shared libraries, and loading them."""

import functools
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpcontrol import storage
from gpcontrol.errors import Error

_FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-ffp-contract=off", "-shared", "-fPIC", "-g0")


class Library(NamedTuple):
    """A loaded library: `lib` has the declared functions, and `ffi` makes their arguments."""

    ffi: Any
    lib: Any

    def pointer(self, array: Any) -> Any:
        """A C pointer to a contiguous NumPy array, which the caller keeps alive."""
        kinds = {"float64": "double[]", "float32": "float[]", "int32": "int[]", "int64": "int64_t[]"}
        return self.ffi.from_buffer(kinds[array.dtype.name], array)


def compiler() -> list[str]:
    """The command that compiles C: `CC` if it is set, else the compiler in the ziglang wheel."""
    if os.environ.get("CC"):
        return shlex.split(os.environ["CC"], posix=os.name == "posix")
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise Error("No C compiler: install the ziglang package, or set CC.")
    return [str(Path(spec.origin).with_name("zig")), "cc"]


def shared_library(source: str, *, libm: bool = False, flags: Sequence[str] = ()) -> Path:
    """The path of `source` compiled for this processor. `flags` come last, so they override the defaults.

    Without `libm` the code may call no library, which spares zig building its own C library.
    """
    bare = not libm and sys.platform == "linux" and not os.environ.get("CC")
    command = [*compiler(), *_FLAGS, *flags]
    linking = ["-nostdlib" if bare else "-lm"]
    key = storage.digest(source, command, linking, _processor())
    path = storage.cache_folder() / "native" / f"{key[:32]}{'.dll' if os.name == 'nt' else '.so'}"
    if not path.exists():
        storage.write_file(path, _compile(source, command, linking, path.name))
    return path


def load(source: str, declarations: str, *, libm: bool = False, flags: Sequence[str] = ()) -> Library:
    """Compile `source` unless it is cached, and load the functions in `declarations`. Calls release the GIL."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(declarations)
    path = shared_library(source, libm=libm, flags=flags)
    try:
        return Library(ffi, ffi.dlopen(str(path)))
    except OSError as error:
        raise Error(f"Cannot load the compiled code: {error}. Delete {path}, or set GPCONTROL_CACHE.") from error


def _compile(source: str, command: list[str], linking: list[str], name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gpcontrol-") as folder:
        code, library = Path(folder, "code.c"), Path(folder, name)
        storage.write_file(code, source)
        try:
            done = subprocess.run(
                [*command, str(code), "-o", str(library), *linking], capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise Error(f"Cannot run the C compiler {command[0]!r}: {error.strerror}. Correct or unset CC.") from error
        if done.returncode != 0 or not library.exists():
            raise Error(f"The C compiler {command[0]!r} failed:\n{done.stderr[-2000:]}")
        return library.read_bytes()


@functools.cache
def _processor() -> list[str]:
    """What `-march=native` depends on, since machines of a cluster may share one cache."""
    from numpy._core._multiarray_umath import __cpu_features__

    return [sys.platform, platform.machine(), *sorted(name for name, found in __cpu_features__.items() if found)]
