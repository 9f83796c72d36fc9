"""`distill`: checking what the user asked for, and setting up the run."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from gpcontrol import arrays, stats, storage
from gpcontrol.arrays import Array
from gpcontrol.controller import Controller
from gpcontrol.distillation import _accepted, _match_inputs, _match_runs, _training, _verify, runs
from gpcontrol.distillation._attempts import Attempts, Request
from gpcontrol.distillation._labeller import Labeller, OutOfSolvesError
from gpcontrol.distillation._model_bench import ModelBench, bench_for
from gpcontrol.distillation._pool import LabelPool
from gpcontrol.distillation._runs import MAX_STEPS
from gpcontrol.distillation._slack import slack
from gpcontrol.distillation._store import Ledger
from gpcontrol.distillation._survey import survey
from gpcontrol.distillation._trials import MAX_SOLVES
from gpcontrol.distillation._verdict import Verdict
from gpcontrol.distillation.inputs import MAX_ARGUMENTS, fitting_on
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.model import UncertainPlant
from gpcontrol.mpc import Law
from gpcontrol.native import C_TYPES
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress

MAX_POINTS = 10_000
_TRAINING_SOLVES = 2500
# With more arguments than this, a tolerance that the design chose is never within reach.
_WORTH_TRYING = 6
# More of a survey's answers tell more laws apart, but a small budget would not reach them all.
_TELLING_ANSWERS = 100


def distill(
    teacher: Law,
    *,
    model: UncertainPlant | None = None,
    match: str = "auto",
    risk: float = 1e-3,
    check_risk: float | None = None,
    confidence: float = 0.999,
    seed: int = 0,
    precision: str = "float32",
    kernel: Kernel | None = None,
    max_points: int = 1000,
    max_solves: int = 200_000,
    steps: int | None = None,
    whole_run: bool = False,
    training_solves: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    solve_timeout: float | None = None,
    cache: bool = True,
    progress: bool | None = None,
) -> Controller:
    """Fit a small controller to an MPC or a `Teacher`, and certify its compiled code on fresh samples.

    Args:
        model: The uncertain plant to train and certify on. The controller then gets an observer that is designed from
            it, and every run is of the shipped `update`, on a plant drawn from it. A teacher whose plant has outputs or
            a delay is by default certified on that plant, without noise.
        match: What the controller is held to. With "inputs" it stays within the teacher's tolerance. With "runs" it is
            trained on its own closed loops, and its error is only measured; that reaches far more arguments. "auto" is
            "inputs" if you stated a tolerance or pass `kernel`, `whole_run` or `training_solves`, and "runs" if there
            is no tolerance. One that the robust design chose is held to if the first rounds show it within reach.
        risk, confidence: With this confidence, each claim's bad event has a probability of at most `risk`.
        check_risk: The risk of the claim `accepted`, about the starts that `controller.check` accepts. It takes no
            solves, and about `10 / check_risk` runs. By default a tenth of `risk`, or `risk` if that is out of reach.
        precision: "float32" or "float64", for the C code.
        kernel: A kernel over the argument, in its units. By default each point has its own length scales.
        max_points, max_solves: The budget. Under "runs" a point is a ridge function.
        steps: The length of the runs in the claims. By default, 1.5 times what the slowest training run needs.
        whole_run: Also claim that the error stays within the tolerance at every step of a run. Each step costs a solve.
        training_solves: For "inputs" with no tolerance: how many solves to fit on, 2,500 by default. The controller is
            then measured once, and returned whether or not it meets `risk`.
        workers, executor: How many local processes to use (all cores by default), or where else to solve.
        solve_timeout: The seconds after which a solve counts as hung. By default this follows the solves seen, and
            there is none with `workers=1`.
        cache: Keep solves, trained networks and spent attempts on disk, so that the same call resumes after it was
            stopped. A `Teacher`'s solves and networks are kept only if it has a `cache_key`.
        progress: Show progress on standard error. By default, only on a terminal or in a notebook.

    Raises:
        CertificationError: The budget ended first, or more of it would not help.
        Interrupted: A `KeyboardInterrupt` that holds the best attempt so far.
    """
    _verify.check_teacher(teacher)
    for_inputs = {"kernel": kernel is not None, "whole_run": whole_run, "training_solves": training_solves is not None}
    first, *fallback = _matches(teacher, match, [name for name, given in for_inputs.items() if given])
    request = Request(
        arrays.probability("risk", risk),
        arrays.probability("confidence", confidence),
        arrays.count("seed", seed, least=0),
        precision,
        ("error", "closed_loop", "whole_run") if whole_run else ("error", "closed_loop"),
        first,
    )
    max_points = arrays.count(
        "max_points", max_points, least=runs.FEWEST_UNITS if first == "runs" else 1, most=MAX_POINTS
    )
    check_risk = _accepted.check_risk(check_risk)
    max_solves = arrays.count("max_solves", max_solves, least=30, most=MAX_SOLVES)
    steps = None if steps is None else arrays.count("steps", steps, most=MAX_STEPS)
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    limit = _training_limit(teacher, training_solves, max_solves, whole_run) if first == "inputs" else max_solves
    _check_precision(teacher, precision, request.tolerance(teacher))
    _check_size(teacher, first, kernel)
    _check_budget(request, teacher, max_solves, limit, steps, 1.0)
    if steps is None and not teacher.goal:
        raise Error("With goal=False nothing says when a run is over. Pass steps=, the length of the task.")
    bench = bench_for(teacher, model)
    if whole_run and isinstance(bench, ModelBench):
        raise Error("whole_run is about the teacher's exact model. Leave it out with model=, outputs or a delay.")

    with Progress(progress) as display, Workers(workers=workers, executor=executor) as solvers:
        labeller, pool = (
            Labeller(teacher, solvers, display, budget=max_solves, cache=cache, timeout=timeout),
            LabelPool(teacher),
        )
        with closing(labeller.store), fitting_on(solvers.count):
            wanted, rng = _survey_size(teacher, first), np.random.default_rng([request.seed, 4])
            surveyed = survey(labeller, pool, wanted, limit // 3, rng, plans=first == "runs")
            _check_budget(request, teacher, max_solves, limit, steps, stats.risk_bound(pool.feasible, pool.drawn, 0.99))
            if isinstance(bench, ModelBench):
                bench.slack = slack(bench, labeller, request.risk, np.random.default_rng([request.seed, 5]))
            # A law with no key is told by its first answers. Taken for another, it is only tested more strictly.
            problem = labeller.key or (dict(teacher.statement), pool.inputs[:_TELLING_ANSWERS])
            key = storage.digest(problem, teacher.goal, bench.key, vars(request), repr(kernel))
            with closing(Ledger(storage.cache_folder() / "attempts.sqlite" if cache else None, key)) as ledger:
                attempts = Attempts(request, bench, labeller, pool, ledger)
                with _concluding(Verdict(attempts, check_risk), attempts) as verdict:
                    if first == "inputs":
                        fit = _training.StudentTraining(
                            bench,
                            labeller,
                            pool,
                            kernel,
                            seed=seed,
                            precision=precision,
                            most_points=max_points,
                            steps=steps,
                            limit=limit,
                        )
                        fit.begin()
                        if teacher.tolerance is None:
                            return _match_inputs.measure(attempts, verdict, fit)
                        optional = bool(fallback) and max_points >= runs.FEWEST_UNITS
                        if controller := _match_inputs.certify(attempts, verdict, fit, optional=optional):
                            return controller
                        display.say("The design's tolerance is out of reach, so the controller is held to its runs.")
                        surveyed = survey(labeller, pool, runs.survey_size(teacher), limit // 3, rng, plans=True)
                        attempts.request, attempts.best = replace(request, match="runs"), None
                    return _match_runs.certify(attempts, verdict, *surveyed, most_units=max_points, steps=steps)


@contextmanager
def _concluding(verdict: Verdict, attempts: Attempts) -> Iterator[Verdict]:
    """Hand over the best attempt when the solves run out, or the user's patience does."""
    try:
        yield verdict
    except OutOfSolvesError:
        raise verdict.out_of_solves() from None
    except KeyboardInterrupt:
        if attempts.best is None:
            raise
        raise verdict.interrupted(attempts.best) from None


