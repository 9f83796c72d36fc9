"""The arithmetic of format 1: kernels at points, as C. This module and its templates are frozen.

Saved controllers are rebuilt from here, so the operations and their order are part of the file format: a change to
either changes the certified bits. That is why the kernels and the elementary functions stand here a second time.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.controller._surfaces import KernelLaw, Surface
from gpcontrol.gp import kernels

_VECTOR, _MOST_LANES = 8, 32


@dataclass
class _Term:
    """The C for one point's kernel value. `table[block][k][lane]` is that point's entry of `columns[k]`."""

    name: str
    precision: str
    columns: list[Array] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)

    def number(self, value: float) -> str:
        return native.literal(value, self.precision)

    def entry(self, column: Array) -> str:
        self.columns.append(column)
        return f"table[block][{len(self.columns) - 1}][lane]"

    def let(self, expression: str, *, once: bool = False) -> str:
        """Name an expression, computed for each point or `once` before them."""
        variable = f"v{len(self.before) + len(self.inside)}"
        (self.before if once else self.inside).append(f"{variable} = {expression}")
        return variable

    def call(self, function: str, argument: str) -> str:
        self.functions |= {function, "sqrt"} if function == "asin" else {function}
        return f"{self.name}_{function}({argument})"

    def squares(self, values: list[str]) -> str:
        return " + ".join(f"{value} * {value}" for value in values)

    def matern(self, nu: float, squared_distance: str) -> str:
        """Of a distance that already holds the factor sqrt(2 nu)."""
        r = self.let(self.call("sqrt", squared_distance))
        one = self.number(1)
        factor = {0.5: "", 1.5: f"({one} + {r}) * ", 2.5: f"({one} + {r} + {r} * {r} * {self.number(1 / 3)}) * "}[nu]
        return self.let(factor + self.call("exp", f"-{r}"))

    def local(self, centres: Array, metrics: Array) -> str:
        d = centres.shape[1]
        offsets = [self.let(f"z[{i}] - {self.entry(centres[:, i])}") for i in range(d)]
        rows = [" + ".join(f"{self.entry(metrics[:, i, j])} * {offsets[j]}" for j in range(i, d)) for i in range(d)]
        return self.matern(1.5, self.squares([self.let(row) for row in rows]))

    def primitive(self, kernel: kernels.Primitive, points: Array) -> str:
        stretch = math.sqrt(2 * kernel.nu) if isinstance(kernel, kernels.Matern) else 1.0
        columns = kernel.columns(points.shape[1])
        own = [self.let(f"a[{i}] * {self.number(stretch / scale)}", once=True) for i, scale in columns]
        theirs = [points[:, i] * (stretch / scale) for i, scale in columns]
        if isinstance(kernel, kernels.Arcsine):
            base = 0.5 + kernel.bias * kernel.bias
            length = np.sqrt(sum((column * column for column in theirs), start=np.full(len(points), base)))
            shrink = self.let(
                f"{self.number(1)} / " + self.call("sqrt", f"{self.number(base)} + {self.squares(own)}"), once=True
            )
            products = [f"{a} * {self.entry(b / length)}" for a, b in zip(own, theirs, strict=True)]
            inner = " + ".join([self.entry(kernel.bias * kernel.bias / length), *products])
            return self.let(f"{self.number(2 / math.pi)} * " + self.call("asin", f"({inner}) * {shrink}"))
        if isinstance(kernel, kernels.Linear):
            return self.let(" + ".join(f"{a} * {self.entry(b)}" for a, b in zip(own, theirs, strict=True)))
        squares = self.squares([self.let(f"{a} - {self.entry(b)}") for a, b in zip(own, theirs, strict=True)])
        if isinstance(kernel, kernels.Matern):
            return self.matern(kernel.nu, squares)
        return self.let(self.call("exp", f"{self.number(-0.5)} * ({squares})"))

    def given(self, kernel: kernels.Kernel, points: Array) -> str:
        return " + ".join(
            " * ".join(
                [self.number(math.prod(k.std * k.std for k in term)), *(self.primitive(k, points) for k in term)]
            )
            for term in kernel.terms
        )


def surface_context(law: KernelLaw, surface: Surface, name: str, precision: str) -> dict[str, Any]:
    term, m = _Term(name, precision), len(surface.weights)
    value, blocks = "", np.empty((0, 0, 0))
    if m:
        weight = term.entry(surface.weights)
        if surface.kernel is not None:
            value = f"{weight} * ({term.given(surface.kernel, law.points(surface))})"
        elif surface.metrics is not None:
            value = f"{weight} * {term.local(surface.centres, surface.metrics)}"
        count = -(-m // _MOST_LANES)
        lanes = _VECTOR * -(-m // (count * _VECTOR))
        table = np.zeros((len(term.columns), count * lanes))
        table[:, :m] = term.columns
        blocks = table.reshape(-1, count, lanes).transpose(1, 0, 2)
    return {"term": term, "value": value, "blocks": blocks, "affine": surface.affine}


def c_source(law: KernelLaw, name: str, precision: str) -> str:
    """C99 for `static void NAME_law(const real a[], real y[])`, and for all that it calls."""
    surfaces = [surface_context(law, surface, name, precision) for surface in law.surfaces]
    functions = set().union(*(surface["term"].functions for surface in surfaces))
    return _elementary(name, precision, functions) + native.render(
        "gpcontrol.controller",
        "format1.c.j2",
        law=law,
        surfaces=surfaces,
        name=name,
        precision=precision,
        real=native.C_TYPES[precision],
        nx=len(law.frame),
    )


def _elementary(prefix: str, precision: str, functions: set[str]) -> str:
    """Branch-free C for `PREFIX_sqrt`, `PREFIX_exp` (of numbers up to 0) and `PREFIX_asin`; the last needs the first.

    They use only operations that IEEE 754 rounds exactly, so every conforming target gives the same bits.
    Both series are Taylor's, cut where the remainder falls below the precision.
    """
    single = precision == "float32"
    ln2_high = 0.693359375 if single else 0.6931471803691238  # So few bits that its whole multiples are exact.
    ln2_low = math.log(2) - ln2_high if single else 1.9082149292705877e-10
    return native.render(
        "gpcontrol.controller",
        "format1_elementary.c.j2",
        prefix=prefix,
        precision=precision,
        real=native.C_TYPES[precision],
        functions=functions,
        ln2=(ln2_high, ln2_low),
        exp_series=[1 / math.factorial(k) for k in range(7 if single else 13)],
        asin_series=[math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(9 if single else 23)],
        pi=math.pi,
    )
