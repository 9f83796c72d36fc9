"""The example `crazyflie` with exact states and no delay. The controller is told `lightness`."""

import gpcontrol as gpc
from gpcontrol.examples.crazyflie import HORIZON, STEPS, each, error, flights, plant, within

mpc = gpc.MPC(
    plant.with_sensors(),
    horizon=HORIZON,
    preview=["x_ref", "y_ref", "z_ref"],
    Q=each("x y z", 1000) | {"qz": 40} | each("p q r", 0.02),
    R=2,
    margin=0.03,
    equilibrium=lambda p: {"x": p[0], "y": p[1], "z": p[2], "qw": 1, "qz": 0},
    missions=flights,
    start=within(p=0.5, q=0.5, r=0.5),
    goal=lambda x, p: error(x, None, p) - 0.05,
    watch={"error": error},
)
options = {"steps": STEPS}
