"""Compiling C into cached shared libraries, and loading them.

Loading a damaged library crashes the interpreter, so each has its checksum beside it. One that matches is never
written again, as Windows does not let a loaded library be replaced.
"""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpcontrol import storage
from gpcontrol.errors import Error

_FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-ffp-contract=off", "-shared", "-g0")
_ARRAY_TYPES = {("f", 8): "double[]", ("f", 4): "float[]", ("i", 4): "int[]", ("i", 8): "int64_t[]"}
# What zig builds for itself, such as a runtime for each target, is one entry of the cache. Its objects are not kept.
_ZIG_CACHE = f"{'0' * 32}.zig"
_VECTOR_BYTES = 64
_WINDOWS = os.name == "nt"
# Longer than an ordinary compile, and short enough that nobody takes the wait for a hang.
_QUIET_SECONDS = 10.0
_SLOW = "gpcontrol is compiling C. The first time on a machine this can take a few minutes; the result is kept."


class Library(NamedTuple):
    """A loaded library: `lib` has the declared functions, and `ffi` makes their arguments."""

    ffi: Any
    lib: Any

    def pointer(self, array: Any) -> Any:
        """A C pointer to a contiguous NumPy array, which the caller keeps alive."""
        return self.ffi.from_buffer(_ARRAY_TYPES[array.dtype.kind, array.itemsize], array)


def aligned_zeros(size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that begin on a boundary of the C's widest vectors."""
    room = np.zeros(size + _VECTOR_BYTES, dtype)
    skip = -room.ctypes.data % _VECTOR_BYTES // room.itemsize
    return room[skip : skip + size]


def compiler() -> list[str]:
    """The command that compiles C: `CC` if it is set, else the compiler in the ziglang wheel."""
    if chosen := os.environ.get("CC", "").strip():
        try:
            words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=not _WINDOWS)
        except ValueError as error:
            raise Error(f"Cannot read CC={chosen}: {error}. Correct or unset it.") from error
        return [word.replace('"', "") for word in words] if _WINDOWS else words
    return _zig()


def _zig() -> list[str]:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise Error("No C compiler: install the ziglang package, or set CC.")
    return [str(Path(spec.origin).with_name("zig")), "cc"]


def shared_library(source: str, *, libm: bool = False, flags: Sequence[str] = ()) -> Path:
    """The path of `source` compiled for this processor. `flags` come last, so they override the defaults.

    Without `libm` the code may call no library. On Linux none is linked either way, which spares zig building its own:
    the functions are those that Python has loaded.
    """
    bare = sys.platform == "linux" and not os.environ.get("CC")
    command = [*compiler(), *_FLAGS, *([] if _WINDOWS else ["-fPIC"]), *flags]
    linking = [] if _WINDOWS else ["-nostdlib" if bare else "-lm"]
    key = storage.digest(source, command, linking, _processor())
    path = storage.cache_folder() / "native" / f"{key[:32]}{'.dll' if _WINDOWS else '.so'}"
    if not _intact(path):
        from filelock import FileLock

        with ExitStack() as stack:
            stack.callback(storage.use_cached(path).release)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            if not _intact(path):  # Another worker may have compiled it while this one waited.
                library = _compile({"code.c": source}, command, linking, path.name, apart=bare and libm)
                storage.write_files({path: library, path.with_suffix(".sha256"): hashlib.sha256(library).digest()})
    with suppress(OSError):  # A cache that is read-only still serves what it has.
        os.utime(path)
    return path


@contextmanager
def compiling(source: str, declarations: str, *, libm: bool = False, flags: Sequence[str] = ()) -> Iterator[None]:
    """Compile what `load` will be asked for, while the body runs. Any error is left for that call."""
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(shared_library, _exporting(source, declarations), libm=libm, flags=flags)
        yield


def _intact(path: Path) -> bool:
    try:
        return path.with_suffix(".sha256").read_bytes() == hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return False


def load(source: str, declarations: str, *, libm: bool = False, flags: Sequence[str] = ()) -> Library:
    """Compile `source` unless it is cached, and load the functions in `declarations`. Calls release the GIL."""
    return _open(shared_library(_exporting(source, declarations), libm=libm, flags=flags), declarations)


def _exporting(source: str, declarations: str) -> str:
    if _WINDOWS:
        # MinGW exports every function. Microsoft's linker exports only those that it is told to.
        exports = " ".join(f"/EXPORT:{name}" for name in re.findall(r"(\w+)\(", declarations))
        source += f'\n#ifdef _MSC_VER\n#pragma comment(linker, "{exports}")\n#endif\n'
    return source


