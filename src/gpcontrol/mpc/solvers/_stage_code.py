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
from gpcontrol.mpc.solvers._integration import Integration

# Stands in for a value that is not finite. Fatrop never returns once a NaN reaches its linear algebra.
HUGE = 1e12
# Operations in one step's function. Past the first, only the quicker optimisations are worth their time. Past the
# second the compiler would need gigabytes, so the function is interpreted, which is some fifteen times slower.
_MOST_OPTIMISED, _MOST_COMPILED = 20_000, 200_000
# CasADi stores each result behind a test. An optimiser takes minutes over more of those, as in a large dense Hessian.
_MOST_STORED = 2000


class StageCode(NamedTuple):
    """Functions of a step's variables and the data. No result is NaN, and a matrix is given as its nonzeros.

    Attributes:
        values: To the cost and the constraints.
        curvatures: With the cost's weight and the multipliers, to the Lagrangian's gradient and Hessian, the cost's
            gradient and the constraints' Jacobian. These share most of their work, so one function gives them all.
        exact: The same, with none of the Hessian left out. The two differ only for a stage with an `Integration`.
        jacobian_pattern, hessian_pattern: The rows and columns (2, n) of the nonzeros.
        library: The file that holds the functions. Without one they are interpreted.
    """

    values: ca.Function
    curvatures: ca.Function
    exact: ca.Function
    jacobian_pattern: Any
    hessian_pattern: Any
    library: Path | None = None


def stage_code(values: Sequence[ca.Function], integrations: Sequence[Integration | None]) -> list[StageCode]:
    """The code for each stage's cost and constraints. All of it is compiled, or none."""
    stages, parts = [], []
    for index, (function, integration) in enumerate(zip(values, integrations, strict=True)):
        stages.append(stage := _differentiated(function, index, integration))
        if integration is None:
            parts.append(([stage.values, stage.curvatures], ""))
        else:
            parts.append(integration.code(index, stage.values, stage.curvatures, stage.hessian_pattern, huge=HUGE))
    operations = [max(function.n_instructions() for function in functions) for functions, _ in parts]
    if max(operations) > _MOST_COMPILED and not any(integrations):
        return stages
    worthwhile = [bool(loop) or functions[1].nnz_out() <= _MOST_STORED for functions, loop in parts]
    for optimised in set(worthwhile):
        chosen = [index for index, flag in enumerate(worthwhile) if flag == optimised]
        functions, loops = [f for i in chosen for f in parts[i][0]], "".join(parts[i][1] for i in chosen)
        path = _library(functions, _level(max(operations[i] for i in chosen)) if optimised else "-O0", loops)
        for index in chosen:
            stages[index] = _loaded(stages[index], index, integrations[index], path)
    return stages


def _loaded(stage: StageCode, index: int, integration: Integration | None, path: Path) -> StageCode:
    names = "values", "curvatures", "curvatures" if integration is None else "exact"
    values, curvatures, exact = (ca.external(f"{name}{index}", str(path)) for name in names)
    patterns = stage.jacobian_pattern, stage.hessian_pattern
    return StageCode(values, curvatures, exact, *(integration.patterns(*patterns) if integration else patterns), path)


def compiled(function: ca.Function, operations: int) -> ca.Function:
    """The same function in machine code, unless the largest of its parts has too many `operations`."""
    if operations > _MOST_COMPILED:
        return function
    return ca.external(function.name(), str(_library([function], _level(operations))))


def _differentiated(values: ca.Function, index: int, integration: Integration | None) -> StageCode:
    """With an `integration`, the functions are only the other parts of those that its loop completes."""
    left_out = 0 if integration is None else integration.states
    w, p = values.sx_in()
    cost, rows = values(w, p)
    rows, other = ca.vertcat(ca.SX.zeros(left_out), rows[left_out:, 0]), "other_" if left_out else ""
    weight, multipliers = ca.SX.sym("weight"), ca.SX.sym("multipliers", rows.numel())
    jacobian = ca.jacobian(rows, w)
    hessian, lagrangian = ca.hessian(weight * cost + ca.dot(multipliers, rows), w)
    derivatives = [lagrangian, _nonzeros(hessian), ca.gradient(cost, w), _nonzeros(jacobian)]
    derivatives = [_finite(part, 0) for part in derivatives]
    curvatures = ca.Function(f"{other}curvatures{index}", [w, p, weight, multipliers], derivatives, {"cse": True})
    return StageCode(
        ca.Function(f"{other}values{index}", [w, p], [_finite(cost, HUGE), _finite(rows, HUGE)], {"cse": True}),
        curvatures,
        curvatures,
        *(np.array(matrix.sparsity().get_triplet(), dtype=int) for matrix in (jacobian, hessian)),
    )


def _nonzeros(matrix: ca.SX) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *matrix.nonzeros())


def _finite(values: ca.SX, otherwise: float) -> ca.SX:
    values = ca.densify(values)
    return ca.if_else(ca.fabs(values) < HUGE, values, otherwise) if values.numel() else values


def _level(operations: int) -> str:
    return "-O2" if operations <= _MOST_OPTIMISED else "-O1"


def _library(functions: Sequence[ca.Function], level: str, loops: str = "") -> Path:
    generator = ca.CodeGenerator("stages")
    for function in functions:
        generator.add(function)
    # Inlining only slows the compiler, and at -O0 zig would add checks that need a library of their own.
    flags = [level, "-fno-inline", "-fno-sanitize=undefined"]
    return native.shared_library(generator.dump() + loops, libm=True, flags=flags)
