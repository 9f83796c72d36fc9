"""The numbers and the law of `NAME_step`, as its template needs them. Its rounding is part of both file formats."""

from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import _format1, _local
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.controller._rounding import rounded
from gpcontrol.controller._surfaces import KernelLaw


def is_local(formula: Formula) -> bool:
    """Whether its law has the arithmetic of `_local`. A user's kernel has that of `_format1`, in either format."""
    law = formula.law
    return isinstance(law, KernelLaw) and formula.version > 1 and all(each.kernel is None for each in law.surfaces)


def _law(formula: Formula, name: str) -> str:
    """C for `static void NAME_law(argument, input)`."""
    law = formula.law
    if isinstance(law, RidgeLaw):
        return law.c_source(name, formula.precision)
    return (_local if is_local(formula) else _format1).c_source(law, name, formula.precision)


def context(formula: Formula, name: str) -> dict[str, Any]:
    """What `step.c.j2` needs. `hard` are the plant's limits on the inputs, and `limits` the law's."""
    precision, inputs = formula.precision, formula.signature.inputs
    hard = rounded(inputs.low, inputs.high, precision)

    def safe(moves: Array) -> dict[int, tuple[float, float]]:
        # The previous input and the sum are both rounded. Twice that much is left free, so no move exceeds its limit.
        slack = 4 * float(np.finfo(precision).eps) * np.abs([*hard, *moves]).max(axis=0)
        return {k: (min(moves[0, k] + slack[k], 0.0), max(moves[1, k] - slack[k], 0.0)) for k in formula.rated}

    constraints = formula.constraints
    return {
        "law": _law(formula, name),
        "constraints": constraints and constraints.c_source(name, precision, inputs),
        "box": rounded(formula.box.low, formula.box.high, precision, outwards=True),
        "hard": hard,
        "limits": np.clip(formula.limits, *hard),
        "moves": safe(formula.moves),
        "widest_moves": constraints and safe(np.outer([-1, 1], constraints.rate_limits)),
    }
