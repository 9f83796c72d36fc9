"""The plant and its GP, linearised along the logged runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.gp import InducingBasis
from gpcontrol.identification._kalman import kalman_filter
from gpcontrol.identification._runs import Runs
from gpcontrol.model import Effects, split

BLOCK = 2048
_SLOPE_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Noise:
    """Standard deviations `(n,)` of the process and measurement noise."""

    process: Array
    measurement: Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """One value for everything that is unknown.

    Attributes:
        effects: `(runs, size)`.
        bases: The GP of each state that has one, by the state's index.
        weights: `(len(bases), m)`.
    """

    effects: Array
    bases: dict[int, InducingBasis]
    weights: Array

    @classmethod
    def of(cls, theta: Array, deviations: Array, bases: dict[int, InducingBasis], conditions: Array) -> Estimate:
        """From the shared `theta`, and each run's `deviations` `(runs, size)` and `conditions` `(runs, k)`."""
        effects, weights = split(theta, deviations.shape[1], conditions)
        return cls(effects + deviations, bases, weights.reshape(len(bases), -1 if bases else 0))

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
        return Estimate(fraction * other.effects + (1 - fraction) * self.effects, other.bases, weights)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A linear model of `d = x - states`, the deviation from a reference along the runs:

        d[t] = transition[t] d[t-1] + sensitivity[t] effects + g(points[t]) + constant[t] + noise.

    Where a segment starts, the transition is zero, `g` is absent, and the noise has the variance `opening`.

    Attributes:
        states: `(rows, n)`.
        transition: `(rows, n, n)`.
        sensitivity: `(rows, n, size)`.
        constant: `(rows, n)`.
        points: `(rows, n + m)`, the reference and the input of the row before.
        opening: `(rows, n)`.
        expected: `(rows, n)`, the sum of the three middle terms for the estimate that was linearised about.
        conditions: `(runs, k)`, standardised.
    """

    runs: Runs
    states: Array
    transition: Array
    sensitivity: Array
    constant: Array
    points: Array
    opening: Array
    expected: Array
    conditions: Array

    def process(self, noise: Noise, rows: slice = slice(None)) -> Array:
        """The variance `(rows, n)` of each row's noise."""
        return np.where(self.runs.first[rows, None], self.opening[rows], noise.process**2)

    def deviations(self, rows: slice = slice(None)) -> Array:
        """The readings `(rows, n)` of `d`."""
        return self.runs.readings[rows] - self.states[rows]

    def track(self, noise: Noise) -> tuple[Array, float]:
        """Return the filtered states `(rows, n)` under the estimate, and its negative log likelihood.

        A filtered state depends on no later reading. Linearising about it, and not about a
        reading or a smoothed state, keeps measurement noise from biasing the fit.
        """
        filtered = kalman_filter(
            self.transition, self.expected[:, :, None], self.process(noise), self.deviations(), noise.measurement**2
        )
        with np.errstate(over="ignore", invalid="ignore"):
            cost = 0.5 * np.sum(filtered.innovation**2) + np.log(filtered.std).sum()
        return self.states + filtered.states, float(np.nan_to_num(cost, nan=np.inf))


class Lineariser:
    """Linearises one plant, with one layout of effects."""

    def __init__(self, effects: Effects) -> None:
        import casadi

        self.effects = effects
        function = effects.plant.function
        x, u, p = (casadi.SX.sym(name, function.numel_in(i)) for i, name in enumerate("xup"))
        following = function(x, u, p)
        wanted = casadi.vertcat(x, *(p[int(column)] for column in effects.columns))
        table = casadi.densify(casadi.horzcat(following, casadi.jacobian(following, wanted)))
        self._function: Any = casadi.Function("linearised", [casadi.vertcat(x, u, p)], [casadi.vec(table.T)])

    def __call__(self, runs: Runs, estimate: Estimate, states: Array) -> Linearisation:
        """Linearise about the `estimate`, and about `states` `(rows, n)` kept to where the plant can be."""
        layout, limits = self.effects, self.effects.plant.states
        n = len(limits.names)
        low = np.fmin(limits.low, np.fmin.reduce(runs.readings))
        high = np.fmax(limits.high, np.fmax.reduce(runs.readings))
        states = np.clip(np.where(np.isfinite(states), states, limits.centre), low, high)
        effects = layout.limited(estimate.effects)
        parameters = runs.parameters.copy()
        parameters[:, layout.columns] = layout.physical(effects)[runs.run, layout.parameters]
        table = self._known(states, runs.inputs, parameters)

        points = np.hstack([states, runs.inputs])
        residual = np.zeros_like(states)
        for rows in runs.blocks(BLOCK) if estimate.bases else ():
            residual[rows] = estimate.residual(points[rows], n)
            for j, step in enumerate(_SLOPE_STEP * layout.change):
                moved = points[rows].copy()
                moved[:, j] += step
                table[rows, :, 1 + j] += (estimate.residual(moved, n) - residual[rows]) / step

        table, points, residual = (np.roll(part, 1, axis=0) for part in (table, points, residual))
        sensitivity = np.zeros((len(runs), n, layout.size))
        sensitivity[:, :, layout.parameters] = table[:, :, 1 + n :] * layout.unit[layout.parameters]
        sensitivity[:, :, layout.offsets] = np.diag(layout.change)
        own = effects[runs.run]
        by_parameters = np.einsum("tik,tk->ti", sensitivity[:, :, layout.parameters], own[:, layout.parameters])
        constant = table[:, :, 0] - by_parameters - states
        transition = table[:, :, 1 : 1 + n].copy()
        for part in (transition, sensitivity, constant, residual):
            part[runs.first] = 0

        # A segment may start anywhere, except that an unlogged state opens a run at that run's effect.
        opening = np.tile(((high - low) / 2) ** 2, (len(runs), 1))
        for column, i in enumerate(layout.hidden, start=layout.starts.start):
            constant[runs.first, i] = layout.centre[column] - states[runs.first, i]
            sensitivity[runs.opening, i, column] = layout.unit[column]
            opening[runs.opening, i] = 0
        expected = constant + np.einsum("tik,tk->ti", sensitivity, own) + residual
        conditions = layout.standardised(runs.parameters[[span.start for span in runs.spans]])
        return Linearisation(runs, states, transition, sensitivity, constant, points, opening, expected, conditions)

    def _known(self, states: Array, inputs: Array, parameters: Array) -> Array:
        """The known step and its derivatives, `(rows, n, 1 + n + k)`. `states` move inside their limits if need be."""
        limits = self.effects.plant.states
        table = self._evaluate(np.hstack([states, inputs, parameters]))
        bad = ~np.isfinite(table).all(axis=(1, 2))
        if bad.any():
            # Noise takes a reading past the edge of the dynamics' domain, such as a level below zero.
            states[bad] = np.clip(states[bad], limits.low + 1e-3 * limits.radius, limits.high - 1e-3 * limits.radius)
            table[bad] = self._evaluate(np.hstack([states, inputs, parameters])[bad])
            bad = ~np.isfinite(table).all(axis=(1, 2))
        if bad.any():
            row = int(bad.argmax())
            raise Error(
                f"The dynamics or their derivatives are not finite at the logged state {states[row].tolist()}, "
                f"input {inputs[row].tolist()} and parameters {parameters[row].tolist()}. "
                "Narrow the limits to where the model holds."
            )
        return table

    def _evaluate(self, arguments: Array) -> Array:
        (table,) = evaluate(self._function, arguments)
        return table.reshape(len(arguments), len(self.effects.change), -1)
