"""Checking a model on runs that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol import arrays, stats
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting import forecast
from gpcontrol.identification._estimation import estimate
from gpcontrol.identification._linearise import Noise
from gpcontrol.identification._one_step import largest_correlation, one_step_errors
from gpcontrol.identification._runs import checked_logs
from gpcontrol.logs import Log
from gpcontrol.model import Backtest, Calibration, FittedPosterior, Replay, Settings, UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress

MOST_REPLAYS = 20
_FEW_RUNS, _FEW_STEPS = 10, 20_000  # Within both, each run is left out alone. Past either, groups of runs are.
_GROUPS = 5
_CONFIDENCE = 0.95
_QUIET = 1e-6  # Keeps a state that nothing disturbs from dividing by zero.

Trial = tuple[Replay, Array, Array]


@dataclass(frozen=True)
class Replaying:
    """How runs are replayed: the options of `backtest`, checked."""

    risk: float
    steps: int
    rollouts: int
    seed: int

    @classmethod
    def of(cls, risk: float, steps: int, rollouts: int | None, seed: int) -> Replaying:
        risk = arrays.probability("risk", risk)
        needed = stats.conformal_samples_needed(risk, _CONFIDENCE)
        rollouts = max(1000, 4 * needed) if rollouts is None else arrays.count("rollouts", rollouts, least=needed)
        return cls(risk, arrays.count("steps", steps), rollouts, arrays.count("seed", seed, least=0))


def backtest(
    model: UncertainPlant,
    logs: Log | Sequence[Log],
    *,
    risk: float = 0.05,
    steps: int = 1000,
    rollouts: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Backtest:
    """Replay each run's inputs on a model that has not seen it, and see whether its readings stay in the tube.

    A fitted model that has seen none of the `logs` is tested as it is. Otherwise each run is left
    out in turn, and the model is fitted to the others from scratch.

    Args:
        risk: That of the tubes.
        steps: The most steps to replay of a run.
        rollouts: For each tube; 1,000 unless the risk takes more.
    """
    if not isinstance(model, UncertainPlant):
        raise Error(f"backtest takes a gpc.UncertainPlant, not {type(model).__name__}.")
    logs, replaying = checked_logs(model, logs), Replaying.of(risk, steps, rollouts, seed)
    posterior = model.posterior
    with Workers(workers=workers, executor=executor) as pool:
        if posterior is None:
            return leave_out(model, logs, Settings(), replaying, pool, progress)
        if any(log.digest in posterior.runs for log in logs):
            return leave_out(posterior.origin, logs, posterior.settings, replaying, pool, progress)
        groups = [[int(index)] for index in _replayed(logs)]
        return _run(_Trials(model, logs, None, replaying), groups, pool, progress)


def leave_out(
    model: UncertainPlant,
    logs: list[Log],
    settings: Settings,
    replaying: Replaying,
    pool: Workers,
    progress: bool | None,
) -> Backtest:
    """Backtest the fitting of a `model` that is not fitted yet."""
    require_several(logs)
    replayed = _replayed(logs)
    small = len(logs) <= _FEW_RUNS and sum(log.steps for log in logs) <= _FEW_STEPS
    count = len(logs) if small else min(len(logs), _GROUPS)
    groups = [replayed[i::count].tolist() for i in range(count)]
    return _run(_Trials(model, logs, settings, replaying), groups, pool, progress)


def require_several(logs: list[Log]) -> None:
    if len(logs) < 2:
        raise Error(
            "A backtest leaves a run out, so it needs at least two logs, or a fitted model and a log that is new to it."
        )


def _replayed(logs: list[Log]) -> Array:
    return np.unique(np.linspace(0, len(logs) - 1, min(len(logs), MOST_REPLAYS)).round().astype(int))


@dataclass(frozen=True, eq=False)
class _Trials:
    """Tests some of the logs. With `settings`, the model is first fitted to all the others."""

    model: UncertainPlant
    logs: list[Log]
    settings: Settings | None
    replaying: Replaying

    def __call__(self, held_out: list[int]) -> list[Trial]:
        from threadpoolctl import threadpool_limits

        model = self.model
        if self.settings is not None:
            model = estimate(model, [log for i, log in enumerate(self.logs) if i not in held_out], self.settings)
        posterior = model.posterior
        assert posterior is not None
        quiet = _QUIET * posterior.effects.change
        noise = Noise(np.maximum(model.noise_std, quiet), np.maximum(model.measurement_std, quiet))
        with threadpool_limits(1):
            return [
                (
                    _replay(model, posterior, self.logs[i], replace(self.replaying, seed=self.replaying.seed + i)),
                    *one_step_errors(posterior, noise, self.logs[i]),
                )
                for i in held_out
            ]


def _replay(model: UncertainPlant, posterior: FittedPosterior, log: Log, replaying: Replaying) -> Replay:
    """Forecast a stretch of the log from its first readings and its inputs, and nothing else of it."""
    effects, names = posterior.effects, model.plant.parameters.names
    x0, start_std = model.plant.states.centre.copy(), model.measurement_std.copy()
    x0[effects.hidden], start_std[effects.hidden] = [start.value for start in posterior.starts.values()], 0
    logged = np.setdiff1d(np.arange(len(x0)), effects.hidden)
    # Where the unlogged states are is known only at the start of a run.
    segment = log.segments[0] if len(effects.hidden) else max(log.segments, key=lambda s: s.stop - s.start)
    complete = np.flatnonzero(np.isfinite(log.states[segment, logged][:-1]).all(axis=1))
    if not len(complete):
        raise Error(
            f"{log.name} has no row with readings of all the states that the other logs hold, so a replay cannot "
            "start. Read every log with the same `unlogged` states."
        )
    first = segment.start + int(complete[0])
    last = min(segment.stop - 1, first + replaying.steps)
    x0[logged] = log.states[first, logged]
    result = forecast(
        # The fit describes the states as the sensors read them, so their offsets are in it already.
        model.replace(start_std=start_std, sensor_offset_std=0 * start_std),
        log.inputs[first:last],
        x0=x0,
        parameters={name: log.parameters[first:last, i] for i, name in enumerate(names) if name not in model.drawn},
        risk=replaying.risk,
        confidence=_CONFIDENCE,
        rollouts=replaying.rollouts,
        seed=replaying.seed,
        workers=1,
        progress=False,
    )
    tube = stats.conformal_tube(result.measurements[:, :, logged], replaying.risk, _CONFIDENCE)
    rows = slice(first, last + 1)
    return Replay(log.name, log.time[rows], log.states[rows, logged], tube.lower, tube.upper, log.steps)


def _run(trials: _Trials, groups: list[list[int]], pool: Workers, progress: bool | None) -> Backtest:
    states = trials.model.plant.states
    logged = [np.isfinite(log.states).any(axis=0) for log in trials.logs]
    if trials.settings is None:
        assert trials.model.posterior is not None
        columns = np.setdiff1d(np.arange(len(states.names)), trials.model.posterior.effects.hidden)
    elif np.any(logged != logged[0]):
        raise Error(
            "The logs do not all hold the same states. Read them with the same `unlogged`, or fit with backtest=False."
        )
    else:
        columns = np.flatnonzero(logged[0])
    results: dict[int, Trial] = {}
    with Progress(progress) as display:
        display.stage("Backtesting", len(groups))
        for index, done in pool.map(trials, groups):
            results.update(zip(groups[index], done, strict=True))
            display.advance()
    replays, errors, inputs = zip(*(results[i] for i in sorted(results)), strict=True)
    calibration = {states.names[i]: _calibration([run[:, i] for run in errors], inputs) for i in columns}
    return Backtest(
        tuple(calibration), states.radius[columns], trials.replaying.risk, replays, calibration, len(trials.logs)
    )


def _calibration(errors: list[Array], inputs: Sequence[Array]) -> Calibration:
    pooled = np.concatenate(errors)
    pooled = pooled[np.isfinite(pooled)]
    if not len(pooled):
        raise Error("The held-out runs have no second reading of a logged state. Use longer logs.")
    centred = [run - np.concatenate(inputs).mean(axis=0) for run in inputs]
    moving = np.flatnonzero(np.ptp(np.concatenate(inputs), axis=0) > 0)
    return Calibration(
        count=len(pooled),
        size=float(np.sqrt(np.mean(pooled**2))),
        covered=float(np.mean(np.abs(pooled) <= 1.96)),
        correlation=largest_correlation(errors, errors, first_lag=1),
        input_correlation=max(
            (largest_correlation(errors, [run[:, j] for run in centred], first_lag=0) for j in moving), default=0.0
        ),
    )
