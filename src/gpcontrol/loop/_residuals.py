"""A model's Gaussian processes, which stand for its unknown dynamics, laid out for the compiled samplers.

The "exact" sampler conditions each step on all that the run has seen. The "features" sampler draws a whole function
for each run beforehand, as a sum of random features.
"""

from __future__ import annotations

import functools
import json
import math
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel, cholesky
from gpcontrol.gp.kernels import Arcsine, Linear, Matern, Primitive, SquaredExponential
from gpcontrol.model import JITTER, Realisations, UncertainPlant

FEATURES = 1024
MAX_EXACT_STEPS = 2000
LEAST_NOISE = 1e-10
"""The least noise variance that conditioning assumes, as a fraction of the prior variance."""

# The operations in a run of 500 steps, past which the exact sampler is the slower one.
_EXACT_WORK = 500**3 / 6
_KINDS = {SquaredExponential: "squared_exponential", Matern: "matern", Linear: "linear", Arcsine: "arcsine"}


class Factor(NamedTuple):
    """The form of a primitive kernel. Its inverse length scales and any bias, squared, are constants from `at` on."""

    kind: str
    order: int
    columns: tuple[int, ...]
    at: int


class KernelProduct(NamedTuple):
    """The form of a product of primitives, whose variance is constant number `at`."""

    factors: tuple[Factor, ...]
    at: int

    @property
    def is_linear(self) -> bool:
        return [factor.kind for factor in self.factors] == ["linear"]

    @property
    def features(self) -> int:
        """How many features stand for this term. A linear kernel has an exact set."""
        return len(self.factors[0].columns) if self.is_linear else FEATURES

    @property
    def width(self) -> int:
        """How many phases and slopes one feature has."""
        return sum(1 + len(factor.columns) for factor in self.factors)


class Form(NamedTuple):
    """All that the C of a group depends on. Numbers are passed at run time, so a refitted model needs no compiler.

    `graph` is the kernel's expression, as JSON. Its own numbers are the constants from `kernel_at` on.
    """

    states: tuple[int, ...]
    terms: tuple[KernelProduct, ...]
    graph: str
    kernel_at: int

    def kernel(self, index: int, lanes: int) -> str:
        return expr.c_function(json.loads(self.graph), f"kernel{index}", lanes=lanes, shared=[2])

    @property
    def table_size(self) -> int:
        return sum(term.features * (term.width + len(self.states)) for term in self.terms)


@dataclass(frozen=True, eq=False)
class Group:
    """States whose kernels and noises differ only by a scale, and so share one Cholesky factor.

    `constants` holds the noise variance, the scale of each state, and the kernel's numbers. `factor` is the packed
    factor of the anchors (the prior data or inducing points), whose values have the noise `anchor_std` before scaling.
    """

    form: Form
    constants: Array
    factor: Array
    anchor_std: float

    def workspace(self, sampler: str, anchors: int, steps: int) -> int:
        """How many numbers one rollout works on."""
        members = len(self.form.states)
        if sampler == "exact":
            return members * (anchors + steps) + steps * anchors + steps * (steps + 1) // 2
        return (members + 1) * anchors + self.form.table_size

    def draw(self, sampler: str, model: UncertainPlant, realisations: Realisations, rng: np.random.Generator) -> Array:
        """A row for each realisation: the values at the anchors, [state][anchor], and then any features."""
        states, count = list(self.form.states), len(realisations.offset)
        values = realisations.values if model.data is None else np.tile(model.data.values.T, (count, 1, 1))
        targets = (values[:, states] / self.constants[1 : 1 + len(states), None]).reshape(count, -1)
        if sampler == "exact":
            return np.ascontiguousarray(targets)
        targets = targets - self.anchor_std * rng.standard_normal(targets.shape)
        return np.hstack([targets, *(self._features(term, count, rng).reshape(count, -1) for term in self.form.terms)])

    def _features(self, term: KernelProduct, count: int, rng: np.random.Generator) -> Array:
        """Features (count, term.features, term.width + members) whose sum has the term's covariance.

        Independent features of the factors multiply into features of their product.
        """
        shape = (count, term.features, 1)
        variance, parts = self.constants[term.at] / term.features, []
        for factor in term.factors:
            size = len(factor.columns)
            if term.is_linear:
                slopes = np.tile(math.sqrt(size) * np.eye(size), (count, 1, 1))
            else:
                slopes = rng.standard_normal((count, term.features, size))
            slopes *= np.sqrt(self.constants[factor.at : factor.at + size])
            if factor.kind == "linear":
                phase = np.zeros(shape)
            elif factor.kind == "arcsine":
                phase = math.sqrt(self.constants[factor.at + size]) * rng.standard_normal(shape)
            else:
                if factor.kind == "matern":
                    slopes /= np.sqrt(rng.chisquare(2 * factor.order + 1, shape) / (2 * factor.order + 1))
                slopes /= 2 * np.pi
                phase, variance = rng.random(shape), 2 * variance
            parts += [phase, slopes]
        weights = math.sqrt(variance) * rng.standard_normal((count, term.features, len(self.form.states)))
        return np.concatenate([*parts, weights], axis=2)


