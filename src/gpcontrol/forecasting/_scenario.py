"""What a forecast is asked about: the start, the horizon and the parameters at each step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._model import UncertainPlant


@dataclass(frozen=True, eq=False)
class Scenario:
    """`schedule` (steps, len(names)) holds the plant's parameters, and then those that only the controller has.

    For a parameter that is drawn, not `given`, it holds the typical value: the controller never sees the draw.
    `previous` (n_inputs,) is the input before the first step.
    """

    x0: Array
    names: tuple[str, ...]
    given: frozenset[str]
    schedule: Array
    previous: Array
    previous_is_given: bool

    @property
    def steps(self) -> int:
        return len(self.schedule)

    def for_plant(self, model: UncertainPlant) -> Scenario:
        """The same question about another plant, whose own parameters must come first."""
        own = model.plant.parameters.names
        _require(model, self.given)
        given = self.given - set(model.drawn)
        columns = dict(zip(self.names, self.schedule.T, strict=True))
        names = (*own, *(name for name in self.names if name not in own))
        schedule = np.zeros((self.steps, len(names)))
        for index, name in enumerate(names):
            schedule[:, index] = columns.get(name, 0.0)
        return replace(self, names=names, given=given, schedule=schedule)


def scenario_of(
    model: UncertainPlant,
    x0: ArrayLike | Mapping[str, float],
    steps: int,
    parameters: Mapping[str, ArrayLike] | None,
    previous_input: ArrayLike | None,
) -> Scenario:
    """Check the user's arguments."""
    plant, parameters = model.plant, {} if parameters is None else parameters
    if not isinstance(parameters, Mapping):
        raise Error("parameters must map each name to a number, or to a sequence with one number for each step.")
    _require(model, frozenset(parameters))
    values: dict[str, ArrayLike] = dict(model.typical_parameters)
    values |= {name: _over_time(name, value, steps) for name, value in parameters.items()}
    names = (*plant.parameters.names, *(name for name in parameters if name not in plant.parameters.names))
    schedule = np.empty((steps, len(names)))
    for index, name in enumerate(names):
        schedule[:, index] = values[name]
    inputs = plant.inputs
    previous = (
        np.clip(0.0, inputs.low, inputs.high)
        if previous_input is None
        else arrays.vector("previous_input", previous_input, inputs.names)
    )
    start = arrays.vector("x0", x0, plant.states.names)
    return Scenario(start, names, frozenset(parameters), schedule, previous, previous_input is not None)


def _require(model: UncertainPlant, given: frozenset[str]) -> None:
    for name in model.plant.parameters.names:
        if name not in given and name not in model.drawn:
            raise Error(
                f"The plant's parameter {name!r} has no value. Pass parameters={{{name!r}: ...}}, "
                "or list it as unknown or varying in the model."
            )


def _over_time(name: str, value: ArrayLike, steps: int) -> Array:
    values = arrays.floats(f"The parameter {name!r}", value)
    if values.shape not in ((), (steps,), (steps + 1,)):
        raise Error(
            f"The parameter {name!r} must be one number, or one for each of {steps} steps, not shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise Error(f"The parameter {name!r} must be finite at every step.")
    return values[:steps] if values.ndim else values
