"""The trials of `closed_loop` for which the teacher is asked only if the run fails."""

import numpy as np
import pytest
from handmade import attempts_on, linear
from scipy import stats

import gpcontrol as gpc
from gpcontrol.certification import Candidate
from gpcontrol.certification._further_runs import FurtherRuns
from gpcontrol.trials import TrialSetup

# The goal is |x| <= 0.05, so after 4 steps the runs from beyond 0.8 have failed.
PLANT = gpc.Plant(lambda x, u: x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})


def results_of(low, high, seeds, **options):
    """Of tests that allow 12 failed runs, for a teacher that is feasible from `low` to `high`."""
    teacher = gpc.Teacher(lambda x: -0.5 * x if low < x[0] < high else None, PLANT, goal=lambda x: [abs(x[0]) - 0.05])
    setup, candidate = TrialSetup(teacher, steps=4), Candidate.unchecked(linear(teacher, [[-0.5]]), 4)
    for seed in range(seeds):
        attempts = attempts_on(setup, seed=seed, **options)
        yield attempts.test(candidate, 12, 0).results, attempts.labeller.solves - attempts.training_solves


def test_infeasible_starts_whose_runs_succeed_do_not_dilute_the_risk():
    """It is 0.1 among the feasible starts, and failures are 0.025 of all starts. A test at 0.099 must seldom pass."""
    found = [results for results, _ in results_of(0.35, 0.85, 60, risk=0.099, confidence=0.1)]
    doubt = 1 - found[0].claims[1].confidence
    assert np.mean([results.claims[1].risk_bound <= 0.099 for results in found]) <= doubt
    failed = np.vstack([results.failed_starts("closed_loop") for results in found])
    assert 0.8 < failed.min() < failed.max() < 0.85


def test_a_long_test_takes_few_solves_and_counts_its_failures():
    found = list(results_of(-0.805, 0.805, 10, risk=0.02))
    error, closed_loop = found[0][0].claims
    assert closed_loop.trials > 4 * error.trials
    assert all(solves < 0.6 * closed_loop.trials for _, solves in found)
    assert sum(results.claims[1].risk_bound <= 0.02 for results, _ in found) >= 7
    assert np.mean([results.claims[1].failures for results, _ in found]) > 0.8 * closed_loop.trials * 0.005 / 0.805


@pytest.mark.parametrize("share", [0.05, 0.5, 0.99])
def test_the_draws_hold_the_stated_trials_but_for_their_part_of_the_doubt(share):
    """Exactly, over every outcome of the sample. The rest of the doubt is the bound's."""
    further, size = FurtherRuns.sized(0.02, 0.1, 8), 200
    solved = np.arange(1, size + 1)
    draws = [further.draws(k, np.arange(size) < k) for k in solved]
    short = stats.binom.pmf(solved, size, share) @ stats.binom.cdf(further.trials - solved - 1, draws, share)
    assert 0.09 < short + stats.binom.cdf(further.allowed, further.trials, 0.02) <= 0.1
    assert further.risk_bound(further.allowed) <= 0.02 < further.risk_bound(further.allowed + 1)
