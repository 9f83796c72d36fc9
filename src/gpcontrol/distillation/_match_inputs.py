"""Holding a controller to the teacher's inputs: rounds of fitting, and when to test."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gpcontrol.certification import Attempts, Candidate, Verdict
from gpcontrol.controller import Controller
from gpcontrol.training.kernel import KernelSettings, KernelTrainer, KernelValidation
from gpcontrol.trials import OutOfSolvesError


def validation_trials(risk: float) -> int:
    """The fewest new starts on which training can see whether a controller is worth a test."""
    return int(np.ceil(2 / risk))


def certify(attempts: Attempts, verdict: Verdict, trainer: KernelTrainer, *, optional: bool) -> Controller | None:
    """Fit until the tolerance is certified. If it is `optional`, return None once it looks out of reach."""
    labeller, risk, settings = attempts.labeller, attempts.request.risk, trainer.settings
    student = trainer.first()
    attempts.consider(_candidate(attempts, trainer, KernelValidation.untried(student, 1)))
    stalled = trials = unsolved = slowest = 0
    while stalled < (settings.patience_when_full if student.fills(trainer.most_points) else settings.patience):
        validation = trainer.validated(student, max(validation_trials(risk), trainer.batch // 3))
        labeller.progress.say(
            f"{student.size} points, {labeller.solves:,} solves: {len(validation.misses)} of "
            f"{validation.trials:,} new states missed, {len(validation.failed_runs)} of {validation.runs} runs failed"
        )
        if optional and _is_out_of_reach(validation, risk, settings):
            return None
        candidate = _candidate(attempts, trainer, validation, slowest)
        if (allowed := _allowance(attempts, validation.risk, settings)) is not None:
            candidate = attempts.test(candidate, allowed, allowed)
            if attempts.passed(candidate):
                return verdict.certified(candidate)
        stalled = 0 if attempts.consider(candidate) else stalled + 1
        if allowed is not None and candidate.results is None:
            raise OutOfSolvesError
        if candidate.results is not None and len(failed := candidate.failed_runs[: settings.rehearsed_failures]):
            with suppress(OutOfSolvesError):
                slowest = max(slowest, trainer.rehearsed(student, failed).steps_needed)
        trials, unsolved = trials + validation.trials, unsolved + validation.unsolved
        verdict.require_answers(unsolved, trials)
        if labeller.solves > labeller.budget / 3:  # Once they have run out, it is too late to ask.
            verdict.teacher_is_at_fault(candidate)
        student = trainer.improved(student)
    if optional:
        return None
    if student.fills(trainer.most_points):
        cause = f"max_points={trainer.most_points} leaves no room for more points."
        raise verdict.failure(cause, 'Raise max_points or the tolerance, or pass match="runs".')
    cause = f"The last {settings.patience} rounds of training brought no gain."
    raise verdict.failure(cause, 'Allow more risk, keep clear of those places with start=, or pass match="runs".')


def measure(attempts: Attempts, verdict: Verdict, trainer: KernelTrainer) -> Controller:
    """Fit on a fixed number of solves, and test once. The controller is returned whether or not it passes."""
    student, settings = trainer.first(), trainer.settings
    starts, least = trainer.pool.arguments[: settings.rehearsals], 1.0
    attempts.best = _candidate(attempts, trainer, KernelValidation.untried(student, 1))
    while True:
        last, runs = not trainer.solves_left, trainer.rehearsed(student, starts)
        # Where the teacher rides a limit, a fit with smaller errors can still break it on every run.
        if runs.failed.mean() <= least + settings.as_safe:
            attempts.best = _candidate(attempts, trainer, KernelValidation.untried(student, runs.steps_needed))
        least = min(least, runs.failed.mean())
        if last:
            break
        student = trainer.improved(student)
    # The test is lengthened to keep the rank of its error bound within the risk, if a few more failures' worth will do.
    support = len(attempts.teacher.plant.inputs) - 1
    lengths = range(support, support + 2 * settings.most_luck)
    allowed = next((k for k in lengths if attempts.rank(k) <= k and attempts.length(k) <= attempts.spare), support)
    candidate = attempts.best = attempts.test(attempts.best, allowed, max(allowed, attempts.rank(allowed)))
    if attempts.passed(candidate):
        return verdict.certified(candidate)
    if candidate.results is None or not candidate.results.complete:
        raise OutOfSolvesError
    cause = f"It was measured, and not every bound is within the risk {attempts.request.risk:g}."
    return verdict.failure(cause).controller


def _is_out_of_reach(validation: KernelValidation, risk: float, settings: KernelSettings) -> bool:
    points, missed = validation.student.size, validation.missed_share
    if points >= settings.telling_points:
        return missed > min(settings.far_off * risk, risk + settings.far_off_by)
    return points >= settings.fewer_points and missed > settings.hopeless + risk


def _candidate(attempts: Attempts, trainer: KernelTrainer, found: KernelValidation, slowest: int = 0) -> Candidate:
    steps, risk = attempts.setup.steps or max(found.steps, slowest), found.risk + 1 / max(found.trials, 1)
    return Candidate(trainer.formula(found.student), steps, risk, found.misses, found.failed_runs, found.failed_share)


def _allowance(attempts: Attempts, estimate: float, settings: KernelSettings) -> int | None:
    """How many failures a test should allow a controller whose risk seems to be `estimate`. None if it is too soon.

    Each one allowed costs more trials, so a long test is worth it only once training has cost as much.
    """
    risk, spare, trials = attempts.request.risk, attempts.spare, attempts.length
    usual = next((k for k in range(min(attempts.made + 1, settings.most_luck), 0, -1) if trials(k) <= spare), 0)
    for allowed in range(usual, settings.most_failures if estimate < risk else 0):
        if trials(allowed) > min(spare, attempts.pool.feasible_share * attempts.labeller.solves / 2):
            break
        if (expected := estimate * trials(allowed)) + 2 * np.sqrt(expected) <= allowed:
            return allowed
    return usual if estimate <= settings.promising * risk else None
