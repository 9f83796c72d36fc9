"""Fixed points at which a function is examined over a box, so that a design is the same at every call."""

import numpy as np

from gpcontrol.arrays import Array

SAMPLES = 2048


def box_samples(dimension: int, count: int = SAMPLES) -> Array:
    """Fixed points of [-1, 1]^dimension: half uniform, and half crowded onto faces and corners. (count, dimension)."""
    points = np.random.default_rng(0).uniform(-1, 1, (count, dimension))
    points[::2] *= 3
    return np.clip(points, -1, 1)
