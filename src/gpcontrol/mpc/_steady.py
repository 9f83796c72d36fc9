"""The steady state that an MPC steers to, for each value of the run-time parameters.

It has the values that `equilibrium=` *pins*, and the other signals are solved for. Where the limits allow no such
state, as for a high set-point under a heavy load, it is the one that misses the pins by the least, in half-ranges.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, trace
from gpcontrol.mpc._kinks import smoothed
from gpcontrol.mpc._system import System
from gpcontrol.mpc.solvers import QUIET_IPOPT
from gpcontrol.plant import Plant, physical, scaled
from gpcontrol.teachers import CHEAP, Pins, Resting, box_samples, fitted_rest, interruptible

_ANCHORS = 64
_STARTS = 8
_REMEMBERED = 100_000
_AT_REST = 1e-9
# A state that the user states in full may be rounded: it may drift by this share of a typical step.
_ROUNDED = 0.005
# In half-ranges: a steady state nearer to its pins than the first has reached them, and a miss beyond the second is
# worth a word. If more than this share of the parameters miss them, `equilibrium=` is taken for a mistake.
_REACHED, _NOTICED, _MOST_MISSED = 1e-5, 1e-3, 0.75
# The weights of the objective and of the squared miss, in a search for the nearest steady state.
_NEAREST = (1e-4, 1e3)


class SteadyState:
    """Holds what `equilibrium` pins, and otherwise minimises `cost`, or stays near the plant's own equilibrium.

    Args:
        yields: Whether it may miss the pins for some parameters. If not, those are refused.
        met: Scaled parameters (n, np) that runs meet, if those do not fill their box. Others need no steady state.

    Attributes:
        anchors: Scaled `(z, u, p)` at rest, for parameters that runs meet. The first is for the middle of their box.
    """

    def __init__(
        self, system: System, equilibrium: Any, cost: ca.Function | None, *, yields: bool, met: Array | None
    ) -> None:
        plant = system.plant
        self._system, self._box = system, plant.states + plant.inputs
        names, self.pins = _pins(plant, equilibrium)
        self.pinned = [self._box.index(name) for name in names]
        self._yields, self._everywhere = yields and bool(names), met is None
        self._free = np.delete(np.arange(len(self._box)), self.pinned)

        w, reference, p = (ca.SX.sym("w", len(self._box)), ca.SX.sym("r", len(self._box)), system.symbols()[2])
        x, u = w[: system.nx], w[system.nx :]
        drift = system.step(system.following(x, u), u, p)[: system.nx] - x
        constraints = system.limited(system.following(x, u), u, p)[np.flatnonzero(system.high == 0).tolist(), 0]
        # Where several states can be held, the inputs give way first.
        objective = ca.dot(ca.DM([1.0] * system.nx + [1e-4] * system.nu), (w - reference) ** 2)
        points = box_samples(len(self._box) + system.np, 256)
        sampled = points[:, : len(self._box)], points[:, len(self._box) :]
        if cost is not None:
            value = cost(*system.signals(x, u, p))
            spread = np.nanstd(evaluate(ca.Function("cost", [w, p], [value]), *sampled)[0])
            objective = value / (spread or 1) + 1e-9 * objective
        curvature, gradient = ca.hessian(objective, w)
        outputs = [objective, drift, constraints, gradient, curvature]
        self._local = ca.Function("local", [w, p, reference], [ca.densify(output) for output in outputs])
        self._objective = smoothed(ca.Function("objective", [w, p, reference], [objective]), [*sampled, sampled[0]])
        self._searched: dict[bytes, Array] = {}
        self._allowed = np.full(system.nx, _AT_REST)
        if set(range(system.nx)) <= set(self.pinned):
            typical = np.nanmean(np.abs(evaluate(self._local, *sampled, sampled[0])[1]), axis=0)
            self._allowed += _ROUNDED * typical

        self._reference = self._first_guess(dict(zip(names, self._held(np.zeros((1, system.np)))[0], strict=True)))
        middle = np.zeros((1, system.np))
        if cost is not None:
            self._reference = self._required(self._search(middle[0], thorough=True)[None], middle)[0]
        self._rest = self._required(self._solve(middle), middle)
        others = box_samples(system.np, _ANCHORS if system.np else 0) if met is None else met[:_ANCHORS]
        w, p = np.vstack([self._rest, self._required(self._solve(others), others)]), np.vstack([middle, others])
        self.anchors = (w[:, : system.nz], w[:, system.nx :], p)
        if np.mean(missed := self._misses(w, p) > _NOTICED) > _MOST_MISSED:
            raise self._refusal(p[missed][np.abs(p[missed]).max(axis=1).argmin()])

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in ("_ipopt", "_slopes")}
        return kept | {"_searched": {}}

    @functools.cached_property
    def _slopes(self) -> ca.Function:
        """Of the drift. For a large ODE they take tens of megabytes, so a copy makes its own if it needs them."""
        given = self._local.sx_in()
        return ca.Function("slopes", given, [ca.densify(ca.jacobian(self._local(*given)[1], given[0]).T)])

    def at(self, p: Array, *, roughly: bool = False) -> tuple[Array, Array]:
        """The scaled `z` (..., nz) and `u` (..., nu) for scaled parameters (..., np). With `roughly`, it is a guess."""
        rows = p.reshape(int(np.prod(p.shape[:-1])), self._system.np)
        if self._system.np:
            (values,) = evaluate(self.resting.function, physical(self._system.plant.parameters, rows))
            w = np.clip(scaled(self._box, values), -1, 1)
            if not roughly and not self.has_formula:
                found = self._solve(rows)
                w = np.where(np.isnan(found), w, found)
        else:
            w = np.repeat(self._rest, len(rows), axis=0)
        w = w.reshape(*p.shape[:-1], len(self._box))
        return w[..., : self._system.nz], w[..., self._system.nx :]

    @functools.cached_property
    def resting(self) -> Resting:
        """The steady state as a formula of the parameters, in the user's units."""
        plant, (point, p) = self._system.plant, self._symbols()
        signals = scaled(self._box, point), scaled(plant.parameters, p), self._reference
        preference = ca.Function("preference", [point, p], [self._local(*signals)[0]])
        excess, pins = self.excess(self._system.low, self._system.high), Pins(self.pinned, self.pins)
        return fitted_rest(plant, self.search, plant.parameters, CHEAP, pins=pins, excess=excess, preference=preference)

    @property
    def has_formula(self) -> bool:
        """Whether that formula is as good as a search."""
        return self.resting.error <= _REACHED

    def search(self, parameters: Array) -> Array:
        """The rests `(x, u)` (n, nx + nu) in the user's units, with NaN where none is needed and none exists."""
        p = scaled(self._system.plant.parameters, parameters)
        w = self._required(self._solve(p), p) if self._everywhere else self._solve(p)
        rest, reached = physical(self._box, w), np.flatnonzero(self._misses(w, p) == 0)
        rest[np.abs(rest) <= 1e-12 * self._box.radius] = 0  # Scaling leaves this much rounding.
        rest[np.ix_(reached, self.pinned)] = self._held(p[reached])
        return np.clip(rest, self._box.low, self._box.high)

    def excess(self, low: Array, high: Array) -> ca.Function:
        """From `((x, u), p)` in the user's units, to how far a rest is past each finite limit of `System.limited`."""
        system, (point, p) = self._system, self._symbols()
        x, u = ca.vertsplit(scaled(self._box, point), [0, system.nx, len(self._box)])
        limited = system.limited(system.following(x, u), u, scaled(system.plant.parameters, p))
        rows = ca.vertcat(low - limited, limited - high)[np.flatnonzero(np.isfinite([*low, *high])).tolist(), 0]
        return ca.Function("excess", [point, p], [rows])

    @functools.cached_property
    def unreachable(self) -> str:
        """Where the pins are missed, in a sentence, or ""."""
        if not self._yields or not self._system.np:
            return ""
        p = box_samples(self._system.np, CHEAP.first)
        misses = np.nan_to_num(self._misses(w := self._solve(p), p))
        if not misses[worst := misses.argmax()] > _NOTICED:
            return ""
        parameters, share = self._system.plant.parameters, np.mean(misses[1::2] > _NOTICED)  # These are uniform.
        rest, pins = physical(self._box, w[worst]), self._held(p[worst][None])[0]
        missed = [
            f"{self._box.names[i]} = {rest[i]:.4g} in place of {pin:.4g}"
            for i, pin in zip(self.pinned, pins, strict=True)
            if abs(rest[i] - pin) > _NOTICED * self._box.radius[i]
        ]
        return (
            f"For {f'about {share:.0%}' if share else 'a corner'} of the parameters' range, the limits keep the plant "
            "from its set-point, and it rests as near as it can. At "
            f"{parameters.describe(physical(parameters, p[worst]))}, that is {', '.join(missed)}."
        )

    def _symbols(self) -> tuple[ca.SX, ca.SX]:
        return ca.SX.sym("point", len(self._box)), ca.SX.sym("p", self._system.np)

    def _misses(self, w: Array, p: Array) -> Array:
        """The largest distance (n,) of each scaled steady state from one of its pins."""
        return np.asarray(np.abs(w - self._starts(p))[:, self.pinned].max(axis=1, initial=0))

    def _held(self, p: Array) -> Array:
        return evaluate(self.pins, physical(self._system.plant.parameters, p))[0]

    def _first_guess(self, pins: dict[str, float]) -> Array:
        try:
            return scaled(self._box, np.concatenate(self._system.plant.equilibrium(pins)))
        except Error:  # it may be a rounded set-point; if not, it is refused later
            return np.zeros(len(self._box))

    def _starts(self, p: Array) -> Array:
        w = np.tile(self._reference, (len(p), 1))
        w[:, self.pinned] = (self._held(p) - self._box.centre[self.pinned]) / self._box.radius[self.pinned]
        return w

    def _solve(self, p: Array) -> Array:
        """Newton's method on all rows at once, then IPOPT where it did not converge within the limits, or else NaN."""
        w, free, nx = self._starts(p), self._free, self._system.nx
        reference = np.tile(self._reference, (len(p), 1))
        moving = np.arange(len(p) if len(free) else 0)
        for _ in range(20):
            if not len(moving):
                break
            at = w[moving], p[moving], reference[moving]
            local = *evaluate(self._local, *at), *evaluate(self._slopes, *at)
            _, drift, _, gradient, curvature, slope = (np.clip(np.nan_to_num(part), -1e8, 1e8) for part in local)
            curvature = curvature.reshape(len(moving), len(self._box), -1)[:, free][:, :, free]
            slope = slope.reshape(len(moving), nx, -1)[:, :, free]
            # The two small diagonals keep the matrix regular where the cost is not convex or an equation is redundant.
            shift = 1e-10 + 2 * np.maximum(-np.linalg.eigvalsh(curvature)[:, :1, None], 0)
            corner = np.broadcast_to(-1e-14 * np.eye(nx), (len(moving), nx, nx))
            matrix = np.block([[curvature + shift * np.eye(len(free)), slope.transpose(0, 2, 1)], [slope, corner]])
            step = np.linalg.solve(matrix, -np.hstack([gradient[:, free], drift])[:, :, None])[:, : len(free), 0]
            w[np.ix_(moving, free)] += np.clip(step, -0.5, 0.5)
            moving = moving[np.abs(step).max(axis=1) > 1e-9]
        unsolved = ~self._rests(w, p)
        unsolved[moving] = True
        for row in np.flatnonzero(unsolved):
            if len(self._searched) > _REMEMBERED:
                self._searched = {}
            if (found := self._searched.get(p[row].tobytes())) is None:
                found = self._searched[p[row].tobytes()] = self._nearest(p[row])
            w[row] = found
        return w

    def _rests(self, w: Array, p: Array) -> Any:
        _, drift, constraints, *_ = evaluate(self._local, w, p, w)
        inside = np.all(np.abs(w) <= 1 + 1e-9, axis=1) & np.all(constraints <= 1e-8, axis=1)
        return inside & np.all(np.abs(drift) <= 2 * self._allowed, axis=1)

    @functools.cached_property
    def _ipopt(self) -> ca.Function:
        w, p, reference = self._local.sx_in()
        _, drift, constraints, *_ = self._local(w, p, reference)
        kinks, weights = ca.SX.sym("kinks", self._objective.numel_in(3)), ca.SX.sym("weights", 2)
        objective, sides = self._objective(w, p, reference, kinks)
        pins = ca.SX.sym("pins", len(self.pinned))
        miss = ca.sumsqr(w[self.pinned, 0] - pins)
        problem = {
            "x": ca.vertcat(w, kinks),
            "p": ca.vertcat(p, reference, pins, weights),
            "f": weights[0] * objective + weights[1] * miss,
            "g": ca.vertcat(drift, constraints, sides),
        }
        options = {"ipopt.bound_relax_factor": 0, "ipopt.tol": 1e-10, "ipopt.max_iter": 100}
        return ca.nlpsol("steady", "ipopt", problem, QUIET_IPOPT | options)

    def _nearest(self, p: Array) -> Array:
        """A steady state with the pins, or else the nearest to them if it may yield. In the middle it may not."""
        nearest, least = np.full(len(self._box), np.nan), np.inf
        for _, w in self._local_optima(p, yielding=True) if self._yields and p.any() else ():
            if (distance := np.linalg.norm((w - self._starts(p[None])[0])[self.pinned])) < least:
                nearest, least = w, float(distance)
            if least <= _REACHED:
                break
        if _REACHED < least < np.inf:
            return nearest
        found = self._search(p, thorough=False)
        return nearest if np.isnan(found).any() else found

    def _search(self, p: Array, *, thorough: bool) -> Array:
        """The first steady state with the pins that several starts lead to, or the best if `thorough`, or else NaN."""
        found = itertools.islice(self._local_optima(p, yielding=False), None if thorough else 1)
        return min(found, key=lambda pair: pair[0], default=(0.0, np.full(len(self._box), np.nan)))[1]

    def _local_optima(self, p: Array, *, yielding: bool) -> Iterator[tuple[float, Array]]:
        """The objective and the steady state to which IPOPT leads from each of several starts, if it finds one."""
        start = self._starts(p[None])[0]
        low, high, free = start.copy(), start.copy(), slice(None) if yielding else self._free
        low[free], high[free] = -1, 1
        kinks = np.ones(self._objective.numel_in(3))
        others = self._local.numel_out(2) + 2 * len(kinks)
        allowed = np.minimum(self._allowed, _AT_REST) if yielding else self._allowed
        given = {
            "p": [*p, *self._reference, *start[self.pinned], *(_NEAREST if yielding else (1, 0))],
            "lbx": np.append(low, -np.inf * kinks),
            "ubx": np.append(high, np.inf * kinks),
            "lbg": [*-allowed, *[-np.inf] * others],
            "ubg": [*allowed, *[0] * others],
        }
        for guess in [start, *np.random.default_rng(0).uniform(low, high, (_STARTS - 1, len(start)))]:
            with interruptible():
                result = self._ipopt(x0=np.append(guess, kinks), **given)
            if self._rests(w := result["x"].full().T[:, : len(start)], p[None])[0]:
                yield float(result["f"]), w[0]

    def _required(self, w: Array, p: Array) -> Array:
        """The steady states `w` for `p`, or a refusal if one is missing."""
        for missing in p[np.isnan(w).any(axis=1)][:1]:
            raise self._refusal(missing)
        return w

    def _refusal(self, p: Array) -> Error:
        parameters = self._system.plant.parameters
        held = [f"{self._box.names[i]} = {v:g}" for i, v in zip(self.pinned, self._held(p[None])[0], strict=True)]
        return Error(
            "The plant has no equilibrium within its limits"
            + (f" with {', '.join(held)}" if held else "")
            + (f" at {parameters.describe(physical(parameters, p))}" if len(p) else "")
            + ". Widen the limits, check the dynamics, or change what equilibrium= holds fixed."
            + (" An MPC, unlike a RobustMPC, rests as near as it can." if held and p.any() and not self._yields else "")
        )


