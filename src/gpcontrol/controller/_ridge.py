"""The ridge law: a small neural network, whose units all inputs share.

An MPC's kinks lie along planes, and so does the kink of a ridge function `φ(a·z + b)`. Here

    φ(t) = t + sqrt(t² + 1/64),

a rounded ramp that needs only the square root. The first layer of units reads the scaled argument `z`. Each later
layer, and the output `h`, reads `z` and every unit before it. With `(x₀, u₀)` the steady state for the parameters `p`,

    z = (argument - (x₀, middle of p, u₀)) scale,        input = u₀ + h(z) - h(z at the steady state),

so the plant rests at its steady state whatever the weights are. Only a law that is `anchored` has the last term.
Without parameters it is a constant, and stands in the output's bias.

The arithmetic of the C, and its order, are part of the file format.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.controller._sums import in_passes, total
from gpcontrol.plant import Signature

ROUNDING = 1 / 64
"""The constant in φ. A larger one trains more easily, and a smaller one follows a kink more closely."""

VECTOR = 8
"""The number of units in a layer is a multiple of this."""

_HIGHEST_POWER = 32
_ONE_PASS = 24  # A layer that reads no more units gains too little from several passes to pay for their code.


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


@dataclass(frozen=True, eq=False)
class RidgeLaw:
    """The numbers of a law. It knows nothing of limits: what calls it clamps the argument and the input.

    Attributes:
        rest: From the parameters, in half-ranges about their middle, to `(x₀, u₀)`. A task with no steady state has a
            typical state and input here.
        scale: Shape (n_args,).
        layers: The hidden layers, then the output in the inputs' units. Each has a row for each of its results, and a
            column for each entry of `z`, for the constant 1, and for each earlier unit.
    """

    signature: Signature
    rest: Polynomial
    scale: Array
    layers: tuple[Array, ...]
    anchored: bool

    @property
    def units(self) -> tuple[int, ...]:
        """How many ridge functions each hidden layer has."""
        return tuple(len(layer) for layer in self.layers[:-1])

    @property
    def size(self) -> int:
        """The number of ridge functions."""
        return sum(self.units)

    @property
    def weights(self) -> int:
        """How many numbers the layers hold."""
        return sum(layer.size for layer in self.layers)

    def expression(self, argument: Any) -> Any:
        """The input as a CasADi column, for a column `argument`."""
        import casadi as ca

        def network(z: Any) -> Any:
            known = ca.vertcat(z, 1)
            for layer in self.layers[:-1]:
                t = ca.mtimes(ca.DM(layer), known)
                known = ca.vertcat(known, t + ca.sqrt(t * t + ROUNDING))
            return ca.mtimes(ca.DM(self.layers[-1]), known)

        box, nx = self.signature.parameters, len(self.signature.states)
        rest = self.rest.expression([(argument[nx + j] - box.centre[j]) / box.radius[j] for j in range(len(box))])
        x, u = rest[:nx], rest[nx:]
        z = (argument - ca.vertcat(x, ca.DM(box.centre), *([u] if self.signature.previous else []))) * ca.DM(self.scale)
        return u + network(z) - (network(z * ca.DM(self._is_parameter * 1.0)) if self.anchored else 0)

    def c_source(self, name: str, precision: str) -> str:
        """C99 for `static void NAME_law(const real argument[], real input[])`. It calls only `NAME_math_sqrt`."""
        return native.render(
            "gpcontrol.controller",
            "ridge.c.j2",
            law=self,
            name=name,
            precision=precision,
            real=native.C_TYPES[precision],
            rounding=ROUNDING,
            vector=VECTOR,
            is_parameter=self._is_parameter,
            rest=[self.rest_in_c(column, precision) for column in self.rest.coefficients.T],
            total=total,
            in_passes=in_passes,
            one_pass=_ONE_PASS,
        )

    @property
    def _is_parameter(self) -> NDArray[np.bool_]:
        return np.isin(self.signature.arguments.names, self.signature.parameters.names)

    def rest_in_c(self, coefficients: Array, precision: str) -> str:
        terms = [
            " * ".join([native.literal(coefficient, precision), *(f"q{j}" for j in factors)])
            for coefficient, factors in zip(coefficients, self.rest.factors, strict=True)
            if coefficient or not factors
        ]
        return total(terms)

    def to_json(self) -> dict[str, Any]:
        return {
            "rest": {"powers": self.rest.powers.tolist(), "coefficients": self.rest.coefficients.tolist()},
            "scale": self.scale.tolist(),
            "layers": [layer.tolist() for layer in self.layers],
            "anchored": self.anchored,
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> RidgeLaw:
        rest = Polynomial(*(np.array(content["rest"][key], dtype=float) for key in ("powers", "coefficients")))
        layers = tuple(np.array(layer, dtype=float) for layer in content["layers"])
        law = cls(signature, rest, np.array(content["scale"], dtype=float), layers, bool(content["anchored"]))
        d, inputs, terms = len(signature.arguments), len(signature.inputs), len(rest.powers)
        rows = (*law.units, inputs)
        shapes = [(d,), (terms, len(signature.parameters)), (terms, len(signature.states) + inputs)]
        shapes += [(count, d + 1 + sum(rows[:k])) for k, count in enumerate(rows)]
        if [part.shape for part in (law.scale, rest.powers, rest.coefficients, *layers)] != shapes:
            raise ValueError("a part of the network has the wrong shape")
        if not law.size or any(count % VECTOR for count in law.units):
            raise ValueError("a layer has a number of units that the C cannot take")
        if not np.isin(rest.powers, range(_HIGHEST_POWER + 1)).all():
            raise ValueError("the steady state is not a polynomial")
        return law
