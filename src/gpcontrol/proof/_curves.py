"""Points that move with the parameters, such as the steady state, as polynomials that intervals can bound."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import Polynomial
from gpcontrol.plant import Signals
from gpcontrol.teachers import AbstractTeacher

# The degree is the highest, up to this, that has no more terms than this. Higher ones fit better and bound worse.
_DEGREE, _TERMS = 5, 36
MOST_NODES = 1000
"""More than the graph of any curve of up to six signals and parameters has."""
_RESTS = 1024


@dataclass(frozen=True, eq=False)
class Curve:
    """A polynomial of the parameters, in half-ranges of `box`. What it stands for lies within `allowance` of it."""

    box: Signals
    polynomial: Polynomial
    allowance: Array

    @classmethod
    def through(cls, box: Signals, parameters: Array, points: Array) -> Curve:
        """The least-squares fit to `points` (n, m) at `parameters` (n, n_parameters)."""
        powers = sorted(itertools.product(range(_DEGREE + 1), repeat=len(box)), key=sum)
        degree = max(k for k in range(_DEGREE + 1) if sum(sum(row) <= k for row in powers) <= _TERMS)
        terms = Polynomial(np.array([row for row in powers if sum(row) <= degree], float), np.empty(0))
        coefficients = np.linalg.lstsq(terms.monomials((parameters - box.centre) / box.radius), points)[0]
        return cls(box, replace(terms, coefficients=coefficients.astype(float)), np.zeros(points.shape[1]))

    def __call__(self, parameters: Array) -> Array:
        return self.polynomial((parameters - self.box.centre) / self.box.radius)

    def values(self, builder: expr.Builder, p: list[expr.Value]) -> list[expr.Value]:
        """The same in a graph."""
        q = [(value - self.box.centre[j]) * (1 / self.box.radius[j]) for j, value in enumerate(p)]
        terms = [functools.reduce(operator.mul, (q[j] for j in factors)) for factors in self.polynomial.factors[1:]]
        return [
            sum(map(operator.mul, terms, others), start=builder.value(constant))
            for constant, *others in self.polynomial.coefficients.T
        ]


def start_parameters(law: AbstractTeacher) -> Signals:
    return law.start.only(law.plant.parameters.names)


def steady_curve(law: AbstractTeacher) -> Curve:
    """The steady state and input that the goal is measured from.

    A law finds them by a search, so they have no formula. Without parameters they are constants. With parameters, the
    allowance is twice the largest miss on samples, half of which the fit has not seen. That is an assumption.
    """
    box = start_parameters(law)
    if not len(box) or not law.arrival.sparsity_jac(1, 0).nnz():
        rest = law.rest(law.start.centre[None])
        return Curve(box, Polynomial(np.zeros((1, len(box))), rest), np.zeros(rest.shape[1]))
    arguments = law.start.sample(np.random.default_rng(0), _RESTS)
    arguments = np.clip(arguments + 0.05 * (arguments - law.start.centre), law.start.low, law.start.high)  # Edges too.
    parameters, rests = law.signature.split(arguments)[1], law.rest(arguments)
    curve = Curve.through(box, parameters[::2], rests[::2])
    return replace(curve, allowance=2 * np.abs(curve(parameters) - rests).max(axis=0))
