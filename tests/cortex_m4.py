"""Building an exported controller for a Cortex-M4F, and running it on QEMU's mps2-an386 board."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

ZIG = [sys.executable, "-m", "ziglang", "cc"]
TARGET = ["-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-O2", "-fno-math-errno", "-g0"]
BOARD = Path(__file__).parent / "board"
INSTRUCTIONS_PER_TICK = 40  # QEMU is told to take 1 ns an instruction, and the board's clock runs at 25 MHz.


class Run(NamedTuple):
    inputs: np.ndarray
    selftest: int
    instructions: float
    stack: int


def footprint(controller, folder):
    """The bytes of flash and of static RAM that the step takes, and the symbols that it needs from elsewhere."""
    controller.export_c(folder)
    subprocess.run([*ZIG, *TARGET, "-c", "controller.c", "-o", "m4.o"], cwd=folder, check=True)
    text, data, bss = map(int, subprocess.check_output(["size", "m4.o"], cwd=folder).split()[6:9])
    needs = subprocess.check_output(["nm", "-u", "-j", "m4.o"], cwd=folder, text=True).split()
    # The exception table names a routine that only C++ unwinding ever links.
    return text + data, data + bss, [name for name in needs if not name.startswith("__aeabi_unwind")]


def flash(controller, folder, *entries):
    """The bytes of flash that some of "step", "update" (with init) and "check" add, with all that they call."""
    sources = [path for path in controller.export_c(folder) if path.suffix == ".c"]
    first, *others = [*entries, *["init"] * ("update" in entries)]
    roots = [f"-Wl,-e,controller_{first}", *(f"-Wl,-u,controller_{other}" for other in others)]
    sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostdlib"]
    subprocess.run([*ZIG, *TARGET, *sections, *roots, *sources, "-o", "part.elf"], cwd=folder, check=True)
    return sum(map(int, subprocess.check_output(["size", "part.elf"], cwd=folder).split()[6:8]))


def run(controller, arguments, folder, entry="step", flags=()):
    """Call `entry` on each row. For "update" a row is readings and parameters, and for "guard" also a proposal.

    For "check", `inputs` are codes.
    """
    sources = [BOARD / "main.c", *(path for path in controller.export_c(folder) if path.suffix == ".c")]
    real = {"float32": "float", "float64": "double"}[controller.precision]
    # With a relative folder, zig's cache would hand back a main.c that was built against another controller's header.
    options = [f"-DREAL={real}", f"-D{entry.upper()}", *flags, f"-I{Path(folder).resolve()}"]
    build = [*ZIG, *TARGET, *options, *sources, "-T", BOARD / "memory.ld", "-o", "board.elf"]
    subprocess.run(build, cwd=folder, check=True)
    Path(folder, "states.bin").write_bytes(
        np.uint64(len(arguments)).tobytes() + arguments.astype(controller.precision).tobytes()
    )
    Path(folder, "results.bin").unlink(missing_ok=True)
    board = ["-M", "mps2-an386", "-nographic", "-monitor", "none", "-nic", "none", "-semihosting", "-icount", "shift=0"]
    loads = ["-kernel", "board.elf", "-device", "loader,file=states.bin,addr=0x20100000,force-raw=on"]
    subprocess.run(["qemu-system-arm", *board, *loads], cwd=folder, check=True, timeout=120, stdin=subprocess.DEVNULL)
    results = Path(folder, "results.bin").read_bytes()
    selftest, ticks, stack = np.frombuffer(results[:12], np.uint32).tolist()
    inputs = np.frombuffer(results[16:], controller.precision).reshape(len(arguments), -1)
    return Run(inputs, selftest, ticks * INSTRUCTIONS_PER_TICK / len(arguments), stack)
