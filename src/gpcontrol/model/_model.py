"""What is known about a plant, and how much is not."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.logs import Log
from gpcontrol.model._loads import load_name, with_loads, without_loads
from gpcontrol.model._posterior import FittedPosterior, Settings
from gpcontrol.model._realisations import Realisations
from gpcontrol.model._tables import Rows, as_text
from gpcontrol.model._verdict import Backtest
from gpcontrol.plant import Lags, Plant, Signals

MAX_DATA = 4000
_RANGE_DRAWS = 20_000
UNCHECKED = (
    "This model has never been checked against data, and says nothing about a real plant that it does not describe. "
    "Fit it to logged runs to have it backtested."
)

Sizes = ArrayLike | Mapping[str, float] | None


@dataclass(frozen=True, eq=False)
class Residuals:
    """Noisy `values` (N, n_states) of the unknown dynamics at `points` (N, n_states + n_inputs)."""

    points: Array
    values: Array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class UncertainPlant:
    """A plant together with what is not known about it: a *model* from which many possible plants can be drawn.

    Its step is `x⁺ = f(x, u, p) + g(x, u) + offset + w`, where `f` is the known `plant` and `g` is a Gaussian process
    (GP) for each state. Its sensors read the plant's outputs plus `sensor offset + v`. Printing it gives the verdict
    and what a fit has found.

    Each `*_std` is a standard deviation in the signal's own units: one number, one for each signal, or a dict by name.
    It is zero where it is left out. The two of the sensors go by output, and the others by state.

    Args:
        plant: The known part of the dynamics, with the limits and the sensors.
        kernel: The covariance of `g`, over the states and then the inputs: one kernel for all states, or a list with a
            kernel or None for each. By default there is no `g`, unless a fit adds one.
        noise_std: The size of the process noise `w`, which is new at every step.
        measurement_std: The size of the measurement noise `v`, which is new at every reading.
        start_std: The spread of a forecast's true start around its `x0`.
        offset_std: The size of the offset of the dynamics, which is drawn once for each run.
        sensor_offset_std: The size of the offset of the sensors, which is drawn once for each run.
        data: Exactly measured transitions `(x, u, x_next)`, on which `g` is conditioned. Their shapes are
            `(rows, n_states)`, `(rows, n_inputs)` and `(rows, n_states)`, with at most 4,000 rows. For noisy logs, use
            `fit`.
        unknown: The names of the parameters that are constants to be fitted. Until a fit, each run draws them uniformly
            within their limits.
        varying: The same for parameters that also differ from run to run.
        conditions: The names of parameters that are known for each run and may explain how runs differ, such as the
            room's temperature. A fit learns how the varying parameters and the offsets follow their values at the start
            of a run.
        loads: What may change at any time and is not measured, as `{name: (low, high)}`. The name is that of a
            parameter, of an input for an error in that input, or of a state for a push on it at every step. The last
            two become parameters of `plant`, named like `heater load`. A fit finds a load's value in the logs, and
            leaves its range as you stated it.

    Attributes:
        trust: The verdict in one word: `"unchecked"`, or after a backtest `"passed"`, `"inconclusive"` or `"failed"`.
        verdict: How far to rely on the model, in one paragraph.
        backtest: The `Backtest` behind that verdict, or None.
        posterior: What a fit has found, or None. Its `constants` map each fitted parameter's name to a `Constant`, and
            its `starts` give the usual start of each state that was not logged.
        plant: The known part of the dynamics, with any parameters and past values that were added for loads or by a
            fit.
        kernels: The kernel of each state's GP, or None for a state that has none.
        noise_std: The size of the process noise, `(n_states,)`. The other `*_std` are attributes too, and a fit sets
            those that it estimates.
        loads: The parameters of `plant` that are loads, with their ranges. Those that were added come last.
        loaded: The names of the inputs and states for whose loads a parameter was added.
        early: The inputs that a fit found to act within their own row of the logs. `plant` gets each a step early.
        origin: The model as it was before a fit, which a backtest fits again.
        start_factor: A matrix `(n_states, k)`, or None. Besides `start_std`, the starting state is off by this times
            standard normal variables.

    Examples:
        >>> leaky = gpc.UncertainPlant(plant, noise_std=0.005, measurement_std={"level": 0.01},
        ...                            loads={"level": (-0.02, 0)})
        >>> leaky.plant.parameters.limits, leaky.trust
        ({'level load': (-0.02, 0.0)}, 'unchecked')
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
    loads: Signals
    loaded: tuple[str, ...]
    early: tuple[str, ...] = ()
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
        loads: Mapping[str, tuple[float, float]] | None = None,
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
        stated = Signals.parse("loads", {} if loads is None else loads)
        own = [name for name in stated.names if name in plant.parameters.names]
        fields.update(plant=with_loads(plant, stated) if len(stated) else plant, kernels=_kernels(kernel, plant))
        fields["loaded"] = tuple(name for name in stated.names if name not in own)
        fields["loads"] = self.plant.parameters.only([*own, *map(load_name, self.loaded)])
        fields["varying"] = tuple(name for name in _parameters("varying", varying, plant) if name not in own)
        constant = _parameters("unknown", unknown, plant)
        fields["unknown"] = tuple(name for name in constant if name not in (*self.varying, *own))
        fields["conditions"] = _parameters("conditions", conditions, plant)
        if both := [name for name in self.conditions if name in self.drawn]:
            raise Error(f"A condition is known for each run, so {both} cannot also be unknown, varying or a load.")
        if data is not None:
            fields["data"] = self._residuals(plant, data)

    @property
    def drawn(self) -> tuple[str, ...]:
        """The parameters that each rollout draws. A forecast is given the others."""
        return self.unknown + self.varying + self.loads.names

    @property
    def unloaded_plant(self) -> Plant:
        """`plant` without the parameters that were added for loads on inputs and states."""
        return without_loads(self.plant, self.loaded)

    def on_plant(self, plant: Plant) -> UncertainPlant:
        """This model on another plant in place of `unloaded_plant`, with the same loads."""
        added = self.loads.only([load_name(name) for name in self.loaded])
        return self.replace(plant=with_loads(plant, Signals(self.loaded, added.low, added.high)))

    @property
    def lags(self) -> Lags:
        """How many past values of each signal a fit has added to `plant` as further states, in a dict by name."""
        return dict(self.plant.lags)

    @property
    def own_states(self) -> tuple[str, ...]:
        """The states that the user wrote down. Any others hold the past values in `lags`."""
        return self.plant.own_states

    @property
    def draws_stable(self) -> bool:
        """Whether a fit with no equations has ruled out plants whose linear terms are unstable."""
        return self.posterior is not None and self.posterior.stable

    def draw(self, rng: np.random.Generator, count: int, given: Mapping[str, Any] | None = None) -> Realisations:
        """Independent draws of what stays constant within a run.

        `given` holds the parameters that the user named, among them a fitted model's `conditions`. One that the model
        would draw is held at its value, and all else is drawn on that condition. A load is uniform over its
        range whatever the logs showed, unless the model describes how a logged run goes on.
        """
        given = given or {}
        if self.posterior is not None:
            drawn = self.posterior.draw(rng, count, {k: v for k, v in given.items() if k not in self.loads.names})
            for name, (low, high) in self.loads.limits.items():
                if name in given or self.posterior.start is None:
                    drawn.parameters[:, self.drawn.index(name)] = given.get(name, rng.uniform(low, high, count))
            start, sensor_offset = (_normal(rng, count, std) for std in (self.start_std, self.sensor_offset_std))
            drawn = Realisations(drawn.parameters, drawn.offset, sensor_offset, start + drawn.start, drawn.values)
        else:
            limits = self.plant.parameters
            columns = [limits.names.index(name) for name in self.drawn]
            parameters = rng.uniform(limits.low[columns], limits.high[columns], (count, len(columns)))
            for column, name in enumerate(self.drawn):
                parameters[:, column] = given.get(name, parameters[:, column])
            sizes = self.offset_std, self.sensor_offset_std, self.start_std
            offset, sensor_offset, start = (_normal(rng, count, std) for std in sizes)
            drawn = Realisations(parameters, offset, sensor_offset, start, np.empty((count, len(self.kernels), 0)))
        if self.start_factor is not None:
            drawn.start[:] += rng.standard_normal((count, self.start_factor.shape[1])) @ self.start_factor.T
        return drawn

    @property
    def drawn_means(self) -> dict[str, float]:
        """The mean of each parameter that runs draw, by name. A load's is its value in the logs, within its range."""
        box = self.plant.parameters.only(self.drawn)
        if self.posterior is None:
            return dict(zip(box.names, box.centre.tolist(), strict=True))
        means = {name: constant.value for name, constant in self.posterior.constants.items()}
        return means | {name: min(max(means[name], low), high) for name, (low, high) in self.loads.limits.items()}

    @property
    def typical_parameters(self) -> dict[str, float]:
        """The `drawn_means` without the loads, for `plant.fix`. The loads stay, for a controller to follow."""
        return {name: value for name, value in self.drawn_means.items() if name not in self.loads.names}

    def drawn_ranges(self, share: float = 0.999) -> Signals:
        """Give the range over which forecasts and trials draw each unknown or varying parameter, and each load.

        Args:
            share: After a fit, the share of the draws that a range is to hold, under conditions anywhere within their
                limits. Before a fit, and for a load, the range is the parameter's limits.

        Returns:
            The names and the ranges. The two ends of a range may be equal.
        """
        box, tail = self.plant.parameters.only(self.drawn), (1 - arrays.probability("share", share)) / 2
        if self.posterior is None or not self.drawn:
            return box
        rng, conditions = np.random.default_rng(0), self.plant.parameters.only(self.conditions)
        given = dict(zip(conditions.names, conditions.sample(rng, _RANGE_DRAWS).T, strict=True))
        ends = np.quantile(self.draw(rng, _RANGE_DRAWS, given).parameters, [tail, 1 - tail], axis=0)
        return Signals(box.names, *np.where(np.isin(box.names, self.loads.names), [box.low, box.high], ends))

    @property
    def mean_plant(self) -> Plant:
        """The `Plant` to design a controller on: with the typical parameters, and the mean of a fitted GP added.

        Each load stays a parameter, so that a controller on this plant has no steady error.
        """
        plant = self.plant.fix(self.typical_parameters)
        if self.posterior is None or not self.posterior.bases:
            return plant
        x, u, p = plant.function.sx_in()
        following = plant.function(x, u, p)
        for (i, basis), weights in zip(self.posterior.bases.items(), self.posterior.weights, strict=True):
            terms = (basis.kernel.expression(ca.vertcat(x, u), point) for point in basis.points)
            following[i] += ca.dot(ca.vertcat(*terms), basis.coefficients(weights))
        return plant.with_step(ca.Function("dynamics", [x, u, p], [following]))

    def replace(self, **fields: Any) -> UncertainPlant:
        """A copy with other values of some fields, which are taken as they are."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def fit(
        self,
        logs: Log | Sequence[Log],
        *,
        backtest: bool = True,
        residual: bool = Settings.residual,
        inducing: int = Settings.inducing,
        keep: Sequence[str] = (),
        lags: int | Lags | None = None,
        risk: float = 0.05,
        steps: int = 1000,
        rollouts: int | None = None,
        seed: int = 0,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> UncertainPlant:
        """Estimate the parameters, the noise and the unknown dynamics from recorded runs, and backtest the result.

        The kernel and the `*_std` of this model are starting values. A model that is already fitted starts again from
        its first description, so pass the old logs along with the new.

        Args:
            logs: One log from `read_log`, or a list with one for each run.
            backtest: Whether to backtest, given several logs or a long one. Each run, or each quarter of one long
                record, is left out in turn, and the model is fitted again to the rest.
            residual: Whether to try a GP for what the equations miss. It is kept if it lowers the error on unseen
                readings. At most 12 states can have one.
            inducing: The most inducing points of a GP, up to 256. At the default of 64, more than four GPs share 256 of
                them. Raise it for many states and inputs, or for dynamics with fine detail.
            keep: Which of `"kernel"`, `"noise_std"`, `"measurement_std"` and `"offset_std"` stay as you gave them. A
                kernel that is kept is never dropped, and gets no linear terms or chosen lags. With `"readings"`, a
                sensor's spikes and repeated values are fitted like any other reading, and feed-through is not fitted.
            lags: How many past values the model may use: one number for all logged states and inputs, or a dict by
                name. By default there are none if the plant has equations, and otherwise they are chosen from the logs.
            risk: As for `gpc.backtest`.
            steps: As for `gpc.backtest`.
            rollouts: As for `gpc.backtest`.
            seed: As for `gpc.backtest`. The fit itself is not random.
            workers: As for `gpc.backtest`.
            executor: As for `gpc.backtest`.
            progress: As for `gpc.backtest`.

        Returns:
            A new, fitted model. Its `trust` and `verdict` say how the backtest went.

        Examples:
            >>> unsure = gpc.Plant.from_ode(lambda x, u, p: [(u[0] - p[0] * np.sqrt(x[0])) / 2], dt=0.5,
            ...                             parameters={"hole": (0.1, 1)}, **limits)
            >>> run = gpc.read_log({"level": log.states[:, 0], "inflow": inflow}, unsure, period=0.5)
            >>> fitted = gpc.UncertainPlant(unsure, unknown=["hole"]).fit(run, residual=False, workers=1)
            >>> round(fitted.typical_parameters["hole"], 1)
            0.5
        """
        from gpcontrol import identification

        return identification.fit(
            self,
            logs,
            backtest=backtest,
            residual=residual,
            inducing=inducing,
            keep=keep,
            lags=lags,
            risk=risk,
            steps=steps,
            rollouts=rollouts,
            seed=seed,
            workers=workers,
            executor=executor,
            progress=progress,
        )

    def check(
        self,
        logs: Log | Sequence[Log],
        *,
        risk: float | None = None,
        steps: int = 1000,
        rollouts: int | None = None,
        seed: int = 0,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> UncertainPlant:
        """Backtest this fitted model on new runs, and add the evidence to its own.

        Args:
            logs: One log or a list of logs, which the model has not seen.
            risk: As for `gpc.backtest`. By default it is that of the model's own backtest.
            steps: As for `gpc.backtest`.
            rollouts: As for `gpc.backtest`.
            seed: As for `gpc.backtest`.
            workers: As for `gpc.backtest`.
            executor: As for `gpc.backtest`.
            progress: As for `gpc.backtest`.

        Returns:
            The same model, with the verdict of all its backtests. A model that has failed stays failed.
        """
        from gpcontrol import identification

        return identification.check(
            self,
            logs,
            risk=risk,
            steps=steps,
            rollouts=rollouts,
            seed=seed,
            workers=workers,
            executor=executor,
            progress=progress,
        )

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
        loads = [
            ["load", "range"],
            *([name, "{:.4g} to {:.4g}".format(*ends)] for name, ends in self.loads.limits.items()),
        ]
        return [*self.posterior.tables(), *[loads] * bool(self.loads), states, outputs]

    def __repr__(self) -> str:
        return f"<UncertainPlant of {list(self.plant.states.names)}, {self.trust}>"

    def __str__(self) -> str:
        return as_text(self.verdict, self.tables() + (self.backtest.tables() if self.backtest else []))

    def save(self, path: storage.PathLike) -> None:
        """Write the model to a file, as numbers and text. `gpc.load` reads it back.

        Args:
            path: The `.gpc` file.
        """
        from gpcontrol.model._files import save_model

        save_model(self, path)

    def to_json(self) -> dict[str, Any]:
        from gpcontrol.model._files import content_of

        return content_of(self)

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> UncertainPlant:
        from gpcontrol.model._files import model_of

        return model_of(content)

    def _residuals(self, plant: Plant, data: tuple[ArrayLike, ArrayLike, ArrayLike]) -> Residuals:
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
