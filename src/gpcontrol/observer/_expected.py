"""A model as an observer sees it: the step that it expects, and the variance of what that step leaves out.

Whatever a run draws and the observer does not estimate counts as process noise: the other parameters, the offsets, and
the GP about its mean. That mean is copied by a few kernel functions, as few as the noise allows, and often none.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel, cholesky
from gpcontrol.model import JITTER, Realisations, UncertainPlant
from gpcontrol.plant import pasts

_SAMPLES = 512
# The copy of a GP's mean may miss by this share of the noise. Less buys little accuracy for more flash and time.
_MISS = 0.3
_MOST_POINTS = 32
# The price of a weight, which keeps the copy's terms from cancelling by more than float32 can bear.
_RIDGE = 1e-4


class Expected(NamedTuple):
    """`step` is the function `(x, u, p) -> x⁺`, and `variance` (n_states,) that of the real step about it.

    `parameter_variance` (n_drawn,) is that of each drawn parameter. `step` is the plant's plus `offset` (n_states,),
    and plus a copy of a GP's mean if it `has_gp`. `addition` is the function `(x, u) ->` the sum of those two.
    """

    step: ca.Function
    variance: Array
    parameter_variance: Array
    offset: Array
    has_gp: bool
    addition: ca.Function


def expected(model: UncertainPlant, known: Collection[str]) -> Expected:
    """For an observer that estimates, or is told, the drawn parameters that are `known`."""
    plant, rng, n = model.plant, np.random.default_rng(0), len(model.plant.states)
    conditions = {} if model.posterior is None else model.posterior.effects.conditions
    realisations = model.draw(rng, _SAMPLES, {name: rng.normal(*law, _SAMPLES) for name, law in conditions.items()})
    anchors = model.inducing if model.data is None else model.data.points
    points = _places(model, anchors, rng)
    variance = model.noise_std**2 + _parameter_effect(model, known, realisations, points)
    if model.posterior is None:
        offset, spread = np.zeros(n), model.offset_std**2
        parameter_variance = plant.parameters.only(model.drawn).radius ** 2 / 3
    else:
        offset, spread = realisations.offset.mean(axis=0), realisations.offset.var(axis=0)
        parameter_variance = realisations.parameters.var(axis=0)

    x, u, p = plant.function.sx_in()
    added, variance, has_gp = ca.SX(offset), variance + spread, False
    for i, kernel in enumerate(model.kernels):
        if kernel is None:
            continue
        if anchors is None:
            variance[i] += kernel.diagonal(points).mean()
            continue
        values = realisations.values[:, i] if model.data is None else model.data.values[None, :, i]
        noise = 0.0 if model.data is None else model.noise_std[i] ** 2
        mean, doubt = _conditioned(kernel, anchors, values, noise, points)
        centres, weights, miss = _copy(kernel, points, mean, _MISS**2 * (variance[i] + doubt))
        for centre, weight in zip(centres, weights, strict=True):
            added[i] += weight * kernel.expression(ca.vertcat(x, u), ca.SX(centre))
        variance[i] += doubt + miss
        has_gp |= bool(len(centres))
    step = ca.Function("expected", [x, u, p], [never_undefined(plant.function)(x, u, p) + added])
    return Expected(step, variance, parameter_variance, offset, has_gp, ca.Function("addition", [x, u], [added]))


def never_undefined(step: ca.Function) -> ca.Function:
    """An implicit step is NaN unless it converges more closely than float32 can. Here its last iterate will do."""

    def rewrite(_index: int, _columns: list[ca.SX], name: str, *operands: ca.SX) -> ca.SX | None:
        undefined = name == "if_else_zero" and operands[1].is_constant() and np.isnan(float(operands[1]))
        return ca.SX(0) if undefined else None

    return expr.from_graph(expr.to_graph(step), rewrite)


def _places(model: UncertainPlant, anchors: Array | None, rng: np.random.Generator) -> Array:
    """States and inputs (samples, n_states + n_inputs) at which the plant may be: among its data, if it has any."""
    if anchors is None:
        signals = model.plant.states + model.plant.inputs
        places = signals.sample(rng, _SAMPLES)
        for past in pasts(model.lags):  # A past value is near the present one, and not just anywhere.
            places[:, signals.index(past.name)] = places[:, signals.index(past.signal)]
        return places
    first, second = rng.choice(anchors, (2, _SAMPLES))
    return np.asarray(first + rng.random((_SAMPLES, 1)) * (second - first))


def _parameter_effect(
    model: UncertainPlant, known: Collection[str], realisations: Realisations, points: Array
) -> Array:
    """The mean square (n_states,) by which the parameters that are not `known` move a step."""
    box = model.plant.parameters
    typical = np.array([model.drawn_means.get(name, box.centre[i]) for i, name in enumerate(box.names)])
    drawn = np.tile(typical, (len(points), 1))
    for name, values in zip(model.drawn, realisations.parameters.T, strict=True):
        if name not in known:
            drawn[:, box.index(name)] = values
    x, u = np.split(points, [len(model.plant.states)], axis=1)
    return np.asarray(np.nanmean((model.plant.step(x, u, drawn) - model.plant.step(x, u, typical)) ** 2, axis=0))


def _conditioned(kernel: Kernel, anchors: Array, values: Array, noise: float, points: Array) -> tuple[Array, float]:
    """A GP's mean at `points`, and its average variance there, from draws of its `values` (k, n_anchors)."""
    gram = kernel(anchors, anchors)
    factor = cholesky(gram + max(noise, JITTER * np.mean(np.diag(gram))) * np.eye(len(gram)))
    features, weights = (linalg.solve_triangular(factor, m, lower=True) for m in (kernel(anchors, points), values.T))
    draws = features.T @ weights
    unexplained = np.maximum(kernel.diagonal(points) - np.sum(features**2, axis=0), 0)
    return draws.mean(axis=1), float(np.mean(draws.var(axis=1) + unexplained))


def _copy(kernel: Kernel, points: Array, target: Array, allowed: float) -> tuple[Array, Array, float]:
    """Centres and weights of kernel functions whose sum is near `target` at `points`, and its mean square miss.

    Each centre is the point that lowers the miss most (orthogonal least squares), until the miss is `allowed`.
    """
    count, gram = len(points), kernel(points, points)
    system = np.vstack([gram, _RIDGE * np.diag(np.linalg.norm(gram, axis=0) + 1e-150)])
    columns, wanted = system.copy(), np.append(target, np.zeros(count))
    left, chosen = wanted.copy(), list[int]()
    while np.mean(left[:count] ** 2) > allowed and len(chosen) < _MOST_POINTS:
        gains = (left @ columns) ** 2 / (np.sum(columns**2, axis=0) + 1e-300)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        direction = columns[:, chosen[-1]] / np.linalg.norm(columns[:, chosen[-1]])
        left -= direction * (direction @ left)
        columns -= np.outer(direction, direction @ columns)
    return points[chosen], np.linalg.lstsq(system[:, chosen], wanted)[0], float(np.mean(left[:count] ** 2))
