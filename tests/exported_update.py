"""A controller's exported `update`, built by a C compiler and called through ctypes.

An outside simulator drives a *pilot*: a function `(readings, known) -> input`. `known` has the parameters by name, each
a number or its values from now on.
"""

import ctypes
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

SIZE = '#include "controller.h"\nint size(void) { return sizeof(controller_state); }\n'
# More later values than any controller here reads.
AHEAD = np.arange(64)


class ExportedUpdate:
    """A pilot. `statuses` counts what its calls have returned since the run began."""

    def __init__(self, controller, folder):
        sources = [path.name for path in controller.export_c(folder) if path.suffix == ".c"]
        Path(folder, "size.c").write_text(SIZE)
        compiler = [sys.executable, "-m", "ziglang", "cc", "-O2", "-shared", "-fPIC", "-nostdlib"]
        subprocess.run([*compiler, "size.c", *sources, "-o", "update.so"], cwd=folder, check=True)
        self._library, self._real = ctypes.CDLL(str(Path(folder, "update.so"))), controller.precision
        self._state = ctypes.create_string_buffer(self._library.size())
        self._interface, self.statuses = controller.formula.interface, Counter()
        assert self._library.controller_selftest() == 0

    def resume(self, u):
        """Begin a run, on a plant that is running under `u`."""
        self._library.controller_resume(self._state, np.array(u, self._real).ctypes)
        self.statuses.clear()
        return self

    def __call__(self, readings, known):
        p = np.array([np.atleast_1d(known[name])[lead] for name, lead in self._interface.leads], self._real)
        y, u = np.array(readings, self._real), np.empty(len(self._interface.inputs), self._real)
        assert len(y) == len(self._interface.states)
        self.statuses[self._library.controller_update(self._state, y.ctypes, p.ctypes, u.ctypes)] += 1
        return u.astype(float)


def solving(mpc):
    """The MPC itself as a pilot, which needs the exact states."""

    def pilot(readings, known):
        plan = mpc.solve(dict(zip(mpc.plant.states.names, readings, strict=True)) | known)
        assert plan.feasible, f"the MPC has no plan from {readings}: {plan.status}"
        return plan.u

    return pilot