def _open(path: Path, declarations: str) -> Library:
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(declarations)
    try:
        return Library(ffi, ffi.dlopen(str(path)))
    except OSError as error:
        raise Error(f"Cannot load the compiled code: {error}. Delete {path}, or set GPCONTROL_CACHE.") from error


_kept_open = functools.cache(_open)


def addresses(path: Path, names: Sequence[str]) -> dict[str, Any]:
    """Pointers to these functions of a `shared_library`, for other C to call. The library stays loaded."""
    library = _kept_open(path, "".join(f"void {name}(void);" for name in names))
    return {name: getattr(library.lib, name) for name in names}


def cross_compile(files: Mapping[str, str], name: str, target: str) -> bytes:
    """A shared library for any processor of zig's `target`, from files of C that call no library."""
    flags = ["-target", target, "-O2", "-fno-math-errno", "-ffp-contract=off", "-fno-stack-protector", "-shared", "-s"]
    if "windows" in target:  # The compiler's own runtime has the routine that a large stack frame calls there.
        linking = ["-nostdlib", "-rtlib=compiler-rt"]
        return _compile(files, [*_zig(), *flags, "-DGPCONTROL_BARE_DLL"], linking, f"{name}.dll")
    flags += ["-fPIC", "-fvisibility=hidden"]
    if "macos" in target:  # Every library there must name the system's, though it calls nothing in it.
        return _compile(files, [*_zig(), *flags], [f"-Wl,-install_name,{name}.dylib"], f"{name}.dylib")
    return _compile(files, [*_zig(), *flags], ["-nostdlib"], f"{name}.so")


def cortex_m4_images(files: Mapping[str, str], groups: Sequence[Sequence[str]]) -> list[bytes]:
    """For each group of the files' functions, an ELF file for a Cortex-M4F that holds only them and what they need."""
    target = ["-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-O2", "-fno-math-errno", "-g0"]
    command, images = [*_zig(), *target, "-ffunction-sections", "-fdata-sections"], list[bytes]()
    with _written(files) as (folder, code, environment):  # Zig compiles them once, and then finds its objects there.
        for first, *others in groups:
            roots = [f"-Wl,-e,{first}", *(f"-Wl,-u,{function}" for function in others)]
            linking = [*roots, "-Wl,--gc-sections", "-nostdlib"]
            images.append(_run([*command, *code, *linking], folder / f"{len(images)}.elf", environment).read_bytes())
    return images


def _compile(
    files: Mapping[str, str], command: list[str], linking: list[str], name: str, *, apart: bool = False
) -> bytes:
    """With `apart`, one file is compiled before it is linked, so that `linking` does not hide the library's headers."""
    with _written(files) as (folder, code, environment):
        if apart:
            code = [str(_run([*command, "-c", *code], folder / "code.o", environment))]
        return _run([*command, *code, *linking], folder / name, environment).read_bytes()


@contextmanager
def _written(files: Mapping[str, str]) -> Iterator[tuple[Path, list[str], dict[str, str]]]:
    """A temporary folder that holds the files, the paths of their C, and the compiler's environment."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpcontrol-")))
        storage.write_files({folder / file: text.encode() for file, text in files.items()})
        environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(folder / "zig")}
        if not environment.get("ZIG_GLOBAL_CACHE_DIR"):
            runtimes = storage.cache_folder() / "native" / _ZIG_CACHE
            stack.callback(storage.use_cached(runtimes).release)
            environment["ZIG_GLOBAL_CACHE_DIR"] = str(runtimes.absolute())
        notice = threading.Timer(_QUIET_SECONDS, lambda: print(_SLOW, file=sys.stderr, flush=True))
        notice.start()
        stack.callback(notice.cancel)
        yield folder, [str(folder / file) for file in files if file.endswith(".c")], environment


def _run(command: list[str], result: Path, environment: Mapping[str, str]) -> Path:
    try:
        done = subprocess.run(
            [*command, "-o", str(result)], capture_output=True, text=True, errors="replace", env=environment
        )
    except OSError as error:
        raise Error(f"Cannot run the C compiler {command[0]!r}: {error.strerror}. Correct or unset CC.") from error
    if done.returncode != 0 or not result.exists():
        raise Error(f"The C compiler {command[0]!r} failed:\n{done.stderr[-2000:]}")
    return result


@functools.cache
def _processor() -> list[str]:
    """What `-march=native` depends on, since machines of a cluster may share one cache."""
    from numpy._core._multiarray_umath import __cpu_features__

    return [sys.platform, platform.machine(), *sorted(name for name, found in __cpu_features__.items() if found)]
