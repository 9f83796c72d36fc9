"""What a fit has learnt, as a law to draw each rollout's realisation from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import InducingBasis, Kernel
from gpcontrol.model._effects import Effects, split
from gpcontrol.model._excitation import Excitation
from gpcontrol.model._gaps import Gaps
from gpcontrol.model._local import LocalOffsets
from gpcontrol.model._realisations import JITTER, Realisations
from gpcontrol.model._saved import floats
from gpcontrol.model._tables import Rows
from gpcontrol.plant import Lags, Plant

KEEPABLE = ("kernel", "noise_std", "measurement_std", "offset_std", "readings")
MOST_INDUCING = 256
MOST_PASTS = 30
_REDRAWS = 1000
# The logs rule out a held value that is more standard deviations than this from the fitted one, so it describes a
# changed plant. The rest of the model follows it no further, or it would undo the change that the user asks about.
_PLAUSIBLE = 4.0


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that shape the model."""

    residual: bool = True
    inducing: int = 64
    keep: tuple[str, ...] = ()
    lags: Lags | None = None

    def to_clean(self, plant: Plant) -> tuple[str, ...]:
        """The outputs whose spikes and repeated values are left out."""
        return () if "readings" in self.keep else plant.outputs.names

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Settings:
        inducing, lags = arrays.count("inducing", saved["inducing"], most=MOST_INDUCING), saved.get("lags")
        return cls(bool(saved["residual"]), inducing, tuple(saved["keep"]), None if lags is None else saved_lags(lags))


def saved_lags(saved: Any) -> Lags:
    """The lags in a file, which size the model."""
    lags = {name: arrays.count("lags", count) for name, count in dict(saved).items()}
    arrays.count("The sum of the lags", sum(lags.values()), least=0, most=MOST_PASTS)
    return lags


class Constant(NamedTuple):
    """What a fit found for one parameter, in that parameter's units.

    Attributes:
        value: Its mean over the runs.
        std: The standard error of that mean.
        spread: Its standard deviation from run to run.
    """

    value: float
    std: float
    spread: float


