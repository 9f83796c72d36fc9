"""Bounds on a graph over whole boxes of its inputs. They hold at every point of a box, however narrow a spike is.

A graph becomes a *tape*, a table that one C interpreter runs, so no function has to be compiled for itself.
`intervals.c.j2` has the rule for each operation. `forms.c.j2` adds affine forms, for C that chains several tapes.

By default a bound is on the exact value, in real numbers. With a `precision`, it is on what the C of `c_function`
computes in that precision, roundings and all.
"""

import functools
import math
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.expr._c import OPERATIONS, Graph
from gpcontrol.expr._elementary import with_elementary

MOST_SYMBOLS = 128
"""The most symbols that affine forms may share."""

TAPE_TYPES = """
typedef struct { int operation, a, b, c; } Node;
typedef struct {
    const Node *nodes; const double *ranges; const int *outputs; int count, inputs, results; double unit, tiny, largest;
} Tape;
"""
"""The C declarations that a library needs to be given a `Tape`."""

# Optimising the C takes half a second, once. Calls with fewer operations than this would never earn that back.
_SMALL_JOB = 50_000
_CODES = {name: code for code, name in enumerate(["input", "range", "if_else", *OPERATIONS])}


class Tape:
    """A graph, ready to be bounded. All its inputs are numbered in one row, and so are all its results.

    Besides the nodes of any graph, it takes `["range", low, high]`: a number of which no more is known.
    """

    def __init__(self, graph: Graph, *, precision: str | None = None) -> None:
        starts = np.cumsum([0, *graph["inputs"]])
        rows, ranges = [], []
        for node in graph["nodes"]:
            name, *operands = _tightest(node, graph["nodes"])
            if name == "input":
                operands = [starts[operands[0]] + operands[1]]
            elif name in ("constant", "range"):
                ranges.append([float(operands[0]), float(operands[-1])])
                name, operands = "range", [len(ranges) - 1]
            rows.append([_CODES[name], *operands, *operands[:1] * (3 - len(operands))])
        self.inputs, self.results, self._precision = int(starts[-1]), sum(map(len, graph["outputs"])), precision
        self._nodes = np.array(rows, np.int32).reshape(-1, 4)
        self._outputs = np.array([node for output in graph["outputs"] for node in output], np.int32)
        with np.errstate(over="ignore"):
            self._ranges = np.array(ranges, precision or float).astype(float)

    def __len__(self) -> int:
        return len(self._nodes)

    def fields(self, library: native.Library) -> dict[str, Any]:
        """What initialises the C struct. It points into this object, which the caller keeps alive."""
        fields: dict[str, Any] = {"count": len(self), "inputs": self.inputs, "results": self.results}
        if self._precision is not None:
            kind = np.finfo(self._precision)
            # A little inside the range of the precision, since an elementary function leaves it before its result does.
            fields |= {"unit": float(kind.eps) / 2, "tiny": 4 * float(kind.tiny), "largest": float(kind.max) / 16}
        pointers = {"ranges": library.pointer(self._ranges), "outputs": library.pointer(self._outputs)}
        return fields | pointers | {"nodes": library.ffi.cast("Node *", library.pointer(self._nodes))}

    def enclose(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Lower and upper bounds (n, n_results) over the finite boxes from `low` to `high` (n, n_inputs).

        Both are NaN where a result may be undefined or infinite somewhere in its box.
        """
        boxes = np.stack([low, high], axis=-1).astype(float, order="C")
        if boxes.shape[1:] != (self.inputs, 2) or not (np.isfinite(boxes).all() and np.all(low <= high)):
            raise ValueError(f"a tape takes finite boxes of {self.inputs} inputs, each from low to high")
        library = _library(optimised=len(boxes) * len(self) > _SMALL_JOB)
        results, work = np.empty((len(boxes), self.results, 2)), np.empty((len(self), 2))
        tape = library.ffi.new("Tape *", self.fields(library))
        library.lib.enclose(tape, len(boxes), *map(library.pointer, (boxes, results, work)))
        results[~np.isfinite(results).all(axis=2)] = np.nan
        return results[..., 0], results[..., 1]


def _tightest(node: list[Any], nodes: list[list[Any]]) -> list[Any]:
    """The same value as one operation, where intervals would take its operands for independent."""
    match node:
        case ["mul", a, b] if a == b:
            return ["sq", a]
        case ["add", a, b] if nodes[a][0] == nodes[b][0] == "if_else_zero":
            for (_, condition, value), (_, opposite, otherwise) in ((nodes[a], nodes[b]), (nodes[b], nodes[a])):
                if nodes[opposite] == ["not", condition]:
                    return ["if_else", condition, value, otherwise]
    return node


def with_forms(source: str) -> str:
    """`source`, preceded by the C for intervals and affine forms, and by the elementary functions."""
    return with_elementary(_rendered("forms.c.j2") + source)


def _rendered(template: str) -> str:
    constants = {"pi": native.literal(math.pi), "most_symbols": MOST_SYMBOLS}
    return native.render("gpcontrol.expr", template, declarations=TAPE_TYPES, operations=_CODES, **constants)


@functools.cache
def _library(*, optimised: bool) -> native.Library:
    source = with_elementary(_rendered("intervals.c.j2"), vectorised=False)
    declaration = "void enclose(const Tape *, int64_t, const double *, double *, double *);"
    return native.load(
        source, TAPE_TYPES + declaration, flags=["-O1" if optimised else "-O0", "-fno-sanitize=undefined"]
    )
