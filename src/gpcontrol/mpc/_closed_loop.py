"""What an MPC's own closed loop does near its steady state: where it comes to rest, and how far it is pushed off.

All of it is found by running the MPC, since its horizon, its limits and its cost all have a say.
"""

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.mpc._system import System
from gpcontrol.teachers import AbstractTeacher

# A loop is at rest when a step is this small, in half-ranges. It is given this many steps to get there.
_STILL, _SETTLING_STEPS = 1e-6, 500
# The step for the law's slope, in half-ranges, and the allowance for what a linearised loop leaves out.
_PROBE, _ALLOWANCE = 1e-3, 1.1
# A disturbance of one state has died away if no more than this share of it is left in any.
_GONE = 0.01


def run_to_rest(teacher: AbstractTeacher, start: Array, parameters: Array) -> Array:
    """Where the loop rests, from the steady states `start` (n, nx + nu), all in the user's units.

    With a cost of the user's own and a finite horizon, or with a margin, an MPC need not hold its steady state.
    """
    box = teacher.plant.states + teacher.plant.inputs
    rest, moving = start.copy(), np.arange(len(start))
    for _ in range(_SETTLING_STEPS):
        if not len(moving):
            break
        following, _ = teacher.closed_step(rest[moving], parameters[moving])
        going = np.abs((following - rest[moving]) / box.radius).max(axis=1) > _STILL  # not so after a NaN
        moving = moving[going]
        rest[moving] = np.clip(following[going], box.low, box.high)
    return rest


def linearised_loop(teacher: AbstractTeacher, system: System) -> Array:
    """The scaled loop's matrix (nz, nz) at its rest for the middle parameters. It has NaN if solves there fail."""
    plant, p = teacher.plant, teacher.plant.parameters.centre[None]
    steps = _PROBE * np.eye(system.nz, system.nx + system.nu) * (plant.states + plant.inputs).radius
    near = np.hstack(teacher.steady_state(p)) + np.vstack([steps, 0 * steps[:1], -steps])
    following = teacher.closed_step(near, np.repeat(p, len(near), axis=0))[0][:, : system.nz] / system.box.radius
    ahead, middle, behind = np.split(following, [system.nz, system.nz + 1])
    # At a limit only one side has a plan.
    forward, backward = (ahead - middle) / _PROBE, (middle - behind) / _PROBE
    return np.asarray((np.fmax(forward, backward) + np.fmin(forward, backward)).T / 2)


def destination(loop: Array, system: System, weighted: list[int], conserved: Array) -> Array:
    """The matrix (nx, nz) from the scaled distance to the rest, to that at which the linearised `loop` leaves a state.

    Its row is zero for a state that returns to its rest, as one that is `weighted` must. Only a `conserved` quantity,
    with orthonormal directions (nz, k), excuses such a state. A swing that does not die away is averaged out.
    """
    none = np.zeros((system.nx, system.nz))
    if not np.isfinite(loop).all() or np.abs(np.linalg.eigvals(loop)).max() > 1 + 1 / _SETTLING_STEPS:
        return none
    powers = [np.eye(system.nz)]
    for _ in range(_SETTLING_STEPS):
        powers.append(loop @ powers[-1])
    early, late = np.mean(np.reshape(powers[1:], (2, -1, *loop.shape)), axis=1)[:, : system.nx]
    early[weighted], late[weighted] = (part[weighted] @ conserved @ conserved.T for part in (early, late))
    # Over the second half of the steps, a state that moves at a steady speed is three times as far as over the first.
    sizes = np.abs([early, late]).max(axis=2)
    if drifting := [system.names[i] for i in np.flatnonzero((sizes[1] > 2 * sizes[0]) & (sizes[1] > 1))]:
        raise Error(
            f"The MPC's cost has no weight on {drifting}, so its own loop lets them drift, and never comes to "
            "rest. Give them a weight, or say with goal= where runs must end."
        )
    return np.where((sizes[1, :, None] > _GONE) & (np.abs(late) > _GONE**2), late, 0)


def wandering(teacher: AbstractTeacher, system: System, loop: Array) -> Array:
    """Extreme scaled distances (m, nz) from rest to which the disturbance and the input error can drive the `loop`."""
    if not np.isfinite(loop).all() or (rate := np.abs(np.linalg.eigvals(loop)).max()) >= 1:
        return np.zeros((1, system.nz))
    plant, p = teacher.plant, teacher.plant.parameters.centre
    (x,), (u,) = teacher.steady_state(p[None])
    effect = np.vstack([plant.linearise(x, u, p)[1], np.eye(system.nu)])[: system.nz]
    error = effect * (0 if teacher.tolerance is None else teacher.tolerance)
    pushes = np.hstack([error, np.eye(system.nz, system.nx) * teacher.disturbance]) / system.box.radius[:, None]
    directions = np.vstack([np.eye(system.nz), np.random.default_rng(0).standard_normal((256, system.nz))])
    extremes = np.zeros_like(directions)
    for _ in range(min(system.nz + int(10 / (1 - rate)), 10_000)):
        extremes += np.sign(directions @ pushes) @ pushes.T
        pushes = loop @ pushes
    return _ALLOWANCE * np.vstack([extremes, -extremes])
