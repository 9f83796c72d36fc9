"""A heat pump that knows a day of prices and weather ahead, and heats a house when that is cheap."""

import numpy as np

import gpcontrol as gpc

HOURS = 7 * 24

# One zone of ETH's RC building simulator, in hours, kW and °C.
plant = gpc.Plant(
    lambda x, u, p: [0.97515 * x[0] + 0.54341 * u[0] + 0.02485 * p[1] + 0.0573],
    dt=1,
    states={"T": (14, 27)},
    inputs={"heat": (0, 2.5)},
    parameters={"price": (0, 0.7), "outside": (-20, 20), "comfort": (17, 21)},
)


def discomfort(x, u, p):
    """By how many degrees the room is too cold or too warm."""
    return np.maximum(p[2] - x[0], 0) + np.maximum(x[0] - 23, 0)


def cost(x, u, p):
    price, lift = p[0], 50 - p[1]
    performance = 6.81 - 0.121 * lift + 0.00063 * lift**2
    return price * u[0] / performance + 0.5 * discomfort(x, u, p) + 0.001 * u[0] ** 2


def weeks(rng, n):
    """A week from any hour of the day. Prices peak in the morning and the evening, and the weather wanders."""
    hours = rng.integers(24, size=(n, 1)) + np.arange(HOURS)
    day, clock = np.divmod(hours, 24)
    tariff = 0.15 + 0.2 * np.exp(-((clock - 8) ** 2) / 4.5) + 0.3 * np.exp(-((clock - 18) ** 2) / 4.5)
    wandering = np.cumsum(rng.normal(0, 0.03, (n, HOURS)), axis=1) + rng.uniform(-np.pi / 2, np.pi / 2, (n, 1))
    return {
        "price": tariff * np.take_along_axis(rng.uniform(0.7, 1.3, (n, 8)), day, axis=1),
        "outside": 10 * np.sin(wandering) + rng.uniform(2, 6, (n, 1)) * np.cos(2 * np.pi * (clock - 15) / 24),
        "comfort": np.where((clock >= 7) & (clock < 22), 20.5, 18),
    }


mpc = gpc.MPC(
    plant,
    horizon=24,
    preview=["price", "outside", "comfort"],
    cost=cost,
    terminal_cost=lambda x: -0.092 * x[0],
    missions=weeks,
    start={"T": (18, 23)},
    goal=False,
    watch={"discomfort": discomfort},
)
options = {"risk": 0.01}
