"""The model's equations for the observer, from CasADi, and their Jacobians at some *places* where the plant may be."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.model import UncertainPlant
from gpcontrol.observer._dynamics import Dynamics
from gpcontrol.observer._equations import STEEPEST, Equations
from gpcontrol.observer._expected import Expected, never_undefined
from gpcontrol.plant import Signals

# The operations that are not defined, or not bounded, everywhere. Of a division, only the divisor matters.
_PARTIAL = "div inv sqrt log log1p pow constpow tan asin acos acosh atanh exp expm1 sinh cosh fmod remainder".split()  # noqa: SIM905
# The transition matrix may miss by this share of what a step changes. The gain hardly notices.
_ROUGH = 0.03


class Places(NamedTuple):
    """Estimates, parameters and inputs, with a row for each place."""

    z: Array
    p: Array
    u: Array


class Jacobians(NamedTuple):
    """In half-ranges, with a leading axis for the place.

    Attributes:
        transition: (k, n, n) of a step, by the estimate.
        parameters, inputs: (k, n, n_parameters) and (k, n, n_inputs) of a step, by those.
        outputs: (k, n_outputs, n) of the readings, by the estimate.
    """

    transition: Array
    parameters: Array
    inputs: Array
    outputs: Array

    def mean(self) -> Jacobians:
        """As one place."""
        return Jacobians(*(each.mean(axis=0, keepdims=True) for each in self))


class Linearised:
    """The `model`, as a function of an estimate in the `box`, of the parameters that are `given`, and of `inputs`."""

    def __init__(self, model: UncertainPlant, mean: Expected, box: Signals, given: Signals, inputs: Signals) -> None:
        plant, self._boxes = model.plant, (box, given, inputs)
        self._plant, self._symbols = plant, [ca.SX.sym("a", len(signals)) for signals in self._boxes]
        named = dict(zip((box + given + inputs).names, ca.vertcat(*self._symbols).elements(), strict=True))
        named = model.drawn_means | named
        x, u, p = (
            ca.vertcat(ca.SX(0, 1), *map(named.get, each.names))
            for each in (plant.states, plant.inputs, plant.parameters)
        )
        ode = plant.ode
        # A GP adds to the whole step, so beside an ODE's substeps it stands apart.
        self._has_addition = ode is not None and mean.has_gp
        self._added = mean.addition(x, u) if self._has_addition else ca.SX(len(plant.states), 1)
        self._rk4, self._substeps = ode is not None and ode.method == "rk4", 1 if ode is None else ode.substeps
        self._offset = np.zeros(len(plant.states)) if ode is None or mean.has_gp else mean.offset
        function = mean.step if ode is None else ode.rhs if self._rk4 else never_undefined(ode.substep)
        self._values, self._readings = function(x, u, p), plant.sensors(x, u)
        self._implicit, self._signals = ode if ode is not None and ode.iterations else None, (x, u, p)

    def _slopes(self, values: ca.SX, units: Array, arguments: int = 1) -> ca.SX:
        return self._scaled(ca.jacobian(values, ca.vertcat(*self._symbols[:arguments])), units)

    def _scaled(self, slopes: ca.SX, units: Array) -> ca.SX:
        radii = np.concatenate([signals.radius for signals in self._boxes])[: slopes.size2()]
        return slopes * ca.project(ca.DM(radii / units[:, None]), slopes.sparsity())

    @functools.cached_property
    def _numbers(self) -> ca.Function:
        plant = self._plant
        slopes = (
            self._slopes(self._values, plant.states.radius, 3),
            self._slopes(self._readings, plant.outputs.radius),
            self._slopes(self._added, plant.states.radius, 3),
        )
        return ca.Function("slopes", self._symbols, [ca.densify(each.T) for each in slopes])

    def _raw(self, places: Places) -> tuple[Array, Array, Array]:
        """The Jacobians of the equations and of what is added to a step, by all three arguments, and the outputs'.

        The first two have zero rows added to make them square.
        """
        count, sizes = len(places.z), [len(signals) for signals in self._boxes]
        found = (np.where(np.abs(each) < STEEPEST, each, 0) for each in expr.evaluate(self._numbers, *places))
        equations, outputs, added = (
            each.reshape(count, -1, size) for each, size in zip(found, (sum(sizes), sizes[0], sum(sizes)), strict=True)
        )
        square = ((0, 0), (0, sum(sizes) - equations.shape[1]), (0, 0))
        return np.pad(equations, square), np.pad(added, square), outputs

    def _product(self, slopes: Array, parts: int, terms: int) -> Array:
        """The transition that `Dynamics` makes of square `slopes`."""
        identity = np.eye(slopes.shape[1])
        part = identity if terms else slopes + identity * (np.arange(len(identity)) >= len(self._plant.states))
        for k in range(terms, 0, -1):
            part = identity + self._plant.dt / parts / k * slopes @ part
        return np.linalg.matrix_power(part, parts)

    def at(self, places: Places) -> Jacobians:
        """The Jacobians of a step over which those of the equations stay as they are at each place."""
        (slopes, added, outputs), (n, given, _) = self._raw(places), map(len, self._boxes)
        whole = np.nan_to_num(self._product(slopes, self._substeps, 4 * self._rk4)) + added
        whole = whole[:, :n].clip(-STEEPEST, STEEPEST)
        return Jacobians(whole[..., :n], whole[..., n : n + given], whole[..., n + given :], outputs)

    def change(self, places: Places) -> Array:
        """Roughly by how much (k, n_states) a step moves each state, in half-ranges."""
        both = ca.Function("values", self._symbols, [ca.densify(self._values), ca.densify(self._added)])
        values, added = expr.evaluate(both, *places)
        change = values * self._plant.dt if self._rk4 else (values - places.z[:, : values.shape[1]]) * self._substeps
        return np.asarray(np.nan_to_num((change + added) / self._plant.states.radius).clip(-2, 2))

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether the transition and the slopes of the outputs are the same everywhere."""
        slopes = ca.jacobian(ca.vertcat(self._values, self._added, self._readings), self._symbols[0])
        return not ca.depends_on(slopes, ca.vertcat(*self._symbols))

    def readings(self) -> Equations:
        z, _, u = self._symbols
        slopes = self._slopes(self._readings, self._plant.outputs.radius)
        return _equations([z, ca.SX(0, 1), u], self._readings, slopes)

    def dynamics(self, places: Places) -> Dynamics:
        """With the cheapest transition that is right enough at these places."""
        n, states = len(self._boxes[0]), self._plant.states
        ode, nodes, parts, terms = self._implicit, ca.SX.sym("nodes", 2 * len(states)), self._substeps, 4 * self._rk4
        if ode is None:
            slopes = self._slopes(self._values, states.radius)
        else:
            slopes = self._scaled(ode.slopes_at(nodes, *self._signals, self._symbols[0]), states.radius)
        if self.is_linear and (self._rk4 or parts > 1):
            exact = self.at(places).transition[0, : len(states)]
            slopes, parts, terms = ca.SX(ca.sparsify(ca.DM(exact))), 1, 0
        elif self._rk4:
            square = self._raw(places)[0][:, :n, :n]
            exact = self._product(square, parts, terms)
            allowed = _ROUGH * np.abs(exact - np.eye(n)).max(axis=(1, 2))
            options = sorted(itertools.product(range(1, parts + 1), range(1, terms + 1)), key=math.prod)
            misses = (np.abs(self._product(square, *option) - exact).max(axis=(1, 2)) for option in options)
            good = (option for option, miss in zip(options, misses, strict=True) if np.all(miss <= allowed))
            parts, terms = next(good, (parts, terms))
        if ode is None:
            equations = _equations(self._symbols, self._values, slopes)
        else:
            # What is guarded depends on all of Newton's steps together.
            whole = expr.to_graph(ca.Function("substep", self._symbols, [ca.densify(self._values)]))
            equations = _equations([*self._symbols, nodes], ode.newton(*self._signals, nodes), slopes)
            equations = dataclasses.replace(equations, guarded=_guarded(whole), iterations=ode.iterations)
        addition = None
        if self._has_addition:
            addition = _equations(self._symbols, self._added, self._slopes(self._added, states.radius))
        return Dynamics(equations, self._rk4, self._substeps, self._offset, parts, terms, addition)


def _equations(symbols: list[ca.SX], values: ca.SX, slopes: ca.SX) -> Equations:
    by_rows = ca.sparsify(slopes).T
    columns, rows = (np.array(each, np.intp) for each in by_rows.sparsity().get_triplet())
    graphs = [
        expr.to_graph(ca.Function("observer", symbols, [ca.cse(ca.densify(each))]))
        for each in (values, ca.vertcat(ca.SX(0, 1), *by_rows.nonzeros()))
    ]
    return Equations(graphs[0], graphs[1], rows, columns, _guarded(graphs[0]))


def _guarded(graph: expr.Graph) -> np.ndarray:
    """The entries of the first argument on which the operand of a partial operation depends."""
    uses: list[int] = []  # For each node, a bit for each entry.
    guarded = 0
    for operation, *operands in graph["nodes"]:
        if operation in ("input", "constant"):
            uses.append(1 << operands[1] if operation == "input" and operands[0] == 0 else 0)
            continue
        uses.append(uses[operands[0]] | uses[operands[-1]])
        if operation in _PARTIAL:
            guarded |= uses[operands[-1]] if operation == "div" else uses[-1]
    return np.flatnonzero([guarded >> i & 1 for i in range(graph["inputs"][0])])
