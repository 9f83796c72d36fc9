"""Offsets of the dynamics that act only where the logs seldom were.

Logs that merely pass through some speeds or levels cannot show a small fault there, such as more friction near rest. A
run that stays there adds that fault up, step after step, where noise of the same size would average out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.model._saved import floats

BANDS = 16
"""The logged range of each state is cut into so many equal bands. Finer ones are left before a fault has added up."""

_SELDOM = 0.5  # A band with this share of the average number of rows, or more, has no offset.
_TELLING = 32  # From about so many rows on, a band's own rows bound its fault, as the mean of so many errors would.


@dataclass(frozen=True, eq=False)
class LocalOffsets:
    """Each run draws a normal offset of each state's step for each band. That of the rarest band that it is in acts.

    Attributes:
        limits: `(2, k)`, the logged range of the first `k` states.
        rarity: `(k, BANDS)`, from 0 to 1. It multiplies the offsets.
        std: `(n,)`, of the offsets in a band that the logs never entered.
    """

    limits: Array
    rarity: Array
    std: Array

    @classmethod
    def of(cls, states: Array, std: Array) -> LocalOffsets:
        """For logs that visit these `states` `(rows, k)`."""
        limits = np.array([states.min(axis=0), states.max(axis=0)])
        rows = np.array([np.histogram(column, BANDS)[0] for column in states.T])
        rarity = np.maximum(1 - rows * BANDS / (_SELDOM * len(states)), 0) ** 2 / np.sqrt(1 + rows / _TELLING)
        return cls(limits, rarity, std)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], n: int) -> LocalOffsets:
        k = range(n + 1)[len(saved["rarity"])]
        return cls(floats(saved["limits"], 2, k), floats(saved["rarity"], k, BANDS), floats(saved["std"], n))
