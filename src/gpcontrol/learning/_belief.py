"""What a learning controller believes at the start of a run."""

import functools
import operator
from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.gp.kernels import SquaredExponential
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant

_LEAST_NOISE = 1e-6
_DRAWS = 512


@dataclass(frozen=True, eq=False)
class Belief:
    """A known `plant` plus a Gaussian process for each state in `kernels`, as seen through the sensors.

    `noise` (n_states,) is the variance of a residual computed from two readings. What is known beforehand stands as
    `values` (N, n_states) with `variances` (N, n_states) at `points` (N, n_states + n_inputs).
    """

    plant: Plant
    kernels: dict[int, Kernel]
    noise: Array
    measurement_std: Array
    points: Array
    values: Array
    variances: Array


def known_plant(model: Plant | UncertainPlant) -> Plant:
    """A plant as it is, or an `UncertainPlant`'s with its uncertain parameters at their typical values."""
    if isinstance(model, Plant):
        return model
    if not isinstance(model, UncertainPlant):
        raise Error(f"A controller is designed for a gpc.Plant or a gpc.UncertainPlant, not {type(model).__name__}.")
    return model.plant.fix(model.drawn_means)


def belief_of(model: Plant | UncertainPlant) -> Belief:
    plant = known_plant(model)
    if isinstance(model, Plant):
        raise Error(
            "A controller that learns needs to know what is uncertain. Pass gpc.UncertainPlant(plant, kernel=...)."
        )
    box = plant.states + plant.inputs
    middle = dict(zip(model.plant.parameters.names, model.plant.parameters.centre, strict=True))
    realisations = model.draw(np.random.default_rng(0), _DRAWS, {name: middle[name] for name in model.conditions})
    kernels = {}
    for state, (kernel, offset) in enumerate(
        zip(model.kernels, np.sqrt(np.mean(realisations.offset**2, axis=0)), strict=True)
    ):
        parts = [kernel] if kernel else []
        if offset > 0:
            parts.append(SquaredExponential(lengthscale=1e3 * box.radius, std=offset))
        if parts:
            kernels[state] = functools.reduce(operator.add, parts)
    if not kernels:
        raise Error(
            "The controller's model leaves nothing to learn. Give its UncertainPlant a kernel or an offset_std."
        )
    sensor_noise = _sensor_noise(model)
    a, _ = plant.linearise(plant.states.centre, plant.inputs.centre, plant.parameters.centre)
    noise = model.noise_std**2 + (np.eye(len(a)) + np.nan_to_num(a) ** 2) @ sensor_noise**2
    samples = box.sample(np.random.default_rng(0), 64)
    for state, kernel in kernels.items():
        noise[state] = max(noise[state], _LEAST_NOISE * kernel.diagonal(samples).mean())
    if model.data is not None:
        points, values, variances = model.data.points, model.data.values, np.zeros_like(model.data.values)
    else:
        points = np.empty((0, len(box))) if model.inducing is None else model.inducing
        drawn = realisations.values + realisations.offset[:, :, None]
        values, variances = drawn.mean(axis=0).T, drawn.var(axis=0).T
    return Belief(plant, kernels, noise, sensor_noise, points, values, variances + noise)


def _sensor_noise(model: UncertainPlant) -> Array:
    """By state. A controller learns from the steps that it sees, so it must see each state and the input that acted."""
    plant = model.plant
    if plant.unmeasured or plant.delay:
        cause = f"does not measure {list(plant.unmeasured)}" if plant.unmeasured else f"has a delay of {plant.delay}"
        raise Error(
            f"A learning controller needs every state measured and no delay, but its model's plant {cause}. "
            "Use gpc.LQR or an MPC, which a forecast puts behind an observer."
        )
    return model.measurement_std[[plant.output_states.index(i) for i in range(len(plant.states))]]
