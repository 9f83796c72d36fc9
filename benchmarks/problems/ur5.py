"""A UR5 arm that goes to six targets, through the CasADi dynamics of adam-robotics: twelve states."""

import casadi as ca
import numpy as np
from adam.casadi import KinDynComputations
from ur5_robot import GRAVITY, JOINTS, ROTOR_INERTIA, description

import gpcontrol as gpc

POSE, TORQUES = np.array([0, -1.2, 1.2, -1.5, -1.5, 0]), np.array([150, 150, 150, 28, 28, 28])

# The library's robots float. This one's base stands still, so the first six rows and columns go.
robot = KinDynComputations(description(), [f"{name}_joint" for name in JOINTS], gravity=-GRAVITY * np.eye(6)[2])
angles, speeds, torques, targets = (ca.SX.sym(name, 6) for name in ("angles", "speeds", "torques", "targets"))
inertia = robot.mass_matrix_fun()(np.eye(4), angles)[6:, 6:] + ROTOR_INERTIA * np.eye(6)
bias = robot.bias_force_fun()(np.eye(4), angles, np.zeros(6), speeds)[6:]
slopes = ca.cse(ca.vertcat(speeds, ca.ldl_solve(torques - bias, *ca.ldl(ca.tril2symm(ca.tril(inertia)), False))))


def around(suffix, middle, size):
    sides = np.broadcast_arrays(middle - size, middle + size, POSE)[:2]
    return {f"{name}{suffix}": (low, high) for name, low, high in zip(JOINTS, *sides, strict=True)}


plant = gpc.Plant.from_ode(
    ca.Function("arm", [ca.vertcat(angles, speeds), torques, targets], [slopes]),
    dt=0.02,
    states=around("", POSE, 1.2) | around(" speed", 0, 3),
    inputs=around(" torque", 0, TORQUES),
    parameters=around(" target", POSE, 1),
)
mpc = gpc.MPC(
    plant,
    horizon=20,
    Q=[100] * 6 + [2] * 6,
    R=20 / TORQUES**2,
    margin=0.03,
    equilibrium=lambda p: dict(zip(JOINTS, p, strict=True)),
)
options = {"risk": 0.01}
