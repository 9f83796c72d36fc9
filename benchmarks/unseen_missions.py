"""Distilling missions that training was not tuned on, and examples whose set-points and loads jump in mid-run."""

import argparse
import sys

import command
from figures import Table, main

PREVIEWED, JUMPING = ["crane", "water_tower", "suspension"], ["servo_jumps", "motor_jumps", "buck"]
COLUMNS = ["", "Arguments", "Certified", "Cost over the MPC's", "Watched: mean, worst", "Grace", "Time", "Memory"]


def measure():
    problems, rows = {name: command.problem(name) for name in PREVIEWED + JUMPING} | {"buck": "buck"}, []
    for name, label, run in command.asked(argparse.ArgumentParser(description=__doc__), problems, seeds=1)[1]:
        cells = [f"`{name}`, {label}", len(run.controller.formula.box), run.verdict, run.excess, run.watched]
        rows.append((name, cells := [*cells, run.controller.certificate.grace or 0, *run.spent]))
        print(*cells, sep=" | ", file=sys.stderr)
    previewed, jumping = ([cells for name, cells in rows if name in names] for names in (PREVIEWED, JUMPING))
    return [
        Table(
            "Missions that training was not tuned on",
            "The files in `benchmarks/problems`, each with a preview and with default settings.",
            COLUMNS,
            previewed,
        ),
        Table(
            "Set-points and loads that jump",
            "The examples `servo`, `motor` and `buck`, with changes in mid-run that come without warning.",
            COLUMNS,
            jumping,
        ),
    ]


if __name__ == "__main__":
    main(measure)
