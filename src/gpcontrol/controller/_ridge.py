"""The ridge law: a small neural network, whose units all inputs share.

An MPC's kinks lie along planes, and so does the kink of a ridge function `φ(a·z + b)`. Here

    φ(t) = t + sqrt(t² + 1/64),

a rounded ramp that needs only the square root. The first layer of units reads the features `z`. Each later
layer, and the output `h`, reads `z` and every unit before it. With `(x₀, u₀)` the steady state for the parameters `p`,

    z = (states - x₀, p - middle of p, previous inputs - u₀, components of the preview) scale,
    input = u₀ + h(z) - h(z at the steady state),

so the plant rests at its steady state whatever the weights are. Only a law that is `anchored` has the last term.
Without parameters it is a constant, and stands in the output's bias.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller._polynomial import Polynomial
from gpcontrol.controller._projection import Projection
from gpcontrol.plant import Signature

ROUNDING = 1 / 64
"""The constant in φ. A larger one trains more easily, and a smaller one follows a kink more closely."""

VECTOR = 8
"""The number of units in a layer is a multiple of this."""

_HIGHEST_DEGREE = 32


@dataclass(frozen=True, eq=False)
class RidgeLaw:
    """The numbers of a law. It knows nothing of limits: what calls it clamps the argument and the input.

    Attributes:
        rest: From the parameters to `(x₀, u₀)`. A graph takes them in the user's units, and a polynomial in half-ranges
            about their middle. A task with no steady state has a typical state and input here.
        scale: Shape (n_features,).
        layers: The hidden layers, then the output in the inputs' units. Each has a row for each of its results, and a
            column for each entry of `z`, for the constant 1, and for each earlier unit.
        projection: What the law reads of the preview. Without one it reads none of it.
        grouped: Whether the C adds its products in groups. A file that does not say so has the order of format 2.
    """

    signature: Signature
    rest: Polynomial | expr.Graph
    scale: Array
    layers: tuple[Array, ...]
    anchored: bool
    projection: Projection | None = None
    grouped: bool = True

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

        blocks, box, nx = self.signature.blocks(argument), self.signature.parameters, len(self.signature.states)
        if isinstance(self.rest, Polynomial):
            rest = self.rest.expression((blocks.parameters - ca.DM(box.centre)) / ca.DM(box.radius))
        else:
            rest = expr.from_graph(self.rest)(blocks.parameters)
        features = [blocks.states - rest[:nx], blocks.parameters - ca.DM(box.centre)]
        features += [blocks.previous - rest[nx:]] if self.signature.previous else []
        features += [self.projection.expression(argument, self.signature)] if self.projection else []
        z = ca.vertcat(*features) * ca.DM(self.scale)
        return rest[nx:] + network(z) - (network(z * ca.DM(self.is_parameter * 1.0)) if self.anchored else 0)

    @property
    def is_parameter(self) -> NDArray[np.bool_]:
        """Which features are parameters. The others are zero at the steady state."""
        first = len(self.signature.states)
        return np.isin(range(len(self.scale)), range(first, first + len(self.signature.parameters)))

    def to_json(self) -> dict[str, Any]:
        rest = self.rest
        if isinstance(rest, Polynomial):
            rest = {"powers": rest.powers.tolist(), "coefficients": rest.coefficients.tolist()}
        content = {
            "rest": rest,
            "scale": self.scale.tolist(),
            "layers": [layer.tolist() for layer in self.layers],
            "anchored": self.anchored,
        }
        content |= {"projection": self.projection.to_json()} if self.projection else {}
        return content | ({"grouped": True} if self.grouped else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> RidgeLaw:
        layers = tuple(np.array(layer, dtype=float) for layer in content["layers"])
        projection = Projection.from_json(content["projection"], signature) if "projection" in content else None
        rest, scale = _read_rest(content["rest"], signature), np.array(content["scale"], dtype=float)
        law = cls(signature, rest, scale, layers, bool(content["anchored"]), projection, bool(content.get("grouped")))
        d = len(signature.arguments) - len(signature.places["preview"]) + len(projection or ())
        rows = (*law.units, len(signature.inputs))
        shapes = [(count, d + 1 + sum(rows[:k])) for k, count in enumerate(rows)]
        if scale.shape != (d,) or [layer.shape for layer in layers] != shapes:
            raise ValueError("a part of the network has the wrong shape")
        if not all(law.units or [0]) or any(count % VECTOR for count in law.units):
            raise ValueError("a layer has a number of units that the C cannot take")
        return law


def _read_rest(content: Mapping[str, Any], signature: Signature) -> Polynomial | expr.Graph:
    given, results = len(signature.parameters), len(signature.states) + len(signature.inputs)
    if "nodes" in content:
        return expr.checked_graph(content, [given], [results])
    powers, coefficients = (np.array(content[key], dtype=float) for key in ("powers", "coefficients"))
    if (powers.shape, coefficients.shape) != ((len(powers), given), (len(powers), results)):
        raise ValueError("the steady state has the wrong shape")
    if not np.isin(powers, range(_HIGHEST_DEGREE + 1)).all() or powers.sum(axis=1).max() > _HIGHEST_DEGREE:
        raise ValueError("the steady state is not a polynomial")
    return Polynomial(powers, coefficients)
