"""The examples with a preview: distilled, and then driven on outside simulators through their exported C.

python benchmarks/missions.py --seeds 1 car house      distils these rows
python benchmarks/missions.py car=stored.gpc           scores a stored controller
python benchmarks/missions.py --draw crazyflie=stored.gpc      also draws its flight for the README
"""

import argparse
import sys
import tempfile
from pathlib import Path

import command
import cortex_m4
import flight
import road
from exported_update import ExportedUpdate
from figures import Table, main
from matplotlib.figure import Figure

PICTURE = Path(__file__).resolve().parent.parent / "docs/images/crazyflie-flight.png"
PROBLEMS = {
    "crazyflie-exact": command.problem("crazyflie_exact"),
    "crazyflie": "crazyflie",
    "car": "car",
    "house": "house",
}
SECONDS = 15


def statuses(update):
    return ", ".join(f"{count} of status {status}" for status, count in sorted(update.statuses.items()) if status)


def flown(update, *, exact):
    standing = flight.fly(update.resume(flight.HOVER), SECONDS, exact=exact, standing=True)
    moving = flight.fly(update.resume(flight.HOVER), SECONDS, exact=exact)
    return f"{1000 * moving.rms:.1f} mm RMS, and {1000 * standing.rms:.1f} from a standing start"


def driven(update):
    run = road.drive(update.resume([0, 0]))
    side = "outside" if run.outside > 0 else "inside"
    return f"At worst {100 * abs(run.outside):.1f} cm {side} the corridor; {100 * run.rms:.1f} cm RMS elsewhere"


OUTSIDE = {
    "crazyflie-exact": lambda update: flown(update, exact=True),
    "crazyflie": lambda update: flown(update, exact=False),
    "car": driven,
}


def draw_flight(controller, path=PICTURE):
    """The figure eight beside its reference, and the distance between them."""
    with tempfile.TemporaryDirectory() as folder:
        update = ExportedUpdate(controller, folder).resume(flight.HOVER)
        run = flight.fly(update, 10, exact=controller.observer is None)
    figure = Figure(figsize=(9, 3), layout="constrained")
    above, error = figure.subplots(1, 2, width_ratios=[1.3, 1])
    above.plot(*flight.figure_eight(run.times).T[:2], color="#e69f00", linewidth=5, alpha=0.5, label="Reference")
    above.plot(*run.positions.T[:2], color="#0b5cad", linewidth=1, label="Flight")
    above.set(
        xlabel="x (m)",
        ylabel="y (m)",
        aspect="equal",
        adjustable="datalim",
        title="The exported C flies RotorPy's Crazyflie",
    )
    above.legend(loc="upper center", frameon=False, handlelength=1, borderaxespad=0)
    error.plot(run.times, 1000 * run.errors, color="#0b5cad", linewidth=1)
    title = f"{1000 * run.rms:.1f} mm RMS after {flight.SETTLED} s"
    error.set(xlabel="Time (s)", ylabel="Error (mm)", ylim=0, xlim=run.times[[0, -1]], title=title)
    for axes in (above, error):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def row(name, label, run):
    controller, certificate = run.controller, run.controller.certificate
    with tempfile.TemporaryDirectory() as folder:
        outside, size = "", cortex_m4.flash(controller, folder, "step")
        if name in OUTSIDE:
            outside = OUTSIDE[name](update := ExportedUpdate(controller, folder))
            outside += f" ({found})" if (found := statuses(update)) else ""
    cells = [f"`{name}`, {label}", run.verdict, run.excess, outside, run.watched, certificate.grace or 0]
    cells += [*run.spent, f"{size:,}"]
    print(*cells, sep=" | ", file=sys.stderr)
    return cells


def measure():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draw", action="store_true", help="draw the first flight of `crazyflie` for the README")
    asked, runs = command.asked(parser, PROBLEMS, seeds=3)
    rows = []
    for name, label, run in runs:
        rows.append(row(name, label, run))
        if asked.draw and name == "crazyflie":
            draw_flight(run.controller)
            asked.draw = False
    method = (
        "`gpcontrol distill` with default settings, from an empty cache to the written report. The exported C then "
        f"flies a figure eight for {SECONDS} s on RotorPy's Crazyflie, made 10% heavier, and the error counts after "
        f"{flight.SETTLED} s. `crazyflie-exact` reads all states at once and is told the mass. `crazyflie` has noisy "
        "sensors and a delay, and must find the mass. `car` drives CommonRoad's multi-body model past "
        f"{len(road.PARKED)} parked cars, and is judged at each step. The MPCs themselves give 1.4 mm with exact "
        "states, and 18.6 cm inside the corridor with 5.2 cm RMS. The car's law costs less than its MPC because it "
        "keeps less of the margin. Bytes are the flash of `step` on a Cortex-M4F."
    )
    columns = ["", "Certified", "Cost over the MPC's", "On the outside simulator", "Watched: mean, worst", "Grace"]
    return [Table("Missions", method, [*columns, "Time", "Memory", "Bytes of the law"], rows)]


if __name__ == "__main__":
    main(measure)
