"""A well that fills a water tower under a changing tariff, while a town draws from it. Time is in hours."""

import gpcontrol as gpc

AREA, HEIGHT, STEPS = 120, 30, 96


def tower(x, u, p):
    """Pumping draws the well down, and it recovers in a few hours. Flows are in cubic metres an hour."""
    (_, drawdown), (flow,), (_, demand) = x, u, p
    return [(flow - demand) / AREA, (0.15 * flow - drawdown) / 3]


def kilowatts(x, u):
    head = HEIGHT + x[0] + x[1] + 0.001 * u[0] ** 2
    return 9.81 * u[0] * head / (3600 * 0.7)


plant = gpc.Plant.from_ode(
    tower,
    dt=1,
    states={"level": (1, 6), "drawdown": (-1, 14)},
    inputs={"flow": (0, 110)},
    parameters={"price": (0.08, 0.4), "demand": (10, 70)},
)
tariff = gpc.missions.steps(plant, "price", steps=STEPS, hold=(3, 8))
town = gpc.missions.smooth(plant, "demand", steps=STEPS, speed=8)
mpc = gpc.MPC(
    plant,
    horizon=24,
    preview=["price", "demand"],
    cost=lambda x, u, p: p[0] * kilowatts(x, u),
    terminal_cost=lambda x: -0.035 * AREA * x[0],
    margin=0.05,
    missions=tariff | town,
    start={"level": (2, 5), "drawdown": (0, 10)},
    goal=False,
    watch={"kilowatts": lambda x, u, p: kilowatts(x, u)},
)
