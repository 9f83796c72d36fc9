"""Leaving out of the logs what is no reading of the plant: a slow sensor's repeated values, and lone spikes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.identification._explaining import Regression
from gpcontrol.identification._spikes import spike_heights
from gpcontrol.logs import Log
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant

_FEWEST_UPDATES = 20
# A sensor is slow if this share of its changes come a period or one step more apart, and hardly any sooner.
_REGULAR, _SOONER = 0.7, 0.02
_UNEVEN = 0.1  # If this share comes one step later, the period is no whole number, and is rounded up.
_COARSE = 2.5  # Changes of at most so many times the smallest are those of a last digit, which moves when it is due.


class Cleaned(NamedTuple):
    """The `logs` with NaN for what was left out. The rest is by output, for those that it concerns.

    Attributes:
        periods: The steps from one new reading to the next, where that was found and not known.
        spikes: How many there were.
        variance: What the spikes add to the noise, on average over all readings.
    """

    logs: list[Log]
    periods: dict[str, int]
    spikes: dict[str, int]
    variance: dict[str, float]


def cleaned(logs: Sequence[Log], outputs: Collection[str], periods: Mapping[str, int] | None = None) -> Cleaned:
    """Clean these `outputs`, and leave out the repeats of any others whose `periods` are known."""
    found, periods = Cleaned(list(logs), {}, {}, {}), periods or {}
    for name in dict.fromkeys([*outputs, *periods]):
        readings = [log.columns([name])[:, 0] for log in logs]
        if name not in periods and (period := _period(readings, logs)):
            found.periods[name] = period
        if period := periods.get(name, found.periods.get(name, 0)):
            readings = [_without_repeats(own, period) for own in readings]
        heights = spike_heights(readings, logs) if name in outputs else [0 * own for own in readings]
        if count := int(np.sum(np.abs(np.hstack(heights)) > 0)):
            found.spikes[name], found.variance[name] = count, float(np.nanmean(np.hstack(heights) ** 2))
            readings = [np.where(height == 0, own, np.nan) for own, height in zip(readings, heights, strict=True)]
        found.logs[:] = [_with_readings(log, name, own) for log, own in zip(found.logs, readings, strict=True)]
    return found


def cleaned_as_fitted(logs: Sequence[Log], model: UncertainPlant) -> Cleaned:
    """Clean the outputs that a fit did. Faults of a sensor that had none are left to count against the model."""
    faulty = model.posterior.periods | model.posterior.spikes if model.posterior else {}
    return cleaned(logs, faulty, stated_periods(model.plant))


def stated_periods(plant: Plant) -> dict[str, int]:
    """The `sample_every` of its slow outputs."""
    return {name: int(steps) for name, steps in zip(plant.outputs.names, plant.sample_every, strict=True) if steps > 1}


def _period(readings: list[Array], logs: Sequence[Log]) -> int:
    """The steps between the new `readings` of a slow sensor, or 0. In between, a log has empty cells or repeats."""
    if period := _regular([np.isfinite(own) for own in readings]):
        return period
    steps = [np.abs(np.diff(own)) for own in readings]
    if not (period := _regular([own > 0 for own in steps])):
        return 0
    changes = np.hstack([own[own > 0] for own in steps])
    coarse = np.median(changes) <= _COARSE * changes.min()
    return 0 if coarse or Regression(readings, logs).explains_rests() else period


def _regular(news: list[NDArray[np.bool_]]) -> int:
    """The steps from one of the `news` in each run to the next, if those are regular and more than one. Else 0."""
    waits = np.hstack([np.diff(np.flatnonzero(own)) for own in news])
    if len(waits) < _FEWEST_UPDATES:
        return 0
    period = int(np.quantile(waits, _SOONER, method="lower"))
    on_time, late = np.mean(waits == period), np.mean(waits == period + 1)
    return period + int(late >= _UNEVEN) if period > 1 and on_time + late >= _REGULAR else 0


def _without_repeats(readings: Array, period: int) -> Array:
    """A value that outlasts a period has been read again, as from a plant at rest, so it is kept again."""
    rows = np.arange(len(readings))
    age = rows - np.maximum.accumulate(np.where(np.diff(readings, prepend=np.nan) == 0, 0, rows))
    return np.where(age % (period + 1) == 0, readings, np.nan)


def _with_readings(log: Log, name: str, readings: Array) -> Log:
    if name in log.derived:
        return replace(log, derived=log.derived | {name: readings})
    states = log.states.copy()
    states[:, np.array(log.signals[0]) == name] = readings[:, None]
    return replace(log, states=states)
