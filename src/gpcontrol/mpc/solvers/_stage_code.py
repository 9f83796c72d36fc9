"""The values and derivatives of a program's stages, as machine code.

Differentiating one stage and calling it along the horizon keeps the code small, so that it is built and compiled in
about the same time for any horizon.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import native

# Stands in for a value that is not finite. Fatrop never returns once a NaN reaches its linear algebra.
HUGE = 1e12
# Operations in one step's function. Past the first, only the quicker optimisations are worth their time. Past the
# second the compiler would need gigabytes, so the function is interpreted, which is some fifteen times slower.
_MOST_OPTIMISED, _MOST_COMPILED = 20_000, 200_000


class StageCode(NamedTuple):
    """Functions of a step's variables and the data. No result is NaN, and a matrix is given as its nonzeros.

    Attributes:
        values: To the cost and the constraints.
        curvatures: With the cost's weight and the multipliers, to the Lagrangian's gradient and Hessian, the cost's
            gradient and the constraints' Jacobian. These share most of their work, so one function gives them all.
        jacobian_pattern, hessian_pattern: The rows and columns (2, n) of the nonzeros.
    """

    values: ca.Function
    curvatures: ca.Function
    jacobian_pattern: Any
    hessian_pattern: Any


def stage_code(values: Sequence[ca.Function]) -> tuple[list[StageCode], Path | None]:
    """The code for each stage's cost and constraints, and the library that holds it. Without one it is interpreted."""
    stages = [_differentiated(function, index) for index, function in enumerate(values)]
    operations = max(stage.curvatures.n_instructions() for stage in stages)
    path = _library([function for stage in stages for function in (stage.values, stage.curvatures)], operations)
    return [s._replace(values=_loaded(s.values, path), curvatures=_loaded(s.curvatures, path)) for s in stages], path


def compiled(function: ca.Function, operations: int) -> ca.Function:
    """The same function in machine code, unless the largest of its parts has too many `operations`."""
    return _loaded(function, _library([function], operations))


def _differentiated(values: ca.Function, index: int) -> StageCode:
    w, p = values.sx_in()
    cost, rows = values(w, p)
    weight, multipliers = ca.SX.sym("weight"), ca.SX.sym("multipliers", rows.numel())
    jacobian = ca.jacobian(rows, w)
    hessian, lagrangian = ca.hessian(weight * cost + ca.dot(multipliers, rows), w)
    derivatives = [lagrangian, _nonzeros(hessian), ca.gradient(cost, w), _nonzeros(jacobian)]
    derivatives = [_finite(part, 0) for part in derivatives]
    return StageCode(
        ca.Function(f"values{index}", [w, p], [_finite(cost, HUGE), _finite(rows, HUGE)], {"cse": True}),
        ca.Function(f"curvatures{index}", [w, p, weight, multipliers], derivatives, {"cse": True}),
        *(np.array(matrix.sparsity().get_triplet(), dtype=int) for matrix in (jacobian, hessian)),
    )


def _nonzeros(matrix: ca.SX) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *matrix.nonzeros())


def _finite(values: ca.SX, otherwise: float) -> ca.SX:
    values = ca.densify(values)
    return ca.if_else(ca.fabs(values) < HUGE, values, otherwise) if values.numel() else values


def _library(functions: Sequence[ca.Function], operations: int) -> Path | None:
    if operations > _MOST_COMPILED:
        return None
    generator = ca.CodeGenerator("stages")
    for function in functions:
        generator.add(function)
    flags = ["-O2" if operations <= _MOST_OPTIMISED else "-O1", "-fno-inline"]  # Inlining only slows the compiler.
    return native.shared_library(generator.dump(), libm=True, flags=flags)


def _loaded(function: ca.Function, path: Path | None) -> ca.Function:
    return function if path is None else ca.external(function.name(), str(path))
