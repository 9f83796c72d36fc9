"""What stability asks of the stage cost.

The terminal conditions make the optimal cost fall by the stage cost at each step, so the stage cost tends to its least
value. The plant then tends to the steady state only if it cannot stay anywhere else at that price.
"""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.mpc._cost import Cost, linearisation
from gpcontrol.mpc._system import System
from gpcontrol.mpc.robust._condition import Condition
from gpcontrol.mpc.robust._jumps import find_jump
from gpcontrol.mpc.robust._search import into_box, maximise

# A difference in cost below this share of its typical size is rounding.
_NOTHING = 1e-9
# A state is another one if it is this many half-ranges away. Any nearer, and a flat minimum would count as two.
_ELSEWHERE = 0.02
_STARTS, _ROUNDS = 260, 50


def require_tracking(system: System, anchors: Sequence[Array], cost: Cost) -> None:
    """Refuse a written cost unless it is continuous, and least and smooth at the steady state."""
    for z, u, p in zip(*anchors, strict=True):
        rest = np.concatenate([z, u])

        def saving(points: Array, fixed: tuple[Array, ...] = (p, z, u), rest: Array = rest) -> Array:
            rows = np.vstack([rest, points])
            values = cost(*np.hsplit(rows, [system.nz]), *(np.tile(part, (len(rows), 1)) for part in fixed))
            return (values[0] - values[1:, None]) / cost.unit

        axes = np.vstack([np.eye(len(rest)), -np.eye(len(rest))])
        best, where = maximise(saving, np.vstack([into_box(rest + 1e-3 * axes), system.samples()[:, : len(rest)]]))
        if best[0] > _NOTHING:
            place = system.describe(np.append(where[0], p))
            raise Error(
                f"The cost is lower at {place} than at the steady state, {system.describe(np.append(rest, p))}, so the "
                "steady state need not be stable. Measure each state and input from its steady value, as Q and R do, "
                "or use MPC."
            )
        # Ten times as far out, a smooth minimum has risen a hundred times as much, and a kink ten times.
        near, far = (-saving(rest + step * axes).reshape(2, -1).sum(axis=0) for step in (1e-6, 1e-5))
        if np.any((near > _NOTHING) & (far < 50 * near)):
            raise Error(
                "The cost has a kink at the steady state, as abs() has, and no quadratic terminal cost can pay for "
                'that. Square it, use cost="norm" with Q and R, or use MPC.'
            )
    symbols = system.symbols()
    if (point := find_jump(system, cost.function(*symbols, *symbols[:2]) / cost.unit)) is not None:
        raise Error(
            f"The cost jumps near {system.describe(point)}, so a small input error can raise it by a lot, and "
            "stability does not follow. Make it continuous, or use MPC."
        )


def only_rest(system: System, anchors: Sequence[Array], cost: Cost) -> Condition:
    """The condition that the plant can neither rest nor swing elsewhere for the cost of the steady state."""
    name = "The stage cost is higher wherever else the plant can stay"
    method = "by a search for other steady states and for undamped modes, which is not a proof"
    for point in _free_rests(system, anchors, cost)[:1]:
        return Condition(f"{name} (it is not at {system.describe(point)})", -1, method)
    for point in _free_swings(system, anchors, cost)[:1]:
        return Condition(f"{name} (it is not on a swing through {system.describe(point)})", -1, method)
    return Condition(name, 0, method)


def _free_rests(system: System, anchors: Sequence[Array], cost: Cost) -> Array:
    """Other steady states `(z, u, p)` that cost no more, farthest first: Newton's method on cost plus drift squared."""
    z, u, p = system.symbols()
    w, steady = ca.vertcat(z, u), [ca.SX.sym("z", system.nz), ca.SX.sym("u", system.nu)]
    excess = (cost.function(z, u, p, *steady) - cost.function(*steady, p, *steady)) / cost.unit
    drift = system.step(z, u, p) - z
    value, slope = excess + ca.sumsqr(drift), ca.jacobian(drift, w)
    outputs = [value, ca.gradient(value, w), ca.hessian(excess, w)[0] + 2 * slope.T @ slope]
    local = ca.Function("local", [w, *steady, p], [ca.densify(output) for output in outputs])

    fixed = [anchor[np.arange(_STARTS) % len(anchor)] for anchor in anchors]
    points, reach = system.samples()[:_STARTS, : w.numel()], np.full((_STARTS, 1), 0.1)
    for _ in range(_ROUNDS):
        values, gradient, curvature = map(np.nan_to_num, evaluate(local, points, *fixed))
        sizes, axes = np.linalg.eigh(curvature.reshape(_STARTS, w.numel(), -1))
        lengths = np.einsum("nij,ni->nj", axes, gradient) / (np.abs(sizes) + _NOTHING)
        trials = into_box(points - np.einsum("nij,nj->ni", axes, np.clip(lengths, -reach, reach)))
        better = evaluate(local, trials, *fixed)[0] < values
        points, reach = np.where(better, trials, points), np.where(better, np.minimum(2 * reach, 0.2), reach / 4)
    distances = np.abs(points - np.hstack(fixed[:2]))[:, : system.nx].max(axis=1)
    free = (distances > _ELSEWHERE) & (evaluate(local, points, *fixed)[0][:, 0] < _NOTHING * distances**2)
    return np.hstack([points, fixed[2]])[free][np.argsort(-distances[free])]


def _free_swings(system: System, anchors: Sequence[Array], cost: Cost) -> list[Array]:
    """A point `(z, u, p)` on each undamped oscillation of the linearised plant that the cost does not see."""
    z, u, p = (anchor[0] for anchor in anchors)
    rates, modes = np.linalg.eig(linearisation(system, anchors)[0][:, : system.nz])
    found = []
    for mode in modes.T[(np.abs(np.abs(rates) - 1) < 1e-6) & (np.abs(rates - 1) > 1e-6)]:
        swing = z + 0.1 * np.array([0 * z, mode.real, mode.imag])
        values = evaluate(cost.function, swing, *(np.tile(part, (3, 1)) for part in (u, p, z, u)))[0]
        if np.ptp(values) < 0.1**2 * _NOTHING * cost.unit:
            found.append(np.concatenate([swing[1], u, p]))
    return found
