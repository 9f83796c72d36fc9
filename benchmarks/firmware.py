"""The check and the update: what the check accepts, and what each costs on the host and on a Cortex-M4."""

import importlib
import subprocess
import tempfile
from pathlib import Path

import command
import cortex_m4
import numpy as np
from figures import Table, duration, main

EXAMPLES = ["pendulum", "quadcopter", "pendulum-encoder", "buck", "rig"]
TIMER = """
#include <stdio.h>
#include <time.h>
#include "controller.h"
#define TOLD(row) (CONTROLLER_NP ? (row) + CONTROLLER_NY : NULL)
static float rows[1024][WIDTH], seen[WIDTH], u[CONTROLLER_NU];
static volatile float nothing = 0;
static controller_state s;
int main(void) {
    size_t count = fread(rows, sizeof rows[0], 1024, stdin), calls = 0;
    const float zero = nothing;
    clock_t start = clock();
    while (clock() - start < CLOCKS_PER_SEC / 2)
        for (int again = 0; again < 10; ++again) {
            controller_init(&s);
            for (size_t i = 0; i < count; ++i, ++calls) {
                for (int j = 0; j < WIDTH; ++j) seen[j] = rows[i][j] + zero * u[0];
                CALL;
            }
        }
    printf("%g", (double)(clock() - start) / CLOCKS_PER_SEC / calls);
}
"""
CALLS = {"check": "u[0] = controller_check(seen)", "update": "controller_update(&s, seen, TOLD(seen), u)"}


def host_seconds(controller, rows, folder, entry):
    sources = [path for path in controller.export_c(folder) if path.suffix == ".c"]
    Path(folder, "main.c").write_text(TIMER)
    flags = ["-O3", "-march=native", "-fno-math-errno", f"-DWIDTH={rows.shape[1]}", f"-DCALL={CALLS[entry]}"]
    subprocess.run(["gcc", *flags, "main.c", *sources, "-o", "timer", "-lm"], cwd=folder, check=True)
    return float(subprocess.check_output([Path(folder, "timer")], input=rows.astype("float32").tobytes()))


def one_run(controller, plant, start, steps=200):
    """The rows (steps, n_readings + n_parameters) that `update` is given along a run from the argument `start`."""
    x, p, *_ = controller.signature.blocks(start)
    told = p[[plant.parameters.index(name) for name in controller.formula.interface.parameters.names]]
    run, waiting, rows = controller.start(), [plant.idle_input] * plant.delay, []
    for _ in range(steps):
        y = plant.measure(x) if controller.observer else x
        rows.append(np.append(y, told))
        waiting.append(run(y, told))
        x = plant.step(x, waiting.pop(0), p)
    return np.array(rows)


def costs(name, controller, mpc):
    starts = mpc.draw(np.random.default_rng(0), 500)
    starts = starts[controller.check(starts)]
    with tempfile.TemporaryDirectory() as folder:
        for entry, rows in (("check", starts), ("update", one_run(controller, mpc.plant, starts[0]))):
            board = cortex_m4.run(controller, rows, folder, entry)
            yield [
                f"`{name}`",
                f"`{entry}`",
                duration(host_seconds(controller, rows, folder, entry)),
                f"{board.instructions:,.0f}",
                f"{cortex_m4.flash(controller, folder, entry):,}",
                f"{board.stack:,}",
            ]


def measure():
    claims, calls = [], []
    for name in EXAMPLES:
        example = importlib.import_module(f"gpcontrol.examples.{name.replace('-', '_')}")
        options = getattr(example, "options", {})
        run = command.distill(name, *([] if "model" in options else ["--check-risk", 1e-6]))
        controller, certificate = run.controller, run.controller.certificate
        claim = certificate.claim("accepted")
        tested = [f"{certificate.check_risk:g}", f"{claim.failures} of {claim.trials:,}"]
        spent = [duration(run.seconds), f"{run.megabytes:,.0f} MB"]
        claims.append([f"`{name}`", f"{certificate.accepted_share:.2%}", *tested, *spent])
        calls += costs(name, controller, example.mpc)
    return [
        Table(
            "The check",
            "Each is a whole `gpcontrol distill`, from an empty cache. Memory is the peak of all processes together.",
            ["Example", "Feasible starts accepted", "`check_risk`", "Accepted runs that failed", "Time", "Memory"],
            claims,
        ),
        Table(
            "The cost of the check and the update",
            "The mean over accepted starts, and over one run. The host's C is built by `gcc -O3 -march=native "
            "-fno-math-errno`, and each call waits for the last. The Cortex-M4F's is built by `zig cc -O2` and counted "
            "in QEMU. Flash includes the law.",
            ["Example", "Call", "On the host", "M4 instructions", "Flash, bytes", "Stack, bytes"],
            calls,
        ),
    ]


if __name__ == "__main__":
    main(measure)
