"""Where a law's closed loop comes to rest, and how far from there a disturbance keeps it."""

from collections.abc import Callable

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc._steady import SteadyState
from gpcontrol.mpc._system import System
from gpcontrol.plant import physical, scaled
from gpcontrol.teachers import AbstractTeacher, Interpolant, closed_step

# A loop is at rest when a step is this small, in half-ranges. It is given this many steps to get there.
_STILL, _SETTLING_STEPS = 1e-6, 500
# The step for the law's slope, in half-ranges, and the allowance for what a linearised loop leaves out.
_PROBE, _ALLOWANCE = 1e-3, 1.1
# How well an MPC's rest is interpolated, in half-ranges, and the most runs to rest that are spent on that.
_ACCURACY, _MOST_RUNS = 0.005, 128


def resting_offsets(law: AbstractTeacher, system: System, steady: SteadyState) -> Callable[[Array], Array]:
    """From scaled parameters (n, np) to the scaled distance (n, nx + nu) between the steady state and the loop's rest.

    With a cost of the user's own and a finite horizon, an MPC need not hold the best steady state. So it is run from
    there, for some values of the parameters, and the places where it rests are interpolated.
    """
    accuracy = np.append(np.full(system.nx, _ACCURACY), np.full(system.nu, np.inf))
    return Interpolant(lambda p: _run_to_rest(law, system, steady, p), system.np, accuracy, _MOST_RUNS)


def _run_to_rest(law: AbstractTeacher, system: System, steady: SteadyState, p: Array) -> Array:
    plant = law.plant
    box = plant.states + plant.inputs
    parameters, start = physical(plant.parameters, p), np.hstack(steady.in_units(p))
    rest, moving = start.copy(), np.arange(len(p))
    for _ in range(_SETTLING_STEPS):
        if not len(moving):
            break
        following, _ = closed_step(law, rest[moving], parameters[moving])
        going = np.abs((following - rest[moving]) / box.radius).max(axis=1) > _STILL  # not so after a NaN
        moving = moving[going]
        rest[moving] = np.clip(following[going], box.low, box.high)
    return np.asarray(scaled(box, rest) - scaled(box, start))


def wandering(law: AbstractTeacher, system: System) -> Array:
    """Extreme scaled distances (m, nz) from rest to which the disturbance and the input error can drive the loop.

    They are those of the loop linearised at rest. Without a disturbance a good controller can rest, so they are zero.
    """
    none = np.zeros((1, system.nz))
    if not law.disturbance.any():
        return none
    plant, p = law.plant, law.plant.parameters.centre[None]
    x, u = law.steady_state(p)
    steps = _PROBE * np.eye(system.nz, system.nx + system.nu) * (plant.states + plant.inputs).radius
    near = np.hstack([x, u]) + np.vstack([steps, -steps])
    ahead, behind = np.split(closed_step(law, near, np.repeat(p, len(near), axis=0))[0][:, : system.nz], 2)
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
