"""`NAME_update`, one period of the whole loop: from the readings to the law's argument, then the step.

With an observer, the argument is its estimate, predicted over the delay. Without one the readings are the states.
"""

from typing import Any, NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._rounding import rounded

PATIENCE = 3
"""Without an observer, the periods for which an old reading stands in for one that is not finite.

More rides out a longer dropout, and drives the plant blind for longer when a sensor has failed.
"""


class State(NamedTuple):
    """The fields of the C struct `NAME_state`. The closed loop's memory holds them in this order."""

    input: Array
    argument: Array
    memory: Array


def first_state(formula: Formula) -> State:
    """What `NAME_init` writes."""
    inputs, observer = formula.signature.inputs, formula.observer
    nearest_zero = np.clip(0.0, *rounded(inputs.low, inputs.high, formula.precision))
    # After an observer's own memory stands the last finite value of each parameter that the user sets.
    memory = np.zeros(1) if observer is None else np.append(observer.initial, observer.parameters.centre)
    parts = nearest_zero, formula.box.centre, memory
    return State(*(part.astype(formula.precision).astype(float) for part in parts))


def context(formula: Formula) -> dict[str, Any]:
    """What `update.c.j2` needs. `kept` pairs each number that is used only if it is finite with its place."""
    ny, count = len(formula.interface.states), len(formula.interface.parameters)
    sources = [f"p[{j}]" for j in range(count)]
    if formula.observer is None:
        kept = [(source, f"s->argument[{i}]") for i, source in enumerate([*(f"y[{i}]" for i in range(ny)), *sources])]
    else:
        kept = [(source, f"s->memory[{i}]") for i, source in enumerate(sources, len(formula.observer.initial))]
    return {
        "ny": ny,
        "np": count,
        "kept": kept,
        "first": first_state(formula),
        "patience": PATIENCE,
        "not_a_number": "0x7fc00000u" if formula.precision == "float32" else "0x7ff8000000000000u",
    }
