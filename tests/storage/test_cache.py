"""The cache's limit, and the compiled libraries in it."""

import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpcontrol as gpc
from gpcontrol import native, storage
from gpcontrol.native import _compiler
from gpcontrol.storage import _cache

SOURCE = "int answer(void) { return 42; }"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))


def age(path, hours):
    for file in path.parent.glob(f"{path.stem}.*"):
        os.utime(file, (time.time() - 3600 * hours,) * 2)


def test_the_least_recently_used_entries_go_first_but_none_that_is_in_use(tmp_path, monkeypatch):
    paths = {digit: tmp_path / "solves" / f"{digit * 32}.sqlite" for digit in "abcdef"}
    leases = {digit: storage.use_cached(paths[digit]) for digit in "abcde"}
    for digit in "bcde":
        leases[digit].release()
    foreign = tmp_path / "solves" / "mine.sqlite"
    foreign.write_bytes(bytes(1000))
    age(foreign, 100)
    for digit, hours in zip("abcde", [9, 8, 7, 6, 5], strict=True):
        paths[digit].write_bytes(bytes(60))
        paths[digit].with_suffix(".sqlite-wal").write_bytes(bytes(40))
        age(paths[digit], hours)
    storage.use_cached(paths["b"]).release()
    monkeypatch.setattr(_cache, "MAX_CACHE_BYTES", 350)
    storage.use_cached(paths["f"]).release()
    assert sorted(path.name[0] for path in tmp_path.glob("solves/*.sqlite*")) == [*"aabbee", "m"]
    leases["a"].release()


def test_an_entry_is_kept_until_the_last_run_lets_go(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_CACHE_BYTES", 0)
    shared, other = (tmp_path / "solves" / f"{digit * 32}.sqlite" for digit in "ab")
    leases = [storage.use_cached(shared) for _ in range(2)]
    shared.write_text("solves")
    for lease in leases:
        assert shared.exists()
        lease.release()
        age(shared, 1)
        storage.use_cached(other).release()
    assert not shared.exists()
    assert len(list(shared.parent.iterdir())) <= 1


def test_a_library_that_is_used_outlives_one_that_is_not(monkeypatch):
    used, idle = native.shared_library(SOURCE), native.shared_library(SOURCE + "\n")
    age(used, 2)
    age(idle, 1)
    native.shared_library(SOURCE)
    monkeypatch.setattr(_cache, "MAX_CACHE_BYTES", 1.5 * used.stat().st_size)
    native.shared_library(SOURCE + "\n\n")
    assert (used.exists(), idle.exists()) == (True, False)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 4], lambda data: data[:200].ljust(len(data))])
def test_a_damaged_library_is_compiled_again(damage):
    path = native.shared_library(SOURCE)
    path.write_bytes(damage(path.read_bytes()))
    call = f"from gpcontrol import native; print(native.load({SOURCE!r}, 'int answer(void);').lib.answer())"
    assert subprocess.run([sys.executable, "-c", call], capture_output=True, text=True).stdout == "42\n"


def test_workers_that_want_one_library_compile_it_once(monkeypatch):
    compiles = []

    def slow(*arguments, **_):
        compiles.append(arguments)
        time.sleep(0.2)
        return b"library"

    monkeypatch.setattr(_compiler, "_compile", slow)
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(native.shared_library, [SOURCE] * 4))
    assert len(compiles) == len(paths) == 1


def test_a_long_compile_says_so(monkeypatch, capsys):
    monkeypatch.setattr(_compiler, "_QUIET_SECONDS", 0.0)
    native.shared_library(SOURCE)
    assert "is compiling C" in capsys.readouterr().err


def test_a_windows_compiler_gets_no_quotes_no_pic_and_a_list_of_exports(monkeypatch):
    monkeypatch.setattr(_compiler, "_WINDOWS", True)
    monkeypatch.setenv("CC", r'"C:\Program Files\LLVM\clang.exe" -I"C:\include"')
    seen = {}

    def record(source, command, linking, name, **_):
        seen.update(source=source, words=command + linking)
        raise InterruptedError

    monkeypatch.setattr(_compiler, "_compile", record)
    with pytest.raises(InterruptedError):
        native.load(SOURCE, "int answer(void); void other(double *);", libm=True)
    assert seen["words"][:2] == [r"C:\Program Files\LLVM\clang.exe", r"-IC:\include"]
    assert not {"-fPIC", "-lm"} & set(seen["words"])
    assert '"/EXPORT:answer /EXPORT:other"' in seen["source"]["code.c"]


def test_a_compiler_in_a_folder_with_a_space_needs_no_quotes(tmp_path, monkeypatch):
    program = tmp_path / "my cc.exe"
    program.touch(mode=0o755)
    for spelling in (str(program), shlex.quote(str(program))):
        monkeypatch.setenv("CC", spelling)
        assert native.compiler() == [str(program)]


def test_the_compiler_needs_no_home_and_no_runtime_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    for name in ("CC", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    library = native.load("#include <math.h>\ndouble f(double x) { return exp(x); }", "double f(double);", libm=True)
    assert library.lib.f(1.0) == pytest.approx(2.718281828459045)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 10**6
    monkeypatch.setenv("GPCONTROL_CACHE", "~/cache")
    with pytest.raises(gpc.Error, match=r"file.home.cache.*GPCONTROL_CACHE"):
        native.shared_library(SOURCE)


def test_the_compilers_own_files_count_and_go_together(tmp_path, monkeypatch):
    monkeypatch.delenv("ZIG_GLOBAL_CACHE_DIR", raising=False)
    library = native.shared_library(SOURCE)
    (runtimes,) = tmp_path.glob("native/*.zig")
    (runtimes / "o").mkdir(exist_ok=True)
    (runtimes / "o" / "runtime.a").write_bytes(bytes(10**6))
    age(runtimes, 2)
    age(library, 1)
    monkeypatch.setattr(_cache, "MAX_CACHE_BYTES", 10**6)
    storage.use_cached(tmp_path / "solves" / f"{'a' * 32}.sqlite").release()
    assert library.exists()
    assert not any(path.is_dir() for path in library.parent.iterdir())
