"""Controllers with random numbers, which need no training."""

import functools
from pathlib import Path

import numpy as np

import gpcontrol as gpc
from gpcontrol.controller import CompiledFormula, Formula, Polynomial, RidgeLaw
from gpcontrol.plant import Signature


def ridge_law(plant, *, units=(8, 8), gain=None, noise=0.3, seed=0):
    """`gain @ x` plus a random network of about the size `noise`."""
    rng = np.random.default_rng(seed)
    previous = bool(np.isfinite(plant.rate_limits).any())
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous)
    box, nx, nu, n_parameters = signature.arguments, len(plant.states), len(plant.inputs), len(plant.parameters)
    layers = [rng.normal(size=(n, len(box) + 1 + sum(units[:k]))) for k, n in enumerate((*units, nu))]
    layers = [layer / np.sqrt(layer.shape[1]) for layer in layers]
    layers[-1] *= noise * plant.inputs.radius[:, None]
    if gain is not None:
        layers[-1][:, :nx] += np.array(gain) * plant.states.radius
    rest = Polynomial(np.zeros((1, n_parameters)), np.zeros((1, nx + nu)))
    return RidgeLaw(signature, rest, 1 / box.radius, tuple(layers), anchored=True)


def formula_of(plant, law=None, *, precision="float32"):
    law = law or ridge_law(plant)
    return Formula.of(
        law,
        plant,
        precision=precision,
        box=law.signature.arguments,
        rest=np.zeros(len(plant.inputs)),
        limits=np.array([plant.inputs.low, plant.inputs.high]),
        moves=np.outer([-1, 1], plant.rate_limits),
    )


@functools.cache
def format_1(name="default"):
    return gpc.load(Path(__file__).parent / "distillation" / f"format-1-{name}.gpc")


def controller_of(formula):
    """With a borrowed certificate, which nothing here reads."""
    return gpc.Controller(formula, format_1().certificate, vectors=CompiledFormula(formula).record(), problem={})
