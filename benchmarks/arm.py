"""The UR5 on MuJoCo, which reads the same URDF as the controller's model and shares no code with it."""

import mujoco
import numpy as np
from problems.ur5_robot import GRAVITY, JOINTS, ROTOR_INERTIA, description

DT, SUBSTEPS = 0.02, 10


def resting_error(pilot, angles, speeds, targets, seconds=4):
    """The largest distance of a joint from its target over the last half second, in radians."""
    model = mujoco.MjModel.from_xml_string(description())
    model.dof_armature, model.opt.gravity = ROTOR_INERTIA, [0, 0, -GRAVITY]
    model.opt.timestep, model.opt.integrator = DT / SUBSTEPS, mujoco.mjtIntegrator.mjINT_RK4
    data, errors = mujoco.MjData(model), []
    data.qpos, data.qvel = angles, speeds
    known = {f"{name} target": target for name, target in zip(JOINTS, targets, strict=True)}
    for _ in range(round(seconds / DT)):
        data.qfrc_applied = pilot(np.append(data.qpos, data.qvel), known)
        mujoco.mj_step(model, data, SUBSTEPS)
        errors.append(np.abs(data.qpos - targets).max())
    return max(errors[-round(0.5 / DT) :])
