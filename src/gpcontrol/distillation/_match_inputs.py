"""Holding a controller to the teacher's inputs: rounds of fitting, and when to test."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gpcontrol.certification import Attempts, Candidate, Verdict
from gpcontrol.controller import Controller
from gpcontrol.training.kernel import REHEARSALS, StudentCheckup, StudentTraining
from gpcontrol.trials import OutOfSolvesError

# A test allows as many failures as it is attempts old, up to the first of these, and never more than the second.
_MOST_LUCK, _MOST_FAILURES = 5, 300
# A short test is likely to fail above this share of the risk, and costs several times what another round does.
_PROMISING = 0.25
# Rounds without a gain, after which more are not expected to bring one.
_PATIENCE = 8
# A tolerance is out of reach if this many points still leave more misses than this many times the risk.
_TELLING_POINTS, _FAR_OFF = 40, 10
# So is one that fewer points miss on this share of the states. Each further round would cost a thousand solves.
_FEWER_POINTS, _HOPELESS = 10, 0.4
# Without a tolerance the latest fit is taken, unless the share of its runs that fail is this far above another's.
_AS_SAFE = 0.02


def checkup_trials(risk: float) -> int:
    """The fewest new starts on which training can see whether a controller is worth a test."""
    return int(np.ceil(2 / risk))


def certify(attempts: Attempts, verdict: Verdict, training: StudentTraining, *, optional: bool) -> Controller | None:
    """Fit until the tolerance is certified. If it is `optional`, return None once it looks out of reach."""
    labeller, risk = attempts.labeller, attempts.request.risk
    attempts.consider(_candidate(attempts, training, training.unchecked(1)))
    stalled = trials = unsolved = slowest = 0
    while stalled < (2 if training.is_full else _PATIENCE):
        checkup = training.check(max(checkup_trials(risk), training.batch // 3))
        labeller.progress.say(
            f"{checkup.student.size} points, {labeller.solves:,} solves: {len(checkup.misses)} of "
            f"{checkup.trials:,} new states missed, {len(checkup.failed_runs)} of {checkup.runs} runs failed"
        )
        if optional and _is_out_of_reach(checkup, risk):
            return None
        candidate = _candidate(attempts, training, checkup, slowest)
        if (allowed := _allowance(attempts, checkup.risk)) is not None:
            candidate = attempts.test(candidate, allowed, allowed)
            if attempts.passed(candidate):
                return verdict.certified(candidate)
        stalled = 0 if attempts.consider(candidate) else stalled + 1
        if allowed is not None and candidate.results is None:
            raise OutOfSolvesError
        if candidate.results is not None and len(candidate.failed_runs):
            with suppress(OutOfSolvesError):
                slowest = max(slowest, training.rehearse(candidate.failed_runs[:100]).steps_needed)
        trials, unsolved = trials + checkup.trials, unsolved + checkup.unsolved
        verdict.require_answers(unsolved, trials)
        if labeller.solves > labeller.budget / 3:  # Once they have run out, it is too late to ask.
            verdict.teacher_is_at_fault(candidate)
        training.explore()
        training.refit()
    if optional:
        return None
    if training.is_full:
        cause = f"max_points={training.most_points} leaves no room for more points."
        raise verdict.failure(cause, 'Raise max_points or the tolerance, or pass match="runs".')
    cause = f"The last {_PATIENCE} rounds of training brought no gain."
    raise verdict.failure(cause, 'Allow more risk, keep clear of those places with start=, or pass match="runs".')


def measure(attempts: Attempts, verdict: Verdict, training: StudentTraining) -> Controller:
    """Fit on a fixed number of solves, and test once. The controller is returned whether or not it passes."""
    starts, least = training.pool.arguments[:REHEARSALS], 1.0
    attempts.best = _candidate(attempts, training, training.unchecked(1))
    while True:
        last, runs = attempts.labeller.solves >= training.limit, training.rehearse(starts)
        # Where the teacher rides a limit, a fit with smaller errors can still break it on every run.
        if runs.failed.mean() <= least + _AS_SAFE:
            attempts.best = _candidate(attempts, training, training.unchecked(runs.steps_needed))
        least = min(least, runs.failed.mean())
        if last:
            break
        training.explore()
        training.refit()
    # The test is lengthened to keep the rank of its error bound within the risk, if a few more failures' worth will do.
    support = len(attempts.teacher.plant.inputs) - 1
    lengths = range(support, support + 2 * _MOST_LUCK)
    allowed = next((k for k in lengths if attempts.rank(k) <= k and attempts.length(k) <= attempts.spare), support)
    candidate = attempts.best = attempts.test(attempts.best, allowed, max(allowed, attempts.rank(allowed)))
    if attempts.passed(candidate):
        return verdict.certified(candidate)
    if candidate.results is None or not candidate.results.complete:
        raise OutOfSolvesError
    cause = f"It was measured, and not every bound is within the risk {attempts.request.risk:g}."
    return verdict.failure(cause).controller


def _is_out_of_reach(checkup: StudentCheckup, risk: float) -> bool:
    points, missed = checkup.student.size, checkup.shares[0]
    if points >= _TELLING_POINTS:
        return missed > min(_FAR_OFF * risk, risk + 0.02)
    return points >= _FEWER_POINTS and missed > _HOPELESS + risk


def _candidate(attempts: Attempts, training: StudentTraining, checkup: StudentCheckup, slowest: int = 0) -> Candidate:
    formula = checkup.student.formula(training.pool, attempts.request.precision, training.rest)
    steps, risk = training.steps or max(checkup.steps, slowest), checkup.risk + 1 / max(checkup.trials, 1)
    return Candidate(formula, steps, risk, checkup.misses, checkup.failed_runs, checkup.shares[1])


def _allowance(attempts: Attempts, estimate: float) -> int | None:
    """How many failures a test should allow a controller whose risk seems to be `estimate`. None if it is too soon.

    Each one allowed costs more trials, so a long test is worth it only once training has cost as much.
    """
    risk, spare, trials = attempts.request.risk, attempts.spare, attempts.length
    usual = next((k for k in range(min(attempts.made + 1, _MOST_LUCK), 0, -1) if trials(k) <= spare), 0)
    for allowed in range(usual, _MOST_FAILURES if estimate < risk else 0):
        if trials(allowed) > min(spare, attempts.pool.feasible_share * attempts.labeller.solves / 2):
            break
        if (expected := estimate * trials(allowed)) + 2 * np.sqrt(expected) <= allowed:
            return allowed
    return usual if estimate <= _PROMISING * risk else None
