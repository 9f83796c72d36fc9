"""Testing a frozen controller's claims. Every guarantee that the package prints for a controller is made here.

The controller, the number of trials and the steps of a run are fixed before the first start is drawn. Starts are
independent draws; infeasible ones are passed over, and a solve that fails is a failure of each claim that asked for it.
A test may stop early only to fail. The teacher alone says what is infeasible, so all controllers face one population.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.certification._further_runs import FurtherRuns, failed_starts
from gpcontrol.controller import Claim, CompiledFormula
from gpcontrol.teachers import Labels, Outcome
from gpcontrol.trials import Labeller, LabelPool, OutOfSolvesError, TrialSetup, closed_loop, feasible_starts

MAX_SOLVES = 20_000_000
KINDS = ("mean", "worst")


def watched_claims(watched: Sequence[str]) -> tuple[str, ...]:
    """The names of the claims about these figures: the mean of each, and then the worst of each."""
    return tuple(f"{kind} of {name}" for kind in KINDS for name in watched)


@dataclass(frozen=True)
class TrialDesign:
    """A test, as fixed before it starts. Each claim gets `confidence`, and passes with up to `allowed` failures.

    Without a `tolerance`, the largest error in each input becomes the bound, and `allowed` is that bound's rank: one
    for each input but the first, and the rest for failed solves. With `curtail` the test stops once it cannot pass.

    The claims that are `watched` come last among the `names`. Unless `bounds` states them, each one's bound is the
    value that `allowed` runs exceed. `grace` is that of a mission, and the first steps that those claims leave out.

    With `further` runs, `closed_loop` has more trials than the other claims, and may allow more failures.
    """

    names: tuple[str, ...]
    trials: int
    allowed: int
    confidence: float
    steps: int
    tolerance: Array | None
    curtail: bool
    grace: int = 0
    watched: tuple[str, ...] = ()
    bounds: Array | None = None
    further: FurtherRuns | None = None

    @classmethod
    def sized(
        cls, names: tuple[str, ...], risk: float, doubt: float, allowed: int, steps: int, tolerance: Array | None
    ) -> TrialDesign:
        """The claims share `doubt`, the chance that any of them is passed wrongly."""
        confidence = 1 - doubt / len(names)
        trials = stats.trials_needed(risk, confidence, allowed)
        watched = tuple(name for name in names if name.partition(" of ")[0] in KINDS)
        return cls(names, trials, allowed, confidence, steps, tolerance, tolerance is not None, watched=watched)

    def solves(self, feasible_share: float) -> int:
        """What it costs to pass, when this share of the starts is feasible and runs from all the others fail."""
        each = 1 / feasible_share + (self.steps + 1 if "whole_run" in self.names else 0)
        return int(self.trials * each + (self.runs - self.trials) * (1 / feasible_share - 1))

    @property
    def runs(self) -> int:
        """The trials of `closed_loop`."""
        return self.further.trials if self.further else self.trials

    def allows(self, name: str) -> int:
        return self.further.allowed if self.further and name == "closed_loop" else self.allowed


@dataclass(frozen=True)
class TrialResults:
    """The `starts` (n, n_args) that were tried, their signed `errors` (n, n_inputs), and each claim's `failures` (n,).

    `tolerance` is the design's, or the one measured. The errors of a failed solve are NaN. `bounds` are those of the
    watched claims, by name, and are infinite where too many runs broke off. The design's further runs have added
    `further_trials` to `closed_loop`, and failed from the starts `further_failed` (k, n_args).
    """

    design: TrialDesign
    starts: Array
    errors: Array
    failures: dict[str, NDArray[np.bool_]]
    tolerance: Array
    bounds: dict[str, float] = field(default_factory=dict)
    further_trials: int = 0
    further_failed: Array | None = None

    @property
    def complete(self) -> bool:
        shared = all(len(failed) == self.design.trials for failed in self.failures.values())
        return shared and self.design.trials + self.further_trials == self.design.runs

    def failed_starts(self, name: str, *, unsolved: bool = True) -> Array:
        """Those (k, n_args) of one claim's failures. Without `unsolved`, those that are a failed solve are left out."""
        failed = self.failures[name]
        rows = np.flatnonzero(failed & (unsolved | np.isfinite(self.errors[: len(failed)]).all(axis=1)))
        if name == "closed_loop" and self.further_failed is not None:
            return np.vstack([self.starts[rows], self.further_failed])
        return np.asarray(self.starts[rows])

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(self._claim(name) for name in self.design.names)

    @property
    def counted(self) -> tuple[Claim, ...]:
        """The claims whose failures say how good the controller is. A watched bound follows the runs instead."""
        return tuple(claim for claim in self.claims if claim.name not in self.design.watched)

    def _claim(self, name: str) -> Claim:
        design, trials, failures = self.design, len(self.failures[name]), int(self.failures[name].sum())
        if design.further and name == "closed_loop":
            trials, failures = trials + self.further_trials, len(self.failed_starts(name))
            bound = design.further.risk_bound(failures) if trials == design.runs else 1.0
            return Claim(name, trials, failures, bound, design.confidence)
        rank = failures
        if design.tolerance is None and name == "error":
            # A bound that the samples set rests on one of them for each input (the scenario approach of Campi and
            # Garatti), and a failed solve is an error above any bound. The rank must not follow how many there were.
            rank = design.allowed if failures + len(self.tolerance) - 1 <= design.allowed else trials
        elif name in design.watched and design.bounds is None:  # An order statistic, whose rank ties must not lower.
            rank = design.allowed if np.isfinite(self.bounds[name]) else trials
        bound = stats.risk_bound(rank, trials, design.confidence) if trials == design.trials else 1.0
        return Claim(name, trials, failures, bound, design.confidence)


