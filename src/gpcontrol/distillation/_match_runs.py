"""Holding a controller to its own closed loops: rounds of training, and when to test.

A controller is tested once its runs fail rarely enough, and its cost is near the teacher's or has stopped falling.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from gpcontrol.arrays import Array
from gpcontrol.certification import Attempts, Candidate, Verdict
from gpcontrol.controller import Controller
from gpcontrol.training.network import Checkup, Training
from gpcontrol.trials import OutOfSolvesError

# Training aims at this share of the risk. A smaller one trains for longer, and needs a shorter test.
_AIM = 0.25
# Below this share of the risk, a test is nearly as short as it can be.
_SHORT_TEST = 0.1
# Once even more units have brought no gain, a long test is still worth its solves below this share of the risk.
_LAST_CHANCE = 0.6
# An extra cost that is good enough, and the least fall in it that is worth another round.
_GOOD_COST, _WORTHWHILE = 0.004, 0.0015
# Above this extra cost, one round that gains nothing does not end the search. It ends after so many in any case.
_HIGH_COST, _MOST_CHEAPENINGS = 0.05, 3
# Rounds without a gain, after which more are not expected to bring one.
_PATIENCE = 3
# A test is sized to be passed with this chance, if that needs no more than so many failures.
_CHANCE, _MOST_FAILURES = 0.9, 40


def certify(
    attempts: Attempts, verdict: Verdict, starts: Array, plans: Array, *, most_units: int, steps: int | None
) -> Controller:
    """Imitate the `plans` (n, horizon, n_inputs) from `starts` (n, n_args), then train until a test is passed."""
    request, labeller = attempts.request, attempts.labeller
    with ThreadPoolExecutor(labeller.workers.count) as threads:
        training = Training(
            attempts.setup,
            labeller,
            starts,
            plans,
            attempts.pool.feasible_share,
            seed=request.seed,
            risk=request.risk,
            precision=request.precision,
            most_units=most_units,
            steps=steps,
            spread=threads.map if labeller.workers.count > 1 else map,
        )
        return _certify(attempts, verdict, training)


def _certify(attempts: Attempts, verdict: Verdict, training: Training) -> Controller:
    risk, pool = attempts.request.risk, attempts.pool
    attempts.best = Candidate.unchecked(training.formula(training.network), training.steps or training.task.patience)
    verdict.require_answers(len(pool.failed), pool.feasible + len(pool.failed))
    stalled, least = 0, np.inf
    checkup = training.fewest(
        _round(attempts, training), lambda: _round(attempts, training), lambda each: _has_room(attempts, each)
    )
    while True:
        if checkup.risk <= _AIM * risk:
            checkup = _polished(attempts, training, _cheapened(attempts, training, checkup))
        stalled, least = (0 if checkup.risk < 0.8 * least else stalled + 1), min(least, checkup.risk)
        candidate = _candidate(checkup)
        if checkup.risk <= (_LAST_CHANCE if stalled > 1 else _AIM) * risk:
            allowed = _allowance(attempts, checkup)
            candidate = attempts.test(candidate, allowed, allowed)
            if attempts.passed(candidate):
                return verdict.certified(candidate)
            if candidate.results is None:
                raise OutOfSolvesError
            if attempts.best.formula is candidate.formula:
                attempts.best = candidate
            verdict.require_answers(len(pool.failed), len(pool.arguments) + len(pool.failed))
            training.learn_from(candidate.results.starts, candidate.failed_runs, candidate.steps)
        if stalled >= _PATIENCE or (stalled and checkup.risk > risk and verdict.teacher_is_at_fault(candidate)):
            remedy = "Allow more risk, give the MPC a wider margin=, or keep clear of those places with start=."
            raise verdict.failure("More training brought no gain.", remedy)
        training.try_harder(safer=True)
        checkup = _round(attempts, training)


def _round(attempts: Attempts, training: Training) -> Checkup:
    checkup, risk = training.round(), attempts.request.risk
    cost = "" if checkup.extra_cost is None else f", at a cost {checkup.extra_cost:+.2%} from the teacher's plans"
    aim = f"a test needs about {_AIM * risk:.2g}" if checkup.risk > _AIM * risk else "few enough to test"
    attempts.labeller.progress.say(
        f"{sum(checkup.network.units)} units, {attempts.labeller.solves:,} solves: "
        f"a share {checkup.risk:.2g} of the runs fails ({aim}){cost}"
    )
    attempts.consider(_candidate(checkup))
    return checkup


def _has_room(attempts: Attempts, checkup: Checkup) -> bool:
    """Whether a network is so safe and cheap, and solves so plentiful, that a smaller one is worth a round."""
    safe, cheap = checkup.risk <= _SHORT_TEST * attempts.request.risk, (checkup.extra_cost or 0.0) <= _GOOD_COST
    return safe and cheap and attempts.spare >= 3 * attempts.length(0)


def _cheapened(attempts: Attempts, training: Training, safe: Checkup) -> Checkup:
    """Train a network that is safe enough for as long as its cost is high and falls."""
    for _ in range(_MOST_CHEAPENINGS):
        if (cost := safe.extra_cost or 0.0) <= _GOOD_COST:
            break
        training.try_harder(safer=False)
        checkup = _round(attempts, training)
        if checkup.risk <= _AIM * attempts.request.risk and (checkup.extra_cost or 0) < cost - _WORTHWHILE:
            safe = checkup
        elif cost < _HIGH_COST:
            break
    return safe


def _polished(attempts: Attempts, training: Training, safe: Checkup) -> Checkup:
    """One more round, if that takes no more units and may shorten the test. A round costs far less than a test."""
    if safe.risk <= _SHORT_TEST * attempts.request.risk or safe.network is not training.network or training.would_grow:
        return safe
    training.try_harder(safer=True)
    checkup = _round(attempts, training)
    as_cheap = (checkup.extra_cost or 0.0) <= max(_GOOD_COST, safe.extra_cost or 0.0)
    return checkup if as_cheap and checkup.risk < safe.risk else safe


def _candidate(checkup: Checkup) -> Candidate:
    risk = checkup.risk + 1 / checkup.runs
    return Candidate(checkup.formula, checkup.steps, risk, checkup.failed[:0], checkup.failed, checkup.risk)


def _allowance(attempts: Attempts, checkup: Checkup) -> int:
    """How many failures a test should allow. Each costs more trials, and makes a pass likelier."""
    pool = attempts.pool
    rate = checkup.risk + 2 / checkup.runs + len(pool.failed) / (len(pool.failed) + len(pool.arguments))
    allowed = len(attempts.teacher.plant.inputs) - 1
    while allowed < _MOST_FAILURES and attempts.length(allowed + 1) <= attempts.spare:
        if attempts.rank(allowed) <= allowed and special.pdtr(allowed, rate * attempts.length(allowed)) >= _CHANCE:
            break
        allowed += 1
    return allowed
