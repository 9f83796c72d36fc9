"""A car at 15 m/s that sees the road ahead: its bends, and a corridor that narrows round parked cars."""

import numpy as np

import gpcontrol as gpc

DT, STEPS, SPEED = 0.1, 300, 15
MASS, INERTIA, FRONT, REAR = 1093.3, 1791.6, 1.1562, 1.4227  # CommonRoad's vehicle 2


def grip(slip):
    """A tyre's force sideways, for each metre between the other axle and the centre of mass."""
    return 1.0489 * 9.81 * MASS * np.sin(1.3507 * np.arctan(15.47 * slip)) / (FRONT + REAR)


def car(x, u, p):
    """A bicycle, at `n` to the left of the centre line and at the angle `mu` to it. The line's curvature is `kappa`."""
    (n, mu, vx, vy, r, delta), (steer_rate, accel), kappa = x, u, p[0]
    front = REAR * grip(delta - np.arctan((vy + FRONT * r) / vx))
    rear = FRONT * grip(-np.arctan((vy - REAR * r) / vx))
    return [
        vx * np.sin(mu) + vy * np.cos(mu),
        r - kappa * (vx * np.cos(mu) - vy * np.sin(mu)) / (1 - n * kappa),
        accel - front * np.sin(delta) / MASS + vy * r,
        (front * np.cos(delta) + rear) / MASS - vx * r,
        (FRONT * front * np.cos(delta) - REAR * rear) / INERTIA,
        steer_rate,
    ]


plant = gpc.Plant.from_ode(
    car,
    dt=DT,
    substeps=2,
    states={
        "n": (-4, 4),
        "mu": (-0.5, 0.5),
        "vx": (8, 20),
        "vy": (-1.5, 1.5),
        "r": (-0.8, 0.8),
        "delta": (-0.25, 0.25),
    },
    inputs={"steer_rate": (-0.4, 0.4), "accel": (-5, 2.5)},
    parameters={"kappa": (-0.02, 0.02), "left": (-1.2, 3), "right": (-3, 1.2)},
    constraints=lambda x, u, p: [x[0] - p[1], p[2] - x[0]],
)


def bends(rng, n):
    """Two sines, of which each half wave is at least 50 m long. The car starts in the turn that the road asks for."""
    rates, phases = np.pi / rng.uniform(50, 250, (n, 2, 1)), rng.uniform(0, 2 * np.pi, (n, 2, 1))
    sizes = 0.02 * rng.dirichlet([2, 2, 1], n)[:, :2, None]
    kappa = (sizes * np.sin(rates * SPEED * DT * np.arange(STEPS) + phases)).sum(axis=1)
    return {"kappa": kappa, "r": SPEED * kappa[:, 0], "delta": (FRONT + REAR) * kappa[:, 0]}


def parked_cars(rng, n):
    """Every 6 to 12 s one edge jumps inwards, for 0.5 to 1.5 s. The first may be in sight, but is 2 s away at least."""
    times, edges = DT * np.arange(STEPS), np.full((2, n, STEPS), 3.0)
    begins = rng.uniform(2, 12, (n, 1))
    while begins.min() < times[-1]:
        beside = (begins <= times) & (times < begins + rng.uniform(0.5, 1.5, (n, 1)))
        on_side = rng.integers(2, size=(n, 1)) == np.arange(2)[:, None, None]
        edges = np.where(beside & on_side, rng.uniform(-1.2, 3, (n, 1)), edges)
        begins += rng.uniform(6, 12, (n, 1))
    return {"left": edges[0], "right": -edges[1]}


def astray(x):
    n, mu, vx, vy, _, _ = x
    return n**2 + 10 * mu**2 + 0.5 * (vx - SPEED) ** 2 + vy**2


mpc = gpc.MPC(
    plant,
    horizon=25,
    preview=["kappa", "left", "right"],
    cost=lambda x, u: astray(x) + 30 * u[0] ** 2 + 0.2 * u[1] ** 2,
    terminal_cost=lambda x: 5 * astray(x),
    margin={"n": 0.2},
    missions=lambda rng, n: bends(rng, n) | parked_cars(rng, n),
    start={"n": (-1, 1), "mu": (-0.05, 0.05), "vx": (13, 17), "vy": (-0.2, 0.2)},
    goal=False,
    watch={"offset": lambda x, u, p: abs(x[0]), "speed error": lambda x, u, p: abs(x[2] - SPEED)},
)
options = {"risk": 0.01}
