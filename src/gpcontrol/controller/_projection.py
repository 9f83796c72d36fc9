"""The few directions of a preview that a ridge law reads.

The previews of real missions are much alike, so a short linear projection holds nearly all of one. The network reads
only that, and its cost does not grow with the horizon. A preview that the projection cannot hold is *unfamiliar*: the
law still answers, and the step's status is 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.plant import Signature

_LANES = 8
# What the projection leaves out is a difference of two sums of squares. This many epsilons of one cover its rounding.
_ROUNDING = 32
_ORTHONORMAL = 1e-5


@dataclass(frozen=True, eq=False)
class Projection:
    """With `d = (preview - each parameter's present value) / units`, the components are `basis @ d` within `±reach`.

    A preview is unfamiliar if a component is beyond its reach, or if `|d - basis' basis d|²` exceeds `unseen`.

    Attributes:
        basis: (n_components, n_preview) with orthonormal rows.
        units: (n_preview,).
        reach: (n_components,).
    """

    basis: Array
    units: Array
    reach: Array
    unseen: float

    def __len__(self) -> int:
        return len(self.basis)

    def expression(self, argument: Any, signature: Signature) -> Any:
        """The components as a CasADi column, for a column `argument`."""
        import casadi as ca

        blocks = signature.blocks(argument)
        still = signature.blocks(signature.argument(blocks.states, blocks.parameters, blocks.previous)).preview
        components = ca.mtimes(ca.DM(self.basis / self.units), blocks.preview - still)
        return ca.fmin(ca.fmax(components, -self.reach), self.reach)

    def routine(self, signature: Signature, precision: str) -> expr.Routine:
        """From the argument to the components. It returns whether the preview is familiar."""
        r = expr.Routine("project", "The components of the preview. Returns whether they hold it.", inline=True)
        argument, components = r.input("argument", len(signature.arguments)), r.output("components", len(self))
        count, padding = len(self.units), -len(self.units) % _LANES
        basis = expr.table("basis", np.pad(self.basis, [(0, 0), (0, padding)]).astype(float))
        scale, reach = expr.table("scale", 1 / self.units), expr.table("reach", self.reach.astype(float))
        offsets, sums = r.local("offsets", count + padding), r.local("sums", _LANES)

        presents = signature.places["parameters"][signature.previewed]
        rows = signature.places["preview"].reshape(len(presents), -1)
        for n, (present, row) in enumerate(zip(presents, rows, strict=True)):
            for i in r.lanes(len(row)):
                offsets[n * len(row) + i] = (argument[row[0] + i] - argument[present]) * scale[n * len(row) + i]
        offsets[count:] = 0.0

        def times_offsets(name: str, row: expr.View) -> expr.Term:
            for j in r.lanes(_LANES):
                sums[j] = expr.total([row[first + j] * offsets[first + j] for first in range(0, count, _LANES)])
            return r.let(name, expr.total([sums[j] for j in (0, 4, 2, 6, 1, 5, 3, 7)]))

        whole = times_offsets("whole", offsets)
        left_out = r.variable("left_out", whole * (1 - _ROUNDING * float(np.finfo(precision).eps)))
        reached = r.variable("reached", True)
        for k in r.loop(len(self)):
            component = times_offsets("component", basis.row(k))
            components[k] = component.clamped(-reach[k], reach[k])
            reached.set(reached & (abs(component) <= reach[k]))
            left_out -= component * component
        return r.returns(reached & (left_out <= float(self.unseen)))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, content: Mapping[str, Any], signature: Signature) -> Projection:
        basis, units, reach = (np.array(content[name], dtype=float) for name in ("basis", "units", "reach"))
        count, unseen = len(signature.places["preview"]), float(content["unseen"])
        if (basis.shape, units.shape, reach.ndim) != ((len(reach), count), (count,), 1) or not 0 < len(reach) <= count:
            raise ValueError("the projection of its preview has the wrong shape")
        if np.abs(basis @ basis.T - np.eye(len(basis))).max() > _ORTHONORMAL:
            raise ValueError("the projection of its preview is not orthonormal")
        if units.min() <= 0 or min(reach.min(), unseen) < 0:
            raise ValueError("the projection of its preview has a size that is negative")
        return cls(basis, units, reach, unseen)
