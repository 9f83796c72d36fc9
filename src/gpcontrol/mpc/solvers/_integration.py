"""A step of a large ODE as a loop, where its unrolled derivatives would take minutes to build.

Only the right-hand side and its sparse Jacobian become code. A loop in C chains them over the substeps, and carries the
state's derivatives along (forward sensitivities). The quick solver leaves the step's second derivatives out of the
Hessian, as the Gauss-Newton method does. That changes the path of its iterations, and not the solution to which they
converge. Where that fails, they are found by finite differences, at the price of one loop for each variable.
"""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import native

# For each point of an explicit method: how far along the last point's slope it lies, and the weight of its own.
_TABLEAUS = {"euler": ([0.0], [1.0]), "rk4": ([0.0, 0.5, 0.5, 1.0], [1 / 6, 1 / 3, 1 / 3, 1 / 6])}


@dataclass(frozen=True)
class Integration:
    """Says that the first entries of a stage's next state come from its first variables, by integrating an ODE.

    `slope` maps (state, the stage's variables, its parameters) to the right-hand side times the length of a substep.
    `method` is "rk4" or "euler".
    """

    slope: ca.Function
    method: str
    substeps: int

    @property
    def states(self) -> int:
        return int(self.slope.numel_out(0))

    @property
    def read(self) -> int:
        """The number of variables up to the last that the step reads. Its derivatives by these are dense."""
        return int(max([self.states, *(1 + column for column in self.slope.jac_sparsity(0, 1).get_col())]))

    def patterns(self, jacobian: Any, hessian: Any) -> tuple[Any, Any]:
        """The rows and columns (2, n) of a stage's nonzeros, from those that it has without the integration."""
        slopes, block = (np.indices((rows, self.read)).reshape(2, -1) for rows in (self.states, self.read))
        return np.hstack([jacobian, slopes]), np.hstack([block, hessian[:, hessian.max(axis=0) >= self.read]])

    def code(self, index: int, curvatures: ca.Function, hessian_pattern: Any) -> tuple[list[ca.Function], str]:
        """The functions to generate, and the C that follows them and completes those of the stage at `index`.

        The other arguments are as in `StageCode`, but with zeros in place of the integrated states.
        """
        x, w, p = self.slope.sx_in()
        slope = ca.densify(self.slope(x, w, p))
        by_rows = ca.jacobian(slope, ca.vertcat(x, w)).T
        entries = ca.vertcat(ca.SX(0, 1), *by_rows.nonzeros())
        results = {f"slope{index}": [slope], f"linearised{index}": [slope, entries]}
        functions = [ca.Function(name, [x, w, p], outputs, {"cse": True}) for name, outputs in results.items()]
        beyond, block = hessian_pattern.max(axis=0) >= self.read, self.read**2
        places = np.where(beyond, block + np.cumsum(beyond) - 1, hessian_pattern[0] * self.read + hessian_pattern[1])
        reaches, weights = _TABLEAUS[self.method]
        source = native.render(
            "gpcontrol.mpc.solvers",
            "integration.c.j2",
            index=index,
            states=self.states,
            read=self.read,
            width=w.numel(),
            substeps=self.substeps,
            firsts=by_rows.colind(),
            columns=[column - self.states * (column >= self.states) for column in by_rows.row()],
            places=places.tolist(),
            reaches=reaches,
            weights=weights,
            other_slopes=curvatures.nnz_out(3),
        )
        return functions, source
