"""Telling a network's mistakes from starts that nothing could have saved, without a solve.

Most runs that break a limit at once began too near to it and too fast. The few that a slightly different input would
have saved look just the same, and they are the ones that fail a test. So other inputs are tried.
"""

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.distillation.runs._engine import Engine
from gpcontrol.distillation.runs._network import Network

EARLY = 3
"""A break within this many steps is early. Later ones depend on many inputs, which one nudge says little about."""

# What is added to one output at a time, in half-ranges. More sizes find more mistakes, and take longer.
_NUDGES = (-2.0, -0.3, 0.3, 2.0)


def early_mistakes(engine: Engine, network: Network, starts: Array) -> NDArray[np.bool_]:
    """Which runs (n,) break a limit early, although a nudge to one input keeps every limit for a step longer."""
    mistakes = np.zeros(len(starts), dtype=bool)
    broken = np.flatnonzero(engine.simulate(network, starts, EARLY).broken)
    for direction in np.eye(network.outputs):
        for size in _NUDGES:
            mistakes[broken] |= ~engine.simulate(network, starts[broken], EARLY + 1, nudge=size * direction).broken
    return mistakes
