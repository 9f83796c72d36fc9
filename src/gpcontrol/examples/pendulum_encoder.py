"""An inverted pendulum with only a noisy encoder, under a load that nobody measures."""

import numpy as np

import gpcontrol as gpc


def pendulum(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0] + p[0])]


plant = gpc.Plant(
    pendulum,
    dt=0.1,
    states={"angle": (-np.pi / 2, 9 * np.pi / 8), "rate": (-3, 3)},
    inputs={"torque": (-5, 5)},
    parameters={"load": (-1, 1)},
    outputs=["angle"],
)
# The model draws the load and the MPC takes it, so the observer estimates it. That leaves no steady error.
model = gpc.UncertainPlant(plant, noise_std={"rate": 0.005}, measurement_std={"angle": 0.005}, unknown=["load"])
mpc = gpc.RobustMPC(
    plant,
    horizon=20,
    Q=[10, 1],
    R=[1],
    tolerance=0.118,
    equilibrium={"angle": 0},
    start={"angle": (-0.8, 2.5), "rate": (-1, 1)},
)
options = {"model": model}
