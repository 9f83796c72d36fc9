"""The plant and its GP, linearised along the logged runs.

An extended Kalman filter follows the runs under one estimate of the unknowns, and linearises each step about the state
that it has filtered. That state depends on no later reading, which keeps measurement noise from biasing the fit. The
same filter runs the model free when it is given no readings.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import InducingBasis
from gpcontrol.identification._compiled import compiled_kernel, compiled_plant, in_blocks
from gpcontrol.identification._kalman import kalman_filter
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.model import Effects, split

_TRACK = """typedef struct {
    long long rows, states, inputs, parameters, outputs, fitted, blocks;
    void *step, *sense, **residual;
    const double *step_numbers, *sense_numbers, **kernel_numbers, **inducing;
    const int *first, *angles;
    const double *wide, *narrow, *y, *u, *acted, *p, *offset, *start, *process, *measurement;
    double *points, *dynamics, *unknown, *sensors, *predicted, *filtered, *expected, *variance, *covariance, *work;
} Track;
long long track(const Track *job);
"""


class NotFiniteError(Error):
    """The dynamics cannot be evaluated along a run."""


@dataclass(frozen=True, eq=False)
class Noise:
    """Standard deviations of the process noise `(n,)` and of the measurement noise `(outputs,)`."""

    process: Array
    measurement: Array

    def times(self, process: float, measurement: float) -> Noise:
        return Noise(process * self.process, measurement * self.measurement)


@dataclass(frozen=True, eq=False)
class Estimate:
    """One value for everything that is unknown.

    Attributes:
        effects: `(runs, size)`.
        bases: The GP of each state that has one, by the state's index.
        weights: `(len(bases), m)`.
        shared: The mean effects, and then their slopes by each condition.
    """

    effects: Array
    bases: dict[int, InducingBasis]
    weights: Array
    shared: Array

    @classmethod
    def of(cls, theta: Array, deviations: Array, bases: dict[int, InducingBasis], conditions: Array) -> Estimate:
        """From the shared `theta`, and each run's `deviations` `(runs, size)` and `conditions` `(runs, k)`."""
        size = deviations.shape[1]
        effects, weights = split(theta, size, conditions)
        shared = np.delete(theta, np.arange(size, size + len(weights)))
        return cls(effects + deviations, bases, weights.reshape(len(bases), -1 if bases else 0), shared)

    @property
    def theta(self) -> Array:
        """All that the runs share, in the order of `split`."""
        return np.insert(self.shared, self.effects.shape[1], self.weights.ravel())

    def residual(self, points: Array, n: int) -> Array:
        """The GP's value `(rows, n)` at states and inputs `(rows, n + m)`."""
        values = np.zeros((len(points), n))
        for (i, basis), weights in zip(self.bases.items(), self.weights, strict=True):
            values[:, i] = basis.evaluate(points, weights)
        return values

    def towards(self, other: Estimate, fraction: float) -> Estimate:
        """The estimate that lies this `fraction` of the way to `other`, in the bases of `other`."""
        weights, own = fraction * other.weights, dict(zip(self.bases, self.weights, strict=True))
        for row, (i, basis) in zip(weights, other.bases.items(), strict=True):
            if i in own:
                row += (1 - fraction) * basis.weights(self.bases[i].evaluate(basis.points, own[i]))
        effects, shared = (
            fraction * getattr(other, name) + (1 - fraction) * getattr(self, name) for name in ("effects", "shared")
        )
        return Estimate(effects, other.bases, weights, shared)


