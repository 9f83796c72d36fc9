"""Measures every topic, each in a process of its own, and writes docs/benchmarks.md.

With topics as arguments it measures only those again, and keeps the page's other tables.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOPICS = [
    "missions",
    "fastest_peers",
    "control_step",
    "firmware",
    "guard",
    "labelling",
    "distillation",
    "closed_loops",
    "proofs",
    "examples",
    "unseen",
    "unseen_missions",
    "large_plants",
    "features",
    "network",
    "output_feedback",
    "forecasts",
    "log_fitting",
    "random_rigs",
    "real_records",
    "heater_board",
]
# This one needs a checkout of the last release in build/release, so it runs only when it is named.
ON_REQUEST = ["against_release"]
PAGE = HERE.parent / "docs" / "benchmarks.md"


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("casadi", "numpy", "scikit-learn", "do-mpc"))
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor} with {os.cpu_count()} cores, {system}, {libraries}"


def write(tables):
    head = (
        "# Benchmarks\n\n`make bench` writes this page, and `make bench TOPICS=NAME` the part that a comment in "
        "its source names. Each ratio is of two figures from one run, which starts with no stored solves. "
        "So a time that several ratios need is measured for each, and differs a little between tables."
        f"\n\nMachine: {hardware()}.\n"
    )
    if missing := [f"`{topic}`" for topic in TOPICS if topic not in tables]:
        head += f"\nThese topics have no figures here, so run them on your own machine: {', '.join(missing)}.\n"
    parts = [f"\n<!-- {topic} -->\n{tables[topic].strip()}\n" for topic in TOPICS + ON_REQUEST if topic in tables]
    PAGE.write_text(head + "".join(parts), encoding="utf-8")


def main(topics):
    if unknown := set(topics) - set(TOPICS + ON_REQUEST):
        sys.exit(f"There is no topic {min(unknown)!r}. Choose from {', '.join(TOPICS + ON_REQUEST)}.")
    _, *parts = re.split(r"<!-- (\w+) -->", PAGE.read_text(encoding="utf-8"))
    tables = dict(zip(parts[::2], parts[1::2], strict=True))
    for topic in topics:
        with tempfile.TemporaryDirectory() as cache:
            path = os.pathsep.join([str(HERE.parent / "tests"), *sys.path])
            environment = os.environ | {"GPCONTROL_CACHE": cache, "PYTHONPATH": path}
            command = [sys.executable, HERE / f"{topic}.py"]
            tables[topic] = subprocess.check_output(command, env=environment, encoding="utf-8")
        print(tables[topic], flush=True)
        write(tables)


if __name__ == "__main__":
    main(sys.argv[1:] or TOPICS)
