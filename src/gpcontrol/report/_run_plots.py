"""Pictures of what a controller's runs cost, and of the room that they leave, beside the teacher's."""

import numpy as np
from matplotlib.figure import Figure

from gpcontrol.certification import Loops
from gpcontrol.plant import Signals
from gpcontrol.report._panels import CONTROLLER, LIMIT, TEACHER, label, legend, new_panels


def margins(states: Signals, runs: dict[str, Loops]) -> Figure:
    figure, (axes,) = new_panels(1)
    styles = {"teacher": {"color": TEACHER}, "controller": {"color": CONTROLLER}}
    for shift, (name, style) in zip((-0.15, 0.15), styles.items(), strict=True):
        distances = np.abs(runs[name].arguments[1:, :, : len(states)] - states.centre) / states.radius
        room = 100 * (1 - np.fmax.reduce(distances, axis=0, initial=0.0))
        axes.plot(np.arange(len(states)) + shift, room.T, "_", ms=9, **style)
    axes.axhline(0, color=LIMIT)
    axes.set_yscale("symlog", linthresh=1)
    axes.set_xticks(range(len(states)), states.names, parse_math=False)
    label(axes, "", "least distance from a limit, % of the half-range")
    legend(figure, **styles)
    return figure


def costs(runs: dict[str, Loops]) -> Figure:
    figure, (axes,) = new_panels(1)
    ours, theirs = runs["controller"].costs, runs["teacher"].costs
    axes.plot(theirs, ours - theirs, "o", color=CONTROLLER, ms=4)
    axes.axhline(0, color=TEACHER)
    label(axes, "cost of the teacher's run", "extra cost of the controller's run")
    return figure
