"""Fits with no equations to records of real rigs. They are read from `shared/data`, beside the checkout."""

import time
from pathlib import Path

import numpy as np
from figures import Table, duration, main

import gpcontrol as gpc

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"
# The file, what it records, and the rows that are fitted.
RECORDS = [
    ("dc-motor", "DC motor and generator (SysIdentPy)", 500),
    ("dryer", "Hair dryer (DaISy)", 500),
    ("actuator", "Hydraulic actuator", 512),
    ("damper", "Magnetorheological damper", 2000),
]


def figures(name, rows):
    table = np.genfromtxt(FOLDER / f"{name}.csv", delimiter=",", names=True)
    u, y = table["u"], table["y"]
    limits = y.min() - np.ptp(y) / 2, y.max() + np.ptp(y) / 2
    plant = gpc.Plant(None, dt=1, states={"y": limits}, inputs={"u": (u.min(), u.max())})
    log, start = gpc.read_log({"u": u[:rows], "y": y[:rows]}, plant, period=1), time.process_time()
    model = gpc.UncertainPlant(plant).fit(log, workers=1)
    seconds = time.process_time() - start
    result = gpc.forecast(model, u[rows - 1 : -1, None], history=log, rollouts=1000, workers=1)
    tube, rest = result.tube(measured=True), y[rows:]
    error, width = np.sqrt(np.mean((result.mean[1:, 0] - rest) ** 2)), np.mean(tube.upper - tube.lower) / 2
    inside = np.mean((tube.lower[1:, 0] <= rest) & (rest <= tube.upper[1:, 0]))
    return [duration(seconds), model.trust, f"{error:.3g}", f"±{width:.3g}", f"{inside:.1%}"]


def measure():
    if not FOLDER.is_dir():
        return ["## Real records\n\nThe records are not part of this package, and were not beside this checkout.\n"]
    method = (
        "`fit` with default settings and no equations, on the first rows of each record. The rest is then run free, "
        "and compared with the tube of readings at risk 0.05. The time includes the backtest. The fit was developed "
        "with these four records in view. None is part of this package."
    )
    columns = ["Record", "Rows fitted", "CPU time", "Backtest", "RMSE", "Mean tube", "Readings inside"]
    rows = [[title, f"{count:,}", *figures(name, count)] for name, title, count in RECORDS]
    return [Table("Real records", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
