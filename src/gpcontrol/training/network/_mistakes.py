"""Telling a network's mistakes from starts that nothing could have saved, without a solve.

Most runs that break a limit at once began too near to it and too fast. The few that a slightly different input would
have saved look just the same, and they are the ones that fail a test. So other inputs are tried.
"""

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.training.network._engine import Engine, Nudge
from gpcontrol.training.network._network import Network

EARLY = 3
"""A break within this many steps is early. Later ones depend on many inputs, which one nudge says little about."""

# What is added to one output at a time, in half-ranges. More sizes find more mistakes, and take longer.
_NUDGES = (-2.0, -0.3, 0.3, 2.0)


def early_mistakes(engine: Engine, network: Network, starts: Array) -> NDArray[np.bool_]:
    """Which runs (n,) break a limit early, although a nudge to one input keeps every limit for a step longer."""
    mistakes = engine.simulate(network, starts, EARLY).broken
    mistakes[mistakes] = _saved(engine, network, starts[mistakes], EARLY + 1, nudged=EARLY + 1)
    return mistakes


def sure_mistakes(engine: Engine, network: Network, starts: Array, steps: int) -> Array:
    """The starts of those that the network, after a short nudge, keeps within the limits for all of `steps`.

    Most of the others are lost later in any case. Training on them would bend the law for nothing.
    """
    starts = starts[early_mistakes(engine, network, starts)]
    return starts[_saved(engine, network, starts, steps, nudged=1) | _saved(engine, network, starts, steps, nudged=2)]


def _saved(engine: Engine, network: Network, starts: Array, steps: int, *, nudged: int) -> NDArray[np.bool_]:
    """Whether some nudge over the first `nudged` steps lets each run (n,) keep every limit for `steps`."""
    nudges = (Nudge(size * way, nudged) for way in np.eye(network.outputs, dtype=engine.precision) for size in _NUDGES)
    return np.any([~engine.simulate(network, starts, steps, nudge=nudge).broken for nudge in nudges], axis=0)
