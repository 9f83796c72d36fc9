"""Measures every topic, each in a process of its own, and writes docs/benchmarks.md.

With topics as arguments it measures only those again, and keeps the latest tables of the others.
"""

import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOPICS = ["control_step", "distillation", "closed_loops", "examples", "forecasts", "log_fitting"]
TABLES = HERE.parent / "build" / "benchmarks"


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("casadi", "numpy", "scikit-learn", "do-mpc"))
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor} with {os.cpu_count()} cores, {system}, {libraries}"


TABLES.mkdir(parents=True, exist_ok=True)
for topic in sys.argv[1:] or TOPICS:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"GPCONTROL_CACHE": cache, "PYTHONPATH": str(HERE.parent / "tests")}
        tables = subprocess.check_output([sys.executable, HERE / f"{topic}.py"], env=environment, encoding="utf-8")
    print(tables, flush=True)
    (TABLES / f"{topic}.md").write_text(tables, encoding="utf-8")

head = (
    "# Benchmarks\n\n`make bench` writes this page, in about half an hour. Each ratio is of two figures from one run, "
    f"which starts with no stored solves.\n\nMachine: {hardware()}.\n\n"
)
measured = [path.read_text(encoding="utf-8") for topic in TOPICS if (path := TABLES / f"{topic}.md").exists()]
(HERE.parent / "docs" / "benchmarks.md").write_text((head + "".join(measured)).rstrip() + "\n", encoding="utf-8")
