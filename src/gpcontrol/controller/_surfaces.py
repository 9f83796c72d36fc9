"""The kernel law: for each input, a plane plus a weighted sum of kernels at points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel, kernels
from gpcontrol.plant import Signals, Signature


@dataclass(frozen=True, eq=False)
class Surface:
    """One input: `affine · (z, 1) + Σ weights[j] k_j`.

    `z` is the argument scaled to the frame, and `centres` (m, d) are in those coordinates. With the user's `kernel`,
    `k_j` is that kernel between the argument and point `j`, in the user's units. Otherwise it is a function of
    `r = |metrics[j] (z - centres[j])|`, with upper triangular `metrics` (m, d, d): its own length scales.
    """

    affine: Array
    weights: Array
    centres: Array
    metrics: Array | None
    kernel: Kernel | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kernel": None if self.kernel is None else self.kernel.to_json()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], names: tuple[str, ...]) -> Surface:
        affine, weights = (np.array(content[name], dtype=float) for name in ("affine", "weights"))
        m, d = len(weights), len(names)
        if affine.shape != (d + 1,) or weights.ndim != 1:
            raise ValueError("a surface has the wrong shape")
        centres = np.reshape(content["centres"], (m, d)).astype(float)
        if content["kernel"] is None:
            return cls(affine, weights, centres, np.reshape(content["metrics"], (m, d, d)).astype(float), None)
        kernel = Kernel.from_json(content["kernel"])
        kernel.check(names)
        return cls(affine, weights, centres, None, kernel)


@dataclass(frozen=True, eq=False)
class KernelLaw:
    """A surface for each input. `frame` is the box of arguments that is scaled to ±1.

    Points with their own length scales are `1 / (1 + r²)` if `rational`, which is what training makes. Files of
    format 1 hold the Matérn function `(1 + r) exp(-r)`.
    """

    signature: Signature
    frame: Signals
    surfaces: tuple[Surface, ...]
    rational: bool = False

    @property
    def size(self) -> int:
        """The number of points, over all inputs."""
        return sum(len(surface.weights) for surface in self.surfaces)

    @property
    def has_matern_points(self) -> bool:
        return not self.rational and any(surface.kernel is None for surface in self.surfaces)

    def points(self, surface: Surface) -> Array:
        """A surface's points (m, n_args) in the user's units."""
        return self.frame.centre + self.frame.radius * surface.centres

    def expression(self, argument: Any) -> Any:
        """The input as a CasADi column, for a column `argument`."""
        import casadi as ca

        z = (argument - self.frame.centre) / self.frame.radius
        inputs, matern = [], kernels.Matern(lengthscale=np.sqrt(3))
        for surface in self.surfaces:
            value = ca.dot(ca.DM(surface.affine), ca.vertcat(z, 1))
            for j, point in enumerate(self.points(surface)):
                if surface.kernel is not None:
                    similarity = surface.kernel.expression(argument, point)
                elif surface.metrics is not None:
                    offset = ca.mtimes(surface.metrics[j], z - surface.centres[j])
                    similarity = 1 / (1 + ca.sumsqr(offset)) if self.rational else matern.expression(offset, 0 * point)
                value += float(surface.weights[j]) * similarity
            inputs.append(value)
        return ca.vertcat(*inputs)

    def to_json(self) -> dict[str, Any]:
        content = {"frame": self.frame.to_json(), "surfaces": [surface.to_json() for surface in self.surfaces]}
        return content | ({"rational": True} if self.rational else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> KernelLaw:
        frame = Signals.from_json(content["frame"])
        if frame.names != signature.arguments.names or len(content["surfaces"]) != len(signature.inputs):
            raise ValueError("its parts disagree about the signals")
        surfaces = tuple(Surface.from_json(surface, frame.names) for surface in content["surfaces"])
        rational = bool(content.get("rational"))
        if rational and any(surface.kernel is not None for surface in surfaces):
            raise ValueError("its points are of two kinds")
        return cls(signature, frame, surfaces, rational)
