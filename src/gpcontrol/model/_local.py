"""Offsets of the dynamics that act only where the logs seldom were. Files of format 2 may hold them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpcontrol.arrays import Array
from gpcontrol.model._saved import floats

BANDS = 16
"""The logged range of each state is cut into so many equal bands."""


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
    def from_json(cls, saved: Mapping[str, Any], n: int) -> LocalOffsets:
        k = range(n + 1)[len(saved["rarity"])]
        return cls(floats(saved["limits"], 2, k), floats(saved["rarity"], k, BANDS), floats(saved["std"], n))
