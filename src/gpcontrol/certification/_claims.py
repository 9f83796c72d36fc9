"""Testing a frozen controller's claims. Every guarantee that the package prints for a controller is made here.

The controller, the number of trials and the steps of a run are fixed before the first start is drawn. Starts are
independent draws; infeasible ones are passed over, and one whose solve failed is a failure of every claim. A test
may stop early only to fail. The teacher alone says what is infeasible, so every controller faces the same population.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.controller import Claim, CompiledFormula, model_facts
from gpcontrol.loop import choose_sampler
from gpcontrol.teachers import Labels, Outcome
from gpcontrol.trials import (
    Labeller,
    LabelPool,
    OutOfSolvesError,
    TrialSetup,
    closed_loop,
    feasible_starts,
)

MAX_SOLVES = 20_000_000


@dataclass(frozen=True)
class TrialDesign:
    """A test, as fixed before it starts. Each claim gets `confidence`, and passes with up to `allowed` failures.

    Without a `tolerance`, the largest error in each input becomes the bound, and `allowed` is that bound's rank: one
    for each input but the first, and the rest for failed solves. With `curtail` the test stops once it cannot pass.
    """

    names: tuple[str, ...]
    trials: int
    allowed: int
    confidence: float
    steps: int
    tolerance: Array | None
    curtail: bool

    @classmethod
    def sized(
        cls, names: tuple[str, ...], risk: float, doubt: float, allowed: int, steps: int, tolerance: Array | None
    ) -> TrialDesign:
        """The claims share `doubt`, the chance that any of them is passed wrongly."""
        confidence = 1 - doubt / len(names)
        trials = stats.trials_needed(risk, confidence, allowed)
        return cls(names, trials, allowed, confidence, steps, tolerance, curtail=tolerance is not None)

    def solves(self, feasible_share: float) -> int:
        """What it costs to pass, when this share of the starts is feasible."""
        return int(self.trials * (1 / feasible_share + (self.steps + 1 if "whole_run" in self.names else 0)))


@dataclass(frozen=True)
class TrialResults:
    """The `starts` (n, n_args) that were tried, their signed `errors` (n, n_inputs), and each claim's `failures` (n,).

    `tolerance` is the design's, or the one measured. The errors of a failed solve are NaN.
    """

    design: TrialDesign
    starts: Array
    errors: Array
    failures: dict[str, NDArray[np.bool_]]
    tolerance: Array

    @property
    def complete(self) -> bool:
        return all(len(failed) == self.design.trials for failed in self.failures.values())

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(self._claim(name) for name in self.design.names)

    def _claim(self, name: str) -> Claim:
        design, trials, failures = self.design, len(self.failures[name]), int(self.failures[name].sum())
        rank = failures
        if design.tolerance is None and name == "error":
            # A bound that the samples set rests on one of them for each input (the scenario approach of Campi and
            # Garatti), and a failed solve is an error above any bound. The rank must not follow how many there were.
            rank = design.allowed if failures + len(self.tolerance) - 1 <= design.allowed else trials
        bound = stats.risk_bound(rank, trials, design.confidence) if trials == design.trials else 1.0
        return Claim(name, trials, failures, bound, design.confidence)


def facts(setup: TrialSetup, pool: LabelPool, results: TrialResults | None) -> dict[str, Any]:
    """The fields of a certificate that say what was tested and where it failed, taken from the law that was used."""
    teacher = setup.teacher
    parameters = teacher.signature.split(teacher.start.centre[None])[1]
    rest = np.append(teacher.steady_state(parameters)[0], parameters).tolist() if teacher.has_rest else None
    failures = {} if results is None else {n: results.starts[: len(f)][f] for n, f in results.failures.items()}
    return _setting(setup, 1 if results is None else results.design.steps) | {
        "custom_start": teacher.custom_start,
        "standing_start": teacher.standing_start,
        "feasible_share": pool.feasible_share,
        "rest": rest and dict(zip(teacher.start.names, rest, strict=False)),
        "disturbance": dict(zip(teacher.plant.states.names, teacher.disturbance.tolist(), strict=True)),
        "has_parameters": len(teacher.plant.parameters) > 0,
        "unmet_conditions": [c.name for c in teacher.conditions if not c.holds] if teacher.conditions else None,
        "failed_solves": 0 if results is None else int(np.isnan(results.errors).any(axis=1).sum()),
        "failed_at": {name: teacher.start.locate(starts) for name, starts in failures.items() if len(starts)},
    }


def _setting(setup: TrialSetup, steps: int) -> dict[str, Any]:
    teacher, model = setup.teacher, setup.model
    if setup.observer is None:
        return {"start": teacher.start.limits, "goal": teacher.goal}
    margin = {name: size for name, size in zip(teacher.start.names, setup.goal_margin.tolist(), strict=True) if size}
    room = ", ".join(f"{size:g} in {name}" for name, size in margin.items())
    start = teacher.start.limits | model.plant.parameters.only(setup.observer.estimated).limits
    return {
        "start": dict(list(start.items())[: len(teacher.plant.states) + len(teacher.plant.parameters)]),
        "goal": f"{teacher.goal}, give or take {room}" if margin else teacher.goal,
        "model": model_facts(model, setup.observer, margin, choose_sampler("auto", model, steps)),
    }


def run(
    compiled: CompiledFormula,
    design: TrialDesign,
    labeller: Labeller,
    rng: np.random.Generator,
    pool: LabelPool,
    setup: TrialSetup,
) -> TrialResults:
    """Carry out the test. If the solves run out, the results hold what was done, and bound nothing."""
    teacher = labeller.teacher
    starts, errors = np.empty((0, len(teacher.start))), np.empty((0, len(teacher.plant.inputs)))
    failures = {name: np.empty(0, dtype=bool) for name in design.names}
    limit = np.inf if design.tolerance is None else design.tolerance

    def record(name: str, failed: NDArray[np.bool_]) -> None:
        failures[name] = np.append(failures[name], failed)

    try:
        for drawn, labels in feasible_starts(setup, labeller, design.trials, rng, pool):
            batch = drawn.arguments
            unsolved, seed = labels.outcomes != Outcome.SOLVED, int(rng.integers(2**63))
            error = compiled(batch) - labels.inputs
            starts, errors = np.vstack([starts, batch]), np.vstack([errors, error])
            record("error", unsolved | ~np.all(np.abs(error) <= limit, axis=1))
            record("closed_loop", unsolved | setup.failures(compiled, drawn, design.steps, seed, labeller.workers))
            if "whole_run" in failures:
                record("whole_run", _strays(compiled, design, labeller, batch, seed, pool))
            if design.curtail and any(failed.sum() > design.allowed for failed in failures.values()):
                break
    except OutOfSolvesError:
        pass
    measured = np.fmax.reduce(np.abs(errors), axis=0, initial=0.0)
    return TrialResults(design, starts, errors, failures, measured if design.tolerance is None else design.tolerance)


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