def run(
    compiled: CompiledFormula,
    design: TrialDesign,
    labeller: Labeller,
    rng: np.random.Generator,
    pool: LabelPool,
    setup: TrialSetup,
) -> TrialResults:
    """Carry out the test. If the solves run out, the results hold what was done, and bound nothing."""
    results, solved = _shared_trials(compiled, design, labeller, rng, pool, setup)
    sample, further = solved[: design.trials], design.further
    if further is None or len(results.starts) < design.trials or _is_lost(design, results.failures) or not sample.any():
        return results
    draws, left = further.draws(int(solved.sum()), sample), further.allowed - int(results.failures["closed_loop"].sum())
    try:
        share, failed = failed_starts(
            compiled, setup, labeller, pool, rng, draws=draws, steps=design.steps, grace=design.grace, allowed=left
        )
    except OutOfSolvesError:
        return results
    return replace(results, further_trials=int(share * (further.trials - design.trials)), further_failed=failed)


def _is_lost(design: TrialDesign, failures: dict[str, NDArray[np.bool_]]) -> bool:
    return any(failed.sum() > design.allows(name) for name, failed in failures.items())


def _shared_trials(
    compiled: CompiledFormula,
    design: TrialDesign,
    labeller: Labeller,
    rng: np.random.Generator,
    pool: LabelPool,
    setup: TrialSetup,
) -> tuple[TrialResults, NDArray[np.bool_]]:
    """The trials that every claim counts, and which of the starts drawn up to the last of them were solved."""
    teacher, answers = labeller.teacher, list[int]()
    starts, errors = np.empty((0, len(teacher.start))), np.empty((0, len(teacher.plant.inputs)))
    failures = {name: np.empty(0, dtype=bool) for name in design.names if name not in design.watched}
    figures, limit = np.empty((0, len(design.watched))), np.inf if design.tolerance is None else design.tolerance

    def record(name: str, failed: NDArray[np.bool_]) -> None:
        failures[name] = np.append(failures[name], failed)

    try:
        for drawn, labels in feasible_starts(setup, labeller, design.trials, rng, pool, answers):
            batch = drawn.arguments
            unsolved, seed = labels.outcomes != Outcome.SOLVED, int(rng.integers(2**63))
            error = compiled(batch) - labels.inputs
            starts, errors = np.vstack([starts, batch]), np.vstack([errors, error])
            record("error", unsolved | ~np.all(np.abs(error) <= limit, axis=1))
            runs = compiled, drawn, design.steps, seed, labeller.workers, design.grace
            if design.watched:
                outcomes = setup.outcomes(*runs)
                seen = np.where(unsolved[:, None], np.inf, np.hstack([outcomes.means, outcomes.worsts]))
                figures = np.vstack([figures, seen])
            record("closed_loop", unsolved | (outcomes.failed if design.watched else setup.failures(*runs)))
            if "whole_run" in failures:
                record("whole_run", _strays(compiled, design, labeller, batch, seed, pool))
            if design.curtail and _is_lost(design, failures):
                break
    except OutOfSolvesError:
        pass
    measured = np.fmax.reduce(np.abs(errors), axis=0, initial=0.0)
    bounds = order_statistic(figures, design.allowed) if design.bounds is None else design.bounds
    failures |= dict(zip(design.watched, (figures > bounds).T, strict=True))
    tolerance = measured if design.tolerance is None else design.tolerance
    watched = dict(zip(design.watched, bounds, strict=True))
    return TrialResults(design, starts, errors, failures, tolerance, watched), np.equal(answers, Outcome.SOLVED)


def order_statistic(values: Array, above: int) -> Array:
    """For each column of `values` (n, k), the least of its entries that no more than `above` of the others exceed."""
    return np.sort(values, axis=0)[-1 - above] if len(values) > above else np.full(values.shape[1], np.inf)


def _strays(
    compiled: CompiledFormula, design: TrialDesign, labeller: Labeller, starts: Array, seed: int, pool: LabelPool
) -> NDArray[np.bool_]:
    """Which runs reach a state where the teacher is not solved, or the error is above the tolerance."""
    strayed = np.zeros(len(starts), dtype=bool)
    for _, (arguments, inputs, broken) in zip(
        range(design.steps + 1), closed_loop(labeller.teacher, compiled, starts, seed), strict=False
    ):
        strayed |= broken
        rows = np.flatnonzero(~strayed)
        labels = labeller(arguments[rows])
        labeller.progress.advance(-len(rows))
        missed = ~np.all(np.abs(inputs[rows] - labels.inputs) <= design.tolerance, axis=1)
        pool.add(arguments[rows][missed], Labels(labels.outcomes[missed], labels.inputs[missed], labels.reason))
        strayed[rows] = missed
    return strayed
