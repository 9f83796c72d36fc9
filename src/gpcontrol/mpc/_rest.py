"""Where an MPC's closed loop comes to rest, and how far from there a disturbance keeps it."""

from collections.abc import Callable

import numpy as np
from scipy import interpolate

from gpcontrol.arrays import Array
from gpcontrol.mpc._law import Law
from gpcontrol.mpc._steady import SteadyState
from gpcontrol.mpc._system import System, physical, scaled

# A loop is at rest when a step is this small, in half-ranges. It is given this many steps to get there.
_STILL, _SETTLING_STEPS = 1e-6, 500
# The step for the law's slope, in half-ranges, and the allowance for what a linearised loop leaves out.
_PROBE, _ALLOWANCE = 1e-3, 1.1


def resting_offsets(law: Law, system: System, steady: SteadyState) -> Callable[[Array], Array]:
    """From scaled parameters (n, np) to the scaled distance (n, nx + nu) between the steady state and the loop's rest.

    With a cost of the user's own and a finite horizon, an MPC need not hold the best steady state. So it is run from
    there, for some values of the parameters, and the places where it rests are interpolated.
    """
    plant = law.plant
    box = plant.states + plant.inputs
    p = np.unique(steady.anchors[2][: 1 + 12 * system.np], axis=0)
    parameters, start = physical(plant.parameters, p), np.hstack(steady.in_units(p))
    rest, moving = start.copy(), np.arange(len(p))
    for _ in range(_SETTLING_STEPS):
        if not len(moving):
            break
        x, previous = np.hsplit(rest[moving], [system.nx])
        u = law.label(law.signature.join(x, parameters[moving], previous)).inputs
        following = np.hstack([plant.step(x, u, parameters[moving]), u])
        going = np.abs((following - rest[moving]) / box.radius).max(axis=1) > _STILL  # not so after a NaN
        moving = moving[going]
        rest[moving] = np.clip(following[going], box.low, box.high)
    offsets = scaled(box, rest) - scaled(box, start)
    if not system.np:
        return lambda at: np.repeat(offsets, len(at), axis=0)
    return interpolate.RBFInterpolator(p, offsets, kernel="cubic")


def wandering(law: Law, system: System) -> Array:
    """Extreme scaled distances (m, nz) from rest to which the disturbance and the input error can drive the loop.

    They are those of the loop linearised at rest. Without a disturbance a good controller can rest, so they are zero.
    """
    none = np.zeros((1, system.nz))
    if not law.disturbance.any():
        return none
    plant, p = law.plant, law.plant.parameters.centre[None]
    x, u = law.steady_state(p)
    steps = _PROBE * np.vstack([np.eye(system.nz), -np.eye(system.nz)]) * system.box.radius
    near, previous = np.hsplit(np.hstack([x, u])[:, : system.nz] + steps, [system.nx])
    parameters = np.repeat(p, len(steps), axis=0)
    inputs = law.label(law.signature.join(near, parameters, previous)).inputs
    ahead, behind = np.split(np.hstack([plant.step(near, inputs, parameters), inputs])[:, : system.nz], 2)
    loop = ((ahead - behind) / system.box.radius).T / (2 * _PROBE)
    if not np.isfinite(loop).all() or (rate := np.abs(np.linalg.eigvals(loop)).max()) >= 1:
        return none

    effect = np.vstack([plant.linearise(x[0], u[0], p[0])[1], np.eye(system.nu)])[: system.nz]
    added = np.eye(system.nz, system.nx) * law.disturbance
    pushes = np.hstack([effect * (0 if law.tolerance is None else law.tolerance), added]) / system.box.radius[:, None]
    directions = np.vstack([np.eye(system.nz), np.random.default_rng(0).standard_normal((256, system.nz))])
    extremes = np.zeros_like(directions)
    for _ in range(min(system.nz + int(10 / (1 - rate)), 10_000)):
        extremes += np.sign(directions @ pushes) @ pushes.T
        pushes = loop @ pushes
    return _ALLOWANCE * np.vstack([extremes, -extremes])