def _matches(teacher: Law, match: str, for_inputs: list[str]) -> list[str]:
    """What to hold the controller to, and what to go over to. `for_inputs` are the options that only "inputs" has."""
    if not isinstance(match, str) or match not in ("auto", "inputs", "runs"):
        raise Error(f'match must be "auto", "inputs" or "runs", not {match!r}.')
    if match == "runs" and for_inputs:
        raise Error(
            f'{for_inputs[0]} is for match="inputs", which fits the teacher\'s inputs. Leave out one of the two.'
        )
    if match != "auto":
        return [match]
    if for_inputs or teacher.tolerance_stated:
        return ["inputs"]
    return ["runs"] if teacher.tolerance is None or len(teacher.start) > _WORTH_TRYING else ["inputs", "runs"]


def _survey_size(teacher: Law, match: str) -> int:
    return runs.survey_size(teacher) if match == "runs" else _training.survey_size(teacher)


def _check_size(teacher: Law, match: str, kernel: Kernel | None) -> None:
    arguments, inputs = len(teacher.start), len(teacher.plant.inputs)
    if kernel is not None:
        if not isinstance(kernel, Kernel):
            raise Error(f"kernel must be built from gpcontrol.kernels, not {kernel!r}.")
        kernel.check(teacher.start.names)
    elif match == "inputs" and arguments > MAX_ARGUMENTS:
        raise Error(
            f"The controller would have {arguments} arguments, and a fit to the teacher's inputs takes at most "
            f'{MAX_ARGUMENTS}. Use a model with fewer states or parameters; match="runs" takes {runs.MAX_ARGUMENTS}.'
        )
    if match == "runs" and (arguments > runs.MAX_ARGUMENTS or inputs > runs.MAX_INPUTS):
        raise Error(
            f"The controller would have {arguments} arguments and {inputs} inputs, and training on runs takes at most "
            f"{runs.MAX_ARGUMENTS} and {runs.MAX_INPUTS}. Use a smaller model, or split the plant between controllers."
        )


