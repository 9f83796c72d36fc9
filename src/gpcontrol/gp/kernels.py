"""Covariance functions, and their sums and products."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error

__all__ = ["Arcsine", "Kernel", "Linear", "Matern", "SquaredExponential"]


class Kernel(ABC):
    """A covariance function. Kernels are immutable; `+` and `*` make new ones, and a number scales the variance."""

    @property
    @abstractmethod
    def terms(self) -> tuple[tuple[Primitive, ...], ...]:
        """This kernel as a sum of products."""

    def __call__(self, a: Array, b: Array) -> Array:
        """The covariances (n, m) between the points `a` (n, d) and `b` (m, d)."""
        return np.sum([np.prod([k(a, b) for k in term], axis=0) for term in self.terms], axis=0)

    def diagonal(self, a: Array) -> Array:
        """The variances (n,) at the points `a` (n, d)."""
        return np.sum([np.prod([k.diagonal(a) for k in term], axis=0) for term in self.terms], axis=0)

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            raise Error(f"A kernel can be added only to a kernel, not to {other!r}.")
        return _Sum(self.terms + other.terms)

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return _Sum(tuple(a + b for a, b in itertools.product(self.terms, other.terms)))
        root = arrays.positive("A kernel's factor", other) ** 0.5
        return _Sum(tuple((first.replace(std=first.std * root), *rest) for first, *rest in self.terms))

    def __rmul__(self, other: float) -> Kernel:
        return self * other

    def __repr__(self) -> str:
        return " + ".join(" * ".join(map(repr, term)) for term in self.terms)

    def check(self, names: Sequence[str]) -> None:
        """Refuse unless this kernel can act on points with these coordinates."""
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
        kinds: dict[str, Any] = {kind.__name__: kind for kind in (SquaredExponential, Matern, Arcsine, Linear)}
        return _simplest([[kinds[k["kind"]](**{o: k[o] for o in k if o != "kind"}) for k in term] for term in terms])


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
        return (a if self.on is None else a[:, self.on]) / self.lengthscale

    def __call__(self, a: Array, b: Array) -> Array:
        return self.std**2 * self._unit(self.scaled(a), self.scaled(b))

    def diagonal(self, a: Array) -> Array:
        return self.std**2 * self._unit_diagonal(self.scaled(a))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items() if value is not None)
        return f"{type(self).__name__}({options})"

    @abstractmethod
    def _unit(self, a: Array, b: Array) -> Array: ...

    def _unit_diagonal(self, a: Array) -> Array:
        return np.ones(len(a))


def _squared_distances(a: Array, b: Array) -> Array:
    from scipy.spatial.distance import cdist

    return cdist(a, b, "sqeuclidean")


class SquaredExponential(Primitive):
    """`std² exp(-r² / 2)`, where `r` is the scaled distance. For very smooth functions."""

    def _unit(self, a: Array, b: Array) -> Array:
        return np.exp(-0.5 * _squared_distances(a, b))


class Matern(Primitive):
    """The Matérn kernel of smoothness `nu`: 0.5, 1.5 or 2.5. For functions with kinks."""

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

    def _unit(self, a: Array, b: Array) -> Array:
        s = np.sqrt(2 * self.nu * _squared_distances(a, b))
        return np.exp(-s) * (1 if self.nu == 0.5 else 1 + s if self.nu == 1.5 else 1 + s + s * s / 3)


class Linear(Primitive):
    """`std² a·b` of the scaled points. For functions that are linear and pass through the origin."""

    def _unit(self, a: Array, b: Array) -> Array:
        return a @ b.T

    def _unit_diagonal(self, a: Array) -> Array:
        return np.sum(a * a, axis=1)


class Arcsine(Primitive):
    """The kernel of an infinitely wide one-layer neural network (Rasmussen and Williams, equation 4.29).

    It is `std² (2/π) asin(2 s(a, b) / sqrt((1 + 2 s(a, a)) (1 + 2 s(b, b))))` with `s(a, b) = bias² + a·b` of the
    scaled points. For functions that are steep across planes and flat far from them.
    """

    def __init__(
        self, *, lengthscale: ArrayLike = 1.0, std: float = 1.0, on: Sequence[int] | None = None, bias: float = 1.0
    ) -> None:
        super().__init__(lengthscale=lengthscale, std=std, on=on)
        self.bias = arrays.positive("bias", bias)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"bias": self.bias}

    def directions(self, a: Array) -> Array:
        """Vectors (n, 1 + d) of scaled points (n, d), whose inner products are the arguments of the arcsine."""
        lifted = np.column_stack([np.full(len(a), self.bias), a])
        return lifted / np.sqrt(0.5 + np.sum(lifted * lifted, axis=1, keepdims=True))

    def _unit(self, a: Array, b: Array) -> Array:
        return 2 / np.pi * np.arcsin(np.clip(self.directions(a) @ self.directions(b).T, -1, 1))

    def _unit_diagonal(self, a: Array) -> Array:
        return 2 / np.pi * np.arcsin(np.minimum(np.sum(self.directions(a) ** 2, axis=1), 1))
