"""Offsets of the dynamics that act only between two levels at which the logs held an input.

A GP joins what it has learnt at the levels by a smooth curve, and is sure of it. But a bend that the levels
show may all happen in one place, as at the edge of a dead band. So the curve is doubted by its bend nearby.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.model._saved import floats

WIDE = 0.3
"""Of an input's logged range. Levels this far apart cannot show a bend, so a forecast between them says so."""

# The offset's standard deviation in the middle of a gap, over the bend. A jump anywhere in the gap leaves an error of
# about half the bend there. More would widen tubes on smooth plants.
_DOUBT = 0.3
_NEGLIGIBLE = 0.2  # In process noises. A smaller offset is left out, since each gap costs time at every step.
_MOST = 32  # Gaps of one signal, the widest first.
_NEIGHBOURS = 4  # The rows on each side of a gap that are moved across it,
_STOPS = np.linspace(-1, 2, 13)  # and where they stop, in widths of the gap from its lower end.


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each run draws a normal offset of each state's step for each gap.

    Its variance falls to zero at the gap's ends along a parabola, like that of a jump which may be anywhere.

    Attributes:
        signals: `(gaps,)`, the place of each one's signal among the states and inputs.
        ends: `(gaps, 2)`, two logged values of that signal with none between them.
        std: `(gaps, n)`, of the offsets in the middle.
    """

    signals: NDArray[np.int32]
    ends: Array
    std: Array

    @classmethod
    def of(cls, points: Array, signals: Sequence[int], learnt: Callable[[Array], Array], noise: Array) -> Gaps:
        """The gaps of some `signals` in logs that visit `points` `(rows, n + m)`.

        `learnt` gives the GP's part `(rows, n)` of the step at such points, and `noise` is the process noise.
        """
        found = []
        for signal, column in zip(signals, points.T[list(signals)], strict=True):
            order = np.argsort(column, kind="stable")
            widths = np.diff(column[order])
            for k in np.argsort(-widths, kind="stable")[: min(_MOST, np.count_nonzero(widths))]:
                ends, neighbours = column[order[k : k + 2]], order[max(k + 1 - _NEIGHBOURS, 0) : k + 1 + _NEIGHBOURS]
                std = _DOUBT * _bend(learnt, points[neighbours], signal, ends, column[order[[0, -1]]])
                if np.any(std > _NEGLIGIBLE * noise) or widths[k] > WIDE * widths.sum():
                    found.append((signal, ends, std))
        places, limits, sizes = ([gap[part] for gap in found] for part in range(3))
        return cls(np.array(places, np.int32), np.reshape(limits, (-1, 2)), np.reshape(sizes, (-1, len(noise))))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], n: int, m: int) -> Gaps:
        signals = np.array([range(n + m).index(signal) for signal in saved["signals"]], np.int32)
        return cls(signals, floats(saved["ends"], len(signals), 2), floats(saved["std"], len(signals), n))


def _bend(learnt: Callable[[Array], Array], points: Array, signal: int, ends: Array, logged: Array) -> Array:
    """How far `(n,)` the `learnt` function strays from its chord over a gap, as an RMS over the `points`.

    One signal of each point moves across the gap and as far again on each side, within its `logged` range.
    """
    stops = np.clip(np.append([0, 1], _STOPS), *(logged - ends[0]) / np.diff(ends))
    moved = np.tile(points, (len(stops), 1, 1))
    moved[:, :, signal] = ends[0] + np.diff(ends) * stops[:, None]
    values = learnt(moved.reshape(-1, points.shape[1])).reshape(len(stops), len(points), -1)
    chord = values[0] + stops[:, None, None] * (values[1] - values[0])
    return np.asarray(np.sqrt(np.mean(np.max((values - chord) ** 2, axis=0), axis=0)))
