"""A plant's sensors, carried over to another plant that a fit derives from it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gpcontrol.plant import Plant


def sensors_of(plant: Plant, names: Sequence[str] | None = None) -> dict[str, Callable[[Any], Any]]:
    """Some outputs of a plant, or all, as `Plant` takes them. They ignore any states after this plant's own."""

    def output(index: int, x: Any) -> Any:
        return plant.measure(x[: len(plant.states)])[index]

    return {name: functools.partial(output, plant.outputs.index(name)) for name in names or plant.outputs.names}
