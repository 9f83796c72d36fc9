"""A feedback under which all trajectories in the box approach each other, found by semidefinite programming."""

from collections.abc import Callable
from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import linalg, sparse

from gpcontrol.arrays import Array

# Candidates for 1 - ρ, from slow to fast, and the one to start from.
_GAPS = 0.0005 * 1.5 ** np.arange(19)
_FIRST = 10
_ROUNDS = 12
# A program takes time in proportion to its Jacobians and to the fourth power of the states. After this much of that,
# some twenty seconds, the best feedback so far is good enough. After ten times as much, none is taken to exist.
_EFFORT = 1e6
# The most states for which a feedback is sought. A program's memory grows with their fourth power too.
MAX_TUBE_STATES = 20


@dataclass(frozen=True)
class TubeFeedback:
    """The law δu = -gain δz, (n_inputs, n), and the norm |root δz| that goes with it, (n, n)."""

    gain: Array
    root: Array

    @property
    def lift(self) -> Array:
        """Maps the norm's unit ball to deviations (δz, δu). Shape (n + n_inputs, n)."""
        return np.vstack([np.eye(len(self.root)), -self.gain]) @ np.linalg.inv(self.root)

    def rates(self, jacobians: Array) -> Array:
        """By how much one step can stretch the norm, for each [A B] of (m, n, n + n_inputs). Shape (m,)."""
        return np.linalg.norm(self.root @ jacobians @ self.lift, ord=2, axis=(1, 2))


def contracting_feedback(jacobians: Array, rows: Array, pushes: Array) -> TubeFeedback | None:
    """The feedback whose tube takes the smallest share of any limit, or None if none was found to contract.

    `jacobians` are samples of [A B], (m, n, n + n_inputs). Each of `rows`, (k, n + n_inputs), is the gradient of a
    limited quantity over the room that it has. One step's disturbance is `pushes @ s`, (n, j), for |s| <= 1.
    """
    pushes = pushes / np.linalg.norm(pushes, 2)
    rows = rows / np.linalg.norm(rows, axis=1).max()
    flat = jacobians.reshape(len(jacobians), -1)
    working = {0, int(np.abs(flat - flat[0]).sum(axis=1).argmax())}
    tried: dict[int, float] = {}
    best, least, spent = None, np.inf, 0

    def share(index: int) -> float:
        """Solve for the Jacobians in `working`, adding those that contract too slowly until none is left."""
        nonlocal best, least, spent
        if index in tried or not 0 <= index < len(_GAPS):
            return tried.get(index, np.inf)
        rate, tried[index] = 1 - _GAPS[index], np.inf
        for _ in range(_ROUNDS):
            if spent > (10 * _EFFORT if best is None else _EFFORT):
                break
            spent += len(working) * jacobians.shape[1] ** 4
            if (feedback := _solve(rate, jacobians[sorted(working)], rows, pushes)) is None:
                break
            rates = feedback.rates(jacobians)
            if rates.max() < 1:
                width = np.linalg.norm(rows @ feedback.lift, axis=1).max() * box_norm(feedback.root @ pushes)
                tried[index] = width / (1 - rates.max())
                if tried[index] < least:
                    best, least = feedback, tried[index]
            worst = int(rates.argmax())
            if rates[worst] <= rate + 0.02 * (1 - rate) or worst in working:
                break
            working.add(worst)
        return tried[index]

    index = _FIRST
    while share(index) == np.inf and index > 0:
        index = max(index - 2, 0)
    while (step := min((0, -1, 1), key=lambda move: share(index + move))) != 0:
        index += step
    return best


def box_norm(matrices: Array) -> Array:
    """An upper bound on |M s| over |s_i| <= 1, for M of shape (..., n, j). It is exact for one or two columns."""
    return np.sqrt(np.abs(np.swapaxes(matrices, -1, -2) @ matrices).sum(axis=(-1, -2)))


def _solve(rate: float, jacobians: Array, rows: Array, pushes: Array) -> TubeFeedback | None:
    """The matrix inequalities in Y = P⁻¹ and L = -K Y. Each matrix is a stack: its constant, then one a variable."""
    n, width = jacobians.shape[1:]
    columns = pushes.shape[1]
    upper = np.triu_indices(n)
    sizes = [1, len(upper[0]), (width - n) * n, columns, 1]
    one, triangle, product, weights, bound = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    y = np.zeros((len(one), n, n))
    y[:, upper[0], upper[1]] = y[:, upper[1], upper[0]] = triangle
    both = np.concatenate([y, product.reshape(len(one), width - n, n)], axis=1)

    def block(corner: Array, below: Array) -> Array:
        return np.block([[corner, below.transpose(0, 2, 1)], [below, y]])

    matrices = [block(rate**2 * y, jacobian @ both) for jacobian in jacobians]
    matrices += [block(bound[:, :, None], (row @ both)[:, :, None]) for row in rows]
    matrices += [
        block(weights[:, :, None] * np.eye(columns), one[:, :, None] * pushes),
        (one - weights.sum(axis=1, keepdims=True))[:, :, None],
        y - 0.01 * one[:, :, None] * np.eye(n),  # keeps the tube from going flat where nothing disturbs it
    ]
    value = _minimise(bound[1:, 0], matrices)
    if value is None or np.linalg.eigvalsh(value(y))[0] <= 0:
        return None
    shape = np.linalg.inv(value(y))
    return TubeFeedback(-value(both)[n:] @ shape, linalg.cholesky((shape + shape.T) / 2))


def _minimise(cost: Array, matrices: list[Array]) -> Callable[[Array], Array] | None:
    """Minimise a linear cost with every stack positive semidefinite. Returns what evaluates a stack at the optimum."""
    packed = []
    for matrix in matrices:
        i, j = np.tril_indices(matrix.shape[1])
        packed.append(matrix[:, i, j] * np.where(i == j, 1, np.sqrt(2)))
    stacked = np.hstack(packed).T
    # With its zeros stored, every variable looks coupled to every cone, so the factorisation takes the cones one by one
    # and the variables last. Otherwise it takes the variables first, which fills in everything.
    coefficients = sparse.csc_matrix(np.ones_like(stacked[:, 1:]))
    coefficients.data = -stacked[:, 1:].ravel(order="F")
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.max_threads = 1
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix((len(cost), len(cost))),
        cost,
        coefficients,
        stacked[:, 0],
        [clarabel.PSDTriangleConeT(matrix.shape[1]) for matrix in matrices],
        settings,
    ).solve()
    # The caller measures how the result contracts, so a solution of reduced accuracy is safe to use.
    if solution.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
        return None
    return lambda stack: np.tensordot([1, *solution.x], stack, axes=1)
