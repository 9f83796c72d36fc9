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
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "sq", "twice", "inv"}
_COMPARISONS = {name: _TESTS[name] for name in ("lt", "le", "eq", "ne", "not")}
_COMPARISONS |= {"and": "({0} != {zero}) & ({1} != {zero})", "or": "({0} != {zero}) | ({1} != {zero})"}
# The same bits as `OPERATIONS`, from vectors of type V whose comparisons give masks of type M. Any other operation is a
# function with a loop over the lanes. One loop around a whole graph would take several times as long to compile.
_ON_VECTORS = {
    **{name: OPERATIONS[name] for name in _ARITHMETIC},
    **{name: "(V)((" + test + ") & (M){one})" for name, test in _COMPARISONS.items()},
    "if_else_zero": "(V)(({0} != {zero}) & (M){1})",
    "fabs": "(V)((M){0} & ~(M)(-{zero}))",
    "fmin": "(V)((M){1} ^ ((({0} < {1}) | ({1} != {1})) & ((M){0} ^ (M){1})))",
    "fmax": "(V)((M){1} ^ ((({0} > {1}) | ({1} != {1})) & ((M){0} ^ (M){1})))",
}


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
    real, vector = native.C_TYPES[precision], f"math_{precision}x{lanes}"
    words = {"zero": native.literal(0, precision), "one": native.literal(1, precision)}
    used, helpers, operations = {node[0] for node in graph["nodes"]} & OPERATIONS.keys(), {}, OPERATIONS
    if lanes > 1:
        helpers = {op: OPERATIONS[op].format("a[lane]", "b[lane]") for op in sorted(used - _ON_VECTORS.keys())}
        operations = _ON_VECTORS | {op: f"{vector}_{op}({{0}}, {{last}})" for op in helpers}

    def same(number: str) -> str:
        """In every lane."""
        return f"({number} - (V){{0}})" if lanes > 1 else number

    lines = [f"typedef {vector} V;", f"typedef {vector}_mask M;"] if lanes > 1 else [f"typedef {real} V;"]
    words = {word: same(number) for word, number in words.items()}
    for k, (operation, *operands) in enumerate(graph["nodes"]):
        if operation == "input":
            which, index = map(int, operands)
            value = same(f"a{which}[{index}]") if which in shared else f"((const V *)a{which})[{index}]"
        elif operation == "constant":
            value = same(constant(float(operands[0]), precision, lambda word: f"math_from_bits({word})"))
        else:
            names = [f"v{int(i)}" for i in operands]
            value = operations[operation].format(*names, last=names[-1], **words)
        lines.append(f"const V v{k} = {value};")
    for i, output in enumerate(graph["outputs"]):
        lines += [f"((V *)r{i})[{j}] = v{int(k)};" for j, k in enumerate(output)]

    pointer = "*restrict " if lanes > 1 else "*"
    arguments = [f"const {real} {pointer}a{i}" for i in range(len(graph["inputs"]))]
    arguments += [f"{real} {pointer}r{i}" for i in range(len(graph["outputs"]))]
    read = {node[1] for node in graph["nodes"] if node[0] == "input"}
    lines += [f"(void)a{i};" for i in range(len(graph["inputs"])) if i not in read]
    lines += [f"(void)r{i};" for i, output in enumerate(graph["outputs"]) if not output]
    head, body = f"static void {name}({', '.join(arguments)})", "".join(f"    {line}\n" for line in lines)
    definition = f"{_UNOPTIMISED if len(graph['nodes']) > _LONGEST_OPTIMISED else ''}{head}\n{{\n{body}}}\n"
    if lanes == 1:
        return definition
    # The declaration comes first, so that a caller may put an attribute before this text.
    needs = native.render("gpcontrol.expr", "lanes.c.j2", real=real, vector=vector, lanes=lanes, helpers=helpers)
    return f"{head};\n{needs}{definition}"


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
