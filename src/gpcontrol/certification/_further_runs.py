"""More trials of the claim `closed_loop` than the teacher is asked about.

A run costs far less than a solve, and all that this claim needs of a solve is whether its start counts. So after the
trials that every claim shares, starts are drawn without asking, until enough of them must be feasible, to judge by the
share that was solved before. The teacher is then asked only where a run failed. All those failures count against the
planned number of trials, though the draws most likely held more.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula
from gpcontrol.teachers import Outcome
from gpcontrol.trials import Labeller, LabelPool, TrialSetup

# The share of the claim's doubt that covers draws which hold too few feasible starts. It costs 1% more trials.
_SHORTFALL = 1 / 16
_BATCH = 5000


@dataclass(frozen=True)
class FurtherRuns:
    """The claim's `trials` in all, of which `allowed` may fail, and the chance `doubt` that it is passed wrongly."""

    trials: int
    allowed: int
    doubt: float

    @classmethod
    def sized(cls, risk: float, doubt: float, allowed: int) -> FurtherRuns:
        return cls(stats.trials_needed(risk, 1 - (1 - _SHORTFALL) * doubt, allowed), allowed, doubt)

    def risk_bound(self, failures: int) -> float:
        return stats.risk_bound(failures, self.trials, 1 - (1 - _SHORTFALL) * self.doubt)

    def draws(self, solved: int, sample: NDArray[np.bool_]) -> int:
        """How many more starts hold the trials that are missing after `solved` ones, but for the shortfall's doubt.

        The `sample` says which of a fixed number of independent starts were solved. At least one must have been.
        """
        confidence = 1 - _SHORTFALL * self.doubt / 2
        least_share = 1 - stats.risk_bound(int(np.sum(~sample)), len(sample), confidence)
        return stats.trials_needed(least_share, confidence, self.trials - solved - 1)


def failed_starts(
    compiled: CompiledFormula,
    setup: TrialSetup,
    labeller: Labeller,
    pool: LabelPool,
    rng: np.random.Generator,
    *,
    draws: int,
    steps: int,
    grace: int,
    allowed: int,
) -> tuple[float, Array]:
    """The share of the `draws` that were run, and the starts (n, n_args) of failed runs that are not infeasible.

    It stops early once there are more of those than `allowed`.
    """
    found, done = np.empty((0, len(setup.teacher.start))), 0
    labeller.progress.stage(f"Running {draws:,} more starts", draws)
    while done < draws and len(found) <= allowed:
        starts = setup.draw(rng, min(draws - done, _BATCH, setup.batch))
        failed = starts.arguments[
            setup.failures(compiled, starts, steps, int(rng.integers(2**63)), labeller.workers, grace)
        ]
        labels = labeller(failed)
        pool.add(failed, labels)
        found, done = np.vstack([found, failed[labels.outcomes != Outcome.INFEASIBLE]]), done + len(starts)
        labeller.progress.advance(len(starts) - len(failed))
    return done / draws, found
