"""The search for an input that keeps the constraints on it. Its arithmetic is part of the file format.

The *window* is the box of inputs within their limits and rate limits. An input that keeps every constraint is left as
it is. Otherwise the search looks in the window for one that does, in up to three stages of bounded length:

1. Newton's steps towards the constraint that is broken most. For one smooth constraint, that is all it takes.
2. The ellipsoid method, for the nearest such input in half-ranges. Each cut shrinks the volume that is left by a fixed
   factor, so where the constraints are convex in the input, it cannot miss a set of inputs that is not tiny.
3. Newton's steps from each side of the window, for constraints that are not convex.

The result is always tested, so a failure is never silent.
"""

import math

import numpy as np

from gpcontrol import expr
from gpcontrol.controller._constraints import NEWTON_STEPS, InputConstraints, overshoot
from gpcontrol.expr import Routine, View, where
from gpcontrol.plant import Signals

# The radius, in half-widths of the window, of the smallest ball of inputs that the cuts are counted for.
_SMALLEST_BALL = 1e-5
_HALVINGS = 16


def keep_routine(constraints: InputConstraints, inputs: Signals, precision: str) -> Routine:
    """`(argument, low, high, u)` moves `u` within the window, and returns whether it then keeps the constraints."""
    return _Search(constraints, inputs, precision).keep()


