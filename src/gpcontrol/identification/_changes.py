"""Effects that do not stay constant within a run: offsets that drift, and loads that step.

Under a fit's estimate, each reading leaves an error of one step. An effect that is off by `d` adds `d` times a known
response to that error. So a regression of the errors on that response, over any stretch, shows the effect there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._evidence import passes
from gpcontrol.identification._linearise import Estimate, Noise, Tracker
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.logs import Log
from gpcontrol.model import Effects

QUARTERS = 4
"""A single record shows its drift by how so many parts of it differ."""

_WANDERING = 1 - 3 / (QUARTERS + 1)
_BY_CHANCE = 0.02  # That a record with no drift shows one.
_FEWEST_ROWS = 30  # On either side of a load's step.
_UNSURE = 8  # Rows by which a step may be misplaced. They are left out.
_LOUD = 0.3  # Of a state's typical step: the process noise under which steps are sought.
_BLOCKS = 24  # The scatter from each to the next shows what the model's faults and the noise pass for.
_CERTAIN, _MATTERS = 8.0, 0.1  # A step of a load counts from so many standard errors on, and from so many half-ranges.


class Shown(NamedTuple):
    """What each row shows of some effects: over any rows, they are off by `sum(pull) / sum(weight)`.

    Both are `(rows, effects)`. Under a right model, `1 / sum(weight)` is the variance of that figure.
    """

    pull: Array
    weight: Array

    @classmethod
    def of(cls, tracker: Tracker, runs: LoggedRuns, estimate: Estimate, noise: Noise, columns: slice) -> Shown:
        linear = tracker.linearise(runs, estimate, tracker.track(runs, estimate, noise))
        parts = (
            part.filtered.innovation for part in passes(replace(linear, constant=linear.drive(estimate)), noise, {})
        )
        table = np.vstack([np.hstack([part[:, columns], part[:, -1:]]) for part in parts])
        rows, (pull, weight) = np.nonzero(np.isfinite(runs.readings))[0], np.zeros((2, len(runs), table.shape[1] - 1))
        np.add.at(pull, rows, -table[:, :-1] * table[:, -1:])
        np.add.at(weight, rows, table[:, :-1] ** 2)
        return cls(pull, weight + 1e-100)

    def in_parts(self, count: int) -> Shown:
        return Shown(*(np.array([part.sum(axis=0) for part in np.array_split(values, count)]) for values in self))


def drift(tracker: Tracker, runs: LoggedRuns, estimate: Estimate, noise: Noise) -> Array:
    """The share `(n,)` of each state's offset in one quarter of a single record that carries over to the next.

    It is their correlation by von Neumann's ratio, over that of a random walk, in which all carries over. The part that
    is noise is taken off, and it is 0 where they differ only by chance.
    """
    from scipy.special import chdtri

    if len(runs.spans) > 1:
        return np.zeros(len(tracker.effects.change))
    pull, weight = Shown.of(tracker, runs, estimate, noise, tracker.effects.offsets).in_parts(QUARTERS)
    offsets = pull / weight - pull.sum(axis=0) / weight.sum(axis=0)
    scatter = np.sum(weight * offsets**2, axis=0) + 1e-100
    correlation = 1 - np.sum(np.diff(offsets, axis=0) ** 2, axis=0) / (2 * np.sum(offsets**2, axis=0) + 1e-100)
    own = np.arange(len(scatter)) < len(tracker.effects.plant.own_states)
    shown = own & (scatter > chdtri(QUARTERS - 1, _BY_CHANCE / own.sum()))
    return np.where(shown, np.clip(correlation / _WANDERING, 0, 1) * (1 - (QUARTERS - 1) / scatter), 0)


def load_steps(effects: Effects, loads: int, runs: LoggedRuns, estimate: Estimate, noise: Noise) -> list[int]:
    """The rows of one run at which one of the last so many drawn parameters has stepped, by binary segmentation."""
    columns = slice(len(effects.drawn) - loads, len(effects.drawn))
    # A filter that trusts its model answers a step slowly, and would place it late.
    own = np.arange(len(effects.change)) < len(effects.plant.own_states)
    noise = replace(noise, process=np.maximum(noise.process, _LOUD * effects.change * own))
    shown = Shown.of(Tracker(effects), runs, estimate, noise, columns)
    pull, weight = shown.in_parts(min(_BLOCKS, max(2, len(runs) // 5)))
    jumps = np.diff(pull / weight, axis=0) / np.sqrt(1 / weight[1:] + 1 / weight[:-1])
    unit = np.maximum(1.48 * np.median(np.abs(jumps), axis=0), 0.1)

    def within(start: int, stop: int) -> list[int]:
        if stop - start < 2 * _FEWEST_ROWS:
            return []
        cuts = np.arange(_FEWEST_ROWS, stop - start - _FEWEST_ROWS + 1)
        pull, weight = (np.cumsum(values[start:stop], axis=0) for values in shown)
        before, after = weight[cuts - 1], np.maximum(weight[-1] - weight[cuts - 1], 1e-100)
        step = np.abs(pull[cuts - 1] / before - (pull[-1] - pull[cuts - 1]) / after)
        certainty = np.where(step > _MATTERS, step / np.sqrt(1 / before + 1 / after) / unit, 0).max(axis=1)
        if certainty.max() < _CERTAIN:
            return []
        row = start + int(cuts[certainty.argmax()])
        return [*within(start, row), row, *within(row, stop)]

    return within(0, len(runs))


def cut(log: Log, rows: Sequence[int]) -> list[Log]:
    """The stretches of the `log` between these `rows`, as runs of their own."""
    if not rows:
        return [log]
    edges = pairwise([-_UNSURE, *rows, len(log.time) + _UNSURE])
    pieces = (log.only(np.arange(start + _UNSURE, stop - _UNSURE)) for start, stop in edges)
    return [replace(piece, name=f"{log.name}, from {piece.time[0]:g}") for piece in pieces if piece.segments]
