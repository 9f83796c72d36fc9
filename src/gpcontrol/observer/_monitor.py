"""What the observer makes of each reading: whether it is news, and whether it is believed.

The *innovation* is the reading less its prediction, in half-ranges. One beyond five standard deviations is a
*surprise*. A single surprise is set aside, since an outlier and the onset of a real change look alike. The next reading
decides:

- If the innovation is back, the first was an outlier.
- If it goes on as the plant could, the change is real. The estimate is worse than the filter thought, so its variance
  is widened, and it follows quickly. The same is done when innovations keep to one side.
- If it *jumped* further than any load or small error of the model could take it, and stays there, the sensor is not
  believed. A sensor that the estimate cannot do without is followed all the same, and flagged until it jumps back.

A sensor is also not believed while its innovations stay large, and while it is *frozen*: it repeats itself although it
has been noisy, although the plant should have moved, or for longer than an unstable plant can stand still.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import Operand, Routine, Term, Variable, View, apply, table, where
from gpcontrol.observer._dynamics import REACH

SKIPPED, CONVERGING, DISBELIEVED = 2, 4, 5
"""The statuses of an update that come from its readings."""

GATE = 5.0
"""The standard deviations of a surprise. Sound Gaussian readings give one in about two million."""

LEAST_NOISE = 1e-5
"""The noise of a sensor for which none was stated, in half-ranges."""

NEVER = 1e9
"""More repeats than can be counted."""

YOUNG = -2.0
"""The count of periods until convergence goes down to this. Only then is a jump blamed on the sensor."""

# The weight of the newest innovation in their running mean, and in the slower records of their size and their jitter.
_QUICK, _SLOW, _SLOWEST = 1 / 8, 1 / 16, 1 / 32
# Innovations whose variance is so many times the loudest that is allowed for are a fault.
_DEAFENING = 4.0
# After so many readings in a row that were not used, a jump is no outlier.
_STRIKES = 3.0
# Noise turns about half of all innovations back by more than a step of the sensor. With more than this share it counts
# as noisy, and then repeats so many times in a row by chance less than once in 1,000 readings, even if it is coarse.
_JITTERY, _REPEATS = 0.15, 8.0
# A sensor that has shown steps below this share of its noise, and no jitter, is simulated without noise.
_NOISELESS = 1e-3
# The steps of a sensor, in half-ranges, are allowed for up to those of eight bits even if no noise was stated.
_COARSEST = 2 / 256


@dataclass(frozen=True, eq=False)
class Sensors:
    """What is known of each sensor beforehand. Every field has shape (n_outputs,), and sizes are in half-ranges.

    Attributes:
        centre, span: In the user's units. A reading further than `span` from `centre` is no reading.
        scale: One over the half-range.
        turn: A whole turn, for an angle. Else zero.
        period: A new reading comes every so many steps.
        noise: The variance of a reading's error.
        settled: That of an innovation, once the filter has converged.
        loudest: The greatest variance of innovations that is put down to noise and a rough model.
        leap: The most that a change of the parameters, and a small error of the model, move a reading in one period.
        patience: For how many readings an unstable plant may seem to stand still.
        needed: 1 if the other sensors cannot tell the state without this one. Else 0.
    """

    centre: Array
    span: Array
    scale: Array
    turn: Array
    period: Array
    noise: Array
    settled: Array
    loudest: Array
    leap: Array
    patience: Array
    needed: Array

    def table(self) -> View:
        names = ", ".join(vars(self))
        return table("sensors", np.transpose(list(vars(self).values())).astype(float), f"For each sensor: {names}.")

    def records(self, *, converged: bool) -> Array:
        """The first records (n_outputs, RECORD). No reading can equal the `last` that they hold."""
        first = dict.fromkeys(_RECORD, 0.0) | {"quantum": 1.0, "power": 1.0}
        if not converged:
            first |= {"doubted": 1.0, "status": CONVERGING}
        last = self.centre + (REACH + 1) / self.scale + 2 * GATE * np.sqrt(self.noise) / self.scale
        coarse = np.where(self.noise > LEAST_NOISE**2, 0, _COARSEST)
        return np.array([list((first | {"last": a, "coarse": b}).values()) for a, b in zip(last, coarse, strict=True)])

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], count: int) -> Sensors:
        return cls(*(np.asarray_chkfinite(content[name], float).reshape(count) for name in _FACTS))


_FACTS = tuple(field.name for field in fields(Sensors))
_RECORD = {
    "status": "what its last reading gave",
    "last": "that reading, in the user's units",
    "silent": "the periods since it came",
    "repeats": "how often it has been repeated",
    "stillness": "the same, where a repeat that was far from the prediction counts for more",
    "quantum": "the smallest change so far",
    "coarse": "the same, once it has repeated itself",
    "jitter": "the share of recent innovations that noise turned back",
    "power": "their mean square, in variances",
    "bias": "their mean, in standard deviations",
    "residual": "what the estimate left of the last",
    "rise": "by how much that one differed from the residual before it",
    "doubted": "the readings in a row that were not used",
    "jump": "the jump that they began with",
    "offset": "the jumps that have been followed",
}
RECORD = len(_RECORD)
"""The numbers that are remembered of each sensor."""


class Named:
    """The entries of a view, as attributes that can be read and assigned to."""

    _view: View
    _names: tuple[str, ...]

    def __init__(self, view: View, names: tuple[str, ...]) -> None:
        vars(self).update(_view=view, _names=names)

    def __getattr__(self, name: str) -> Term:
        return self._view[self._names.index(name)]

    def __setattr__(self, name: str, value: Term | float) -> None:
        self._view[self._names.index(name)] = value


def facts_in(row: View) -> Named:
    return Named(row, _FACTS)


def record_in(row: View) -> Named:
    return Named(row, tuple(_RECORD))


def statuses(records: View) -> View:
    """Each sensor's status, from the `records` (n_outputs, RECORD)."""
    return records.column(list(_RECORD).index("status"))


