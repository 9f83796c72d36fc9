"""Controllers with an observer: certified on their uncertain plants, then checked from their exported C."""

import tempfile
from pathlib import Path

import command
import cortex_m4
import exported_loops
import numpy as np
from figures import Table, duration, main

from gpcontrol.cli._problem import load_problem

RUNS, STEPS = 50_000, 400


def own_simulation(name, controller, folder):
    """How many runs fail, and the error that they are left with."""
    firmware, rng = exported_loops.Firmware(controller, folder), np.random.default_rng(0)
    simulate = {
        "pendulum-encoder": exported_loops.pendulum,
        "buck": exported_loops.buck,
        "rig": lambda *arguments: exported_loops.rig(*arguments, controller.certificate.start),
    }[name]
    runs = simulate(firmware, rng, RUNS, controller.certificate.steps)
    failed = exported_loops.failed(controller, load_problem(name).names["mpc"], *runs)
    if name == "buck":
        volts = simulate(firmware, rng, RUNS // 10, STEPS, 0.5)[1][[STEPS // 2 - 1, -1], :, 1] - 25
        error = "{:.3f} V RMS, and {:.3f} V after a load step of 0.5 A".format(*np.sqrt(np.mean(volts**2, axis=1)))
    else:
        starts, states, broken = simulate(firmware, rng, RUNS // 10, STEPS)
        angles = states[STEPS // 2 :, ~broken, 0]
        error = f"{np.sqrt(np.mean(angles**2)):.4f} rad RMS"
        if name == "pendulum-encoder":
            error += f"; {abs(np.polyfit(starts[~broken, 2], angles.mean(axis=0), 1)[0]):.5f} rad a unit of load"
    return [f"{failed.sum()} of {len(failed):,}", error]


def on_a_board(controller, folder):
    outputs = controller.observer.outputs
    readings = outputs.centre + outputs.radius * np.random.default_rng(0).normal(0, 0.01, (1000, len(outputs)))
    board = cortex_m4.run(controller, readings, folder, entry="update")
    return [f"{board.instructions:,.0f}", f"{cortex_m4.flash(controller, folder, 'update'):,}", board.stack]


def distilled(controller, seconds, megabytes):
    certificate = controller.certificate
    bound = f"{certificate.claim('closed_loop').risk_bound:.2g}" if certificate.certified else "not certified"
    return [bound, duration(seconds), f"{megabytes:,.0f} MB"]


def measure():
    certified, boards = [], []
    for name in ("pendulum-encoder", "buck", "rig"):
        controller, seconds, megabytes = command.distill(name)
        with tempfile.TemporaryDirectory() as folder:
            checked = own_simulation(name, controller, folder)
            boards.append([f"`{name}`", *on_a_board(controller, folder)])
        certified.append([f"`{name}`", *distilled(controller, seconds, megabytes), *checked])
    controller, seconds, megabytes = command.distill(Path(__file__).with_name("quadcopter_sensors.py"))
    certified.append(["`quadcopter`, positions and angles", *distilled(controller, seconds, megabytes), "", ""])
    return [
        Table(
            "Certified on an uncertain plant",
            "`gpcontrol distill NAME` with seed 0. The exported C is then driven by a separate simulation in NumPy, "
            "with noise and delay. For `rig` that is the true arm, which the fit never saw. The quadcopter's "
            "sensors and start box are in `benchmarks/quadcopter_sensors.py`.",
            ["", "`closed_loop` bound", "Time", "Memory", "Failed runs of the C", "Final error"],
            certified,
        ),
        Table(
            "The whole update on a Cortex-M4",
            "Observer, prediction and law, built by `zig cc -O2`, linked with no library and counted in QEMU. "
            "Instructions are not cycles.",
            ["", "Instructions", "Bytes of flash", "Bytes of stack"],
            boards,
        ),
    ]


if __name__ == "__main__":
    main(measure)
