"""Holding a controller to its own closed loops: when to test a network, and when to give up.

A network is tested once its runs fail rarely enough, and its cost is near the teacher's or has stopped falling.
"""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from gpcontrol.arrays import Array
from gpcontrol.certification import Attempts, Candidate, Verdict
from gpcontrol.controller import Controller
from gpcontrol.training.network import NetworkTrainer, Validation
from gpcontrol.trials import OutOfSolvesError

# Once even more units have brought no gain, a long test is still worth its solves below this share of the risk.
_LAST_CHANCE = 0.65
# A round has gained if it leaves this share of the failures. After so many without, more are not expected to gain.
_GAIN, _PATIENCE = 0.8, 3
# A test is sized to be passed with this chance, if that needs no more than so many failures.
_CHANCE, _MOST_FAILURES = 0.95, 100
# Smaller networks are tried only while the solves would last for so many tests.
_SPARE_TESTS = 3


def certify(attempts: Attempts, verdict: Verdict, starts: Array, plans: Array, *, most_units: int) -> Controller:
    """Imitate the `plans` (n, horizon, n_inputs) from `starts` (n, n_args), then train until a test is passed."""
    request, labeller = attempts.request, attempts.labeller
    with ThreadPoolExecutor(labeller.workers.count) as threads:
        trainer = NetworkTrainer(
            attempts.setup,
            labeller,
            starts,
            plans,
            attempts.pool.feasible_share,
            seed=request.seed,
            risk=request.risk,
            precision=request.precision,
            most_units=most_units,
            report=functools.partial(_report, attempts),
            max_excess=request.max_excess,
            everywhere=request.guard,
            spread=threads.map if labeller.workers.count > 1 else map,
        )
        return _certify(attempts, verdict, trainer)


def _certify(attempts: Attempts, verdict: Verdict, trainer: NetworkTrainer) -> Controller:
    risk, pool, aim = attempts.request.risk, attempts.pool, trainer.aim
    attempts.best = Candidate.unchecked(trainer.formula, trainer.steps)
    verdict.require_answers(len(pool.failed), pool.feasible + len(pool.failed))
    stalled, least = 0, np.inf
    validation = trainer.first(pare=lambda: attempts.spare >= _SPARE_TESTS * attempts.length(0))
    while True:
        if validation.risk <= aim:
            validation = trainer.refined(validation)
        stalled, least = (0 if validation.risk < _GAIN * least else stalled + 1), min(least, validation.risk)
        candidate = _candidate(validation)
        if validation.risk <= (_LAST_CHANCE * risk if stalled > 1 else aim):
            candidate = attempts.test(candidate, *_allowance(attempts, validation))
            if attempts.passed(candidate):
                return verdict.certified(candidate)
            if candidate.results is None:
                raise OutOfSolvesError
            if attempts.best.formula is candidate.formula:
                attempts.best = candidate
            verdict.require_answers(len(pool.failed), len(pool.arguments) + len(pool.failed))
            trainer.learn_from(candidate.results.starts, candidate.failed_runs, candidate.steps)
        if stalled >= _PATIENCE or (stalled and validation.risk > risk and verdict.teacher_is_at_fault(candidate)):
            remedy = "Allow more risk, give the MPC a wider margin=, or keep clear of those places with start=."
            raise verdict.failure("More training brought no gain.", remedy)
        validation = trainer.harder()


def _report(attempts: Attempts, validation: Validation) -> None:
    cost = "" if validation.extra_cost is None else f", at an estimated cost of {validation.extra_cost:+.2%}"
    attempts.labeller.progress.say(
        f"{sum(validation.network.units)} units, {attempts.labeller.solves:,} solves: {validation.risk:.2%} "
        f"of the runs fail{cost}"
    )
    attempts.consider(_candidate(validation))


def _candidate(validation: Validation) -> Candidate:
    risk, failed = validation.risk + 1 / validation.runs, validation.failed
    return Candidate(
        validation.formula, validation.steps, risk, failed[:0], failed, validation.risk, grace=validation.grace
    )


def _allowance(attempts: Attempts, validation: Validation) -> tuple[int, int]:
    """How many failed runs a test should allow, and the rank of its error bound. Each takes more trials."""
    pool = attempts.pool
    # Training stops at a validation that came out low, so the rate may well be two standard errors higher.
    rate = validation.risk + 2 * (np.sqrt(validation.risk / validation.runs) + 1 / validation.runs)
    rate += len(pool.failed) / (len(pool.failed) + len(pool.arguments))
    rank = len(attempts.teacher.plant.inputs) - 1
    while rank < min(attempts.rank(rank), _MOST_FAILURES) and attempts.affords(rank + 1, rank + 1):
        rank += 1
    allowed = rank
    while allowed < _MOST_FAILURES and attempts.affords(allowed + 1, rank):
        if special.pdtr(allowed, rate * attempts.length(allowed)) >= _CHANCE:
            break
        allowed += 1
    return allowed, rank
