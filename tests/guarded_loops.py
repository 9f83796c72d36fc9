"""An exported guard in the loop with plants and pilots that are simulated here, in float64 and in NumPy."""

import ctypes
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

DRIVER = """
#include "controller.h"
int size(void) { return sizeof(controller_state); }
void begin(controller_state *s, int count) { for (int i = 0; i < count; ++i) controller_init(s + i); }
void guard(controller_state *s, int count, const float *y, const float *wanted, float *u, int *did)
{
    for (int i = 0; i < count; ++i) {
        controller_guard(s + i, y + i * CONTROLLER_NY, 0, wanted + i * CONTROLLER_NU, u + i * CONTROLLER_NU);
        did[i] = s[i].intervened;
    }
}
"""
REFUSED = 4
ZIG = (sys.executable, "-m", "ziglang", "cc", "-O2")


class Flights(NamedTuple):
    """Which runs `counted`, being accepted before they broke a limit, and which of those then `broke` one.

    `record` has the readings, proposals, inputs and interventions of each step, if that was asked for.
    """

    counted: np.ndarray
    broke: np.ndarray
    seconds_a_call: float
    record: list


def build(controller, folder, compiler=ZIG):
    """A float32 controller with no parameters to set, from its exported files."""
    controller.export_c(folder)
    Path(folder, "driver.c").write_text(DRIVER)
    return compiled(folder, "guard.so", compiler)


def compiled(folder, name, compiler=ZIG):
    subprocess.run([*compiler, "-shared", "-fPIC", *Path(folder).glob("*.c"), "-o", name], cwd=folder, check=True)
    return ctypes.CDLL(str(Path(folder, name)))


def fly(library, step, read, pilot, x, limits, steps, *, wait=0, keep=False):
    """From the states `x` (count, n): `read(x)` gives readings, `pilot(t, y)` proposals, and `step(x, u)` next states.

    A run counts if the guard accepts it by step `wait`. Each input that is passed must have the bits of its proposal.
    """
    count, record, seconds = len(x), [], 0.0
    states = ctypes.create_string_buffer(count * library.size())
    library.begin(states, count)
    counted, kept = np.zeros(count, bool), np.ones(count, bool)
    for t in range(wait + steps):
        y = np.ascontiguousarray(read(x), np.float32)
        wanted = np.ascontiguousarray(pilot(t, y), np.float32)
        u, did, start = np.empty_like(wanted), np.empty(count, np.int32), time.process_time()
        library.guard(states, count, *(ctypes.c_void_p(each.ctypes.data) for each in (y, wanted, u, did)))
        seconds += time.process_time() - start
        assert u[did == 0].tobytes() == wanted[did == 0].tobytes()
        counted |= kept & (did < REFUSED) & (t <= wait)
        if keep:
            record.append((y, wanted, u, did))
        following = step(x, u.astype(float))
        kept &= np.all((following >= limits[0]) & (following <= limits[1]), axis=1)
        x = np.where(kept[:, None], following, x)
    return Flights(counted, counted & ~kept, seconds / count / (wait + steps), record)
