"""Why a controller's runs fail, and whether more training could help. What is found is advice, and never a claim.

Three enquiries are made, on fresh runs: whether they are lost before the observer has converged, whether the teacher's
own loop fails there too, and which part of the model makes the difference. Each keeps within the solves that are left.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpcontrol.certification._attempts import Attempts, Candidate
from gpcontrol.certification._blind_start import blind_start
from gpcontrol.certification._own_runs import PLACES, own_runs
from gpcontrol.teachers import Outcome
from gpcontrol.trials import Starts, TrialSetup, cause

# The runs that are searched for failures: enough for this many at the share that was seen, up to a limit.
_FAILURES, _MOST_RUNS = 30, 20_000
# Training may yet cope with a part of the model, unless the runs fail this many times more often than the risk.
_HOPELESS = 4


class Diagnosis(NamedTuple):
    """`words` say what was found. If that is `final`, more training cannot help."""

    words: str
    final: bool


def diagnose(attempts: Attempts, seen: Candidate) -> Diagnosis:
    setup, labeller, risk, seen = attempts.setup, attempts.labeller, attempts.request.risk, attempts.timed(seen)
    found = None if setup.observer is None else blind_start(setup, labeller, seen.formula, seen.steps, risk)
    found = found or own_runs(setup, labeller, _failed_starts(attempts, seen), seen.steps, seen.grace)
    final = found is not None and found.share * seen.failure_share > risk / 2
    words = found.words if found and (final or not found.share) else ""
    if setup.observer is not None and (named := _model_at_fault(attempts, seen)):
        return Diagnosis(f"{named} {words}".strip(), final or seen.failure_share > _HOPELESS * risk)
    return Diagnosis(words, final)


def _count(setup: TrialSetup, seen: Candidate) -> int:
    return min(int(_FAILURES / seen.failure_share), _MOST_RUNS, setup.batch)


def _failed_starts(attempts: Attempts, seen: Candidate) -> Starts:
    """Feasible starts whose runs fail. An argument does not hold its mission, so failed missions are sought anew."""
    setup, labeller, rng = attempts.setup, attempts.labeller, np.random.default_rng(0)
    if not setup.teacher.mission_steps:
        return setup.starts_at(seen.failed_runs[:PLACES], rng, held=True)
    starts = setup.draw(rng, _count(setup, seen))
    failed = setup.failures(setup.compile(seen.formula), starts, seen.steps, 0, labeller.workers, seen.grace)
    starts = starts[np.flatnonzero(failed)[: min(10 * _FAILURES, labeller.spare // 4)]]
    return starts[labeller(starts.arguments).outcomes == Outcome.SOLVED]


def _model_at_fault(attempts: Attempts, seen: Candidate) -> str:
    """The part of the model without which most failures would not happen, among starts known to be feasible."""
    setup, pool = attempts.setup, attempts.pool
    attempts.labeller.progress.stage("Looking for the cause in the model")
    count = _count(setup, seen)

    def failures(other: TrialSetup) -> float:
        rng = np.random.default_rng(0)
        if setup.teacher.mission_steps:
            starts = other.draw(rng, count)
        else:
            starts = other.starts_at(rng.choice(pool.arguments, count), rng, held=True)
        compiled, workers = other.compile(seen.formula), attempts.labeller.workers
        return float(other.failures(compiled, starts, seen.steps, 0, workers, seen.grace).mean())

    return cause(setup, failures)