@dataclass(frozen=True, eq=False)
class FittedPosterior:
    """The joint law of parameters, unlogged starts, offsets and the GP after a fit.

    Attributes:
        bases: The GP of each state that has one.
        mean, factor: What all runs share (see `split`) is `mean + factor @ z` for standard normal `z`.
        errors: The standard errors of the mean effects. They may be larger than `factor` implies.
        spread: A new run's effects deviate from that by `spread @ t`, for independent Student-t variables `t`.
        freedom: Their degrees of freedom. A spread that is estimated from few runs is itself uncertain.
        runs: The digests of the logs.
        visited: `(2, n + m)`, the least and greatest states and inputs in them.
        given: The least and greatest value in them of each parameter that is not fitted.
        longest: The steps of their longest segment, or 0 if that is not recorded.
        settled: Whether the iteration converged.
        stable: Whether draws keep to linear terms that are stable.
        local: In a model from a file of format 2, the offsets that act where the logs seldom were.
        gaps: Those that act between the levels at which the logs held an input.
        drift: `(n,)`, the share of the offsets in one quarter of a single record that carried over to the next.
        excitation: The patterns that the inputs showed, unless that is not recorded.
        same_row: For an output that moves with some inputs within one row of the logs, those that are not `early`.
        periods: For an output whose sensor was found to be slow, the steps from one new reading to the next.
        spikes: How many readings of an output were left out as faults of its sensor.
        start: `(n, effects + weights)`, how a run's starting state follows what was drawn for it. None stands for the
            beginning of an experiment, where only the unlogged states do.
        stated: The indices of the unlogged states that do not even then, since the user knows where they start.
    """

    settings: Settings
    effects: Effects
    bases: dict[int, InducingBasis]
    mean: Array
    factor: Array
    errors: Array
    spread: Array
    freedom: int
    runs: tuple[str, ...]
    visited: Array
    given: dict[str, tuple[float, float]]
    longest: int
    settled: bool
    stable: bool = False
    local: LocalOffsets | None = None
    gaps: Gaps | None = None
    periods: dict[str, int] = field(default_factory=dict)
    spikes: dict[str, int] = field(default_factory=dict)
    drift: Array | None = None
    excitation: Excitation | None = None
    same_row: dict[str, list[str]] = field(default_factory=dict)
    start: Array | None = None
    stated: tuple[int, ...] = ()

    @property
    def constants(self) -> dict[str, Constant]:
        """The fitted parameters, by name."""
        return dict(zip(self.effects.drawn, self._summary()[self.effects.parameters], strict=True))

    @property
    def starts(self) -> dict[str, Constant]:
        """Where the unlogged states started, by name."""
        names = [self.effects.plant.states.names[i] for i in self.effects.hidden]
        return dict(zip(names, self._summary()[self.effects.starts], strict=True))

    @property
    def inducing(self) -> Array:
        """The points `(M, n + m)` that all the GPs share."""
        return next((basis.points for basis in self.bases.values()), self.visited[:0])

    @property
    def weights(self) -> Array:
        """The mean weights `(len(bases), M)`."""
        shape = len(self.bases), len(self.inducing)
        return self.mean[self.effects.size :][: shape[0] * shape[1]].reshape(shape)

    def with_loads(self, values: Mapping[str, float], spread: float) -> FittedPosterior:
        """With these loads at these `values`, give or take `spread` half-ranges, whatever they were in the logs."""
        effects, columns = self.effects, [self.effects.drawn.index(name) for name in values]
        slopes = len(self.mean) - effects.size * np.arange(1, 1 + len(effects.conditions))
        shared = np.add.outer([0, *slopes], columns).astype(int).ravel()
        mean, factor, own = self.mean.copy(), self.factor.copy(), self.spread.copy()
        mean[shared], factor[shared], own[columns] = 0, 0, 0
        mean[columns] = (list(values.values()) - effects.centre[columns]) / effects.unit[columns]
        # What the other effects shared with a load, they keep as their own.
        others = np.flatnonzero(own.any(axis=1))
        root = np.zeros_like(own)
        root[np.ix_(others, others)] = np.linalg.qr(own[others].T).R.T
        root[columns, columns] = spread
        return replace(self, mean=mean, factor=factor, spread=root) if values else self

    def tables(self) -> list[Rows]:
        """The fitted values and the conditions, where there are any."""
        values = self.constants | {f"start of {name}": start for name, start in self.starts.items()}
        constants = [["fitted", "value", "standard error", "run to run"]]
        constants += [[name, f"{c.value:.4g}", f"{c.std:.2g}", f"{c.spread:.2g}"] for name, c in values.items()]
        conditions = [["condition", "mean over runs", "standard deviation"]]
        conditions += [[name, f"{mean:.4g}", f"{std:.2g}"] for name, (mean, std) in self.effects.conditions.items()]
        return [table for table in (constants, conditions) if len(table) > 1]

    def to_json(self) -> dict[str, Any]:
        plain = ("mean", "factor", "errors", "spread", "freedom", "runs", "visited", "given", "longest", "settled")
        return {
            "settings": asdict(self.settings),
            **{name: getattr(self.effects, name) for name in ("hidden", "change", "conditions")},
            "inducing": self.inducing,
            "stable": self.stable,
            "periods": self.periods,
            "spikes": self.spikes,
            "excitation": self.excitation and asdict(self.excitation),
            "drift": self.drift,
            "same_row": self.same_row,
            "local": self.local and asdict(self.local),
            "gaps": self.gaps and asdict(self.gaps),
            **{name: getattr(self, name) for name in plain},
        }

    @classmethod
    def from_json(
        cls,
        saved: Mapping[str, Any],
        plant: Plant,
        drawn: tuple[str, ...],
        added: int,
        conditions: Sequence[str],
        kernels: Sequence[Kernel | None],
    ) -> FittedPosterior:
        n, width = len(plant.states), len(plant.states) + len(plant.inputs)
        count = arrays.count("The number of inducing points", len(saved["inducing"] or []), least=0, most=MOST_INDUCING)
        inducing = floats(saved["inducing"] or [], count, width)
        hidden = np.array([range(n).index(state) for state in saved["hidden"]], dtype=np.intp)
        scales = {name: tuple(saved["conditions"][name]) for name in conditions}
        effects = Effects(plant, drawn, hidden, floats(saved["change"], n), scales, added)
        bases = {i: InducingBasis(kernel, inducing, JITTER) for i, kernel in enumerate(kernels) if kernel}
        size = effects.size * (1 + len(scales)) + len(bases) * len(inducing)
        factor, runs = floats(saved["factor"], size, size), len(saved["runs"])
        return cls(
            settings=Settings.from_json(saved["settings"]),
            effects=effects,
            bases=bases,
            mean=floats(saved["mean"], size),
            factor=factor,
            errors=floats(saved.get("errors", np.linalg.norm(factor[: effects.size], axis=1)), effects.size),
            spread=floats(saved["spread"], effects.size, effects.size),
            freedom=arrays.count("freedom", saved.get("freedom", max(1, runs - 1 - len(scales)) if runs > 1 else 1000)),
            runs=tuple(saved["runs"]),
            visited=floats(saved["visited"], 2, width),
            given={name: (float(low), float(high)) for name, (low, high) in saved.get("given", {}).items()},
            longest=int(saved.get("longest", 0)),
            settled=bool(saved["settled"]),
            stable=bool(saved.get("stable")),
            local=LocalOffsets.from_json(saved["local"], n) if saved.get("local") else None,
            gaps=Gaps.from_json(saved["gaps"], n, len(plant.inputs)) if saved.get("gaps") else None,
            periods={name: arrays.count("periods", steps) for name, steps in saved.get("periods", {}).items()},
            spikes={name: arrays.count("spikes", count) for name, count in saved.get("spikes", {}).items()},
            excitation=Excitation.from_json(saved["excitation"], len(plant.inputs))
            if saved.get("excitation")
            else None,
            drift=None if saved.get("drift") is None else floats(saved["drift"], n),
            same_row={name: list(map(str, inputs)) for name, inputs in saved.get("same_row", {}).items()},
        )

    def _summary(self) -> list[Constant]:
        effects = self.effects
        std, spread = effects.unit * self.errors, effects.unit * np.linalg.norm(self.spread, axis=1)
        return [
            Constant(*row)
            for row in np.column_stack([effects.physical(self.mean[: effects.size]), std, spread]).tolist()
        ]

    def draw(self, rng: np.random.Generator, count: int, given: Mapping[str, Any]) -> Realisations:
        """See `UncertainPlant.draw`, which adds the sensors' offsets and the error in knowing the start.

        Unless a drawn parameter is held, each condition may have a value (count,) for each run.
        """
        effects, n = self.effects, len(self.effects.change)
        if missing := [name for name in effects.conditions if name not in given]:
            raise Error(f"How a run behaves follows {missing}, so a draw needs their values.")
        columns = np.broadcast_arrays([0.0], *(given.get(name, np.nan) for name in effects.plant.parameters.names))
        parameters = np.transpose(columns)[:, 1:]
        held = {
            i: (given[name] - effects.centre[i]) / effects.unit[i]
            for i, name in enumerate(effects.drawn)
            if name in given
        }
        conditions = effects.standardised(parameters)
        own, weights = self._within_limits(rng, count, conditions, held)
        physical, start = effects.physical(own), np.zeros((count, n))
        if self.start is None:
            start[:, effects.hidden] = (effects.unit * (own - self.mean[: effects.size]))[:, effects.starts]
            start[:, self.stated] = 0
        else:
            mean = split(np.tile(self.mean, (len(conditions), 1)), effects.size, conditions)
            start = (np.hstack([own, weights]) - np.hstack(mean)) @ self.start.T
        values = np.zeros((count, n, len(self.inducing)))
        for k, (i, basis) in enumerate(self.bases.items()):
            values[:, i] = weights[:, k * len(basis.points) : (k + 1) * len(basis.points)] @ basis.factor.T
        return Realisations(
            physical[:, effects.parameters], physical[:, effects.offsets], np.empty((count, 0)), start, values
        )

    def _within_limits(
        self, rng: np.random.Generator, count: int, conditions: Array, held: dict[int, float]
    ) -> tuple[Array, Array]:
        """Draw effects and weights again until the parameters are within their limits, which keeps the correlations."""
        size, waiting = self.effects.size, np.arange(count)
        kept = np.empty((count, len(self.mean) - size * conditions.shape[1]))
        free = [i for i in range(self.effects.bounded.stop) if i not in held]
        for _ in range(_REDRAWS):
            if not len(waiting):
                return kept[:, :size], kept[:, size:]
            rows = np.resize(waiting, max(count, 16))
            theta = self.mean + rng.standard_normal((len(rows), self.factor.shape[1])) @ self.factor.T
            own, weights = split(theta, size, conditions.take(rows, axis=0, mode="clip"))
            own += rng.standard_t(self.freedom, own.shape) @ self.spread.T
            drawn = np.hstack([own, weights])
            if held:
                drawn = self._holding(drawn, conditions, held)
            inside = np.all(np.abs(drawn[:, free]) <= 1, axis=1)
            if self.stable:
                inside &= self.effects.are_stable(drawn[:, :size])
            kept[rows[inside]], waiting = drawn[inside], np.setdiff1d(waiting, rows[inside])
        raise Error(
            f"Hardly any draw has all of {list(self.effects.drawn)} within their limits: the logs push them outside, "
            "cannot tell them apart, or were made under other conditions. Widen the limits, or fit fewer parameters."
        )

    def _holding(self, drawn: Array, conditions: Array, held: dict[int, float]) -> Array:
        """Condition draws `(count, effects + weights)` on the `held` effects, by Matheron's rule.

        Each draw moves by its regression on the held effects. That is exact for constants that all runs share, and
        treats the Student-t deviations of varying ones as normal.
        """
        size, columns, values = self.effects.size, list(held), np.array(list(held.values()))
        mean = np.concatenate(split(self.mean, size, conditions[0]))[columns]
        shared = np.hstack(split(self.factor.T, size, conditions))
        loadings = np.vstack([shared, np.pad(self.spread.T, ((0, 0), (0, shared.shape[1] - size)))])
        regression = np.linalg.lstsq(loadings[:, columns], loadings)[0]
        reach = _PLAUSIBLE * np.linalg.norm(loadings[:, columns], axis=0)
        drawn = drawn + (np.clip(values, mean - reach, mean + reach) - drawn[:, columns]) @ regression
        drawn[:, columns] = values
        return drawn
