"""The example `quadcopter` with only its positions and angles measured, under noise and one step of delay."""

import gpcontrol as gpc
from gpcontrol.examples import quadcopter

plant = quadcopter.plant.with_sensors(outputs=["x", "y", "z", "a", "b"], delay=1)
model = gpc.UncertainPlant(plant, noise_std=dict.fromkeys(["vx", "vy", "vz", "wa", "wb"], 0.005), measurement_std=0.002)
mpc = gpc.MPC(
    plant,
    horizon=20,
    Q=[20, 20, 20, 1, 1, 1, 0.01, 0.01, 0.01, 0.01],
    R=[8, 8, 0.8],
    margin=0.03,
    equilibrium={"x": 0, "y": 0, "z": 0},
    start={
        "x": (-2.5, -0.5),
        **dict.fromkeys(["y", "z"], (-2, 2)),
        **dict.fromkeys(["vx", "vy", "vz", "wa", "wb"], (-1, 1)),
        **dict.fromkeys(["a", "b"], (-0.15, 0.15)),
    },
)
options = {"model": model, "risk": 0.01}
