"""The pendulum as a servo: a target angle that is set at run time, and a torque with a rate limit."""

import numpy as np

import gpcontrol as gpc


def pendulum(x, u, p):
    return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])]


plant = gpc.Plant(
    pendulum,
    dt=0.1,
    states={"angle": (-np.pi / 2, 9 * np.pi / 8), "rate": (-3, 3)},
    inputs={"torque": (-5, 5)},
    parameters={"target": (-0.5, 0.5)},
    rate_limits={"torque": 2},
)
mpc = gpc.RobustMPC(plant, horizon=20, Q=[10, 1], R=[1], equilibrium=lambda p: {"angle": p[0]})
