"""A function in machine code, for calls on so many rows that CasADi's interpreter would take longer than a compiler."""

from collections.abc import Callable, Sequence

import casadi as ca
import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.expr._calls import Callee
from gpcontrol.expr._elementary import with_elementary
from gpcontrol.expr._graph import to_graph
from gpcontrol.expr._long import c_in_pieces

_LANES = 8


def compiled(function: ca.Function, callees: Sequence[Callee]) -> Callable[[Array], Array]:
    """As `evaluate` but for rounding, for a function from one dense column to another, which may call the `callees`."""
    taken, given = function.nnz_in(0), function.nnz_out(0)
    head = "void on_rows(long blocks, const double *a, double *r)"
    parts = [callee.source(lanes=_LANES) for callee in callees]
    parts.append(c_in_pieces(to_graph(function, calls=True), "on_lanes", lanes=_LANES))
    parts.append(f"{head} {{ for (; blocks--; a += {taken * _LANES}, r += {given * _LANES}) on_lanes(a, r); }}")
    library = native.load(with_elementary("\n".join(parts)), f"{head};", flags=["-fno-trapping-math"])

    def on_rows(rows: Array) -> Array:
        blocks = -(-len(rows) // _LANES)
        arguments, results = (native.aligned_zeros(blocks * size * _LANES) for size in (taken, given))
        arguments[:] = np.resize(rows, (blocks, _LANES, taken)).swapaxes(1, 2).ravel()
        library.lib.on_rows(blocks, library.pointer(arguments), library.pointer(results))
        return results.reshape(blocks, given, _LANES).swapaxes(1, 2).reshape(-1, given)[: len(rows)]

    return on_rows
