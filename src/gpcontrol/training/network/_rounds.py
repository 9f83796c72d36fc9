"""How hard each round tries: a network grows only once longer training has stopped paying."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpcontrol.training.network._settings import NetworkSettings


@dataclass(frozen=True)
class Round:
    """`size` is the index of the network's units among the `sizes` that it may have."""

    settings: NetworkSettings
    sizes: tuple[tuple[int, int], ...]
    size: int
    steps: int
    penalty: float
    rounds_at_size: int = 1

    @classmethod
    def first(cls, settings: NetworkSettings, arguments: int, most_units: int, risk: float) -> Round:
        """For a law of so many `arguments`, without any preview."""
        sizes = tuple(size for size in settings.sizes if sum(size) <= most_units)
        wanted = settings.units_per_argument * arguments + sizes[0][0]
        enough = next((i for i, size in enumerate(sizes) if size[0] >= wanted), len(sizes) - 1)
        steps = min(settings.steps_per_argument * (arguments + 1), settings.most_steps // 2)
        haste = max(math.log(settings.draft_risk) / math.log(risk), 1) ** 2
        searches = max(int(steps / haste / settings.steps_per_search), 4)
        size = min(enough, settings.largest_first_size)
        return cls(settings, sizes, size, settings.steps_per_search * searches, settings.first_penalty)

    @property
    def units(self) -> tuple[int, int]:
        return self.sizes[self.size]

    def larger(self) -> Round:
        """With the next size, if there is one."""
        return replace(self, size=min(self.size + 1, len(self.sizes) - 1), rounds_at_size=1)

    def smaller(self) -> Round:
        return replace(self, size=self.size - 1)

    def harder(self, risks: Sequence[float], *, safer: bool) -> Round:
        """The round after those that left these `risks`. It is to make runs `safer`, or else cheaper."""
        settings = self.settings
        searches = int(self.steps * settings.longer / settings.steps_per_search)
        steps = min(settings.steps_per_search * searches, settings.most_steps)
        penalty = min(self.penalty * settings.heavier, settings.most_penalty) if safer else self.penalty
        following = replace(self, steps=steps, penalty=penalty, rounds_at_size=self.rounds_at_size + 1)
        paying = safer and len(risks) > 1 and settings.paying * risks[-1] < risks[-2]
        return following if paying or self.rounds_at_size < settings.rounds_per_size else following.larger()
