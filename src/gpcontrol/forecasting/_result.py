"""A forecast, and the questions that it answers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpcontrol import arrays, expr, stats
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._range import between_levels, excursions
from gpcontrol.loop import Runs, Scenario, limit_names
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Signals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ELLIPSOID_DIMENSION = 4000
# What the highest status of a compiled controller says of a run. That an observer takes a while to converge is no news.
_STATUSES = {
    1: "the controller's argument left the box that it was made for",
    2: "the controller skipped a reading",
    3: "the controller found no input that keeps the input constraints",
    5: "the controller stopped believing a sensor",
}


@dataclass(frozen=True)
class Rate:
    """How often something happened in independent runs. `float(rate)` is its `probability`.

    Attributes:
        count: The number of runs in which it happened.
        trials: The number of all runs.
        confidence: The confidence of `interval`.
    """

    count: int
    trials: int
    confidence: float

    @property
    def probability(self) -> float:
        """The share of the runs in which it happened, which estimates its probability."""
        return self.count / self.trials

    @property
    def interval(self) -> tuple[float, float]:
        """The exact two-sided interval `(low, high)` for the true probability."""
        return stats.risk_interval(self.count, self.trials, self.confidence)

    def __float__(self) -> float:
        return self.probability

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.count:,} of {self.trials:,} (probability {low:.3g} to {high:.3g})"

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"probability": self.probability, "interval": list(self.interval)}


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What `forecast` found. Printing it gives the verdict and the findings, and a notebook adds the picture.

    A rollout that diverged is NaN from that step on, and counts as a failure everywhere.

    Attributes:
        model: The model that was forecast.
        region: The main `Tube`, whose sides are `lower` and `upper`.
        sampler: How the unknown dynamics were drawn, `"exact"` or `"features"`.
        seed: The seed of the rollouts.
    """

    model: UncertainPlant
    scenario: Scenario
    runs: Runs
    true_runs: Runs | None
    region: stats.Tube
    sampler: str
    seed: int
    sensing: str
    uncertified: bool

    @property
    def states(self) -> Signals:
        """The names and limits of the states that the arrays hold. Past values that a fit added are not among them."""
        return self.model.plant.states.only(self.model.own_states)

    @property
    def lower(self) -> Array:
        """The lower side of the tube, `(steps + 1, n_states)`. The tube holds the whole trajectory at once."""
        return self.region.lower

    @property
    def upper(self) -> Array:
        """The upper side of the tube, `(steps + 1, n_states)`."""
        return self.region.upper

    @property
    def half_width(self) -> Array:
        """The tube's half-width in each state, `(n_states,)`, averaged over the steps."""
        return (self.upper - self.lower).mean(axis=0) / 2

    @property
    def risk(self) -> float:
        """The bound on the probability that a run leaves the tube."""
        return self.region.risk

    @property
    def confidence(self) -> float:
        """The confidence of that bound, and of each rate's interval."""
        return self.region.confidence

    @property
    def times(self) -> Array:
        """The time of each step since the start, `(steps + 1,)`, in the unit of the plant's `dt`."""
        return self.model.plant.dt * np.arange(self.scenario.steps + 1, dtype=np.float64)

    @property
    def trajectories(self) -> Array:
        """The states of all rollouts, `(rollouts, steps + 1, n_states)`."""
        return self.runs.states[:, :, : len(self.states)]

    @property
    def measurements(self) -> Array:
        """What the sensors read, `(rollouts, steps + 1, n_outputs)`."""
        return self.runs.readings

    @property
    def inputs(self) -> Array:
        """The inputs that were applied, after saturation, `(rollouts, steps, n_inputs)`."""
        return self.runs.inputs

    @property
    def events(self) -> dict[str, int]:
        """The counts that the controller's runs kept in their mapping `events`, summed over the rollouts."""
        return dict(sorted(self.runs.events.items()))

    @property
    def true_trajectories(self) -> Array | None:
        """The states of the `true_plant`'s runs, `(runs, steps + 1, n_states)`, or None if none was given."""
        return None if self.true_runs is None else self.true_runs.states[:, :, : len(self.states)]

    def contains(self, trajectory: ArrayLike) -> Any:
        """Test whether a run lies wholly inside the tube.

        Args:
            trajectory: The states of one run, `(steps + 1, n_states)` or in columns by name, or a batch of `k` runs.

        Returns:
            True or False, or an array `(k,)` of those for a batch.
        """
        return self.region.contains(arrays.by_name("The trajectory", trajectory, self.states.names))

    def tube(
        self,
        *,
        states: Sequence[str] | None = None,
        of: Callable[[Array, Array], Any] | None = None,
        measured: bool = False,
        risk: float | None = None,
    ) -> stats.Tube:
        """Make another tube from the same rollouts.

        Args:
            states: The names of the states that the tube is to hold, by default all.
            of: In place of `states`, a function `f(x, u)` of one step's state and input, with `k` results. The tube
                then holds those results, and has the shape `(steps, k)`.
            measured: Whether the noisy readings of the outputs stand in for the states.
            risk: The probability that a run leaves the tube, by default that of the forecast.

        Returns:
            The tube.

        Examples:
            >>> result = gpc.forecast(model, controller, x0=[0.5], steps=30, rollouts=200, workers=1)
            >>> result.tube(of=lambda x, u: u[0]).upper.shape
            (30, 1)
        """
        values, signals = (
            (self.measurements, self.model.plant.outputs) if measured else (self.trajectories, self.states)
        )
        if of is not None:
            if states is not None:
                raise Error("A tube is of some states or of a function, so give either states= or of=.")
            values = _applied(of, values[:, :-1], self.inputs, [signals, self.model.plant.inputs])
        if states is not None:
            names = [states] if isinstance(states, str) else list(states)
            arrays.count("The number of states", len(names))
            values = values[:, :, [signals.index(name) for name in names]]
        return stats.conformal_tube(values, self._risk(risk), self.confidence)

    def ellipsoid(
        self, *, whole: bool = True, risk: float | None = None, radius: float | None = None, rollouts: int | None = None
    ) -> stats.Ellipsoid:
        """Make a Chebyshev ellipsoid from the rollouts. It rests on their mean and covariance alone.

        Args:
            whole: Whether one ellipsoid holds the whole trajectory. Otherwise each step has its own.
            risk: The probability that a run is outside, by default that of the forecast.
            radius: In place of `risk`, the size of the ellipsoid in standard deviations.
            rollouts: How many of the first rollouts to use, by default all.

        Returns:
            The ellipsoid. Its `risk` is its true level, which allows for the rollouts that diverged.
        """
        if risk is not None and radius is not None:
            raise Error("Give an ellipsoid's risk or its radius, not both: each follows from the other.")
        total = len(self.trajectories)
        count = total if rollouts is None else arrays.count("rollouts", rollouts, least=2, most=total)
        if whole:
            arrays.count("States times steps of a whole ellipsoid", self.lower[1:].size, most=MAX_ELLIPSOID_DIMENSION)
        radius = None if radius is None else arrays.positive("radius", radius)
        return stats.chebyshev_ellipsoid(
            self.trajectories[:count], whole=whole, risk=self._risk(risk), confidence=self.confidence, radius=radius
        )

    @functools.cached_property
    def mean(self) -> Array:
        """The mean trajectory of the rollouts that did not diverge, `(steps + 1, n_states)`.

        A rollout that lies far beyond all the others is clipped, so that it cannot move the mean.
        """
        kept = self.runs.ended < 0
        return stats.winsorised_mean(self.trajectories[kept]) if kept.sum() > 1 else np.full(self.lower.shape, np.nan)

    @functools.cached_property
    def covariance(self) -> Array:
        """The covariance at each step of the rollouts that did not diverge, `(steps + 1, n_states, n_states)`."""
        kept, (steps, size) = np.flatnonzero(self.runs.ended < 0), self.lower.shape
        if len(kept) < 2:
            return np.full((steps, size, size), np.nan)
        parts = (self.trajectories[kept, first : first + 64] for first in range(0, steps, 64))
        return np.concatenate([stats.sample_moments(part)[1] for part in parts])

    @property
    def violation(self) -> Rate:
        """The `Rate` at which a run breaks a limit of a state, a rate limit or a constraint, or diverges."""
        return self._rate(self.runs.failed)

    @property
    def violations(self) -> dict[str, Rate]:
        """The `Rate` at which each single limit is broken, in a dict by the limit's name."""
        columns = zip(limit_names(self.model.plant), self.runs.broken.T, strict=True)
        return {name: self._rate(column > 0) for name, column in columns}

    @property
    def divergence(self) -> Rate:
        """The `Rate` at which a state stops being finite, or strays 1,000 half-ranges from the middle of its limits."""
        return self._rate(self.runs.ended >= 0)

    @property
    def true_coverage(self) -> Rate | None:
        """The `Rate` at which a run of the `true_plant` lies wholly in the tube, or None if none was given."""
        return None if self.true_trajectories is None else self._rate(self.contains(self.true_trajectories))

    def plot(self, *, states: Sequence[str] | None = None, band: stats.Ellipsoid | None = None) -> Figure:
        """Draw the tube, some rollouts and the inputs.

        Args:
            states: The names of the states to draw, by default all.
            band: A result of `ellipsoid`. The box around it is drawn too.

        Returns:
            A Matplotlib figure.
        """
        from matplotlib import pyplot

        from gpcontrol.forecasting._plot import draw_forecast

        if band is not None and not isinstance(band, stats.Ellipsoid):
            raise Error(f"band must be a result of this forecast's ellipsoid(), not {type(band).__name__}.")
        return draw_forecast(pyplot.figure, self, states=states, band=band)

    @functools.cached_property
    def outside_logs(self) -> list[str]:
        """A clause for each way in which the forecast goes beyond the logs that its model was fitted to."""
        return excursions(self.model, self.scenario, self.runs)

    @property
    def verdict(self) -> str:
        """How far to rely on the forecast: the model's verdict, after a warning if it leaves the logged range."""
        within = " ".join([self.model.verdict, *between_levels(self.model, self.runs)])
        if not self.outside_logs:
            return within
        failed = ", and its model FAILED a backtest" * (self.model.trust == "failed")
        return (
            f"This forecast leaves the logged range{failed}: {'; '.join(self.outside_logs)}. No data support the tube "
            f"there. Within the range: {within}"
        )

    def sentences(self) -> list[str]:
        """Put the forecast into words, as printing it does.

        Returns:
            A list of paragraphs, with the verdict first.
        """
        lines = [self.verdict]
        run = f"A run of {self.scenario.steps:,} steps on a plant drawn from the model"
        if self.region.bounded:
            widths = zip(self.states.names, self.half_width, strict=True)
            lines.append(
                f"{run} stays wholly inside the tube with probability at least {1 - self.risk:.10g}, at confidence "
                f"{self.confidence:.10g}. Mean half-width: "
                f"{', '.join(f'{name} {width:.3g}' for name, width in widths)}."
            )
        else:
            lines.append(f"{run} diverges too often for any finite tube at risk {self.risk:g}.")
        broken = "".join(f" {rate.count:,} broke {name}." for name, rate in self.violations.items() if rate.count)
        lines.append(f"Rollouts that broke a limit or diverged: {self.violation}.{broken}")
        first = "".join(
            f" The first is rollout {row}, at step {self.runs.ended[row]}."
            for row in np.flatnonzero(self.runs.ended >= 0)[:1]
        )
        lines.append(f"Rollouts that diverged: {self.divergence}.{first}")
        for status, meaning in _STATUSES.items():
            if count := int(np.sum(self.runs.status == status)):
                lines.append(f"In {count:,} rollout(s) {meaning}.")
        if self.events:
            lines.append(f"The controller counted: {', '.join(f'{name} {n:,}' for name, n in self.events.items())}.")
        if self.true_coverage is not None:
            lines.append(f"Runs of the true plant wholly inside the tube: {self.true_coverage}.")
        if self.sensing:
            lines.append(self.sensing)
        if self.uncertified:
            lines.append("The distilled controller is NOT certified. The forecast describes it as it is.")
        if self.model.draws_stable:
            lines.append("The model ran free over its logs, so only stable linear terms were drawn.")
        if self.sampler == "features":
            lines.append("The unknown dynamics were drawn as random features, which approximate the Gaussian process.")
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

    def _repr_html_(self) -> str:
        from gpcontrol.forecasting._plot import draw_forecast, notebook_html

        return notebook_html(self.sentences(), draw_forecast, self)

    def _rate(self, happened: NDArray[np.bool_]) -> Rate:
        return Rate(int(happened.sum()), len(happened), self.confidence)

    def _risk(self, risk: float | None) -> float:
        return self.risk if risk is None else arrays.probability("risk", risk)


def _applied(function: Callable[[Array, Array], Any], x: Array, u: Array, boxes: list[Signals]) -> Array:
    """`function` of each step's `x` and `u`, both (rollouts, steps, n). It is NaN where a rollout has diverged."""
    if not callable(function):
        raise Error(
            f"of must be a function of one step's state and input, such as lambda x, u: u[0], not {function!r}."
        )
    alive = np.isfinite(x).all(axis=2) & np.isfinite(u).all(axis=2)
    try:
        (results,) = expr.evaluate(expr.trace(function, boxes, what="The function"), x[alive], u[alive])
    except Error:
        try:
            results = np.array([np.ravel(function(*step)) for step in zip(x[alive], u[alive], strict=True)], float)
        except Exception as error:
            raise Error(f"of(x, u) must return the same number of numbers at every step, but: {error!r}.") from error
    values = np.full((*alive.shape, results.shape[-1] or 1), np.nan)
    values[alive] = results.reshape(-1, values.shape[2])
    return values
