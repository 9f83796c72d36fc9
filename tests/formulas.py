"""Controllers with random numbers, which need no training."""

import dataclasses
import functools
from pathlib import Path

import casadi as ca
import numpy as np

import gpcontrol as gpc
from gpcontrol import expr
from gpcontrol.controller import STAGES, Check, CompiledFormula, Formula, Polynomial, Projection, RidgeLaw
from gpcontrol.observer import design_observer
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


def previewing(*, states=3, previewed=2, ahead=10, components=4, units=(16, 8), precision="float32"):
    """The formula of a random law that reads a preview. Its parameter "load" has none, and its rest is a graph."""
    rng, names = np.random.default_rng(0), [f"path {i}" for i in range(previewed)]
    plant = gpc.Plant(
        None,
        dt=0.1,
        states={f"x{i}": (-2, 3) for i in range(states)},
        inputs={"u": (-5, 5), "v": (-4, 6)},
        parameters={names[0]: (-1, 2), "load": (0.5, 1.5)} | dict.fromkeys(names[1:], (-1, 2)),
        rate_limits={"v": 20.0},
    )
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, True, tuple(names), ahead)
    p = ca.SX.sym("p", len(plant.parameters))
    rest = expr.to_graph(ca.Function("rest", [p], [ca.vertcat(*[p[0]] * states, p[1] * ca.sin(p[0]), 0.5)]))
    basis = np.linalg.qr(rng.normal(size=(previewed * ahead, components)))[0].T
    projection = Projection(basis, rng.uniform(0.5, 1, previewed * ahead), np.full(components, 0.4), 1e-3)
    features = states + len(plant.parameters) + 2 + components
    layers = [rng.normal(0, 0.1, (n, features + 1 + sum(units[:k]))) for k, n in enumerate((*units, 2))]
    law = RidgeLaw(signature, rest, rng.uniform(0.5, 1, features), tuple(layers), True, projection)
    return formula_of(plant, law, precision=precision)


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


def with_check(formula, plant, *, margin=0.01, goal=0.05, latest=150):
    """A check whose goal is a ball about the origin, in half-ranges."""
    argument, u = ca.SX.sym("argument", len(formula.box)), ca.SX.sym("u", len(plant.inputs))
    nx, n_parameters = len(plant.states), len(plant.parameters)
    x, p = argument[:nx], argument[list(range(nx, nx + n_parameters)), 0]
    results = [plant.function(x, u, p), plant.constraints(x, u, p), ca.norm_2(x / plant.states.radius) / goal - 1]
    model = expr.to_graph(ca.Function("model", [argument, u], [ca.densify(ca.vertcat(*results))]))
    each = np.append(np.tile(margin * plant.states.radius, 2), np.zeros(plant.constraints.numel_out(0)))
    check = Check(formula.signature, model, np.outer(np.linspace(0, 1, STAGES), each), 3, 0, latest)
    return dataclasses.replace(formula, check=check)


def crane(**options):
    """A little of everything: a sine, a parameter, a rate limit, and constraints with and without the input."""
    return gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1] + 0.02 * u[1], x[1] + 0.1 * (p[0] * np.sin(x[0]) + u[0])],
        dt=0.1,
        states={"angle": (-2, 2), "rate": (-1.5, 1.5)},
        inputs={"torque": (-3, 3), "trim": (-3, 3)},
        parameters={"weight": (0.5, 1.5)},
        rate_limits={"torque": 2.0},
        constraints=lambda x, u, p: [u[0] ** 2 + u[1] ** 2 - 8, x[0] + x[1] - 2.2],
        **options,
    )


@functools.cache
def complete(observed=False, precision="float32"):
    """A controller of the crane with every optional part, or with all but the observer."""
    plant = crane(outputs=["angle"], delay=1) if observed else crane()
    law = ridge_law(plant, gain=[[-4, -2.5], [-2, 0]], noise=0.02)
    formula = with_check(formula_of(plant, law, precision=precision), plant)
    if observed:
        model = gpc.UncertainPlant(plant, noise_std=0.002, measurement_std=0.005)
        formula = dataclasses.replace(formula, observer=design_observer(model, law.signature))
    return controller_of(formula)
