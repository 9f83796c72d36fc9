"""The Van de Vusse reactor of do-mpc's examples: stiff, in physical units, with two inputs and move penalties."""

import numpy as np

import gpcontrol as gpc


def reactor(x, u):
    """Time is in hours, and temperatures in °C."""
    CA, CB, TR, TK = x
    F, Q = u
    k1 = 1.287e12 * np.exp(-9758.3 / (TR + 273.15))
    k3 = 9.043e9 * np.exp(-8560 / (TR + 273.15))
    capacity, transfer = 0.9342 * 3.01, 4032 * 0.215
    heat = 4.2 * k1 * CA - 11 * k1 * CB - 41.85 * k3 * CA**2
    return [
        F * (5.1 - CA) - k1 * CA - k3 * CA**2,
        -F * CB + k1 * CA - k1 * CB,
        -heat / capacity + F * (130 - TR) + transfer * (TK - TR) / (10.01 * capacity),
        (Q + transfer * (TR - TK)) / 10,
    ]


def miss(x):
    return (x[0] - 0.7) ** 2 + (x[1] - 0.6) ** 2


plant = gpc.Plant.from_ode(
    reactor,
    dt=0.005,
    method="radau",
    states={"CA": (0.1, 2), "CB": (0.1, 2), "TR": (50, 140), "TK": (50, 140)},
    inputs={"F": (5, 100), "Q": (-8500, 0)},
)
mpc = gpc.MPC(
    plant,
    horizon=20,
    cost=lambda x, u: miss(x),
    terminal_cost=miss,
    terminal_limits=False,
    move_penalty=[0.1 / 100**2, 0.001 / 2000**2],
)
options = {"risk": 0.01}
