"""Covariance functions, and their sums and products.

Each kernel is one expression, `_unit`, in the geometry of pairs of points. On arrays it gives numbers. On symbols it
gives a CasADi expression, from which derivatives and C follow.
"""

from __future__ import annotations

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error

__all__ = ["Arcsine", "Kernel", "Linear", "Matern", "SquaredExponential"]

_TINY = 1e-24  # Under a square root, it keeps the derivatives of a distance finite where that is zero.


class _Pairs:
    """Row `i` of `a` with row `i` of `b`, both (n, d). Each measure of them has the shape (n,)."""

    def __init__(self, a: Array, b: Array) -> None:
        self.a, self.b = a, b

    def squared_distance(self) -> Array:
        return np.sum((self.a - self.b) ** 2, axis=1)

    def inner(self) -> Array:
        return np.sum(self.a * self.b, axis=1)

    def squared_lengths(self) -> tuple[Array, Array]:
        return np.sum(self.a * self.a, axis=1), np.sum(self.b * self.b, axis=1)


class _AllPairs(_Pairs):
    """Every row of `a` (n, d) with every row of `b` (m, d). Each measure has, or broadcasts to, the shape (n, m)."""

    def squared_distance(self) -> Array:
        from scipy.spatial.distance import cdist

        return cdist(self.a, self.b, "sqeuclidean")

    def inner(self) -> Array:
        return self.a @ self.b.T

    def squared_lengths(self) -> tuple[Array, Array]:
        left, right = super().squared_lengths()
        return left[:, None], right


