"""From one step of the training loop to the functions that the engine runs forwards and backwards."""

from __future__ import annotations

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array


@dataclass(frozen=True)
class Step:
    """One step as expressions of the `symbols`: state, outputs, constants, schedule, noise and nodes.

    Attributes:
        u, wanted, allowed: The input is a symbol of its own until the slopes are taken, since the leak needs the slope
            in it. Then it becomes `allowed`, which is what the firmware makes of the `wanted` one.
        held: More such symbols, through which no slope is to pass, and their values.
        sloped: Slopes pass through so many leading entries of the state.
        nodes: The better nodes of an implicit step, if it is one.
        excess, margins: How far each limit is broken in units of its margin, and that margin.
        arrivals: The values of the goal before the step and after it.
    """

    symbols: list[ca.SX]
    u: ca.SX
    wanted: ca.SX
    allowed: ca.SX
    held: tuple[ca.SX, ca.SX]
    sloped: int
    next_state: ca.SX
    nodes: ca.SX
    cost: ca.SX
    terminal: ca.SX
    excess: ca.SX
    margins: Array
    arrivals: tuple[ca.SX, ca.SX]

    def hoisted(self, drawn: ca.SX) -> tuple[Step, ca.SX]:
        """This step with constants for all that follows from `drawn` alone, such as a steady state, and their values.

        They are then computed once for a run, and not at each of its steps.
        """
        plain = {name: value for name, value in vars(self).items() if isinstance(value, ca.SX) and name != "u"}
        parts = [*plain.values(), self.held[1], *self.arrivals]
        whole = ca.cse(ca.densify(ca.vertcat(*parts)))
        whole, symbols, values = ca.extract_parametric(whole, drawn, {"extract_trivial": True})
        *fields, held, before, after = ca.vertsplit(whole, np.cumsum([0, *(part.numel() for part in parts)]).tolist())
        state, outputs, _, *others = self.symbols
        step = replace(
            self,
            symbols=[state, outputs, ca.vertcat(ca.SX(0, 1), *symbols), *others],
            held=(self.held[0], held),
            arrivals=(before, after),
            **dict(zip(plain, fields, strict=True)),
        )
        # Where a call takes a constant that was already named, CasADi gives that name as the value.
        named, constants = (ca.vertcat(ca.SX(0, 1), *each) for each in (symbols, values))
        return step, ca.substitute(constants, named, constants)

    def graphs(self, input_radius: Array, leak: float) -> dict[str, expr.Graph]:
        """With `step` for the symbols, and `weights` for those of the cost, of the margins and of the goal:

        - `refine(step)`, the better nodes, if there are any;
        - `advance(step)`, the next state, `(cost, excess over the limits, distance from the goal)`, and values to keep;
        - `adjoint(step, slopes in the next state, weights, kept values)`, the slopes in the state and in the outputs;
        - `finish(state, constants, schedule)`, the terminal cost;
        - `finish_adjoint(state, constants, schedule, weights)`, the slopes in the last state.
        """
        (state, outputs, constants, schedule, *_), u = self.symbols, self.u
        sloped, later, weights = state[: self.sloped], ca.SX.sym("later", self.sloped), ca.SX.sym("weights", 3)
        seen = ca.vertcat(self.cost, ca.mmax(self.excess), ca.mmax(ca.vertcat(-1, self.arrivals[1])))
        pressure = ca.dot(self.margins, _ramp(self.excess + 1))
        loss = ca.dot(later, self.next_state[: self.sloped]) + weights[0] * self.cost + weights[1] * pressure
        direct, in_input = ca.vertsplit(
            ca.gradient(loss, ca.vertcat(sloped, u)), [0, self.sloped, self.sloped + u.numel()]
        )
        slopes = ca.jtimes(self.allowed, ca.vertcat(sloped, outputs), in_input, True)
        leaked = ca.if_else(in_input * (self.wanted - self.allowed) > 0, leak * in_input * input_radius, 0)
        ending = weights[0] * self.terminal + weights[2] * ca.sum1(ca.log1p(_ramp(self.arrivals[0])))
        last = [state, constants, schedule]
        arguments, backwards = [*self.symbols, later, weights], slopes + ca.vertcat(direct, leaked)
        advance, adjoint = _apart(self._graph(arguments, self.next_state, seen, backwards), len(self.symbols))
        return ({"refine": self._graph(self.symbols, self.nodes)} if self.nodes.numel() else {}) | {
            "advance": advance,
            "adjoint": adjoint,
            "finish": self._graph(last, self.terminal),
            "finish_adjoint": self._graph([*last, weights], ca.gradient(ending, sloped)),
        }

    def _graph(self, arguments: list[ca.SX], *results: ca.SX) -> expr.Graph:
        held = ca.substitute(self.held[1], self.u, self.allowed)
        filled = ca.substitute(list(results), [self.u, self.held[0]], [self.allowed, held])
        return expr.to_graph(ca.Function("step", arguments, [ca.densify(each) for each in ca.cse(filled)]), calls=True)


def _apart(graph: expr.Graph, forward_inputs: int) -> tuple[expr.Graph, expr.Graph]:
    """The forward and the backward pass of a graph whose last output is the backward one.

    The backward pass computes again what it needs of the other, except for calls and functions such as the sine. The
    forward pass gives the results of those as a last output, and the backward pass takes them as a last input.
    """
    nodes, (*ahead, back) = graph["nodes"], graph["outputs"]
    inputs = [[-1] * size for size in graph["inputs"]]
    for k, node in enumerate(nodes):
        if node[0] == "input":
            inputs[node[1]][node[2]] = k
    dear = {k for k in expr.needed(graph, [k for output in ahead for k in output]) if expr.is_dear(nodes[k])}
    kept = [k for k in expr.needed(graph, back, dear) if k in dear]
    return expr.part_of(graph, inputs[:forward_inputs], [*ahead, kept]), expr.part_of(graph, [*inputs, kept], [back])


def _ramp(t: ca.SX) -> ca.SX:
    """Zero up to 0, then a parabola, and from 1 on a line of slope 1."""
    bend = ca.fmin(ca.fmax(t, 0), 1)
    return bend * (t - bend / 2)
