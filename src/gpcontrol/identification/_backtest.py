"""Checking a model on runs that it has not seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.identification._cleaning import Cleaned, cleaned, cleaned_as_fitted, stated_periods
from gpcontrol.identification._correlation import correlations
from gpcontrol.identification._estimation import cut_at_load_steps, estimate
from gpcontrol.identification._history import between_load_steps, filter_noise, with_loads_unknown
from gpcontrol.identification._one_step import one_step_errors
from gpcontrol.identification._replaying import Replaying, replay
from gpcontrol.identification._runs import LoggedRuns, checked_logs
from gpcontrol.logs import Log
from gpcontrol.model import Backtest, Calibration, Replay, Settings, UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress

MOST_REPLAYS = 20
LONG_RECORD = 200
"""From so many steps on, a single log is backtested in stretches."""

_STRETCHES = 4
_FEW_RUNS, _FEW_STEPS = 10, 20_000  # Within both, each run is left out alone. Past either, groups of runs are.
_GROUPS = 5
_ONE_STEP_ROWS = 4000  # Of each run.


class Part(NamedTuple):
    """What is held out and replayed: the `rows` of the log with this `number`."""

    number: int
    rows: range


class Trial(NamedTuple):
    """A replay, the one-step errors `(rows, logged outputs)` of the same part, and the inputs that led to each."""

    replay: Replay
    errors: Array
    inputs: Array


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
    """Replay each run's inputs on a model that has not seen the run, and see whether its readings stay in the tube.

    Args:
        model: An `UncertainPlant`. One that is fitted and has seen none of the `logs` is tested as it is. Otherwise
            each run, or each quarter of a single long record, is left out in turn, and the model is fitted to the rest
            from scratch.
        logs: One log from `read_log`, or a list with one for each run.
        risk: The probability with which a run of a right model may leave its tube.
        steps: The most steps to replay of each run.
        rollouts: The number of simulated runs from which each tube is made. By default it is 1,000, or 4,000 for a
            replay of up to 200 steps, and more if the risk takes more.
        seed: The seed of those rollouts.
        workers: The number of cores to use, by default all. The result does not depend on it.
        executor: A `concurrent.futures.Executor` to work on, in place of this machine's cores.
        progress: Whether to show progress on standard error. By default it is shown on a terminal and in a notebook.

    Returns:
        The verdict, with the figures and the replays behind it.

    Examples:
        >>> fitted = model.fit(logs[0], residual=False, workers=1)
        >>> result = gpc.backtest(fitted, logs[1:], workers=1)
        >>> result.runs, result.rmse["level"] < 0.05
        (3, True)
    """
    if not isinstance(model, UncertainPlant):
        raise Error(f"backtest takes a gpc.UncertainPlant, not {type(model).__name__}.")
    logs, replaying = checked_logs(model, logs), Replaying.of(risk, steps, rollouts, seed)
    posterior, digests = model.posterior, tuple(log.digest for log in logs)
    with Workers(workers=workers, executor=executor) as pool, Progress(progress) as display:
        logs = between_load_steps(model, logs) if posterior else cut_at_load_steps(model, logs, Settings())
        if posterior is None or set(digests) & set(posterior.runs):
            settings = Settings() if posterior is None else posterior.settings
            result = leave_out(model.origin or model, logs, settings, replaying, pool, display)
        else:
            trials = _HeldOutRuns(model, cleaned_as_fitted(logs, model), None, replaying)
            result = _run(trials, logs, [[part] for part in _whole_runs(logs)], pool, display)
    return replace(result, digests=digests, stretches=result.stretches or len(logs) > len(digests))


def leave_out(
    model: UncertainPlant,
    logs: list[Log],
    settings: Settings,
    replaying: Replaying,
    pool: Workers,
    display: Progress,
    meanwhile: Callable[[], object] | None = None,
) -> Backtest:
    """Backtest the fitting of a `model` that is not fitted yet. This process calls `meanwhile` as the workers begin."""
    require_enough(logs)
    if len(logs) == 1:
        edges = np.linspace(0, len(logs[0].time), _STRETCHES + 1).astype(int).tolist()
        groups = [[Part(0, range(start, stop))] for start, stop in pairwise(edges)]
    else:
        small = len(logs) <= _FEW_RUNS and sum(log.steps for log in logs) <= _FEW_STEPS
        count = len(logs) if small else min(len(logs), _GROUPS)
        groups = [_whole_runs(logs)[i::count] for i in range(count)]
    trials = _HeldOutRuns(
        model, cleaned(logs, settings.to_clean(model.plant), stated_periods(model.plant)), settings, replaying
    )
    return _run(trials, logs, groups, pool, display, meanwhile)


def can_leave_out(logs: list[Log]) -> bool:
    return len(logs) > 1 or logs[0].steps >= LONG_RECORD


def require_enough(logs: list[Log]) -> None:
    if not can_leave_out(logs):
        raise Error(
            f"A backtest leaves something out, so it needs at least two logs, one of {LONG_RECORD} steps or more, or a "
            "fitted model and a log that is new to it."
        )


def _whole_runs(logs: list[Log]) -> list[Part]:
    chosen = np.unique(np.linspace(0, len(logs) - 1, min(len(logs), MOST_REPLAYS)).round().astype(int))
    return [Part(i, range(len(logs[i].time))) for i in chosen.tolist()]


@dataclass(frozen=True, eq=False)
class _HeldOutRuns:
    """Tests some parts of the logs. With `settings`, the model is first fitted to all the rest."""

    model: UncertainPlant
    clean: Cleaned
    settings: Settings | None
    replaying: Replaying

    def __call__(self, held_out: list[Part]) -> list[Trial]:
        from threadpoolctl import threadpool_limits

        model = self.model
        if self.settings is not None:
            hidden = dict(held_out)
            rest = (
                log.only(np.setdiff1d(range(len(log.time)), hidden[i])) if i in hidden else log
                for i, log in enumerate(self.clean.logs)
            )
            model = estimate(model, [log for log in rest if log.segments], self.settings)
        with threadpool_limits(1):
            return [self._trial(model, part) for part in held_out]

    def _trial(self, model: UncertainPlant, part: Part) -> Trial:
        log, posterior = self.clean.logs[part.number], with_loads_unknown(model).posterior
        assert posterior is not None
        runs = LoggedRuns.stack(model, [log])
        tested = runs.take(np.array(part.rows)).excerpt(_ONE_STEP_ROWS)
        if len(part.rows) < len(runs):
            tested.opening[:] = False  # Without its first stretch, the fit takes a later row for the record's opening.
        errors, inputs = one_step_errors(posterior, filter_noise(model, posterior.effects, runs), tested)
        seed = self.replaying.seed + part.number + part.rows.start
        return Trial(
            replay(model, log, runs, part.rows, replace(self.replaying, seed=seed)), errors[:, runs.logged], inputs
        )


def _run(
    trials: _HeldOutRuns,
    logs: list[Log],
    groups: list[list[Part]],
    pool: Workers,
    display: Progress,
    meanwhile: Callable[[], object] | None = None,
) -> Backtest:
    model = trials.model
    logged = [np.flatnonzero(np.isfinite(log.columns(model.plant.outputs.names)).any(axis=0)).tolist() for log in logs]
    names = tuple(model.plant.outputs.names[i] for i in logged[0])
    if any(own != logged[0] for own in logged) or (model.backtest is not None and model.backtest.states != names):
        raise Error(
            "The logs do not all hold the same outputs. Read them with the same `unlogged`, or fit with backtest=False."
        )

    def before_results() -> None:
        if meanwhile:
            meanwhile()
        display.stage("Backtesting", len(groups))

    results: dict[Part, Trial] = {}
    for index, done in pool.map(trials, groups, meanwhile=before_results):
        results.update(zip(groups[index], done, strict=True))
        display.advance()
    parts = sorted(results, key=lambda part: (part.number, part.rows.start))
    replays, errors, inputs = zip(*(results[part] for part in parts), strict=True)
    calibration = (_calibration([run[:, i] for run in errors], list(inputs)) for i in range(len(names)))
    return Backtest(
        states=names,
        radius=model.plant.outputs.radius[logged[0]],
        risk=trials.replaying.risk,
        replays=replays,
        calibration=dict(zip(names, calibration, strict=True)),
        runs=max(len(logs), len(parts)),
        digests=tuple(log.digest for log in logs),
        stretches=len(parts) > len(logs),
        spikes=sum(trials.clean.spikes.values()),
    )


def _calibration(errors: list[Array], inputs: list[Array]) -> Calibration:
    pooled = np.concatenate(errors)
    pooled = pooled[np.isfinite(pooled)]
    if not len(pooled):
        raise Error("The held-out runs have no second reading of a logged output. Use longer logs.")
    size, covered = float(np.sqrt(np.mean(pooled**2))), float(np.mean(np.abs(pooled) <= 1.96))
    return Calibration(len(pooled), size, covered, *correlations(errors, inputs))
