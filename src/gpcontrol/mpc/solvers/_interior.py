"""The quick solver: an interior-point method in generated C, for a `Program` whose stages are compiled.

A general solver spends most of a small problem's time on its own bookkeeping. This one does only what most starts
need, and says so when that is not enough. `templates/interior.c.j2` has the method.
"""

import functools
import itertools
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.mpc.solvers._program import Program
from gpcontrol.mpc.solvers._stage_code import HUGE, LANES, VECTOR_FLAGS

# A start that takes more is better left to a thorough solver.
_MOST_ITERATIONS = 100
# Bounds give way by this much, so that even equal ones have an interior.
_RELAXED = 1e-8


def _span(program: Program) -> int:
    """The numbers in a line of its matrices. Programs of about one width share a solver."""
    return _padded(1 + max(stage.low.shape[1] for stage in program.stages))


def _source(span: int) -> str:
    return native.render("gpcontrol.mpc.solvers", "interior.c.j2", span=span, lanes=LANES, huge=HUGE)


@functools.cache
def _solver(span: int) -> native.Library:
    header = native.render("gpcontrol.mpc.solvers", "interior.h")
    return native.load(_source(span), header, libm=True, flags=VECTOR_FLAGS)


def is_compiled(program: Program) -> bool:
    """Whether its stages are small enough for that. They are compiled beside the solver."""
    header = native.render("gpcontrol.mpc.solvers", "interior.h")
    with native.compiling(_source(_span(program)), header, libm=True, flags=VECTOR_FLAGS):
        return program.code[0].library is not None


class InteriorPoint:
    """Solves one program, for one thread. No result depends on an earlier call.

    With `exact`, it takes the stages' whole Hessian even where that is costly.
    """

    def __init__(self, program: Program, *, exact: bool = False) -> None:
        self._span = _span(program)
        self._library = library = _solver(self._span)
        self._held: list[Any] = []
        (steps, lines), batches = _steps(program), _batches(program)
        variables, rows, stride = len(program.bounds["lbx"]), len(program.bounds["lbg"]), program.parameter_shape[1]
        n, m, bounds = _padded(variables), _padded(rows), _bounds(program)
        entries = max(code.jacobian_pattern.shape[1] + code.hessian_pattern.shape[1] for code in program.code)
        sizes = {
            "point trial move gradient imbalance pull stiffness": n + m,
            "residual multiplier aimed": m,
            "dual dual_move distance nearness": 2 * (n + m),
            "data": int(np.prod(program.parameter_shape)),
            "blocks": lines * self._span,
            "parameters": LANES * len(batches) * stride,
            "work": LANES * (3 * self._span + rows + entries),
        }
        arrays = {name: native.aligned_zeros(size) for names, size in sizes.items() for name in names.split()}
        fields = {name: self._pointer(array) for name, array in (arrays | bounds).items()}
        fields |= {
            "stages": self._stages(program, exact),
            "steps": library.ffi.cast("step *", self._pointer(steps)),
            "batches": library.ffi.cast("batch *", self._pointer(batches)),
        }
        counts = {"n": n, "m": m, "count": len(steps), "batch_count": len(batches), "stride": stride}
        counts["bound_count"] = rows + int(np.count_nonzero(bounds["side"]))
        self._program, self._parameters = library.ffi.new("program *", fields | counts), program.parameters
        self._variables, self._data = arrays["point"][:variables], arrays["data"]

    def __call__(self, guess: Array, data: Array, settings: tuple[float, ...]) -> Array | None:
        """The solution, whose constraints hold to 5e-8, or None if it did not converge."""
        self._variables[:] = guess
        self._parameters(data, settings, self._data)
        self.iterations = self._library.lib.solve(self._program, _MOST_ITERATIONS)
        return self._variables.copy() if self.iterations else None

    def _pointer(self, array: Any) -> Any:
        self._held.append(pointer := self._library.pointer(array))
        return pointer

    def _stages(self, program: Program, exact: bool) -> Any:
        """The C's `stage` for each. A block begins with the Hessian, whose line and column 0 are not used."""
        ffi, stages = self._library.ffi, []
        for stage, code in zip(program.stages, program.code, strict=True):
            assert code.library is not None
            pair = [f"{f.name()}_of_lanes" for f in (code.values, code.exact if exact else code.curvatures)]
            functions = native.addresses(code.library, pair)
            (i, j), (k, m) = code.jacobian_pattern, code.hessian_pattern
            places = np.append((1 + stage.low.shape[1] + i) * self._span + 1 + j, (1 + k) * self._span + 1 + m)
            kept = np.flatnonzero(np.append(np.ones(len(i)), k >= m))
            pairs = np.column_stack([kept, places[kept]]).astype(np.int32)
            routines = [ffi.cast("routine", functions[name]) for name in pair]
            stages.append([*routines, len(i), len(kept), self._pointer(pairs)])
        self._held.append(table := ffi.new("stage[]", stages))
        return table


def _padded(size: int) -> int:
    return -(-size // LANES) * LANES


def _bounds(program: Program) -> dict[str, Array]:
    """The C's `low`, `high`, `side` and `limit`. The padding is held at zero."""
    n, m = len(program.bounds["lbx"]), len(program.bounds["lbg"])
    real = np.append(np.arange(_padded(n)) < n, np.arange(_padded(m)) < m)
    limits = np.zeros((2, len(real)))
    limits[:, real] = program.low, program.high
    # A slack that is held to one value never moves, and needs no bounds.
    bounded = np.isfinite(limits) & ((limits[0] < limits[1]) | (np.arange(len(real)) < n))
    side = bounded * np.array([[1.0], [-1.0]])
    return {"low": limits[0], "high": limits[1], "side": side, "limit": np.where(bounded, limits, 0) - side * _RELAXED}


def _batches(program: Program) -> Any:
    """A row with the fields of the C's `batch` for each."""
    ends = np.cumsum([0, *(len(stage.low) for stage in program.stages)]).tolist()
    rows = [[k, min(LANES, end - k)] for first, end in itertools.pairwise(ends) for k in range(first, end, LANES)]
    return np.array(rows, np.int32)


def _steps(program: Program) -> tuple[Any, int]:
    """A row for each step with the fields of the C's `step`, and the lines of all their blocks."""
    kinds = [[i, s.low.shape[1], s.states, s.gaps, s.gaps + s.row_low.shape[1]] for i, s in enumerate(program.stages)]
    table = np.repeat(kinds, [len(stage.low) for stage in program.stages], axis=0)
    table[0, 2] = 0  # Nothing comes before the first step, so all its variables are free.
    width, height = table[:, 1], table[:, 4]
    sizes = np.column_stack([width, height, 2 * (1 + width + height)])
    # A product reads a few lines past its matrices, and drops what it makes of them.
    return np.hstack([table, np.cumsum(sizes, axis=0) - sizes]).astype(np.int32), int(sizes[:, 2].sum()) + LANES