def _check_budget(request: Request, law: Law, max_solves: int, limit: int, steps: int | None, share: float) -> None:
    """Refuse a budget that cannot pay for the cheapest test, when at most this `share` of the starts is feasible."""
    if request.match == "runs":
        before, allowed = min(int(runs.survey_size(law) / share), limit // 3), len(law.plant.inputs) - 1
    elif law.tolerance is None:
        before, allowed = limit, len(law.plant.inputs) - 1
    else:
        before, allowed = int(_match_inputs.checkup_trials(request.risk) / share), 0
    test = request.design(law, 1, allowed, steps or 1).solves(share)
    if before + test > max_solves:
        scarce = f", as at most {share:.0%} of the start box is feasible" if share < 0.99 else ""
        remedy = "Raise max_solves, or allow" if before + test < MAX_SOLVES else f"Its limit is {MAX_SOLVES:,}: allow"
        raise Error(
            f"At risk {request.risk:g} the test needs at least {test:,} solves and training {before:,}{scarce}, but "
            f"max_solves is {max_solves:,}. {remedy} more risk."
        )


def _training_limit(teacher: Law, training_solves: int | None, max_solves: int, whole_run: bool) -> int:
    if teacher.tolerance is not None:
        if training_solves is not None:
            raise Error("training_solves is for a teacher with no tolerance. With one, set max_solves.")
        return max_solves
    if whole_run:
        raise Error("whole_run needs a teacher with a tolerance.")
    if training_solves is None:
        return min(_TRAINING_SOLVES, max_solves // 2)
    return arrays.count("training_solves", training_solves, least=30, most=max_solves)


def _check_precision(teacher: Law, precision: str, tolerance: Array | None) -> None:
    if precision not in C_TYPES:
        raise Error(f'precision must be "float32" or "float64", not {precision!r}.')
    kind, box = np.finfo(precision), teacher.start + teacher.plant.inputs
    finest = np.append(1e-3 * teacher.start.radius, 1e-3 * teacher.plant.inputs.radius)
    if tolerance is not None:
        finest[len(teacher.start) :] = tolerance / 4
    spacing = np.maximum(np.maximum(np.abs(box.low), np.abs(box.high)) * kind.eps, kind.tiny**0.75)
    for i in np.flatnonzero(spacing > finest):
        wider = 'Pass precision="float64", or measure' if precision == "float32" else "Measure"
        raise Error(
            f"{precision} is too coarse for {box.names[i]!r}: it has steps of {spacing[i]:.2g} there, and "
            f"{finest[i]:.2g} is needed. {wider} the signal from its operating point and in larger steps."
        )
