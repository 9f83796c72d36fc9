"""A traced graph as a routine.

A long graph is cut into pieces that are never inlined. Values that outlive their piece lie in one array, whose slots
are used again once their last reader has run. So the stack holds that array and one piece, however long the graph is,
and no compiler can undo that by reordering. Compiling also takes time in proportion to the length.
"""

import heapq
from collections.abc import Callable, Sequence

from gpcontrol.expr._c import Graph
from gpcontrol.expr._parts import needed
from gpcontrol.expr._routine import Routine
from gpcontrol.expr._terms import Term, View, apply, term, where

# The operations in one piece. Longer pieces pass fewer values through memory, and need more stack.
_PIECE = 160

_TERMS: dict[str, Callable[..., Term]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "sq": lambda a: a * a,
    "twice": lambda a: a + a,
    "inv": lambda a: 1.0 / a,
    "constpow": lambda a, b: apply("pow", a, b),
    "if_else_zero": lambda a, b: where(a != 0.0, b, 0.0),
    "lt": lambda a, b: where(a < b, 1.0, 0.0),
    "le": lambda a, b: where(a <= b, 1.0, 0.0),
    "eq": lambda a, b: where(a == b, 1.0, 0.0),
    "ne": lambda a, b: where(a != b, 1.0, 0.0),
    "not": lambda a: where(a == 0.0, 1.0, 0.0),
    "and": lambda a, b: where((a != 0.0) & (b != 0.0), 1.0, 0.0),
    "or": lambda a, b: where((a != 0.0) | (b != 0.0), 1.0, 0.0),
}


def routine_of(graph: Graph, name: str, about: str = "", *, inline: bool = False) -> Routine:
    """A routine that takes the graph's inputs and then its outputs, and gives the bits of `c_function`.

    It reads every input before it writes any output, so a caller may pass one array as both.
    """
    routine, nodes = Routine(name, about, inline=inline), graph["nodes"]
    inputs = _inputs(routine, graph)
    outputs = [routine.output(f"r{i}", len(output)) for i, output in enumerate(graph["outputs"])]
    results = [k for output in graph["outputs"] for k in output]
    steps = [k for k in needed(graph, results) if nodes[k][0] not in ("input", "constant")]
    known: dict[int, Term] = {}
    if len(steps) <= _PIECE:
        _compute(routine, graph, inputs, steps, known)
    else:
        pieces = [steps[first : first + _PIECE] for first in range(0, len(steps), _PIECE)]
        slots = _slots(graph, pieces, results)
        work = routine.local("work", max(slots.values()) + 1)
        for number, piece in enumerate(pieces):
            routine.call(_piece(graph, f"{name}_part{number}", piece, slots, len(work)), *inputs, work)
        known = {k: work[slots[k]] for k in results if k in slots}
    for k in dict.fromkeys(results):
        if nodes[k][0] == "input":
            known[k] = routine.let(f"v{k}", _value(graph, inputs, k, known))
    for view, output in zip(outputs, graph["outputs"], strict=True):
        view[:] = [_value(graph, inputs, k, known) for k in output]
    return routine


def _inputs(routine: Routine, graph: Graph) -> list[View]:
    return [routine.input(f"a{i}", size) for i, size in enumerate(graph["inputs"])]


def _value(graph: Graph, inputs: Sequence[View], k: int, known: dict[int, Term]) -> Term:
    if k in known:
        return known[k]
    operation, *operands = graph["nodes"][k]
    return term(float(operands[0])) if operation == "constant" else inputs[int(operands[0])][int(operands[1])]


def _compute(
    routine: Routine, graph: Graph, inputs: Sequence[View], steps: Sequence[int], known: dict[int, Term]
) -> None:
    for k in steps:
        operation, *operands = graph["nodes"][k]
        values = [_value(graph, inputs, i, known) for i in operands]
        known[k] = routine.let(
            f"v{k}", _TERMS[operation](*values) if operation in _TERMS else apply(operation, *values)
        )


def _piece(graph: Graph, name: str, steps: Sequence[int], slots: dict[int, int], size: int) -> Routine:
    routine = Routine(name)
    inputs, work = _inputs(routine, graph), routine.inout("work", size)
    known = {i: work[slots[i]] for k in steps for i in graph["nodes"][k][1:] if i < steps[0] and i in slots}
    for k in steps:
        _compute(routine, graph, inputs, [k], known)
        if k in slots:
            work[slots[k]] = known[k]
    return routine


def _slots(graph: Graph, pieces: Sequence[Sequence[int]], results: Sequence[int]) -> dict[int, int]:
    """The place in the array of each value that outlives its piece."""
    last_reader = {i: k for piece in pieces for k in piece for i in graph["nodes"][k][1:]}
    last_reader |= dict.fromkeys(results, len(graph["nodes"]))
    slots: dict[int, int] = {}
    free: list[int] = []
    size = 0
    for piece in pieces:
        for k in piece:
            for i in set(graph["nodes"][k][1:]):
                if i in slots and last_reader[i] == k:
                    heapq.heappush(free, slots[i])
            if last_reader[k] > piece[-1]:
                slots[k] = heapq.heappop(free) if free else size
                size = max(size, slots[k] + 1)
    return slots
