"""What an MPC minimises: the stage cost, and the cost and set at the end of the horizon."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.mpc._system import System
from gpcontrol.plant import solve_riccati, weights
from gpcontrol.teachers import traced_with_parameters


def written_cost(system: System, cost: Any, Q: Any, R: Any) -> ca.Function | None:
    """The user's own stage cost, traced, or None if it is given by weights."""
    plant = system.plant
    if callable(cost):
        if Q is not None or R is not None:
            raise Error("Give either Q and R, or a function as cost=. Put the weights into the function.")
        boxes = [plant.states, plant.inputs, plant.parameters]
        return traced_with_parameters(cost, boxes, what="The cost function", outputs=["cost"])
    if not isinstance(cost, str) or cost not in ("quadratic", "norm"):
        raise Error(f'cost must be "quadratic", "norm" or a function of (x, u), not {cost!r}.')
    if Q is None or R is None:
        raise Error("An MPC needs the weights Q and R, or a function as cost=.")
    return None


class Cost:
    """The stage cost.

    Attributes:
        function: Of scaled `(z, u, p, steady z, steady u)`, in the user's units. A norm cost is its square root.
        root: Whether it is a norm cost.
        weighted: The indices of the states that it depends on.
        unit: The function's typical size over the box.
        hessian: Half its second derivative in `(z, u)` at the steady state, over `unit`.
    """

    def __init__(
        self,
        system: System,
        anchors: Sequence[Array],
        written: ca.Function | None,
        *,
        Q: Any,
        R: Any,
        move_penalty: Any,
        root: bool,
    ) -> None:
        self.root = root
        states, inputs = system.plant.states, system.plant.inputs
        z, u, p = system.symbols()
        steady_z, steady_u = ca.SX.sym("z", system.nz), ca.SX.sym("u", system.nu)
        if written is None:
            value = quadratic(weights("Q", Q, states.names, states.radius), (z - steady_z)[: system.nx])
            value += quadratic(weights("R", R, inputs.names, inputs.radius), u - steady_u)
        else:
            value = written(*system.signals(z, u, p))
        if move_penalty is not None:
            value += quadratic(weights("move_penalty", move_penalty, inputs.names, inputs.radius), u - z[system.nx :])
        symbols = [z, u, p, steady_z, steady_u]
        self.function = ca.Function("cost", symbols, [ca.densify(value)])
        self.weighted = [i for i in range(system.nx) if ca.depends_on(value, z[i])]

        rest = [anchor[0] for anchor in anchors]
        points = system.split(system.samples())
        (values,) = evaluate(self.function, *points, *(np.tile(part, (len(points[0]), 1)) for part in rest[:2]))
        self.unit = float(np.nanmean(np.abs(values - float(self.function(*rest, *rest[:2])))))
        if not 0 < self.unit < np.inf:
            raise Error("The cost is the same everywhere, so there is nothing to minimise. Give a positive weight.")
        curvature = ca.Function("curvature", symbols, [ca.hessian(value, ca.vertcat(z, u))[0]])
        self.hessian = curvature(*rest, *rest[:2]).full() / (2 * self.unit)

    def __call__(self, *arguments: Array) -> Array:
        """The cost (n,) in the user's units, for rows of the arguments of `function`."""
        values = evaluate(self.function, *arguments)[0][:, 0]
        return np.sqrt(np.maximum(values, 0)) if self.root else values


def quadratic(matrix: Array, vector: ca.SX) -> ca.SX:
    """The form vector' matrix vector, without terms for the matrix's zeros."""
    return ca.bilin(ca.sparsify(ca.DM(matrix)), vector, vector)


def linearisation(system: System, anchors: Sequence[Array]) -> tuple[Array, Array]:
    """The Jacobians in `(z, u)` of the step and of the limited quantities, at the middle steady state."""
    z, u, p = system.symbols()
    slopes = [ca.jacobian(function(z, u, p), ca.vertcat(z, u)) for function in (system.step, system.limited)]
    step, limited = system.function("slopes", *slopes)(*(anchor[0] for anchor in anchors))
    return step.full(), limited.full()


