"""CasADi SX functions as plain lists of operations: to save, to compare, and to write as C."""

import functools
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr._c import OPERATIONS, Graph, is_call, is_result

_CODES = {name: getattr(ca, f"OP_{name.upper()}") for name in OPERATIONS}
_NAMES = {code: name for name, code in _CODES.items()}
# The rows evaluated at once. A map holds an index for each number that it takes or gives, and maps are kept.
_ROWS = 1024


def evaluate(function: ca.Function, *arguments: Array) -> list[Array]:
    """Call a function on each row of `arguments` (n, size). Results have shape (n, size); a matrix comes by columns."""
    count = len(arguments[0])
    results = [np.empty((count, function.nnz_out(i))) for i in range(function.n_out())]
    inputs = [np.require(values, np.float64, ["C", "W"]) for values in arguments]
    if [values.shape for values in inputs] != [(count, function.nnz_in(i)) for i in range(function.n_in())]:
        raise ValueError(f"{function} cannot take the shapes {[values.shape for values in inputs]}")
    for first in range(0, count, _ROWS):
        buffer, run = _mapped(function, min(count - first, _ROWS)).buffer()
        for bind, tables in ((buffer.set_arg, inputs), (buffer.set_res, results)):
            for i, values in enumerate(tables):
                if values.size:
                    bind(i, memoryview(values[first : first + _ROWS]))
        run()
    return results


@functools.lru_cache(maxsize=32)
def _mapped(function: ca.Function, count: int) -> ca.Function:
    """Mapping a small function costs more than calling it on many rows, and loops ask for the same map again."""
    return function.map(count)


def to_graph(function: ca.Function, *, calls: bool = False) -> Graph:
    """The operations of a function with dense results, as numbers and text. A node's operands are earlier nodes.

    With `calls` it may call callees, and is then only for `c_in_pieces`.
    """
    instructions = function.instructions_sx() if calls else None
    nodes: list[list[Any]] = []
    held: dict[int, int] = {}
    outputs = [[0] * function.nnz_out(i) for i in range(function.n_out())]
    for k in range(function.n_instructions()):
        code, operands, target = (
            function.instruction_id(k),
            function.instruction_input(k),
            function.instruction_output(k),
        )
        if code == ca.OP_OUTPUT:
            outputs[target[0]][target[1]] = held[operands[0]]
            continue
        if code == ca.OP_CALL and instructions is not None:
            nodes.append([instructions[k].which_function(), *(held[operand] for operand in operands)])
            call = len(nodes) - 1
            for index, place in enumerate(target):
                if place >= 0:  # Otherwise nothing reads this result.
                    held[place] = len(nodes)
                    nodes.append([index, call])
            continue
        if code == ca.OP_INPUT:
            nodes.append(["input", *operands])
        elif code == ca.OP_CONST:
            nodes.append(["constant", repr(function.instruction_constant(k))])
        elif code in _NAMES:
            nodes.append([_NAMES[code], *(held[operand] for operand in operands)])
        else:
            raise Error(
                "It calls an integrator, interpolant or other CasADi function that is not made of elementary "
                "operations. Use Plant.from_ode for an ODE, and np.interp for a table."
            )
        held[target[0]] = len(nodes) - 1
    return {"inputs": [function.nnz_in(i) for i in range(function.n_in())], "nodes": nodes, "outputs": outputs}


def from_graph(graph: Graph, rewrite: Callable[..., ca.SX | None] = lambda *_: None) -> ca.Function:
    """The inverse of `to_graph`. Only elementary operations can come out of a graph that was read from a file.

    `rewrite(index, columns, name, *operands)` may return an expression to stand in for the operation at a node.
    """
    columns = [ca.SX.sym(f"a{i}", size) for i, size in enumerate(graph["inputs"])]
    values: list[ca.SX] = []
    for node in graph["nodes"]:
        name, *operands = node
        if is_call(node):
            values.append(name(ca.vertcat(*(values[i] for i in operands))))
        elif is_result(node):
            values.append(values[operands[0]][name])
        elif name == "input":
            values.append(columns[operands[0]][operands[1]])
        elif name == "constant":
            values.append(ca.SX(float(operands[0])))
        else:
            build = ca.SX.binary if "{1}" in OPERATIONS[name] else ca.SX.unary
            operands = [values[i] for i in operands]
            other = rewrite(len(values), columns, name, *operands)
            values.append(build(_CODES[name], *operands) if other is None else other)
    results = [ca.densify(ca.vertcat(ca.SX(0, 1), *(values[i] for i in output))) for output in graph["outputs"]]
    return ca.Function("restored", columns, results)
