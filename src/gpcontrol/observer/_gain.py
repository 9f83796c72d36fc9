"""The observer's gain, of two kinds: from a covariance that is kept up to date, or from a table.

Readings are taken one at a time, in half-ranges. For each, a gain tells the variance that it expects of the innovation
(`weigh`), may be told that the estimate is worse than it thought (`widen`), and gives the vector by which the
innovation moves the estimate (`absorb`). Once a period it goes on to the next (`advance`). These methods add statements
to a routine, and `own` is the part of the observer's memory that belongs to the gain.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.expr import Routine, Term, View, apply, table, total, where
from gpcontrol.observer._dynamics import REACH
from gpcontrol.observer._equations import Row, loop_for

# No entry is taken to be less known than one that may be anywhere within its limits.
_IGNORANCE = 1 / 3
# A surprise is put down so many times more to the estimated parameters, which can jump, than to the noise.
_SUSPECT = 16.0
_TINY, _HUGE = 1e-20, 1e30
_NOTHING = -0.0  # Where a sum starts. Unlike 0.0, adding it changes no bit, so a compiler leaves that out.
_GROUP = 8  # The entries of a vector that one loop keeps in registers.
_SHORT_BITS = 15  # With its sign, a gain of so many bits is stored in two bytes.

Transition = Callable[[View, View], None]
"""Multiplies a matrix (n, n) by the transition of the last step. It may overwrite a second one."""


@functools.cache
def _columns(n: int) -> View:
    return table("columns", np.cumsum(np.arange(n)), "Where each column of U begins.")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The gain of an extended Kalman filter. Its covariance is kept as `U D U'`, with `U` unit upper triangular.

    No step subtracts one variance from another, so `D` stays positive in any precision. Both are from Bierman's
    "Factorization Methods for Discrete Sequential Estimation". The memory holds each column of `U` down to the
    diagonal, where the entry of `D` stands.

    Attributes:
        states: So many entries are states. The others are estimated parameters.
        noise: (n,) the variance that a step adds to each entry.
        initial, settled: The first memory, and that of a filter which has converged.
    """

    states: int
    noise: Array
    initial: Array
    settled: Array

    @staticmethod
    def packed(covariance: Array) -> Array:
        """The memory for a `covariance` (n, n) that is positive definite."""
        root = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
        factors = root / np.diag(root)
        np.fill_diagonal(factors, np.diag(root) ** 2)
        return np.asarray(factors.T[np.tril_indices(len(root))])

    def weigh(self, r: Routine, own: View, work: View, k: Term, row: Row, noise: Term) -> Term:
        n, first, loop = len(work), _columns(len(work)), loop_for(r, len(work))
        work[:] = _NOTHING
        for i, slope in row():
            work[i] += slope
            for j in loop(i + 1, n):
                work[j] += slope * own[first[j] + i]
        return r.sum(n, lambda j: own[first[j] + j] * work[j] * work[j], start=noise)

    def widen(self, r: Routine, own: View, k: Term, expected: Term, seen: Term) -> None:
        """The estimate's share of the innovation's variance was `expected`, and turned out to be `seen`."""
        factor, first = r.let("factor", seen / apply("fmax", expected, _TINY)), _columns(len(self.noise))
        for start, stop, weight in ((0, self.states, factor), (self.states, len(self.noise), _SUSPECT * factor)):
            for j in r.loop(start, stop):
                variance = own[first[j] + j]
                own[first[j] + j] = apply("fmax", variance, apply("fmin", weight * variance, _IGNORANCE))

    def absorb(self, r: Routine, own: View, work: View, k: Term, noise: Term) -> Term:
        """Leaves the gain in `work`, to be divided by the result."""
        variance, first, loop = r.variable("variance", noise), _columns(len(work)), loop_for(r, len(work))
        for j in loop(len(work)):
            seen = r.let("seen", work[j])
            with r.when(seen != 0.0, shortcut=True):
                column, before = own.window(r.let("column", first[j]), len(work)), r.let("before", variance)
                weighted, pull = r.let("weighted", column[j] * seen), r.let("pull", seen / before)
                variance += weighted * seen
                column[j] *= before / variance
                for i in loop(j):
                    entry = r.let("entry", column[i])
                    column[i] = entry - pull * work[i]
                    work[i] += weighted * entry
                work[j] = weighted
        return variance

    def advance(self, r: Routine, own: View, transition: Transition) -> None:
        """The factors of `A P A' + diag(noise)`, by a weighted Gram-Schmidt process on the rows of `[A U, I]`."""
        n, first, loop = len(self.noise), _columns(len(self.noise)), loop_for(r, len(self.noise))
        groups = n if loop is range else math.ceil(n / _GROUP)
        width = math.ceil(n / groups)
        half = groups * width
        r.note("Each column of `vectors` is a row of [A U, I]. Until then, its halves are room for the product A U.")
        vectors, weights = r.local("vectors", (2 * half, n)), r.local("weights", 2 * half)
        moved, noise = vectors[half : half + n], table("noise", self.noise)
        moved[:] = 0.0
        for j in loop(n):
            weights[j], weights[half + j], moved[j, j] = own[first[j] + j], noise[j], 1.0
            for i in loop(j):
                moved[i, j] = own[first[j] + i]
        weights[n:half], weights[half + n :] = 0.0, 0.0
        transition(moved, vectors[:n])
        r.note("No variance grows beyond a bound, however long an unstable plant goes unseen.")
        for i in loop(n):
            variance = r.variable("variance", _NOTHING)
            for j in loop(n):
                vectors[j, i] = moved[i, j]
                if not (loop is range and i >= self.states and j < i):  # A parameter's row is that of U.
                    variance += weights[j] * moved[i, j] * moved[i, j]
            with r.when(~(variance <= REACH**2)):
                shrink = r.let("shrink", REACH / variance.sqrt())
                for j in loop(n):
                    vectors[j, i] = where(variance < _HUGE, shrink * moved[i, j], 0.0)
        vectors[n:] = 0.0
        for j in loop(n):
            vectors[half + j, j] = 1.0
        _orthogonalise(r, own, vectors.reshape(2, groups, width, n), weights.reshape(2, groups, width), self.states)

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items() if name != "states"}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], states: int, entries: int) -> Covariance:
        sizes = {"noise": entries} | dict.fromkeys(("initial", "settled"), entries * (entries + 1) // 2)
        return cls(states, *(np.asarray_chkfinite(content[name], float).reshape(size) for name, size in sizes.items()))


def _orthogonalise(r: Routine, own: View, vectors: View, weights: View, states: int) -> None:
    """Write the factors to `own`. From the last vector to the first, each is taken out of all those before it.

    `vectors` (2, groups, width, n) has the entries of each in two halves. The entries of a group stay in registers
    while a loop runs over the vectors. In the second half, a vector is zero before its own place. So it is in the first
    half, if that place is after the `states`.
    """
    _, groups, width, n = vectors.shape
    first, loop, both = _columns(n), loop_for(r, n), r.local("shares", (2, n))
    shares, products = both.row(0), both.row(1)

    def sweep(j: Term | int, *, after_another: bool) -> None:
        """Take vector `j + 1` out of those before it, and in the same pass find the shares of vector `j` in them."""
        for i in loop(j + 1):
            products[i] = _NOTHING
        if alone := int(width == 1):  # Then the second half begins with the vector's own 1, which no other has.
            products[j] = weights[1, j, 0]
        for half, start in enumerate((j // width if isinstance(j, int) and j >= states else 0, j // width + alone)):
            for g in loop(start, groups):
                group, last = vectors.row(half).row(g), list[Term]()
                if after_another:
                    last = [r.let("last", entry) for entry in group.column(j + 1)]

                def less(i: Term | int, group: View = group, last: list[Term] = last) -> list[Term]:
                    if not last:
                        return list(group.column(i))
                    share = r.let("share", shares[i])
                    return [r.let("entry", a - share * b) for a, b in zip(group.column(i), last, strict=True)]

                weighted = [r.let("weighted", weights[half, g, k] * entry) for k, entry in enumerate(less(j))]
                for i in loop(j + 1):
                    entries = less(i)
                    if after_another and (isinstance(j, Term) or j):  # Nothing reads what the last pass leaves.
                        group[:, i] = entries
                    products[i] += total([a * b for a, b in zip(weighted, entries, strict=True)])
        own[first[j] + j] = length = r.let("length", products[j])
        for i in loop(j):
            shares[i] = products[i] / length
            own[first[j] + i] = shares[i]

    sweep(n - 1, after_another=False)
    for j in loop(n - 2, -1, -1):
        sweep(j, after_another=True)


@dataclass(frozen=True, eq=False)
class Schedule:
    """Gains that were computed beforehand, by the *age* of the estimate: the periods since it began.

    The first rows make an ignorant estimate converge, and the last is the steady gain. The memory is the age.

    Attributes:
        ages: (rows,) the age from which each row holds.
        gains: (rows, n_outputs, n) the gain for each reading.
        doubts: (rows, n_outputs) the estimate's share of the variance of each innovation.
        patient: Before this age, the estimate is still converging, and is not made younger again.
    """

    ages: Array
    gains: Array
    doubts: Array
    patient: float

    @staticmethod
    def shortened(gains: Array) -> Array:
        """The `gains` (..., n), as they ship: each in two bytes."""
        return np.asarray(np.divide(*_as_fractions(gains)))

    @property
    def initial(self) -> Array:
        return np.zeros(1)

    @property
    def settled(self) -> Array:
        return np.array([max(self.ages[-1], self.patient)])

    def _present(self, r: Routine, own: View, each: Callable[[Term], None]) -> None:
        """Do something for the row that holds now. Mostly that is the last, so the search begins there."""
        for j in r.loop(len(self.ages) - 1, -1, -1):
            reached = r.let("reached", (own[0] >= _tables(self)[0][j]) | (j == 0))
            with r.when(reached):
                each(j)
            r.leave_if(reached)

    def weigh(self, r: Routine, own: View, work: View, k: Term, row: Row, noise: Term) -> Term:
        variance = r.variable("variance", noise)
        self._present(r, own, lambda j: r.assign(variance, noise + _tables(self)[1][j, k]))
        return variance

    def widen(self, r: Routine, own: View, k: Term, expected: Term, seen: Term) -> None:
        """Go back to the last age at which an innovation of this size was to be expected."""
        ages, doubts = _tables(self)
        with r.when(own[0] >= self.patient):
            age = r.variable("age", 0.0)
            for j in r.loop(len(self.ages)):
                age.set(where(doubts[j, k] >= seen, ages[j], age))
            own[0] = apply("fmin", own[0], age)

    def absorb(self, r: Routine, own: View, work: View, k: Term, noise: Term) -> Term | float:
        """Leaves the gain in `work`, to be divided by the result."""
        whole, divisors = _as_fractions(self.gains)
        gains, divisor = table("gains", whole, "By row, reading, and entry of the estimate."), r.variable("by", 1.0)

        def fetch(j: Term) -> None:
            divisor.set(table("divisors", divisors[..., 0])[j, k])
            for i in r.loop(len(work)):
                work[i] = gains[j, k, i].as_real()

        self._present(r, own, fetch)
        return divisor

    def advance(self, r: Routine, own: View, transition: Transition) -> None:
        own[0] = apply("fmin", own[0] + 1.0, float(self.settled[0]))

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(values).tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], entries: int, outputs: int) -> Schedule:
        rows = len(content["ages"])
        shapes = {"ages": (rows,), "gains": (rows, outputs, entries), "doubts": (rows, outputs)}
        ages, *tables = (np.asarray_chkfinite(content[name], float).reshape(shape) for name, shape in shapes.items())
        if not rows or ages[0] or np.any(np.diff(ages) <= 0):
            raise ValueError("the observer's gains leave out some ages")
        return cls(ages, tables[0], tables[1], float(np.asarray_chkfinite(content["patient"], float)))


@functools.lru_cache(maxsize=1)
def _tables(schedule: Schedule) -> tuple[View, View]:
    """Its ages and doubts. While a routine is written they are the same tables, so they stand in the C once."""
    return table("ages", schedule.ages), table("doubts", schedule.doubts)


def _as_fractions(gains: Array) -> tuple[NDArray[np.int_], Array]:
    """The nearest fractions: short whole numbers (..., n) over a power of two (..., 1). Fractions stay as they are."""
    divisors = 2.0 ** (_SHORT_BITS - np.frexp(np.abs(gains).max(axis=-1, keepdims=True, initial=_TINY))[1])
    return np.rint(gains * divisors).astype(int).clip(1 - 2**_SHORT_BITS, 2**_SHORT_BITS - 1), divisors
