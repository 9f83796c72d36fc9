"""Forecast a safe learning MPC that moves a cart-pole whose masses it has wrong (Capone, Lederer and Hirche).

Run it with `gpcontrol forecast cartpole`.
"""

import numpy as np
from scipy.linalg import expm

import gpcontrol as gpc

GRAVITY, LENGTH, DT = 9.81, 0.5, 0.05

# The speeds have no limits of their own, so theirs are set far away.
states = {"position": (-5, 5), "velocity": (-20, 20), "angle": (-np.pi / 2, np.pi / 2), "rate": (-20, 20)}
inputs = {"force": (-4, 4)}


def cartpole(mass):
    """The equations of motion, upright at angle 0, with the same mass for cart and pole."""

    def rhs(x, u):
        _, velocity, angle, rate = x
        sin, cos = np.sin(angle), np.cos(angle)
        acceleration = (u[0] + mass * sin * (LENGTH * rate**2 - GRAVITY * cos)) / (mass * (1 + sin**2))
        return [velocity, acceleration, rate, (GRAVITY * sin - acceleration * cos) / LENGTH]

    return rhs


true_plant = gpc.Plant.from_ode(cartpole(mass=0.5), dt=DT, substeps=4, states=states, inputs=inputs)

# What is known: the linearisation for masses of 0.4, with the force held over each step.
slopes = np.hstack(gpc.Plant(cartpole(mass=0.4), dt=DT, states=states, inputs=inputs).linearise(np.zeros(4), [0]))
A, B = np.hsplit(expm(DT * np.vstack([slopes, np.zeros(5)]))[:4], [4])
plant = gpc.Plant(lambda x, u: A @ x + B @ u, dt=DT, states=states, inputs=inputs)

# What is not: the force's gain, and a small smooth function of everything but the position.
sizes = np.array([4.2e-4, 0.0175, 8.75e-4, 0.035])
smooth = gpc.kernels.SquaredExponential(lengthscale=[2, 0.5, 2, 4], std=0.1, on=[1, 2, 3, 4])
kernel = gpc.kernels.Linear(on=[4]) + smooth
model = gpc.UncertainPlant(plant, kernel=[kernel * size**2 for size in sizes], noise_std=0.1 * sizes)

controller = gpc.SafeLearningMPC(
    model,
    Q=[1, 0.1, 0.1, 0.1],
    R=[0.1],
    target=[0.3, 0, 0, 0],
    horizon=3,
    safety_horizon=2,
    beta=2,
    backup_Q=[1, 1, 1, 1],
    backup_R=[1],
    safe_state=[0, 0, 0, 0],
    safe_level=19.81,
)
x0 = [0, 0, 0, 0]
steps = 100
options = {"rollouts": 400}
