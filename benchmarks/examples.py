"""Distilling the examples at their full size."""

import sys

import command
import numpy as np
from control_step import c_seconds
from figures import Table, duration, main

TRAINED = ["quadcopter", "drone", "motor", "cartpole-balance", "van-de-vusse-warm", "swing-up"]
OTHERS = ["pendulum", "servo", "pendulum-published", "reactor"]
SEEDS = 3
COLUMNS = [
    "", "Held to", "Certified", "Cost over the MPC's", "Points or units", "Training solves", "All solves", "Time",
    "Memory", "Bytes", "C step",
]  # fmt: skip


def row(name, run):
    controller, certificate = run.controller, run.controller.certificate
    step = c_seconds(controller, controller.formula.box.sample(np.random.default_rng(0), 1000))
    cells = [
        name, certificate.match, run.verdict, run.excess, certificate.points, f"{certificate.training_solves:,}",
        f"{certificate.solves:,}", *run.spent, f"{command.code_bytes(controller):,}", duration(step),
    ]  # fmt: skip
    print(*cells, sep=" | ", file=sys.stderr)
    return cells


def measure():
    seeds = [(name, seed) for name in TRAINED for seed in range(SEEDS)] + [(name, 0) for name in OTHERS]
    rows = [row(f"`{name}`, seed {seed}", command.distill(name, "--seed", seed)) for name, seed in seeds]
    method = (
        "`gpcontrol distill NAME`, from an empty cache to the written report. Memory is the peak of all processes "
        "together. Bytes are code and data under `gcc -Os`. Each C step waits for the last."
    )
    return [Table("The examples", method, COLUMNS, rows)]


if __name__ == "__main__":
    main(measure)