class _Search:
    def __init__(self, constraints: InputConstraints, inputs: Signals, precision: str) -> None:
        self._arguments, self._n = constraints.values["inputs"]
        self._radius = expr.table("half_range", inputs.radius)
        self._largest, self._overshoot = float(np.finfo(precision).max), overshoot(inputs, precision)
        self._excess = self._excess_of(constraints)

    def _window(self, r: Routine) -> tuple[View, View, View]:
        return r.input("x", self._arguments), r.input("low", self._n), r.input("high", self._n)

    def keep(self) -> Routine:
        r = Routine(
            "keep",
            """Moves u, within the window from low to high, until it keeps the constraints. Returns false if it found no
            such input, and then leaves one that breaks them little.""",
            inline=True,
        )
        window, u, newton = self._window(r), r.inout("u", self._n), self._newton()
        wanted = r.local("wanted", self._n)
        wanted[:] = u
        excess = r.variable("excess", r.result_of("first", newton, *window, u))
        with r.when(excess > 0):
            excess.set(r.result_of("second", self._ellipsoid(), *window, wanted, u, excess))
        kept = r.variable("kept", excess <= 0)
        for side in r.loop(2 * self._n):
            r.leave_if(kept)
            trial, k = r.local("trial", self._n), r.let("k", side // 2)
            trial[:] = wanted
            trial[k] = where(side % 2 == 0, window[1][k], window[2][k])
            with r.when(r.result_of("third", newton, *window, trial) <= 0):
                kept.set(True)
                r.call(self._approach(), *window, wanted, trial)
                u[:] = trial
        return r.returns(kept)

    def _excess_of(self, constraints: InputConstraints) -> Routine:
        r = Routine(
            "excess",
            "By how much u breaks the constraint that it breaks most, and that one's slope. It is 0 if u breaks none.",
        )
        x, u, slope = r.input("x", self._arguments), r.input("u", self._n), r.output("slope", self._n)
        values, slopes = r.local("values", len(constraints)), r.local("slopes", (len(constraints), self._n))
        excess, worst = r.variable("excess", 0.0), r.variable("worst", 0)
        r.call(expr.routine_of(constraints.values, "input_constraints", inline=True), x, u, values)
        for i in r.loop(len(constraints)):
            with r.when(~(values[i] <= excess)):
                excess.set(where(values[i].is_finite(), values[i], self._largest))
                worst.set(i)
        with r.when(excess > 0):
            r.call(expr.routine_of(constraints.slopes, "input_slopes", inline=True), x, u, slopes)
            slope[:] = slopes.row(worst)
        return r.returns(excess)

    def _newton(self) -> Routine:
        r = Routine("newton", "Newton's steps, in the inputs that are free to move. Returns the excess that remains.")
        (x, low, high), u, slope = self._window(r), r.inout("u", self._n), r.local("slope", self._n)
        excess = r.variable("excess", r.result_of("first", self._excess, x, u, slope))
        going = r.variable("going", excess > 0)
        for _ in r.loop(NEWTON_STEPS):
            r.leave_if(~going)
            square = r.variable("square", 0.0)
            for k in r.loop(self._n):
                room = r.let("room", where(slope[k] > 0, u[k] - low[k], high[k] - u[k]))
                slope[k] = where(room > 0, slope[k], 0.0)
                square += slope[k] * slope[k]
            going.set(square > 0)
            with r.when(going):
                length = r.let("length", square.sqrt())
                reach = r.let("reach", (excess / length + self._overshoot) / length)
                for k in r.loop(self._n):
                    u[k] = (u[k] - reach * slope[k] * self._radius[k]).clamped(low[k], high[k])
                excess.set(r.result_of("next", self._excess, x, u, slope))
                going.set(excess > 0)
        return r.returns(excess)

    def _cut(self) -> Routine:
        n = self._n
        r = Routine(
            "cut",
            """An ellipsoid is centre + half_range (shape z) for |z| <= 1. This one becomes the least that holds its
            part where slope . (u - centre) / half_range <= -depth. Returns false if there is no such part.""",
        )
        centre, shape, slope = r.inout("centre", n), r.inout("shape", (n, n)), r.input("slope", n)
        depth, normal, square = r.scalar("depth"), r.local("normal", n), r.variable("square", 0.0)

        def dot(a: View, b: View) -> expr.Term:
            return sum((a[i] * b[i] for i in range(1, n)), start=a[0] * b[0])

        for j in r.loop(n):
            normal[j] = dot(shape.column(j), slope)
            square += normal[j] * normal[j]
        width = r.let("width", square.sqrt())
        with r.when(depth < width):
            share = r.let("share", depth / width)
            shift = r.let("shift", (1 + n * share) * (1 / (n + 1)))
            along = r.let("along", 1 - shift)
            across = r.let("across", ((1 - share * share) * (n * n / (n * n - 1) if n > 1 else 0)).sqrt())
            for j in r.loop(n):
                normal[j] /= width
            for k in r.loop(n):
                axis = r.let("axis", dot(shape.row(k), normal))
                centre[k] -= shift * axis * self._radius[k]
                for j in r.loop(n):
                    shape[k, j] = across * shape[k, j] + (along - across) * axis * normal[j]
        return r.returns(depth < width)

    def _ellipsoid(self) -> Routine:
        r = Routine(
            "ellipsoid",
            """The ellipsoid method. It improves on u, whose excess is given: first in its excess, then in its distance
            from `wanted`. Returns the excess that remains.""",
        )
        (x, low, high), n, radius = self._window(r), self._n, self._radius
        wanted, u, least = r.input("wanted", n), r.inout("u", n), r.variable("least", r.scalar("excess"))
        centre, shape, nearest = r.local("centre", n), r.local("shape", (n, n)), r.variable("nearest", self._largest)
        shape[:] = 0.0
        for k in r.loop(n):
            centre[k] = 0.5 * (low[k] + high[k])
            shape[k, k] = n**0.5 / 2 * (high[k] - low[k]) / radius[k]
        for _ in r.loop(math.ceil(2 * n * (n + 1) * math.log(math.sqrt(n) / _SMALLEST_BALL))):
            slope, depth, within = r.local("slope", n), r.variable("depth", 0.0), r.variable("within", True)
            r.note("Outside the window, cut towards it.")
            for k in r.loop(n):
                slope[k] = (centre[k] - centre[k].clamped(low[k], high[k])) / radius[k]
                depth += slope[k] * slope[k]
                within.set(within & centre[k].within(low[k], high[k]))
            with r.when(within):
                found = r.result_of("found", self._excess, x, centre, slope)
                better = r.variable("better", found < least)
                with r.when(found <= 0):
                    r.note("The centre keeps the constraints, so cut off all that is further away.")
                    distance = r.variable("distance", 0.0)
                    for k in r.loop(n):
                        slope[k] = (centre[k] - wanted[k]) / radius[k]
                        distance += slope[k] * slope[k]
                    better.set(distance < nearest)
                    nearest.set(where(better, distance, nearest))
                with r.when(better):
                    least.set(found)
                    u[:] = centre
                depth.set(found - least)
            r.leave_if(~r.result_of("remains", self._cut(), centre, shape, slope, depth))
        return r.returns(least)

    def _approach(self) -> Routine:
        r = Routine("approach", "Moves u, which keeps the constraints, towards `wanted` for as far as it still does.")
        (x, low, high), wanted, u = self._window(r), r.input("wanted", self._n), r.inout("u", self._n)
        start, share, stride = r.local("start", self._n), r.variable("share", 0.5), r.variable("stride", 0.5)
        start[:] = u
        for _ in r.loop(_HALVINGS):
            trial, slope = r.local("trial", self._n), r.local("slope", self._n)
            for k in r.loop(self._n):
                trial[k] = (start[k] + share * (wanted[k] - start[k])).clamped(low[k], high[k])
            stride *= 0.5
            with r.when(r.result_of("excess", self._excess, x, trial, slope) > 0):
                share -= stride
            with r.otherwise():
                share += stride
                u[:] = trial
        return r
