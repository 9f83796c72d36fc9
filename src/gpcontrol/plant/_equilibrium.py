"""Finding where a plant rests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error

if TYPE_CHECKING:
    from gpcontrol.plant._plant import Plant

_STARTS = 20
_AT_REST = 1e-10


def find_equilibrium(plant: Plant, pinned: Mapping[str, float], p: Array) -> tuple[Array, Array]:
    """Works in half-ranges of the limits, so that units do not matter."""
    box, n = plant.states + plant.inputs, len(plant.states)
    base, free = np.zeros(len(box)), np.ones(len(box), dtype=bool)
    for name, value in pinned.items():
        i = box.index(name)
        base[i], free[i] = arrays.vector(f"The equilibrium's {name!r}", value, [name])[0], False
        if not box.low[i] <= base[i] <= box.high[i]:
            raise Error(f"The equilibrium's {name!r} is {base[i]:g}, outside its limits {box.limits[name]}.")

    def point(scaled: Array) -> Array:
        z = base.copy()
        z[free] = box.centre[free] + box.radius[free] * scaled
        return z

    def drift(z: Array) -> Array:
        return np.nan_to_num((plant.step(z[:n], z[n:], p) - z[:n]) / plant.states.radius, nan=1e6)

    def slope(scaled: Array) -> Array:
        z = point(scaled)
        a, b = plant.linearise(z[:n], z[n:], p)
        return np.nan_to_num(np.hstack([a - np.eye(n), b]) * box.radius / plant.states.radius[:, None])[:, free]

    def rests(z: Array) -> bool:
        return bool(box.contains(z) and np.abs(drift(z)).max() <= _AT_REST)

    if rests(base):
        return base[:n], base[n:]
    starts = np.random.default_rng(0).uniform(-1, 1, (_STARTS, free.sum()))
    starts[0] = 0
    for start in starts if free.any() else ():
        # Dogbox takes the shortest step, so a signal that may rest anywhere stays where it started.
        exact = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
        found = optimize.least_squares(lambda s: drift(point(s)), start, slope, (-1, 1), "dogbox", **exact)
        if rests(z := point(found.x)):
            return z[:n], z[n:]
    held = "".join(f" with {name} = {value:g}" for name, value in pinned.items())
    at = f" at {plant.parameters.describe(p)}" if len(p) else ""
    raise Error(f"The plant has no equilibrium within its limits{held}{at}. Widen the limits, or check the dynamics.")
