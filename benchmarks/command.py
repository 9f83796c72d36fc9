"""Running `gpcontrol distill` as a user would, while watching its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from figures import duration

import gpcontrol as gpc


class Distilled(NamedTuple):
    """A controller that was stored has no time and no memory."""

    controller: gpc.Controller
    seconds: float | None = None
    megabytes: float | None = None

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
        command = [sys.executable, "-m", "gpcontrol", "distill", problem, "-o", folder, *map(str, flags)]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=os.environ | {"GPCONTROL_CACHE": folder}, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
                process.wait(0.25)
            except psutil.Error:
                continue
        return Distilled(gpc.load(Path(folder, "controller.gpc")), time.perf_counter() - start, peak / 2**20)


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


def code_bytes(controller):
    """Code and data, as `gcc -Os` builds them for this machine."""
    with tempfile.TemporaryDirectory() as folder:
        controller.export_c(folder)
        subprocess.run(["gcc", "-Os", "-c", "controller.c"], cwd=folder, check=True)
        return int(subprocess.check_output(["size", "controller.o"], cwd=folder).split()[9])
