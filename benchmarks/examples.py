"""Distilling the examples at their full size."""

import argparse
import sys

import command
import numpy as np
from control_step import c_seconds
from figures import Table, duration, main

TRAINED = ["quadcopter", "drone", "motor", "cartpole-balance", "van-de-vusse-warm", "swing-up"]
OTHERS = ["pendulum", "servo", "pendulum-published", "reactor"]
COLUMNS = [
    "", "Held to", "Certified", "Cost over the MPC's", "Points or units", "Training solves", "All solves", "Time",
    "Memory", "Flash, bytes", "C step",
]  # fmt: skip


def row(name, run):
    controller, certificate = run.controller, run.controller.certificate
    step = c_seconds(controller, controller.formula.box.sample(np.random.default_rng(0), 1000))
    flash = f"{command.firmware_bytes(controller):,}" if controller.precision == "float32" else "needs float64"
    cells = [
        name, certificate.match, run.verdict, run.excess, certificate.points, f"{certificate.training_solves:,}",
        f"{certificate.solves:,}", *run.spent, flash, duration(step),
    ]  # fmt: skip
    print(*cells, sep=" | ", file=sys.stderr)
    return cells


def measure():
    problems = {name: name for name in TRAINED + OTHERS}
    _, runs = command.asked(argparse.ArgumentParser(description=__doc__), problems, seeds=1)
    rows = [row(f"`{name}`, {label}", run) for name, label, run in runs]
    method = (
        "`gpcontrol distill NAME`, from an empty cache to the written report. Memory is the peak of all processes "
        "together. Flash is that of `update` and `check`, linked together for a Cortex-M4F by `zig cc -O2`. Each C "
        "step waits for the last."
    )
    return [Table("The examples", method, COLUMNS, rows)]


if __name__ == "__main__":
    main(measure)
