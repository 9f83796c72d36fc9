"""Forecasting a part of a log from its inputs and from the readings up to its start, and from nothing else of it.

Loads are the exception. A model does not claim to know them, so each is held at the value that this part shows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol import arrays, stats
from gpcontrol.errors import Error
from gpcontrol.forecasting import forecast
from gpcontrol.identification._history import continued, looking_back, with_loads_of
from gpcontrol.identification._runs import LoggedRuns, unwrapped
from gpcontrol.logs import Log
from gpcontrol.model import Replay, UncertainPlant

_CONFIDENCE = 0.95
_SHORT = 200  # Steps of a replay. Beyond these the exact sampler, whose cost is cubic, would take longer than the fit.
_LOOKING_BACK = 1000  # The most rows before a replay from which its start is estimated.
_SETTLING = 50  # The most rows that a replay gives up to that end, where none come before it.


@dataclass(frozen=True)
class Replaying:
    """How runs are replayed: the options of `backtest`, checked."""

    risk: float
    steps: int
    rollouts: int | None
    seed: int

    @classmethod
    def of(cls, risk: float, steps: int, rollouts: int | None, seed: int) -> Replaying:
        risk = arrays.probability("risk", risk)
        needed = stats.conformal_samples_needed(risk, _CONFIDENCE)
        rollouts = None if rollouts is None else arrays.count("rollouts", rollouts, least=needed)
        return cls(risk, arrays.count("steps", steps), rollouts, arrays.count("seed", seed, least=0))

    def rollouts_for(self, steps: int) -> int:
        """More rollouts give a tighter tube, and short replays can afford them."""
        least = max(1000, 4 * stats.conformal_samples_needed(self.risk, _CONFIDENCE))
        return self.rollouts or max(least, 4000 * (steps <= _SHORT))


def replay(model: UncertainPlant, log: Log, runs: LoggedRuns, rows: range, replaying: Replaying) -> Replay:
    """Forecast some `rows` of a log, which `runs` holds in the fitted `model`'s columns."""
    history, last = _span(model, log, runs, rows)
    first = history.stop - 1
    last = min(last, first + replaying.steps)
    before, during = runs.take(np.array(history)), runs.take(np.arange(history.start, last + 1))
    if len(rows) < len(runs):
        # The fit's experiment did not open where this record does, or the stretch starts later.
        before.opening[:] = during.opening[:] = False
    there, x0 = continued(with_loads_of(model, during), before)
    # The inputs are those that acted, so they are not delayed or advanced again.
    there = there.replace(plant=model.plant.fix({}), early=())
    there.plant.delay = 0
    given = zip(model.plant.parameters.names, runs.parameters[first:last].T, strict=True)
    result = forecast(
        # The fit describes the outputs as the sensors read them, so their offsets are in it already.
        there.replace(sensor_offset_std=0 * model.sensor_offset_std),
        runs.inputs[first:last],
        x0=x0,
        previous_input=runs.acted[first],
        parameters={name: values for name, values in given if name not in model.drawn},
        risk=replaying.risk,
        confidence=_CONFIDENCE,
        rollouts=replaying.rollouts_for(last - first),
        sampler="auto" if last - first <= _SHORT else "features",
        seed=replaying.seed,
        workers=1,
        progress=False,
    )
    readings = result.measurements.copy()
    for output in np.intersect1d(runs.logged, [model.plant.outputs.index(name) for name in model.plant.angles]).astype(
        int
    ):
        # Each rollout is put on the turn that the log was on when it was last read.
        angles, logged = readings[:, :, output], before.readings[:, output]
        start = unwrapped(angles[:, :1], logged[np.isfinite(logged)][-1])
        readings[:, :, output] = np.unwrap(np.hstack([start, angles[:, 1:]]))
    readings = readings[:, :, runs.logged]
    tube, complete = stats.conformal_tube(readings, replaying.risk, _CONFIDENCE), result.runs.ended < 0
    whole, shown = len(rows) == len(runs), slice(first, last + 1)
    return Replay(
        name=log.name if whole else f"{log.name}, from {log.time[rows.start]:g}",
        time=log.time[shown],
        readings=runs.readings[shown, runs.logged],
        mean=stats.winsorised_mean(readings[complete]) if complete.any() else np.full_like(tube.centre, np.nan),
        lower=tube.lower,
        upper=tube.upper,
        inputs=runs.inputs[first:last],
        logged_steps=log.steps if whole else int(np.sum(~runs.first[rows.start : rows.stop])),
    )


def _span(model: UncertainPlant, log: Log, runs: LoggedRuns, rows: range) -> tuple[range, int]:
    """The rows from which the start is estimated, which end with the replay's first, and the replay's last row."""
    assert model.posterior is not None
    hidden, whole = len(model.posterior.effects.hidden) > 0, len(rows) == len(runs)
    starts = [segment.start + model.plant.delay for segment in log.segments]
    overlap = {a: range(max(a, rows.start), min(s.stop, rows.stop)) for a, s in zip(starts, log.segments, strict=True)}
    # The fit knows where unlogged states are when a run opens, and nowhere else.
    opens = whole and hidden and len(overlap[starts[0]]) > 1
    start = starts[0] if opens else max(overlap, key=lambda start: len(overlap[start]))
    piece = overlap[start]

    seen = np.isfinite(runs.readings[start : piece.stop - 1, runs.logged])
    if len(piece) < 2 or not seen.any(axis=0).all():
        raise Error(f"{log.name} has too few readings of some output before its end, so a replay cannot start.")
    settling = _SETTLING if hidden and not opens else 3 * max(model.lags.values(), default=0)
    first = max(piece.start - 1, start + min(settling, len(piece) // 5), start + int(seen.argmax(axis=0).max()))
    return range(max(start, first - looking_back(model, _LOOKING_BACK)), first + 1), piece.stop - 1