@dataclass(frozen=True, eq=False)
class Tracked:
    """What the filter found along some runs.

    Attributes:
        predicted, filtered: `(rows, n)`, the states before and after each row's readings.
        covariance: `(n, n)`, of the last filtered state.
        expected, variance: `(rows, outputs)`, of each reading, given those before it.
        points: `(rows, n + m)`, the state and input about which the step to each row was linearised.
        dynamics: `(rows, n, 1 + n + fitted)`, that step and its derivatives by the states and fitted parameters.
        unknown: `(rows, n)`, the GP's part of the step.
        sensors: `(rows, outputs, 1 + n)`, the outputs at the filtered state, and their derivatives.
    """

    predicted: Array
    filtered: Array
    covariance: Array
    expected: Array
    variance: Array
    points: Array
    dynamics: Array
    unknown: Array
    sensors: Array

    def errors(self, readings: Array) -> Array:
        """How far `readings` `(rows, outputs)` are from what was expected, in standard deviations."""
        return (readings - self.expected) / np.sqrt(self.variance)

    def cost(self, readings: Array) -> float:
        """Their negative log likelihood."""
        with np.errstate(over="ignore", invalid="ignore"):
            terms = (self.errors(readings) ** 2 + np.log(self.variance))[np.isfinite(readings)]
        return float(np.nan_to_num(0.5 * terms.sum(), nan=np.inf))


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A linear model of `d = x - states`, the deviation from the filtered states:

        d[t] = transition[t] d[t-1] + sensitivity[t] effects + g(points[t]) + constant[t] + noise,
        deviations[t] = observation[t] d[t] + noise.

    Where a segment starts, the transition is zero, `g` is absent, and the noise has the variance `opening`.

    Attributes:
        states, constant, opening: `(rows, n)`.
        transition: `(rows, n, n)`.
        sensitivity: `(rows, n, size)`.
        points: `(rows, n + m)`, the state and the input of the row before.
        observation: `(rows, outputs, n)`.
        deviations: `(rows, outputs)`, NaN where there is no reading.
        conditions: `(runs, k)`, standardised.
    """

    runs: LoggedRuns
    states: Array
    transition: Array
    sensitivity: Array
    constant: Array
    points: Array
    opening: Array
    observation: Array
    deviations: Array
    conditions: Array

    def process(self, noise: Noise, rows: slice = slice(None)) -> Array:
        """The variance `(rows, n)` of each row's noise."""
        return np.where(self.runs.first[rows, None], self.opening[rows], noise.process**2)

    def drive(self, estimate: Estimate) -> Array:
        """The sum `(rows, n)` of the three middle terms."""
        total = self.constant + np.einsum("tik,tk->ti", self.sensitivity, estimate.effects[self.runs.run])
        for rows in self.runs.blocks(4096) if estimate.bases else ():
            total[rows] += ~self.runs.first[rows, None] * estimate.residual(self.points[rows], total.shape[1])
        return total

    def innovations(self, estimates: list[Estimate], process: Array, noise: Noise) -> tuple[Array, float]:
        """Each reading's standardised error `(readings, estimates)`, and the sum of the logarithms of their sizes."""
        drive = np.stack([*map(self.drive, estimates), np.zeros_like(self.constant)], axis=2)
        found = kalman_filter(self.transition, drive, process, self.observation, self.deviations, noise.measurement**2)
        return found.innovation[:, :-1] + found.innovation[:, -1:], float(np.log(found.std).sum())

    def given(self, estimate: Estimate) -> Linearisation:
        """This model with the `estimate` taken as known, so that nothing but the noise is left to find."""
        return replace(self, sensitivity=0 * self.sensitivity, constant=self.drive(estimate))


