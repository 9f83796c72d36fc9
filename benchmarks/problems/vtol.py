"""A planar aircraft that hovers in a side wind, on two rotors: six states and a parameter."""

import numpy as np

import gpcontrol as gpc


def aircraft(x, u, p):
    _, _, roll, across, up, rolling = x
    thrust, drag = u[0] + u[1], 0.3 * (p[0] - across)
    return [across, up, rolling, drag - thrust * np.sin(roll), thrust * np.cos(roll) - 9.81, 12 * (u[0] - u[1])]


states = {"y": (-3, 3), "z": (-2, 2), "roll": (-0.7, 0.7), "across": (-3, 3), "up": (-3, 3), "rolling": (-5, 5)}
plant = gpc.Plant.from_ode(
    aircraft, dt=0.05, states=states, inputs={"left": (0, 9), "right": (0, 9)}, parameters={"wind": (-4, 4)}
)
start = {name: (0.7 * low, 0.7 * high) for name, (low, high) in states.items()}
mpc = gpc.MPC(
    plant, horizon=25, Q=[10, 10, 1, 1, 1, 0.1], R=0.3, margin=0.03, equilibrium={"y": 0, "z": 0}, start=start
)
