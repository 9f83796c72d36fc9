"""`distill`: setting up a run, and choosing how it trains."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from gpcontrol import arrays, stats, storage
from gpcontrol.certification import MAX_SOLVES, Attempts, Request, Verdict, check_teacher, stated_check_risk
from gpcontrol.controller import Controller
from gpcontrol.distillation import _match_inputs, _match_runs, _options
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training import network
from gpcontrol.training.kernel import KernelTrainer, fitting_on, survey_size
from gpcontrol.trials import (
    MAX_STEPS,
    Labeller,
    LabelPool,
    Ledger,
    OutOfSolvesError,
    TrialSetup,
    survey,
    with_goal_margin,
)

MAX_POINTS = 10_000
# More of a survey's answers tell more laws apart, but a small budget would not reach them all.
_TELLING_ANSWERS = 100


def distill(
    teacher: AbstractTeacher,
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
        cache: Keep solves, trained weights and spent attempts on disk, so that the same call resumes after it was
            stopped. A `Teacher`'s solves and weights are kept only if it has a `cache_key`.
        progress: Show progress on standard error. By default, only on a terminal or in a notebook.

    Raises:
        CertificationError: The budget ended first, or more of it would not help.
        Interrupted: A `KeyboardInterrupt` that holds the best attempt so far.
    """
    check_teacher(teacher)
    for_inputs = {"kernel": kernel is not None, "whole_run": whole_run, "training_solves": training_solves is not None}
    first, *fallback = _options.matches(teacher, match, [name for name, given in for_inputs.items() if given])
    request = Request(
        arrays.probability("risk", risk),
        arrays.probability("confidence", confidence),
        arrays.count("seed", seed, least=0),
        precision,
        ("error", "closed_loop", "whole_run") if whole_run else ("error", "closed_loop"),
        first,
    )
    max_points = arrays.count(
        "max_points", max_points, least=network.FEWEST_UNITS if first == "runs" else 1, most=MAX_POINTS
    )
    check_risk = stated_check_risk(check_risk)
    max_solves = arrays.count("max_solves", max_solves, least=30, most=MAX_SOLVES)
    steps = None if steps is None else arrays.count("steps", steps, most=MAX_STEPS)
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    limit = (
        _options.training_limit(teacher, training_solves, max_solves, whole_run) if first == "inputs" else max_solves
    )
    _options.check_precision(teacher, precision, request.tolerance(teacher))
    _options.check_size(teacher, first, kernel)
    _options.check_budget(request, teacher, max_solves, limit, steps, 1.0)
    if steps is None and not teacher.goal:
        raise Error("With goal=False nothing says when a run is over. Pass steps=, the length of the task.")
    setup = TrialSetup(teacher, model, steps=steps)
    if whole_run and setup.observer is not None:
        raise Error("whole_run is about the teacher's exact model. Leave it out with model=, outputs or a delay.")

    with ExitStack() as stack:
        display = stack.enter_context(Progress(progress))
        solvers = stack.enter_context(Workers(workers=workers, executor=executor))
        stack.enter_context(fitting_on(solvers.count))
        labeller = Labeller(teacher, solvers, display, budget=max_solves, cache=cache, timeout=timeout)
        stack.callback(labeller.store.close)

        pool, rng = LabelPool(teacher), np.random.default_rng([request.seed, 4])
        wanted = (network.survey_size if first == "runs" else survey_size)(teacher)
        surveyed = survey(labeller, pool, wanted, limit // 3, rng, plans=first == "runs")
        share = stats.risk_bound(pool.feasible, pool.drawn, 0.99)
        _options.check_budget(request, teacher, max_solves, limit, steps, share)
        setup = with_goal_margin(setup, labeller, request.risk, np.random.default_rng([request.seed, 5]))

        # A law with no key is told by its first answers. Taken for another, it is only tested more strictly.
        problem = labeller.key or (dict(teacher.statement), pool.inputs[:_TELLING_ANSWERS])
        key = storage.digest(problem, teacher.goal, setup.key, vars(request), repr(kernel))
        ledger = stack.enter_context(
            closing(Ledger(storage.cache_folder() / "attempts.sqlite" if cache else None, key))
        )
        attempts = Attempts(request, setup, labeller, pool, ledger)
        verdict = stack.enter_context(_concluding(Verdict(attempts, check_risk), attempts))

        if first == "inputs":
            fit = KernelTrainer(
                setup,
                labeller,
                pool,
                kernel,
                seed=seed,
                precision=precision,
                most_points=max_points,
                limit=limit,
            )
            if teacher.tolerance is None:
                return _match_inputs.measure(attempts, verdict, fit)
            optional = bool(fallback) and max_points >= network.FEWEST_UNITS
            if controller := _match_inputs.certify(attempts, verdict, fit, optional=optional):
                return controller
            display.say("The design's tolerance is out of reach, so the controller is held to its runs.")
            surveyed = survey(labeller, pool, network.survey_size(teacher), limit // 3, rng, plans=True)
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