def choose_sampler(sampler: str, model: UncertainPlant, steps: int) -> str:
    """The exact sampler unless it is slow, for "auto"."""
    if sampler not in ("auto", "exact", "features"):
        raise Error(f'sampler must be "auto", "exact" or "features", not {sampler!r}.')
    if not any(model.kernels):
        return "exact"
    if sampler == "exact" and steps > MAX_EXACT_STEPS:
        raise Error(
            f'The exact sampler takes at most {MAX_EXACT_STEPS:,} steps, not {steps:,}. Use sampler="features".'
        )
    if sampler != "auto":
        return sampler
    anchors = len(anchors_of(model))
    return "exact" if ((anchors + steps) ** 3 - anchors**3) / 6 <= _EXACT_WORK else "features"


def anchors_of(model: UncertainPlant) -> Array:
    """The points (N, n_states + n_inputs) at which something is known about the unknown dynamics."""
    if model.data is not None:
        return model.data.points
    size = len(model.kernels) + len(model.plant.inputs.names)
    return np.empty((0, size)) if model.inducing is None else model.inducing


def groups_of(model: UncertainPlant) -> list[Group]:
    """The states that have a kernel, in as few groups as possible."""
    anchors = anchors_of(model)
    found: list[tuple[Kernel, tuple[KernelProduct, ...], Array, dict[int, float]]] = []
    for state, kernel in enumerate(model.kernels):
        if kernel is None:
            continue
        scale = math.prod(k.std for k in kernel.terms[0])
        unit = kernel * scale**-2
        terms, numbers = _layout(unit, anchors.shape[1], 0)
        numbers = np.append((model.noise_std[state] / scale) ** 2, numbers)
        for _, other_terms, other_numbers, scales in found:
            if terms == other_terms and np.allclose(numbers, other_numbers, rtol=1e-13, atol=0):
                scales[state] = scale
                break
        else:
            found.append((unit, terms, numbers, {state: scale}))
    groups = []
    for unit, _, numbers, scales in found:
        graph, own = _traced(json.dumps(unit.to_json()), anchors.shape[1])
        terms = _layout(unit, anchors.shape[1], 1 + len(scales))[0]
        form = Form(tuple(scales), terms, graph, len(numbers) + len(scales))
        constants = np.concatenate([numbers[:1], list(scales.values()), numbers[1:], own])
        noise, least = (0.0, JITTER) if model.data is None else (numbers[0], LEAST_NOISE)
        groups.append(Group(form, constants, *_packed_factor(unit, anchors, noise, least)))
    return groups


@functools.lru_cache(maxsize=64)
def _traced(kernel: str, size: int) -> tuple[str, Array]:
    """From a kernel of `size` arguments to its graph, both as JSON, and the numbers that the graph takes as data."""
    a, b = ca.SX.sym("a", size), ca.SX.sym("b", size)
    function = ca.Function("kernel", [a, b], [ca.cse(Kernel.from_json(json.loads(kernel)).expression(a, b))])
    graph, numbers = expr.constants_as_data(expr.to_graph(function))
    return json.dumps(graph), numbers


def _packed_factor(kernel: Kernel, anchors: Array, noise: float, least: float) -> tuple[Array, float]:
    if not len(anchors):
        return np.empty(0), 0.0
    gram = kernel(anchors, anchors)
    noise = max(noise, least * float(np.mean(np.diag(gram))))
    factor = cholesky(gram + noise * np.eye(len(anchors)))
    np.fill_diagonal(factor, 1 / np.diag(factor))
    return factor[np.tri(len(anchors), dtype=bool)], math.sqrt(noise)


def _layout(kernel: Kernel, size: int, first: int) -> tuple[tuple[KernelProduct, ...], Array]:
    """The form of a kernel of `size` arguments, and its numbers, which will be the constants from `first` on."""
    numbers: list[float] = []

    def factor(k: Primitive) -> Factor:
        columns, lengthscales = zip(*k.columns(size), strict=True)
        form = Factor(_KINDS[type(k)], int(k.nu) if isinstance(k, Matern) else 0, columns, first + len(numbers))
        numbers.extend(length**-2 for length in lengthscales)
        if isinstance(k, Arcsine):
            numbers.append(k.bias**2)
        return form

    terms = []
    for term in kernel.terms:
        terms.append(KernelProduct(tuple(map(factor, term)), first + len(numbers)))
        numbers.append(math.prod(k.std**2 for k in term))
    return tuple(terms), np.array(numbers)