class NoSteadyState:
    """Stands in where a task has no rest. Nothing is measured from its point, the middle of the limits."""

    def __init__(self, system: System) -> None:
        self._sizes = system.nz, system.nu
        middle = np.zeros((1, system.np))
        self.anchors = (*self.at(middle), middle)

    def at(self, p: Array, *, roughly: bool = False) -> tuple[Array, Array]:
        """The scaled `z` (..., nz) and `u` (..., nu)."""
        return np.zeros((*p.shape[:-1], self._sizes[0])), np.zeros((*p.shape[:-1], self._sizes[1]))


def _pins(plant: Plant, equilibrium: Any) -> tuple[list[str], ca.Function]:
    """The names that `equilibrium` holds fixed, and their values as a function of the parameters."""
    names = (plant.states + plant.inputs).names
    if callable(equilibrium) and not len(plant.parameters):
        raise Error("equilibrium= is a function of the parameters, but the plant has none. Give the point itself.")

    def named(*p: Any) -> Mapping[str, Any]:
        point = equilibrium(*p) if callable(equilibrium) else {} if equilibrium is None else equilibrium
        if arrays.labels(point) is not None:
            return dict(point)
        if not np.iterable(point) or len(list(point)) not in (len(plant.states), len(names)):
            raise Error(
                f"equilibrium= must give the states {list(plant.states.names)}, those and then the inputs, "
                f"or a dict of some of them by name, not {point!r}."
            )
        return dict(zip(names, point, strict=False))

    try:
        middle = named(plant.parameters.centre)
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"equilibrium= raised {type(error).__name__}: {error}. It is called with the parameters."
        ) from error
    arrays.vector("equilibrium", middle, list(middle))
    what = "The equilibrium function"
    return list(middle), trace(lambda *p: list(named(*p).values()), [plant.parameters], what=what, outputs=list(middle))
