"""Where a logged run has got to, and what it has shown of itself, so that a forecast can go on from there.

The filter's last state is affine in the run's effects and the GP's weights. Each drawn plant therefore starts where a
filter on that very plant would have put it. What all runs share stays as the fit left it, since the log may be one that
the fit has seen. How this run deviates from the others is learnt from the log.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.identification._changes import QUARTERS, Shown, cut, load_steps
from gpcontrol.identification._cleaning import cleaned_as_fitted
from gpcontrol.identification._evidence import Gram, passes
from gpcontrol.identification._hyperparameters import QUIETEST
from gpcontrol.identification._linearise import Estimate, Noise, Tracker
from gpcontrol.identification._runs import LoggedRuns, checked_logs
from gpcontrol.logs import Log
from gpcontrol.model import Effects, FittedPosterior, Settings, UncertainPlant, split

_RECENT = 4000  # The most rows that are looked back on.
_FEWEST = 20
_UNIFORM = 3**-0.5  # The standard deviation of a parameter that is uniform from -1 to 1.


def after(model: UncertainPlant, log: Log) -> tuple[UncertainPlant, Array]:
    """See `UncertainPlant.after`."""
    if not isinstance(log, Log):
        raise Error(f"history must be one log, made by gpc.read_log, not {type(log).__name__}.")
    (log,) = cleaned_as_fitted(checked_logs(model.replace(data=None), log), model).logs
    runs = LoggedRuns.stack(model, [log])
    first = max(log.segments[-1].start, len(runs) - looking_back(model, _RECENT), *_load_steps(model, log))
    runs = runs.take(np.arange(first, len(runs)))
    if not len(runs.logged):
        raise Error(f"The last segment of {log.name} has no readings, so it does not show where the run has got to.")
    # The log need not begin where the fitted experiments did.
    return continued(with_loads_unknown(model), replace(runs, opening=np.zeros(len(runs), bool)))


def looking_back(model: UncertainPlant, most: int) -> int:
    """The rows that show the present. Where a record drifted, earlier ones than its last quarter would mislead."""
    posterior = model.posterior
    return min(most, max(posterior.longest // QUARTERS, _FEWEST)) if posterior and posterior.drift is not None else most


def between_load_steps(model: UncertainPlant, logs: list[Log]) -> list[Log]:
    """The `logs`, cut into runs within which the loads of the fitted `model` stay as they are."""
    if not model.loads:
        return logs
    clean = cleaned_as_fitted(logs, model).logs
    return [piece for log, own in zip(logs, clean, strict=True) for piece in cut(log, _load_steps(model, own))]


def _load_steps(model: UncertainPlant, log: Log) -> list[int]:
    if not model.loads:
        return []
    posterior, runs = model.posterior or _vague(model), LoggedRuns.stack(model, [log])
    effects, runs = posterior.effects, replace(runs, opening=np.zeros(len(runs), bool))
    conditions = effects.standardised(runs.parameters[:1])
    estimate = Estimate.of(posterior.mean, np.zeros((1, effects.size)), posterior.bases, conditions)
    return load_steps(effects, len(model.loads), runs, estimate, filter_noise(model, effects, runs))


def with_loads_unknown(model: UncertainPlant) -> UncertainPlant:
    """The model of a new run, whose loads may be anywhere within their ranges."""
    middle = dict(zip(model.loads.names, model.loads.centre.tolist(), strict=True))
    return model.replace(posterior=model.posterior and model.posterior.with_loads(middle, _UNIFORM))


def with_loads_of(model: UncertainPlant, runs: LoggedRuns) -> UncertainPlant:
    """The fitted `model`, with its loads held at the values that these `runs` show."""
    if model.posterior is None or not model.loads:
        return model
    found = continued(with_loads_unknown(model), runs)[0].drawn_means
    return model.replace(posterior=model.posterior.with_loads({name: found[name] for name in model.loads.names}, 0))


def continued(model: UncertainPlant, runs: LoggedRuns) -> tuple[UncertainPlant, Array]:
    """The model and the state at the last row of one segment."""
    posterior = model.posterior or _vague(model)
    effects, bases, size = posterior.effects, posterior.bases, posterior.effects.size
    tracker, noise = Tracker(effects), filter_noise(model, effects, runs)
    guess = runs.guess.copy()
    guess[:, effects.hidden] = [start.value for start in posterior.starts.values()]
    runs, conditions = replace(runs, guess=guess), effects.standardised(runs.parameters[:1])

    if posterior.drift is not None:  # The present offsets are then not the record's mean ones.
        usual = Estimate.of(posterior.mean, np.zeros((1, size)), bases, conditions)
        pull, weight = Shown.of(tracker, runs, usual, noise, effects.offsets).in_parts(1)
        mean, enough = posterior.mean.copy(), min(1, QUARTERS * len(runs) / max(posterior.longest, 1))
        mean[effects.offsets] += enough * posterior.drift * (pull / weight)[0]
        posterior = replace(posterior, mean=mean, drift=None)
    spread, centre = posterior.spread, np.append(posterior.mean, 1)
    deviation = np.zeros(size)
    for _ in range(3 if spread.any() else 1):
        estimate = Estimate.of(posterior.mean, deviation[None], bases, conditions)
        linear = tracker.linearise(runs, estimate, tracker.track(runs, estimate, noise))
        (whole,) = passes(linear, noise, bases, len(runs))
        # The standardised deviation is `kept @ (t + evidence) + pull @ [theta, 1]`. Here `t` is a draw from its prior,
        # and `evidence` is normal with the covariance `information`.
        cross = spread.T @ Gram(linear, [whole]).by_run[0]
        information = cross[:, :size] @ spread
        kept = np.linalg.inv(np.eye(size) + information)
        pull = -spread @ kept @ cross
        deviation = pull @ centre

    # This run's conditions are known, so they go into its effects, and no longer have slopes.
    own = np.hstack(split(np.eye(len(posterior.mean)), size, conditions)).T
    mean, factor = np.zeros(len(posterior.mean)), np.zeros((len(posterior.mean), posterior.factor.shape[1] + size))
    mean[: len(own)], factor[: len(own), :-size] = own @ posterior.mean, own @ posterior.factor
    mean[:size] += deviation
    factor[:size] += np.hstack([pull[:, :-1] @ posterior.factor, spread @ kept @ _root(information)])

    state, covariance = whole.filtered.carry
    loading, state_mean = state[:, : len(own)], state[:, -1]
    x0 = linear.states[-1] + state_mean + loading @ mean[: len(own)]
    model = model.replace(start_std=0 * model.start_std, start_factor=_root(covariance))
    if model.posterior is None:
        unsure = loading @ np.hstack([factor, spread @ kept])
        return model.replace(start_factor=np.hstack([_root(covariance), unsure])), x0
    return model.replace(
        posterior=replace(posterior, mean=mean, factor=factor, spread=spread @ kept, start=loading)
    ), x0


def filter_noise(model: UncertainPlant, effects: Effects, runs: LoggedRuns) -> Noise:
    """The model's noise levels, with a floor that keeps an exact reading from dividing by zero."""
    process = model.noise_std
    if model.posterior is None:
        # Nothing is known of the GP's values, so to the filter they are noise.
        points = np.hstack([runs.guess, runs.inputs])
        process = np.hypot(process, [np.sqrt(k.diagonal(points).mean()) if k else 0 for k in model.kernels])
    least, quietest = 0.1 * QUIETEST * effects.change, 1e-3 * QUIETEST * model.plant.outputs.radius
    return Noise(np.maximum(process, least), np.where(model.measurement_std > 0, model.measurement_std, quietest))


def _vague(model: UncertainPlant) -> FittedPosterior:
    """A model that is not fitted, as a posterior in which all that is drawn belongs to the run."""
    plant = model.plant
    effects = Effects(plant, model.drawn, np.empty(0, np.intp), 0.02 * plant.states.radius, {}, len(model.loaded))
    spread = np.diag(np.append(np.full(len(model.drawn), _UNIFORM), model.offset_std / effects.change))
    zeros, visited = np.zeros(effects.size), np.zeros((2, len(plant.states) + len(plant.inputs)))
    return FittedPosterior(Settings(), effects, {}, zeros, 0 * spread, zeros, spread, 1, (), visited, {}, 0, True)


def _root(covariance: Array) -> Array:
    """A factor of a covariance matrix, which may be singular and may mix very different units."""
    size = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
    values, vectors = np.linalg.eigh(covariance / np.outer(size, size))
    return np.asarray(size[:, None] * vectors * np.sqrt(np.maximum(values, 0)))
