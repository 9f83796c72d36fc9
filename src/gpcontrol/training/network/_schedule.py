"""How hard each round tries: a network grows only once longer training has stopped paying."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

MAX_ARGUMENTS, MAX_INPUTS = 32, 16
"""The largest problem that training takes on. Past it, the sizes below would be too small to expect much of."""

_SIZES = ((8, 8), (16, 8), (24, 16), (32, 24), (48, 32), (64, 48), (96, 64), (128, 96), (192, 128))
FEWEST_UNITS = sum(_SIZES[0])

# The steps of descent in the first round, the factor by which they grow, and their limit.
_STEPS_PER_ARGUMENT, _LONGER, _MOST_STEPS = 400, 1.5, 12_000
# The weight of the margins beside the cost. A heavier one breaks limits more rarely, and makes descent noisier.
_FIRST_PENALTY, _HEAVIER, _MOST_PENALTY = 1.5, 2.0, 12.0
# A size gets this many rounds, and more while each divides the failures by this much.
_ROUNDS_PER_SIZE, _PAYING = 2, 2.5

DRAFT_RISK = 0.01
"""A risk above this asks for a draft, whose first round is shorter and whose size is not pared down."""


@dataclass(frozen=True)
class Schedule:
    """One round. `size` is the index of the network's units among the `sizes` that it may have."""

    sizes: tuple[tuple[int, int], ...]
    size: int
    steps: int
    penalty: float = _FIRST_PENALTY
    rounds_at_size: int = 1

    @classmethod
    def first(cls, arguments: int, most_units: int, risk: float) -> Schedule:
        """A law has a few kinks for each argument, so the first layer starts with that many units."""
        sizes = tuple(size for size in _SIZES if sum(size) <= most_units)
        enough = next((i for i, size in enumerate(sizes) if size[0] >= 2.4 * arguments + 8), len(sizes) - 1)
        steps = min(_STEPS_PER_ARGUMENT * (arguments + 1), _MOST_STEPS // 2)
        haste = max(math.log(DRAFT_RISK) / math.log(risk), 1) ** 2
        return cls(sizes, enough, 100 * max(int(steps / haste / 100), 4))

    @property
    def units(self) -> tuple[int, int]:
        return self.sizes[self.size]

    def larger(self) -> Schedule:
        """With the next size, if there is one."""
        return replace(self, size=min(self.size + 1, len(self.sizes) - 1), rounds_at_size=1)

    def smaller(self) -> Schedule:
        return replace(self, size=self.size - 1)

    def harder(self, risks: list[float], *, safer: bool) -> Schedule:
        """The round after those that left these `risks`. It is to make runs `safer`, or else cheaper."""
        steps = min(100 * int(self.steps * _LONGER / 100), _MOST_STEPS)
        penalty = min(self.penalty * _HEAVIER, _MOST_PENALTY) if safer else self.penalty
        following = replace(self, steps=steps, penalty=penalty, rounds_at_size=self.rounds_at_size + 1)
        paying = safer and len(risks) > 1 and _PAYING * risks[-1] < risks[-2]
        return following if paying or self.rounds_at_size < _ROUNDS_PER_SIZE else following.larger()