class Kernel(ABC):
    """The base of all kernels. A kernel cannot be changed, but `+` and `*` combine kernels into new ones.

    Multiplying a kernel by a number scales its variance.

    Examples:
        >>> kernel = gpc.kernels.Linear(on=[1]) + 0.01 * gpc.kernels.SquaredExponential(lengthscale=[2, 0.5])
        >>> kernel.diagonal(np.array([[0.0, 2.0]]))
        array([4.01])
    """

    @property
    @abstractmethod
    def terms(self) -> tuple[tuple[Primitive, ...], ...]:
        """This kernel as a sum of products."""

    def __call__(self, a: Array, b: Array) -> Array:
        """Evaluate the kernel between two sets of points.

        Args:
            a: The first points, `(n, d)`.
            b: The second points, `(m, d)`.

        Returns:
            The covariance of each pair, `(n, m)`.
        """
        return self._over(_AllPairs, *self._points(a, b))

    def diagonal(self, a: Array) -> Array:
        """Evaluate the kernel between each point and itself.

        Args:
            a: The points, `(n, d)`.

        Returns:
            The variance at each point, `(n,)`.
        """
        return self._over(_Pairs, *self._points(a, a))

    def _points(self, a: Array, b: Array) -> tuple[Array, Array]:
        a, b = np.asarray(a), np.asarray(b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
            raise Error(f"A kernel takes points as rows of one length, not the shapes {a.shape} and {b.shape}.")
        self._check_coordinates(range(a.shape[1]))
        return a, b

    def expression(self, a: Any, b: Any) -> Any:
        """The covariance of two points, each a CasADi column or numbers (d,), as a CasADi expression."""
        import casadi as ca

        from gpcontrol import expr

        return expr.expression(self._over(_Pairs, *(expr.symbols(ca.SX(point))[None] for point in (a, b))))

    def _over(self, pairs: type[_Pairs], a: Array, b: Array) -> Array:
        factors = ([k.std**2 * k._unit(pairs(k.scaled(a), k.scaled(b))) for k in term] for term in self.terms)
        return functools.reduce(operator.add, (functools.reduce(operator.mul, term) for term in factors))

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            raise Error(f"A kernel can be added only to a kernel, not to {other!r}.")
        return _Sum(self.terms + other.terms)

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return _Sum(tuple(a + b for a, b in itertools.product(self.terms, other.terms)))
        root = arrays.positive("A kernel's factor", other) ** 0.5
        return _simplest([[first.replace(std=first.std * root), *rest] for first, *rest in self.terms])

    def __rmul__(self, other: float) -> Kernel:
        return self * other

    def __repr__(self) -> str:
        return " + ".join(" * ".join(map(repr, term)) for term in self.terms)

    def check(self, names: Sequence[str]) -> None:
        """Refuse unless this kernel can act on points with these coordinates."""
        for k in (self, *itertools.chain(*self.terms)):
            if type(k) not in (_Sum, *_KINDS.values()):
                raise Error(
                    f"The kernel {type(k).__name__} is a subclass, which cannot be compiled or saved. Build it from "
                    f"sums and products of {', '.join(_KINDS)}."
                )
        self._check_coordinates(names)

    def _check_coordinates(self, names: Sequence[str | int]) -> None:
        for k in itertools.chain(*self.terms):
            if k.on is not None and max(k.on) >= len(names):
                raise Error(f"{k!r} acts on argument {max(k.on)}, but the arguments are only {list(names)}.")
            if k.on is None and k.lengthscale.size not in (1, len(names)):
                raise Error(f"{k!r} needs one length scale, or one for each of {list(names)}.")

    @property
    def log_parameters(self) -> Array:
        """The logarithms of each factor's `std` and length scales, in the order of `terms`."""
        return np.log(np.concatenate([[k.std, *k.lengthscale] for k in itertools.chain(*self.terms)]))

    def with_log_parameters(self, values: Array) -> Kernel:
        """The same form with other `log_parameters`."""
        rest = iter(np.exp(values))
        return _simplest(
            [
                [k.replace(std=next(rest), lengthscale=[next(rest) for _ in k.lengthscale]) for k in t]
                for t in self.terms
            ]
        )

    def to_json(self) -> list[list[dict[str, Any]]]:
        return [[{"kind": type(k).__name__, **k.options} for k in term] for term in self.terms]

    @staticmethod
    def from_json(terms: Sequence[Sequence[Mapping[str, Any]]]) -> Kernel:
        return _simplest([[_KINDS[k["kind"]](**{o: k[o] for o in k if o != "kind"}) for k in term] for term in terms])


class _Sum(Kernel):
    def __init__(self, terms: tuple[tuple[Primitive, ...], ...]) -> None:
        self._terms = terms

    @property
    def terms(self) -> tuple[tuple[Primitive, ...], ...]:
        return self._terms


def _simplest(terms: list[list[Primitive]]) -> Kernel:
    return terms[0][0] if [len(term) for term in terms] == [1] else _Sum(tuple(map(tuple, terms)))


class Primitive(Kernel):
    """A kernel of the arguments with the indices `on` (all by default), each divided by its length scale.

    `lengthscale` is one number, or one for each of those arguments. `std` squared multiplies the kernel.
    """

    def __init__(self, *, lengthscale: ArrayLike = 1.0, std: float = 1.0, on: Sequence[int] | None = None) -> None:
        self.lengthscale = np.atleast_1d(arrays.floats("lengthscale", lengthscale))
        scales = self.lengthscale
        if scales.ndim != 1 or not scales.size or not np.all((scales > 0) & np.isfinite(scales)):
            raise Error(f"lengthscale must be a positive, finite number or a list of them, not {lengthscale!r}.")
        self.std = arrays.positive("std", std)
        self.on = (
            None if on is None else tuple(arrays.count("An index in on", i, least=0) for i in np.ravel(on).tolist())
        )
        if self.on is not None and (not self.on or scales.size not in (1, len(self.on))):
            raise Error(f"on={list(self.on)} must name at least one argument, with one length scale or one for each.")

    @property
    def terms(self) -> tuple[tuple[Primitive, ...], ...]:
        return ((self,),)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that build this kernel."""
        on = None if self.on is None else list(self.on)
        return {"lengthscale": self.lengthscale.tolist(), "std": self.std, "on": on}

    def replace(self, **options: Any) -> Self:
        return type(self)(**(self.options | options))

    def columns(self, size: int) -> list[tuple[int, float]]:
        """The index and length scale of each argument that this kernel reads, out of `size`."""
        on = range(size) if self.on is None else self.on
        return list(zip(on, np.broadcast_to(self.lengthscale, len(on)).tolist(), strict=True))

    def scaled(self, a: Array) -> Array:
        return (a if self.on is None else a[:, self.on]) * (1 / self.lengthscale)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items() if value is not None)
        return f"{type(self).__name__}({options})"

    @abstractmethod
    def _unit(self, pairs: _Pairs) -> Array:
        """The kernel with a `std` of 1, on points that are already scaled."""


class SquaredExponential(Primitive):
    """The kernel `std² exp(-r² / 2)`, for very smooth functions.

    `r` is the distance between two points, after each coordinate is divided by its length scale.

    Args:
        lengthscale: The distance over which the function changes much, in the units of its arguments: one number, or
            one for each argument that the kernel reads.
        std: The typical size of the function, in the units of its result.
        on: The indices of the arguments that the kernel reads, by default all. A model's arguments are the states and
            then the inputs.

    Examples:
        >>> kernel = gpc.kernels.SquaredExponential(lengthscale=2, std=3)
        >>> kernel(np.array([[0.0]]), np.array([[0.0], [2.0]])).round(2)
        array([[9.  , 5.46]])
    """

    def _unit(self, pairs: _Pairs) -> Array:
        return np.exp(-0.5 * pairs.squared_distance())


class Matern(Primitive):
    """The kernel `std² exp(-s)` times 1, `1 + s` or `1 + s + s²/3`, for functions with kinks.

    `s` is `sqrt(2 nu)` times the distance between two points, after each coordinate is divided by its length scale.

    Args:
        lengthscale: As for `SquaredExponential`.
        std: As for `SquaredExponential`.
        on: As for `SquaredExponential`.
        nu: The smoothness, 0.5, 1.5 or 2.5, which chooses among the three factors in that order.
    """

    def __init__(
        self, *, lengthscale: ArrayLike = 1.0, std: float = 1.0, on: Sequence[int] | None = None, nu: float = 1.5
    ) -> None:
        super().__init__(lengthscale=lengthscale, std=std, on=on)
        if nu not in (0.5, 1.5, 2.5):
            raise Error(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}. SquaredExponential is the limit of a large nu.")
        self.nu = float(nu)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"nu": self.nu}

    def _unit(self, pairs: _Pairs) -> Array:
        s = np.sqrt(2 * self.nu * pairs.squared_distance() + _TINY)
        return np.exp(-s) * (1 if self.nu == 0.5 else 1 + s if self.nu == 1.5 else 1 + s + s * s / 3)


class Linear(Primitive):
    """The kernel `std² a·b`, for functions that are linear and pass through the origin.

    Args:
        lengthscale: What the coordinates of `a` and `b` are divided by: one number, or one for each argument that the
            kernel reads.
        std: The typical size of the function, one length scale from the origin.
        on: As for `SquaredExponential`.
    """

    def _unit(self, pairs: _Pairs) -> Array:
        return pairs.inner()


class Arcsine(Primitive):
    """The kernel of a very wide one-layer network, for functions that are steep across planes and flat far from them.

    It is `std² (2/π) asin(2 s(a, b) / sqrt((1 + 2 s(a, a)) (1 + 2 s(b, b))))` with `s(a, b) = bias² + a·b`, after each
    coordinate is divided by its length scale. That is equation 4.29 of Rasmussen and Williams. Rose et al. print it
    without the 2 in the numerator.

    Args:
        lengthscale: As for `SquaredExponential`.
        std: As for `SquaredExponential`.
        on: As for `SquaredExponential`.
        bias: How far from the origin the planes typically lie, in length scales.
    """

    def __init__(
        self, *, lengthscale: ArrayLike = 1.0, std: float = 1.0, on: Sequence[int] | None = None, bias: float = 1.0
    ) -> None:
        super().__init__(lengthscale=lengthscale, std=std, on=on)
        self.bias = arrays.positive("bias", bias)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"bias": self.bias}

    def _unit(self, pairs: _Pairs) -> Array:
        left, right = (0.5 + self.bias**2 + length for length in pairs.squared_lengths())
        return 2 / np.pi * np.arcsin(np.clip((self.bias**2 + pairs.inner()) / np.sqrt(left * right), -1, 1))


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (SquaredExponential, Matern, Arcsine, Linear)}
