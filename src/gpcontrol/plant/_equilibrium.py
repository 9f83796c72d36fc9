"""Finding where a system rests: in numbers, once, and as an expression that a controller evaluates at every step.

The drift is the change over one step. Both finders measure it in half-ranges of the limits, so units do not matter.
"""

from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant._signals import Signals

# More starts find rests with smaller basins, and make the refusal of a plant that has none slower.
_STARTS = 20
_AT_REST = 1e-10
# With a slope, dogbox goes on to rounding error. It takes the shortest step, so a signal that may rest anywhere stays.
_WITH_SLOPE = {"method": "dogbox", "bounds": (-1, 1), "xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
# Without one, each step costs a call for every signal, and a call may be a solve. So a bad start is given up soon.
_BY_DIFFERENCES = {"max_nfev": 20, "xtol": 1e-12, "gtol": 1e-12}


def rest_near(
    drift: Callable[[Array], Array], start: Array, *, accuracy: float, slope: Callable[[Array], Array] | None = None
) -> Array | None:
    """A point of [-1, 1]^n where `drift` is within `accuracy` of zero, or None if `start` (n,) leads to none."""
    from scipy.optimize import least_squares

    options = _BY_DIFFERENCES if slope is None else _WITH_SLOPE | {"jac": slope}
    root = least_squares(drift, start, **options)
    found = np.abs(root.fun).max() <= accuracy and np.abs(root.x).max() <= 1 + accuracy
    return np.clip(root.x, -1, 1) if found else None


def open_loop_rest(
    step: Callable[[Array, Array], Array],
    linearise: Callable[[Array, Array], tuple[Array, Array]],
    states: Signals,
    inputs: Signals,
    pinned: Mapping[str, float],
) -> tuple[Array, Array] | None:
    """A state and an input within the limits, with the `pinned` values, that `step(x, u)` keeps. Zero comes first."""
    box, n = states + inputs, len(states)
    base, free = np.zeros(len(box)), np.ones(len(box), dtype=bool)
    for name, value in pinned.items():
        i = box.index(name)
        base[i], free[i] = arrays.vector(f"The equilibrium's {name!r}", value, [name])[0], False
        if not box.low[i] <= base[i] <= box.high[i]:
            raise Error(f"The equilibrium's {name!r} is {base[i]:g}, outside its limits {box.limits[name]}.")

    def point(scaled: Array) -> tuple[Array, Array]:
        z = base.copy()
        z[free] = box.centre[free] + box.radius[free] * scaled
        return z[:n], z[n:]

    def drift(x: Array, u: Array) -> Array:
        return np.nan_to_num((step(x, u) - x) / states.radius, nan=1e6)

    def slope(scaled: Array) -> Array:
        a, b = linearise(*point(scaled))
        return np.nan_to_num(np.hstack([a - np.eye(n), b]) * box.radius / states.radius[:, None])[:, free]

    if box.contains(base) and np.abs(drift(base[:n], base[n:])).max() <= _AT_REST:
        return base[:n], base[n:]
    starts = np.random.default_rng(0).uniform(-1, 1, (_STARTS, free.sum()))
    starts[0] = 0
    for start in starts if free.any() else ():
        found = rest_near(lambda scaled: drift(*point(scaled)), start, accuracy=_AT_REST, slope=slope)
        if found is not None and box.contains(np.concatenate(point(found))):
            return point(found)
    return None


def towards_rest(box: Signals, z: ca.SX, linearised: tuple[Any, ...], gain: Any, goal: ca.SX, miss: Array) -> ca.SX:
    """One Newton step from the states and inputs `z` to the equilibrium nearest `goal`, within their limits `box`.

    `linearised` is the next state at `z`, with its Jacobians by the state and by the input. The matrix `miss` weighs
    the distance from `goal`. Under a stabilising `gain` each added input has one equilibrium, so the search is over the
    inputs alone.
    """
    value, a, b = linearised
    n, m = b.shape
    gain, radius = ca.SX(gain), box.radius
    loop = ca.diag(1 / radius[:n]) @ (np.eye(n) - a + b @ gain) @ ca.diag(radius[:n])
    pushes = ca.diag(1 / radius[:n]) @ ca.horzcat(value - z[:n], b @ ca.diag(radius[n:]))
    states = ca.diag(radius[:n]) @ ca.solve(ca.densify(loop), pushes)
    moves = ca.vertcat(states, np.hstack([np.zeros((m, 1)), np.diag(radius[n:])]) - gain @ states)
    settling, by_input = moves[:, 0], moves[:, 1:]
    weighted = by_input.T @ ca.sparsify(ca.DM(miss))
    normal = weighted @ by_input
    added = ca.solve(normal + (1e-8 * ca.trace(normal) + 1e-20) * np.eye(m), weighted @ (goal - z - settling))
    return ca.fmin(ca.fmax(z + settling + by_input @ added, box.low), box.high)
