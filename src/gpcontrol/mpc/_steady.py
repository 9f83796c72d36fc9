"""The steady state that an MPC steers to, for each value of the run-time parameters."""

import functools
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, trace
from gpcontrol.mpc._attempts import QUIET_IPOPT
from gpcontrol.mpc._kinks import smoothed
from gpcontrol.mpc._system import System
from gpcontrol.plant import Plant, physical, scaled
from gpcontrol.teachers import box_samples, interruptible

_ANCHORS = 64
_STARTS = 8
_REMEMBERED = 100_000
_AT_REST = 1e-9
# A state that the user states in full may be rounded: it may drift by this share of a typical step.
_ROUNDED = 0.005


class SteadyState:
    """Holds what `equilibrium` pins, and otherwise minimises `cost`, or stays near the plant's own equilibrium.

    Attributes:
        anchors: Scaled `(z, u, p)` at rest, for parameters all over their box. The first is for its middle.
    """

    def __init__(self, system: System, equilibrium: Any, cost: ca.Function | None) -> None:
        plant = system.plant
        self._system, self._box = system, plant.states + plant.inputs
        names, self.pins = _pins(plant, equilibrium)
        self.pinned = [self._box.index(name) for name in names]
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
        outputs = [objective, drift, constraints, gradient, curvature, ca.jacobian(drift, w).T]
        self._local = ca.Function("local", [w, p, reference], [ca.densify(output) for output in outputs])
        self._objective = smoothed(ca.Function("objective", [w, p, reference], [objective]), [*sampled, sampled[0]])
        self._searched: dict[bytes, Array] = {}
        self._allowed = np.full(system.nx, _AT_REST)
        if set(range(system.nx)) <= set(self.pinned):
            typical = np.nanmean(np.abs(evaluate(self._local, *sampled, sampled[0])[1]), axis=0)
            self._allowed += _ROUNDED * typical

        self._reference = self._first_guess(dict(zip(names, self._held(np.zeros((1, system.np)))[0], strict=True)))
        if cost is not None:
            self._reference = self._search(np.zeros(system.np), thorough=True)
        parameters = np.vstack([np.zeros(system.np), box_samples(system.np, _ANCHORS if system.np else 0)])
        self._rest = self._solve(parameters)
        self.anchors = (*self.at(parameters), parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ipopt"} | {"_searched": {}}

    def at(self, p: Array) -> tuple[Array, Array]:
        """The scaled `z` (n, nz) and `u` (n, nu) for scaled parameters (n, np)."""
        w = self._solve(p) if self._system.np else np.repeat(self._rest, len(p), axis=0)
        return w[:, : self._system.nz], w[:, self._system.nx :]

    def in_units(self, p: Array) -> tuple[Array, Array]:
        """The same as the plant's `x` (n, nx) and `u` (n, nu), free of the rounding that scaling leaves."""
        z, u = self.at(p)
        w = physical(self._box, np.hstack([z[:, : self._system.nx], u]))
        w[np.abs(w) <= 1e-12 * self._box.radius] = 0
        w[:, self.pinned] = self._held(p)
        w = np.clip(w, self._box.low, self._box.high)
        return w[:, : self._system.nx], w[:, self._system.nx :]

    def _held(self, p: Array) -> Array:
        return evaluate(self.pins, physical(self._system.plant.parameters, p))[0]

    def _first_guess(self, pins: dict[str, float]) -> Array:
        try:
            return scaled(self._box, np.concatenate(self._system.plant.equilibrium(pins)))
        except Error:  # it may be a rounded set-point; if not, `_search` refuses it
            return np.zeros(len(self._box))

    def _starts(self, p: Array) -> Array:
        w = np.tile(self._reference, (len(p), 1))
        w[:, self.pinned] = (self._held(p) - self._box.centre[self.pinned]) / self._box.radius[self.pinned]
        return w

    def _solve(self, p: Array) -> Array:
        """Newton's method on all rows at once, then IPOPT where it did not converge within the limits."""
        w, free, nx = self._starts(p), self._free, self._system.nx
        reference = np.tile(self._reference, (len(p), 1))
        moving = np.arange(len(p) if len(free) else 0)
        for _ in range(20):
            if not len(moving):
                break
            local = evaluate(self._local, w[moving], p[moving], reference[moving])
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
                found = self._searched[p[row].tobytes()] = self._search(p[row], thorough=False)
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
        kinks = ca.SX.sym("kinks", self._objective.numel_in(3))
        objective, sides = self._objective(w, p, reference, kinks)
        rows = ca.vertcat(drift, constraints, sides)
        problem = {"x": ca.vertcat(w, kinks), "p": ca.vertcat(p, reference), "f": objective, "g": rows}
        options = {"ipopt.bound_relax_factor": 0, "ipopt.tol": 1e-10, "ipopt.max_iter": 100}
        return ca.nlpsol("steady", "ipopt", problem, QUIET_IPOPT | options)

    def _search(self, p: Array, *, thorough: bool) -> Array:
        """The first steady state that several starts lead to, or the best if `thorough`, or else a refusal."""
        start = self._starts(p[None])[0]
        low, high = start.copy(), start.copy()
        low[self._free], high[self._free] = -1, 1
        kinks = np.ones(self._objective.numel_in(3))
        others = self._local.numel_out(2) + 2 * len(kinks)
        bounds = {
            "lbx": np.append(low, -np.inf * kinks),
            "ubx": np.append(high, np.inf * kinks),
            "lbg": [*-self._allowed, *[-np.inf] * others],
            "ubg": [*self._allowed, *[0] * others],
        }
        found = []
        for guess in [start, *np.random.default_rng(0).uniform(low, high, (_STARTS - 1, len(start)))]:
            with interruptible():
                result = self._ipopt(x0=np.append(guess, kinks), p=np.append(p, self._reference), **bounds)
            if self._rests(w := result["x"].full().T[:, : len(start)], p[None])[0]:
                found.append((float(result["f"]), w[0]))
                if not thorough:
                    break
        if found:
            return min(found, key=lambda pair: pair[0])[1]
        parameters = self._system.plant.parameters
        held = [f"{self._box.names[i]} = {v:g}" for i, v in zip(self.pinned, self._held(p[None])[0], strict=True)]
        raise Error(
            "The plant has no equilibrium within its limits"
            + (f" with {', '.join(held)}" if held else "")
            + (f" at {parameters.describe(physical(parameters, p))}" if len(p) else "")
            + ". Widen the limits, check the dynamics, or change what equilibrium= holds fixed."
        )


class NoSteadyState:
    """Stands in where a task has no rest. Nothing is measured from its point, the middle of the limits."""

    def __init__(self, system: System) -> None:
        self._sizes = system.nz, system.nu
        middle = np.zeros((1, system.np))
        self.anchors = (*self.at(middle), middle)

    def at(self, p: Array) -> tuple[Array, Array]:
        """The scaled `z` (n, nz) and `u` (n, nu)."""
        return np.zeros((len(p), self._sizes[0])), np.zeros((len(p), self._sizes[1]))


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
