"""Running `gpcontrol distill` as a user would, while watching its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cortex_m4
import psutil
from figures import duration

import gpcontrol as gpc


class Distilled(NamedTuple):
    """A controller that was stored has no figures. `compiling` is the share of the time in which a compiler ran."""

    controller: gpc.Controller
    seconds: float | None = None
    megabytes: float | None = None
    compiling: float | None = None

    @property
    def verdict(self):
        certificate = self.controller.certificate
        return f"at risk {certificate.risk:g}" if certificate.certified else "no"

    @property
    def excess(self):
        cost = self.controller.certificate.cost
        return f"{cost['excess']:+.2%} ± {cost['standard_error']:.2%}" if cost else ""

    @property
    def watched(self):
        def bounds(found):
            return ", ".join("none" if found[kind] is None else f"{found[kind]:.3g}" for kind in ("mean", "worst"))

        return "; ".join(f"{name}: {bounds(found)}" for name, found in self.controller.certificate.watched.items())

    @property
    def spent(self):
        return ["", ""] if self.seconds is None else [duration(self.seconds), f"{self.megabytes:,.0f} MB"]


def problem(name):
    """The path of a problem file of the benchmarks."""
    return str(Path(__file__).resolve().parent / "problems" / f"{name}.py")


def distill(problem, *flags):
    """From an empty cache, to the written report. Memory is the peak of all processes together."""
    with tempfile.TemporaryDirectory() as folder:
        return distill_into(folder, problem, *flags)


def distill_into(folder, problem, *flags, environment=None):
    """The same, with the files left in an empty `folder`, and with more variables in the `environment`."""
    command = [sys.executable, "-m", "gpcontrol", "distill", problem, "-o", folder, *map(str, flags)]
    environment = os.environ | {"GPCONTROL_CACHE": str(folder)} | (environment or {})
    start, peak, compiling = time.perf_counter(), 0, []
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            compiling.append(any(member.name() == "zig" for member in family))
            process.wait(0.25)
        except psutil.Error:
            continue
    seconds, saved = time.perf_counter() - start, Path(folder, "controller.gpc")
    if not saved.exists():
        sys.exit(f"Distilling {problem} gave no controller.")
    return Distilled(gpc.load(saved), seconds, peak / 2**20, sum(compiling) / len(compiling))


def asked(parser, problems, seeds):
    """The command line, and the name, label and `Distilled` of each of the `problems` that it asks for, one by one."""
    parser.add_argument("rows", nargs="*", metavar="NAME[=FILE.gpc]", help=f"some of {', '.join(problems)}")
    parser.add_argument("--seeds", type=int, default=seeds, help="how many times to distil each")
    options = parser.parse_args()
    rows = [word.partition("=")[::2] for word in options.rows or problems]
    if unknown := {name for name, _ in rows} - set(problems):
        parser.error(f"There is no row {min(unknown)!r}. Choose from {', '.join(problems)}.")

    def runs():
        for name, stored in rows:
            if stored:
                yield name, "stored", Distilled(gpc.load(stored))
                continue
            for seed in range(options.seeds):
                yield name, f"seed {seed}", distill(problems[name], "--seed", seed)

    return options, runs()


def firmware_bytes(controller):
    """The flash of `update` and `check` together, on a Cortex-M4F."""
    with tempfile.TemporaryDirectory() as folder:
        return cortex_m4.flash(controller, folder, "update", *(["check"] if controller.formula.check else []))


def code_bytes(controller):
    """Code and data, as `gcc -Os` builds them for this machine."""
    with tempfile.TemporaryDirectory() as folder:
        controller.export_c(folder)
        subprocess.run(["gcc", "-Os", "-c", "controller.c"], cwd=folder, check=True)
        return int(subprocess.check_output(["size", "controller.o"], cwd=folder).split()[9])
