"""What is known about a plant, and how much is not."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.logs import Log
from gpcontrol.plant import Plant
from gpcontrol.storage import PathLike

if TYPE_CHECKING:
    from gpcontrol.model import Backtest, FittedPosterior

JITTER = 1e-8
"""The noise variance of the values at inducing points, as a fraction of the mean prior variance there."""

MAX_DATA = 4000
UNCHECKED = (
    "This model has never been checked against data. A forecast holds for plants drawn from the model, and says "
    "nothing about a real plant that the model does not describe. Fit it to logged runs to have it backtested."
)

Sizes = ArrayLike | Mapping[str, float] | None


@dataclass(frozen=True, eq=False)
class Residuals:
    """Noisy `values` (N, n_states) of the unknown dynamics at `points` (N, n_states + n_inputs)."""

    points: Array
    values: Array


@dataclass(frozen=True, eq=False)
class Worlds:
    """What stays constant within a run, one row for each run.

    `parameters` is (count, len(model.drawn)). `offset` and `start`, the error of the starting state, are
    (count, n_states), and `sensor_offset` is (count, n_outputs). `values` (count, n_states, M) is the unknown dynamics
    at the M inducing points.
    """

    parameters: Array
    offset: Array
    sensor_offset: Array
    start: Array
    values: Array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class UncertainPlant:
    """The plant `x⁺ = f(x, u, p) + g(x, u) + offset + w`, read by sensors as `h(x) + sensor offset + v`.

    `f` is `plant`, and `h` its outputs. `g` is a Gaussian process for each state, over the states and then the inputs.
    Every `*_std` is one number, one for each state, or a mapping from state names, and is zero when left out. Those of
    the sensors go by output.

    Args:
        kernel: The covariance of `g`: one kernel for all states, or a list with a kernel or None for each.
        noise_std: Of the process noise `w`, new at every step.
        measurement_std: Of the measurement noise `v`, which the controller sees.
        start_std: Of the starting state around `x0`.
        offset_std: Of the offset of the dynamics, drawn once for each run.
        sensor_offset_std: Of the offset of the sensors, drawn once for each run.
        data: Exactly measured transitions `(x, u, x_next)`, of shapes (N, n_states), (N, n_inputs) and (N, n_states).
        unknown: Names of parameters that are constants to be fitted. Until then they are uniform over their limits.
        varying: Likewise, for parameters that also differ from run to run.
        conditions: Names of given parameters, such as the room's temperature, that may explain how runs differ. A fit
            learns how the varying parameters and the offsets follow their values at the start of a run.
    """

    plant: Plant
    kernels: tuple[Kernel | None, ...]
    noise_std: Array
    measurement_std: Array
    start_std: Array
    offset_std: Array
    sensor_offset_std: Array
    unknown: tuple[str, ...]
    varying: tuple[str, ...]
    conditions: tuple[str, ...]
    data: Residuals | None = None
    inducing: Array | None = None
    posterior: FittedPosterior | None = None
    backtest: Backtest | None = None
    trust: str = "unchecked"
    verdict: str = UNCHECKED

    def __init__(
        self,
        plant: Plant,
        *,
        kernel: Kernel | Sequence[Kernel | None] | None = None,
        noise_std: Sizes = None,
        measurement_std: Sizes = None,
        start_std: Sizes = None,
        offset_std: Sizes = None,
        sensor_offset_std: Sizes = None,
        data: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
        unknown: Sequence[str] = (),
        varying: Sequence[str] = (),
        conditions: Sequence[str] = (),
    ) -> None:
        if not isinstance(plant, Plant):
            raise Error(f"UncertainPlant takes a gpc.Plant, not {type(plant).__name__}.")
        sizes = {
            "noise_std": noise_std,
            "measurement_std": measurement_std,
            "start_std": start_std,
            "offset_std": offset_std,
            "sensor_offset_std": sensor_offset_std,
        }
        fields = vars(self)
        for name, size in sizes.items():
            signals = plant.outputs if name in ("measurement_std", "sensor_offset_std") else plant.states
            fields[name] = arrays.magnitudes(name, 0.0 if size is None else size, signals.names)
        fields.update(plant=plant, kernels=_kernels(kernel, plant), varying=_parameters("varying", varying, plant))
        fields["unknown"] = tuple(name for name in _parameters("unknown", unknown, plant) if name not in self.varying)
        fields["conditions"] = _parameters("conditions", conditions, plant)
        if both := [name for name in self.conditions if name in self.drawn]:
            raise Error(f"A condition is known for each run, so {both} cannot also be unknown or varying.")
        if data is not None:
            fields["data"] = self._residuals(data)

    @property
    def drawn(self) -> tuple[str, ...]:
        """The parameters that each rollout draws. A forecast is given the others."""
        return self.unknown + self.varying

    def draw(self, rng: np.random.Generator, count: int, given: Mapping[str, float] | None = None) -> Worlds:
        """Independent draws of what stays constant within a run.

        `given` holds the parameters that the user named, among them a fitted model's `conditions`. One that the model
        would draw is held at its value, and all else is drawn on that condition.
        """
        given = given or {}
        if self.posterior is not None:
            return self.posterior.draw(rng, count, self, given)
        limits, size = self.plant.parameters, len(self.kernels)
        columns = [limits.names.index(name) for name in self.drawn]
        parameters = rng.uniform(limits.low[columns], limits.high[columns], (count, len(columns)))
        for column, name in enumerate(self.drawn):
            parameters[:, column] = given.get(name, parameters[:, column])
        offset, sensor_offset, start = (
            std * rng.standard_normal((count, len(std)))
            for std in (self.offset_std, self.sensor_offset_std, self.start_std)
        )
        return Worlds(parameters, offset, sensor_offset, start, np.empty((count, size, 0)))

    @property
    def typical_parameters(self) -> dict[str, float]:
        """The mean of each drawn parameter, which is all that a controller knows of it."""
        if self.posterior is None:
            return {name: float(self.plant.parameters.centre[self.plant.parameters.index(name)]) for name in self.drawn}
        return {name: constant.value for name, constant in self.posterior.constants.items()}

    def replace(self, **fields: Any) -> UncertainPlant:
        """A copy with other values of some fields, which are taken as they are."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def fit(self, logs: Log | Sequence[Log], **options: Any) -> UncertainPlant:
        """A new model, with what the `logs` tell about the parameters, the noise and the unknown dynamics.

        Each log is one run. With several, each is also left out in turn, and the result is in `backtest`, `trust` and
        `verdict`. The kernel and the `*_std` of this model are starting values. A fitted model starts afresh.

        Args:
            backtest: False skips the backtest.
            residual: False fits no GP. Otherwise a model without any kernel gets one for each state.
            inducing: The most inducing points of the sparse GP, 64 by default.
            keep: Which of "kernel", "noise_std", "measurement_std" and "offset_std" stay as given.
            risk, steps, rollouts, seed, workers, executor, progress: As for `gpc.backtest`.
        """
        from gpcontrol import identification

        return identification.fit(self, logs, **options)

    def check(self, logs: Log | Sequence[Log], **options: Any) -> UncertainPlant:
        """This fitted model, with the verdict of `gpc.backtest` on new runs. A model that has failed stays failed."""
        from gpcontrol import identification

        return identification.check(self, logs, **options)

    def save(self, path: PathLike) -> None:
        """Write the model as numbers and text. `gpc.load` reads it back."""
        from gpcontrol.model._files import save_model

        save_model(self, path)

    def __repr__(self) -> str:
        return f"<UncertainPlant of {list(self.plant.states.names)}, {self.trust}>"

    def __str__(self) -> str:
        from gpcontrol.model._summary import summary

        return summary(self)

    def _residuals(self, data: tuple[ArrayLike, ArrayLike, ArrayLike]) -> Residuals:
        plant = self.plant
        if not isinstance(data, tuple | list) or len(data) != 3:
            raise Error("data must be three arrays (x, u, x_next). For logged runs, use model.fit(logs).")
        if plant.parameters.names:
            raise Error(
                "data needs a plant without parameters. Set them with plant.fix({...}), or use model.fit(logs)."
            )
        if not any(self.kernels):
            raise Error("data tells about the unknown dynamics, but the model has no kernel. Give one.")
        x, u, x_next = (np.atleast_1d(arrays.floats("data", part)) for part in data)
        x, u, x_next = (part[:, None] if part.ndim == 1 else part for part in (x, u, x_next))
        states, inputs = (len(x), len(plant.states.names)), (len(x), len(plant.inputs.names))
        if not len(x) or (x.shape, u.shape, x_next.shape) != (states, inputs, states):
            raise Error(
                f"data must have one row for each transition, in shapes {states}, {inputs} and {states}, "
                f"not {x.shape}, {u.shape} and {x_next.shape}."
            )
        if len(x) > MAX_DATA:
            raise Error(f"data has {len(x):,} rows, but the limit is {MAX_DATA:,}. model.fit(logs) takes more.")
        finite = np.isfinite(np.hstack([x, u, x_next])).all(axis=1)
        if not finite.all():
            raise Error(f"Row {int(finite.argmin())} of data is not finite. Leave it out.")
        return Residuals(np.hstack([x, u]), x_next - plant.step(x, u))


def _kernels(kernel: Kernel | Sequence[Kernel | None] | None, plant: Plant) -> tuple[Kernel | None, ...]:
    names = plant.states.names
    kernels = tuple(kernel) if isinstance(kernel, Sequence) else (kernel,) * len(names)
    if len(kernels) != len(names) or not all(k is None or isinstance(k, Kernel) for k in kernels):
        raise Error(f"kernel must be one of gpc.kernels, or a list with a kernel or None for each of {list(names)}.")
    for k in filter(None, kernels):
        k.check([*names, *plant.inputs.names])
    return kernels


def _parameters(what: str, names: Sequence[str], plant: Plant) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in chosen:
        if name not in plant.parameters.names:
            raise Error(f"{what} names {name!r}, but the plant's parameters are {list(plant.parameters.names)}.")
    return chosen
