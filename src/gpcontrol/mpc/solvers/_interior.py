"""The quick solver: an interior-point method in generated C, for a `Program` whose stages are compiled.

A general solver spends most of a small problem's time on its own bookkeeping. This one does only what most starts
need, and says so when that is not enough. `templates/interior.c.j2` has the method.
"""

import functools
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.mpc.solvers._integration import LANES
from gpcontrol.mpc.solvers._program import Program
from gpcontrol.mpc.solvers._stage_code import HUGE

# A start that takes more is better left to a thorough solver.
_MOST_ITERATIONS = 100
# Bounds give way by this much, so that even equal ones have an interior.
_RELAXED = 1e-8


@functools.cache
def _solver(span: int) -> native.Library:
    """The solver for matrices whose lines have `span` numbers. Programs of about one width share it."""
    source = native.render("gpcontrol.mpc.solvers", "interior.c.j2", span=span, huge=HUGE)
    return native.load(source, native.render("gpcontrol.mpc.solvers", "interior.h"), libm=True)


class InteriorPoint:
    """Solves one program, for one thread. No result depends on an earlier call.

    With `exact`, it takes the stages' whole Hessian even where that is costly.
    """

    def __init__(self, program: Program, *, exact: bool = False) -> None:
        self._span = -(-(1 + max(stage.low.shape[1] for stage in program.stages)) // LANES) * LANES
        self._library = library = _solver(self._span)
        self._held: list[Any] = []
        steps, lines = _steps(program)
        n, m = len(program.bounds["lbx"]), len(program.bounds["lbg"])
        # A slack that is held to one value never moves, and needs no bounds.
        bounded = np.isfinite([program.low, program.high]) & ((program.low < program.high) | (np.arange(n + m) < n))
        at, upper = np.nonzero(bounded.T)
        side = 1.0 - 2 * upper
        stages = self._stages(program, exact)
        sizes = {
            "point trial move gradient imbalance pull stiffness": n + m,
            "residual multiplier aimed": m,
            "dual dual_move nearness": len(at),
            "data": int(np.prod(program.parameter_shape)),
            "blocks": lines * self._span,
            "entries": max(stage.entries for stage in stages),
        }
        arrays = {name: np.zeros(size) for names, size in sizes.items() for name in names.split()}
        arrays |= {"at": at.astype(np.int32), "side": side, "low": program.low, "high": program.high}
        arrays["limit"] = np.where(upper, program.high[at], program.low[at]) - side * _RELAXED
        fields = {name: self._pointer(array) for name, array in arrays.items()}
        fields |= {"stages": stages, "steps": library.ffi.cast("step *", self._pointer(steps))}
        counts = {"n": n, "m": m, "count": len(steps), "bounds": len(at), "stride": program.parameter_shape[1]}
        self._program, self._parameters = library.ffi.new("program *", fields | counts), program.parameters
        self._variables, self._data = arrays["point"][:n], arrays["data"]

    def __call__(self, guess: Array, data: Array, settings: tuple[float, ...]) -> Array | None:
        """The solution, whose constraints hold to 5e-8, or None if it did not converge."""
        self._variables[:] = guess
        self._parameters(data, settings, self._data)
        return self._variables.copy() if self._library.lib.solve(self._program, _MOST_ITERATIONS) else None

    def _pointer(self, array: Any) -> Any:
        self._held.append(pointer := self._library.pointer(array))
        return pointer

    def _stages(self, program: Program, exact: bool) -> Any:
        """The C's `stage` for each. A block begins with the Hessian, whose line and column 0 are not used."""
        ffi, stages = self._library.ffi, []
        for stage, code in zip(program.stages, program.code, strict=True):
            assert code.library is not None
            pair = [code.values.name(), (code.exact if exact else code.curvatures).name()]
            functions = native.addresses(code.library, pair)
            (i, j), (k, m) = code.jacobian_pattern, code.hessian_pattern
            places = np.append((1 + stage.low.shape[1] + i) * self._span + 1 + j, (1 + k) * self._span + 1 + m)
            routines = [ffi.cast("routine", functions[name]) for name in pair]
            stages.append([*routines, len(i), len(places), self._pointer(places.astype(np.int32))])
        self._held.append(table := ffi.new("stage[]", stages))
        return table


def _steps(program: Program) -> tuple[Any, int]:
    """A row for each step with the fields of the C's `step`, and the lines of all their blocks."""
    kinds = [[i, s.low.shape[1], s.states, s.gaps, s.gaps + s.row_low.shape[1]] for i, s in enumerate(program.stages)]
    table = np.repeat(kinds, [len(stage.low) for stage in program.stages], axis=0)
    table[0, 2] = 0  # Nothing comes before the first step, so all its variables are free.
    width, height = table[:, 1], table[:, 4]
    sizes = np.column_stack([width, height, 2 * (1 + width + height)])
    return np.hstack([table, np.cumsum(sizes, axis=0) - sizes]).astype(np.int32), int(sizes[:, 2].sum())
