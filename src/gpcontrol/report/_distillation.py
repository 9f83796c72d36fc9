"""The files of a distillation: the C, the saved controller, `certificate.json` and `report.html`."""

import json
import timeit
from collections.abc import Callable

import numpy as np
from markupsafe import Markup

from gpcontrol.certification import Evidence
from gpcontrol.controller import Controller
from gpcontrol.errors import Error
from gpcontrol.export import Footprint
from gpcontrol.report import _law_plots as plots
from gpcontrol.report import _run_plots
from gpcontrol.report._page import page, picture, section, table


def distillation_files(
    controller: Controller,
    *,
    name: str = "controller",
    title: str = "controller",
    footprint: Callable[[], Footprint] | None = None,
) -> dict[str, str]:
    """Each file's text, by its name. The controller must come from `distill`, since a saved one has no samples.

    `footprint` is called once the pictures are drawn, so that another thread can link the code meanwhile.
    """
    if controller.evidence is None:
        raise Error("A loaded controller has no samples to report on. Distil it again: its solves are stored.")
    certificate = {"name": name, **controller.certificate.to_json(), "text": str(controller.certificate)}
    return controller.c_files(name) | {
        f"{name}.gpc": controller.document(),
        "certificate.json": json.dumps(certificate, indent=2, allow_nan=False) + "\n",
        "report.html": _report(controller, controller.evidence, title, footprint),
    }


def _report(controller: Controller, evidence: Evidence, title: str, footprint: Callable[[], Footprint] | None) -> str:
    certificate = controller.certificate
    sections = [Markup(certificate.html())]
    if certificate.match == "inputs":
        sections.append(section("The law", *_law(controller, evidence)))
    if evidence.loops:
        sections.append(section("Closed loops", *_loops(controller, evidence)))
    if evidence.results is not None and np.isfinite(evidence.results.errors).any():
        caption = "The error on the fresh states of the test, and how often it exceeds each size."
        sections.append(section("Error", picture(plots.errors(controller, evidence.results), caption)))
    if certificate.guard is not None:
        caption = "How far inside each limit the guard aims to keep the plant, at the least, in that limit's units."
        margins = [(limit, f"{margin:.3g}") for limit, margin in certificate.guard["margins"].items()]
        sections.append(section("The guard", caption, table(["Limit", "Margin"], margins)))
    sections.append(section("Time and cost", *_time_and_cost(controller, evidence)))
    if footprint is not None:
        shared = "The calls share code and run one at a time, so together they take less than their sum."
        sections.append(section("On a microcontroller", Markup(footprint().table.html()), shared))
    if evidence.teacher.conditions:
        rows = [
            (c.name, "holds" if c.holds else "FAILS", f"{c.margin:.1%}", c.method) for c in evidence.teacher.conditions
        ]
        sections.append(section("The robust design", table(["Condition", "Result", "Margin", "Checked"], rows)))
    return page(f"Distillation of {title}", sections)


def _law(controller: Controller, evidence: Evidence) -> list[Markup]:
    law = []
    if len(evidence.rest) > 1:
        caption = "The controller's law, with its points as circles. Triangles on the edge are points beyond it."
        if len(evidence.rest) > 2:
            caption = "Slices of the controller's law through the equilibrium. Its points are projected onto each."
        law.append(picture(plots.law(controller, evidence), caption))
        law.append(picture(plots.feasible_set(evidence), "The states that were solved, as the teacher judged them."))
    if evidence.slices is not None:
        caption = "Each argument varied alone, from the equilibrium. Where the teacher has no dot, it is infeasible."
        law.append(picture(plots.lines(controller, evidence.slices), caption))
    return law


def _loops(controller: Controller, evidence: Evidence) -> list[Markup]:
    """A network has no points to draw, and a slice says little in many dimensions, so its runs are shown more fully."""
    runs = evidence.loops
    caption = "Runs from the same starts under the teacher and the controller. Red lines are limits."
    if controller.certificate.model:
        caption += " Unlike the certified runs, these are on the teacher's exact plant, with no observer."
    pictures = [picture(plots.loops(controller, runs), caption)]
    if moving := evidence.teacher.moving:
        about = f"Missions beside their references: where the plant would rest for the present {', '.join(moving)}."
        about = about if evidence.teacher.has_rest else "Missions beside the parameters that move during them."
        pictures = [picture(_run_plots.missions(evidence.teacher, runs), about), *pictures]
    if controller.certificate.match == "runs":
        caption = "How near each run comes to the limits of each state, after its start."
        pictures.append(picture(_run_plots.margins(controller.signature, runs), caption))
        pictures.append(picture(_run_plots.costs(runs), "A dot for each pair of runs that broke no limit."))
    return pictures


def _time_and_cost(controller: Controller, evidence: Evidence) -> list[Markup | str]:
    batch = np.resize(evidence.pool.arguments, (2000, len(evidence.rest)))
    in_c = min(timeit.repeat(lambda: controller.compiled(batch), number=1, repeat=5)) / len(batch)
    in_python = min(timeit.repeat(lambda: controller(evidence.rest), number=200, repeat=5)) / 200
    cost = controller.certificate.cost or {}
    rows = [
        (label, _microseconds(seconds), f"{evidence.seconds_per_solve / seconds:,.0f}×",
         f"{cost[key]:.6g}" if cost else "not measured")
        for label, seconds, key in (
            ("Teacher", evidence.seconds_per_solve, "teacher"),
            ("Law, called from Python", in_python, "controller"),
            ("Law, in C, over a batch", in_c, "controller"),
        )
    ]  # fmt: skip
    return [
        table(["", "One step", "Speed-up", "Mean closed-loop cost"], rows),
        "Times are for the machine that made this report. They leave out any observer, check and guard. Calls in a "
        "batch do not wait for each other, so a single call takes longer.",
    ]


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:{',.0f' if seconds > 1e-4 else '.3g'}} µs"
