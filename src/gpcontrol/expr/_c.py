"""Graphs: their operations, and C that computes one for many cases at once, in simulation and in training.

Shipped code is written from routines instead. `routine_of` makes one from a graph.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.expr._elementary import BINARY, UNARY

Graph = dict[str, Any]
"""A function as numbers and text: the sizes of its `inputs`, its `nodes`, and the node behind each of its `outputs`.

A node is `["input", which, index]`, `["constant", text]`, or an operation and the earlier nodes that it acts on.
In simulation and training a node may also be a call, `[function, *operands]`, or one of its results, `[index, call]`.
"""

_TESTS = {
    "lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "ne": "{0} != {1}", "not": "{0} == {zero}",
    "and": "({0} != {zero}) && ({1} != {zero})", "or": "({0} != {zero}) || ({1} != {zero})",
}  # fmt: skip
OPERATIONS = {
    **{name: "math_" + name + "({0})" for name in UNARY.split()},
    **{name: "math_" + name + "({0}, {1})" for name in BINARY.split()},
    **{name: "(" + test + ") ? {one} : {zero}" for name, test in _TESTS.items()},
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}", "sq": "{0} * {0}",
    "twice": "{0} + {0}", "inv": "{one} / {0}", "constpow": "math_pow({0}, {1})",
    "if_else_zero": "({0} != {zero}) ? {1} : {zero}",
}  # fmt: skip
"""Every operation that a graph may hold, with its C."""

_DEAR = {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "exp", "log", "tanh", "erf", "pow", "constpow"}
# Optimising more nodes than this takes longer than any simulation saves.
_LONGEST_OPTIMISED = 10_000
_UNOPTIMISED = """#if defined(__clang__)
__attribute__((optnone, noinline))
#elif defined(__GNUC__)
__attribute__((optimize("O0")))
#endif
"""
# Left alone, Clang unrolls a short loop first and then fails to vectorise it. Nor can it tell, among many stores, that
# the lanes never meet.
_EACH_LANE = """#if defined(__clang__)
#pragma clang loop unroll(disable) vectorize(assume_safety)
#endif
    for (int lane = 0; lane < {lanes}; ++lane) {{
{body}    }}
"""


def is_call(node: Sequence[Any]) -> bool:
    return not isinstance(node[0], str | int)


def is_result(node: Sequence[Any]) -> bool:
    return isinstance(node[0], int)


def is_dear(node: Sequence[Any]) -> bool:
    """Whether to compute this value takes much longer than to store and to load it."""
    return is_result(node) or (not is_call(node) and node[0] in _DEAR)


def c_function(
    graph: Graph,
    name: str,
    *,
    precision: str = "float64",
    lanes: int = 1,
    shared: Collection[int] = (),
) -> str:
    """C for `static void NAME(const real *a0, ..., real *r0, ...)`. Pass the finished file to `with_elementary`.

    With several `lanes` it computes that many independent cases at once. Entry `i` of a lane then stands at
    `i * lanes + lane`, except in the arguments whose positions are in `shared`. Results must not overlap arguments.
    """
    real = native.C_TYPES[precision]
    words = {"zero": native.literal(0, precision), "one": native.literal(1, precision)}

    def place(index: int) -> str:
        return f"{index * lanes} + lane" if lanes > 1 else str(index)

    lines = []
    for k, (operation, *operands) in enumerate(graph["nodes"]):
        if operation == "input":
            which, index = map(int, operands)
            value = f"a{which}[{index if which in shared else place(index)}]"
        elif operation == "constant":
            value = constant(float(operands[0]), precision, lambda word: f"math_from_bits({word})")
        else:
            value = OPERATIONS[operation].format(*(f"v{int(i)}" for i in operands), **words)
        lines.append(f"const {real} v{k} = {value};")
    for i, output in enumerate(graph["outputs"]):
        lines += [f"r{i}[{place(j)}] = v{int(k)};" for j, k in enumerate(output)]

    pointer = "*restrict " if lanes > 1 else "*"
    arguments = [f"const {real} {pointer}a{i}" for i in range(len(graph["inputs"]))]
    arguments += [f"{real} {pointer}r{i}" for i in range(len(graph["outputs"]))]
    read = {node[1] for node in graph["nodes"] if node[0] == "input"}
    unused = [f"a{i}" for i in range(len(graph["inputs"])) if i not in read]
    unused += [f"r{i}" for i, output in enumerate(graph["outputs"]) if not output]
    body = "".join(f"{'    ' * (1 + (lanes > 1))}{line}\n" for line in lines)
    body = _EACH_LANE.format(lanes=lanes, body=body) if lanes > 1 else body
    body += "".join(f"    (void){argument};\n" for argument in unused)
    attributes = _UNOPTIMISED if len(graph["nodes"]) > _LONGEST_OPTIMISED else ""
    return f"{attributes}static void {name}({', '.join(arguments)})\n{{\n{body}}}\n"


def constant(value: float, precision: str, from_bits: Callable[[str], str]) -> str:
    """A real number in C. One that is not finite has no literal, and is made from its bits."""
    with np.errstate(over="ignore"):
        rounded = np.array(value, precision)
    if np.isfinite(rounded):
        return native.literal(value, precision)
    bits = 8 * rounded.itemsize
    return from_bits(f"{int(rounded.view(f'uint{bits}')):#x}u")


def constants_as_data(graph: Graph) -> tuple[Graph, Array]:
    """The graph with its constants as one more input, and their values.

    Functions that differ only in their numbers then have the same C, which is compiled once.
    """
    nodes, numbers = [], []
    for node in graph["nodes"]:
        if node[0] == "constant":
            numbers.append(float(node[1]))
            node = ["input", len(graph["inputs"]), len(numbers) - 1]
        nodes.append(node)
    return graph | {"inputs": [*graph["inputs"], len(numbers)], "nodes": nodes}, np.array(numbers)


def checked_graph(content: Any, inputs: Sequence[int], outputs: Sequence[int | None]) -> Graph:
    """A graph from a file, whose C reads and writes arrays of these sizes only. An output of size None may have any."""

    def index(value: Any, size: int) -> int:
        if type(value) is not int or not 0 <= value < size:
            raise ValueError(f"a function refers to {value!r}, which it does not have")
        return value

    nodes: list[list[Any]] = []
    for operation, *operands in content["nodes"]:
        if operation == "input":
            which, entry = operands
            nodes.append([operation, which, index(entry, inputs[index(which, len(inputs))])])
        elif operation == "constant":
            (text,) = operands
            nodes.append([operation, repr(float(text))])
        elif len(operands) == 1 + ("{1}" in OPERATIONS[operation]):
            nodes.append([operation, *(index(operand, len(nodes)) for operand in operands)])
        else:
            raise ValueError(f"{operation} has the wrong number of operands")
    results = [[index(node, len(nodes)) for node in output] for output in content["outputs"]]
    fitting = [size is None or size == len(result) for size, result in zip(outputs, results, strict=True)]
    if content["inputs"] != list(inputs) or not all(fitting):
        raise ValueError("a function has arguments or results of the wrong size")
    return {"inputs": list(inputs), "nodes": nodes, "outputs": results}
