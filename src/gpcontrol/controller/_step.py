"""The numbers and the law of `NAME_step`, as its template needs them. Its rounding is part of both file formats."""

from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import _format1
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._ridge import RidgeLaw


def rounded(low: Array, high: Array, precision: str, *, outwards: bool = False) -> Array:
    """The intervals (2, n) between `low` and `high` (n,), rounded to the precision: inwards by default."""
    exact = np.array([low, high])
    near = exact.astype(precision)
    direction = np.array([[-1], [1]] if outwards else [[1], [-1]], dtype=precision)
    overshoots = (near - exact) * direction < 0
    return np.where(overshoots, np.nextafter(near, direction * np.inf), near).astype(float)


def context(formula: Formula, name: str) -> dict[str, Any]:
    """What `step.c.j2` needs. `hard` are the plant's limits on the inputs, and `limits` the law's."""
    law, precision, inputs = formula.law, formula.precision, formula.signature.inputs
    hard = rounded(inputs.low, inputs.high, precision)

    def safe(moves: Array) -> dict[int, tuple[float, float]]:
        # The previous input and the sum are both rounded. Twice that much is left free, so no move exceeds its limit.
        slack = 4 * float(np.finfo(precision).eps) * np.abs([*hard, *moves]).max(axis=0)
        return {k: (min(moves[0, k] + slack[k], 0.0), max(moves[1, k] - slack[k], 0.0)) for k in formula.rated}

    constraints = formula.constraints
    return {
        "law": law.c_source(name, precision) if isinstance(law, RidgeLaw) else _format1.c_source(law, name, precision),
        "constraints": constraints and constraints.c_source(name, precision, inputs),
        "box": rounded(formula.box.low, formula.box.high, precision, outwards=True),
        "hard": hard,
        "limits": np.clip(formula.limits, *hard),
        "moves": safe(formula.moves),
        "widest_moves": constraints and safe(np.outer([-1, 1], constraints.rate_limits)),
    }
