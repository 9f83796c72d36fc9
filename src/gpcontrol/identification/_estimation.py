"""From a model and its logs to a fitted model: choose its form on an excerpt, and finish it on all rows."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpcontrol.errors import Error
from gpcontrol.identification._changes import drift
from gpcontrol.identification._cleaning import Cleaned, cleaned, stated_periods
from gpcontrol.identification._descent import BREAKDOWNS, Fitter, Iterate
from gpcontrol.identification._explaining import Regression
from gpcontrol.identification._history import between_load_steps
from gpcontrol.identification._lags import has_no_equations, lagged_model
from gpcontrol.identification._orders import lags_to_try
from gpcontrol.identification._runs import LoggedRuns, needed_parameters, read_states
from gpcontrol.identification._scales import Scales
from gpcontrol.identification._selection import Form, best_of, for_prediction, simplest
from gpcontrol.identification._sizing import noise_factor
from gpcontrol.identification._uncertainty import (
    AMPLE_ROWS,
    drawable,
    freedom,
    gaps,
    run_to_run,
    standard_errors,
    stays_stable,
    widened,
)
from gpcontrol.identification._validation import Candidate, judged
from gpcontrol.logs import Log
from gpcontrol.model import Excitation, FittedPosterior, Settings, UncertainPlant
from gpcontrol.plant import Lags

# The equations' faults shift what an unlogged state means, in ways that the logs barely show. So a start that is stated
# for it may be off by so many standard errors of the fitted one.
_MEANING = 2.0


def estimate(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> UncertainPlant:
    """Return `model`, which must not be fitted yet, fitted to `logs`. It depends on nothing else."""
    from threadpoolctl import threadpool_limits

    clean = cleaned(logs, settings.to_clean(model.plant), stated_periods(model.plant))
    # One thread is as fast on matrices this small, and gives the same bits in every process.
    with threadpool_limits(1):
        try:
            logged, found = _as_logged(model, LoggedRuns.stack(model, logs)), _same_row(model, clean.logs)
            # Equations and a delay are the user's word on when an input acts.
            if has_no_equations(model.unloaded_plant) and not model.plant.delay and "readings" not in settings.keep:
                early = (name for name in model.plant.inputs.names if any(own.get(name) for own in found.values()))
                logged = logged.replace(early=tuple(early))
            left = {name: rest for name, own in found.items() if (rest := [u for u in own if u not in logged.early])}
            return _fitted(model, logs, clean, left, *_best_form(logged, clean.logs, settings))
        except np.linalg.LinAlgError as error:
            raise Error(
                "The fit broke down numerically, which happens when the dynamics blow up within one step for "
                "parameters inside their limits. Narrow the limits, or use a shorter step or an implicit method."
            ) from error


def cut_at_load_steps(model: UncertainPlant, logs: list[Log], settings: Settings) -> list[Log]:
    """The `logs`, cut into runs within which the loads of a `model` that is not fitted stay as they are.

    A first fit shows the steps. It gets nothing else to explain them by: with equations no GP, unless the user stated
    one, and with none no process noise, under which lags would do so.
    """
    if not model.loads:
        return logs
    if has_no_equations(model.unloaded_plant):
        model = model.replace(noise_std=0 * model.noise_std)
        settings = replace(settings, keep=(*settings.keep, "noise_std"))
    elif "kernel" not in settings.keep:
        settings = replace(settings, residual=False)
    return between_load_steps(estimate(model, logs, settings), logs)


def _best_form(model: UncertainPlant, logs: Sequence[Log], settings: Settings) -> tuple[Candidate, list[Iterate]]:
    """The chosen fit of the model with lags and linear terms, and its rivals with the same lags."""
    plain, bare = LoggedRuns.stack(model, logs), has_no_equations(model.unloaded_plant)
    # A kernel that is kept is the user's whole prior, with no linear terms beside it.
    linear = bare and "kernel" not in settings.keep

    def fitted(lags: Lags) -> Form:
        lagged = lagged_model(model, lags, plain) if lags or linear else model
        runs = plain if lagged is model else LoggedRuns.stack(lagged, logs)
        return for_prediction(Fitter(lagged, Scales.of(lagged, runs), settings, no_equations=bare), runs)

    def leading() -> Candidate:
        return simplest([candidate for form in forms for candidate in form.candidates])

    first, *longer = lags_to_try(model.plant, plain) if linear and settings.lags is None else [settings.lags or {}]
    forms = [fitted(first)]
    with contextlib.suppress(*BREAKDOWNS):
        forms += [fitted(lags) for lags in longer if leading().patterned]
        # One step's errors hardly tell a needless pole from its unstable mirror image. Running free does.
        while settings.lags is None and leading().errors[0].mean() > 1 and set(first) & set(model.own_states):
            first = {name: fewer for name, count in first.items() if (fewer := count - (name in model.own_states))}
            forms.insert(0, fitted(first))
    form = next(form for form in forms if leading() in form.candidates)
    return best_of(form), form.rivals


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


def _same_row(model: UncertainPlant, logs: Sequence[Log]) -> dict[str, dict[str, bool]]:
    """For each logged output, the inputs that it moves with in one row, and whether each must be feed-through."""
    logs = [log.only(range(AMPLE_ROWS)) if len(log.time) > AMPLE_ROWS else log for log in logs]
    readings = {name: [log.columns([name])[:, 0] for log in logs] for name in model.plant.outputs.names}
    return {
        name: Regression(own, logs).same_row_inputs()
        for name, own in readings.items()
        if np.isfinite(np.hstack(own)).any()
    }


def _fitted(
    origin: UncertainPlant,
    logs: Sequence[Log],
    clean: Cleaned,
    same_row: dict[str, list[str]],
    candidate: Candidate,
    rivals: list[Iterate],
) -> UncertainPlant:
    fitter = candidate.fitter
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
    if len(fit.runs) > len(candidate.fit.runs):  # A fault that lasts shows its full size only over longer stretches.
        ample = fit if len(fit.runs) <= AMPLE_ROWS else fitter.carried_to(candidate.fit, fit.runs.excerpt(AMPLE_ROWS))
        candidate = judged(fitter, ample, candidate.noise)
    # Anchored constants might as well be where a GP would take them, so beside one their posterior has no anchor.
    fit = replace(fit, hyper=hyper, anchor=None if bases else fit.anchor)
    solution, points = fitter.solve(fit, gram), fitter.track(fit).points[~fit.runs.first]
    louder = 1.0 if "noise_std" in fitter.settings.keep else noise_factor(candidate)
    errors = standard_errors(fitter, fit, rivals)
    fit, factor = widened(fitter, fit, gram, solution)
    factor = drawable(fitter, fit, factor)
    given = zip(model.plant.parameters.names, fit.runs.parameters.T, strict=True)
    drifts = drift(fitter.tracker, fitter.under(fit, candidate.noise).runs, fit.estimate, candidate.noise)
    posterior = FittedPosterior(
        settings=fitter.settings,
        effects=effects,
        bases=fit.estimate.bases,
        mean=fit.estimate.theta,
        factor=factor,
        errors=errors,
        spread=run_to_run(solution, hyper.spread),
        freedom=freedom(len(logs), len(effects.conditions)),
        runs=tuple(log.digest for log in logs),
        visited=np.array([points.min(axis=0), points.max(axis=0)]),
        given={name: (values.min(), values.max()) for name, values in given if name in needed_parameters(model)},
        longest=int(fit.runs.places[1].max()) - 1,
        settled=fit.settled,
        stable=stays_stable(candidate, fit, factor),
        gaps=gaps(fitter, fit, points, candidate),
        drift=drifts if drifts.any() else None,
        periods=clean.periods,
        spikes=clean.spikes,
        excitation=Excitation.of(fit.runs.inputs, fit.runs.first),
        same_row=same_row,
    )

    noise = candidate.noise.times(louder, 1)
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
