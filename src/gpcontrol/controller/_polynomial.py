"""A polynomial in several variables, as a steady state that depends on parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array


@dataclass(frozen=True, eq=False)
class Polynomial:
    """`Σ coefficients[k] Π qⱼ ** powers[k, j]`: `powers` (terms, n_variables), `coefficients` (terms, n_results)."""

    powers: Array
    coefficients: Array

    def monomials(self, points: Array) -> Array:
        """The terms (n, terms) at `points` (n, n_variables), without their coefficients."""
        return np.prod(points[:, None] ** self.powers, axis=2)

    def __call__(self, points: Array) -> Array:
        """The results (n, n_results) at `points` (n, n_variables)."""
        return self.monomials(points) @ self.coefficients

    @property
    def factors(self) -> list[list[int]]:
        """For each term, the variables that it multiplies, with repeats."""
        return [[j for j, power in enumerate(row) for _ in range(int(power))] for row in self.powers]

    def expression(self, point: Any) -> Any:
        """The results as a CasADi column, for a column of variables."""
        import casadi as ca

        terms = [math.prod((point[j] for j in factors), start=1.0) for factors in self.factors]
        return ca.mtimes(ca.sparsify(ca.DM(self.coefficients.T)), ca.vertcat(*terms))
