"""Testing a frozen controller's claims. Every guarantee that the package prints for a controller is made here.

The controller, the number of trials and the steps of a run are fixed before the first start is drawn. Starts are
independent and uniform; infeasible ones are passed over, and one whose solve failed is a failure of every claim. A test
may stop early only to fail.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.distillation import _runs
from gpcontrol.distillation._certificate import Claim
from gpcontrol.distillation._labeller import Labeller, OutOfSolvesError
from gpcontrol.distillation._machine import Machine
from gpcontrol.distillation._pool import Pool
from gpcontrol.mpc import Labels, Outcome
from gpcontrol.plant import Signals

MAX_SOLVES = 20_000_000
_FIRST_BATCH, _LARGEST_BATCH = 500, 20_000


@dataclass(frozen=True)
class Design:
    """A test, as fixed before it starts. Each claim gets `confidence`, and passes with up to `allowed` failures.

    Without a `tolerance`, the largest error in each input becomes the bound. With `curtail` the test stops once it
    cannot pass.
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
    ) -> Design:
        """The claims share `doubt`, the chance that any of them is passed wrongly."""
        confidence = 1 - doubt / len(names)
        trials = stats.trials_needed(risk, confidence, allowed)
        return cls(names, trials, allowed, confidence, steps, tolerance, curtail=tolerance is not None)


@dataclass(frozen=True)
class Results:
    """The `starts` (n, n_args) that were tried, their signed `errors` (n, n_inputs), and each claim's `failures` (n,).

    `tolerance` is the design's, or the one measured. The errors of a failed solve are NaN.
    """

    design: Design
    starts: Array
    errors: Array
    failures: dict[str, NDArray[np.bool_]]
    tolerance: Array

    @property
    def failed_solves(self) -> int:
        return int(np.isnan(self.errors).any(axis=1).sum())

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(self._claim(name) for name in self.design.names)

    def places(self, box: Signals) -> dict[str, str]:
        """Where the failed trials started, for each claim that has any."""
        starts = {name: self.starts[: len(failed)][failed] for name, failed in self.failures.items()}
        return {name: box.locate(points) for name, points in starts.items() if len(points)}

    def _claim(self, name: str) -> Claim:
        design, trials, failures = self.design, len(self.failures[name]), int(self.failures[name].sum())
        if trials < design.trials:
            return Claim(name, trials, failures, 1.0, design.confidence)
        # A bound that the samples set rests on one of them for each input (the scenario approach of Campi and Garatti).
        support = len(self.tolerance) - 1 if design.tolerance is None and name == "error" else 0
        bound = stats.risk_bound(failures + support, trials, design.confidence)
        return Claim(name, trials, failures, bound, design.confidence)


def draw(labeller: Labeller, count: int, rng: np.random.Generator, pool: Pool) -> Iterator[tuple[Array, Labels]]:
    """Batches of uniform starts that are not infeasible, `count` in all. Each label also goes to `pool`."""
    drawn = found = 0
    while found < count:
        share = (found + 1) / (drawn + 1)
        size = int(min((count - found) / share + 1, max(_FIRST_BATCH, drawn // 2), _LARGEST_BATCH))
        starts = labeller.law.start.sample(rng, max(1, min(size, labeller.budget - labeller.solves)))
        labels = labeller(starts)
        pool.add(starts, labels)
        rows = np.flatnonzero(labels.outcomes != Outcome.INFEASIBLE)[: count - found]
        drawn, found = drawn + len(starts), found + len(rows)
        labeller.progress.advance(len(rows) - len(starts))
        if len(rows):
            yield starts[rows], Labels(labels.outcomes[rows], labels.inputs[rows], labels.reason)


def run(machine: Machine, design: Design, labeller: Labeller, rng: np.random.Generator, pool: Pool) -> Results:
    """Carry out the test. If the solves run out, the results hold what was done, and bound nothing."""
    law = labeller.law
    starts, errors = np.empty((0, len(law.start))), np.empty((0, len(law.plant.inputs)))
    failures = {name: np.empty(0, dtype=bool) for name in design.names}
    limit = np.inf if design.tolerance is None else design.tolerance

    def record(name: str, failed: NDArray[np.bool_]) -> None:
        failures[name] = np.append(failures[name], failed)

    try:
        for batch, labels in draw(labeller, design.trials, rng, pool):
            unsolved, seed = labels.outcomes != Outcome.SOLVED, int(rng.integers(2**63))
            error = machine(batch) - labels.inputs
            starts, errors = np.vstack([starts, batch]), np.vstack([errors, error])
            record("error", unsolved | ~np.all(np.abs(error) <= limit, axis=1))
            record("closed_loop", unsolved | _runs.failures(law, machine, batch, design.steps, seed))
            if "whole_run" in failures:
                record("whole_run", _strays(machine, design, labeller, batch, seed, pool))
            if design.curtail and any(failed.sum() > design.allowed for failed in failures.values()):
                break
    except OutOfSolvesError:
        pass
    measured = np.fmax.reduce(np.abs(errors), axis=0, initial=0.0)
    return Results(design, starts, errors, failures, measured if design.tolerance is None else design.tolerance)


def _strays(
    machine: Machine, design: Design, labeller: Labeller, starts: Array, seed: int, pool: Pool
) -> NDArray[np.bool_]:
    """Which runs reach a state where the teacher is not solved, or the error is above the tolerance."""
    strayed = np.zeros(len(starts), dtype=bool)
    for _, (arguments, inputs, broken) in zip(
        range(design.steps + 1), _runs.closed_loop(labeller.law, machine, starts, seed), strict=False
    ):
        strayed |= broken
        rows = np.flatnonzero(~strayed)
        labels = labeller(arguments[rows])
        labeller.progress.advance(-len(rows))
        missed = ~np.all(np.abs(inputs[rows] - labels.inputs) <= design.tolerance, axis=1)
        pool.add(arguments[rows][missed], Labels(labels.outcomes[missed], labels.inputs[missed], labels.reason))
        strayed[rows] = missed
    return strayed
