"""The observer's gain, of two kinds: from a covariance that is kept up to date, or from a table.

Readings are taken one at a time, in half-ranges. For each, a gain tells the variance that it expects of the innovation
(`weigh`), may be told that the estimate is worse than it thought (`widen`), and gives the vector by which the
innovation moves the estimate (`absorb`). Once a period it goes on to the next (`advance`). These methods add statements
to a routine, and `own` is the part of the observer's memory that belongs to the gain.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import Routine, Term, View, apply, table, where
from gpcontrol.observer._equations import REACH, Evaluator, loop_for

# No entry is taken to be less known than one that may be anywhere within its limits.
_IGNORANCE = 1 / 3
# A surprise is put down so many times more to the estimated parameters, which can jump, than to the noise.
_SUSPECT = 16.0
_TINY, _HUGE = 1e-20, 1e30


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

    def weigh(self, r: Routine, own: View, work: View, k: Term, sensors: Evaluator, slopes: View, noise: Term) -> Term:
        n, first, loop = len(work), _columns(len(work)), loop_for(r, len(work))
        work[:] = 0.0
        for e in sensors.row(r, k):
            i = sensors.columns[e]
            work[i] += slopes[e]
            if loop is range:
                for later in range(1, n):
                    with r.when(i < later):
                        work[later] += slopes[e] * own[first[later] + i]
            else:
                for j in r.loop(i + 1, n):
                    work[j] += slopes[e] * own[first[j] + i]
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
        total, first, loop = r.variable("total", noise), _columns(len(work)), loop_for(r, len(work))
        for j in loop(len(work)):
            seen = r.let("seen", work[j])
            with r.when(seen != 0.0, shortcut=True):
                column, before = own.window(r.let("column", first[j]), len(work)), r.let("before", total)
                weighted, pull = r.let("weighted", column[j] * seen), r.let("pull", seen / before)
                total += weighted * seen
                column[j] *= before / total
                for i in loop(j):
                    entry = r.let("entry", column[i])
                    column[i] = entry - pull * work[i]
                    work[i] += weighted * entry
                work[j] = weighted
        return total

    def advance(self, r: Routine, own: View, transition: Callable[[View], None]) -> None:
        """The factors of `A P A' + diag(noise)`, by a weighted Gram-Schmidt process on the rows of `[A U, I]`."""
        n, first, noise = len(self.noise), _columns(len(self.noise)), table("noise", self.noise)
        moved, added, d = r.local("moved", (n, n)), r.local("added", (n, n)), r.local("d", n)
        moved[:], added[:], loop = 0.0, 0.0, loop_for(r, n)
        for j in loop(n):
            d[j], moved[j, j], added[j, j] = own[first[j] + j], 1.0, 1.0
            for i in loop(j):
                moved[i, j] = own[first[j] + i]
        transition(moved)
        r.note("No variance grows beyond a bound, however long an unstable plant goes unseen.")
        for i in loop(n):
            variance = r.variable("variance", 0.0)
            for j in loop(n):
                variance += d[j] * moved[i, j] * moved[i, j]
            with r.when(~(variance <= REACH**2)):
                shrink = r.let("shrink", REACH / variance.sqrt())
                for j in loop(n):
                    moved[i, j] = where(variance < _HUGE, shrink * moved[i, j], 0.0)
        weighted, noisy = r.local("weighted", n), r.local("noisy", n)
        for j in loop(n - 1, -1, -1):
            length = r.variable("length", 0.0)
            for k in loop(n):
                weighted[k] = d[k] * moved[j, k]
                length += weighted[k] * moved[j, k]
            for k in loop(j, n):
                noisy[k] = noise[k] * added[j, k]
                length += noisy[k] * added[j, k]
            own[first[j] + j] = length
            for i in loop(j):
                share = r.variable("share", 0.0)
                for k in loop(n):
                    share += weighted[k] * moved[i, k]
                for k in loop(j + 1, n):
                    share += noisy[k] * added[i, k]
                own[first[j] + i] = share.set(share / length)
                for k in loop(n):
                    moved[i, k] -= share * moved[j, k]
                for k in loop(j, n):
                    added[i, k] -= share * added[j, k]

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items() if name != "states"}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], states: int, entries: int) -> Covariance:
        sizes = {"noise": entries} | dict.fromkeys(("initial", "settled"), entries * (entries + 1) // 2)
        return cls(states, *(np.asarray_chkfinite(content[name], float).reshape(size) for name, size in sizes.items()))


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

    @property
    def initial(self) -> Array:
        return np.zeros(1)

    @property
    def settled(self) -> Array:
        return np.array([max(self.ages[-1], self.patient)])

    def _present(self, r: Routine, own: View, each: Callable[[Term], None]) -> None:
        """Do something for the row that holds now."""
        ages = table("ages", [*self.ages, _HUGE])
        for j in r.loop(len(self.ages)):
            with r.when((own[0] >= ages[j]) & (own[0] < ages[j + 1])):
                each(j)

    def weigh(self, r: Routine, own: View, work: View, k: Term, sensors: Evaluator, slopes: View, noise: Term) -> Term:
        variance, doubts = r.variable("variance", noise), table("doubts", self.doubts)
        self._present(r, own, lambda j: r.assign(variance, noise + doubts[j, k]))
        return variance

    def widen(self, r: Routine, own: View, k: Term, expected: Term, seen: Term) -> None:
        """Go back to the last age at which an innovation of this size was to be expected."""
        ages, doubts = table("ages", self.ages), table("doubts", self.doubts)
        with r.when(own[0] >= self.patient):
            age = r.variable("age", 0.0)
            for j in r.loop(len(self.ages)):
                age.set(where(doubts[j, k] >= seen, ages[j], age))
            own[0] = apply("fmin", own[0], age)

    def absorb(self, r: Routine, own: View, work: View, k: Term, noise: Term) -> float:
        gains = table("gains", self.gains, "By row, reading, and entry of the estimate.")
        self._present(r, own, lambda j: r.fill(work, gains.row(j).row(k)))
        return 1.0

    def advance(self, r: Routine, own: View, transition: Callable[[View], None]) -> None:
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
