"""The two steps of a Kalman filter on a covariance that is kept as `U D U'`, as CasADi expressions.

`U` is upper triangular with a diagonal of ones, and `D` is diagonal. Neither step subtracts one variance from another,
so `D` stays positive in any precision. Both are from Bierman's "Factorization Methods for Discrete Sequential
Estimation". Entries that are structurally zero cost nothing, as CasADi drops them.
"""

from typing import NamedTuple

import casadi as ca

from gpcontrol.arrays import Array


class Factors(NamedTuple):
    """`u` (n, n) and the diagonal `d` (n,)."""

    u: ca.SX
    d: ca.SX


def measured(factors: Factors, slope: ca.SX, variance: float, used: ca.SX) -> tuple[Factors, ca.SX]:
    """The factors after one reading whose row of `H` is `slope` (1, n), and the Kalman gain (n,).

    If `used` is 0 and not 1, the factors stay exactly as they are, and the gain is zero.
    """
    u, d = ca.SX(factors.u), ca.SX(factors.d)
    seen = ca.densify(slope @ u)
    gain, total = ca.SX.zeros(d.numel()), ca.SX(variance)
    for j in range(d.numel()):
        if seen[j].is_zero():
            continue
        weighted, before = used * d[j] * seen[j], total
        total = before + weighted * seen[j]
        d[j] *= before / total
        column = u[:, j]
        u[:, j] = column - seen[j] / before * gain
        gain += weighted * column
    return Factors(u, d), gain / total


def advanced(factors: Factors, transition: ca.SX, noise: Array, most: float) -> Factors:
    """The factors of `A P A' + diag(noise)`, by a weighted Gram-Schmidt process on the rows of `[A U, I]`.

    Where `A P A'` has a variance above `most`, that row and column are scaled down to it. So the factors stay bounded
    however long an unstable plant goes unseen.
    """
    n = factors.d.numel()
    moved = ca.densify(transition @ factors.u)
    rows = [ca.vertcat(_capped(moved[i, :].T, factors.d, most), ca.DM.eye(n)[:, i].full()) for i in range(n)]
    weights = ca.vertcat(factors.d, noise)
    u, d = ca.densify(ca.SX.eye(n)), ca.SX.zeros(n)
    for j in reversed(range(n)):
        weighted = weights * rows[j]
        d[j] = ca.dot(weighted, rows[j])
        for i in range(j):
            u[i, j] = ca.dot(weighted, rows[i]) / d[j]
            rows[i] -= u[i, j] * rows[j]
    return Factors(u, d)


def _capped(row: ca.SX, d: ca.SX, most: float) -> ca.SX:
    return row * ca.sqrt(most / ca.fmax(ca.dot(d * row, row), most))
