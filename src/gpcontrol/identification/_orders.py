"""Choosing the lags of a model with no equations, by comparing regressions of each reading on the past.

A regression takes milliseconds where a fit takes a second, so every order and dead time is tried. None is skipped
because a shorter one brought nothing: a lightly damped plant may gain only from its fourth past value on.

Noisy readings would make a plain regression ask for ever more lags, to average the noise. So each regression also has
its own recent errors as terms, which makes it an ARMAX model. A curved plant would likewise ask for lags to stand in
for its curve, so squares, cubes and products are terms too where they pay.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._runs import LoggedRuns, read_states
from gpcontrol.model import MOST_PASTS
from gpcontrol.plant import Lags, Plant

_MOST_ORDER, _OLDEST = 8, 24  # In past values of a state, and of an input with its dead time.
_MOST_TERMS = 200  # Linear ones, of all states together.
_ROWS_PER_TERM = 10
_ROWS, _STRETCH = 2000, 100  # The most readings that are used, and those that share a constant.
_ITERATIONS, _SETTLED = 8, 0.003  # The most Gauss-Newton steps, and the gain that is not worth another.
_EXACT = 1e-9  # A squared error, as a share of the variance, that is rounding.
_TYPICAL = 2  # The order at which dead times and curves are sought.
# A past value is a further state of every controller and observer, so it must take this share off the squared error.
# That is the larger price in long logs, and Schwarz's criterion in short ones.
_WORTH = 0.03


class Orders(NamedTuple):
    """The past values of every `state`. Each input acts after its `waits`, and has `widths` more values."""

    state: int
    waits: tuple[int, ...]
    widths: tuple[int, ...]

    def with_input(self, j: int, wait: int, width: int) -> Orders:
        return Orders(
            self.state, (*self.waits[:j], wait, *self.waits[j + 1 :]), (*self.widths[:j], width, *self.widths[j + 1 :])
        )

    def neighbours(self) -> Iterator[Orders]:
        """Those with one term more or less."""
        for step in (-1, 1):
            if self.state + step >= 0:
                yield self._replace(state=self.state + step)
            for j, (wait, width) in enumerate(zip(self.waits, self.widths, strict=True)):
                if width + step >= 0:
                    yield self.with_input(j, wait, width + step)
                    if wait - step >= 0:
                        yield self.with_input(j, wait - step, width + step)


def lags_to_try(plant: Plant, runs: LoggedRuns) -> list[Lags]:
    """The lags of the logged states and the inputs that predict the readings best for their price.

    A GP of many past values has seen little of their space, and can run away where one of few would not. So for a
    curved plant, shorter lags come before those.
    """
    if not (read := read_states(plant, runs.readings)):
        return [{}]
    regressions, m = _Regressions(runs.excerpt(_ROWS), read), len(plant.inputs)
    ages = range(regressions.oldest + 1)
    orders, none = ages[: _MOST_ORDER + 1], Orders(0, (0,) * m, (0,) * m)
    best = Orders(min(_TYPICAL, orders[-1]), none.waits, (min(1, orders[-1]),) * m)
    for j in range(m):
        best = min((best.with_input(j, wait, best.widths[j]) for wait in ages), key=regressions.plain_cost)
    curved = regressions.cost(best, curved=True) < regressions.cost(best, curved=False)
    cost = functools.cache(functools.partial(regressions.cost, curved=curved))

    # The wait is only a first guess, so each order is tried from a step before it.
    early = tuple(max(wait - 1, 0) for wait in best.waits)
    widths = [tuple(k + wait - start for wait, start in zip(best.waits, early, strict=True)) for k in (1, *orders[1:])]
    best, before = min([none, *(Orders(k, early, widths[k]) for k in orders)], key=cost), None
    while best != before:
        before, best = best, min([best, *best.neighbours()], key=cost)
    short = Orders(_TYPICAL, best.waits, tuple(min(width, _TYPICAL) for width in best.widths))

    def named(orders: Orders) -> Lags:
        lags = {plant.states.names[i]: orders.state for i in sorted(set(read.values()))}
        lags |= zip(
            plant.inputs.names, (regressions.stride * np.add(orders.waits, orders.widths)).tolist(), strict=True
        )
        return {name: count for name, count in lags.items() if count}

    return [named(short), named(best)] if curved and best.state > _TYPICAL else [named(best)]


class _Regressions:
    """The readings of the logged states, and all that came before each.

    Each stretch of a run has a constant of its own. Otherwise lags would cancel a drift, by a pole at 1.

    Attributes:
        stride: The steps from one reading to the next. Ages count in these, and inputs are averaged over them.
        oldest: The greatest age that the logs have room for.
    """

    def __init__(self, runs: LoggedRuns, read: dict[int, int]) -> None:
        seen = np.isfinite(runs.readings[:, list(read)])
        rows = np.flatnonzero(seen[:, seen.sum(axis=0).argmin()])
        self.stride = int(np.median(np.diff(rows))) if len(rows) > 1 else 1
        states, (place, length) = runs.guess[:, sorted(set(read.values()))], runs.places
        inputs = np.mean([np.roll(runs.inputs, -step, axis=0) for step in range(self.stride)], axis=0)
        self._n, self._m = n, m = states.shape[1], inputs.shape[1]
        self.oldest = int(min(_OLDEST, np.median(length) / self.stride // 5, len(rows) // (_ROWS_PER_TERM * (n + m))))
        rows = rows[place[rows] >= (self.oldest + 1) * self.stride]
        if not len(rows):
            rows = np.zeros(1, np.intp)
        signals = np.hstack([states, inputs])
        signals = (signals - signals.mean(axis=0)) / (signals.std(axis=0) + 1e-9 * np.abs(signals).max(axis=0) + 1e-150)
        stretch = _STRETCH * self.stride
        self._edges = np.flatnonzero(np.diff(runs.run[rows] * len(runs) + place[rows] // stretch, prepend=-1))
        self._wanted = self._centred(signals[rows, :n])
        self._past = signals[np.maximum(rows[:, None] - self.stride * np.arange(1, self.oldest + 2), 0)]

    def _centred(self, table: Array) -> Array:
        counts = np.diff(self._edges, append=len(table))
        return table - np.repeat(np.add.reduceat(table, self._edges) / counts[:, None], counts, axis=0)

    def plain_cost(self, orders: Orders) -> float:
        return self.cost(orders, curved=False, iterations=0)

    def cost(self, orders: Orders, *, curved: bool, iterations: int = _ITERATIONS) -> float:
        """The mean logarithm of the squared errors, plus the price of the terms. Infinite where those are too many."""
        n, count, lasts = self._n, len(self._wanted), np.add(orders.waits, orders.widths)
        pasts = n * orders.state + self.stride * int(lasts.sum())
        terms = pasts + n + self._m + 1
        too_many = pasts > MOST_PASTS or n * terms > _MOST_TERMS or _ROWS_PER_TERM * terms > count
        if too_many or max(orders.state, *lasts) > self.oldest:
            return np.inf
        used = np.zeros(self._past.shape[1:], bool)
        used[: orders.state + 1, :n] = True
        for j, (first, last) in enumerate(zip(orders.waits, lasts, strict=True)):
            used[first : last + 1, n + j] = True
        linear = self._past[:, used]
        newest = self._past[:, [0] * n + list(orders.waits), np.arange(n + self._m)]
        curves = [linear**2 * linear, *(linear * column[:, None] for column in newest.T)] if curved else []
        table = self._centred(np.hstack([linear, *curves]))
        left = np.mean([np.log(_armax(table, own, orders.state + 1, iterations)) for own in self._wanted.T])
        price = max((table.shape[1] + orders.state) * np.log(count) / count, _WORTH * used.sum())
        return float(left + price + _SETTLED * pasts)


def _armax(table: Array, values: Array, order: int, iterations: int) -> float:
    """The mean squared error of predicting `values` from the `table`, and from the last `order` such errors."""
    from scipy.signal import lfilter

    both, memory, least = np.vstack([table.T, values]), np.eye(1, order + 1)[0], np.inf
    step = np.zeros(order + 1)
    for _ in range(iterations + 1):
        trial = _stable(memory + step)
        filtered = lfilter([1], trial, both)
        errors = filtered[-1] - _weights(filtered[:-1], filtered[-1]) @ filtered[:-1]
        square = float(np.mean(errors**2)) + _EXACT
        if square >= least:
            step /= 3
            continue
        if square > (1 - _SETTLED) * least or not iterations:
            return square
        memory, least, slopes = trial, square, lfilter([1], trial, errors)
        earlier = [np.append(np.zeros(age), slopes[:-age]) for age in range(1, order + 1)]
        step = np.append(0, _weights(np.vstack([filtered[:-1], *earlier]), errors)[-order:])
    return least


def _weights(terms: Array, values: Array) -> Array:
    """Of the `terms` `(k, rows)` in a regression of the `values`."""
    products = terms @ terms.T
    return np.asarray(np.linalg.solve(products + np.diag(1e-11 * np.diag(products) + 1e-14), terms @ values))


def _stable(polynomial: Array) -> Array:
    """The polynomial, with its roots drawn towards zero until all are inside the unit circle."""
    largest = np.abs(np.roots(polynomial)).max(initial=0)
    return polynomial * min(1, 0.995 / max(largest, 1e-9)) ** np.arange(len(polynomial))