def _least(a: Term, b: Operand) -> Term:
    """Nothing here is NaN, so this needs half the instructions of `fmin`."""
    return where(a < b, a, b)


def _most(a: Term, b: Operand) -> Term:
    return where(a > b, a, b)


def _opening(name: str, about: str) -> tuple[Routine, Named, Named, View, Term]:
    r = Routine(name, about, inline=True)
    record, facts = record_in(r.inout("record", RECORD)), facts_in(r.input("facts", len(_FACTS)))
    return r, record, facts, r.inout("wait", 1), r.scalar("reading")


def screen(settling: int, *, slow: bool) -> Routine:
    """`(record, facts, wait, reading)` returns whether the reading is new and within range.

    `wait` counts the periods until the estimate has converged, which takes `settling` from the start. `slow` is
    whether any sensor is.
    """
    meanings = "; ".join(f"[{i}] {meaning}" for i, meaning in enumerate(_RECORD.values()))
    r, record, facts, wait, reading = _opening("screen", f"Whether a reading is news. A record holds {meanings}.")
    valid, silent = r.let("valid", abs(reading - facts.centre) <= facts.span), record.silent
    news = r.let("news", valid & ((reading != record.last) | (silent + 1.0 >= facts.period)) if slow else valid)
    with r.when(news):
        record.silent = 0.0
    with r.otherwise():
        record.silent = silent + 1.0
        missed = ~valid & (reading.is_finite() | (silent > facts.period) | (facts.period <= 1.0))
        with r.when(missed) if slow else contextlib.nullcontext():
            record.status = where(record.status == DISBELIEVED, DISBELIEVED, SKIPPED)
            record.doubted, record.jump = 0.0, 0.0
            r.note("After a dropout, the estimate needs about as long again to recover.")
            with r.when(silent >= _STRIKES * facts.period):
                wait[0] = _most(wait[0], _least(silent - facts.period, settling + 1.0))
    return r.returns(news)


