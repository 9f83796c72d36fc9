"""The stirred tank of ALKIA-X (Tokmak et al.): a long horizon, a given design and a very steep law."""

import numpy as np

import gpcontrol as gpc

TOLERANCE = 0.0051


def tank(x, u):
    """The states and the input are measured from the set-point."""
    concentration, temperature, coolant = x[0] + 0.2632, x[1] + 0.6519, u[0] + 0.7583
    reaction = 300 * concentration * np.exp(-5 / temperature)
    return [
        (1 - concentration) / 20 - reaction,
        (0.3947 - temperature) / 20 + reaction - 0.117 * coolant * (temperature - 0.3816),
    ]


def tightening(step):
    share = 1 - 0.0022 * (1 - 0.9913 ** (step / 2)) / (1 - 0.9913**0.5)
    state = share * np.array([-0.2, 0.2])
    return {"x1": state, "x2": state, "u": share * (1 - TOLERANCE) * np.array([-0.7583, 1.2417])}


plant = gpc.Plant.from_ode(
    tank,
    dt=0.1,
    method="euler",
    states={"x1": (-0.2, 0.2), "x2": (-0.2, 0.2)},
    inputs={"u": (-0.7583, 1.2417)},
)
mpc = gpc.MPC(
    plant,
    horizon=180,
    Q=[1, 1],
    R=[1e-4],
    equilibrium={"x1": 0, "x2": 0, "u": 0},
    terminal_cost=[[33.2120, -3.6133], [-3.6133, 6.6498]],
    terminal_level=9.2592e-5,
    tightening=tightening,
    tolerance=TOLERANCE,
)
options = {"precision": "float64"}
