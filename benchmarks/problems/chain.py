"""Seven masses on stiffening springs between two walls, pushed at three of them: fourteen states."""

from itertools import pairwise

import gpcontrol as gpc

MASSES, PUSHED = 7, (0, 3, 6)


def chain(x, u):
    places, speeds = [0, *x[:MASSES], 0], x[MASSES:]
    pulls = [2 * (b - a) + 0.5 * (b - a) ** 3 for a, b in pairwise(places)]
    forces = [pulls[i + 1] - pulls[i] - 0.1 * speeds[i] for i in range(MASSES)]
    for push, i in zip(u, PUSHED, strict=True):
        forces[i] += push
    return [*speeds, *forces]


states = {f"place {i}": (-1.2, 1.2) for i in range(MASSES)} | {f"speed {i}": (-2.5, 2.5) for i in range(MASSES)}
plant = gpc.Plant.from_ode(chain, dt=0.2, states=states, inputs={f"push {i}": (-1, 1) for i in PUSHED})
mpc = gpc.MPC(plant, horizon=20, Q=1, R=0.2, margin=0.03, start=dict.fromkeys(states, (-0.6, 0.6)))
