"""A plant and the means of its Gaussian processes as C, with derivatives, for the filter of `templates/tracking.c`.

Constants are passed at run time, so models of one form share their compiled code.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.gp import InducingBasis, Kernel
from gpcontrol.model import Effects

LANES = 8


class Routine(NamedTuple):
    """The address of a compiled function, and the constants that it takes."""

    address: Any
    numbers: Array


def compiled_plant(effects: Effects) -> tuple[Routine, Routine]:
    """The step with its derivatives by the states and the fitted parameters, and the outputs with theirs."""
    plant = effects.plant
    x, u, p = (ca.SX.sym("a", len(box)) for box in (plant.states, plant.inputs, plant.parameters))
    wanted = ca.vertcat(x, *(p[int(column)] for column in effects.columns))
    step, step_numbers = _source("step_table", [x, u, p], _table(plant.function(x, u, p), wanted))
    sense, sense_numbers = _source("sense_table", [x, u], _table(plant.sensors(x, u), x))
    source = native.render("gpcontrol.identification", "plant.c.j2", step=step, sense=sense)
    return Routine(_address(source, "step"), step_numbers), Routine(_address(source, "sense"), sense_numbers)


@functools.lru_cache(maxsize=64)
def compiled_kernel(kernel: Kernel, size: int) -> Routine:
    """A weighted sum of the kernel at points with `size` coordinates, and its derivatives by them."""
    z, point = ca.SX.sym("z", size), ca.SX.sym("point", size + 1)
    table = _table(point[size] * kernel.expression(z, point[:size]), z)
    code, numbers = _source("weighted_kernel", [z, point], table, lanes=LANES, shared=(0, 2))
    source = native.render("gpcontrol.identification", "residual.c.j2", kernel=code, size=size, lanes=LANES)
    return Routine(_address(source, "residual"), numbers)


def in_blocks(basis: InducingBasis, weights: Array) -> Array:
    """The inducing points and their coefficients as the C takes them: `(blocks, coordinates + 1, LANES)`."""
    table = np.zeros((len(weights) + -len(weights) % LANES, basis.points.shape[1] + 1))
    table[: len(weights)] = np.column_stack([basis.points, basis.coefficients(weights)])
    return np.ascontiguousarray(table.reshape(-1, LANES, table.shape[1]).transpose(0, 2, 1))


def _table(values: ca.SX, variables: ca.SX) -> ca.SX:
    """Each value followed by its derivatives, as one column."""
    return ca.vec(ca.densify(ca.horzcat(values, ca.jacobian(values, variables))).T)


def _source(name: str, arguments: list[ca.SX], result: ca.SX, **options: Any) -> tuple[str, Array]:
    graph, numbers = expr.constants_as_data(expr.to_graph(ca.Function(name, arguments, [result])))
    return expr.c_function(graph, name, **options), numbers


@functools.cache
def _address(source: str, name: str) -> Any:
    library = _library(source, name)
    return library.ffi.cast("void *", getattr(library.lib, name))


@functools.cache
def _library(source: str, name: str) -> native.Library:
    return native.load(expr.with_elementary(source), f"void {name}(void);")
