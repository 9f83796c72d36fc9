"""A steel ball held under an electromagnet, in centimetres and amperes: two arguments, and unstable."""

import gpcontrol as gpc


def ball(x, u):
    gap, speed = x
    return [speed, 981 - 4000 * (u[0] / (gap + 1)) ** 2]


plant = gpc.Plant.from_ode(
    ball, dt=0.004, states={"gap": (0.4, 1.8), "speed": (-20, 20)}, inputs={"current": (0.2, 2.5)}
)
start = {"gap": (0.6, 1.5), "speed": (-10, 10)}
mpc = gpc.MPC(plant, horizon=20, Q=[100, 0.02], R=[5], equilibrium={"gap": 1.0}, margin=0.03, start=start)
