"""The pendulum with the norm cost and the ingredients that Rose et al. published.

Some of the conditions for robustness fail with these ingredients, and `print(mpc)` shows which.
"""

import numpy as np

import gpcontrol as gpc


def pendulum(x, u):
    return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])]


plant = gpc.Plant(
    pendulum,
    dt=0.1,
    states={"angle": (-np.pi / 2, 9 * np.pi / 8), "rate": (-3, 3)},
    inputs={"torque": (-5, 5)},
)
# The tolerance, 0.118, follows from the gap between the two levels.
mpc = gpc.RobustMPC(
    plant,
    horizon=20,
    Q=[10, 1],
    R=[1],
    cost="norm",
    lipschitz=(1.1, 0.1),
    terminal_cost=17.63 * np.array([[114.19, 48.56], [48.56, 35.17]]),
    terminal_gain=[-3.8527, -2.9613],
    terminal_level=36.92,
    outer_level=41.94,
)
