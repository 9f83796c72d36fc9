"""Runs gpcontrol on Windows' Python under Wine, and checks on Linux what it made there.

    python tools/wine/run.py [FOLDER]

It needs `wine`, `micromamba` and this project's environment with the extra `test`. Everything that it installs goes
into FOLDER, `build/wine` by default, and is used again by a later run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gpcontrol as gpc

HERE = Path(__file__).resolve().parent
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
# Wheels written in Rust ask for this function, which Wine 8 lacks.
RANDOM_BYTES = """
__declspec(dllimport) unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def in_wine(path):
    return "Z:" + str(path).replace("/", "\\")


def install(folder):
    """Windows' Python with the project's wheel, and a Wine prefix that can run it."""
    python, packages = folder / "python", folder / "python/Lib/site-packages"
    for_windows = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", packages, *for_windows]
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=HERE.parents[1])
    (wheel,) = folder.glob("gpcontrol-*.whl")
    if not (folder / "ready").exists():
        run("wineboot", "--init")
        run("wine", "winecfg", "-v", "win10")
        library = folder / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
        (folder / "random.c").write_text(RANDOM_BYTES)
        run(*ZIG, "-shared", folder / "random.c", "-ladvapi32", "-o", library)
        run("micromamba", "create", "-qy", "-p", python, "--platform", "win-64", "-c", "conda-forge", "python=3.11")
        run(*pip, wheel, "colorama", "tzdata", "fmpy")
        (folder / "ready").touch()
    run(*pip, "--no-deps", wheel)
    return python / "python.exe"


def processes_in(folder):
    """How many Windows programs are running in this folder."""
    return sum(
        Path(link).resolve() == folder and b"python.exe" in link.with_name("cmdline").read_bytes()
        for link in Path("/proc").glob("[0-9]*/cwd")
        if os.access(link, os.R_OK)
    )


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(WINEPREFIX=str(folder / "prefix"), WINEDEBUG="-all")
    # Otherwise gpcontrol would give Linux's zig a path of Windows for its cache.
    os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(folder / "zig"))
    python = install(folder)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        environment = os.environ | {
            "WINEDLLOVERRIDES": "ucrtbase=n,b",
            "GPCONTROL_CACHE": in_wine(work / "empty cache"),
            "CC": f'"{in_wine(python)}" "{in_wine(HERE / "cc.py")}"',
            "LINUX_CC": json.dumps(ZIG),
        }

        def windows(*arguments):
            print("Under Wine: python", *arguments, flush=True)
            # Wine's console cannot start on a pipe or a file, so the streams are pipes of its own.
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(["wine", python, *arguments], cwd=work, env=environment, **options)
            sys.stdout.buffer.write(done.stdout)
            done.check_returncode()

        windows("-m", "gpcontrol", "distill", "pendulum", "--workers", "2", "-o", "made")
        windows("-m", "gpcontrol", "export", "made/controller.gpc", "-o", "again")
        controller = gpc.load(work / "made/controller.gpc")
        controller.export_fmu(work / "controller.fmu")
        windows(in_wine(HERE / "trial.py"))
        time.sleep(3)
        assert not processes_in(work), "a run that was killed left its workers"

        for law, made in {"kernel": controller, "network": gpc.load(work / "network.gpc")}.items():
            with np.load(work / f"{law}.npz") as answers:
                assert made.certificate.certified
                assert np.array_equal(made(answers["arguments"]), answers["inputs"])
                assert np.array_equal(made.check(answers["arguments"]), answers["accepted"])
        assert gpc.load(work / "model.gpc").trust == "passed"
    print("All held: both controllers were certified under Wine, and give the same bits on Linux.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/wine").resolve())
