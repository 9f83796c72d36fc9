"""An implicit step in a form that is cheap to differentiate.

The engine refines the step's *nodes* by Newton's method, and takes slopes through the last refinement alone. The matrix
of Newton's step is held, since its own slope vanishes at a solution.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Plant, Signature, solve_in_pairs

# A step is solved to this many half-ranges, in at most this many iterations.
_SOLVED, _MOST_ITERATIONS = 1e-4, 12


class ImplicitStep:
    """A step for a `Period`, to be called once. `nodes` are in half-ranges from the state, and so start at zero.

    Attributes:
        better: The nodes after one of Newton's steps.
        held: The symbols of that step's matrix, and their values.
    """

    def __init__(self, plant: Plant) -> None:
        assert plant.collocation is not None
        self._plant, self._collocation = plant, plant.collocation
        self.nodes = self.better = ca.SX.sym("nodes", plant.collocation.numel_in(3))
        self.held = ca.SX(0, 1), ca.SX(0, 1)

    def _defect(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        radius = np.resize(self._plant.states.radius, self.nodes.numel())
        return self._collocation(x, u, p, ca.repmat(x, self.nodes.numel() // x.numel()) + radius * self.nodes) / radius

    def __call__(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        jacobian = ca.jacobian(defect := self._defect(x, u, p), self.nodes)
        matrix = ca.SX.sym("matrix", jacobian.sparsity())
        self.held = ca.vertcat(*matrix.nonzeros()), ca.vertcat(*jacobian.nonzeros())
        self.better = self.nodes - solve_in_pairs(matrix, defect, x.numel())
        return x + self._plant.states.radius * self.better[-x.numel() :]

    def iterations(self, signature: Signature, arguments: Array, inputs: Array) -> int:
        """How many of Newton's steps are needed before the last, at `arguments` (n, n_args) with `inputs`."""
        symbols = self._plant.function.sx_in()
        defect = self._defect(*symbols)
        newton = solve_in_pairs(ca.jacobian(defect, self.nodes), defect, len(self._plant.states))
        refine = ca.Function("refine", [*symbols, self.nodes], [ca.densify(newton)])
        some = slice(None, None, 1 + len(inputs) // 500)
        blocks, nodes = signature.blocks(arguments[some]), np.zeros((len(inputs[some]), self.nodes.numel()))
        for count in range(_MOST_ITERATIONS):
            (change,) = expr.evaluate(refine, blocks.states, inputs[some], blocks.parameters, nodes)
            if np.abs(change).max() ** 2 <= _SOLVED:  # The next change would be about the square of this one.
                return count
            nodes -= change
        return _MOST_ITERATIONS
