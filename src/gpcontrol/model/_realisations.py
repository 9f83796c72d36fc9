"""What is drawn from a model before a run, and then stays constant within it."""

from __future__ import annotations

from dataclasses import dataclass

from gpcontrol.arrays import Array

JITTER = 1e-8
"""The noise variance of the values at inducing points, as a fraction of the mean prior variance there."""


@dataclass(frozen=True, eq=False)
class Realisations:
    """One row for each run.

    `parameters` is (count, len(model.drawn)). `offset` and `start`, the error of the starting state, are
    (count, n_states), and `sensor_offset` is (count, n_outputs). `values` (count, n_states, M) is the unknown dynamics
    at the M inducing points.
    """

    parameters: Array
    offset: Array
    sensor_offset: Array
    start: Array
    values: Array
