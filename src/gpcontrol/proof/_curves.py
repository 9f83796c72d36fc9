"""Points that move with the parameters, such as the steady state, in a form that intervals can bound."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import Polynomial
from gpcontrol.plant import Signals, Signature
from gpcontrol.teachers import AbstractTeacher

# The degree is the highest, up to this, that has no more terms than this. Higher ones fit better and bound worse.
_DEGREE, _TERMS = 5, 36
MOST_NODES = 1000
"""More than the graph of any polynomial of up to six signals and parameters has."""
_RESTS = 1024
# In half-ranges: a polynomial that misses the loop's rests by less widens an invariant set too little to matter.
_NEAR = 1e-3
# A teacher's rest that is this near to its formula, in half-ranges, is that formula up to the rounding of doubles.
_SAME = 1e-12


@dataclass(frozen=True, eq=False)
class Curve:
    """A polynomial of the parameters in half-ranges of `box`, plus the graph `base` of them in the user's units.

    What it stands for lies within `allowance` of it.
    """

    box: Signals
    polynomial: Polynomial
    allowance: Array
    base: expr.Graph | None = None

    @classmethod
    def through(cls, box: Signals, parameters: Array, points: Array, base: expr.Graph | None = None) -> Curve:
        """The least-squares fit to `points` (n, m) at `parameters` (n, n_parameters)."""
        powers = sorted(itertools.product(range(_DEGREE + 1), repeat=len(box)), key=sum)
        degree = max(k for k in range(_DEGREE + 1) if sum(sum(row) <= k for row in powers) <= _TERMS)
        terms = Polynomial(np.array([row for row in powers if sum(row) <= degree], float), np.empty(0))
        rest = points - _on_numbers(base, parameters)
        coefficients = np.linalg.lstsq(terms.monomials((parameters - box.centre) / box.radius), rest)[0]
        return cls(box, replace(terms, coefficients=coefficients.astype(float)), np.zeros(points.shape[1]), base)

    def __call__(self, parameters: Array) -> Array:
        return self.polynomial((parameters - self.box.centre) / self.box.radius) + _on_numbers(self.base, parameters)

    def values(self, builder: expr.Builder, p: list[expr.Value]) -> list[expr.Value]:
        """The same in a graph."""
        q = [(value - self.box.centre[j]) * (1 / self.box.radius[j]) for j, value in enumerate(p)]
        terms = [functools.reduce(operator.mul, (q[j] for j in factors)) for factors in self.polynomial.factors[1:]]
        values = [
            sum(map(operator.mul, terms, others), start=builder.value(constant))
            for constant, *others in self.polynomial.coefficients.T
        ]
        return values if self.base is None else list(map(operator.add, builder.call(self.base, p), values))


def _on_numbers(graph: expr.Graph | None, parameters: Array) -> Array:
    return np.zeros(1) if graph is None else expr.evaluate(expr.from_graph(graph), parameters)[0]


def moving_places(signature: Signature) -> NDArray[np.intp]:
    """Where the states and the previous inputs stand in an argument."""
    return np.concatenate([signature.places["states"], signature.places["previous"]])


def centre_curve(teacher: AbstractTeacher, parameters: Array, points: Array) -> Curve:
    """Through the states and previous inputs `points` at which the loop rests for these `parameters`.

    A polynomial alone is the quickest to bound. Where that misses, it may fit the distance from the teacher's rest.
    """
    box, graph = teacher.start.only(teacher.plant.parameters.names), expr.to_graph(teacher.resting)
    radius = teacher.signature.arguments.radius[moving_places(teacher.signature)]
    curves = [
        Curve.through(box, parameters, points, base)
        for base in (None, graph | {"outputs": [graph["outputs"][0][: len(radius)]]})
    ]
    plain, based = (np.abs((curve(parameters) - points) / radius).max() for curve in curves)
    return curves[1] if plain > max(_NEAR, 2 * based) else curves[0]


def steady_curve(teacher: AbstractTeacher) -> Curve:
    """The steady state and input that the goal is measured from.

    They are the teacher's formula, with no allowance. Where the teacher knows them better than that formula does, the
    allowance is twice the largest miss on samples, half of which the fit has not seen. That is an assumption.
    """
    start, box = teacher.start, teacher.start.only(teacher.plant.parameters.names)
    signals = teacher.plant.states + teacher.plant.inputs
    constant, exact = np.zeros((1, len(box))), np.zeros(len(signals))
    if not len(box) or not teacher.arrival.sparsity_jac(1, 0).nnz():
        return Curve(box, Polynomial(constant, teacher.rest(start.centre[None])), exact)
    arguments = start.sample(np.random.default_rng(0), _RESTS)
    arguments = np.clip(arguments + 0.05 * (arguments - start.centre), start.low, start.high)  # Edges too.
    parameters, rests = teacher.signature.blocks(arguments).parameters, teacher.rest(arguments)
    builder = expr.Builder(len(box))
    values = builder.call(expr.to_graph(teacher.resting), *builder.inputs)
    held = builder.graph(
        [value.clamped(*limits) for value, limits in zip(values, signals.limits.values(), strict=True)]
    )
    formula = Curve(box, Polynomial(constant, exact[None]), exact, held)
    if np.all(np.abs(formula(parameters) - rests) <= _SAME * signals.radius):
        return formula
    curve = Curve.through(box, parameters[::2], rests[::2], held)
    return replace(curve, allowance=2 * np.abs(curve(parameters) - rests).max(axis=0))
