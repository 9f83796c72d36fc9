"""Controllers with an observer: certified on their uncertain plants, then checked from their exported C."""

import functools
import tempfile
from pathlib import Path

import command
import exported_loops
import numpy as np
from figures import Table, main

from gpcontrol.cli._problem import load_problem

RUNS, STEPS, FAULT = 50_000, 400, 150
LOAD_STEPS = {"pendulum-encoder": 1.0, "buck": 0.5, "rig": None}


def simulation(name, controller):
    return {
        "pendulum-encoder": exported_loops.pendulum,
        "buck": exported_loops.buck,
        "rig": functools.partial(exported_loops.rig, start=controller.certificate.start),
    }[name]


def alarms(name, controller, folder, count=500):
    """How often healthy loops are trusted, and what a frozen sensor and a wild reading lead to."""
    firmware, simulate = exported_loops.Firmware(controller, folder), simulation(name, controller)
    outputs, limits = controller.observer.outputs, np.array(list(controller.certificate.model["limits"].values())).T

    def run(fault=None, judged=False, **plant):
        firmware.fault, firmware.judged = fault, judged
        return simulate(firmware, np.random.default_rng(0), count, STEPS, **plant)[1]

    def first(flags):
        return np.where(flags.any(axis=0), flags.argmax(axis=0), np.inf)

    def outside(states):
        return np.any((states < limits[0]) | (states > limits[1]), axis=2)

    shares = []
    for plant in ({}, {"off": 0.95}, {"off": 1.05}, {"load_step": LOAD_STEPS[name]}):
        healthy = ~outside(run(judged=True, **plant)).any(axis=0)
        shares.append(np.array(firmware.trusted)[controller.observer.settling :, healthy].mean())
    sound, held = run(), {}
    healthy = ~outside(sound).any(axis=0)
    lost = first(outside(run(lambda t, y: np.column_stack([y[:, :-1], held.setdefault(min(t, FAULT), y[:, -1])]))))
    flagged = first(np.array(firmware.statuses)[FAULT:] == 5) + FAULT
    wild = run(lambda t, y: y + (t == FAULT) * 0.3 * outputs.radius * np.eye(len(outputs))[-1])
    moved = np.abs(wild - sound)[:, healthy, controller.signature.states.index(outputs.names[-1])].max(axis=0).mean()
    frozen = f"{np.median(flagged[healthy]) - FAULT:.0f}; {np.sum((lost < flagged)[healthy])} of {healthy.sum()}"
    return [f"{shares[0]:.2%}", f"{min(shares[1:3]):.2%}", f"{shares[3]:.2%}", frozen, f"{moved:.2g}"]


def own_simulation(name, controller, folder):
    """How many runs fail, and the error that they are left with."""
    firmware, rng = exported_loops.Firmware(controller, folder), np.random.default_rng(0)
    simulate = simulation(name, controller)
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


def distilled(run):
    certificate = run.controller.certificate
    bound = f"{certificate.claim('closed_loop').risk_bound:.2g}" if certificate.certified else "not certified"
    return [bound, *run.spent]


def measure():
    certified, faults = [], []
    for name in ("pendulum-encoder", "buck", "rig"):
        controller = (run := command.distill(name)).controller
        with tempfile.TemporaryDirectory() as folder:
            checked = own_simulation(name, controller, folder)
        with tempfile.TemporaryDirectory() as folder:
            faults.append([f"`{name}`", *alarms(name, controller, folder)])
        certified.append([f"`{name}`", *distilled(run), *checked])
    run = command.distill(Path(__file__).with_name("quadcopter_sensors.py"))
    certified.append(["`quadcopter`, positions and angles", *distilled(run), "", ""])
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
            "Alarms, true and false",
            "The same C and simulation. A step is trusted if its status is below 2 and the check accepts, counted once "
            "the observer has converged, in runs that keep their limits. The load steps by half of its range on the "
            "pendulum, and by a third on `buck`. The faults hit the last sensor. The wild reading is off by 15% of "
            "its range, and the last column is how far that moves the signal which it measures.",
            [
                "",
                "Trusted",
                "With a model 5% off",
                "Through a load step",
                "Frozen: steps to status 5; lost before",
                "Wild",
            ],
            faults,
        ),
    ]


if __name__ == "__main__":
    main(measure)
