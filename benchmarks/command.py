"""Running `gpcontrol distill` as a user would, while watching its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

import gpcontrol as gpc


class Distilled(NamedTuple):
    controller: gpc.Controller
    seconds: float
    megabytes: float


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


def code_bytes(controller):
    """Code and data, as `gcc -Os` builds them for this machine."""
    with tempfile.TemporaryDirectory() as folder:
        controller.export_c(folder)
        subprocess.run(["gcc", "-Os", "-c", "controller.c"], cwd=folder, check=True)
        return int(subprocess.check_output(["size", "controller.o"], cwd=folder).split()[9])
