"""Designing an observer from a model, with nothing to tune.

The noise of the filter is the model's, with a floor, since no plant is exactly its model. An estimated parameter is a
slow random walk, and a load a faster one. The rest follows from simulating the filter's errors (`_errors`) at places
where runs start, and at places anywhere within the limits: how long it needs to converge, what a surprise is, and which
kind of gain will do.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.model import UncertainPlant
from gpcontrol.observer import _errors
from gpcontrol.observer._dynamics import REACH
from gpcontrol.observer._errors import Errors, History
from gpcontrol.observer._expected import expected
from gpcontrol.observer._gain import Covariance, Schedule
from gpcontrol.observer._linearised import Jacobians, Linearised, Places
from gpcontrol.observer._monitor import GATE, LEAST_NOISE, NEVER, Sensors
from gpcontrol.observer._observability import unobservable
from gpcontrol.observer._observer import Observer
from gpcontrol.plant import Past, Plant, Signals, Signature

MAX_STATES, MAX_ESTIMATES = 64, 80

# A parameter's step, in half-ranges. A longer one follows a drifting load sooner, and lets more noise through.
_WALK = 0.004
# A stated load's step is doubled, at most so many times, while its estimate stays within this share of a half-range.
_DOUBLINGS, _LOAD_DOUBT = 3, 0.25
# A step is never surer than an input that is off by this share of its half-range would leave it.
_INPUT_ERROR = 0.005
# The least noise of a step, and the least doubt of a start, in half-ranges.
_LEAST_PROCESS_NOISE, _LEAST_DOUBT = 1e-5, 1e-4
# A model that is off by this share is still a sound one, and so is a sensor with this noise, in half-ranges.
_MODEL_ERROR, _TOLERATED_NOISE = 0.05, 0.01
# By so much, in half-ranges, an unstable plant may be thought to have moved before its still sensor counts as frozen.
_UNSEEN = 0.08
# The covariance of at most so many entries costs little, and is always kept.
_SMALL = 8
# A schedule is watched for at least so many steps, so that a slow divergence shows.
_WATCHED = 200
# The readings over which the onset of a change of load is followed, to find how fast it can move one.
_ONSET = 2
_PLACES = 16
_MOVING = 0.1  # Of the spread of a start. By about so much its past values differ from each other.


def design_observer(
    model: UncertainPlant,
    signature: Signature,
    *,
    start: Signals | None = None,
    starts: Array | None = None,
    disturbance: Array | None = None,
    told: Collection[str] = (),
) -> Observer:
    """The observer for a law with this `signature`, whose signals are matched to the model's by name.

    Args:
        start: The box in which runs start. A state that it does not name may start anywhere within its limits.
        starts: Drawn starts (n, n_states) of the model's states. They say more than a box, and replace it.
        disturbance: A bound (n_states,) on what is added to each of the model's states, besides its noise.
        told: Parameters that the user sets although the model would draw them.

    Raises:
        Error: The outputs cannot tell a state or a parameter that the law takes.
    """
    # On matrices this small one thread is the fastest, and the result does not depend on the number of cores.
    with threadpool_limits(1):
        return _designed(model, signature, start, starts, disturbance, told)


def _designed(
    model: UncertainPlant,
    signature: Signature,
    start: Signals | None,
    starts: Array | None,
    disturbance: Array | None,
    told: Collection[str],
) -> Observer:
    plant, rng, taken = model.plant, np.random.default_rng(0), signature.parameters.names
    estimated = [name for name in taken if name in model.drawn and name not in told]
    parameters = signature.parameters.only([name for name in taken if name not in estimated])
    parameters += plant.parameters.only([n for n in plant.parameters.names if n not in (*taken, *model.drawn)])
    box = plant.states + plant.parameters.only(estimated)
    _check(plant, signature, box)

    mean = expected(model, taken)
    linearised = Linearised(model, mean, box, parameters, signature.inputs)
    anywhere = Places(*(signals.sample(rng, _PLACES) for signals in (box, parameters, signature.inputs)))
    hidden = _hidden(linearised, anywhere, len(plant.states))
    _refuse_hidden(model, [name for name, each in zip(box.names, hidden, strict=True) if each], signature)

    first, doubt, starts = _first_states(model, start, starts, rng)
    loads = np.array([model.drawn_means[name] for name in estimated])
    starting = anywhere._replace(z=np.hstack([rng.choice(starts, _PLACES), np.tile(loads, (_PLACES, 1))]))
    first = _telling(linearised, np.append(first, loads), starting)
    prior = np.diag(np.append(0 * plant.states.radius, mean.parameter_variance[[*map(model.drawn.index, estimated)]]))
    prior[: len(doubt), : len(doubt)] = doubt
    prior /= np.outer(box.radius, box.radius)
    prior += np.diag(np.maximum(_LEAST_DOUBT**2 - np.diag(prior), 1e-12 * np.diag(prior)))

    usual, far = (linearised.at(places) for places in (starting, anywhere))
    variance = (mean.variance + (0 if disturbance is None else disturbance**2)) / plant.states.radius**2
    noise = np.append(variance, np.full(len(estimated), _WALK**2))
    noise = np.maximum(noise, _INPUT_ERROR**2 * np.sum(usual.inputs**2, axis=2).mean(axis=0))
    error = np.hypot(model.measurement_std, model.sensor_offset_std) / plant.outputs.radius
    levels = np.maximum(noise, _LEAST_PROCESS_NOISE**2), np.maximum(error, LEAST_NOISE) ** 2
    # Where a sensor says far more than the starts do, its first reading is taken whole, wherever the plant is.
    for state, sensor in zip(plant.output_states, levels[1], strict=True):
        if state is not None and prior[state, state] > GATE**2 * sensor:
            prior[state, state] = max(prior[state, state], 1 / 3)
    typical = Errors(usual.mean(), *levels, np.asarray(plant.sample_every))
    typical = _hastened(typical, prior, np.isin(box.names, model.loads.names))
    there, elsewhere = (replace(typical, jacobians=each) for each in (usual, far))
    if linearised.is_linear:
        there = elsewhere = typical
    gain, stand_in, settling, history = _gain(typical, there, elsewhere, prior, len(plant.states))
    sensors = _sensors(plant, there, far, history, linearised.change(anywhere), len(plant.states))
    return Observer(
        *(signature, plant.outputs, parameters, plant.states.names, tuple(estimated), plant.delay),
        box=box,
        first=first,
        dynamics=linearised.dynamics(starting),
        readings=linearised.readings(),
        sensors=sensors,
        gain=gain,
        settling=settling,
        stand_in=stand_in,
    )


def _hastened(errors: Errors, prior: Array, loads: np.ndarray) -> Errors:
    """With a walk for each of the `loads` (n,) under which the filter follows a step as fast as the noise allows."""
    for _ in range(_DOUBLINGS * bool(loads.any())):
        faster = replace(errors, noise=np.where(loads, 4 * errors.noise, errors.noise))
        loads = loads & (faster.kalman(prior).variances[-1, 0] <= _LOAD_DOUBT**2)
        errors = replace(errors, noise=np.where(loads, faster.noise, errors.noise))
    return errors


def _check(plant: Plant, signature: Signature, box: Signals) -> None:
    for name in signature.states.names:
        if name not in plant.states.names:
            raise Error(f"The controller reads {name!r}, but the plant's states are {list(plant.states.names)}.")
    if set(signature.inputs.names) != set(plant.inputs.names):
        raise Error(
            f"The controller drives {list(signature.inputs.names)}, but the plant's inputs are "
            f"{list(plant.inputs.names)}. Signals are matched by name."
        )
    if len(plant.states) > MAX_STATES or len(box) > MAX_ESTIMATES:
        raise Error(
            f"The observer would estimate {len(plant.states)} states and {len(box) - len(plant.states)} parameters, "
            f"but the limit is {MAX_STATES} states, and {MAX_ESTIMATES} with the parameters. Use a smaller model."
        )


def _hidden(linearised: Linearised, places: Places, states: int) -> np.ndarray:
    """The entries that no place tells. A run has one value of each parameter, which hides their products."""
    z = places.z.copy()
    z[:, states:] = z[0, states:]
    jacobians = linearised.at(places._replace(z=z))
    return unobservable(jacobians.transition, jacobians.outputs)


def _refuse_hidden(model: UncertainPlant, hidden: list[str], signature: Signature) -> None:
    if names := [name for name in hidden if name in signature.arguments.names]:
        drawn = [name for name in names if name in model.drawn]
        remedy = f", or take one of {drawn} out of the controller with plant.fix({{...}})" if drawn else ""
        raise Error(
            f"The controller takes {names}, which cannot be observed from the outputs "
            f"{list(model.plant.outputs.names)}: other values would give the same readings. Add a sensor to "
            f"outputs={remedy}."
        )


def _first_states(
    model: UncertainPlant, start: Signals | None, starts: Array | None, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The mean (n_states,) and the covariance of the starts in the user's units, and some of them (n, n_states).

    A signal and its past values are nearly one unknown. Taken as unrelated, they would be blamed for the first errors.
    """
    plant, states = model.plant, model.plant.states
    if starts is None:
        bounds = states.limits | ({} if start is None else start.limits)
        box = Signals(states.names, *np.transpose([bounds[name] for name in states.names]))
        mean, covariance, starts = box.centre, np.diag(box.radius**2 / 3), box.sample(rng, _PLACES)
    else:
        mean = starts.mean(axis=0)
        covariance = (starts - mean).T @ (starts - mean) / len(starts)
    for signal, count in plant.lags.items():
        chain = [states.index(Past(signal, age).name) for age in range(signal not in states.names, count + 1)]
        shared = np.diag(covariance)[chain].min()
        covariance[chain] = covariance[:, chain] = 0
        covariance[np.ix_(chain, chain)] = shared * (1 + _MOVING**2 * np.diag(np.arange(len(chain)) < len(chain) - 1))
    spread = model.start_std**2 + (0 if model.start_factor is None else np.sum(model.start_factor**2, axis=1))
    return mean, covariance + np.diag(spread), starts


