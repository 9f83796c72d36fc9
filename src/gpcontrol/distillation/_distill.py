"""`distill`: checking what the user asked for, and setting up the run."""

from __future__ import annotations

from concurrent.futures import Executor
from contextlib import closing

import numpy as np

from gpcontrol import arrays, stats, storage
from gpcontrol.controller import Controller
from gpcontrol.distillation import _verify
from gpcontrol.distillation._attempts import Attempts, Request
from gpcontrol.distillation._labeller import Labeller
from gpcontrol.distillation._runs import MAX_STEPS
from gpcontrol.distillation._store import Ledger
from gpcontrol.distillation._training import Training
from gpcontrol.distillation._trials import MAX_SOLVES
from gpcontrol.distillation.inputs import MAX_ARGUMENTS, fitting_on
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.mpc import Law
from gpcontrol.native import C_TYPES
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress

MAX_POINTS = 10_000
_TRAINING_SOLVES = 2500
# More of a survey's answers tell more laws apart, but a small budget would not reach them all.
_TELLING_ANSWERS = 100


def distill(
    teacher: Law,
    *,
    risk: float = 1e-3,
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
        risk, confidence: With this confidence, each claim's bad event has a probability of at most `risk`.
        precision: "float32" or "float64", for the C code.
        kernel: A kernel over the argument, in its units. By default each point has its own length scales.
        max_points, max_solves: The budget.
        steps: The length of the runs in the claims. By default, 1.5 times what the slowest training run needs.
        whole_run: Also claim that the error stays within the tolerance at every step of a run. Each step costs a solve.
        training_solves: For a teacher with no tolerance: how many solves to fit on, 2,500 by default. The controller is
            then measured once, and returned whether or not it meets `risk`.
        workers, executor: How many local processes to use (all cores by default), or where else to solve.
        solve_timeout: The seconds after which a solve counts as hung. By default this follows the solves seen, and
            there is none with `workers=1`.
        cache: Keep solves and spent attempts on disk, so that the same call resumes after it was stopped. A `Teacher`'s
            solves are kept only if it has a `cache_key`.
        progress: Show progress on standard error. By default, only on a terminal or in a notebook.

    Raises:
        CertificationError: The budget ended first, or more of it would not help.
    """
    _verify.check_teacher(teacher)
    request = Request(
        arrays.probability("risk", risk),
        arrays.probability("confidence", confidence),
        arrays.count("seed", seed, least=0),
        precision,
        ("error", "closed_loop", "whole_run") if whole_run else ("error", "closed_loop"),
    )
    max_points = arrays.count("max_points", max_points, most=MAX_POINTS)
    max_solves = arrays.count("max_solves", max_solves, least=30, most=MAX_SOLVES)
    steps = None if steps is None else arrays.count("steps", steps, most=MAX_STEPS)
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    limit = _training_limit(teacher, training_solves, max_solves, whole_run)
    _check_precision(teacher, precision)
    if kernel is not None:
        if not isinstance(kernel, Kernel):
            raise Error(f"kernel must be built from gpcontrol.kernels, not {kernel!r}.")
        kernel.check(teacher.start.names)
    elif len(teacher.start) > MAX_ARGUMENTS:
        raise Error(
            f"The controller would have {len(teacher.start)} arguments, and a fit to the teacher's inputs takes "
            f"at most {MAX_ARGUMENTS}. Use a model with fewer states or parameters."
        )
    _check_budget(request, teacher, max_solves, limit, steps, 1.0)

    with Progress(progress) as display, Workers(workers=workers, executor=executor) as pool, fitting_on(pool.count):
        labeller = Labeller(teacher, pool, display, budget=max_solves, cache=cache, timeout=timeout)
        with closing(labeller.store):
            training = Training(labeller, kernel, seed=seed, most_points=max_points, steps=steps, limit=limit)
            training.survey()
            share = stats.risk_bound(training.pool.feasible, training.pool.drawn, 0.99)
            _check_budget(request, teacher, max_solves, limit, steps, share)
            # A law with no key is told by its first answers. Taken for another, it is only tested more strictly.
            problem = labeller.key or (dict(teacher.statement), training.pool.inputs[:_TELLING_ANSWERS])
            key = storage.digest(problem, teacher.goal, vars(request), repr(kernel))
            with closing(Ledger(storage.cache_folder() / "attempts.sqlite" if cache else None, key)) as ledger:
                run = Attempts(request, training, ledger)
                return run.measure() if teacher.tolerance is None else run.certify(max_points)


def _check_budget(request: Request, law: Law, max_solves: int, limit: int, steps: int | None, share: float) -> None:
    """Refuse a budget that cannot pay for the cheapest test, when at most this `share` of the starts is feasible."""
    if law.tolerance is None:
        before, allowed = limit, len(law.plant.inputs) - 1
    else:
        before, allowed = int(request.checkup_trials / share), 0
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


def _check_precision(teacher: Law, precision: str) -> None:
    if precision not in C_TYPES:
        raise Error(f'precision must be "float32" or "float64", not {precision!r}.')
    kind, box = np.finfo(precision), teacher.start + teacher.plant.inputs
    finest = np.append(1e-3 * teacher.start.radius, 1e-3 * teacher.plant.inputs.radius)
    if teacher.tolerance is not None:
        finest[len(teacher.start) :] = teacher.tolerance / 4
    spacing = np.maximum(np.maximum(np.abs(box.low), np.abs(box.high)) * kind.eps, kind.tiny**0.75)
    for i in np.flatnonzero(spacing > finest):
        wider = 'Pass precision="float64", or measure' if precision == "float32" else "Measure"
        raise Error(
            f"{precision} is too coarse for {box.names[i]!r}: it has steps of {spacing[i]:.2g} there, and "
            f"{finest[i]:.2g} is needed. {wider} the signal from its operating point and in larger steps."
        )
