"""Gymnasium's pendulum, swung up by a motor too weak to lift it. The law jumps, and the goal is upright on any turn."""

import numpy as np

import gpcontrol as gpc


def pendulum(x, u):
    rate = x[1] + 0.05 * (15 * np.sin(x[0]) + 3 * u[0])
    return [x[0] + 0.05 * rate, rate]


def drop(x):
    """How far the tip is below its highest point, in lengths of the pendulum."""
    return 1 - np.cos(x[0])


plant = gpc.Plant(
    pendulum,
    dt=0.05,
    states={"angle": (-2 * np.pi - 1, 2 * np.pi + 1), "rate": (-8, 8)},
    inputs={"torque": (-2, 2)},
)
mpc = gpc.MPC(
    plant,
    horizon=40,
    cost=lambda x, u: 2 * drop(x) + 0.1 * x[1] ** 2 + 0.001 * u[0] ** 2,
    terminal_cost=lambda x: 20 * drop(x) + x[1] ** 2,
    goal=lambda x: [drop(x) - 0.01, x[1] - 0.2, -x[1] - 0.2],
    start={"angle": (-np.pi, np.pi), "rate": (-1, 1)},
)
options = {"risk": 0.01}
