"""The plant as an MPC sees it: every signal scaled to [-1, 1], and the previous input as a state where it matters."""

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate
from gpcontrol.plant import Plant, Signature, physical, scaled
from gpcontrol.teachers import box_samples

# How far plans keep from a limit at which the model is singular, in half-ranges.
_HAIR = 1e-5


class System:
    """Functions of the scaled state `z`, input `u` and parameters `p`.

    Attributes:
        step: The next `z`.
        limited: Everything that has limits: the states, the inputs, the limited moves, the plant's constraints.
        names, low, high: What each of those is called, and its limits.
        input_rows: Where the inputs are among those.
        of_state: Which of those do not depend on the input.
        regular: Bounds (2, n_limited) just inside each limit past which the model is undefined, and else infinite.
    """

    def __init__(self, plant: Plant, signature: Signature) -> None:
        self.plant, self.signature = plant, signature
        self.box = plant.states + plant.inputs if signature.previous else plant.states
        self.nx, self.nz, self.nu, self.np = len(plant.states), len(self.box), len(plant.inputs), len(plant.parameters)
        self.input_rows = slice(self.nx, self.nx + self.nu)
        # Symbols do not pickle, but a function of them does.
        columns = [ca.SX.sym(name, size) for name, size in (("z", self.nz), ("u", self.nu), ("p", self.np))]
        self._identity = ca.Function("identity", columns, columns)
        z, u, p = columns
        signals = self.signals(z, u, p)
        self.step = self.function("step", self.following(scaled(plant.states, plant.function(*signals)), u))

        rated = np.flatnonzero(np.isfinite(plant.rate_limits))
        moves = [(u[i] - z[self.nx + i]) * plant.inputs.radius[i] / plant.rate_limits[i] for i in map(int, rated)]
        constraints = plant.constraints(*signals)
        (values,) = evaluate(self.function("constraints", constraints), *self.split(self.samples()))
        sizes = np.nanmean(np.abs(values), axis=0)
        limited = ca.vertcat(z[: self.nx], u, *moves, constraints / ca.DM(np.where(sizes > 0, sizes, 1)))
        self.limited = self.function("limited", limited)
        self.names = [
            *(plant.states + plant.inputs).names,
            *(f"the move of {plant.inputs.names[i]}" for i in rated),
            *(f"constraint {i}" for i in range(len(sizes))),
        ]
        boxed = len(self.names) - len(sizes)
        self.low = np.append(-np.ones(boxed), np.full(len(sizes), -np.inf))
        self.high = np.append(np.ones(boxed), np.zeros(len(sizes)))
        self.of_state = np.array([not ca.depends_on(row, u) for row in ca.vertsplit(limited)])
        self.regular = self._regular()

    def _regular(self) -> Array:
        """Solvers overstep a bound a little, and cannot converge where a slope is infinite, as a square root's is."""
        bounds = np.outer([-np.inf, np.inf], np.ones(len(self.names)))
        inside = 0.9 * self.samples()[:16]
        for row, column in enumerate([*range(self.nx), *range(self.nz, self.nz + self.nu)]):
            for index, side in enumerate((-1, 1)):
                points = inside.copy()
                points[:, column] = side * (1 + _HAIR)
                if not all(np.isfinite(evaluate(f, *self.split(points))[0]).all() for f in (self.step, self.limited)):
                    bounds[index, row] = side * (1 - _HAIR)
        return bounds

    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The symbols `z`, `u` and `p`, the same at every call."""
        z, u, p = self._identity.sx_in()
        return z, u, p

    def function(self, name: str, *outputs: ca.SX) -> ca.Function:
        """A function of `(z, u, p)` from expressions in `symbols()`."""
        return ca.Function(name, list(self.symbols()), [ca.densify(output) for output in outputs])

    def signals(self, z: ca.SX, u: ca.SX, p: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The plant's own `(x, u, p)`."""
        plant = self.plant
        return physical(plant.states, z[: self.nx]), physical(plant.inputs, u), physical(plant.parameters, p)

    def following(self, x: ca.SX, u: ca.SX) -> ca.SX:
        """The `z` of a scaled state that was reached with the scaled input `u`."""
        return ca.vertcat(x, u) if self.signature.previous else x

    def samples(self) -> Array:
        """Fixed points `(z, u, p)` of the box, side by side. Shape (n, nz + nu + np)."""
        return box_samples(self.nz + self.nu + self.np)

    def split(self, points: Array) -> list[Array]:
        """The `z`, `u` and `p` of such points."""
        return np.split(points, [self.nz, self.nz + self.nu], axis=1)

    def describe(self, point: Array, *, apart_from: Array | None = None) -> str:
        """One such point, in the user's names and units. Signals that it shares with `apart_from` are left out."""
        box, previous = self.plant.states + self.plant.inputs + self.plant.parameters, np.s_[self.nx : self.nz]
        values = physical(box, np.delete(point, previous))
        shown = np.flatnonzero(np.delete(point != apart_from, previous))
        return ", ".join(f"{box.names[i]} = {values[i]:.5g}" for i in shown) or "the equilibrium"

    def from_arguments(self, arguments: Array) -> tuple[Array, Array]:
        """The `z` (n, nz) of a controller's arguments, and the `p` (n, ahead + 1, np) of now and of the preview."""
        x, _, _, previous = self.signature.blocks(arguments)
        parameters = scaled(self.plant.parameters, self.signature.over_horizon(arguments))
        return scaled(self.box, np.hstack([x, previous])), parameters
