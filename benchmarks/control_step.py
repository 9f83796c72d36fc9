"""One control step of the pendulum: in C, from Python, by the peers, and on a Cortex-M4."""

import subprocess
import sys
import tempfile
from pathlib import Path

import cortex_m4
import peers
from figures import Table, duration, main, seconds
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import gpcontrol as gpc
from gpcontrol.examples.pendulum import mpc

TIMER = """
#include <stdio.h>
#include <time.h>
#include "controller.h"
static REAL x[1024][CONTROLLER_NX], seen[CONTROLLER_NX], u[CONTROLLER_NU];
static volatile REAL nothing = 0;
int main(void) {
    size_t count = fread(x, sizeof x[0], 1024, stdin), calls = 0;
    const REAL zero = nothing;
    clock_t start = clock();
    while (clock() - start < CLOCKS_PER_SEC / 2)
        for (int again = 0; again < 100; ++again)
            for (size_t i = 0; i < count; ++i, ++calls) {
                for (int j = 0; j < CONTROLLER_NX; ++j) seen[j] = x[i][j] + zero * u[0];
                controller_step(seen, u);
            }
    printf("%g", (double)(clock() - start) / CLOCKS_PER_SEC / calls);
}
"""


def c_seconds(controller, states):
    """The mean time of a step in its own translation unit, with each call waiting for the last, as in firmware."""
    with tempfile.TemporaryDirectory() as folder:
        controller.export_c(folder)
        return exported_seconds(folder, states, controller.precision)


def exported_seconds(folder, states, precision):
    """The same for the C that lies in `folder`."""
    Path(folder, "main.c").write_text(TIMER)
    real = "-DREAL=float" if precision == "float32" else "-DREAL=double"
    flags = ["-O3", "-march=native", "-fno-math-errno", real]
    subprocess.run(["gcc", *flags, "main.c", "controller.c", "-o", "timer", "-lm"], cwd=folder, check=True)
    return float(subprocess.check_output([Path(folder, "timer")], input=states.astype(precision).tobytes()))


def measure():
    controller = gpc.distill(mpc)
    states, inputs = peers.feasible_states(mpc, 400)

    def each(function, arguments):
        return seconds(lambda: [function(argument) for argument in arguments], repeats=20) / len(arguments)

    in_c, in_python = c_seconds(controller, states), each(controller, list(states))
    regressor = GaussianProcessRegressor(Matern(), optimizer=None).fit(states[:178], inputs[:178])
    times = {
        "Generated C": in_c,
        "Python call": in_python,
        "IPOPT, cold": peers.solve_seconds(mpc, states, "ipopt"),
        "Fatrop, compiled, cold": peers.solve_seconds(mpc, states, "fatrop"),
        "Fatrop, compiled, warm": peers.solve_seconds(mpc, states, "fatrop", warm=True),
        "scikit-learn's `predict`, 178 points": each(regressor.predict, states[:, None]),
        "do-mpc's network, `make_step`": each(peers.Network(mpc).approximation.make_step, states[:, :, None]),
    }
    steps = Table(
        "A control step",
        f"The pendulum ({controller.certificate.points} points, float32), as the mean over {len(states)} feasible "
        "states. The C is built by `gcc -O3 -march=native -fno-math-errno`, and each call waits for the last. "
        "Solvers are timed without Python, "
        "and the warm start is the solution itself, which no real start can beat.",
        ["", "Time", "Times the C", "Times the Python call"],
        [
            [name, duration(time), f"{time / in_c:,.0f}", f"{time / in_python:,.{0 if time >= in_python else 2}f}"]
            for name, time in times.items()
        ],
    )
    with tempfile.TemporaryDirectory() as folder:
        _, memory, needs = cortex_m4.footprint(controller, folder)
        instructions = cortex_m4.run(controller, states, folder).instructions
        controller.save(saved := Path(folder, "pendulum.gpc"))
        first_call = [sys.executable, "-c", "import sys, gpcontrol; gpcontrol.load(sys.argv[1])([1.0, 0.0])", saved]
        loading = seconds(lambda: subprocess.run(first_call, check=True), repeats=5)
    shipping = Table(
        "Shipping the pendulum",
        "Built for a Cortex-M4F by `zig cc -O2`, and counted in QEMU. Instructions are not cycles.",
        ["", "Figure"],
        [
            ["Static RAM", f"{memory} bytes"],
            ["Library calls", ", ".join(needs) or "none"],
            ["Instructions a step", f"{instructions:,.0f}"],
            ["On the host: start Python, load the saved controller, call it once", duration(loading)],
        ],
    )
    return [steps, shipping]


if __name__ == "__main__":
    main(measure)
