"""A gantry crane whose hook follows a path that is known ahead, on a rope whose length differs from run to run."""

import numpy as np

import gpcontrol as gpc


def crane(x, u, p):
    (_, speed, swing, rate), rope = x, p[1]
    return [speed, u[0], rate, -(9.81 * np.sin(swing) + u[0] * np.cos(swing)) / rope - 0.02 * rate]


def miss(x, p):
    """How far the hook is from the path, in metres."""
    return x[0] + p[1] * np.sin(x[2]) - p[0]


plant = gpc.Plant.from_ode(
    crane,
    dt=0.1,
    states={"trolley": (-5, 5), "speed": (-1.8, 1.8), "swing": (-0.3, 0.3), "rate": (-0.8, 0.8)},
    inputs={"acceleration": (-2, 2)},
    parameters={"path": (-4, 4), "rope": (2, 4)},
)
paths = gpc.missions.smooth(plant, "path", steps=250, speed=1.2, acceleration=0.8)
mpc = gpc.MPC(
    plant,
    horizon=30,
    preview=["path"],
    cost=lambda x, u, p: 50 * miss(x, p) ** 2 + 2 * x[3] ** 2 + 0.3 * u[0] ** 2,
    terminal_cost=lambda x, p: 200 * miss(x, p) ** 2 + 10 * x[3] ** 2,
    equilibrium=lambda p: {"trolley": p[0]},
    margin=0.03,
    missions=paths.starting_near({"trolley": "path"}, within=0.3),
    start={"speed": (-0.3, 0.3), "swing": (-0.05, 0.05), "rate": (-0.05, 0.05)},
    goal=lambda x, p: abs(miss(x, p)) - 0.1,
    watch={"miss": lambda x, u, p: abs(miss(x, p))},
)