def judge(settling: int, count: int, *, faults: bool) -> Routine:
    """`(record, facts, wait, reading, innovation, variance, records)` says what to do with a reading that is news.

    It returns a negative number if the reading is not to be used, and else zero or the variance that the estimate's
    error must be widened to. `records` are those of all `count` sensors. Without `faults`, sensors are sound.
    """
    r, record, facts, wait, reading = _opening(
        "judge", "Negative to skip a reading. Else 0, or a variance to widen to."
    )
    innovation, variance = r.scalar("innovation"), r.scalar("variance")
    others = statuses(r.input("records", (count, RECORD)))
    with r.when(reading != record.last):
        change = r.let("change", abs(reading - record.last) * facts.scale)
        with r.when(change < record.quantum):
            record.quantum = change
        if faults:
            with r.when(record.repeats > 0.0):
                r.note("A sensor that repeats itself and then moves on is coarse, and less noisy than it seemed.")
                record.coarse = _least(record.quantum, _COARSEST)
                record.jitter = record.jitter / (1.0 + record.repeats * record.repeats * (1 / _REPEATS))
                record.repeats, record.stillness = 0.0, 0.0
        record.last = reading
    if faults:
        with r.otherwise():
            record.repeats = record.repeats + 1.0
            record.stillness = record.stillness + _most(innovation * innovation / facts.settled, 1.0)

    r.note("A sensor may be noisier or coarser than was stated. That widens the test, and leaves the gain alone.")
    square, seen = r.let("square", innovation * innovation), r.let("seen", record.power * facts.settled)
    noise, surprise = r.variable("noise", facts.settled), r.variable("surprise", square > GATE**2 * variance)
    with r.when(surprise | (record.doubted > 0.0), shortcut=True):
        step, loud = r.let("step", _least(record.quantum, record.coarse)), r.let("loud", _least(seen, facts.loudest))
        noise.set(_most(loud, step * step * (1 / 12)))
        surprise.set(surprise & (square > GATE**2 * noise))
    used = r.variable("used", ~surprise | (record.doubted > 0.0))
    if faults:
        rise, status = r.let("rise", innovation - record.residual), r.variable("status", 0.0)
        with r.when(surprise | (record.doubted > 0.0)):
            usual = GATE * (2.0 * _most(facts.settled, noise)).sqrt()
            leap = r.let("leap", apply("fmax", facts.leap + usual, (4.0 * facts.loudest).sqrt()))
            with r.when(wait[0] > YOUNG), r.when(surprise & (abs(rise) > leap)):
                wait[0], record.offset = settling + 1.0, where(_undoes(rise, record.offset), 0.0, record.offset)
                status.set(where(used, 0.0, SKIPPED))
            with r.otherwise():
                _jumps(r, record, facts, innovation, rise, leap, surprise, others, used, status)
                with r.when(used & ((record.doubted >= _STRIKES) | (surprise & (abs(record.rise) > leap)))):
                    wait[0] = settling + 1.0
        with r.when(record.repeats > 0.0), r.when(_is_frozen(r, record, facts, surprise)):
            record.repeats, record.jump, record.offset = NEVER, 0.0, 0.0
            wait[0] = _most(wait[0], _least(record.doubted * facts.period, settling + 1.0))
            used.set(False)
            status.set(DISBELIEVED)
        with r.otherwise():
            record.jitter = (1 - _SLOWEST) * record.jitter
            large = (rise * rise >= facts.noise) | ((4.0 * rise * rise >= facts.noise) & (abs(rise) >= record.quantum))
            with r.when((rise * record.rise < 0.0) & large):
                record.jitter = record.jitter + _SLOWEST
        record.rise, record.residual = rise, where(used, innovation * facts.noise / variance, innovation)

    verdict = r.variable("verdict", -1.0)
    with r.when(used):
        size = r.let("size", innovation / variance.sqrt())
        ratio = r.variable("ratio", size * size)
        with r.when(ratio > GATE**2, shortcut=True):
            ratio.set(_least(ratio, r.let("most", GATE**2 * _most(record.power, 1.0))))
        record.power = record.power + _SLOW * (ratio - record.power)
        bias = r.let("bias", record.bias + _QUICK * (size - record.bias))
        lean = r.let("lean", bias * bias * ((2 - _QUICK) / _QUICK / GATE**2))
        record.doubted, record.bias = 0.0, bias
        verdict.set(0.0)
        with r.when(surprise | ((lean > 1.0) & (lean > record.power - bias * bias))):
            verdict.set(where(surprise, square, 4.0 * bias * bias * variance))
            record.bias, record.residual = 0.0, 0.0
    with r.otherwise():
        record.doubted = record.doubted + 1.0
    if faults:
        record.status = status
        with r.when((record.offset != 0.0) | (seen > _DEAFENING * facts.loudest)):
            r.note("However loud it was, a sensor is believed again soon after it has calmed down.")
            record.power = _least(record.power, _DEAFENING**2 * facts.loudest / facts.settled)
            record.status = DISBELIEVED
    return r.returns(verdict)


