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
    """Train a small controller to stand in for a teacher, and certify its compiled C on fresh samples.

    Args:
        teacher: An `MPC`, a `RobustMPC` or a `Teacher`. It also states the task: the plant, the starts and the goal.
        model: An `UncertainPlant` to train and certify on. The controller then gets an observer that is designed from
            it, and each run is of the whole firmware loop on a plant drawn from it. By default runs are on the
            teacher's own plant, with its outputs and delay and without noise.
        match: What the controller is held to. With `"inputs"`, it is also claimed to be within the teacher's tolerance
            at a start. With `"runs"`, it is trained on its own closed loops and its error is only measured, which
            reaches far larger problems. `"auto"` takes `"runs"` for a teacher with missions or a preview. Otherwise it
            takes `"inputs"` if you stated a tolerance or pass `kernel`, `whole_run` or `training_solves`, and `"runs"`
            if there is no tolerance. One that `RobustMPC` chose is held to if early training shows it within reach.
        risk: The probability that each claim allows for its bad event, such as a run that breaks a limit. A tenth of
            the risk takes about ten times the trials.
        check_risk: The risk of the claim `accepted`, which is about the moments that `controller.check` accepts. It is
            at least 1e-9, and takes about `10 / check_risk` runs but no solves. By default it is a tenth of `risk`, or
            `risk` if that is out of reach.
        confidence: The chance of certifying a controller of which any claim is false is at most 1 less this.
        seed: The seed of everything random. On one kind of machine, a seed gives the same controller for any workers.
        precision: The arithmetic of the C code, `"float32"` or `"float64"`.
        kernel: For `"inputs"`, a kernel over the argument, in its units, which all points then share. Its length scales
            are starting values. By default each point has length scales of its own, and fewer points are needed.
        max_points: The largest size of the controller, at most 10,000: kernel points over all inputs, or with `"runs"`
            the units of the network, which stops growing at 320.
        max_solves: The most solves of the teacher, at most 20 million. Training, the tests and the report's runs all
            count.
        steps: The length of the runs in the claims, at most 20,000. By default it is a whole mission, or else 1.5 times
            what the slowest training run needs, plus 20. It is needed with `goal=False` and no missions.
        grace: For how many steps in a row a mission may be outside the goal, and how many first steps the watched
            figures leave out. It is at most half a run. By default training chooses it for missions with a goal, and
            otherwise it is 0.
        max_excess: The share by which the controller's measured cost may exceed the teacher's, such as 0.05. By default
            the cost is reported and not judged.
        guard: Whether to add the guard, which overrules another controller's input when a look-ahead finds that it
            leads past a limit, and to test its claim `guarded` at `risk`. `"auto"` then takes `"runs"`, and trains
            from anywhere within the limits, unless you stated a tolerance or pass an option of `"inputs"`.
        whole_run: For `"inputs"`, whether to claim also that the error stays within the tolerance at every step of a
            run. That costs a solve for each step of each trial.
        training_solves: For `"inputs"` without a tolerance, how many solves to train on: by default 2,500, or half of
            `max_solves` if that is less. The controller is then measured once, and is returned whether or not it meets
            `risk`.
        workers: The number of local processes, by default one for each core. With 1, the work stays in your own
            process.
        executor: A `concurrent.futures.Executor` to solve on in place of local processes, such as that of a Dask
            client.
        solve_timeout: The seconds after which a solve counts as hung, and is tried again. By default this follows the
            solves seen so far, and there is no time-out with `workers=1`.
        cache: Whether to keep solves, trained weights and spent attempts on disk, so that the same call resumes after
            it was stopped. The solves and weights of a `Teacher` are kept only if it has a `cache_key`.
        progress: Whether to show progress on standard error. By default it is shown on a terminal and in a notebook.

    Returns:
        The controller. Its `certificate` says what was tested.

    Raises:
        CertificationError: No controller passed before the budget ended, or more budget would not help.
        Error: An option is unfit, or the first runs show that no controller could pass.
        Interrupted: Ctrl-C stopped the work.

    Examples:
        >>> controller = gpc.distill(mpc, risk=0.05, workers=1)
        >>> controller.certificate.certified
        True
        >>> abs(controller([0.5]) - mpc.solve([0.5]).u) < mpc.tolerance
        array([ True])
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
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    with (
        Progress(progress) as display,
        Workers(workers=workers, executor=executor) as solvers,
        fitting_on(solvers.count),
    ):
        display.stage("Setting the trials up")
        solvers.warm_up(Labeller.__module__)
        setup = options.setup(teacher, model)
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
