"""From a question to a forecast."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, stats
from gpcontrol.errors import Error
from gpcontrol.forecasting._observing import sensing
from gpcontrol.forecasting._result import Forecast
from gpcontrol.forecasting._starts import Starts, starting_at, starts_of
from gpcontrol.logs import Log
from gpcontrol.loop import (
    ClosedLoop,
    Feedback,
    Scenario,
    choose_sampler,
    feedback_of,
    has_sensor_error,
    input_table,
    is_sequence,
    scenario_of,
)
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.plant import Plant, Signature
from gpcontrol.progress import Progress

MAX_BYTES = 4 * 2**30
MAX_STEPS = 1_000_000
TRUE_RUNS = 100


def forecast(
    model: UncertainPlant,
    controller: Any,
    *,
    x0: Starts | None = None,
    history: Log | None = None,
    steps: int | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    previous_input: ArrayLike | None = None,
    observer: bool | None = None,
    risk: float = 0.05,
    confidence: float = 0.95,
    rollouts: int = 2000,
    seed: int = 0,
    sampler: str = "auto",
    true_plant: Plant | UncertainPlant | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Forecast:
    """Run a closed loop on many plants drawn from a model, and find a tube that is likely to hold a whole run.

    The result is about the model, and says nothing of how well that fits your plant. `backtest` tests that.

    Args:
        model: The `UncertainPlant` from which each rollout draws its plant and its noise.
        controller: A function `u = f(x)` or `f(x, p)`, or an object whose `start(rng)` returns a fresh `f(x)` for each
            run. Or a controller of gpcontrol's or a discrete python-control system, which is matched to the plant by
            the names of its signals. Or inputs `(steps, n_inputs)`, which are applied in open loop.
        x0: The starting state: `(n_states,)`, a dict with a number or `(low, high)` for each state, or a function
            `f(rng, n)` that draws `n` starts. The tube then holds a run whose start is drawn likewise. A dict may leave
            out a state that a fit had no log of, which starts as it did in the logs.
        history: A log, in place of `x0`. The forecast goes on from its last row, with what is known of the state there.
        steps: The length of each run. It may be left out for a sequence of inputs.
        parameters: A dict with a number, or one for each step, for each parameter of the plant or the controller.
            Naming one that the model would draw holds it at that value, and what a fit found to be correlated with it
            follows, up to four standard deviations. One that the controller previews may have any number of values: the
            controller sees those after the last step too, and the last one is held.
        previous_input: The input before the first step, `(n_inputs,)`. By default the controller is told the input
            nearest to zero, and its first move is not held against a rate limit.
        observer: Whether the controller gets an observer's estimate of the state, or else the raw outputs. By default
            it gets an estimate if it reads a state that is not measured. A controller that has its own observer always
            uses that.
        risk: The bound on the probability that a run of the model leaves the tube, at any step and in any state.
        confidence: The probability, over the rollouts, with which that bound holds. It is also the confidence of each
            rate's interval, taken by itself.
        rollouts: The number of runs. More of them with the same seed begin with the same ones.
        seed: The seed of everything random.
        sampler: How the unknown dynamics are drawn. The time that `"exact"` takes is cubic in `steps`. `"features"` is
            an approximation whose time is linear. `"auto"` takes the exact one up to 500 steps, or fewer with prior
            data.
        true_plant: A `Plant` with the same signals, to compare with the tube. It is run 100 times, with the model's
            noise and uncertain start. An `UncertainPlant` brings its own.
        workers: The number of cores to use, by default all. The result does not depend on it.
        executor: A `concurrent.futures.Executor` to run the rollouts on, in place of this machine's cores.
        progress: Whether to show progress on standard error. By default it is shown on a terminal and in a notebook.

    Returns:
        The tube, the rollouts, and how often they broke a limit.

    Raises:
        Error: An option is unfit, or the controller raised or gave no finite input in some rollout.

    Examples:
        >>> result = gpc.forecast(model, controller, x0=[0.5], steps=30, rollouts=200, workers=1)
        >>> result.upper.shape, result.violation.count
        ((31, 1), 0)
    """
    if not isinstance(model, UncertainPlant):
        raise Error(
            f"forecast takes an UncertainPlant, not {type(model).__name__}. Write gpc.UncertainPlant(plant, ...)."
        )
    if observer is not None and not isinstance(observer, bool):
        raise Error(f"observer must be True, False or None, not {observer!r}. It is designed from the model.")
    risk, confidence = arrays.probability("risk", risk), arrays.probability("confidence", confidence)
    if steps is None and is_sequence(controller):
        table = arrays.by_name("The input sequence", controller, model.plant.inputs.names)
        steps = len(np.atleast_1d(arrays.floats("The input sequence", table)))
    steps = arrays.count("steps", steps, most=MAX_STEPS)
    rollouts, seed = arrays.count("rollouts", rollouts), arrays.count("seed", seed, least=0)
    _check_size(model, steps, rollouts, risk, confidence)
    kind = choose_sampler(sampler, model, steps)
    pool = Workers(workers=workers, executor=executor)
    if (x0 is None) == (history is None):
        raise Error("A forecast starts either at x0, or where the log history ends. Give one of the two.")
    given, waiting = model, None
    if model.early and is_sequence(controller):
        controller, history = _advanced(model, input_table(controller, model.plant, steps), history)
    if history is not None:
        model, x0 = model.after(history)
        sent = history.inputs[history.segments[-1]][:-1]
        waiting = sent[np.maximum(np.arange(len(sent) - model.plant.delay, len(sent)), 0)]
        previous_input = sent[-1] if previous_input is None else previous_input
    assert x0 is not None
    signature = own if isinstance(own := getattr(controller, "signature", None), Signature) else None
    scenario = scenario_of(model, model.plant.states.centre, steps, parameters, previous_input, signature)
    feedback = _feedback(controller, model, scenario, raw=observer is False)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
    scenario = replace(scenario, x0=starts_of(model, x0, scenario, rng, rollouts), waiting=waiting)
    model = starting_at(model, scenario.x0)
    if unused := scenario.given - {*model.plant.parameters.names, *feedback.signature.parameters.names}:
        raise Error(f"Neither the plant nor the controller has the parameter {min(unused)!r}. Check its name.")
    known_start = None if history is None else np.asarray(x0)
    feedback, words = sensing(controller, feedback, model, scenario, observer, known_start)

    with pool, Progress(progress) as display:
        display.stage("Compiling")
        jobs = {"Rollouts": (ClosedLoop(model, feedback, scenario, sampler=kind, seed=(seed, 0)), rollouts)}
        if true_plant is not None:
            truth = _truth(true_plant, model)
            its_kind, size = choose_sampler("auto", truth, steps), len(truth.plant.states)
            there = replace(scenario.for_plant(truth), x0=scenario.x0[..., :size], disturbance=np.zeros(size))
            job = ClosedLoop(truth, feedback, there, sampler=its_kind, seed=(seed, 1))
            jobs["Runs of the true plant"] = (job, TRUE_RUNS)
        runs = []
        for title, (job, count) in jobs.items():
            display.stage(title, count)
            display.say(f"{title}: {count:,}, of {steps:,} steps each, on {pool.count} worker(s)")
            runs.append(job.run(count, pool, display))
    return Forecast(
        model=given,
        scenario=scenario,
        runs=runs[0],
        true_runs=runs[1] if true_plant is not None else None,
        region=stats.conformal_tube(runs[0].states[:, :, : len(model.own_states)], risk, confidence),
        sampler=kind,
        seed=seed,
        sensing=words,
        uncertified=not getattr(getattr(controller, "certificate", None), "certified", True),
    )


def _advanced(model: UncertainPlant, inputs: arrays.Array, history: Log | None) -> tuple[arrays.Array, Log | None]:
    """The `inputs` under feed-through. The first acts within the last row of the `history`, and the last is held."""
    if isinstance(history, Log) and history.signals[1] == model.plant.inputs.names:
        history = replace(history, inputs=np.vstack([history.inputs[:-1], inputs[:1]]))
    early = np.isin(model.plant.inputs.names, model.early)
    return np.where(early, np.vstack([inputs[1:], inputs[-1:]]), inputs), history


def _feedback(controller: Any, model: UncertainPlant, scenario: Scenario, *, raw: bool) -> Feedback:
    """A controller that names no signals gets those that the user wrote down, without any that a fit has added."""
    if model.origin is None:
        return feedback_of(controller, model.plant, scenario, raw=raw)
    plant = model.origin.plant.with_sensors_of(model.origin.plant, model.plant.outputs.names)
    added = set(model.plant.parameters.names) - set(plant.parameters.names)
    columns = [i for i, name in enumerate(scenario.names) if name not in added]
    names = tuple(scenario.names[i] for i in columns)
    return feedback_of(
        controller, plant, replace(scenario, names=names, schedule=scenario.schedule[:, columns]), raw=raw
    )


def _check_size(model: UncertainPlant, steps: int, rollouts: int, risk: float, confidence: float) -> None:
    needed = stats.conformal_samples_needed(risk, confidence)
    if rollouts < needed:
        raise Error(
            f"A tube at risk {risk:g} and confidence {confidence:g} needs at least {needed:,} rollouts, not "
            f"{rollouts:,}. Ask for more, or accept a higher risk."
        )
    plant = model.plant
    each = 8 * (steps + 1) * (len(plant.states) + len(plant.outputs) * has_sensor_error(model) + len(plant.inputs))
    if rollouts * each > MAX_BYTES:
        raise Error(
            f"{rollouts:,} rollouts of {steps:,} steps take {rollouts * each / 2**30:,.1f} GB, but the limit is "
            f"{MAX_BYTES // 2**30} GB. Ask for fewer steps, or for at most {MAX_BYTES // each:,} rollouts."
        )


def _truth(true_plant: Plant | UncertainPlant, model: UncertainPlant) -> UncertainPlant:
    if not isinstance(true_plant, Plant | UncertainPlant):
        raise Error(f"true_plant must be a gpc.Plant or a gpc.UncertainPlant, not {type(true_plant).__name__}.")
    plant = true_plant if isinstance(true_plant, Plant) else true_plant.plant
    for theirs, ours in ((plant.states.names, model.own_states), (plant.inputs.names, model.plant.inputs.names)):
        if theirs not in (ours, model.plant.states.names):
            raise Error(f"true_plant must have the model's signals {list(ours)}, not {list(theirs)}.")
    if isinstance(true_plant, UncertainPlant):
        return true_plant
    own, noise = slice(len(plant.states)), dict(zip(model.plant.outputs.names, model.measurement_std, strict=True))
    if plant.is_ideal and set(noise) <= set(plant.states.names):
        # A true plant that says nothing of its sensors has those of the model.
        sensors = model.plant
        every = dict(zip(noise, sensors.sample_every.tolist(), strict=True))
        plant = plant.with_sensors(outputs=list(noise), delay=sensors.delay, angles=sensors.angles, sample_every=every)
    truth = UncertainPlant(
        plant,
        noise_std=model.noise_std[own],
        measurement_std=[noise.get(name, 0.0) for name in plant.outputs.names],
        start_std=model.start_std[own],
    )
    return truth if model.start_factor is None else truth.replace(start_factor=model.start_factor[own])
