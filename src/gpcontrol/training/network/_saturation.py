"""Where the teacher's inputs saturate, and what the firmware therefore makes of the network's."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.loop import Period
from gpcontrol.plant import Plant
from gpcontrol.teachers import AbstractTeacher

ALIKE = 2e-4
"""Inputs this near, in half-ranges, are the same."""

INSIDE = 1e-3
"""How far inside a constraint on the inputs the firmware is taken to aim, in that constraint's typical size."""

# So many labels, and one in so many of all, must agree at an extreme. Or a smooth one would pass for a limit.
_WITNESSES, _LABELS_PER_WITNESS = 5, 500
_NEWTON_STEPS = 3


def constraint_sizes(plant: Plant) -> Array:
    """The typical size (n_constraints,) of each constraint's value within the limits."""
    rng, boxes = np.random.default_rng(0), (plant.states, plant.inputs, plant.parameters)
    sizes = np.nanmean(np.abs(plant.constraint_values(*(box.sample(rng, 1000) for box in boxes))), axis=0)
    return np.where(sizes > 0, sizes, 1)


@dataclass(frozen=True)
class Saturation:
    """The least and greatest `inputs`, and `moves` of them from step to step, (2, n_inputs), that a teacher applies.

    A robust MPC saturates inside the plant's limits. Where it is not seen to, these are the plant's.
    """

    plant: Plant
    inputs: Array
    moves: Array

    @classmethod
    def seen(cls, teacher: AbstractTeacher, arguments: Array, inputs: Array) -> Saturation:
        """From the teacher's `inputs` (n, n_inputs) at `arguments` (n, n_args)."""
        box = teacher.plant.inputs

        def extremes(values: Array, outer: Array) -> Array:
            seen = np.array([values.min(axis=0), values.max(axis=0)])
            witnesses = np.sum(np.abs(values - seen[:, None]) <= ALIKE * box.radius, axis=1)
            enough = witnesses >= max(_WITNESSES, len(values) // _LABELS_PER_WITNESS)
            return np.where(enough & (np.abs(seen - outer) > ALIKE * box.radius), np.clip(seen, *outer), outer)

        moves = np.outer([-1, 1], teacher.plant.rate_limits)
        if teacher.signature.previous:
            seen = extremes(inputs - teacher.signature.blocks(arguments).previous, moves)
            moves = np.where(np.isfinite(moves) & (seen * np.sign(moves) > 0), seen, moves)
        return cls(teacher.plant, extremes(inputs, np.array([box.low, box.high])), moves)

    def allowing(self, inputs: Array) -> Saturation:
        """Without the limits that the teacher's later `inputs` (n, n_inputs) pass, or that leave an input no room.

        Starts can all call for the same input, such as none while a store is full, which then looks like a limit.
        """
        box = self.plant.inputs
        near = ALIKE * box.radius
        passed = np.array([inputs.min(axis=0) < self.inputs[0] - near, inputs.max(axis=0) > self.inputs[1] + near])
        stuck = self.inputs[1] - self.inputs[0] <= near
        moves = np.where(stuck, np.outer([-1, 1], self.plant.rate_limits), self.moves)
        return Saturation(self.plant, np.where(passed | stuck, [box.low, box.high], self.inputs), moves)

    def applied(self, wanted: ca.SX, x: ca.SX, p: ca.SX, previous: ca.SX) -> ca.SX:
        """The `wanted` input, within these limits and the plant's constraints, in a form that has slopes."""
        plant, period = self.plant, Period(self.plant)
        low, high = ca.SX(self.inputs[0]), ca.SX(self.inputs[1])
        for k in period.rated:
            window = [previous[k] + move for move in self.moves[:, k]]
            low[k], high[k] = (ca.fmin(ca.fmax(side[k], window[0]), window[1]) for side in (low, high))
        u, symbol = ca.fmin(ca.fmax(wanted, low), high), ca.SX.sym("u", len(plant.inputs))
        constraints, sizes = plant.constraints(x, symbol, p), constraint_sizes(plant)
        for i in np.flatnonzero(period.on_input).tolist() * _NEWTON_STEPS:
            value = constraints[i] / sizes[i]
            slope = ca.gradient(value, symbol) * plant.inputs.radius
            move = ca.fmax(value + INSIDE, 0) * slope / (ca.sumsqr(slope) + 1e-9) * plant.inputs.radius
            u = ca.fmin(ca.fmax(u - ca.substitute(move, symbol, u), low), high)
        return u
