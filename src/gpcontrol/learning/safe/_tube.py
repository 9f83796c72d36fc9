"""The ellipsoids of Koller et al., which hold the uncertain plant along a plan, and the safe set that they end in."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.learning._regulator import Regulator
from gpcontrol.learning.safe._memory import SymbolicPosterior
from gpcontrol.plant import Plant

_SAMPLES = 256
_SMOOTH = 1e-14  # Under each square root, in squared half-ranges, so that it has a derivative at zero.
_PROBE = 0.01  # The step of the differences of a kernel, in half-ranges.


class Section(NamedTuple):
    """The states `centre + shape^½ w` with `|w| ≤ 1`."""

    centre: ca.SX
    shape: ca.SX


class Propagation:
    """One step of the tube, under the input `nominal - backup.gain (x - centre)`.

    The bounds on slopes and curvatures are the largest found on samples of the limits' box. They are not proofs.
    """

    def __init__(self, backup: Regulator, posterior: SymbolicPosterior, beta: float) -> None:
        self._backup, self._posterior, self._beta = backup, posterior, beta
        plant, box = backup.plant, backup.box
        rng = np.random.default_rng(0)
        z, p = box.sample(rng, _SAMPLES), plant.parameters.sample(rng, _SAMPLES)
        self._spread = np.vstack([np.eye(len(plant.states)), -backup.gain])
        self._curvature, self._constraint_curvature = (
            _curvatures(f, z, p) for f in (plant.function, plant.constraints)
        )
        x, u = np.split(z, [len(plant.states)], axis=1)
        self._constraint_size = plant.constraint_values(x, u, p).std(axis=0) + 1e-12
        self._slope = np.zeros((len(plant.states), len(box)))
        for state, kernel in posterior.belief.kernels.items():
            bend = np.zeros(len(box))
            for axis, step in enumerate(np.diag(_PROBE * box.radius)):
                grams = np.array([kernel(trio, trio) for trio in z[:32, None] + np.outer([-1, 0, 1], step)])
                first, second = (np.sqrt(max((grams @ w @ w).max(), 0)) for w in ([0, -1, 1], [1, -2, 1]))
                self._slope[state, axis], bend[axis] = first / step[axis], np.sqrt(second) / step[axis]
            self._curvature[state] += beta * np.outer(bend, bend)

    def half_widths(self, section: Section) -> ca.SX:
        """Of the box around the states and inputs of a section, (n_states + n_inputs, 1)."""
        variances = ca.sum2((self._spread @ section.shape) * self._spread)
        return ca.sqrt(variances + _SMOOTH * self._backup.box.radius**2)

    def advance(self, section: Section, nominal: ca.SX, p: ca.SX, knowledge: ca.SX) -> Section:
        """The linearised mean maps the ellipsoid. A box is added for the uncertainty, the noise and the remainders."""
        backup, posterior, n = self._backup, self._posterior, section.centre.numel()
        z = ca.vertcat(section.centre, nominal)
        centre, a, b = backup.linearised(lambda at: backup.known(at, p) + posterior.mean(at, knowledge), z)
        box = self._beta * ca.sqrt(
            posterior.variance(z, knowledge) + posterior.belief.noise + _SMOOTH * backup.box.radius[:n] ** 2
        )
        if section.shape.is_zero():
            return Section(centre, n * ca.diag(box**2))
        widths = self.half_widths(section)
        box += self._beta * self._slope @ widths + _remainders(self._curvature, widths)
        loop = a - b @ backup.gain
        mapped, added = loop @ section.shape @ loop.T, n * ca.diag(box**2)
        added_size = ca.trace(backup.P @ added)
        ratio = ca.sqrt(ca.trace(backup.P @ mapped) / added_size + _SMOOTH)
        return Section(centre, (1 + 1 / ratio) * mapped + (1 + ratio) * added)

    def margins(self, section: Section, nominal: ca.SX, p: ca.SX, *, movable: bool) -> ca.SX:
        """Numbers that are at least 0 when the whole section, with its inputs, meets the limits and constraints.

        Unless the section is `movable`, what depends on its states alone is left out: no plan can change that.
        """
        backup, n = self._backup, section.centre.numel()
        plant, box, z = backup.plant, backup.box, ca.vertcat(section.centre, nominal)
        unseen = np.append(self._beta * self._posterior.belief.measurement_std, np.zeros(len(plant.inputs)))
        widths = ca.SX(len(box), 1) if section.shape.is_zero() else self.half_widths(section)
        first = 0 if movable else n
        rows = [((box.radius - unseen - widths + side * (z - box.centre)) / box.radius)[first:] for side in (1, -1)]
        if len(self._constraint_size):
            own = p[: len(plant.parameters), 0]
            value, a, b = backup.linearised(lambda at: plant.constraints(at[:n], at[n:], own), z)
            slope = a - b @ backup.gain
            swing = ca.sqrt(ca.sum2((slope @ section.shape) * slope) + _SMOOTH * self._constraint_size**2)
            worst = value + swing + ca.fabs(a) @ unseen[:n] + _remainders(self._constraint_curvature, widths + unseen)
            kept = range(value.numel()) if movable else sorted(set(b.sparsity().row()))
            rows += [-worst[row] / self._constraint_size[row] for row in kept]
        return ca.vertcat(*rows)

    def safe_margin(self, section: Section, centre: ca.SX, level: float) -> ca.SX:
        """At least 0 when the section lies in the safe set `(x - centre)' P (x - centre) ≤ level`."""
        metric = self._backup.P / level
        away, stretch = section.centre - centre, metric @ section.shape
        # The fourth root of this trace is at least the longest half-axis, and is smooth.
        reach = (ca.trace(stretch @ stretch) + _SMOOTH**2) ** 0.25
        return 1 - ca.sqrt(away.T @ metric @ away + _SMOOTH) - reach


def safe_level(backup: Regulator) -> float:
    """The highest level of the backup's cost at which, on samples, the known plant keeps its limits and it falls."""
    plant, n, rng = backup.plant, len(backup.plant.states), np.random.default_rng(0)
    p = plant.parameters.sample(rng, 8 * _SAMPLES)
    centres = backup.rests(p)
    spread = np.vstack([np.eye(n), -backup.gain]) @ np.linalg.inv(np.linalg.cholesky(backup.P)).T
    room = (backup.box.radius - np.abs(centres - backup.box.centre)).min(axis=0)
    radius = float((room / (np.linalg.norm(spread, axis=1) + 1e-300)).min())
    directions = rng.standard_normal((len(p), n))
    directions *= np.resize([1, 1, 0.7, 0.3], (len(p), 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
    for _ in range(100 if radius > 0 else 0):
        x, u = np.split(centres + radius * directions @ spread.T, [n], axis=1)
        if _holds(plant, backup, x, u, p, centres):
            return radius**2
        radius *= 0.9
    raise Error(
        f"The backup controller has no safe set around {backup.box.describe(backup.rest)}, which must lie strictly "
        "within the limits and constraints. Give another safe_state."
    )


def _holds(plant: Plant, backup: Regulator, x: Array, u: Array, p: Array, centres: Array) -> bool:
    before, after = (states - centres[:, : x.shape[1]] for states in (x, plant.step(x, u, p)))
    falls = np.sum(after @ backup.P * after, axis=1) <= np.sum(before @ backup.P * before, axis=1)
    moves = np.abs((after - before) @ backup.gain.T) <= plant.rate_limits
    return bool(falls.all() and moves.all() and (plant.constraint_values(x, u, p) <= 0).all())


def _curvatures(function: ca.Function, z: Array, p: Array) -> Array:
    """The entrywise largest second derivatives (results, size, size) by the states and inputs."""
    x, u, parameters = function.sx_in()
    at, size = ca.vertcat(x, u), z.shape[1]
    second = ca.densify(ca.jacobian(ca.vec(ca.jacobian(function(x, u, parameters), at).T), at).T)
    values = evaluate(ca.Function("curvature", [at, parameters], [second]), z, p)[0]
    return np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(axis=0).reshape(-1, size, size)


def _remainders(curvatures: Array, widths: ca.SX) -> ca.SX:
    return ca.vertcat(*(0.5 * widths.T @ curvature @ widths for curvature in curvatures))