def _telling(linearised: Linearised, mean: Array, starts: Places) -> Array:
    """The `mean` of the starts, unless the readings tell less there than at a start, as at a quaternion of zero."""

    def hidden(z: Array) -> int:
        jacobians = linearised.at(starts._replace(z=np.tile(z, (len(starts.z), 1))))
        return int(unobservable(jacobians.transition, jacobians.outputs).sum())

    nearest = starts.z[np.argmin(np.sum(((starts.z - mean) / (starts.z.std(axis=0) + 1e-300)) ** 2, axis=1))]
    return np.asarray(mean if linearised.is_linear or hidden(mean) <= hidden(nearest) else nearest)


def _gain(
    typical: Errors, there: Errors, elsewhere: Errors, prior: Array, states: int
) -> tuple[Covariance | Schedule, Schedule | None, int, History]:
    """The gain, a stand-in for it if it is a large covariance, the steps that it needs, and the Kalman filter's run.

    The three errors are at the typical start, at some starts, and at places within the limits. The steps are those of
    a plant that may be anywhere, as it is when another controller has been acting.
    """
    best, anywhere = there.kalman(prior), np.eye(len(prior)) / 3
    nominal = best if there is typical else typical.kalman(prior)
    variances = there.under(best.gains, anywhere)
    kept = Covariance(states, typical.noise, *map(Covariance.packed, (prior, nominal.last[0])))
    if len(prior) <= _SMALL:
        return kept, None, _errors.settling(variances), best
    if there is not typical:  # A schedule cannot follow the Jacobians, so their spread is noise to it.
        spread = there.jacobians.transition - typical.jacobians.transition
        typical = replace(typical, noise=typical.noise + np.sum(spread @ nominal.last * spread, axis=2).mean(axis=0))
        nominal = typical.kalman(prior)
    schedule = typical.schedule(prior, nominal)
    gains = _errors.gains_of(schedule, max(len(best.gains), 2 * int(schedule.ages[-1]), _WATCHED))
    scheduled = there.under(gains, anywhere)
    if np.all(typical.period == 1) and _errors.does_as_well(scheduled, variances):
        ends = scheduled if elsewhere is there else elsewhere.under(gains, anywhere)
        if np.all(ends[-1] <= GATE**2 * scheduled[-1].max(axis=0)):
            return schedule, None, _errors.settling(scheduled), best
    return kept, schedule, _errors.settling(variances), best