def weakest_mode(jacobians: Array) -> tuple[Array, Array]:
    """For each [A B] of (m, n, n + nu), how well the inputs reach the hardest mode that does not decay by itself.

    This is the Hautus test. Returns the least singular value (m,), which is infinite if every mode decays, and each
    state's part in that mode (m, n).
    """
    count, n, width = jacobians.shape
    least, parts = np.full(count, np.inf), np.zeros((count, n))
    for rates in np.linalg.eigvals(jacobians[:, :, :n]).T:
        rows = np.flatnonzero((np.abs(rates) >= 1 - 1e-9) & (rates.imag >= 0))
        shifted = jacobians[rows] - rates[rows, None, None] * np.eye(n, width)
        vectors, sizes, _ = np.linalg.svd(shifted, full_matrices=False)
        lower = sizes[:, -1] < least[rows]
        least[rows[lower]], parts[rows[lower]] = sizes[lower, -1], np.abs(vectors[lower, :, -1])
    return least, parts


def regulator(
    jacobian: Array, hessian: Array, states: Sequence[str] = (), conserved: Array | None = None
) -> tuple[Array, Array]:
    """The gain (nu, nz) and cost matrix (nz, nz) of the linear quadratic regulator for [A B] and a cost on (z, u).

    It leaves alone the orthonormal directions (nz, k) of `conserved` quantities.
    """
    n = len(jacobian)
    a, b = jacobian[:, :n], jacobian[:, n:]
    for what, matrix in (("model has no finite slope", jacobian), ("cost has no finite curvature", hessian)):
        if not np.isfinite(matrix).all():
            raise Error(f"The {what} at the equilibrium. Smooth it there, or use MPC with a terminal_cost of your own.")
    hessian = hessian + 1e-9 * np.eye(len(hessian))
    basis = np.eye(n) if conserved is None or not conserved.size else linalg.null_space(conserved.T)
    a, b, q, cross = basis.T @ a @ basis, basis.T @ b, basis.T @ hessian[:n, :n] @ basis, basis.T @ hessian[:n, n:]
    if solution := solve_riccati(a, b, q, hessian[n:, n:], cross):
        return solution[0] @ basis.T, basis @ solution[1] @ basis.T
    (reach,), (parts,) = weakest_mode(np.hstack([a, b])[None])
    parts = np.abs(basis) @ parts
    if reach > 1e-6:
        raise Error(
            "The inputs can stabilise the plant, but the Riccati equation has no solution for this cost. Weigh every "
            "state, with weights of more alike sizes, or use MPC with a terminal_cost of your own."
        )
    names = "".join(f", in {name}" for name, part in zip(states, parts, strict=False) if part > 0.1 * parts.max())
    raise Error(
        "The plant cannot be stabilised at its equilibrium: the inputs do not reach a mode that does not decay by "
        f"itself{names}. Check the dynamics or choose another equilibrium=. If only the linearisation is at fault, as "
        "for a car at rest, use MPC with a terminal_cost of your own."
    )


@dataclass(frozen=True)
class Terminal:
    """Functions of scaled `(z, p, steady z)`: the terminal cost in the user's units, and a set where `region <= 1`.

    With `root`, the cost is the square root of `cost`.
    """

    cost: ca.Function
    root: bool
    region: ca.Function | None

    @classmethod
    def from_matrices(cls, system: System, cost: Array, root: bool, shape: Array | None) -> "Terminal":
        """From matrices (nz, nz) on the scaled distance to the steady state."""
        z, _, p = system.symbols()
        steady = ca.SX.sym("z", system.nz)

        def form(matrix: Array) -> ca.Function:
            return ca.Function("terminal", [z, p, steady], [ca.densify(quadratic(matrix, z - steady))])

        return cls(form(cost), root, None if shape is None else form(shape))

    @classmethod
    def from_function(cls, system: System, function: Any, level: float | None) -> "Terminal":
        """From the user's function of `x`, or of `(x, p)`."""
        plant = system.plant
        boxes = [plant.states, plant.parameters]
        traced = traced_with_parameters(function, boxes, what="The terminal cost function", outputs=["cost"])
        z, u, p = system.symbols()
        x, _, parameters = system.signals(z, u, p)
        symbols, value = [z, p, ca.SX.sym("z", system.nz)], traced(x, parameters)
        region = None if level is None else ca.Function("region", symbols, [value / level])
        return cls(ca.Function("terminal", symbols, [value]), False, region)
