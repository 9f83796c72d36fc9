"""C for a long graph, or for one with calls, in pieces.

The time to optimise a function grows much faster than its length, and a simulation cannot afford to leave one
unoptimised. So a long graph is cut into functions that hand on the values which later ones need. A graph is also cut
at each call, since a callee takes all the lanes at once.
"""

from collections.abc import Iterator
from typing import Any

from gpcontrol import native
from gpcontrol.expr._c import Graph, c_function, is_call, is_result
from gpcontrol.expr._parts import operands_of

# The operations in a piece. Shorter pieces compile faster, and pass more values through memory.
_PIECE = 2500


def c_in_pieces(graph: Graph, name: str, *, precision: str = "float64", lanes: int) -> str:
    """As `c_function`. The C of whatever the graph calls must come before it."""
    nodes, real, pieces = graph["nodes"], native.C_TYPES[precision], list(_pieces(graph))
    if len(pieces) == 1:
        return c_function(graph, name, precision=precision, lanes=lanes)
    last_reader = {k: i for i, node in enumerate(nodes) for k in operands_of(node)}
    last_reader |= {k: len(nodes) for output in graph["outputs"] for k in output}

    arrays = [f"a{i}" for i in range(len(graph["inputs"]))]
    results = [f"r{i}" for i in range(len(graph["outputs"]))]
    parameters = [f"const {real} *{a}" for a in arrays] + [f"{real} *{r}" for r in results]
    # Where each value that is handed on stands: in which of the arrays, and at which entry.
    places = {k: (node[1], node[2]) for k, node in enumerate(nodes) if node[0] == "input"}
    functions, body = [], []

    def declared(label: str, size: int) -> str:
        body.append(f"_Alignas(64) {real} {label}[{lanes * (size + 1)}];")
        return label

    for number, (members, end) in enumerate(pieces):
        handed = [k for k in members if last_reader.get(k, 0) >= end + _calls(graph, end)]
        outputs, written = graph["outputs"], results
        if end < len(nodes):
            outputs, written = [handed], [declared(f"h{number}", len(handed))]
        if _calls(graph, end):
            outputs, written = [*outputs, nodes[end][1:]], [*written, declared(f"c{number}", len(nodes[end]))]
        piece, read = _piece(graph, members, places, outputs)
        functions.append(
            "__attribute__((noinline)) " + c_function(piece, f"{name}{number}", precision=precision, lanes=lanes)
        )
        body.append(f"{name}{number}({', '.join([*(arrays[i] for i in read), *written])});")
        places |= {k: (len(arrays), i) for i, k in enumerate(handed)}
        arrays.append(f"h{number}")
        if _calls(graph, end):
            callee = nodes[end][0]
            body.append(f"{callee.name()}(c{number}, {declared(f'f{number}', callee.nnz_out(0))});")
            places |= {k: (len(arrays), node[0]) for k, node in enumerate(nodes) if is_result(node) and node[1] == end}
            arrays.append(f"f{number}")
    return "\n".join([*functions, f"static void {name}({', '.join(parameters)})", "{", *body, "}\n"])


def _calls(graph: Graph, k: int) -> bool:
    return k < len(graph["nodes"]) and is_call(graph["nodes"][k])


def _pieces(graph: Graph) -> Iterator[tuple[list[int], int]]:
    """The operations of each piece, and the node before which it ends."""
    members: list[int] = []
    for k, node in enumerate(graph["nodes"]):
        if is_call(node) or len(members) == _PIECE:
            yield members, k
            members = []
        if operands_of(node) and not is_call(node) and not is_result(node):
            members.append(k)
    yield members, len(graph["nodes"])


def _piece(
    graph: Graph, members: list[int], places: dict[int, tuple[int, int]], outputs: list[list[int]]
) -> tuple[Graph, list[int]]:
    """The graph of these operations, and the arrays that are its inputs."""
    nodes: list[list[Any]] = []
    own: dict[int, int] = {}
    read: dict[int, int] = {}

    def place(k: int) -> int:
        if k not in own:
            node = graph["nodes"][k]
            if k in places:
                node = ["input", read.setdefault(places[k][0], len(read)), places[k][1]]
            elif operands := operands_of(node):
                node = [node[0], *map(place, operands)]
            own[k] = len(nodes)
            nodes.append(node)
        return own[k]

    for k in members:
        place(k)
    results = [[place(k) for k in output] for output in outputs]
    return {"inputs": [0] * len(read), "nodes": nodes, "outputs": results}, list(read)