def _jumps(
    r: Routine,
    record: Named,
    facts: Named,
    innovation: Term,
    rise: Term,
    leap: Term,
    surprise: Term,
    others: View,
    used: Variable,
    status: Variable,
) -> None:
    """Tell a jump of the sensor from a move of the plant. The innovation's `rise` is a jump if beyond `leap`."""

    def refuse() -> None:
        used.set(False)
        status.set(where(record.doubted + 1.0 >= _STRIKES, DISBELIEVED, SKIPPED))

    r.note("After a blow to the plant, the innovation goes on rising as it began.")
    blow = (record.doubted > 0.0) & (abs(record.rise) > leap) & (rise / record.rise).within(0.5, 3.0)
    with r.when(blow | _undoes(rise, record.jump)):
        record.jump = 0.0
    with r.otherwise():
        with r.when(abs(rise) > leap):
            with r.when(_undoes(rise, record.offset)):
                record.offset, record.doubted = 0.0, _STRIKES
                used.set(True)
            with r.otherwise():
                record.jump = where(record.doubted > 0.0, 0.0, rise)
                refuse()
        with r.otherwise(), r.when(record.jump != 0.0):
            with r.when(~surprise & (2.0 * abs(innovation) < abs(record.jump))):
                r.note("The model or the other sensors have caught up, so it was the plant that jumped.")
                record.jump = 0.0
            with r.otherwise():
                troubled = r.sum(len(others), lambda k: where(others[k] > 0.0, 1.0, 0.0))
                indispensable = (facts.needed != 0.0) | (troubled > 1.0)
                with r.when(indispensable & (record.doubted >= _STRIKES) & (record.repeats == 0.0)):
                    record.offset, record.jump = record.offset + record.jump, 0.0
                with r.otherwise():
                    refuse()


def _undoes(rise: Term, jump: Term) -> Term:
    return 2.0 * abs(rise + jump) < abs(jump)


def _is_frozen(r: Routine, record: Named, facts: Named, surprise: Term) -> Term:
    """For a reading that repeats the last."""
    squared, repeats = r.let("squared", record.quantum * record.quantum), record.repeats
    noisy = r.let("noisy", (record.jitter > _JITTERY) & (squared <= 2.0 * facts.noise))
    real = r.let("real", (record.quantum < 1.0) & (squared > _NOISELESS**2 * facts.noise) & (repeats >= _STRIKES))
    too_long = (noisy & (repeats >= _REPEATS)) | (
        real & (facts.patience < NEVER) & (record.stillness >= facts.patience)
    )
    stopped_dead = real & (record.coarse == 0.0) & (record.stillness - repeats > GATE**2)
    overdue = surprise & (record.doubted > 0.0) & (repeats > record.doubted)
    return (repeats >= NEVER) | too_long | stopped_dead | overdue
