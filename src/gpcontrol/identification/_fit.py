"""`UncertainPlant.fit` and `.check`: a model from logs, with a verdict on it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.errors import Error
from gpcontrol.identification._backtest import LONG_RECORD, backtest, can_leave_out, leave_out, require_enough
from gpcontrol.identification._estimation import cut_at_load_steps, estimate
from gpcontrol.identification._lags import checked_lags
from gpcontrol.identification._replaying import Replaying
from gpcontrol.identification._runs import LoggedRuns, checked_logs
from gpcontrol.identification._selection import MOST_GPS
from gpcontrol.logs import Log
from gpcontrol.model import KEEPABLE, MOST_INDUCING, Settings, UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.plant import Lags
from gpcontrol.progress import Progress


def fit(
    model: UncertainPlant,
    logs: Log | Sequence[Log],
    *,
    backtest: bool,
    residual: bool,
    inducing: int,
    keep: Sequence[str],
    lags: int | Lags | None,
    risk: float,
    steps: int,
    rollouts: int | None,
    seed: int,
    workers: int | None,
    executor: Executor | None,
    progress: bool | None,
) -> UncertainPlant:
    """See `UncertainPlant.fit`."""
    model = model.origin or model
    keep = (keep,) if isinstance(keep, str) else tuple(keep)
    if not set(keep) <= set(KEEPABLE):
        raise Error(f"keep may name {list(KEEPABLE)}, not {list(keep)}.")
    if "kernel" in keep and not (residual and any(model.kernels)):
        raise Error("keep names the kernel, but the model has none or residual=False drops it.")
    if residual and (count := sum(map(bool, model.kernels)) or len(model.kernels)) > MOST_GPS:
        raise Error(
            f"A fit takes a GP for at most {MOST_GPS} states, and this one would need {count}. Give kernel= a list "
            "with None for the states whose equations you trust, or pass residual=False."
        )
    logs, replaying = checked_logs(model, logs), Replaying.of(risk, steps, rollouts, seed)
    lags = None if lags is None else checked_lags(lags, model, LoggedRuns.stack(model, logs))
    settings = Settings(bool(residual), arrays.count("inducing", inducing, most=MOST_INDUCING), keep, lags)
    with Workers(workers=workers, executor=executor) as pool, Progress(progress) as display:
        display.stage(f"Fitting {sum(log.steps for log in logs):,} steps")
        digests, logs = tuple(log.digest for log in logs), cut_at_load_steps(model, logs, settings)
        # The backtest's fits start from scratch, so the workers make them while this process fits all the logs.
        to_all = functools.cache(lambda: estimate(model, logs, settings))
        tested = backtest and can_leave_out(logs)
        result = leave_out(model, logs, settings, replaying, pool, display, to_all) if tested else None
        fitted = to_all()
    fitted = fitted.replace(posterior=fitted.posterior and replace(fitted.posterior, runs=digests))
    cautions = _cautions(fitted)
    if result is None:
        remedy = "Fit it with backtest=True" if can_leave_out(logs) else "Fit it to several runs or a longer one"
        verdict = (
            "This model was fitted to logs, but has never been checked against data that it was not fitted to. "
            f"{remedy}, or check it on a new run with model.check(logs)."
        )
        return fitted.replace(trust="unchecked", verdict=" ".join([verdict, *cautions]))
    result = replace(result, digests=digests, stretches=result.stretches or len(logs) > len(digests))
    return fitted.replace(backtest=result, trust=result.trust, verdict=" ".join([result.verdict, *cautions]))


def check(
    model: UncertainPlant,
    logs: Log | Sequence[Log],
    *,
    risk: float | None,
    steps: int,
    rollouts: int | None,
    seed: int,
    workers: int | None,
    executor: Executor | None,
    progress: bool | None,
) -> UncertainPlant:
    """See `UncertainPlant.check`."""
    if model.posterior is None:
        raise Error("Only a fitted model can be checked. Use model.fit(logs), which backtests it.")
    logs, earlier = checked_logs(model, logs), model.backtest
    for log in logs:
        if log.digest in model.posterior.runs:
            raise Error(f"The model was fitted to {log.name}, so that run cannot check it. Give only new runs.")
        if earlier is not None and log.digest in earlier.digests:
            raise Error(f"The model has been checked on {log.name}, which would count twice. Give only new runs.")
    if risk is None:
        risk = 0.05 if earlier is None else earlier.risk
    new = backtest(
        model,
        logs,
        risk=risk,
        steps=steps,
        rollouts=rollouts,
        seed=seed,
        workers=workers,
        executor=executor,
        progress=progress,
    )
    result = new if earlier is None else earlier + new
    trust, sentences = result.trust, [result.verdict, *_cautions(model)]
    # Many runs that agree must not outvote a failure.
    if new.trust == "failed" != trust:
        trust, sentences[0] = "failed", new.verdict
    elif model.trust == "failed" != trust:
        trust, sentences[0] = "failed", new.verdict
        sentences.insert(0, "This model FAILED an earlier backtest: do not rely on its forecasts. On the new runs:")
    return model.replace(backtest=result, trust=trust, verdict=" ".join(sentences))


def backtested(model: UncertainPlant, logs: Log | Sequence[Log], **options: Any) -> UncertainPlant:
    """The model with a verdict from these logs: checked on them if they are new to its fit, and else fitted to them."""
    logs, posterior = checked_logs(model, logs), model.posterior
    options.pop("backtest", None)
    if posterior is not None and not any(log.digest in posterior.runs for log in logs):
        return model.check(logs, **{k: v for k, v in options.items() if k not in asdict(posterior.settings)})
    require_enough(logs)
    return model.fit(logs, **({} if posterior is None else asdict(posterior.settings)) | options)


def _cautions(model: UncertainPlant) -> list[str]:
    """What the logs could not show, in sentences."""
    posterior = model.posterior
    assert posterior is not None
    effects = posterior.effects
    plant, cautions = effects.plant, []
    if len(posterior.runs) == 1:
        cautions.append("One run shows nothing of how runs differ, so only the spreads that were given are included.")
        if 0 < posterior.longest < LONG_RECORD:
            cautions.append(f"It has only {posterior.longest} steps in a row, so the tube may be far too narrow.")
        elif posterior.longest:  # A rarer event is absent from so many steps at least one time in twenty.
            cautions.append(
                f"It may lack a disturbance that comes less than once in {posterior.longest // 3:,} steps, and for "
                "that the tube would be far too narrow."
            )
    if model.early:
        cautions.append(
            f"The readings answer {', '.join(model.early)} within the same row of the logs, which the fit took for "
            "feed-through: a controller gets that answer as its next reading. If instead a controller set the input "
            'from the reading in its row, fit with keep="readings".'
        )
    for name, inputs in posterior.same_row.items():
        cautions.append(
            f"{name} moves with {', '.join(inputs)} in the same row of the logs, and this model answers only in the "
            "next. If a controller set the input from that reading, this is harmless. Otherwise it is feed-through, "
            f"which this fit has taken for noise: move {', '.join(inputs)} one row earlier in the logs, and fit again."
        )
    for name, period in posterior.periods.items():
        cautions.append(
            f"The logs have a new reading of {name} only every {period} steps, so the model's plant has that as its "
            "sample_every, and any repeats were left out."
        )
    for name, count in posterior.spikes.items():
        cautions.append(
            f"The fit took lone spikes of {name} ({count:,}) for faults of the sensor, and counts them only in its "
            'noise. If the plant really does that, fit with keep="readings".'
        )
    if not posterior.settled:
        cautions.append("The fit did not settle, so a better one may exist.")
    for name, value in zip(effects.drawn[effects.bounded], posterior.mean, strict=False):
        if abs(value) > 1 - 1e-6:
            cautions.append(f"The parameter {name} came to rest at a limit.")
    for name, (low, high) in model.loads.limits.items():
        value, std, _ = posterior.constants[name]
        if max(low - value, value - high) > 3 * std + 1e-9 * (high - low):
            cautions.append(
                f"The logs put {name} at {value:.3g}, outside its range of {low:g} to {high:g}. Widen that."
            )
    if model.loads:
        cautions.append(
            f"A forecast from x0 draws each load ({', '.join(model.loads.names)}) from its whole range. One from a "
            "history, and a backtest, hold it at the value that the log shows."
        )
    moved = np.ptp(posterior.visited, axis=0)[len(effects.change) :] > 1e-6 * plant.inputs.radius
    if still := [name for name, moves in zip(plant.inputs.names, moved, strict=True) if not moves]:
        cautions.append(f"The logs never move {', '.join(still)}, so its effect is untested.")
    return cautions
