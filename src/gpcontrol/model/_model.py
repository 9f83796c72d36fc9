"""What is known about a plant, and how much is not."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.logs import Log
from gpcontrol.model._posterior import FittedPosterior
from gpcontrol.model._saved import floats
from gpcontrol.model._tables import Rows, as_text
from gpcontrol.model._verdict import Backtest
from gpcontrol.model._worlds import Worlds
from gpcontrol.plant import Lags, Plant, pasts

KIND, VERSION = "model", 2
"""Of the file. Format 1 lacks the keys that are read with a default."""

MAX_DATA = 4000
UNCHECKED = (
    "This model has never been checked against data. A forecast holds for plants drawn from the model, and says "
    "nothing about a real plant that the model does not describe. Fit it to logged runs to have it backtested."
)

_NAMES = ("unknown", "varying", "conditions")
_SIZES = ("noise_std", "measurement_std", "start_std", "offset_std", "sensor_offset_std")

Sizes = ArrayLike | Mapping[str, float] | None


@dataclass(frozen=True, eq=False)
class Residuals:
    """Noisy `values` (N, n_states) of the unknown dynamics at `points` (N, n_states + n_inputs)."""

    points: Array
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

    Attributes:
        origin: The model as it was before a fit, which a backtest fits again.
        start_factor: `(n_states, k)`. The starting state is off by this times standard normals, besides `start_std`.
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
    start_factor: Array | None = None
    origin: UncertainPlant | None = None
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

    @property
    def lags(self) -> Lags:
        """How many past values of each signal a fit has added to `plant`, as further states."""
        return dict(self.plant.lags)

    @property
    def own_states(self) -> tuple[str, ...]:
        """The states that the user wrote down. Any others hold the past values in `lags`."""
        return self.plant.own_states

    @property
    def draws_stable(self) -> bool:
        """Whether a fit with no equations has ruled out plants whose linear terms are unstable."""
        return self.posterior is not None and self.posterior.stable

    def draw(self, rng: np.random.Generator, count: int, given: Mapping[str, Any] | None = None) -> Worlds:
        """Independent draws of what stays constant within a run.

        `given` holds the parameters that the user named, among them a fitted model's `conditions`. One that the model
        would draw is held at its value, and all else is drawn on that condition.
        """
        given = given or {}
        if self.posterior is not None:
            worlds = self.posterior.draw(rng, count, given)
            start, sensor_offset = (_normal(rng, count, std) for std in (self.start_std, self.sensor_offset_std))
            worlds = Worlds(worlds.parameters, worlds.offset, sensor_offset, start + worlds.start, worlds.values)
        else:
            limits = self.plant.parameters
            columns = [limits.names.index(name) for name in self.drawn]
            parameters = rng.uniform(limits.low[columns], limits.high[columns], (count, len(columns)))
            for column, name in enumerate(self.drawn):
                parameters[:, column] = given.get(name, parameters[:, column])
            sizes = self.offset_std, self.sensor_offset_std, self.start_std
            offset, sensor_offset, start = (_normal(rng, count, std) for std in sizes)
            worlds = Worlds(parameters, offset, sensor_offset, start, np.empty((count, len(self.kernels), 0)))
        if self.start_factor is not None:
            worlds.start[:] += rng.standard_normal((count, self.start_factor.shape[1])) @ self.start_factor.T
        return worlds

    @property
    def typical_parameters(self) -> dict[str, float]:
        """The mean of each drawn parameter, which is all that a controller knows of it."""
        if self.posterior is None:
            return {name: float(self.plant.parameters.centre[self.plant.parameters.index(name)]) for name in self.drawn}
        return {name: constant.value for name, constant in self.posterior.constants.items()}

    @property
    def mean_plant(self) -> Plant:
        """The plant to design a controller on: with the typical parameters, and the mean of a fitted GP added."""
        plant = self.plant.fix(self.typical_parameters)
        if self.posterior is None or not self.posterior.bases:
            return plant
        x, u, p = plant.function.sx_in()
        following = plant.function(x, u, p)
        for (i, basis), weights in zip(self.posterior.bases.items(), self.posterior.weights, strict=True):
            terms = (basis.kernel.expression(ca.vertcat(x, u), point) for point in basis.points)
            following[i] += ca.dot(ca.vertcat(*terms), basis.coefficients(weights))
        plant.function, plant.collocation = ca.Function("dynamics", [x, u, p], [following]), None
        return plant

    def replace(self, **fields: Any) -> UncertainPlant:
        """A copy with other values of some fields, which are taken as they are."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def fit(self, logs: Log | Sequence[Log], **options: Any) -> UncertainPlant:
        """A new model, with what the `logs` tell about the parameters, the noise and the unknown dynamics.

        Each log is one run. Each run, or each quarter of one long record, is also left out in turn, and the result is
        in `backtest`, `trust` and `verdict`. The kernel and the `*_std` of this model are starting values. A
        fitted model starts afresh.

        Args:
            backtest: False skips the backtest.
            residual: False keeps no GP. Otherwise one is tried, and kept if it lowers the error on unseen readings.
            lags: The past values that the model may use: one number for all logged states and inputs, or numbers by
                name. By default there are none if the plant has equations, and else they are chosen from the logs.
            inducing: The most inducing points of the sparse GP, 64 by default.
            keep: Which of "kernel", "noise_std", "measurement_std" and "offset_std" stay as given. With "readings",
                a sensor's spikes and repeated values are fitted like any other reading.
            risk, steps, rollouts, seed, workers, executor, progress: As for `gpc.backtest`.
        """
        from gpcontrol import identification

        return identification.fit(self, logs, **options)

    def check(self, logs: Log | Sequence[Log], **options: Any) -> UncertainPlant:
        """This fitted model, with a backtest on new runs added to its own. One that has failed stays failed."""
        from gpcontrol import identification

        return identification.check(self, logs, **options)

    def after(self, log: Log) -> tuple[UncertainPlant, Array]:
        """The model of how this logged run goes on, and the state `(n_states,)` that it seems to have reached."""
        from gpcontrol import identification

        return identification.after(self, log)

    def tables(self) -> list[Rows]:
        """The fitted values, the conditions and the noise levels; nothing for a model that is not fitted."""
        if self.posterior is None:
            return []
        states = [["state", "process noise", "offset, run to run", "GP", "range in the logs"]]
        for i, name in enumerate(self.own_states):
            sizes = (f"{std[i]:.2g}" for std in (self.noise_std, self.offset_std))
            visited = "{:.3g} to {:.3g}".format(*self.posterior.visited[:, i])
            states.append([name, *sizes, "yes" if self.kernels[i] else "no", visited])
        outputs = [["output", "measurement noise"]]
        outputs += [
            [name, f"{std:.2g}"] for name, std in zip(self.plant.outputs.names, self.measurement_std, strict=True)
        ]
        return [*self.posterior.tables(), states, outputs]

    def __repr__(self) -> str:
        return f"<UncertainPlant of {list(self.plant.states.names)}, {self.trust}>"

    def __str__(self) -> str:
        return as_text(self.verdict, self.tables() + (self.backtest.tables() if self.backtest else []))

    def save(self, path: storage.PathLike) -> None:
        """Write the model as numbers and text. `gpc.load` reads it back."""
        storage.write_document(path, KIND, VERSION, self.to_json())

    def to_json(self) -> dict[str, Any]:
        if self.start_factor is not None:
            raise Error(
                "This model describes how one run goes on, and cannot be saved. Save the one that it came from."
            )
        content: dict[str, Any] = {"plant": self.plant.to_json(), "model": self._settings(), "trust": self.trust}
        if self.posterior is not None and self.origin is not None:
            content["fit"] = self.posterior.to_json() | {"origin": self.origin._settings()}
            if self.origin.plant.fingerprint != self.plant.fingerprint:
                content["fit"]["origin_plant"] = self.origin.plant.to_json()
        if self.backtest is not None:
            content["backtest"] = self.backtest.to_json()
        return content | {"verdict": self.verdict}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> UncertainPlant:
        plant = Plant.from_json(content["plant"])
        model = cls._of(plant, content["model"]).replace(trust=str(content["trust"]), verdict=str(content["verdict"]))
        if fit := content.get("fit"):
            posterior = FittedPosterior.from_json(fit, plant, model.drawn, model.conditions, model.kernels)
            origin = cls._of(Plant.from_json(fit["origin_plant"]) if "origin_plant" in fit else plant, fit["origin"])
            inducing = posterior.inducing if posterior.bases else None
            model = model.replace(posterior=posterior, origin=origin, inducing=inducing)
        return model.replace(backtest=Backtest.from_json(content["backtest"]) if "backtest" in content else None)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_SIZES, *_NAMES)} | {
            "kernels": [kernel and kernel.to_json() for kernel in self.kernels],
            "lags": list(self.lags.items()),
            "data": self.data and asdict(self.data),
        }

    @classmethod
    def _of(cls, plant: Plant, saved: Mapping[str, Any]) -> UncertainPlant:
        """The inverse of `_settings`."""
        kernels = [kernel and Kernel.from_json(kernel) for kernel in saved["kernels"]]
        model = cls(plant, kernel=kernels, **{name: saved[name] for name in (*_SIZES, *_NAMES)})
        model = model.replace(plant=plant.with_lags(dict(saved.get("lags", []))))
        if (*model.own_states, *(past.name for past in pasts(model.lags))) != plant.states.names:
            raise ValueError("its lags are not among its states")
        if (data := saved["data"]) is None:
            return model
        count, n = len(data["points"]), len(plant.states)
        points, values = floats(data["points"], count, n + len(plant.inputs)), floats(data["values"], count, n)
        return model.replace(data=Residuals(points, values))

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


def _normal(rng: np.random.Generator, count: int, std: Array) -> Array:
    return std * rng.standard_normal((count, len(std)))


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
