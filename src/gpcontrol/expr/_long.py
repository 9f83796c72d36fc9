"""C for a long graph, in pieces.

The time to optimise a function grows much faster than its length, and a simulation cannot afford to leave one
unoptimised. So a long graph is cut into functions that hand on the values which later ones need.
"""

from typing import Any

from gpcontrol import native
from gpcontrol.expr._c import Graph, c_function

# The nodes in a piece. Shorter pieces compile faster, and pass more values through memory.
_PIECE = 2500


def c_in_pieces(graph: Graph, name: str, *, precision: str = "float64", lanes: int) -> str:
    """As `c_function`."""

    def written(piece: Graph, label: str) -> str:
        return "__attribute__((noinline)) " + c_function(piece, label, precision=precision, lanes=lanes)

    nodes, real = graph["nodes"], native.C_TYPES[precision]
    if len(nodes) <= _PIECE:
        return c_function(graph, name, precision=precision, lanes=lanes)
    last = (len(nodes) - 1) // _PIECE
    reads = [(k, i // _PIECE) for i, node in enumerate(nodes) if not _is_leaf(node) for k in node[1:]]
    reads += [(k, last) for output in graph["outputs"] for k in output]
    handed: list[dict[int, int]] = [{} for _ in range(last)]
    for k, reader in reads:
        if k // _PIECE < reader and not _is_leaf(nodes[k]):
            handed[k // _PIECE].setdefault(k, len(handed[k // _PIECE]))

    arguments, results = ([f"{c}{i}" for i in range(len(graph[key]))] for c, key in (("a", "inputs"), ("r", "outputs")))
    pieces, body = [], []
    for number in range(last + 1):
        outputs = graph["outputs"] if number == last else [list(handed[number])]
        pieces.append(written(_piece(graph, handed[:number], outputs), f"{name}{number}"))
        if number < last:
            body.append(f"{real} h{number}[{lanes * (len(handed[number]) + 1)}];")
        passed = [*arguments, *(f"h{i}" for i in range(number)), *(results if number == last else [f"h{number}"])]
        body.append(f"{name}{number}({', '.join(passed)});")
    parameters = [f"const {real} *{a}" for a in arguments] + [f"{real} *{r}" for r in results]
    return "\n".join([*pieces, f"static void {name}({', '.join(parameters)})", "{", *body, "}\n"])


def _is_leaf(node: list[Any]) -> bool:
    return node[0] in ("input", "constant")


def _piece(graph: Graph, handed: list[dict[int, int]], outputs: list[list[int]]) -> Graph:
    """The piece after those that have `handed` on values, each of which is one more input: from node to its place."""
    nodes: list[list[Any]] = []
    places: dict[int, int] = {}
    first = len(handed) * _PIECE

    def place(k: int) -> int:
        if k not in places:
            node = graph["nodes"][k]
            if k < first and not _is_leaf(node):
                node = ["input", len(graph["inputs"]) + k // _PIECE, handed[k // _PIECE][k]]
            elif not _is_leaf(node):
                node = [node[0], *map(place, node[1:])]
            places[k] = len(nodes)
            nodes.append(node)
        return places[k]

    for k in range(first, min(first + _PIECE, len(graph["nodes"]))):
        place(k)
    results = [[place(k) for k in output] for output in outputs]
    return {"inputs": [*graph["inputs"], *map(len, handed)], "nodes": nodes, "outputs": results}
