"""An observer in front of a controller that has none of its own, as one feedback that reads the outputs.

The observer must hear of each input as the actuator saturated it. The loop tells a controller that in the next period,
and in the first period it tells the input from before the run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.loop._protocol import UPDATE, CompiledFeedback, Feedback, PythonFeedback
from gpcontrol.observer import AbstractObserver
from gpcontrol.plant import Signature


def observed(feedback: Feedback, observer: AbstractObserver) -> Feedback:
    """`feedback`, given what the `observer` makes of the readings."""
    signature = replace(observer.interface, previous=True)
    observing = expr.c_source([observer.observe], "observer", "float64")
    if isinstance(feedback, CompiledFeedback):
        context = {"observer": observer, "observing": observing, "feedback": feedback, "update": UPDATE}
        source = native.render("gpcontrol.loop", "observed.c.j2", **context)
        return CompiledFeedback(signature, source, feedback.numbers, np.append(feedback.memory, observer.initial))
    start = functools.partial(_ObservedRun, feedback, signature, observing, observer.initial)
    return PythonFeedback(signature, start, feedback.copied)


@functools.lru_cache(maxsize=8)
def _library(source: str) -> native.Library:
    return native.load(source, "int observer_observe(double *, double *, double *, double *, double *);")


class _ObservedRun:
    """One run of a controller in Python, behind the compiled observer. It is called with an `outer` argument."""

    def __init__(
        self, law: PythonFeedback, outer: Signature, source: str, memory: Array, rng: np.random.Generator
    ) -> None:
        self._law: Callable[[Array], object] = law.start(rng)
        self._inner, self._library, self._memory = law.signature, _library(source), memory.copy()
        self._places = outer.places["previous"], outer.places["states"], outer.given_places

    @property
    def events(self) -> object:
        return getattr(self._law, "events", None)

    def __call__(self, reading: Array) -> object:
        (last, y, p), argument = (reading[places] for places in self._places), np.empty(len(self._inner.arguments))
        self._library.lib.observer_observe(*map(self._library.pointer, (self._memory, last, y, p, argument)))
        if self._inner.previous:
            argument[self._inner.places["previous"]] = last
        return self._law(argument)
