"""A stiff heat exchanger: twelve cells of fluid, each with a thin wall that follows the steam within milliseconds."""

import numpy as np

import gpcontrol as gpc

CELLS = 12


def exchanger(x, u):
    fluid, wall = x[:CELLS], x[CELLS:]
    flow = 2 * (1 + 0.3 * np.tanh(fluid)) * (wall - fluid)
    return [*(0.3 * CELLS * (np.append(0, fluid[:-1]) - fluid) + flow / 4), *(400 * (u[0] - wall - 0.3 * flow))]


states = {f"fluid{i}": (-1, 1) for i in range(CELLS)} | {f"wall{i}": (-2, 2) for i in range(CELLS)}
middle, outlet = f"fluid{CELLS // 2}", f"fluid{CELLS - 1}"
plant = gpc.Plant.from_ode(
    exchanger, dt=0.2, method="radau", states=states, inputs={"steam": (-1.5, 1.5)}, outputs=[middle, outlet]
)
mpc = gpc.MPC(plant, horizon=15, Q={outlet: 10}, R=0.3, start=dict.fromkeys(states, (-0.3, 0.3)))
model = gpc.UncertainPlant(plant, noise_std=1e-3, measurement_std=3e-3)
options = {"model": model, "risk": 0.01}
