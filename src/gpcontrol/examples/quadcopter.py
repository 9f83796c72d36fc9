"""A quadcopter of ten states beside a wall: the model and weights of Hose, Köhler, Zeilinger and Trimpe."""

import numpy as np

import gpcontrol as gpc


def quadcopter(state, u):
    """The first two inputs command the tilts `a` and `b`, and the third is the thrust beyond hovering."""
    _, _, _, vx, vy, vz, a, wa, b, wb = state
    accelerations = [9.81 * np.tan(a), 9.81 * np.tan(b), 0.7 * u[2]]
    return [vx, vy, vz, *accelerations, wa - 8 * a, 40 * u[0] - 80 * a, wb - 8 * b, 40 * u[1] - 80 * b]


WALL, TILT = 0.145, np.pi / 9
plant = gpc.Plant.from_ode(
    quadcopter,
    dt=0.1,
    substeps=2,
    states={
        "x": (-3, WALL),
        **dict.fromkeys(["y", "z", "vx", "vy", "vz"], (-3, 3)),
        "a": (-TILT, TILT),
        "wa": (-6, 6),
        "b": (-TILT, TILT),
        "wb": (-6, 6),
    },
    inputs={"u1": (-0.6, 0.6), "u2": (-0.6, 0.6), "u3": (-14, 4)},
)
mpc = gpc.MPC(
    plant,
    horizon=20,
    Q=[20, 20, 20, 1, 1, 1, 0.01, 0.01, 0.01, 0.01],
    R=[8, 8, 0.8],
    margin=0.03,
    equilibrium={"x": 0, "y": 0, "z": 0},
    start={
        "x": (-2.5, WALL),
        **dict.fromkeys(["y", "z"], (-2.5, 2.5)),
        **dict.fromkeys(["vx", "vy", "vz"], (-2, 2)),
        **dict.fromkeys(["a", "b"], (-0.3, 0.3)),
        **dict.fromkeys(["wa", "wb"], (-3, 3)),
    },
)
