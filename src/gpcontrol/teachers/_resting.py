"""A teacher's rest as a formula of the parameters, which firmware can evaluate at every step.

The *rest* is the state and the input at which a teacher holds the plant. The teacher finds it by a search, for one
value of the parameters at a time. Here several formulas are built, and compared with that search on fixed samples:

- A signal that `equilibrium=` *pins* is that function itself. Each other signal is a polynomial in the parameters that
  it depends on. For most plants this is exact.
- The signals for which it is not are corrected by a few steps of Newton's method on the model, or of the chord method,
  which keeps one slope. If limits keep the plant from its pins, each step also moves the pins as little as it must.
- If the model alone does not say where the teacher rests, those signals are a spline through the samples.

The formula with the fewest operations among the most accurate is taken. So none needs to be right for every plant.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate
from gpcontrol.plant import Plant, Signals, physical, scaled
from gpcontrol.teachers._samples import box_samples

# All errors are in half-ranges. A polynomial's degree rises until its error is this small.
_EXACT = 1e-6
# What a formula may cost the firmware: the terms of each polynomial, the steps of a correction, and operations in all.
_MOST_TERMS, _HIGHEST_DEGREE, _MOST_STEPS, _MOST_OPERATIONS = 56, 20, 8, 20_000
# The samples about which each parameter is moved by itself, to see which signals depend on it.
_PROBED = 3
# A limit that is this near, in half-ranges, holds the plant back.
_TOUCHING = 1e-4


@dataclass(frozen=True)
class Sampling:
    """How far to trust a search, and how much to ask of it.

    Attributes:
        noise: The error of its results.
        first, most: The samples are doubled from `first` to `most`, until a formula's error is at most `enough`.
    """

    noise: float
    enough: float
    first: int
    most: int


# For a search on the model, and for one that runs the teacher's loop.
CHEAP, COSTLY = Sampling(_EXACT, _EXACT, 160, 320), Sampling(1e-4, 1e-3, 40, 160)


class Pins(NamedTuple):
    """The `columns` of `(x, u)` that `equilibrium=` states, and their `values` as a function of the parameters."""

    columns: Sequence[int]
    values: ca.Function


@dataclass(frozen=True)
class Resting:
    """`function` maps the parameters to `(x, u)`. `errors` (n_states + n_inputs,) are its largest, in half-ranges."""

    function: ca.Function
    errors: Array

    @property
    def error(self) -> float:
        return float(self.errors.max())


def fitted_rest(
    plant: Plant,
    search: Callable[[Array], Array],
    box: Signals,
    sampling: Sampling,
    *,
    pins: Pins | None = None,
    excess: ca.Function | None = None,
    preference: ca.Function | None = None,
) -> Resting:
    """The formula that follows `search` over a `box` of the parameters.

    Args:
        search: From parameters (n, n_parameters) to the rests (n, n_states + n_inputs), with NaN where there is none.
            There must be one in the middle of the box.
        excess: From `((x, u), p)` to results, in half-ranges, that a rest keeps at most 0 even if it misses its pins.
        preference: From `((x, u), p)` to what the rest minimises where the pins leave a choice.
    """
    if not len(box):
        (rest,) = search(np.empty((1, 0)))
        return Resting(ca.Function("resting", [ca.SX.sym("p", 0)], [ca.SX(rest)]), np.zeros(len(rest)))
    known: dict[bytes, Array] = {}

    def rests(points: Array) -> Array:
        if new := list({row.tobytes(): row for row in points if row.tobytes() not in known}.values()):
            known.update(zip((row.tobytes() for row in new), search(physical(box, np.array(new))), strict=True))
        return np.array([known[row.tobytes()] for row in points])

    count = sampling.first
    while True:
        points = np.vstack([np.zeros(len(box)), box_samples(len(box), count)])
        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        points = points[np.isfinite(rests(points)).all(axis=1)]
        fit = _Fit(plant, box, points, rests, sampling.noise, pins)
        best = fit.best(excess, preference)
        if best.error <= sampling.enough or (count := 2 * count) > sampling.most:
            return best


class _Fit:
    """The formulas for one set of scaled `points`. A quarter of those is kept from all fitting, to show its errors."""

    def __init__(
        self,
        plant: Plant,
        box: Signals,
        points: Array,
        rests: Callable[[Array], Array],
        noise: float,
        pins: Pins | None,
    ) -> None:
        self._plant, self._signals, self._noise = plant, plant.states + plant.inputs, noise
        self._points, self._parameters, self._values = points, physical(box, points), rests(points)
        self._fitted = np.arange(len(points)) % 8 < 6
        self._p = ca.SX.sym("p", len(box))
        self._scaled = scaled(box, self._p)
        self._pins = {} if pins is None else dict(zip(pins.columns, pins.values(self._p).elements(), strict=True))
        self._depends = self._dependence(rests)

    def best(self, excess: ca.Function | None, preference: ca.Function | None) -> Resting:
        columns = [self._pins[i] if i in self._pins else self._polynomial(i) for i in range(len(self._signals))]
        found = [self._judged(columns)]
        if inexact := np.flatnonzero(found[0].errors > self._noise).tolist():
            guesses = {i: self._within(i, self._polynomial(i)) for i in inexact}
            found = [self._judged(columns, guesses), self._judged(columns, self._spline(inexact))]
            # Once the model is evaluated, it may also give a signal for less than that signal's own polynomial.
            curved = {i for i, own in enumerate(columns) if i not in self._pins and not ca.is_linear(own, self._p)}
            means = {i: ca.SX(self._values[:, i].mean()) for i in sorted({*inexact, *curved})}
            for guess in (means, guesses):
                unknown, samples = list(guess), (self._values, self._parameters)
                correction = _Correction(self._plant, self._p, columns, unknown, self._pins, *samples)
                for step in correction.steps(excess, preference):
                    found += self._corrected(columns, step, guess)
        enough = max(2 * min(candidate.error for candidate in found), self._noise)
        return min((c for c in found if c.error <= enough), key=lambda candidate: candidate.function.n_instructions())

    def _judged(self, columns: Sequence[ca.SX], others: Mapping[int, ca.SX] | None = None) -> Resting:
        """The formula of these columns, with `others` in place of some."""
        column = ca.vertcat(*((others or {}).get(i, own) for i, own in enumerate(columns)))
        function = ca.Function("resting", [self._p], [ca.densify(column)], {"cse": True})
        errors = np.abs(evaluate(function, self._parameters)[0] - self._values) / self._signals.radius
        return Resting(function, np.nan_to_num(errors, nan=np.inf).max(axis=0))

    def _corrected(self, columns: Sequence[ca.SX], step: ca.Function, guess: Mapping[int, ca.SX]) -> Iterator[Resting]:
        values = ca.vertcat(*guess.values())
        for _ in range(_MOST_STEPS):
            values = step(values, self._p)
            candidate = self._judged(columns, dict(zip(guess, values.elements(), strict=True)))
            if candidate.function.n_instructions() > _MOST_OPERATIONS:
                return
            yield candidate
            if candidate.error <= self._noise:
                return

    def _within(self, column: int, value: ca.SX) -> ca.SX:
        return ca.fmin(ca.fmax(value, self._signals.low[column]), self._signals.high[column])

    def _dependence(self, rests: Callable[[Array], Array]) -> Array:
        """Whether each signal changes with each parameter, (n_parameters, n_signals)."""
        count, about = self._points.shape[1], self._points[1 : 1 + _PROBED, None]
        if not about.size:
            return np.zeros((count, len(self._signals)), bool)
        moved = about - np.eye(count) * np.where(about > 0, 0.7, -0.7)
        changes = rests(moved.reshape(-1, count)).reshape(len(about), count, -1) - rests(about[:, 0])[:, None]
        return np.asarray(~np.all(np.abs(changes) <= self._noise / 10 * self._signals.radius, axis=0))

    def _polynomial(self, column: int) -> ca.SX:
        """The sum of Chebyshev polynomials of least degree that is about as good as any."""
        variables, radius = np.flatnonzero(self._depends[:, column]), self._signals.radius[column]
        values, angles, fits = self._values[:, column] / radius, np.arccos(self._points[:, variables]), []
        if np.ptp(values) <= _EXACT:
            return ca.SX(self._values[0, column] if abs(values[0]) > _EXACT / _MOST_TERMS else 0)
        for degree in range(_HIGHEST_DEGREE + 1 if len(variables) else 1):
            terms = list(itertools.combinations_with_replacement(range(len(variables) + 1), degree))
            if degree > 1 and len(terms) > min(_MOST_TERMS, self._fitted.sum() / 2):
                break
            orders = np.array([np.bincount(np.array(term, int), minlength=len(variables) + 1)[1:] for term in terms])
            basis = np.cos(angles[:, None] * orders).prod(axis=2)
            coefficients = np.linalg.lstsq(basis[self._fitted], values[self._fitted])[0]
            coefficients[np.abs(coefficients) < _EXACT / _MOST_TERMS] = 0
            fits.append((np.abs(basis @ coefficients - values).max(), orders, coefficients))
            if fits[-1][0] < _EXACT:
                break
        least = min(fit[0] for fit in fits)
        _, orders, coefficients = next(fit for fit in fits if fit[0] <= 2 * least)
        total = ca.SX(0)
        for order, coefficient in zip(orders, coefficients * radius, strict=True):
            factors = (self._chebyshev[variable][k] for variable, k in zip(variables, order, strict=True))
            total += coefficient * functools.reduce(ca.times, factors, ca.SX(1))
        return total

    @functools.cached_property
    def _chebyshev(self) -> list[list[ca.SX]]:
        """For each parameter, its polynomial of each degree. Beyond the box they are held, or they would soar."""
        table = []
        for variable in self._scaled.elements():
            held = ca.fmin(ca.fmax(variable, -1), 1)
            row = [ca.SX(1), held]
            while len(row) <= _HIGHEST_DEGREE:
                row.append(2 * held * row[-1] - row[-2])
            table.append([row[0], variable, *row[2:]])
        return table

    def _spline(self, columns: Sequence[int]) -> dict[int, ca.SX]:
        """The cubic polyharmonic spline through the samples."""
        centres = self._points[self._fitted][: COSTLY.most]
        linear = np.column_stack([np.ones(len(centres)), centres])
        cubes = np.linalg.norm(centres[:, None] - centres, axis=2) ** 3
        matrix = np.block([[cubes, linear], [linear.T, np.zeros((linear.shape[1],) * 2)]])
        values = np.pad(self._values[self._fitted][: len(centres), columns], ((0, linear.shape[1]), (0, 0)))
        squares = ca.vertcat(*(ca.sumsqr(self._scaled - centre) for centre in centres))
        basis = ca.vertcat(squares * ca.sqrt(squares + _EXACT**4), 1, self._scaled)  # It has a slope at each centre.
        results = np.linalg.lstsq(matrix, values)[0].T @ basis
        return {i: self._within(i, result) for i, result in zip(columns, results.elements(), strict=True)}


class _Correction:
    """Steps that bring the `inexact` signals nearer to the rest, while the other `columns` are as they should be.

    Those of them without a pin are *free*, and are solved for. The others are pins that *yield* to a limit.
    """

    def __init__(
        self,
        plant: Plant,
        p: ca.SX,
        columns: Sequence[ca.SX],
        inexact: Sequence[int],
        pins: Mapping[int, ca.SX],
        values: Array,
        parameters: Array,
    ) -> None:
        signals, n = plant.states + plant.inputs, len(plant.states)
        self._box = box = signals.only([signals.names[i] for i in inexact])
        self._p, self._unknown = p, ca.SX.sym("unknown", len(box))
        self._samples = values[:, inexact], parameters
        self._free = [k for k, i in enumerate(inexact) if i not in pins]
        self._yielding = [k for k, i in enumerate(inexact) if i in pins]
        wanted = ca.vertcat(*(pins.get(i, self._unknown[k]) for k, i in enumerate(inexact)))
        self._to_pins = ((wanted - self._unknown) / box.radius)[self._yielding, 0]
        unknown = dict(zip(inexact, self._unknown.elements(), strict=True))
        self._point = ca.vertcat(*(unknown.get(i, column) for i, column in enumerate(columns)))
        x, u = self._point[:n], self._point[n:]
        # An ODE rests where its right-hand side is zero, and that takes far fewer operations than a step.
        drift = plant.function(x, u, p) - x if plant.ode is None else plant.ode.rhs(x, u, p) * plant.dt
        self._drift = drift / plant.states.radius

    def steps(self, excess: ca.Function | None, preference: ca.Function | None) -> Iterator[ca.Function]:
        """The chord method's step and Newton's, from `(unknown, p)`. There are none if the model leaves a choice."""
        if (equations := self._equations(preference)) is None:
            return
        limited = ca.SX(0, 1)
        if self._yielding and excess is not None:
            limited = excess(self._point, self._p)
            # A margin is phased in over a plan, so a loop may rest inside it. The samples show how far.
            levels = self._sampled(limited).max(axis=0)
            limited = (limited - np.maximum(levels, 0))[np.flatnonzero(levels > -_TOUCHING).tolist(), 0]
        slopes = [self._slope(equations), self._slope(limited)]
        means = [ca.sparsify(ca.DM(self._matrices(slope).mean(axis=0)), _EXACT**2) for slope in slopes]
        for equation_slope, limit_slope in (means, slopes):
            move = self._move(equations, ca.SX(equation_slope), limited, ca.SX(limit_slope))
            # A singular slope gives no step, so that the result is finite for all parameters.
            moved = self._unknown + self._box.radius * ca.if_else(ca.fabs(move) < 1 / _EXACT, move, 0)
            result = ca.fmin(ca.fmax(moved, self._box.low), self._box.high)
            yield ca.Function("step", [self._unknown, self._p], [ca.densify(result)], {"cse": True})

    def _equations(self, preference: ca.Function | None) -> ca.SX | None:
        """One for each free signal: that the plant rests, and that no other such rest is preferred."""
        slope = self._slope(self._drift)[:, self._free]
        matrices = self._matrices(slope)
        ranks = np.linalg.matrix_rank(matrices, rtol=1e-9) if matrices.size else np.zeros(1, int)
        typical, rank = matrices[ranks.argmax()], ranks.max()
        rows, basic = (_independent(matrix, rank) for matrix in (typical.T, typical))
        equations, spare = self._drift[rows, 0], [k for k in range(len(self._free)) if k not in basic]
        if spare:
            if preference is None:
                return None
            gradient = self._slope(preference(self._point, self._p))[:, self._free].T
            prices = _solved(slope[rows, basic].T, gradient[basic, 0])
            equations = ca.vertcat(equations, gradient[spare, 0] - slope[rows, spare].T @ prices)
        sizes = np.linalg.norm(self._matrices(self._slope(equations)), axis=2).mean(axis=0)
        return equations / ca.DM(np.where(sizes > 0, sizes, 1)) if len(sizes) else equations

    def _move(self, equations: ca.SX, slope: ca.SX, limited: ca.SX, limit_slope: ca.SX) -> ca.SX:
        """The scaled move to the rest of the linearised model that is nearest to the pins, and keeps `limited` <= 0."""
        free, yielding = self._free, self._yielding
        solved = -_solved(slope[:, free], ca.horzcat(equations, slope[:, yielding]))
        moves = ca.SX(len(self._box), 1 + len(yielding))
        moves[free, :], moves[yielding, 1:] = solved, ca.SX.eye(len(yielding))
        by_pins = moves[:, 1:]
        move = moves[:, 0] + by_pins @ self._to_pins
        if not (count := limited.numel()):
            return move
        # The method of primal-dual active sets. Each pass guesses which limits hold the pins back, and prices them.
        over, grip = limited + limit_slope @ move, limit_slope @ by_pins
        coupling, active = grip @ grip.T, over > 0
        for _ in range(min(count, len(yielding) + 1)):
            chosen = (active @ active.T) * coupling
            prices = _solved(chosen + ca.diag(1 - active + _EXACT**2), active * over)
            active = ca.if_else(active, prices, over - coupling @ prices) > 0
        return move - by_pins @ (grip.T @ prices)

    def _slope(self, results: ca.SX) -> ca.SX:
        return ca.jacobian(results, self._unknown) @ ca.diag(self._box.radius)

    def _sampled(self, results: ca.SX) -> Array:
        return evaluate(ca.Function("sampled", [self._unknown, self._p], [ca.densify(results)]), *self._samples)[0]

    def _matrices(self, matrix: ca.SX) -> Array:
        """The matrix at each sample."""
        values = np.nan_to_num(self._sampled(matrix.T), posinf=0, neginf=0)
        return values.reshape(len(values), *matrix.shape)


def _independent(matrix: Array, rank: int) -> list[int]:
    """The indices of so many independent columns."""
    return sorted(linalg.qr(matrix, mode="r", pivoting=True)[1][:rank].tolist()) if rank else []


def _solved(matrix: ca.SX, right: ca.SX) -> ca.SX:
    """The solution of a square system, or zero if its pattern alone makes it singular."""
    regular = matrix.numel() and ca.sprank(matrix) == matrix.size1()
    return ca.solve(matrix, right) if regular else ca.SX(*right.shape)
