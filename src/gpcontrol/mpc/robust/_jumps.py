"""Whether an expression jumps within the limits, which its slopes would not show.

A switch is an operation that can jump, such as a comparison or `floor`. It has a level, a quantity that changes sign
where it does. Switches are read from the graph, so none is overlooked. Many are harmless, as in `sign(x) * x**2`, so
each is then crossed in many places to see whether the result jumps there.
"""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate, from_graph, to_graph
from gpcontrol.mpc._system import System
from gpcontrol.mpc.robust._search import maximise

# The smallest jump, in half-ranges, that is not taken for rounding.
_JUMP = 1e-5
# The crossings shared out among the switches. More find a jump that spans less of its switch, and take longer.
_CROSSINGS = 2048
_LEVELS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("lt", "le", "eq", "ne"), lambda a, b: b - a),
    **dict.fromkeys(("sign", "atan2", "if_else_zero"), lambda a, *_: a),
    "floor": lambda a: ca.sin(np.pi * a),
    "ceil": lambda a: ca.sin(np.pi * a),
    "fmod": lambda a, b: ca.sin(np.pi * a / b),
    "remainder": lambda a, b: ca.cos(np.pi * a / b),
    "copysign": lambda _, b: b,
}
# These act on the levels of their operands, so that a search can climb to where several conditions hold at once.
_LOGIC: dict[str, Callable[..., Any]] = {"and": ca.fmin, "or": ca.fmax, "not": lambda a: -a}


def switches(system: System, expression: ca.SX) -> ca.SX:
    """The levels, as a column, of the switches in `expression` that the state or the input can move."""
    z, u, p = system.symbols()
    graph = to_graph(system.function("switched", expression))
    values = ca.vertsplit(from_graph(graph | {"outputs": [range(len(graph["nodes"]))]})(z, u, p))
    levels: dict[int, ca.SX] = {}
    for k, (name, *operands) in enumerate(graph["nodes"]):
        if name in _LEVELS:
            levels[k] = _LEVELS[name](*(values[i] for i in operands))
        elif name in _LOGIC:
            levels[k] = _LOGIC[name](*(levels.get(i, values[i]) for i in operands))
    return ca.vertcat(ca.SX(0, 1), *(level for level in levels.values() if ca.depends_on(level, ca.vertcat(z, u))))


def find_jump(system: System, expression: ca.SX) -> Array | None:
    """A point `(z, u, p)` at which a column of expressions, each about 1 in size, jumps or is undefined."""
    z, u, _ = system.symbols()
    width = system.nz + system.nu
    values = system.function("values", expression)
    slopes = system.function("slopes", ca.jacobian(expression, ca.vertcat(z, u)).T)

    def unexplained(a: Array, b: Array) -> Array:
        (start,), (end,) = evaluate(values, *system.split(a)), evaluate(values, *system.split(b))
        slope = np.nan_to_num(evaluate(slopes, *system.split((a + b) / 2))[0]).reshape(len(a), -1, width)
        return np.nan_to_num(np.abs(end - start - (slope @ (b - a)[:, :width, None])[:, :, 0]).max(axis=1), nan=np.inf)

    # A division can jump without a switch. Random segments, half of them short so that curvature hides less, find that.
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 128, width + system.np))
    b[:, width:] = a[:, width:]
    b[::2] = a[::2] + (b[::2] - a[::2]) / 4
    a, b = _halved(a, b, lambda a, middle, b: unexplained(a, middle) > unexplained(middle, b))
    if (levels := switches(system, expression)).numel():
        a, b = np.hstack([(a, b), _crossings(system, system.function("levels", levels))])
    left = unexplained(a, b)
    return a[left.argmax()] if left.max() > _JUMP else None


def _crossings(system: System, function: ca.Function) -> tuple[Array, Array]:
    """The two ends of tiny segments across each switch that can be thrown within the limits."""

    def levels(points: Array) -> Array:
        return evaluate(function, *system.split(points))[0]

    extremes = maximise(lambda at: np.hstack([(found := levels(at)), -found]), system.samples())[1]
    points, rng = np.vstack([system.samples(), extremes]), np.random.default_rng(0)
    sides = levels(points).T > 0
    thrown = np.flatnonzero(sides.any(axis=1) & ~sides.all(axis=1))
    which = np.resize(thrown, max(_CROSSINGS, 8 * len(thrown)) if len(thrown) else 0)
    a, b = (points[[rng.choice(np.flatnonzero(sides[k] == side)) for k in which]] for side in (True, False))
    b[:, system.nz + system.nu :] = a[:, system.nz + system.nu :]
    return _halved(a, b, lambda _a, middle, _b: levels(middle)[np.arange(len(which)), which] <= 0)


def _halved(a: Array, b: Array, in_first_half: Callable[[Array, Array, Array], Any]) -> tuple[Array, Array]:
    """The segments from the rows of `a` to those of `b`, each narrowed down to a point of interest."""
    for _ in range(30):
        middle = (a + b) / 2
        first = in_first_half(a, middle, b)[:, None]
        a, b = np.where(first, a, middle), np.where(first, middle, b)
    return a, b
