"""The sizes that are natural to a plant on its logs. Priors are set in these units, so the user's do not matter."""

from __future__ import annotations

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.identification._linearise import Estimate, Noise, Tracker
from gpcontrol.identification._runs import MIN_STEPS, LoggedRuns, read_states
from gpcontrol.model import Effects, UncertainPlant
from gpcontrol.plant import Plant


@dataclass(frozen=True, eq=False)
class Scales:
    """The layout of the effects, whose `change` is a typical step of each state, and the sizes that go with it.

    Attributes:
        reading_change: `(outputs,)`, a typical step of each output.
        extent: `(n + m,)`, how much each state and input varies along the logs.
        noisy: `(n,)`, the states that may have noise, offsets and a GP. Past values have none. Nor has a state that no
            equation links to a reading, since the logs could not size them.
        loudest: `(n,)`, the most process noise.
        reads_hidden: `(n,)`, the logged states whose equation reads an unlogged one.
    """

    effects: Effects
    reading_change: Array
    extent: Array
    noisy: NDArray[np.bool_]
    loudest: Array
    reads_hidden: NDArray[np.bool_]

    @classmethod
    def of(cls, model: UncertainPlant, runs: LoggedRuns) -> Scales:
        """What is not logged is measured along a first pass of the filter, with parameters in the middle."""
        plant, own = model.plant, len(model.own_states)
        reading_change = np.ones(runs.readings.shape[1])
        for output in runs.logged:
            steps = runs.steps_of(output)
            if len(steps) < MIN_STEPS:
                raise Error(
                    f"The logs show only {len(steps)} steps of {plant.outputs.names[output]!r}, and a fit needs at "
                    f"least {MIN_STEPS} (in a backtest, without the run that is held out). Record longer runs."
                )
            reading_change[output] = np.sqrt(np.mean(steps**2)) or 1e-4 * plant.outputs.radius[output]
        read = read_states(plant, runs.readings)
        hidden = np.setdiff1d(np.arange(own), list(read.values()))
        change = 0.02 * plant.states.radius
        change[list(read.values())] = reading_change[list(read)]
        effects = Effects(plant, model.drawn, hidden, change, _conditions(model, runs), len(model.loaded))

        process = np.where(np.arange(len(change)) < own, change, 0)
        process[hidden] *= 0.1
        tracked = Tracker(effects).track(runs, blank(effects, runs), Noise(process, 0.3 * reading_change))
        states, radius = tracked.points[~runs.first], np.append(plant.states.radius, plant.inputs.radius)
        moves = tracked.dynamics[~runs.first, :, 0] - states[:, : len(change)]
        change = change.copy()
        change[hidden] = np.maximum(np.sqrt(np.mean(moves**2, axis=0)), 1e-3 * plant.states.radius)[hidden]
        loudest = plant.states.radius.copy()
        loudest[hidden] = np.maximum(change, 0.02 * plant.states.radius)[hidden]
        extent = np.where(states.std(axis=0) > 1e-6 * radius, states.std(axis=0), radius / 3)
        noisy = _linked(plant, runs.logged) & (np.arange(len(change)) < own)
        reads_hidden = _reads(plant.function)[:, hidden].any(axis=1) & np.isin(range(len(change)), list(read.values()))
        return cls(replace(effects, change=change), reading_change, extent, noisy, loudest, reads_hidden)


def blank(effects: Effects, runs: LoggedRuns) -> Estimate:
    """Every effect in the middle of its limits, and no GP."""
    shared = np.zeros(effects.size * (1 + len(effects.conditions)))
    return Estimate(np.zeros((len(runs.spans), effects.size)), {}, np.empty((0, 0)), shared)


def _conditions(model: UncertainPlant, runs: LoggedRuns) -> dict[str, tuple[float, float]]:
    conditions = {}
    for name in model.conditions:
        column = model.plant.parameters.index(name)
        values, radius = runs.parameters[runs.opening, column], model.plant.parameters.radius[column]
        conditions[name] = (float(values.mean()), float(values.std() if values.std() > 1e-6 * radius else radius))
    return conditions


def _reads(function: ca.Function) -> NDArray[np.bool_]:
    """Which of a function's results depend on which states: `(results, n)`."""
    return np.asarray(ca.DM(function.jac_sparsity(0, 0), 1).full() > 0)


def _linked(plant: Plant, outputs: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which states `(n,)` the equations carry, in any number of steps, to one of these `outputs`."""
    follows, linked = _reads(plant.function), _reads(plant.sensors)[outputs].any(axis=0)
    for _ in plant.states.names:
        linked |= follows[linked].any(axis=0)
    return np.asarray(linked)
