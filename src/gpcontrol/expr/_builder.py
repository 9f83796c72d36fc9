"""Writing a graph operation by operation. Unlike CasADi, this never reorders or simplifies, so rounding is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpcontrol.expr._c import Graph


@dataclass(frozen=True)
class Value:
    """A node of a graph that is being built. Arithmetic on it adds nodes."""

    builder: Builder
    index: int

    def __add__(self, other: Value | float) -> Value:
        return self.builder.apply("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.builder.apply("sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.builder.apply("mul", self, other)

    def clamped(self, low: Value | float, high: Value | float) -> Value:
        return self.builder.apply("fmin", self.builder.apply("fmax", self, low), high)


class Builder:
    """A graph with inputs of these `sizes`. `inputs` has a list of values for each."""

    def __init__(self, *sizes: int) -> None:
        self._sizes = list(sizes)
        self._nodes: dict[tuple[Any, ...], int] = {}
        self.inputs = [[self._node("input", which, i) for i in range(size)] for which, size in enumerate(sizes)]

    def _node(self, *node: Any) -> Value:
        return Value(self, self._nodes.setdefault(node, len(self._nodes)))

    def value(self, given: Value | float) -> Value:
        return given if isinstance(given, Value) else self._node("constant", repr(float(given)))

    def apply(self, operation: Any, *operands: Value | float) -> Value:
        return self._node(operation, *(self.value(operand).index for operand in operands))

    def give_or_take(self, value: Value, bound: float) -> Value:
        """`value` plus any number up to `bound` in size. Only a `Tape` can take such a graph."""
        return value + self._node("range", -float(bound), float(bound)) if bound else value

    def call(self, graph: Graph, *arguments: Sequence[Value]) -> list[Value]:
        """The first output of another graph."""
        values: list[Value] = []
        for operation, *operands in graph["nodes"]:
            if operation == "input":
                values.append(arguments[operands[0]][operands[1]])
            elif operation == "constant":
                values.append(self.value(float(operands[0])))
            else:
                values.append(self.apply(operation, *(values[i] for i in operands)))
        return [values[i] for i in graph["outputs"][0]]

    def graph(self, *outputs: Sequence[Value]) -> Graph:
        results = [[value.index for value in output] for output in outputs]
        return {"inputs": self._sizes, "nodes": [list(node) for node in self._nodes], "outputs": results}
