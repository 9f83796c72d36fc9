"""The current loop of a permanent-magnet motor at 8 kHz, within circles of current and voltage (GRAMPC's constants)."""

import gpcontrol as gpc

RESISTANCE, INDUCTANCE, FLUX = 3.5, 0.0175, 0.17
CURRENT, VOLTAGE = 10, 323


def motor(x, u, p):
    (i_d, i_q), speed = x, p[0]
    return [
        (u[0] - RESISTANCE * i_d + INDUCTANCE * speed * i_q) / INDUCTANCE,
        (u[1] - RESISTANCE * i_q - (FLUX + INDUCTANCE * i_d) * speed) / INDUCTANCE,
    ]


def circles(x, u, p):
    return [x[0] ** 2 + x[1] ** 2 - CURRENT**2, u[0] ** 2 + u[1] ** 2 - VOLTAGE**2]


plant = gpc.Plant.from_ode(
    motor,
    dt=1 / 8000,
    states={"id": (-CURRENT, CURRENT), "iq": (-CURRENT, CURRENT)},
    inputs={"ud": (-VOLTAGE, VOLTAGE), "uq": (-VOLTAGE, VOLTAGE)},
    parameters={"w": (0, 1000), "iq_ref": (-9.5, 9.5)},
    constraints=circles,
)
mpc = gpc.RobustMPC(plant, horizon=10, Q=[8, 200], R=0.001, equilibrium=lambda p: {"id": 0, "iq": p[1]})
