"""The linear system of a Newton step of Radau's method, solved symbolically and in few operations.

Each state has two unknowns, one at each node. Gaussian elimination takes them together, so a pivot is a 2 by 2 block.
For a state that decays by itself, however fast, that block is far from singular. So no pivots are searched for, which
an expression could not do, and the order of the states is free to keep the matrix sparse. CasADi's own `solve`
orthogonalises instead, which fills the matrix and takes many times the code.
"""

from __future__ import annotations

import casadi as ca
import numpy as np


def solve_in_pairs(matrix: ca.SX, right: ca.SX, states: int) -> ca.SX:
    """The solution of `matrix @ solution = right`. Its rows are the `states` at both nodes of each substep in turn."""
    pairs = np.arange(matrix.size1()).reshape(-1, 2, states).transpose(0, 2, 1).reshape(-1, 2).tolist()
    n, pair_of = len(pairs), {row: k for k, pair in enumerate(pairs) for row in pair}
    places = sorted({(pair_of[i], pair_of[j]) for i, j in zip(*matrix.sparsity().get_triplet(), strict=True)})
    rows: list[dict[int, ca.SX]] = [{} for _ in pairs]
    for i, j in places:
        rows[i][j] = matrix[pairs[i], pairs[j]]
    sides = [right[pair, :] for pair in pairs]
    pattern = ca.Sparsity.triplet(n, n, *map(list, zip(*places, strict=True)))
    order = (pattern + pattern.T).amd()

    for done, k in enumerate(order, 1):
        inverse = _inverse(rows[k].pop(k))
        rows[k], sides[k] = {j: inverse @ block for j, block in rows[k].items()}, inverse @ sides[k]
        for i in order[done:]:
            if (factor := rows[i].pop(k, None)) is not None:
                sides[i] = sides[i] - factor @ sides[k]
                for j, block in rows[k].items():
                    rows[i][j] = rows[i].get(j, ca.SX(2, 2)) - factor @ block
    for k in reversed(order):
        for j, block in rows[k].items():
            sides[k] = sides[k] - block @ sides[j]
    return ca.vertcat(*sides)[np.argsort(np.ravel(pairs)).tolist(), :]


def _inverse(block: ca.SX) -> ca.SX:
    (a, b), (c, d) = ((block[i, 0], block[i, 1]) for i in (0, 1))
    return ca.blockcat([[d, -b], [-c, a]]) * (1 / (a * d - b * c))
