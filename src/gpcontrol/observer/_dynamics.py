"""The observer's step of the model and its transition matrix, as loops around the equations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import arrays, expr
from gpcontrol.arrays import Array
from gpcontrol.expr import Routine, View, table, where
from gpcontrol.observer._equations import Equations, Evaluator
from gpcontrol.plant import Signals

REACH = 3.0
"""An estimate stays within so many half-ranges of the middle of its limits."""

_MOST_SUBSTEPS, _MOST_TERMS = 4096, 4


@dataclass(frozen=True, eq=False)
class Dynamics:
    """One step of the model, and its transition matrix, which a filter needs only roughly.

    Attributes:
        equations: With `rk4`, the right-hand side of an ODE. Otherwise the states after one substep.
        offset: (n_states,) what is added to each step.
        parts, terms: The transition is a product of so many equal `parts`. Each is the Jacobian of `equations` if
            `terms` is zero, and else so many terms of the series of its exponential.
        addition: What is added to each step beside the offset, as equations of the step's start.
    """

    equations: Equations
    rk4: bool
    substeps: int
    offset: Array
    parts: int
    terms: int
    addition: Equations | None = None

    def to_json(self) -> dict[str, Any]:
        content = vars(self) | {"equations": self.equations.to_json(), "offset": self.offset.tolist()}
        del content["addition"]
        return content if self.addition is None else content | {"addition": self.addition.to_json()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], inputs: list[int], states: int) -> Dynamics:
        substeps, parts = (arrays.count(name, content[name], most=_MOST_SUBSTEPS) for name in ("substeps", "parts"))
        return cls(
            Equations.from_json(content["equations"], inputs, states),
            bool(content["rk4"]),
            substeps,
            np.asarray_chkfinite(content["offset"], float).reshape(states),
            parts,
            arrays.count("terms", content["terms"], least=0, most=_MOST_TERMS),
            Equations.from_json(content["addition"], inputs, states) if "addition" in content else None,
        )


class Stepper:
    """The routines of some `dynamics` over the time step `dt`.

    Attributes:
        predict: `(z, p, u)` carries an estimate one step on, in place. It stays finite and within `REACH`.
        carry: The same by the equations alone.
        equations: The routine of those equations.
    """

    def __init__(self, dynamics: Dynamics, box: Signals, dt: float, *, continued: bool) -> None:
        self._dynamics, self._dt, self._states, self._size = dynamics, dt, len(dynamics.offset), len(box)
        evaluator = functools.partial(Evaluator, box=box, units=box.radius[: self._states], continued=continued)
        self._model = evaluator("model", dynamics.equations)
        self._addition = None if dynamics.addition is None else evaluator("addition", dynamics.addition)
        self.bounds = table("bounds", box.centre + np.outer([-REACH, REACH], box.radius), "An estimate's reach.")
        self.equations = self._model.values
        self.carry = self._carry()
        self.predict = self._predict()

    def _arguments(self, r: Routine) -> list[View]:
        _, parameters, inputs = self._dynamics.equations.sizes
        return [r.inout("z", self._size), r.input("p", parameters), r.input("u", inputs)]

    def _carry(self) -> Routine:
        dynamics, r = self._dynamics, Routine("carry", "Takes the model's substeps.", inline=True)
        z, p, u = self._arguments(r)
        for _ in r.loop(dynamics.substeps):
            if dynamics.rk4:
                expr.runge_kutta(r, self.equations, z, [p, u], self._dt / dynamics.substeps)
            else:
                r.call(self.equations, z, p, u, following := r.local("following", self._states))
                z[: self._states] = following
        return r

    def _predict(self) -> Routine:
        dynamics, n = self._dynamics, self._states
        r = Routine("predict", "Carries the estimate z one step on, under the parameters p and the input u.")
        (z, p, u), x = self._arguments(r), r.local("x", self._size)
        x[:] = z
        r.call(self.carry, x, p, u)
        if self._addition is not None:
            r.call(self._addition.values, z, p, u, added := r.local("added", n))
            for i in r.loop(n):
                x[i] += added[i]
        for i in r.loop(n):
            value = r.let("value", x[i] + table("offset", dynamics.offset)[i] if dynamics.offset.any() else x[i])
            with r.when(value.within(self.bounds[0, i], self.bounds[1, i])):
                z[i] = value
            with r.otherwise():
                z[i] = where(value.is_finite(), value.clamped(self.bounds[0, i], self.bounds[1, i]), z[i])
        return r

    def transition(self, r: Routine, before: View, after: View, p: View, u: View, matrix: View, room: View) -> None:
        """Multiply `matrix` (n, n) by the transition of the step that took the estimate from `before` to `after`.

        It may overwrite `room` (n, n).
        """
        if self._addition is None or not self._addition.count:
            self._substeps_transition(r, before, after, p, u, matrix, room)
            return
        (earlier := r.local("earlier", (self._size, self._size)))[:] = matrix
        self._substeps_transition(r, before, after, p, u, matrix, room)
        r.call(self._addition.slopes, before, p, u, slopes := r.local("added_slopes", self._addition.count))
        r.call(self._addition.add_product, matrix, 1.0, slopes, earlier)

    def _substeps_transition(
        self, r: Routine, before: View, after: View, p: View, u: View, matrix: View, room: View
    ) -> None:
        dynamics, model, n, size = self._dynamics, self._model, self._states, self._size
        if not model.count:
            if not dynamics.terms:
                matrix[:n] = 0.0
            return
        if dynamics.terms or dynamics.parts > 1:
            middle = r.local("middle", size)
            for i in r.loop(size):
                middle[i] = 0.5 * (before[i] + after[i])
            before = middle
        r.call(model.slopes, before, p, u, slopes := r.local("slopes", model.count))
        factors = [self._dt / dynamics.parts / k for k in range(dynamics.terms, 0, -1)] or [1.0]
        rooms = itertools.cycle([room, r.local("room", (size, size))])
        for _ in r.loop(dynamics.parts):
            source = matrix
            for factor in factors[:-1]:  # Horner's rule. The rows of the parameters never change.
                (target := next(rooms))[:] = matrix
                r.call(model.add_product, target, factor, slopes, source)
                source = target
            if source is matrix:
                (source := room)[:] = matrix
            if not dynamics.terms:
                matrix[:n] = 0.0
            r.call(model.add_product, matrix, factors[-1], slopes, source)
