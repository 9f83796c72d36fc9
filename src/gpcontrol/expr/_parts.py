"""The part of a graph that some of its nodes depend on."""

from collections.abc import Collection, Sequence
from typing import Any

from gpcontrol.expr._c import Graph


def operands_of(node: Sequence[Any]) -> Sequence[int]:
    """The earlier nodes that a node reads."""
    return () if node[0] in ("input", "constant", "range") else node[1:]


def needed(graph: Graph, results: Sequence[int], given: Collection[int] = ()) -> list[int]:
    """These nodes and all that they depend on, in order. What only the `given` nodes need is left out."""
    wanted = set(results)
    for k in range(max(results, default=-1), -1, -1):
        if k in wanted and k not in given:
            wanted.update(operands_of(graph["nodes"][k]))
    return sorted(wanted)


def part_of(graph: Graph, inputs: Sequence[Sequence[int]], outputs: Sequence[Sequence[int]]) -> Graph:
    """The graph that computes the nodes in `outputs` from those in `inputs`. A constant stays one."""
    given = {k: ["input", which, i] for which, row in enumerate(inputs) for i, k in enumerate(row)}
    nodes: list[list[Any]] = []
    places: dict[int, int] = {}
    for k in needed(graph, [k for output in outputs for k in output], given):
        node = graph["nodes"][k]
        if k in given and node[0] != "constant":
            node = given[k]
        elif node[0] == "input":
            raise ValueError("an output depends on more than these inputs")
        elif operands := operands_of(node):
            node = [node[0], *(places[i] for i in operands)]
        places[k] = len(nodes)
        nodes.append(node)
    results = [[places[k] for k in output] for output in outputs]
    return {"inputs": [len(row) for row in inputs], "nodes": nodes, "outputs": results}
