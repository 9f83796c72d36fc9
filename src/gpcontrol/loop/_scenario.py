"""What is simulated: where runs start, how long they are, and the parameters at each step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop._scoring import Scoring
from gpcontrol.model import Realisations, UncertainPlant
from gpcontrol.plant import Signature


@dataclass(frozen=True, eq=False)
class Scenario:
    """The question that a simulation answers. `x0`, `own` and `previous` are for all runs, or have a row for each.

    Attributes:
        names: The plant's parameters, and then those that only the controller has.
        given: The names whose values the plant takes from here. It draws the others.
        schedule, own: At step `t`, a run's parameters are `schedule[t] + own`. For one that is drawn, this is the
            typical value: the controller never sees the draw. `schedule` is (length, n_names), or (count, length,
            n_names) with one for each run. Past its end its last values are held.
        previous: The input before the first step, which goes on acting over the plant's delay. Without a delay, the
            first move is judged only if it was given.
        disturbance: The bound (n_states,) on what is added to each state at each step.
        waiting: The inputs (delay, n_inputs) that were sent before the run and have yet to act, if not `previous`.
        realisations: A row for each run, in place of new draws from the model.
        steps: The length of each run. By default it is that of the schedule, which may go on for a preview to see.
        memory: (count, k) takes the place of the last k entries of a compiled controller's first memory. The runs
            then keep each one's last memory.
        scoring: What to note of each run besides its limits.
    """

    x0: Array
    names: tuple[str, ...]
    given: frozenset[str]
    schedule: Array
    own: Array
    previous: Array
    previous_is_given: bool
    disturbance: Array
    waiting: Array | None = None
    realisations: Realisations | None = None
    steps: int = -1
    memory: Array | None = None
    scoring: Scoring | None = None

    def __post_init__(self) -> None:
        if self.steps < 0:
            vars(self)["steps"] = self.schedule.shape[-2]

    @property
    def figures(self) -> int:
        """How many figures are noted of each run."""
        return 0 if self.scoring is None else self.scoring.count

    @property
    def held(self) -> dict[str, float]:
        """The first value of each parameter that is given."""
        first = self.schedules(range(1))[0, 0]
        return {name: value for name, value in zip(self.names, first, strict=True) if name in self.given}

    def starts(self, rows: range) -> tuple[Array, Array, Array]:
        """`x0`, `own` and `previous` with a row for each of these runs. Runs past the last given repeat it."""
        indices = np.arange(rows.start, rows.stop)
        x0, own, previous = (np.atleast_2d(v).take(indices, 0, mode="clip") for v in (self.x0, self.own, self.previous))
        return x0, own, previous

    def schedules(self, rows: range) -> Array:
        """Those of these runs, (len(rows), length, n_names). If all runs share one, there is only that."""
        return self.schedule[None] if self.schedule.ndim == 2 else self.schedule.take(rows, 0, mode="clip")

    def draw(self, model: UncertainPlant, rows: range, rng: np.random.Generator) -> Realisations:
        """The realisations of these runs."""
        if self.realisations is None:
            return model.draw(rng, len(rows), self.held)
        return Realisations(*(values.take(rows, 0, mode="clip") for values in vars(self.realisations).values()))

    def for_plant(self, model: UncertainPlant) -> Scenario:
        """The same question about another plant, whose own parameters must come first."""
        own = model.plant.parameters.names
        _require(model, self.given)
        given = self.given - set(model.drawn)
        columns = dict(zip(self.names, self.schedule.T, strict=True))
        names = (*own, *(name for name in self.names if name not in own))
        schedule = np.zeros((len(self.schedule), len(names)))
        for index, name in enumerate(names):
            schedule[:, index] = columns.get(name, 0.0)
        return replace(self, names=names, given=given, schedule=schedule, own=np.zeros(len(names)))


def scenario_at(
    signature: Signature, arguments: Array, steps: int, disturbance: Array, schedule: Array | None = None
) -> Scenario:
    """A run from each of a controller's `arguments` (count, n_args).

    The parameters follow `schedule` (count, length, n_parameters), or else what the arguments foresee of them.
    """
    blocks, names = signature.blocks(arguments), signature.parameters.names
    before = blocks.previous if signature.previous else np.clip(0.0, signature.inputs.low, signature.inputs.high)
    schedule = signature.over_horizon(arguments) if schedule is None else schedule
    own, given = np.zeros(len(names)), frozenset(names)
    return Scenario(blocks.states, names, given, schedule, own, before, signature.previous, disturbance, steps=steps)


def scenario_of(
    model: UncertainPlant,
    x0: ArrayLike | Mapping[str, float],
    steps: int,
    parameters: Mapping[str, ArrayLike] | None,
    previous_input: ArrayLike | None,
    signature: Signature | None = None,
) -> Scenario:
    """Check the user's arguments. A parameter that the controller's `signature` previews may go on past the run."""
    plant, parameters = model.plant, {} if parameters is None else parameters
    if arrays.labels(parameters) is None:
        raise Error("parameters must map each name to a number, or to a sequence with one number for each step.")
    parameters = dict(parameters)
    _require(model, frozenset(parameters))
    values: dict[str, ArrayLike] = dict(model.drawn_means)
    previewed = () if signature is None else signature.preview
    length = steps + (signature.ahead + plant.delay if signature is not None and previewed else 0)
    for name, value in parameters.items():
        values[name] = _over_time(name, value, None if name in previewed else steps).take(range(length), mode="clip")
    names = (*plant.parameters.names, *(name for name in parameters if name not in plant.parameters.names))
    schedule = np.empty((length, len(names)))
    for index, name in enumerate(names):
        schedule[:, index] = values[name]
    previous = (
        plant.idle_input
        if previous_input is None
        else arrays.vector("previous_input", previous_input, plant.inputs.names)
    )
    start = arrays.vector("x0", x0, plant.states.names)
    own, given = np.zeros(len(names)), frozenset(parameters)
    calm = np.zeros_like(start)
    return Scenario(start, names, given, schedule, own, previous, previous_input is not None, calm, steps=steps)


def _require(model: UncertainPlant, given: frozenset[str]) -> None:
    for name in model.plant.parameters.names:
        if name not in given and name not in model.drawn:
            raise Error(
                f"The plant's parameter {name!r} has no value. Pass parameters={{{name!r}: ...}}, "
                "or list it as unknown or varying in the model."
            )


def _over_time(name: str, value: ArrayLike, steps: int | None) -> Array:
    """The values of a parameter as a row: one, or one for each of `steps` steps. A preview has any number."""
    values = arrays.floats(f"The parameter {name!r}", value)
    if steps is None and (values.ndim > 1 or not values.size):
        raise Error(f"The parameter {name!r} must be one number, or a sequence of them, not shape {values.shape}.")
    if steps is not None and values.shape not in ((), (steps,), (steps + 1,)):
        raise Error(
            f"The parameter {name!r} must be one number, or one for each of {steps} steps, not shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise Error(f"The parameter {name!r} must be finite at every step.")
    return np.atleast_1d(values)[:steps]
