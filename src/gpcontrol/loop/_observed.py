"""An observer in front of a controller that has none of its own, as one feedback that reads the outputs.

The observer must hear of each input as the actuator saturated it. The loop tells a controller that in the next period,
so each period begins by remembering the last, with the parameters that held then.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.loop._protocol import UPDATE, CompiledFeedback, Feedback, PythonFeedback
from gpcontrol.observer import Observer

_ESTIMATE = "int estimate(double *memory, const double *last, const double *y, const double *p, double *argument)"


def observed(feedback: Feedback, observer: Observer) -> Feedback:
    """`feedback`, given what the `observer` makes of the readings."""
    signature = replace(feedback.signature, states=observer.outputs, parameters=observer.parameters, previous=True)
    memory = np.concatenate([observer.initial, np.zeros(len(observer.parameters) + 1)])
    if isinstance(feedback, CompiledFeedback):
        source = _source(observer, feedback)
        return CompiledFeedback(signature, source, feedback.numbers, np.concatenate([feedback.memory, memory]))
    start = functools.partial(_ObservedRun, feedback, _source(observer, None), len(observer.outputs), memory)
    return PythonFeedback(signature, start, feedback.copied)


def _source(observer: Observer, feedback: CompiledFeedback | None) -> str:
    source = native.render(
        "gpcontrol.loop", "observed.c.j2", observer=observer, feedback=feedback, estimate=_ESTIMATE, update=UPDATE
    )
    return expr.with_elementary(source, prefix="observer_math", vectorised=False)


@functools.lru_cache(maxsize=8)
def _library(source: str) -> native.Library:
    return native.load(source, f"{_ESTIMATE};")


class _ObservedRun:
    """One run of a controller in Python, behind the compiled observer."""

    def __init__(self, law: PythonFeedback, source: str, outputs: int, memory: Array, rng: np.random.Generator) -> None:
        self._law: Callable[[Array], object] = law.start(rng)
        self._signature, self._library = law.signature, _library(source)
        self._outputs, self._memory = outputs, memory.copy()

    @property
    def events(self) -> object:
        return getattr(self._law, "events", None)

    def __call__(self, reading: Array) -> object:
        signature, pointer = self._signature, self._library.pointer
        y, p, last = np.split(reading, [self._outputs, len(reading) - len(signature.inputs)])
        argument = np.empty(len(signature.states) + len(signature.parameters))
        self._library.lib.estimate(*map(pointer, (self._memory, last, y, p, argument)))
        return self._law(np.concatenate([argument, last]) if signature.previous else argument)
