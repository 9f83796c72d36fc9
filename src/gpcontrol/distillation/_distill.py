"""`distill`: training and certification, joined.

A distillation surveys the teacher, sets its trials up, and then lets one kind of training propose candidates until one
has passed its test. Training and certification share the trials' setup and the teacher's answers, and nothing else.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from gpcontrol import arrays, stats, storage
from gpcontrol.arrays import Array
from gpcontrol.certification import Attempts, Candidate, Verdict, first_runs
from gpcontrol.controller import Controller
from gpcontrol.distillation import _match_inputs, _match_runs
from gpcontrol.distillation._options import Options
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training import network
from gpcontrol.training.kernel import KernelTrainer, fitting_on, survey_size
from gpcontrol.trials import (
    Labeller,
    LabelPool,
    Ledger,
    OutOfSolvesError,
    TrialSetup,
    run_length,
    survey,
    with_goal_margin,
)

# More of a survey's answers tell more teachers apart, but a small budget would not reach them all.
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
    grace: int | None = None,
    max_excess: float | None = None,
    guard: bool = False,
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
        check_risk: The risk of the claim `accepted`, about the moments that `controller.check` accepts. It takes no
            solves, and about `10 / check_risk` runs. By default a tenth of `risk`, or `risk` if that is out of reach.
        precision: "float32" or "float64", for the C code.
        kernel: A kernel over the argument, in its units. By default each point has its own length scales.
        max_points, max_solves: The budget. Under "runs" a point is a ridge function.
        steps: The length of the runs in the claims. By default it is a whole mission, or else 1.5 times what the
            slowest training run needs.
        grace: For how many steps in a row a mission may be outside the goal, and how many first steps the watched
            figures leave out. By default training chooses it for missions with a goal, and otherwise it is 0.
        max_excess: The share by which the measured cost may exceed the teacher's, such as 0.05. By default any may.
        guard: Also make `NAME_guard`, which keeps the plant within its limits while another controller drives it, and
            test the claim `guarded` at `risk`. The law is then trained from anywhere within the limits, so "auto" is
            "runs" unless you stated a tolerance or pass an option of "inputs".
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
        Error: An option is unfit, or the first runs show that no controller could pass.
        Interrupted: A `KeyboardInterrupt` that holds the best attempt so far.
    """
    options = Options.checked(
        teacher,
        match=match,
        risk=risk,
        check_risk=check_risk,
        confidence=confidence,
        seed=seed,
        precision=precision,
        kernel=kernel,
        max_points=max_points,
        max_solves=max_solves,
        steps=steps,
        grace=grace,
        max_excess=max_excess,
        guard=guard,
        whole_run=whole_run,
        training_solves=training_solves,
    )
    setup = options.setup(teacher, model)
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    with (
        Progress(progress) as display,
        Workers(workers=workers, executor=executor) as solvers,
        fitting_on(solvers.count),
    ):
        labeller = Labeller(teacher, solvers, display, budget=options.max_solves, cache=cache, timeout=timeout)
        with closing(labeller.store):
            return _distilled(options, setup, labeller, cache=cache)


def _distilled(options: Options, setup: TrialSetup, labeller: Labeller, *, cache: bool) -> Controller:
    teacher, request, pool = setup.teacher, options.request, LabelPool(setup.teacher)
    surveying, resting, following = (np.random.default_rng([request.seed, stream]) for stream in (4, 5, 7))
    surveyed = _survey(options, request.match, labeller, pool, surveying)
    options.check_budget(teacher, stats.risk_bound(pool.feasible, pool.drawn, 0.99))
    fault = "" if options.is_measurement else first_runs(setup, labeller, surveyed[0], following)
    if fault and request.match == "runs":
        raise Error(fault)
    setup = setup if fault else with_goal_margin(setup, labeller, request.risk, resting)

    with _concluding(options, setup, labeller, pool, cache=cache) as (attempts, verdict):
        if request.match == "inputs":
            if controller := _by_inputs(options, attempts, verdict, fault):
                return controller
            labeller.progress.say("The design's tolerance is out of reach, so the controller is held to its runs.")
            surveyed = _survey(options, "runs", labeller, pool, surveying)
            attempts.request, attempts.best = replace(request, match="runs"), None
        return _match_runs.certify(attempts, verdict, *surveyed, most_units=options.max_points)


def _survey(
    options: Options, match: str, labeller: Labeller, pool: LabelPool, rng: np.random.Generator
) -> tuple[Array, Array]:
    wanted = (network.survey_size if match == "runs" else survey_size)(labeller.teacher)
    return survey(labeller, pool, wanted, options.training_limit // 3, rng, plans=match == "runs")


def _by_inputs(options: Options, attempts: Attempts, verdict: Verdict, fault: str) -> Controller | None:
    """None if the controller is better held to its runs. With a `fault` of the teacher's, the first fit is the last."""
    request, setup = options.request, attempts.setup
    trainer = KernelTrainer(
        setup,
        attempts.labeller,
        attempts.pool,
        options.kernel,
        seed=request.seed,
        precision=request.precision,
        most_points=options.max_points,
        limit=options.training_limit,
    )
    if fault:
        attempts.best = Candidate.unchecked(trainer.formula(trainer.first()), run_length(setup.teacher.horizon))
        raise verdict.failure(fault)
    if options.is_measurement:
        return _match_inputs.measure(attempts, verdict, trainer)
    return _match_inputs.certify(attempts, verdict, trainer, optional=options.may_go_over)


@contextmanager
def _concluding(
    options: Options, setup: TrialSetup, labeller: Labeller, pool: LabelPool, *, cache: bool
) -> Iterator[tuple[Attempts, Verdict]]:
    """Count the attempts of this run, and hand over the best when the solves run out, or the user's patience does."""
    # A teacher with no key is told by its first answers. Taken for another, it is only tested more strictly.
    problem = labeller.key or (dict(setup.teacher.statement), pool.inputs[:_TELLING_ANSWERS])
    key = storage.digest(problem, setup.teacher.goal, setup.key, options.request.key, repr(options.kernel))
    with closing(Ledger(storage.cache_folder() / "attempts.sqlite" if cache else None, key)) as ledger:
        attempts = Attempts(options.request, setup, labeller, pool, ledger)
        verdict = Verdict(attempts, options.check_risk)
        try:
            yield attempts, verdict
        except OutOfSolvesError:
            raise verdict.out_of_solves() from None
        except KeyboardInterrupt:
            if attempts.best is None:
                raise
            raise verdict.interrupted(attempts.best) from None
