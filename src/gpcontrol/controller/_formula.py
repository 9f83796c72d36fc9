"""The numbers that make up a controller. Its C is a function of these alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel
from gpcontrol.plant import Signals, Signature


@dataclass(frozen=True, eq=False)
class Surface:
    """One input: `affine · (z, 1) + Σ weights[j] k_j`, held within `limits` and within `moves` of its previous value.

    `z` is the argument scaled to the frame, and `centres` (m, d) are in those coordinates. With the user's `kernel`,
    `k_j` is that kernel between the argument and point `j`, in the user's units. Otherwise it is a Matérn 3/2 function
    of `metrics[j] (z - centres[j])`, with upper triangular `metrics` (m, d, d): each point has its own length scales.
    """

    affine: Array
    weights: Array
    centres: Array
    metrics: Array | None
    kernel: Kernel | None
    limits: tuple[float, float]
    moves: tuple[float, float] | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kernel": None if self.kernel is None else self.kernel.to_json()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Surface:
        affine, weights = (np.array(content[name], dtype=float) for name in ("affine", "weights"))
        m, d = len(weights), len(affine) - 1
        kernel = None if content["kernel"] is None else Kernel.from_json(content["kernel"])
        metrics = np.reshape(content["metrics"], (m, d, d)).astype(float) if kernel is None else None
        centres = np.reshape(content["centres"], (m, d)).astype(float)
        low, high = map(float, content["limits"])
        moves = content["moves"] and (float(content["moves"][0]), float(content["moves"][1]))
        return cls(affine, weights, centres, metrics, kernel, (low, high), moves)


@dataclass(frozen=True, eq=False)
class Formula:
    """A surface for each input. Arguments are held within `box`, and `frame` is the box that is scaled to ±1.

    `rest` (n_inputs,) is the equilibrium input, which answers an argument that is not finite.
    """

    signature: Signature
    precision: str
    box: Signals
    frame: Signals
    rest: Array
    surfaces: tuple[Surface, ...]

    @property
    def size(self) -> int:
        """The number of points, over all inputs."""
        return sum(len(surface.weights) for surface in self.surfaces)

    def points(self, surface: Surface) -> Array:
        """A surface's points (m, n_args) in the user's units."""
        return self.frame.centre + self.frame.radius * surface.centres

    @property
    def digest(self) -> str:
        return storage.digest(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {
            "signature": self.signature.to_json(),
            "precision": self.precision,
            "box": self.box.to_json(),
            "frame": self.frame.to_json(),
            "rest": self.rest,
            "surfaces": [surface.to_json() for surface in self.surfaces],
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Formula:
        formula = cls(
            Signature.from_json(content["signature"]),
            content["precision"],
            Signals.from_json(content["box"]),
            Signals.from_json(content["frame"]),
            np.array(content["rest"], dtype=float),
            tuple(map(Surface.from_json, content["surfaces"])),
        )
        formula._check_sizes()
        return formula

    def _check_sizes(self) -> None:
        """The C indexes its arrays by these sizes, unchecked."""
        names, count = self.signature.arguments.names, len(self.signature.inputs)
        if not self.box.names == self.frame.names == names or not self.rest.shape == (len(self.surfaces),) == (count,):
            raise ValueError("its parts disagree about the signals")
        for surface in self.surfaces:
            if surface.affine.shape != (len(names) + 1,) or surface.weights.ndim != 1:
                raise ValueError("a surface has the wrong shape")
            if surface.moves is not None and not self.signature.previous:
                raise ValueError("a rate limit has no previous input")
            if surface.kernel is not None:
                surface.kernel.check(names)
