"""From logs to firmware on the simulated heater board of `tclab`, beside PI controllers on the same board."""

import contextlib
import io
import itertools
import random
import tempfile
import time

import numpy as np
from figures import Table, duration, main
from tclab import TCLabModel

import gpcontrol as gpc

STEP, LOGS, ROWS, PHASE = 10.0, 4, 150, 100
# The set-points, the room's temperature, and the first heater's power.
PHASES = [
    ((45, 38), 21, 200),
    ((55, 42), 21, 200),
    ((55, 42), 15, 200),
    ((55, 42), 15, 160),
    ((40, 35), 15, 160),
    ((40, 35), 24, 200),
]
SIGNALS = {"dt": STEP, "states": {"T1": (10, 95), "T2": (10, 80)}, "inputs": {"Q1": (0, 100), "Q2": (0, 100)}}
SET_POINTS = {"r1": (38, 56), "r2": (33, 43)}
CONSTANTS = {"gain1": (0, 0.02), "gain2": (0, 0.02), "loss": (0, 0.03), "coupling": (0, 0.01)}
RISK = 0.01
LOADS = {"Q1": (-25, 15), "Q2": (-25, 15)}


class Board:
    """The simulator, on a clock of its own."""

    def __init__(self):
        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = TCLabModel(synced=False)
        self.lab.tlast = self.time = 0.0

    def read(self):
        return np.array([self.lab.T1, self.lab.T2])

    def heat(self, powers):
        self.lab.Q1(float(powers[0]))
        self.lab.Q2(float(powers[1]))
        self.time += STEP
        self.lab.update(self.time)


def record(rng):
    board, rows = Board(), []
    for powers in np.repeat(rng.uniform(0, 100, (ROWS // 15, 2)), 15, axis=0):
        rows.append([board.time, *board.read(), *powers])
        board.heat(powers)
    return dict(zip(("time", "T1", "T2", "Q1", "Q2"), np.transpose(rows), strict=True))


def rough(x, u, p):
    """One temperature for each heater and its sensor, where the board has two."""
    _, _, gain1, gain2, loss, coupling = p
    flow = coupling * (x[0] - x[1])
    return [gain1 * u[0] - loss * (x[0] - 21) - flow, gain2 * u[1] - loss * (x[1] - 21) + flow]


def fitted(tables, *, equations):
    if equations:
        plant = gpc.Plant.from_ode(rough, parameters=SET_POINTS | CONSTANTS, **SIGNALS)
    else:
        plant = gpc.Plant(None, parameters=SET_POINTS, **SIGNALS)
    logs = [gpc.read_log(table, plant) for table in tables]
    return gpc.UncertainPlant(plant, unknown=list(CONSTANTS) * equations, loads=LOADS).fit(logs, workers=1)


def firmware(model):
    mpc = gpc.MPC(
        model.mean_plant,
        horizon=20,
        Q={"T1": 1, "T2": 1},
        R=[1e-3, 1e-3],
        equilibrium=lambda p: {"T1": p[0], "T2": p[1]},
        start={"T1": (18, 60), "T2": (18, 48)},
    )
    controller = gpc.distill(mpc, model=model, risk=RISK, workers=1)
    with tempfile.TemporaryDirectory() as folder:
        controller.export_c(folder, name="board")
    return controller


def pi_controller(gain, reset):
    """Its integral stops while a heater is at a limit."""
    integral = np.zeros(2)

    def law(readings, set_points):
        error = np.subtract(set_points, readings)
        wanted = gain * (error + integral + error * STEP / reset)
        integral[:] += np.where((wanted > 0) & (wanted < 100), error * STEP / reset, 0)
        return np.clip(wanted, 0, 100)

    return law


def errors(law):
    """The summed absolute error of the readings in K·s, and the largest mean error over the end of a phase."""
    board, found = Board(), []
    for set_points, board.lab.Ta, board.lab.P1 in PHASES:
        for _ in range(PHASE):
            readings = board.read()
            found.append(readings - set_points)
            board.heat(law(readings, set_points))
    ends = np.reshape(found, (len(PHASES), PHASE, 2))[:, -PHASE // 5 :]
    return STEP * np.abs(found).sum(), np.abs(ends.mean(axis=1)).max()


def measure():
    random.seed(0)
    rng = np.random.default_rng(0)
    tables = [record(rng) for _ in range(LOGS)]
    total, offset = min(errors(pi_controller(*each)) for each in itertools.product((5, 10, 20, 30), (60, 120, 240)))
    rows = [["The best of twelve PI controllers", f"{total:,.0f}", f"{offset:.2f}", "", "", ""]]
    for title, equations in (("Rough equations", True), ("No equations", False)):
        start = time.process_time()
        model = fitted(tables, equations=equations)
        controller = firmware(model)
        seconds, certified = time.process_time() - start, "yes" if controller.certificate.certified else "no"
        total, offset = errors(controller.start())
        rows.append([title, f"{total:,.0f}", f"{offset:.2f}", model.trust, certified, duration(seconds)])
    method = (
        f"`read_log`, `fit`, `MPC` and `distill` at risk {RISK}, on {LOGS} logs of {ROWS} rows of `tclab`'s "
        "simulated board, with a load on each heater. The compiled firmware then runs that board through six phases, "
        "in which the set-points, the room's temperature and a heater's power step. The offset is the largest mean "
        "error over the last fifth of a phase."
    )
    columns = ["Controller", "Summed error, K·s", "Offset, K", "Backtest", "Certified", "CPU time"]
    return [Table("A heater, from logs to firmware", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
