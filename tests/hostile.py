"""Runs of a compiled controller in which the disturbance and the reading errors do their worst."""

import numpy as np


def edge_starts(proof, count, rng):
    """Starts on the corners and faces of proved cells. Small cells lie at the edge of the set, and count as much."""
    low, high = proof.cells.proved()
    cells = rng.integers(len(low), size=count)
    shares = np.clip(rng.uniform(-1, 2, (count, low.shape[1])), 0, 1)
    return np.clip(low[cells] * (1 - shares) + high[cells] * shares, low[cells], high[cells])


def failures(controller, mpc, starts, *, noise=0.0, steps=150, stay=30, seed=0):
    """Which runs break a limit, or are out of the goal in their last steps. This shares no code with the proof.

    The errors sit at a corner of their bounds. In a third of the runs they stay there, in a third they are random,
    and in a third they push the plant outwards and hide that from the controller.
    """
    plant, rng, count = mpc.plant, np.random.default_rng(seed), len(starts)
    x, p, _, previous = mpc.signature.blocks(starts)
    fixed, kind = rng.choice([-1, 1], (2, *x.shape)), np.arange(count)[:, None] % 3
    rest, failed = mpc.rest(starts), np.zeros(count, bool)
    for step in range(steps):
        outwards = np.where(x > rest[:, : x.shape[1]], 1, -1)
        sides = np.where(kind == 0, fixed, np.where(kind == 1, rng.choice([-1, 1], fixed.shape), [outwards, -outwards]))
        u = controller(mpc.signature.argument(x + sides[1] * noise, p, previous))
        following = plant.step(x, u, p) + sides[0] * mpc.disturbance
        failed |= ~plant.inputs.contains(u) | ~plant.states.contains(following)
        failed |= ~np.all(plant.constraint_values(x, u, p) <= 0, axis=1)
        if mpc.signature.previous:
            failed |= np.any(np.abs(u - previous) > plant.rate_limits, axis=1)
        x, previous = np.where(failed[:, None], x, following), u
        if step >= steps - stay:
            failed |= ~mpc.settled(mpc.signature.argument(x, p, previous))
    return failed
