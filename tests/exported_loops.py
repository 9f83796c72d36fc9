"""Exported C in the loop with plants that are simulated here, in NumPy, with nothing of the product's."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np

DRIVER = """
#include "controller.h"
int size(void) { return sizeof(controller_state); }
void begin(controller_state *s, int count) { for (int i = 0; i < count; ++i) controller_init(s + i); }
void update(controller_state *s, int count, const float *y, float *u, int *statuses)
{
    for (int i = 0; i < count; ++i)
        statuses[i] = controller_update(s + i, y + i * CONTROLLER_NY, 0, u + i * CONTROLLER_NU);
}
void check(controller_state *s, int count, int *codes)
{
    for (int i = 0; i < count; ++i) codes[i] = controller_check(s[i].argument);
}
"""


class Firmware:
    """A float32 controller with one input and no parameters to set, built from its exported files.

    If `fault` is set, `fault(step, y)` gives the readings that it gets. With `judged`, each step of the latest runs
    adds a row to `trusted`, by the manual's rule.
    """

    fault, judged = None, False

    def __init__(self, controller, folder, compiler=(sys.executable, "-m", "ziglang", "cc", "-O2")):
        sources = [path.name for path in controller.export_c(folder) if path.suffix == ".c"]
        Path(folder, "driver.c").write_text(DRIVER)
        build = [*compiler, "-shared", "-fPIC", "driver.c", *sources, "-o", "firmware.so", "-lm"]
        subprocess.run(build, cwd=folder, check=True)
        self.library = ctypes.CDLL(str(Path(folder, "firmware.so")))

    def start(self, count):
        """A function from the readings (count, n_outputs) of so many boards to their inputs (count,)."""
        states = ctypes.create_string_buffer(count * self.library.size())
        self.library.begin(states, count)
        self.statuses, self.trusted = [], []

        def update(y):
            y = np.reshape(y, (count, -1))
            y = np.ascontiguousarray(y if self.fault is None else self.fault(len(self.statuses), y), np.float32)
            u, (statuses, codes) = np.empty(count, np.float32), np.empty((2, count), np.int32)
            self.library.update(states, count, *(ctypes.c_void_p(each.ctypes.data) for each in (y, u, statuses)))
            self.statuses.append(statuses)
            if self.judged:
                self.library.check(states, count, ctypes.c_void_p(codes.ctypes.data))
                self.trusted.append((statuses < 2) & (codes == 0))
            return u.astype(float)

        return update


def pendulum(firmware, rng, count, steps, load_step=None, off=1.0):
    """The starts (count, 3) with their loads, the states (steps, count, 2), and which runs broke a limit.

    With `load_step`, the load moves by that much towards the middle of its range, in mid-run. The plant answers its
    input `off` times as strongly as the model.
    """
    starts = rng.uniform([-0.8, -1, -1], [2.5, 1, 1], (count, 3))
    (angle, rate, load), update, states = starts.T, firmware.start(count), []
    for step in range(steps):
        if load_step and step == steps // 2:
            load = load - load_step * np.sign(load)
        torque = update(rng.normal(angle, 0.005))
        angle, rate = angle + 0.1 * rate, rng.normal(rate + 0.1 * off * (np.sin(angle) - torque + load), 0.005)
        states.append(np.column_stack([angle, rate]))
    return starts, np.array(states), _outside(states, [-np.pi / 2, -3], [9 * np.pi / 8, 3])


def buck(firmware, rng, count, steps, load_step=None, off=1.0):
    """As `pendulum`."""
    starts = rng.uniform([0, 0, 0, 45], [0.5, 25, 1.5, 55], (count, 4))
    (i, v, load, supply), update, duty, states = starts.T, firmware.start(count), 0.0, []
    for step in range(steps):
        if load_step and step == steps // 2:
            load = load + load_step * np.sign(0.75 - load)
        sent = update(rng.normal(np.column_stack([i, v]), [0.01, 0.02]))
        for _ in range(25):  # The leapfrog rule, in steps of 2 µs.
            v = v + 1e-6 * (i - load) / 0.0001
            i = i + 2e-6 * off * (supply * duty - 0.5 * i - v) / 0.002
            v = v + 1e-6 * (i - load) / 0.0001
        i, v, duty = rng.normal(i, 0.002), rng.normal(v, 0.002), sent
        states.append(np.column_stack([i, v]))
    return starts, np.array(states), _outside(states, [-1, -5], [2.5, 32])


def rig(firmware, rng, count, steps, start, load_step=None, off=1.0):
    """As `pendulum`, for the true arm of the example `rig`, from the box `start`. It has no load."""
    starts = rng.uniform(*np.transpose([start["angle"], start["rate"]]), (count, 2))
    (angle, rate), update, states = starts.T, firmware.start(count), []
    gain, bias = rng.normal(0.9, 0.02, count), rng.normal(0, 0.002, count)
    for _ in range(steps):
        push = off * gain * update(rng.normal(angle, 0.005)) - 2 * np.sin(angle) - rate - 0.2 * np.tanh(2 * rate)
        angle, rate = angle + 0.1 * rate, rate + 0.1 * push + rng.normal(bias, 0.003)
        states.append(np.column_stack([angle, rate]))
    return starts, np.array(states), _outside(states, [-1.5, -3], [1.5, 3])


def failed(controller, mpc, starts, states, broken):
    """Whether each run from a feasible start fails the claim `closed_loop`. Only failed runs cost a solve."""
    slack = [controller.certificate.model["slack"].get(name, 0) for name in mpc.plant.states.names]
    last, p = states[controller.certificate.steps - 1], starts[:, states.shape[2] :]
    nearer = last - np.clip(last - mpc.steady_state(p)[0], np.negative(slack), slack)
    fails = broken | ~(mpc.settled(np.hstack([last, p])) | mpc.settled(np.hstack([nearer, p])))
    counts = np.ones(len(starts), dtype=bool)
    counts[fails] = mpc.label(starts[fails]).outcomes != 1
    return fails[counts]


def _outside(states, low, high):
    return ~np.all((np.array(states) >= low) & (np.array(states) <= high), axis=(0, 2))