class Tracker:
    """The filter for one plant, with one layout of effects."""

    def __init__(self, effects: Effects) -> None:
        self.effects = effects
        self._step, self._sense = compiled_plant(effects)
        self._angles = np.isin(effects.plant.outputs.names, effects.plant.angles).astype(np.int32)

    def track(self, runs: LoggedRuns, estimate: Estimate, noise: Noise, process: Array | None = None) -> Tracked:
        """Filter the `runs`. `process` `(rows, n)` replaces the variance of the noise that enters at each row."""
        layout, states = self.effects, self.effects.plant.states
        (rows, outputs), n, m = runs.readings.shape, len(states), runs.inputs.shape[1]
        own = layout.physical(layout.limited(estimate.effects))[runs.run]
        parameters, start = runs.parameters.copy(), runs.guess.copy()
        parameters[:, layout.columns] = own[:, layout.parameters]
        start[np.ix_(runs.opening, layout.hidden)] = own[runs.opening, layout.starts]
        if process is None:
            process = np.where(runs.first[:, None], self._opening(runs), noise.process**2)
        shapes = {
            **dict.fromkeys(("predicted", "filtered", "unknown"), (rows, n)),
            **dict.fromkeys(("expected", "variance"), (rows, outputs)),
            "covariance": (n, n),
            "points": (rows, n + m),
            "dynamics": (rows, n, 1 + n + len(layout.drawn)),
            "sensors": (rows, outputs, 1 + n),
        }
        found = {name: np.zeros(shape) for name, shape in shapes.items()}
        kernels = {i: compiled_kernel(basis.kernel, n + m) for i, basis in estimate.bases.items()}
        inducing = dict(zip(estimate.bases, map(in_blocks, estimate.bases.values(), estimate.weights), strict=True))
        fault = _run(
            n,
            rows=rows,
            states=n,
            inputs=m,
            parameters=parameters.shape[1],
            outputs=outputs,
            fitted=len(layout.drawn),
            blocks=max(map(len, inducing.values()), default=0),
            step=self._step.address,
            step_numbers=self._step.numbers,
            sense=self._sense.address,
            sense_numbers=self._sense.numbers,
            residual={i: kernel.address for i, kernel in kernels.items()},
            kernel_numbers={i: kernel.numbers for i, kernel in kernels.items()},
            inducing=inducing,
            first=runs.first.astype(np.int32),
            wide=runs.reach,
            narrow=states.centre + np.outer([-0.999, 0.999], states.radius),
            y=runs.readings,
            u=runs.inputs,
            acted=runs.acted,
            angles=self._angles,
            p=parameters,
            offset=own[:, layout.offsets],
            start=start,
            process=process,
            measurement=noise.measurement**2,
            work=np.empty(n * n + 5 * n + m + 1),
            **found,
        )
        if fault >= 0:
            x, u = np.split(found["points"][fault], [n])
            raise NotFiniteError(
                f"The dynamics or their derivatives are not finite at the logged state {x.tolist()}, input "
                f"{u.tolist()} and parameters {parameters[fault - 1].tolist()}. Narrow the limits to where the model "
                "holds."
            )
        return Tracked(**found)

    def located(self, runs: LoggedRuns, estimate: Estimate, noise: Noise) -> LoggedRuns:
        """The `runs`, with each segment's unlogged states guessed from its first readings.

        A segment's first step is linearised about that guess. A poor one, such as rest for an axis that is moving,
        makes an outlier of the next precise reading, and a few of those would set the noise levels.
        """
        hidden, starts = self.effects.hidden, np.flatnonzero(runs.first & ~runs.opening)
        if not len(hidden) or not len(starts):
            return runs
        guess, found = runs.guess.copy(), starts + np.minimum(len(hidden), runs.places[1][starts] - 1)
        filtered = np.clip(self.track(runs, estimate, noise).filtered, *runs.reach)
        guess[np.ix_(starts, hidden)] = filtered[np.ix_(found, hidden)]
        return replace(runs, guess=guess)

    def linearise(self, runs: LoggedRuns, estimate: Estimate, tracked: Tracked) -> Linearisation:
        """The linear model that the filter used on these `runs` under this `estimate`."""
        layout, n = self.effects, len(self.effects.change)
        sensitivity = np.zeros((len(runs), n, layout.size))
        sensitivity[:, :, layout.parameters] = tracked.dynamics[:, :, 1 + n :] * layout.unit[layout.parameters]
        sensitivity[~runs.first, :, layout.offsets] = np.diag(layout.change)
        for column, i in enumerate(layout.hidden, start=layout.starts.start):
            sensitivity[runs.opening, i, column] = layout.unit[column]
        by_effects = np.einsum("tik,tk->ti", sensitivity, layout.limited(estimate.effects)[runs.run])
        return Linearisation(
            runs=runs,
            states=tracked.filtered,
            transition=np.ascontiguousarray(tracked.dynamics[:, :, 1 : 1 + n]),
            sensitivity=sensitivity,
            constant=tracked.predicted - tracked.filtered - tracked.unknown - by_effects,
            points=tracked.points,
            opening=self._opening(runs),
            observation=np.ascontiguousarray(tracked.sensors[:, :, 1:]),
            deviations=runs.readings - tracked.sensors[:, :, 0],
            conditions=layout.standardised(runs.parameters[[span.start for span in runs.spans]]),
        )

    def _opening(self, runs: LoggedRuns) -> Array:
        """A segment may start anywhere, except that an unlogged state opens a run at that run's effect."""
        variance = np.tile((np.ptp(runs.reach, axis=0) / 2) ** 2, (len(runs), 1))
        variance[np.ix_(runs.opening, self.effects.hidden)] = 0
        return variance


def _run(n: int, **fields: Any) -> int:
    """Call the C. An array is passed as its address, and a dict as a list of `n` addresses with gaps."""
    library = _library()
    ffi, job, alive = library.ffi, library.ffi.new("Track *"), []

    def address(value: Any) -> Any:
        if isinstance(value, dict):
            alive.append(ffi.new("void *[]", [address(value.get(i, ffi.NULL)) for i in range(n)]))
            return ffi.cast("void *", alive[-1])
        if isinstance(value, np.ndarray):
            alive.append(library.pointer(np.ascontiguousarray(value)))
            return alive[-1]
        return value

    for name, value in fields.items():
        setattr(job, name, address(value))
    fault = int(library.lib.track(job))
    alive.clear()  # `address` refers to itself, so the arrays would otherwise wait for the garbage collector.
    return fault


@functools.cache
def _library() -> native.Library:
    return native.load(native.render("gpcontrol.identification", "tracking.c", declarations=_TRACK), _TRACK)
