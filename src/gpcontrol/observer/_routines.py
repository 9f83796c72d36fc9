"""One period of an observer, as routines.

It first *hears* which input was sent last, and carries the estimate from the last period to this one. It *corrects* the
estimate with the readings. Then it *predicts* where the plant will be when the next input acts: the law's argument.
"""

from __future__ import annotations

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from gpcontrol.expr import Routine, Term, View, apply, table, where
from gpcontrol.observer import _monitor
from gpcontrol.observer._dynamics import REACH, Stepper
from gpcontrol.observer._equations import Evaluator
from gpcontrol.observer._filter import Filter
from gpcontrol.observer._monitor import CONVERGING, DISBELIEVED, RECORD, SKIPPED, YOUNG
from gpcontrol.plant import Signals

# An estimated parameter may pass its limits by noise alone. Beyond so many half-ranges it gives status 1.
_STRAY = 1.2
_TROUBLES = {SKIPPED: "skipped", CONVERGING: "unread", DISBELIEVED: "disbelieved"}


class Belief(NamedTuple):
    """The parts of the memory that the filter itself needs. `wait` is the count of periods until it has converged."""

    estimate: View
    gain: View
    records: View
    wait: View


class Routines:
    """Those of an `observer`. Without `faults`, they take the sensors for sound and the estimate for within limits."""

    def __init__(self, observer: Filter, *, faults: bool = True) -> None:
        self._observer, self._faults = observer, faults
        self.stepper = Stepper(observer.dynamics, observer.box, observer.signature.dt, continued=faults)
        self.predict = self.stepper.predict
        self._sizes = len(observer.box), len(observer.gain.initial), RECORD * len(observer.outputs), 1
        self._size = sum(self._sizes)

    def _belief(self, r: Routine) -> Belief:
        memory, ends = r.inout("belief", self._size), np.cumsum(self._sizes).tolist()
        estimate, gain, records, wait = (memory[end - size : end] for end, size in zip(ends, self._sizes, strict=True))
        return Belief(estimate, gain, records.reshape(len(self._observer.outputs), RECORD), wait)

    @functools.cached_property
    def advance(self) -> Routine:
        """`(belief, p, u)`."""
        return self._advance(predicted=False)

    def _advance(self, *, predicted: bool) -> Routine:
        """If the estimate has been `predicted` already, the routine takes the result as a fourth argument."""
        observer, r = self._observer, Routine("advance", "Carries the estimate and its gain to the next period.")
        belief, p, u = self._belief(r), r.input("p", len(observer.parameters)), self._input(r)
        before = r.local("before", len(observer.box))
        before[:] = belief.estimate
        if predicted:
            belief.estimate[:] = r.input("following", len(before))
        else:
            r.call(self.predict, belief.estimate, p, u)
        observer.gain.advance(
            r, belief.gain, functools.partial(self.stepper.transition, r, before, belief.estimate, p, u)
        )
        return r

    @functools.cached_property
    def correct(self) -> Routine:
        """`(belief, y, u)`, which returns the status. Without `faults` it takes `fresh` too, and returns nothing."""
        observer, r = self._observer, Routine("correct", "Corrects the estimate with the readings y, one at a time.")
        n, m, gain = len(observer.box), len(observer.outputs), observer.gain
        belief, y, u = self._belief(r), r.input("y", m), self._input(r)
        fresh = None if self._faults else r.input("fresh", m)
        sensors = Evaluator("sensor", observer.readings, observer.box, observer.outputs.radius, continued=self._faults)
        expected, slopes, change, work = map(
            r.local, ("expected", "slopes", "change", "work"), (m, sensors.count, n, n)
        )
        r.call(sensors.values, belief.estimate, y[:0], u, expected)
        r.call(sensors.slopes, belief.estimate, y[:0], u, slopes)
        change[:], rows = 0.0, sensors.rows_of(r, slopes)
        statuses, known = _monitor.statuses(belief.records), observer.sensors.table()
        for k in r.loop(m):
            given, facts = (belief.records.row(k), known.row(k), belief.wait, y[k]), _monitor.facts_in(known.row(k))
            screen = _monitor.screen(observer.settling, slow=bool(np.any(observer.sensors.period > 1)))
            news = r.result_of("news", screen, *given) if fresh is None else fresh[k] != 0.0
            with r.when(news):
                innovation = r.variable("innovation", (y[k] - expected[k]) * facts.scale)
                for i, slope in rows(k)():
                    innovation -= slope * change[i]
                if observer.sensors.turn.any():
                    with r.when(facts.turn > 0.0):
                        innovation -= facts.turn * apply("floor", innovation / apply("fmax", facts.turn, 1e-6) + 0.5)
                variance = gain.weigh(r, belief.gain, work, k, rows(k), facts.noise)
                judge = _monitor.judge(observer.settling, m, faults=self._faults)
                verdict = r.result_of("verdict", judge, *given, innovation, variance, belief.records)
                with r.when(verdict > 0.0):
                    gain.widen(r, belief.gain, k, variance - facts.noise, verdict)
                with r.when(verdict >= 0.0):
                    weight = r.let("weight", innovation / gain.absorb(r, belief.gain, work, k, facts.noise))
                    for i in r.loop(n):
                        change[i] += weight * work[i]
        radius, bounds = table("radius", observer.box.radius), self.stepper.bounds
        for i in r.loop(n):
            belief.estimate[i] = (belief.estimate[i] + radius[i] * change[i]).clamped(bounds[0, i], bounds[1, i])
        return r.returns(self._status(r, statuses, belief.wait)) if self._faults else r

    def _status(self, r: Routine, statuses: View, wait: View) -> Term:
        found = {status: r.variable(name, False) for status, name in _TROUBLES.items()}
        with r.when(r.sum((1, len(statuses)), lambda k: statuses[k], start=statuses[0]) > 0.0, shortcut=True):
            for k in r.loop(len(statuses)):
                for status, flag in found.items():
                    flag.set(flag | (statuses[k] == status))
        with r.when((wait[0] > YOUNG) & ~found[SKIPPED] & ~found[CONVERGING]):
            wait[0] -= 1.0
        converging = where((wait[0] > 0.0) | found[CONVERGING], CONVERGING, 0)
        return where(found[DISBELIEVED], DISBELIEVED, where(found[SKIPPED], SKIPPED, converging))

    @functools.cached_property
    def observe(self) -> Routine:
        """See `AbstractObserver.observe`."""
        observer, signature, delay = self._observer, self._observer.signature, self._observer.delay
        r = Routine("observe", "One period of the observer: from the readings y and the parameters p to the argument.")
        memory, sent = r.inout("memory", len(observer.initial)), r.input("sent", len(signature.inputs))
        y, p = r.input("y", len(observer.outputs)), r.input("p", len(observer.interface.given))
        argument = r.inout("argument", len(signature.arguments))
        belief, begun, rest = memory[: self._size], memory[self._size : self._size + 1], memory[self._size + 1 :]
        held, rest = rest[: len(observer.parameters)], rest[len(observer.parameters) :]
        line, following = rest[: (delay + 1) * len(sent)].reshape(delay + 1, len(sent)), rest[(delay + 1) * len(sent) :]

        r.note("The line holds the input that has just acted, and then those that are on their way.")
        for k in r.loop(delay):
            line[k] = line.row(k + 1)
        _take_plausible(r, line.row(delay), list(sent), signature.inputs)
        with r.when(begun[0] > 0.0):
            r.call(self._advance(predicted=delay > 0), belief, held, line.row(0), *([following] if delay else []))
        for k in r.loop(delay):
            with r.when(begun[0] == 0.0):
                line[k] = line.row(delay)
        begun[0] = 1.0
        leads, previewed = observer.interface.leads, observer.interface.preview
        first = [leads.index((name, 0)) for name in observer.parameters.names]
        _take_plausible(r, held, [p[i] for i in first], observer.parameters)
        status = r.variable("status", r.result_of("read", self.correct, belief, y, line.row(0)))

        ahead, foreseen = belief[: len(observer.box)], held
        if delay:
            ahead = r.local("ahead", len(observer.box))
            ahead[:] = belief[: len(ahead)]
            if previewed:
                foreseen = r.local("foreseen", len(held))
                foreseen[:] = held
        for k in r.loop(delay):
            if previewed:
                later = [
                    p[i + k * int(name in previewed)] for i, name in zip(first, observer.parameters.names, strict=True)
                ]
                _take_plausible(r, foreseen, later, observer.parameters)
            r.call(self.predict, ahead, foreseen, line.row(k + 1))
            with r.when(k == 0) if delay > 1 else contextlib.nullcontext():
                following[:] = ahead

        sources, box = observer.sources(), observer.box
        observer.fill(argument, ahead, p)
        for place, (array, i) in enumerate(sources):
            if array == "estimate" and i >= len(observer.states):
                with r.when(~ahead[i].within(box.low[i], box.high[i])):
                    argument[place] = ahead[i].clamped(box.low[i], box.high[i])
                    strays = abs(ahead[i] - box.centre[i]) > _STRAY * box.radius[i]
                    status.set(where(strays & (status == 0), 1, status))
        return r.returns(status)

    def _input(self, r: Routine) -> View:
        return r.input("u", len(self._observer.signature.inputs))


def _take_plausible(r: Routine, target: View, values: list[Term], box: Signals) -> None:
    """A value that is not finite, or far beyond its limits, leaves the one before it standing."""
    for i, value in enumerate(values):
        with r.when(abs(value - box.centre[i]) <= REACH * box.radius[i]):
            target[i] = value
