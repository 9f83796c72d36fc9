"""From a question to a forecast."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, stats
from gpcontrol.errors import Error
from gpcontrol.forecasting._result import Forecast
from gpcontrol.loop import ClosedLoop, choose_sampler, feedback_of, has_sensor_error, is_sequence, scenario_of
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.plant import Plant
from gpcontrol.progress import Progress

MAX_BYTES = 4 * 2**30
MAX_STEPS = 1_000_000
TRUE_RUNS = 100


def forecast(
    model: UncertainPlant,
    controller: Any,
    *,
    x0: ArrayLike | Mapping[str, float],
    steps: int | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    previous_input: ArrayLike | None = None,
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
    """Run the loop on plants drawn from the model, and find a tube that holds a whole run but for the `risk`.

    Args:
        controller: A function `u = f(x)` or `f(x, p)`; an object whose `start(rng)` returns a fresh `f(x)` for each
            run; one of the project's controllers or a discrete python-control system, matched to the plant by
            signal names; or inputs (steps, n_inputs) to
            apply open loop.
        x0: The starting state (n_states,).
        steps: The horizon. It may be left out for a sequence of inputs.
        parameters: For each parameter of the plant or the controller, a number or one for each step. Naming one that
            the model would draw holds it at that value.
        previous_input: The input (n_inputs,) before the first step. Left out, the controller is told the input nearest
            to zero, and the first move is not held against a rate limit.
        confidence: The trust in the tube's level and in the intervals, which come from finitely many rollouts.
        sampler: "exact", whose cost is cubic in the horizon, or "features", whose cost is linear. "auto" takes the
            exact one up to 500 steps, or fewer with prior data.
        true_plant: A plant to run the same controller on 100 times, with the model's noise, for comparison with the
            tube.
        workers, executor: Where rollouts run; by default on all cores. The result does not depend on them.
        progress: Whether to show progress on standard error; by default only on a terminal or in a notebook.
    """
    if not isinstance(model, UncertainPlant):
        raise Error(
            f"forecast takes an UncertainPlant, not {type(model).__name__}. Write gpc.UncertainPlant(plant, ...)."
        )
    risk, confidence = arrays.probability("risk", risk), arrays.probability("confidence", confidence)
    if steps is None and is_sequence(controller):
        table = arrays.by_name("The input sequence", controller, model.plant.inputs.names)
        steps = len(np.atleast_1d(arrays.floats("The input sequence", table)))
    steps = arrays.count("steps", steps, most=MAX_STEPS)
    rollouts, seed = arrays.count("rollouts", rollouts), arrays.count("seed", seed, least=0)
    _check_size(model, steps, rollouts, risk, confidence)
    kind = choose_sampler(sampler, model, steps)
    pool = Workers(workers=workers, executor=executor)
    scenario = scenario_of(model, x0, steps, parameters, previous_input)
    feedback = feedback_of(controller, model.plant, scenario)
    if unused := scenario.given - {*model.plant.parameters.names, *feedback.signature.parameters.names}:
        raise Error(f"Neither the plant nor the controller has the parameter {min(unused)!r}. Check its name.")

    with pool, Progress(progress) as display:
        display.stage("Compiling")
        jobs = {"Rollouts": (ClosedLoop(model, feedback, scenario, sampler=kind, seed=(seed, 0)), rollouts)}
        if true_plant is not None:
            truth = _truth(true_plant, model)
            there, its_kind = scenario.for_plant(truth), choose_sampler("auto", truth, steps)
            job = ClosedLoop(truth, feedback, there, sampler=its_kind, seed=(seed, 1))
            jobs["Runs of the true plant"] = (job, TRUE_RUNS)
        runs = []
        for title, (job, count) in jobs.items():
            display.stage(title, count)
            display.say(f"{title}: {count:,}, of {steps:,} steps each, on {pool.count} worker(s)")
            runs.append(job.run(count, pool, display))
    return Forecast(
        model=model,
        scenario=scenario,
        runs=runs[0],
        true_runs=runs[1] if true_plant is not None else None,
        region=stats.conformal_tube(runs[0].states, risk, confidence),
        sampler=kind,
        seed=seed,
        uncertified=not getattr(getattr(controller, "certificate", None), "certified", True),
    )


def _check_size(model: UncertainPlant, steps: int, rollouts: int, risk: float, confidence: float) -> None:
    needed = stats.conformal_samples_needed(risk, confidence)
    if rollouts < needed:
        raise Error(
            f"A tube at risk {risk:g} and confidence {confidence:g} needs at least {needed:,} rollouts, not "
            f"{rollouts:,}. Ask for more, or accept a higher risk."
        )
    plant = model.plant
    each = 8 * (steps + 1) * (len(plant.states) * (1 + has_sensor_error(model)) + len(plant.inputs))
    if rollouts * each > MAX_BYTES:
        raise Error(
            f"{rollouts:,} rollouts of {steps:,} steps take {rollouts * each / 2**30:,.1f} GB, but the limit is "
            f"{MAX_BYTES // 2**30} GB. Ask for fewer steps, or for at most {MAX_BYTES // each:,} rollouts."
        )


def _truth(true_plant: Plant | UncertainPlant, model: UncertainPlant) -> UncertainPlant:
    if not isinstance(true_plant, Plant | UncertainPlant):
        raise Error(f"true_plant must be a gpc.Plant or a gpc.UncertainPlant, not {type(true_plant).__name__}.")
    plant = true_plant if isinstance(true_plant, Plant) else true_plant.plant
    for theirs, ours in ((plant.states, model.plant.states), (plant.inputs, model.plant.inputs)):
        if theirs.names != ours.names:
            raise Error(f"true_plant must have the model's signals {list(ours.names)}, not {list(theirs.names)}.")
    if isinstance(true_plant, UncertainPlant):
        return true_plant
    return UncertainPlant(
        plant, noise_std=model.noise_std, measurement_std=model.measurement_std, start_std=model.start_std
    )
