"""The arithmetic of format 2 for points that each have their own length scales. It is part of the file format.

It is arranged so that few operations wait for one another. The frame is folded into each point's numbers. A rational
point takes one division, and nothing else that is slow. For a Matérn point in float32,

    (1 + r) exp(-r)  is computed as  (1 + r) / P(r)⁴,

whose even and odd parts need only r², and so are worked out while the square root is.
"""

from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.controller._sums import total
from gpcontrol.controller._surfaces import KernelLaw, Surface

FOURTH_ROOT = (1.0, 0.25, 0.031248739, 0.00260738749, 0.00015992824, 9.26190751e-06, 1.2554051e-07, 2.99420755e-08)
"""P, from its constant up: the minimax fit for which the kernel is off by at most 2e-7 at any distance."""

# Further Matérn points count as this far. That avoids subnormal numbers, which some targets flush to zero.
_FARTHEST = {"float32": 40.0, "float64": 200.0}
_LANES = 8


def c_source(law: KernelLaw, name: str, precision: str) -> str:
    """C99 for `static void NAME_law(const real a[], real y[])`."""
    return native.render(
        "gpcontrol.controller",
        "local.c.j2",
        law=law,
        surfaces=[surface_context(law, surface) for surface in law.surfaces],
        name=name,
        precision=precision,
        real=native.C_TYPES[precision],
        nx=len(law.frame),
        lanes=_LANES,
        root=FOURTH_ROOT,
        farthest=_FARTHEST[precision],
        total=total,
        padded=_padded,
    )


def _padded(table: Array) -> Array:
    """With zero columns, so that the points past the last whole lanes are one, half the lanes or all of them."""
    extra = table.shape[1] % _LANES
    return np.pad(table, ((0, 0), (0, 0 if extra <= 1 else -extra % (_LANES // 2))))


def surface_context(law: KernelLaw, surface: Surface) -> dict[str, Any]:
    """`table` has a column for each point: its weight, its place, then its metric's upper triangle by rows."""
    assert surface.metrics is not None
    rows, columns = np.triu_indices(len(law.frame))
    metrics = (surface.metrics / law.frame.radius)[:, rows, columns]
    return {
        "table": np.column_stack([surface.weights, law.points(surface), metrics]).T,
        "slopes": surface.affine[:-1] / law.frame.radius,
        "level": surface.affine[-1],
    }
