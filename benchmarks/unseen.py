"""Distilling problems that training was not tuned on."""

import command
from examples import COLUMNS, row
from figures import Table, main

NAMES = ["vtol", "lane", "chain"]


def measure():
    runs = {name: command.distill(command.problem(name)) for name in NAMES}
    rows = [row(f"`{name}`, {len(run.controller.formula.box)} arguments", run) for name, run in runs.items()]
    method = "The files in `benchmarks/problems`, with default settings and as the examples are measured."
    return [Table("Problems that training was not tuned on", method, COLUMNS, rows)]


if __name__ == "__main__":
    main(measure)
