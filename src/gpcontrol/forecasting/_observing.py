"""Whether a forecast puts an observer before its controller, and the words that say what the controller saw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop import Feedback, Scenario, is_sequence, observed
from gpcontrol.model import UncertainPlant
from gpcontrol.observer import AbstractObserver, design_observer
from gpcontrol.plant import Plant, Signals
from gpcontrol.teachers import AbstractTeacher

_STARTS = 1000


def sensing(
    controller: Any,
    feedback: Feedback,
    model: UncertainPlant,
    scenario: Scenario,
    wanted: bool | None,
    known_start: Array | None,
) -> tuple[Feedback, str]:
    """What the loop is to run, and a sentence on what it reads, which is empty where that is simply the state.

    `wanted` is the forecast's option `observer`. `known_start` (n_states,) is the estimate that a log has led up to.
    """
    plant, signature = model.plant, feedback.signature
    late = f" Each input acts {plant.delay} step(s) after it is sent." if plant.delay else ""
    if is_sequence(controller):
        return feedback, late.strip()
    if isinstance(own := getattr(controller, "observer", None), AbstractObserver):
        return feedback, f"The controller reads {_listed(own.outputs.names)} through its own observer.{late}"
    unmeasured = [name for name in signature.states.names if name in plant.unmeasured]
    if wanted is False or not (unmeasured or wanted):
        reads = f"The controller reads {_listed(signature.states.names)} with no observer.{late}"
        return feedback, "" if plant.is_ideal else reads

    starts = _drawn_starts(controller, plant) if known_start is None else known_start[None]
    try:
        observer = design_observer(
            model, signature, start=_start_box(controller, plant), starts=starts, told=scenario.given
        )
    except Error as error:
        raise Error(f"{error} For a controller that reads the raw outputs, pass observer=False.") from error
    if scenario.waiting is not None:
        driven = [plant.inputs.index(name) for name in signature.inputs.names]
        observer = replace(observer, waiting=scenario.waiting[:, driven])
    words = (
        f"The controller gets an observer's estimate of {_listed(signature.states.names + observer.estimated)} from "
        f"the readings of {_listed(plant.outputs.names)}"
    )
    words += f", as nothing measures {_listed(unmeasured)}." if unmeasured else "."
    words += f"{late} The observer predicts over that delay." if late else ""
    return observed(feedback, observer), words


def _drawn_starts(controller: Any, plant: Plant) -> Array | None:
    """States (n, n_states) from which a teacher of this plant was made to start."""
    if not isinstance(controller, AbstractTeacher) or controller.signature.states.names != plant.states.names:
        return None
    return np.asarray(controller.signature.blocks(controller.draw(np.random.default_rng(0), _STARTS)).states)


def _start_box(controller: Any, plant: Plant) -> Signals | None:
    """Where the controller was made to start. That is all that its observer knows of the start: it is not told `x0`."""
    if (certificate := getattr(controller, "certificate", None)) is not None:
        return Signals.parse(
            "start", {name: pair for name, pair in certificate.start.items() if name in plant.states.names}
        )
    box = getattr(controller, "start", None)
    return box if isinstance(box, Signals) else None


def _listed(names: tuple[str, ...] | list[str]) -> str:
    return ", ".join(names)
