"""A rigid quadrotor with twelve states and four thrusts, unstable in every direction."""

from numpy import cos, sin, tan

import gpcontrol as gpc


def drone(state, u):
    """It weighs 1 kg. `a`, `b` and `c` are the Euler angles, and `p`, `q` and `r` the rates in its own frame."""
    _, _, _, a, b, c, vx, vy, vz, p, q, r = state
    thrust, turn = u[0] + u[1] + u[2] + u[3], q * sin(a) + r * cos(a)
    return [
        vx,
        vy,
        vz,
        p + turn * tan(b),
        q * cos(a) - r * sin(a),
        turn / cos(b),
        thrust * (cos(a) * sin(b) * cos(c) + sin(a) * sin(c)),
        thrust * (cos(a) * sin(b) * sin(c) - sin(a) * cos(c)),
        thrust * cos(a) * cos(b) - 9.81,
        15 * (u[1] - u[3]) - 0.8 * q * r,
        15 * (u[2] - u[0]) + 0.8 * p * r,
        (u[0] - u[1] + u[2] - u[3]) / 0.9,
    ]


def within(**sizes):
    return {name: (-size, size) for name, size in sizes.items()}


plant = gpc.Plant.from_ode(
    drone,
    dt=0.05,
    substeps=1,
    states=within(x=2, y=2, z=1, a=0.6, b=0.6, c=1, vx=2, vy=2, vz=2, p=6, q=6, r=3),
    inputs=dict.fromkeys(["u1", "u2", "u3", "u4"], (0, 5)),
)
mpc = gpc.MPC(
    plant,
    horizon=25,
    Q=[10, 10, 10, 1, 1, 2, 1, 1, 1, 0.1, 0.1, 0.1],
    R=0.5,
    margin=0.03,
    equilibrium={"x": 0, "y": 0, "z": 0, "c": 0},
    start=within(x=1.5, y=1.5, z=0.8, a=0.4, b=0.4, c=0.5, vx=1.5, vy=1.5, vz=1.5, p=2, q=2, r=1),
)
