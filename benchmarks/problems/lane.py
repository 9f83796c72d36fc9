"""A car that keeps its lane in a bend, on tyres that saturate: four states, two parameters and a rate limit."""

import numpy as np

import gpcontrol as gpc


def car(x, u, p):
    _, heading, slip, yaw = x
    speed, bend = p
    front = 7000 * np.tanh(9 * (u[0] - (slip + 1.2 * yaw) / speed))
    rear = 7000 * np.tanh(-11 * (slip - 1.5 * yaw) / speed)
    across = speed * np.sin(heading) + slip * np.cos(heading)
    return [across, yaw - speed * bend, (front + rear) / 1400 - speed * yaw, (1.2 * front - 1.5 * rear) / 2400]


plant = gpc.Plant.from_ode(
    car,
    dt=0.05,
    states={"offset": (-1.5, 1.5), "heading": (-0.3, 0.3), "slip": (-2, 2), "yaw": (-0.8, 0.8)},
    inputs={"steer": (-0.3, 0.3)},
    parameters={"speed": (10, 25), "bend": (-0.005, 0.005)},
    rate_limits={"steer": 0.03},
)
start = {"offset": (-1, 1), "heading": (-0.06, 0.06), "slip": (-0.5, 0.5), "yaw": (-0.2, 0.2)}
start["previous steer"] = (-0.05, 0.05)
mpc = gpc.MPC(plant, horizon=25, Q=[4, 10, 0.1, 1], R=20, margin=0.03, equilibrium={"offset": 0}, start=start)
