"""A policy behind a controller's guard, as one controller for a forecast.

The policy reads a state, or a parameter that the observer estimates, from the law's argument of the same period. One
that has an observer of its own reads the sensors. Its previous input is the one that the guard gave.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpcontrol import arrays, native
from gpcontrol.arrays import Array
from gpcontrol.controller._certificate import Certificate
from gpcontrol.controller._compiled_guard import CompiledGuard
from gpcontrol.controller._update import first_memory
from gpcontrol.errors import Error
from gpcontrol.loop import UPDATE, CompiledFeedback, Feedback, PythonFeedback, Wrapper
from gpcontrol.plant import Signals, Signature

Places = list[tuple[str, int]]
"""For each signal, its array ("reading", "parameters" or "argument") and its index there."""


class _Wiring(NamedTuple):
    """The guard's `readings` and `parameters`, what is `seen` by the policy and `told` to it, and its `inputs`."""

    readings: Places
    parameters: Places
    seen: Places
    told: Places
    inputs: list[int]


class Guarding(Wrapper):
    """What `Controller.guarding` returns."""

    def __init__(self, guard: CompiledGuard, certificate: Certificate, policy: Any) -> None:
        self._guard, self.certificate, self.observer = guard, certificate, guard.formula.observer
        # A policy that learns from its own inputs must hear of those that the guard changed.
        self.inner = policy.hearing_inputs() if hasattr(policy, "hearing_inputs") else policy
        own = getattr(policy, "signature", None)
        self.signature = self._joined(own) if isinstance(own, Signature) else guard.formula.interface

    def _estimated(self) -> tuple[str, ...]:
        """The entries of the law's argument that the policy reads, in place of the forecast's own signals."""
        observer = self.observer
        if observer is None or getattr(self.inner, "observer", None) is not None:
            return ()
        return tuple(name for name in observer.states + observer.estimated if name in self._guard.formula.box.names)

    def _joined(self, policy: Signature) -> Signature:
        """All that the two need from the loop."""
        own, estimated = self._guard.formula.interface, self._estimated()

        def both(first: Signals, second: Signals) -> Signals:
            return first + second.only([name for name in second.names if name not in first.names + estimated])

        parameters = both(own.parameters, policy.parameters)
        preview = tuple(name for name in own.preview + policy.preview if name in parameters.names)
        states, ahead = both(own.states, policy.states), max(own.ahead, policy.ahead)
        return replace(own, states=states, parameters=parameters, previous=True, preview=preview, ahead=ahead)

    def around(self, feedback: Feedback) -> Feedback:
        guard, policy, estimated = self._guard, feedback.signature, self._estimated()
        own, whole, arguments = guard.formula.interface, self._joined(policy), guard.formula.box
        if set(policy.inputs.names) != set(own.inputs.names):
            raise Error(
                f"The policy drives {list(policy.inputs.names)}, but the guard's inputs are {list(own.inputs.names)}."
            )
        if not np.isclose(policy.dt, own.dt, rtol=1e-9, atol=0):
            raise Error(f"The policy's time step is {policy.dt:g}, but the guard's is {own.dt:g}. They must agree.")
        wiring = _Wiring(
            [("reading", whole.states.index(name)) for name in own.states.names],
            [("parameters", whole.leads.index(lead)) for lead in own.leads],
            [
                ("argument", arguments.index(name)) if name in estimated else ("reading", whole.states.index(name))
                for name in policy.states.names
            ],
            [
                ("argument", arguments.index(name))
                if name in estimated
                else ("parameters", whole.leads.index((name, k)))
                for name, k in policy.leads
            ],
            [own.inputs.index(name) for name in policy.inputs.names],
        )
        if isinstance(feedback, PythonFeedback):
            return PythonFeedback(
                whole, functools.partial(_GuardedRun, guard, feedback, whole, wiring), feedback.copied
            )
        first, inputs = first_memory(guard.formula), len(own.inputs)
        context = {"guard": guard, "policy": feedback, "wiring": wiring, "size": len(first), "update": UPDATE}
        source = native.render("gpcontrol.controller", "guarding.c.j2", **context)
        memory = np.concatenate([first[inputs:], np.zeros(inputs), feedback.memory])
        return CompiledFeedback(whole, source, np.append(guard.numbers, feedback.numbers), memory)


class _GuardedRun:
    """One run of a policy in Python, behind the compiled guard. It is called with an argument of the `whole`."""

    def __init__(
        self, guard: CompiledGuard, policy: PythonFeedback, whole: Signature, wiring: _Wiring, rng: np.random.Generator
    ) -> None:
        self._policy: Callable[[Array], object] = policy.start(rng)
        self._guard, self._inner, self._whole, self._wiring = guard, policy.signature, whole, wiring
        self._memory = first_memory(guard.formula)

    @property
    def events(self) -> object:
        return getattr(self._policy, "events", None)

    def __call__(self, outer: Array) -> Array:
        whole, wiring, previous = self._whole, self._wiring, outer[self._whole.places["previous"]]
        known = {"reading": outer[whole.places["states"]], "parameters": outer[whole.given_places]}

        def picked(places: Places) -> Array:
            return np.array([known[array][i] for array, i in places], float)

        self._memory[: len(previous)], y, p = previous, picked(wiring.readings), picked(wiring.parameters)
        known["argument"], wanted = self._guard.peek(self._memory, y, p)
        answer = self._policy(self._inner.with_given(picked(wiring.seen), picked(wiring.told), previous[wiring.inputs]))
        proposal = arrays.floats("The proposal", arrays.by_name("The proposal", answer, self._inner.inputs.names))
        if proposal.size != len(wanted):
            raise Error(f"The policy proposed {answer!r}, and not one number for each of {list(whole.inputs.names)}.")
        wanted[wiring.inputs] = proposal.ravel()
        return self._guard.period(self._memory, y, p, wanted)[0]
