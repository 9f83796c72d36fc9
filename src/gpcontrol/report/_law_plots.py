"""Pictures of a distilled controller beside its teacher."""

from typing import Any

import numpy as np
import scipy
from matplotlib.figure import Figure

from gpcontrol.certification import Evidence, Loops, Slices, TrialResults
from gpcontrol.controller import Controller, KernelLaw
from gpcontrol.plant import Signals
from gpcontrol.report._panels import (
    ACROSS,
    CONTROLLER,
    INFEASIBLE,
    LIMIT,
    TEACHER,
    even_panels,
    label,
    legend,
    new_panels,
)

_GRID, _MOST_DOTS, _MOST_RUNS = 140, 6000, 8


def _pairs(count: int) -> list[tuple[int, int]]:
    return [(min(i, count - 2), min(i + 1, count - 1)) for i in range(0, count, 2)]


def _frame(axes: Any, box: Signals, i: int, j: int) -> None:
    axes.set(xlim=(box.low[i], box.high[i]), ylim=(box.low[j], box.high[j]))
    label(axes, box.names[i], box.names[j])


def law(controller: Controller, evidence: Evidence) -> Figure:
    formula, pool = controller.formula, evidence.pool
    box, pairs = formula.box, _pairs(len(formula.box))
    figure, panels = new_panels(len(pairs) * len(formula.rest), len(pairs) if len(pairs) > 1 else 2, 3.4)
    cells = [(k, i, j) for k in range(len(formula.rest)) for i, j in pairs]
    for axes, (k, i, j) in zip(panels, cells, strict=True):
        a, b = np.meshgrid(*(np.linspace(box.low[n], box.high[n], _GRID) for n in (i, j)))
        grid = np.tile(evidence.rest, (a.size, 1))
        grid[:, i], grid[:, j] = a.ravel(), b.ravel()
        values = controller(grid)[:, k]
        if len(box) == 2:
            asked = scipy.spatial.KDTree(np.vstack([pool.arguments, pool.infeasible]) / box.radius)
            nearest = asked.query(grid / box.radius)[1]
            values[nearest >= len(pool.arguments)] = np.nan
            axes.set_facecolor(INFEASIBLE)
            axes.set_title("grey: the teacher is infeasible", fontsize=9, loc="right")
        mesh = axes.pcolormesh(a, b, values.reshape(a.shape), cmap="viridis")
        figure.colorbar(mesh).set_label(controller.signature.inputs.names[k], parse_math=False)
        basis = formula.law
        points = basis.points(basis.surfaces[k]) if isinstance(basis, KernelLaw) else controller.points
        for marker, shown in (("o", box.contains(points)), ("^", ~box.contains(points))):
            places = np.clip(points[shown], box.low, box.high)[:, [i, j]]
            axes.plot(*places.T, marker, mfc="white", mec="black", ms=5, clip_on=False)
        _frame(axes, box, i, j)
    return figure


def feasible_set(evidence: Evidence) -> Figure:
    pool, box = evidence.pool, evidence.teacher.signature.arguments
    figure, panels = new_panels(len(_pairs(len(box))), height=3.4)
    kinds = {
        "infeasible": (pool.infeasible, {"color": INFEASIBLE, "marker": ".", "ls": ""}),
        "solved": (pool.arguments, {"color": CONTROLLER, "marker": ".", "ls": ""}),
        "failed": (pool.failed, {"color": LIMIT, "marker": "x", "ls": ""}),
    }
    every = 1 + (len(pool.arguments) + len(pool.infeasible)) // _MOST_DOTS
    for axes, (i, j) in zip(panels, _pairs(len(box)), strict=True):
        for kind, (points, style) in kinds.items():
            shown = points if kind == "failed" else points[::every]
            axes.plot(shown[:, i], shown[:, j], ms=6 if kind == "failed" else 2.5, **style)
        _frame(axes, box, i, j)
    legend(figure, **{kind: style for kind, (_, style) in kinds.items()})
    return figure


def lines(controller: Controller, slices: Slices) -> Figure:
    names, inputs = controller.formula.box.names, controller.signature.inputs.names
    figure, panels = new_panels(len(names) * len(inputs), 2 if len(names) in (2, 4) else ACROSS, 2.5)
    for axes, (k, i) in zip(panels, np.ndindex(len(inputs), len(names)), strict=True):
        fine = np.linspace(slices.arguments[i, 0], slices.arguments[i, -1], 300)
        axes.plot(slices.arguments[i, :, i], slices.inputs[i, :, k], "o", color=TEACHER, ms=5)
        axes.plot(fine[:, i], controller(fine)[:, k], color=CONTROLLER)
        label(axes, names[i], inputs[k])
    legend(figure, teacher={"color": TEACHER, "marker": "o", "ls": ""}, controller={"color": CONTROLLER})
    return figure


def errors(controller: Controller, results: TrialResults) -> Figure:
    inputs = controller.signature.inputs.names
    figure, panels = even_panels(2 * len(inputs), 2)
    for k, name in enumerate(inputs):
        signed, tolerance = results.errors[:, k], results.tolerance[k]
        scatter, tail = panels[2 * k : 2 * k + 2]
        scatter.plot(signed, ".", color=CONTROLLER, ms=2)
        for side in (-1, 1):
            scatter.axhline(side * tolerance, color=LIMIT)
        label(scatter, "trial", f"error in {name}")
        sizes = np.sort(np.abs(signed[np.isfinite(signed)]))
        tail.semilogy(sizes, np.arange(len(sizes), 0, -1) / len(sizes), color=CONTROLLER, drawstyle="steps-pre")
        tail.yaxis.set_major_formatter("{x:g}")
        tail.minorticks_off()
        tail.axvline(tolerance, color=LIMIT)
        label(tail, f"size of the error in {name}", "share of trials at or above it")
    legend(figure, **{"largest error seen" if controller.certificate.measured else "tolerance": {"color": LIMIT}})
    return figure


def loops(controller: Controller, runs: dict[str, Loops]) -> Figure:
    signature = controller.signature
    box, n = signature.states + signature.inputs, len(signature.states)
    figure, panels = even_panels(len(box), height=2.8)
    styles: dict[str, dict[str, Any]] = {
        "teacher": {"color": TEACHER, "lw": 3},
        "controller": {"color": CONTROLLER, "lw": 1},
    }
    for column, axes in enumerate(panels):
        for name, style in styles.items():
            states = signature.blocks(runs[name].arguments[:, :_MOST_RUNS]).states
            values = np.concatenate([states, runs[name].inputs[:, :_MOST_RUNS]], axis=2)
            steps = "default" if column < n else "steps-post"
            axes.plot(signature.dt * np.arange(len(values)), values[:, :, column], drawstyle=steps, **style)
        for limit in (box.low[column], box.high[column]):
            axes.axhline(limit, color=LIMIT, lw=0.8)
        label(axes, "time", box.names[column])
    legend(figure, **styles)
    return figure
