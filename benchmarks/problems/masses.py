"""Masses on springs between two walls, from which the problem files with `chain` in their names are made."""

from itertools import pairwise

import gpcontrol as gpc


def chain(count, pushed, stiffening=0.5):
    """The plant of `count` masses, of which those with the indices `pushed` have an input."""

    def dynamics(x, u):
        places, speeds = [0, *x[:count], 0], x[count:]
        pulls = [2 * (b - a) + stiffening * (b - a) ** 3 for a, b in pairwise(places)]
        forces = [pulls[i + 1] - pulls[i] - 0.1 * speeds[i] for i in range(count)]
        for push, i in zip(u, pushed, strict=True):
            forces[i] += push
        return [*speeds, *forces]

    states = {f"place {i}": (-1.2, 1.2) for i in range(count)} | {f"speed {i}": (-2.5, 2.5) for i in range(count)}
    return gpc.Plant.from_ode(dynamics, dt=0.2, states=states, inputs={f"push {i}": (-1, 1) for i in pushed})


def measured_chain(count, pushed, stiffening=0.5):
    """The MPC and the model of a chain of which only the places of the pushed masses are measured."""
    plant = chain(count, pushed, stiffening).with_sensors(outputs=[f"place {i}" for i in pushed])
    start = dict.fromkeys(plant.states.names, (-0.3, 0.3))
    model = gpc.UncertainPlant(plant, noise_std={f"speed {i}": 0.001 for i in range(count)}, measurement_std=0.002)
    return gpc.MPC(plant, horizon=20, Q=1, R=0.2, margin=0.03, start=start), model
