"""From a model and its logs to a fitted model: choose its form on an excerpt, and finish it on all rows."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpcontrol.errors import Error
from gpcontrol.identification._changes import drift
from gpcontrol.identification._cleaning import Cleaned, cleaned, stated_periods
from gpcontrol.identification._descent import BREAKDOWNS, Fitter
from gpcontrol.identification._explaining import Regression
from gpcontrol.identification._history import between_load_steps
from gpcontrol.identification._lags import has_no_equations, lagged_model
from gpcontrol.identification._orders import lags_to_try
from gpcontrol.identification._runs import LoggedRuns, read_states
from gpcontrol.identification._scales import Scales
from gpcontrol.identification._selection import best_candidate
from gpcontrol.identification._stability import stays_stable
from gpcontrol.identification._uncertainty import (
    Solved,
    drawable,
    freedom,
    gaps,
    local_offsets,
    run_to_run,
    standard_errors,
    widened_noise,
)
from gpcontrol.identification._validation import ModelCandidate
from gpcontrol.logs import Log
from gpcontrol.model import Excitation, FittedPosterior, Settings, UncertainPlant
from gpcontrol.plant import Lags

# The equations' faults shift what an unlogged state means, in ways that the logs barely show. So a start that is stated
# for it may be off by so many standard errors of the fitted one.
_MEANING = 2.0
_LOOKED_AT = 20_000  # The rows of a run that are searched for feed-through.


def estimate(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> UncertainPlant:
    """Return `model`, which must not be fitted yet, fitted to `logs`. It depends on nothing else."""
    from threadpoolctl import threadpool_limits

    clean = cleaned(logs, settings.to_clean(model.plant), stated_periods(model.plant))
    # One thread is as fast on matrices this small, and gives the same bits in every process.
    with threadpool_limits(1):
        try:
            best = _best_form(_as_logged(model, LoggedRuns.stack(model, logs)), clean.logs, settings)
            return _fitted(model, logs, clean, *best)
        except np.linalg.LinAlgError as error:
            raise Error(
                "The fit broke down numerically, which happens when the dynamics blow up within one step for "
                "parameters inside their limits. Narrow the limits, or use a shorter step or an implicit method."
            ) from error


def cut_at_load_steps(model: UncertainPlant, logs: list[Log], settings: Settings) -> list[Log]:
    """The `logs`, cut into runs within which the loads of a `model` that is not fitted stay as they are.

    A first fit shows the steps. With no equations it gets no process noise, or it would explain them by its lags.
    """
    if not model.loads:
        return logs
    if has_no_equations(model.unloaded_plant):
        model = model.replace(noise_std=0 * model.noise_std)
        settings = replace(settings, keep=(*settings.keep, "noise_std"))
    return between_load_steps(estimate(model, logs, settings), logs)


def _best_form(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> tuple[Fitter, ModelCandidate]:
    """The best fit of the model with its lags and linear terms. Longer lags must beat the shorter ones."""
    plain, bare = LoggedRuns.stack(model, logs), has_no_equations(model.unloaded_plant)
    # A kernel that is kept is the user's whole prior, with no linear terms beside it.
    linear = bare and "kernel" not in settings.keep

    def fitted(lags: Lags) -> tuple[Fitter, ModelCandidate]:
        lagged = lagged_model(model, lags, plain) if lags or linear else model
        runs = plain if lagged is model else LoggedRuns.stack(lagged, logs)
        fitter = Fitter(lagged, Scales.of(lagged, runs), settings, no_equations=bare)
        return fitter, best_candidate(fitter, runs)

    first, *longer = lags_to_try(model.plant, plain) if linear and settings.lags is None else [settings.lags or {}]
    best = fitted(first)
    for lags in longer if best[1].patterned else ():
        with contextlib.suppress(*BREAKDOWNS):
            best = other if (other := fitted(lags))[1].beats(best[1]) else best
    # One step's errors hardly tell a needless pole from its unstable mirror image. Running free does.
    while settings.lags is None and best[1].error(0) > 1 and set(best[0].model.lags) & set(model.own_states):
        fewer = {name: count - (name in model.own_states) for name, count in best[0].model.lags.items()}
        try:
            other = fitted({name: count for name, count in fewer.items() if count})
        except BREAKDOWNS:
            break
        if not other[1].beats(best[1]):
            break
        best = other
    return best


def _as_logged(model: UncertainPlant, runs: LoggedRuns) -> UncertainPlant:
    """The model without the outputs that the logs lack, unless it states their noise: the rig has no such sensors."""
    plant = model.plant
    kept = np.union1d(runs.logged, np.flatnonzero(model.measurement_std))
    if len(kept) == len(plant.outputs):
        return model
    return model.replace(
        plant=plant.with_sensors_of(plant, [plant.outputs.names[i] for i in kept]),
        measurement_std=model.measurement_std[kept],
        sensor_offset_std=model.sensor_offset_std[kept],
    )


def _same_row(logs: Sequence[Log], outputs: Sequence[str]) -> dict[str, list[str]]:
    logs = [log.only(range(_LOOKED_AT)) if len(log.time) > _LOOKED_AT else log for log in logs]
    found = {name: Regression([log.columns([name])[:, 0] for log in logs], logs).same_row_inputs() for name in outputs}
    return {name: inputs for name, inputs in found.items() if inputs}


def _fitted(
    origin: UncertainPlant, logs: Sequence[Log], clean: Cleaned, fitter: Fitter, candidate: ModelCandidate
) -> UncertainPlant:
    model, effects = fitter.model, fitter.effects
    fit = fitter.carried_to(candidate.fit, LoggedRuns.stack(model, clean.logs))
    gram, bases = fitter.discounted(fit), fit.estimate.bases
    hyperprior = fitter.hyperprior(fit.runs, fit.hyper.kernels)
    hyper = hyperprior.with_spread_from(fit.hyper, gram, fitter.prior(fit), len(effects.conditions))
    if "offset_std" not in fitter.settings.keep and not effects.conditions:
        # The search trusts a linearisation, which can favour a spread that the runs' own offsets belie.
        spread, offsets = hyper.spread.copy(), effects.offsets
        spread[offsets] = np.maximum(spread[offsets], fit.estimate.effects[:, offsets].std(axis=0))
        hyper = replace(hyper, spread=spread)
    solved = Solved.of(fitter, replace(fit, hyper=hyper), gram)
    fit, points = solved.enlarged, solved.points
    factor = drawable(fitter, fit, solved.factor, candidate)
    given = zip(model.plant.parameters.names, fit.runs.parameters.T, strict=True)
    drifts = drift(fitter.tracker, fitter.under(fit, candidate.noise).runs, fit.estimate, candidate.noise)
    posterior = FittedPosterior(
        settings=fitter.settings,
        effects=effects,
        bases=fit.estimate.bases,
        mean=fit.estimate.theta,
        factor=factor,
        errors=standard_errors(fitter, solved, candidate),
        spread=run_to_run(solved.solution, hyper.spread),
        freedom=freedom(len(logs), len(effects.conditions)),
        runs=tuple(log.digest for log in logs),
        visited=np.array([points.min(axis=0), points.max(axis=0)]),
        given={name: (values.min(), values.max()) for name, values in given if name not in model.drawn},
        longest=int(fit.runs.places[1].max()) - 1,
        settled=fit.settled,
        stable=stays_stable(fitter, fit, factor, candidate),
        local=local_offsets(fitter, points, candidate),
        gaps=gaps(fitter, fit, points, candidate),
        drift=drifts if drifts.any() else None,
        periods=clean.periods,
        spikes=clean.spikes,
        excitation=Excitation.of(fit.runs.inputs, fit.runs.first),
        same_row=_same_row(clean.logs, [model.plant.outputs.names[i] for i in fit.runs.logged]),
    )

    noise = widened_noise(fitter, fit, candidate) if "noise_std" not in fitter.settings.keep else candidate.noise
    measurement, start_std = model.measurement_std.copy(), np.zeros(len(model.kernels))
    measurement[fit.runs.logged] = noise.measurement[fit.runs.logged]
    for output, state in read_states(model.plant, fit.runs.readings).items():
        start_std[state] = measurement[output]
    if "measurement_std" not in fitter.settings.keep:  # A controller will meet the spikes too.
        measurement = np.sqrt(measurement**2 + [clean.variance.get(name, 0) for name in model.plant.outputs.names])
    start_std[effects.hidden] = _MEANING * (effects.unit * posterior.errors)[effects.starts]
    return model.replace(
        plant=model.plant.sampled_every(clean.periods),
        kernels=tuple(fit.hyper.kernels.get(i) for i in range(len(model.kernels))),
        noise_std=np.where(fitter.scales.noisy, noise.process, model.noise_std),
        measurement_std=measurement,
        start_std=np.where(model.start_std > 0, model.start_std, start_std),
        offset_std=(effects.unit * hyper.spread)[effects.offsets],
        inducing=fit.inducing if bases else None,
        origin=origin,
        posterior=posterior,
    )
