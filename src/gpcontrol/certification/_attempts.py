"""Putting controllers to the test, each attempt with its own share of the confidence.

Every step of a distillation is a function of the seed and of earlier labels. So a run that starts again repeats itself
from what is stored, with the same attempts and the same samples, up to where it stopped.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.certification import _accepted, _claims
from gpcontrol.certification._estimates import with_estimates_flagged
from gpcontrol.certification._further_runs import FurtherRuns
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.trials import Labeller, LabelPool, Ledger, TrialSetup


@dataclass(frozen=True)
class Request:
    """What the user asked to have certified. `match` is "inputs" or "runs".

    `max_excess` is the share of the teacher's cost by which the controller's may exceed it. With `guard`, the
    controller also gets a guard, and the claim `guarded`.
    """

    risk: float
    confidence: float
    seed: int
    precision: str
    claims: tuple[str, ...]
    match: str = "inputs"
    max_excess: float | None = None
    guard: bool = False

    @property
    def key(self) -> dict[str, object]:
        """What tells one run from another. A guard is named only if there is one."""
        return {name: value for name, value in vars(self).items() if name != "guard" or value}

    def tolerance(self, teacher: AbstractTeacher) -> Array | None:
        """The error (n_inputs,) that the controller is held to, or None if its bound is measured."""
        return teacher.tolerance if self.match == "inputs" else None

    def doubt(self, attempt: int) -> float:
        """Attempt `j` may be wrong with 1 / (j (j + 1)) of the doubt that the user allows. These shares sum to 1."""
        return (1 - self.confidence) / (attempt * (attempt + 1))

    def design(
        self, teacher: AbstractTeacher, attempt: int, allowed: int, steps: int, rank: int | None = None
    ) -> _claims.TrialDesign:
        """The test of the claims that need solves. It leaves a share of the attempt's doubt to those that do not.

        `rank` is that of a measured error bound. If it is less than `allowed`, fewer trials need a solve.
        """
        doubt, rank = (1 - _accepted.SHARE) * self.doubt(attempt), allowed if rank is None else rank
        fewer = rank < allowed and not teacher.watched  # A watched bound needs every trial, and room for broken runs.
        design = _claims.TrialDesign.sized(
            self.claims, self.risk, doubt, rank if fewer else allowed, steps, self.tolerance(teacher)
        )
        return replace(
            design,
            allowed=rank if fewer else max(rank, allowed),
            curtail=design.curtail or self.match == "runs",
            further=FurtherRuns.sized(self.risk, 1 - design.confidence, allowed) if fewer else None,
        )


@dataclass(frozen=True)
class Candidate:
    """A frozen controller, and the latest news of it: from its test if it had one, or else from training.

    Attributes:
        steps: The length of run to test it on.
        risk: An estimate, to rank candidates by.
        misses, failed_runs: Starts (n, n_args) with too large an error, and those whose run failed.
        failure_share: The share of its runs that seem to fail.
        grace: On missions, for how many steps in a row a run may be outside the goal, unless the user stated that.
        training_solves: The solves outside tests up to its attempt.
    """

    formula: Formula
    steps: int
    risk: float
    misses: Array
    failed_runs: Array
    failure_share: float
    compiled: CompiledFormula | None = None
    results: _claims.TrialResults | None = None
    attempt: int = 0
    training_solves: int | None = None
    grace: int = 0

    @classmethod
    def unchecked(cls, formula: Formula, steps: int) -> Candidate:
        """With nothing known in its favour."""
        nowhere = np.empty((0, len(formula.box)))
        return cls(formula, steps, np.inf, nowhere, nowhere, 0.0)

    def after(self, results: _claims.TrialResults) -> Candidate:
        if not len(results.starts):
            return replace(self, results=results)
        misses, failed = (results.failed_starts(name, unsolved=False) for name in ("error", "closed_loop"))
        risk = max((claim.failures + 1) / max(claim.trials, 1) for claim in results.counted)
        share = len(failed) / (len(results.starts) + results.further_trials)
        return replace(self, results=results, risk=risk, misses=misses, failed_runs=failed, failure_share=share)


class Attempts:
    """`best` is the candidate to hand over if none passes, and `made` the number of the latest attempt."""

    def __init__(
        self, request: Request, setup: TrialSetup, labeller: Labeller, pool: LabelPool, ledger: Ledger
    ) -> None:
        self.request, self.labeller, self.pool, self._ledger = request, labeller, pool, ledger
        self.teacher, self.setup = labeller.teacher, setup
        self.best: Candidate | None = None
        self.made = self._test_solves = 0

    @property
    def training_solves(self) -> int:
        return self.labeller.solves - self._test_solves

    @property
    def spare(self) -> float:
        """The trials that the rest of the budget will surely pay for."""
        return 0.9 * self.pool.feasible_share * self.labeller.spare

    def length(self, allowed: int) -> int:
        """The trials of the next test, if it allows this many failures."""
        return self.request.design(self.teacher, self.made + 1, allowed, 1).trials

    def affords(self, allowed: int, rank: int) -> bool:
        """Whether the rest of the budget will surely pay for that test, with this rank for its error bound."""
        design = self.request.design(self.teacher, self.made + 1, allowed, 1, rank)
        return design.solves(self.pool.feasible_share) <= 0.9 * self.labeller.spare

    def rank(self, allowed: int) -> int:
        """The least rank for a measured error bound in that test, with room for the failed solves to be expected."""
        pool = self.pool
        expected = self.length(allowed) * len(pool.failed) / (len(pool.failed) + len(pool.arguments))
        return len(self.teacher.plant.inputs) - 1 + int(np.ceil(expected + 3 * np.sqrt(expected)))

    def consider(self, candidate: Candidate) -> bool:
        """Keep a candidate if it is the best so far. Returns whether it is so by a clear margin."""
        former = np.inf if self.best is None else self.best.risk
        if candidate.risk <= former:
            self.best = candidate
        return candidate.risk < 0.9 * former

    def timed(self, candidate: Candidate) -> Candidate:
        """With the steps and the grace that it is tested on: the user's, or else training's within what is sound."""
        setup = self.setup
        grace = min(candidate.grace, setup.longest_grace) * setup.has_grace if setup.grace is None else setup.grace
        return replace(candidate, steps=setup.steps or max(candidate.steps, setup.least_steps), grace=grace)

    def compile(self, candidate: Candidate) -> CompiledFormula:
        """The code that is tested and shipped for a candidate."""
        return with_estimates_flagged(self.setup, self.setup.compile(candidate.formula))

    def test(self, candidate: Candidate, allowed: int, rank: int) -> Candidate:
        """Test with trials enough for `allowed` failures. `rank` differs only for a bound that is measured.

        An attempt is one controller under one design. Repeating it is free, as long as it comes out no better. One that
        the budget cannot pay for is not begun, and has no results.
        """
        candidate = self.timed(candidate)
        request, labeller, steps = self.request, self.labeller, candidate.steps
        if request.design(self.teacher, self.made + 1, allowed, steps, rank).solves(1.0) > labeller.spare:
            return candidate
        compiled = self.compile(candidate)
        test = storage.digest(compiled.formula.digest, request.key, allowed, rank, steps, candidate.grace)
        attempt = self.made = self._ledger.number(test)
        design = replace(request.design(self.teacher, attempt, allowed, steps, rank), grace=candidate.grace)
        labeller.progress.stage(f"Test {attempt}: {design.trials:,} fresh trials", design.trials)
        # The samples depend on the controller and the design, so nothing else was trained or tested on them.
        rng = np.random.default_rng([request.seed, 1, attempt, int(test, 16)])
        trained_on = self.training_solves
        try:
            results = _claims.run(compiled, design, labeller, rng, self.pool, self.setup)
        finally:
            self._test_solves = labeller.solves - trained_on
        failures = max(claim.failures for claim in results.counted)
        if self._ledger.record(attempt, failures) > failures and results.complete:
            self._ledger.retire(attempt)  # Solves that once failed have answered, which gave it a second chance.
            return self.test(candidate, allowed, rank)
        seen = ", ".join(f"{claim.name} {claim.failures} of {claim.trials:,}" for claim in results.counted)
        labeller.progress.say(f"Test {attempt}, failures: {seen}")
        return replace(candidate.after(results), compiled=compiled, attempt=attempt, training_solves=trained_on)

    def passed(self, candidate: Candidate) -> bool:
        results = candidate.results
        return results is not None and all(claim.risk_bound <= self.request.risk for claim in results.claims)
