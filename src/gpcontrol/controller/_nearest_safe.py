"""A guess at the safe input nearest to a proposal, for a plant with several inputs.

Usually one limit is in the way, and only one direction of the inputs matters to it. Each limit's *peak* is the nearest
that a look-ahead comes to its bound. Differences give the peaks' slopes at the last input, and Hildreth's method
projects the proposal on the half-spaces in which no peak would pass its bound. While the guard goes on intervening, the
last input is near the answer, so each period refines the guess. The guard tests whatever it takes from here.
"""

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._check import STAGES, Check
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._step import StepCode
from gpcontrol.expr import Routine, apply, where

# The step of a difference, in half-ranges. A smaller one would see single kinks of the law.
_DIFFERENCE = 0.02
_SWEEPS = 8


def nearest_routine(formula: Formula, foresee: Routine, held: int) -> Routine:
    """`(x, bounds, last, target, nearest)`, for an input that is `held` for so many periods before the law's."""
    r, peaks_of = Routine("nearest", "Guesses the safe input nearest to the target."), _peaks(formula, foresee, held)
    assert formula.guard is not None
    inputs, count = formula.signature.inputs, formula.guard.margins.shape[1]
    x, bounds = r.input("x", len(formula.box)), r.input("bounds", formula.guard.margins.shape)
    last, target, nearest = (
        r.input("last", len(inputs)),
        r.input("target", len(inputs)),
        r.output("nearest", len(inputs)),
    )
    radius, hard = expr.table("radius", inputs.radius), expr.table("hard", StepCode.of(formula).hard)
    peaks, slopes = r.local("peaks", count), r.local("slopes", (len(inputs), count))
    weights, pulled = r.local("weights", count), r.local("pulled", len(inputs))
    r.call(peaks_of, x, bounds, last, peaks)
    for k in r.loop(len(inputs)):
        change = r.let("change", where(target[k] < last[k], -_DIFFERENCE, _DIFFERENCE))
        nearest[:] = last
        nearest[k] += change * radius[k]
        r.call(peaks_of, x, bounds, nearest, slopes.row(k))
        for j in r.loop(count):
            slopes[k, j] = (slopes[k, j] - peaks[j]) / change
    weights[:], pulled[:], nearest[:] = 0.0, target, target
    for _ in r.loop(_SWEEPS):
        for j in r.loop(count):
            length, peak = r.variable("length", 0.0), r.variable("peak", peaks[j])
            for k in r.loop(len(inputs)):
                length += slopes[k, j] * slopes[k, j]
                peak += slopes[k, j] * (nearest[k] - last[k]) / radius[k]
            with r.when(length > 0.0):
                more = r.let("more", apply("fmax", peak / length, -weights[j]))
                weights[j] += more
                for k in r.loop(len(inputs)):
                    pulled[k] -= more * slopes[k, j] * radius[k]
                    nearest[k] = pulled[k].clamped(hard[0, k], hard[1, k])
    return r


def _peaks(formula: Formula, foresee: Routine, held: int) -> Routine:
    """Limits are met early in a run, so it looks only a third as far as the check."""
    check, r = formula.check, Routine("peaks", "The most by which each limit's bound is passed, after the input u.")
    assert check is not None
    states, count, steps = len(formula.signature.states), check.margins.shape[1], held + check.latest // 3
    x, bounds = r.input("x", len(formula.box)), r.input("bounds", (STAGES + 1, count))
    u, peaks = r.input("u", len(formula.rest)), r.output("peaks", count)
    a, v, results = r.local("a", len(x)), r.local("v", len(u)), r.local("results", len(check.model["outputs"][0]))
    stages = expr.table("stages", [Check.stage(max(t + 1 - held, 0)) for t in range(steps)])
    a[:], v[:], peaks[:] = x, u, -float(np.finfo(formula.precision).max)
    for t in r.loop(steps):
        with r.when(t >= held):
            r.call(StepCode.of(formula).step, a, v)
        r.call(foresee, a, v, results)
        row = bounds.row(stages[t])
        for i in r.loop(states):
            peaks[i] = apply("fmax", peaks[i], row[i] - a[i])
            peaks[states + i] = apply("fmax", peaks[states + i], a[i] - row[states + i])
        for i in r.loop(check.constraints):
            peaks[2 * states + i] = apply("fmax", peaks[2 * states + i], results[states + i] - row[2 * states + i])
    return r
