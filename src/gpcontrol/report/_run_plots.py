"""Pictures of what a controller's runs cost, and of the room that they leave, beside the teacher's."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gpcontrol.certification import Loops
from gpcontrol.plant import Signature
from gpcontrol.report._panels import CONTROLLER, LIMIT, TEACHER, label, legend, new_panels
from gpcontrol.teachers import AbstractTeacher

_MISSIONS, _MOST_SIGNALS, _LETTERS_ACROSS = 2, 8, 80


def missions(teacher: AbstractTeacher, runs: dict[str, Loops]) -> Figure:
    """A column for each mission, and a row for each signal that a mission moves, or else for each state."""
    signature, count = teacher.signature, min(_MISSIONS, len(runs["controller"].costs))
    arguments = {name: loops.arguments[:, :count] for name, loops in runs.items()}
    either = np.where(np.isnan(arguments["controller"]), arguments["teacher"], arguments["controller"])
    parameters = signature.blocks(either).parameters
    rest = teacher.rest(np.vstack(np.where(np.isnan(either), teacher.start.centre, either))).reshape(
        *either.shape[:2], -1
    )
    rest[np.isnan(either[..., 0])] = np.nan
    travel = np.nan_to_num(np.fmax.reduce(rest) - np.fmin.reduce(rest)).max(axis=0)[: len(signature.states)]
    followed = np.flatnonzero(travel > 1e-3 * signature.states.radius).tolist()
    # Each row: its name, the place of its state if it is one, and its reference.
    rows: list[tuple[str, int | None, Any]] = [(signature.states.names[i], i, rest[..., i]) for i in followed]
    if not rows:
        rows = [(name, None, parameters[..., signature.parameters.index(name)]) for name in teacher.moving]
        rows += [(name, i, None) for i, name in enumerate(signature.states.names)]
    figure, panels = new_panels(count * len(rows := rows[:_MOST_SIGNALS]), count, 2.0)
    styles: dict[str, dict[str, Any]] = {
        "teacher": {"color": TEACHER, "lw": 3},
        "controller": {"color": CONTROLLER, "lw": 1},
        "reference": {"color": "black", "lw": 1, "ls": "--"},
    }
    time = signature.dt * np.arange(len(either))
    for axes, (row, run) in zip(panels, np.ndindex(len(rows), count), strict=True):
        name, state, reference = rows[row]
        for who, values in arguments.items() if state is not None else ():
            axes.plot(
                time, signature.blocks(values).states[:, run, state], zorder=1 + (who != "teacher"), **styles[who]
            )
        if reference is not None:
            axes.plot(time, reference[:, run], zorder=3, **styles["reference"])
        label(axes, "time", name)
    legend(figure, **styles)
    return figure


def margins(signature: Signature, runs: dict[str, Loops]) -> Figure:
    states, (figure, (axes,)) = signature.states, new_panels(1, height=3.4, tall=False)
    styles = {"teacher": {"color": TEACHER}, "controller": {"color": CONTROLLER}}
    for shift, (name, style) in zip((-0.15, 0.15), styles.items(), strict=True):
        distances = np.abs(signature.blocks(runs[name].arguments[1:]).states - states.centre) / states.radius
        room = 100 * (1 - np.fmax.reduce(distances, axis=0, initial=0.0))
        axes.plot(np.arange(len(states)) + shift, room.T, "_", ms=9, **style)
    axes.axhline(0, color=LIMIT)
    axes.set_yscale("symlog", linthresh=1)
    axes.yaxis.set_major_formatter("{x:g}")
    crowded = len(states) * max(map(len, states.names)) > _LETTERS_ACROSS
    axes.set_xticks(range(len(states)), states.names, parse_math=False, rotation=90 * crowded)
    axes.set_xlim(-0.5, len(states) - 0.5)
    axes.set_ylim(top=150)
    label(axes, "", "room left, % of the half-range")
    legend(figure, **styles)
    return figure


def costs(runs: dict[str, Loops]) -> Figure:
    figure, (axes,) = new_panels(1, tall=False)
    ours, theirs = runs["controller"].costs, runs["teacher"].costs
    axes.plot(theirs, ours - theirs, "o", color=CONTROLLER, ms=4)
    axes.axhline(0, color=TEACHER)
    label(axes, "cost of the teacher's run", "the controller's extra cost")
    return figure
