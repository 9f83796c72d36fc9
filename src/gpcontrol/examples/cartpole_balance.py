"""A pole balanced on a cart: an unstable plant, for which the robust design is a feedback tube."""

import numpy as np

import gpcontrol as gpc

MASS, LENGTH, GRAVITY = 0.5, 0.5, 9.81  # the cart and the pole weigh the same


def cartpole(x, u):
    _, velocity, angle, rate = x
    sin, cos = np.sin(angle), np.cos(angle)
    acceleration = (u[0] + MASS * sin * (LENGTH * rate**2 - GRAVITY * cos)) / (MASS + MASS * sin**2)
    return [velocity, acceleration, rate, (GRAVITY * sin - acceleration * cos) / LENGTH]


plant = gpc.Plant.from_ode(
    cartpole,
    dt=0.05,
    states={"position": (-1, 1), "velocity": (-2, 2), "angle": (-0.3, 0.3), "rate": (-2, 2)},
    inputs={"force": (-10, 10)},
)
# With a shorter horizon, reaching the terminal set makes the law steep and fewer states feasible.
mpc = gpc.RobustMPC(plant, horizon=45, Q=[1, 0.25, 10, 0.25], R=[0.1])
