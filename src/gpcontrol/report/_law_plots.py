"""Pictures of a distilled controller beside its teacher."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from gpcontrol.controller import Controller, KernelLaw
from gpcontrol.distillation import Evidence, Loops, Results, Slices
from gpcontrol.plant import Signals

_TEACHER, _CONTROLLER, _LIMIT, _INFEASIBLE = "#e69f00", "#0b5cad", "#c62828", "#c9ced6"
_GRID, _MOST_DOTS, _MOST_RUNS, _ACROSS = 140, 6000, 8, 3


def _panels(count: int, across: int = _ACROSS, height: float = 3.0) -> tuple[Figure, list[Any]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(9, 4.6 if count == 1 else height * down + 0.3), layout="constrained")
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(count)]


def _label(axes: Any, x: str, y: str) -> None:
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def _pairs(count: int) -> list[tuple[int, int]]:
    return [(min(i, count - 2), min(i + 1, count - 1)) for i in range(0, count, 2)]


def _frame(axes: Any, box: Signals, i: int, j: int) -> None:
    axes.set(xlim=(box.low[i], box.high[i]), ylim=(box.low[j], box.high[j]))
    _label(axes, box.names[i], box.names[j])


def _legend(figure: Figure, **entries: dict[str, Any]) -> None:
    handles = [Line2D([], [], label=label, **style) for label, style in entries.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)


def law(controller: Controller, evidence: Evidence) -> Figure:
    formula, pool = controller.formula, evidence.pool
    box, pairs = formula.box, _pairs(len(formula.box))
    figure, panels = _panels(len(pairs) * len(formula.rest), len(pairs) if len(pairs) > 1 else 2, 3.4)
    cells = [(k, i, j) for k in range(len(formula.rest)) for i, j in pairs]
    for axes, (k, i, j) in zip(panels, cells, strict=True):
        a, b = np.meshgrid(*(np.linspace(box.low[n], box.high[n], _GRID) for n in (i, j)))
        grid = np.tile(evidence.rest, (a.size, 1))
        grid[:, i], grid[:, j] = a.ravel(), b.ravel()
        values = controller(grid)[:, k]
        if len(box) == 2:
            nearest = KDTree(np.vstack([pool.arguments, pool.infeasible]) / box.radius).query(grid / box.radius)[1]
            values[nearest >= len(pool.arguments)] = np.nan
            axes.set_facecolor(_INFEASIBLE)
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
    pool, box = evidence.pool, evidence.law.signature.arguments
    figure, panels = _panels(len(_pairs(len(box))), height=3.4)
    kinds = {
        "infeasible": (pool.infeasible, {"color": _INFEASIBLE, "marker": ".", "ls": ""}),
        "solved": (pool.arguments, {"color": _CONTROLLER, "marker": ".", "ls": ""}),
        "failed": (pool.failed, {"color": _LIMIT, "marker": "x", "ls": ""}),
    }
    every = 1 + (len(pool.arguments) + len(pool.infeasible)) // _MOST_DOTS
    for axes, (i, j) in zip(panels, _pairs(len(box)), strict=True):
        for kind, (points, style) in kinds.items():
            shown = points if kind == "failed" else points[::every]
            axes.plot(shown[:, i], shown[:, j], ms=6 if kind == "failed" else 2.5, **style)
        _frame(axes, box, i, j)
    _legend(figure, **{kind: style for kind, (_, style) in kinds.items()})
    return figure


def lines(controller: Controller, slices: Slices) -> Figure:
    names, inputs = controller.formula.box.names, controller.signature.inputs.names
    figure, panels = _panels(len(names) * len(inputs), 2 if len(names) in (2, 4) else _ACROSS, 2.5)
    for axes, (k, i) in zip(panels, np.ndindex(len(inputs), len(names)), strict=True):
        fine = np.linspace(slices.arguments[i, 0], slices.arguments[i, -1], 300)
        axes.plot(slices.arguments[i, :, i], slices.inputs[i, :, k], "o", color=_TEACHER, ms=5)
        axes.plot(fine[:, i], controller(fine)[:, k], color=_CONTROLLER)
        _label(axes, names[i], inputs[k])
    _legend(figure, teacher={"color": _TEACHER, "marker": "o", "ls": ""}, controller={"color": _CONTROLLER})
    return figure


def errors(controller: Controller, results: Results) -> Figure:
    inputs = controller.signature.inputs.names
    figure, panels = _panels(2 * len(inputs), 2)
    for k, name in enumerate(inputs):
        signed, tolerance = results.errors[:, k], results.tolerance[k]
        scatter, tail = panels[2 * k : 2 * k + 2]
        scatter.plot(signed, ".", color=_CONTROLLER, ms=2)
        for side in (-1, 1):
            scatter.axhline(side * tolerance, color=_LIMIT)
        _label(scatter, "trial", f"error in {name}")
        sizes = np.sort(np.abs(signed[np.isfinite(signed)]))
        tail.semilogy(sizes, np.arange(len(sizes), 0, -1) / len(sizes), color=_CONTROLLER, drawstyle="steps-pre")
        tail.axvline(tolerance, color=_LIMIT)
        _label(tail, f"size of the error in {name}", "share of trials at or above it")
    _legend(figure, **{"largest error seen" if controller.certificate.measured else "tolerance": {"color": _LIMIT}})
    return figure


def loops(controller: Controller, runs: dict[str, Loops]) -> Figure:
    signature = controller.signature
    box, n = signature.states + signature.inputs, len(signature.states)
    figure, panels = _panels(len(box), height=2.8)
    styles: dict[str, dict[str, Any]] = {
        "teacher": {"color": _TEACHER, "lw": 3},
        "controller": {"color": _CONTROLLER, "lw": 1},
    }
    for column, axes in enumerate(panels):
        for name, style in styles.items():
            values = np.concatenate(
                [runs[name].arguments[:, :_MOST_RUNS, :n], runs[name].inputs[:, :_MOST_RUNS]], axis=2
            )
            steps = "default" if column < n else "steps-post"
            axes.plot(signature.dt * np.arange(len(values)), values[:, :, column], drawstyle=steps, **style)
        for limit in (box.low[column], box.high[column]):
            axes.axhline(limit, color=_LIMIT, lw=0.8)
        _label(axes, "time", box.names[column])
    _legend(figure, **styles)
    return figure