def _sensors(plant: Plant, errors: Errors, far: Jacobians, history: History, change: Array, states: int) -> Sensors:
    """`far` and `change` (k, n_states) are the Jacobians, and what a step does, anywhere within the limits."""
    outputs, period, count = plant.outputs, errors.period, len(plant.outputs)
    settled = errors.variance + np.median(history.doubts[-1], axis=0)
    motion = np.abs(np.einsum("kin,kn->ki", far.outputs[..., :states], change)) * period
    rough = _MODEL_ERROR**2 * np.mean(motion**2, axis=0)

    # A parameter may cross its whole range at once. It takes a few readings for that to become a surprise.
    causes = np.concatenate([far.transition[..., states:], far.parameters, 2 * _MODEL_ERROR * far.inputs], axis=2)
    causes[:, states:] = 0
    effect, effects = 0 * causes, []
    for _ in range(_ONSET * period.max() + 1):
        effects.append(far.outputs @ effect)
        effect = far.transition @ effect + causes
    read = [np.array(effects)[: _ONSET * every + 1 : every, :, k] for k, every in enumerate(period)]
    leap = np.array([2 * np.abs(np.diff(each, axis=0)).sum(axis=2).max() for each in read])
    leap += 2 * _MODEL_ERROR * motion.max(axis=0)

    usual = errors.jacobians
    hidden = unobservable(usual.transition, usual.outputs).sum()
    needed = [unobservable(usual.transition, np.delete(usual.outputs, k, 1)).sum() > hidden for k in range(count)]
    angles = np.isin(outputs.names, plant.angles)
    span = (REACH + GATE * np.sqrt(errors.variance)) * outputs.radius
    return Sensors(
        centre=outputs.centre,
        span=np.where(angles, span + np.abs(outputs.centre) + 2 * np.pi, span),
        scale=1 / outputs.radius,
        turn=angles * 2 * np.pi / outputs.radius,
        period=period.astype(float),
        noise=errors.variance,
        settled=settled,
        loudest=np.maximum(np.maximum(16 * settled, _TOLERATED_NOISE**2), rough),
        leap=leap,
        patience=_patience(usual, settled, period),
        needed=np.array(needed, float),
    )


def _patience(jacobians: Jacobians, settled: Array, period: Array) -> Array:
    """For each sensor, the readings in which an unstable mode that it alone sees grows from noise to `_UNSEEN`."""
    values, vectors = np.linalg.eig(jacobians.transition)
    seen = np.abs(jacobians.outputs @ vectors) > 1e-6
    alone = seen & (seen.sum(axis=1, keepdims=True) == 1) & (np.abs(values) > 1 + 1e-4)[:, None]
    rate = np.max(alone * np.log(np.maximum(np.abs(values), 1))[:, None], axis=(0, 2)) * period
    growth = np.log(np.maximum(_UNSEEN / np.sqrt(settled), GATE))
    return np.asarray(np.where(rate > 0, np.maximum(np.ceil(growth / np.maximum(rate, 1e-9)), 3), NEVER))
