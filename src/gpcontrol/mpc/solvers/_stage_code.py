"""The values and derivatives of a program's stages, as machine code.

Differentiating one stage and calling it along the horizon keeps the code small, so that it is built and compiled in
about the same time for any horizon. The steps of a stage do not depend on each other, so the code computes several at
once, as the lanes of a vector.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr, native
from gpcontrol.mpc.solvers._integration import Integration

# Stands in for a value that is not finite. Fatrop never returns once a NaN reaches its linear algebra.
HUGE = 1e12
# Operations in one step's function. Past the first, only the quicker optimisations are worth their time. Past the
# second the compiler would need gigabytes, so the function is interpreted, which is some fifteen times slower.
_MOST_OPTIMISED, _MOST_COMPILED = 20_000, 200_000
LANES = 8
VECTOR_FLAGS = ["-O2", "-fno-trapping-math"]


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
    stages = [_differentiated(f, index, integrations[index]) for index, f in enumerate(values)]
    if max(stage.curvatures.n_instructions() for stage in stages) > _MOST_COMPILED and not any(integrations):
        return [_interpreted(stage) for stage in stages]
    parts, routines = [], dict[str, tuple[list[int], list[int], float]]()
    for index, (stage, integration) in enumerate(zip(stages, integrations, strict=True)):
        parts += [_c(function, f"{function.name()}_") for function in (stage.values, stage.curvatures)]
        if integration is not None:
            functions, loop = integration.code(index, stage.curvatures, stage.hessian_pattern)
            parts += [*(_c(function, function.name()) for function in functions), loop]
            jacobian, hessian = integration.patterns(stage.jacobian_pattern, stage.hessian_pattern)
            stages[index] = stage._replace(jacobian_pattern=jacobian, hessian_pattern=hessian)
        routines |= _routines(stages[index], _names(index, integration))
    counted = [name for index, each in enumerate(integrations) if each is not None for name in _names(index, each)]
    context = {"functions": parts, "routines": routines, "counted": counted, "lanes": LANES, "huge": HUGE}
    source = expr.with_elementary(native.render("gpcontrol.mpc.solvers", "stages.c.j2", **context))
    path = native.shared_library(source, flags=VECTOR_FLAGS)
    loaded = [[ca.external(name, str(path)) for name in _names(*each)] for each in enumerate(integrations)]
    return [
        stage._replace(values=values, curvatures=curvatures, exact=exact, library=path)
        for stage, (values, curvatures, exact) in zip(stages, loaded, strict=True)
    ]


def _c(function: ca.Function, name: str) -> str:
    return expr.c_in_pieces(expr.to_graph(function), name, lanes=LANES)


def _names(index: int, integration: Integration | None) -> list[str]:
    """Those of a stage's `values`, `curvatures` and `exact` in the library."""
    return [f"{name}{index}" for name in ("values", "curvatures", "curvatures" if integration is None else "exact")]


def _routines(stage: StageCode, names: list[str]) -> dict[str, tuple[list[int], list[int], float]]:
    """For each of the `names`, the sizes of its arguments and of its results, and what replaces one that is NaN."""
    width, data, rows = stage.values.nnz_in(0), stage.values.nnz_in(1), stage.values.nnz_out(1)
    results = [width, stage.hessian_pattern.shape[1], width, stage.jacobian_pattern.shape[1]]
    derivatives = dict.fromkeys(names[1:], ([width, data, 1, rows], results, 0.0))
    return {names[0]: ([width, data], [1, rows], HUGE)} | derivatives


def _interpreted(stage: StageCode) -> StageCode:
    values, curvatures = _finite(stage.values, HUGE), _finite(stage.curvatures, 0)
    return stage._replace(values=values, curvatures=curvatures, exact=curvatures)


def compiled(function: ca.Function, operations: int) -> ca.Function:
    """The same function in machine code, unless the largest of its parts has too many `operations`."""
    if operations > _MOST_COMPILED:
        return function
    generator = ca.CodeGenerator("simulation")
    generator.add(function)
    flags = ["-O2" if operations <= _MOST_OPTIMISED else "-O1", "-fno-inline"]  # Inlining only slows the compiler.
    return ca.external(function.name(), str(native.shared_library(generator.dump(), libm=True, flags=flags)))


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
    derivatives = [ca.densify(part) for part in derivatives]
    curvatures = ca.Function(f"{other}curvatures{index}", [w, p, weight, multipliers], derivatives, {"cse": True})
    return StageCode(
        ca.Function(f"{other}values{index}", [w, p], [ca.densify(cost), ca.densify(rows)], {"cse": True}),
        curvatures,
        curvatures,
        *(np.array(matrix.sparsity().get_triplet(), dtype=int) for matrix in (jacobian, hessian)),
    )


def _nonzeros(matrix: ca.SX) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *matrix.nonzeros())


def _finite(function: ca.Function, otherwise: float) -> ca.Function:
    arguments = function.sx_in()
    results = [ca.if_else(ca.fabs(r) < HUGE, r, otherwise) if r.numel() else r for r in function.call(arguments)]
    return ca.Function(function.name(), arguments, results)
