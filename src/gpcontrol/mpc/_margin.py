"""How far plans keep clear of the limits of the states and of the constraints.

A margin is a distance in the states: one size for each, which are the semi-axes of an ellipsoid round the planned
state. The whole ellipsoid must keep each limit. For a limit that is linear in the states, that is a narrower bound.
A curved constraint must also hold at the point of the ellipsoid towards which it rises fastest. This is exact for a
round obstacle, and does not depend on how the constraint is written, as by a distance or by its square.
"""

import numbers
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.mpc._system import System

# A margin reaches its full size at this step, so that a start near a limit has time to leave it.
_PHASED_IN = 3
# A constraint has no direction where its slope is below this share of its typical slope.
_FLAT = 1e-6


def phased_in(horizon: int) -> Array:
    """The share (horizon + 1,) of the margin that is in force at each step."""
    return np.minimum(np.arange(horizon + 1) / _PHASED_IN, 1)


@dataclass(frozen=True)
class Margin:
    """A margin at its full size.

    Attributes:
        narrowing: How far each of a system's limits moves inwards, (n_limited,).
        curved: The indices of the constraints for which that will not do.
        clearance: From scaled `(z, u, p)` and the share in force, to a result for each of those that must be at most 0.
    """

    narrowing: Array
    curved: list[int]
    clearance: ca.Function

    @classmethod
    def of(cls, system: System, margin: Any = 0) -> "Margin":
        """From the user's share of each half-range, or amounts by name."""
        sizes, (z, u, p), share = _sizes(system, margin), system.symbols(), ca.SX.sym("share")
        narrowing, curved, rows = np.pad(sizes, (0, len(system.names) - system.nx)), [], []
        limited, axes = system.limited(z, u, p), ca.diag(ca.sparsify(ca.DM(np.pad(sizes, (0, system.nz - system.nx)))))
        for row in np.flatnonzero(system.high == 0).tolist():
            slope = axes @ ca.gradient(limited[row], z)
            if slope.is_constant():
                narrowing[row] = float(ca.norm_2(slope))
                continue
            (lengths,) = evaluate(system.function("slope", ca.norm_2(slope)), *system.split(system.samples()))
            flat = _FLAT * (np.nanmean(lengths) or 1)
            nearest = z + share * axes @ slope / ca.sqrt(ca.sumsqr(slope) + flat**2)
            curved.append(row)
            rows.append(system.limited(nearest, u, p)[row])
        return cls(narrowing, curved, ca.Function("clearance", [z, u, p, share], [ca.vertcat(ca.SX(0, 1), *rows)]))


def _sizes(system: System, margin: Any) -> Array:
    """In half-ranges, (nx,)."""
    states = system.plant.states
    if (names := arrays.labels(margin)) is None:
        if not isinstance(margin, numbers.Real) or not 0 <= float(margin) < 1:
            raise Error(
                "margin must be a share of the half-range from 0 to below 1, such as 0.03, or amounts by the names of "
                f"states, such as {{{states.names[0]!r}: {0.03 * states.radius[0]:.2g}}}, not {margin!r}."
            )
        return np.full(system.nx, float(margin))
    for name in set(names) - set(states.names):
        raise Error(
            f"margin names {name!r}, which is not one of the states {list(states.names)}. A margin is a distance in "
            "the states, also from a constraint. To narrow an input, use tightening=."
        )
    sizes = arrays.magnitudes("margin", margin, states.names) / states.radius
    for i in np.flatnonzero(sizes >= 1):
        raise Error(
            f"A margin of {margin[states.names[i]]:g} leaves no room for {states.names[i]!r} within its limits "
            f"{states.limits[states.names[i]]}. By name, a margin is in the state's own units."
        )
    return sizes
