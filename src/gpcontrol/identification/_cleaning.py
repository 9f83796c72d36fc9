"""Leaving out of the logs what is no reading of the plant: a slow sensor's repeated values, and lone spikes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.identification._spikes import spike_heights
from gpcontrol.logs import Log
from gpcontrol.model import FittedPosterior

_FEWEST_UPDATES = 20
# A sensor is slow if this share of its changes come a period or one step more apart, and hardly any sooner.
_REGULAR, _SOONER = 0.7, 0.02
_COARSE = 2.5  # Changes of at most so many times the smallest are those of a last digit, which moves when it is due.


class Cleaned(NamedTuple):
    """The `logs` with NaN for what was left out. The rest is by output, for those that it concerns.

    Attributes:
        periods: The steps from one new reading to the next.
        spikes: How many there were.
        variance: What the spikes add to the noise, on average over all readings.
    """

    logs: list[Log]
    periods: dict[str, int]
    spikes: dict[str, int]
    variance: dict[str, float]


def cleaned(logs: Sequence[Log], outputs: Collection[str], periods: Mapping[str, int] | None = None) -> Cleaned:
    """Clean these `outputs`, and leave the others as they are. Some `periods` may be known from longer logs."""
    found = Cleaned(list(logs), {}, {}, {})
    for name in outputs:
        readings = [log.columns([name])[:, 0] for log in logs]
        if period := (periods or {}).get(name) or _period(readings):
            found.periods[name] = period
            readings = [_without_repeats(own, period) for own in readings]
        heights = spike_heights(readings, logs)
        if count := int(np.sum(np.abs(np.hstack(heights)) > 0)):
            found.spikes[name], found.variance[name] = count, float(np.nanmean(np.hstack(heights) ** 2))
            readings = [np.where(height == 0, own, np.nan) for own, height in zip(readings, heights, strict=True)]
        found.logs[:] = [_with_readings(log, name, own) for log, own in zip(found.logs, readings, strict=True)]
    return found


def cleaned_as_fitted(logs: Sequence[Log], posterior: FittedPosterior | None) -> Cleaned:
    """Clean the outputs that a fit did. Faults of a sensor that had none are left to count against the model."""
    return cleaned(logs, posterior.periods | posterior.spikes, posterior.periods) if posterior else cleaned(logs, ())


def _period(readings: list[Array]) -> int:
    """The steps for which each run's `readings` repeat one value because the sensor is slow, or 0 if they do not."""
    steps = [np.abs(np.diff(own)) for own in readings]
    waits = np.hstack([np.diff(np.flatnonzero(own > 0)) for own in steps])
    if len(waits) < _FEWEST_UPDATES:
        return 0
    period, changes = int(np.quantile(waits, _SOONER, method="lower")), np.hstack([own[own > 0] for own in steps])
    regular = np.mean((waits == period) | (waits == period + 1)) >= _REGULAR
    return period if period > 1 and regular and np.median(changes) > _COARSE * changes.min() else 0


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
