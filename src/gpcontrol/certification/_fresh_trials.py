"""Testing a claim that needs no solves, since the controller's own check says which runs count as trials.

For each count of failures that a test allows, the trials that it must be seen in are fixed before a start is drawn.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpcontrol import stats
from gpcontrol.certification._takeovers import Tried
from gpcontrol.controller import Claim, CompiledFormula, Formula
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials import TrialSetup

# A task is about this many steps of runs: long enough to hide its overhead, short enough for an even load.
_TASK_STEPS, _SMALLEST_TASK, _FEWEST_TASKS = 2**20, 256, 8
# A check that accepts a smaller share of the starts is of no use, and its test would hardly end.
_FEWEST_ACCEPTED = 0.002


class Source(Protocol):
    """One distribution of runs, of about `steps` steps."""

    @property
    def setup(self) -> TrialSetup: ...

    @property
    def steps(self) -> int: ...

    def tried(self, controller: CompiledFormula, rng: np.random.Generator, count: int, most: int) -> Tried:
        """The first of `count` independent runs that count, and no more than `most`."""


class Tested(NamedTuple):
    """A `claim` about `formula`, the `risk` to meet, and the trials that `failed`."""

    formula: Formula
    claim: Claim
    risk: float
    failed: Tried

    @property
    def passed(self) -> bool:
        return self.claim.risk_bound <= self.risk


def joined(parts: Sequence[Tried], formula: Formula) -> Tried:
    nothing = Tried(np.empty((0, len(formula.box))), np.empty(0, bool), np.empty(0, bool))
    return Tried(*map(np.concatenate, zip(nothing, *parts, strict=True)))


@dataclass(frozen=True)
class _Trials:
    """Trials, in any process. A task is the number of its first, which decides its draws, and their count."""

    source: Source
    formula: Formula
    entropy: Sequence[int]

    @functools.cached_property
    def _controller(self) -> CompiledFormula:
        return CompiledFormula(self.formula)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_controller"}

    def __call__(self, task: tuple[int, int]) -> Tried | None:
        """Those that failed, or None if too few are accepted."""
        (number, count), failed = task, []
        rng = np.random.default_rng([*self.entropy, number])
        drawn = found = 0
        while found < count:
            if drawn > max(count, _SMALLEST_TASK) / _FEWEST_ACCEPTED:
                return None
            size = int(min((count - found) * (drawn + 1) / (found + 1) + 16, 4 * count, self.source.setup.batch))
            tried = self.source.tried(self._controller, rng, size, count - found)
            drawn, found = drawn + size, found + len(tried.failed)
            failed.append(Tried(tried.arguments[tried.failed], tried.broken[tried.failed], tried.failed[tried.failed]))
        return joined(failed, self.formula)


@dataclass(frozen=True)
class FreshTrials:
    """Those of the claim `name`, about the `subject`. No other test or training may have used the `entropy`."""

    name: str
    subject: str
    source: Source
    entropy: Sequence[int]
    workers: Workers
    progress: Progress

    def test(self, formula: Formula, risk: float, doubt: float, allowed: int) -> Tested:
        """One test, with trials enough for `allowed` failures. All are made, so it bounds the risk even if it fails."""
        trials = stats.trials_needed(risk, 1 - doubt, allowed)
        self.progress.stage(f"Testing the {self.subject}: {trials:,} fresh trials", trials)
        done, failed = self.run(formula, trials, trials)
        failures = len(failed.failed)
        bound = stats.risk_bound(failures, trials, 1 - doubt) if done == trials else 1.0
        return Tested(formula, Claim(self.name, done, failures, bound, 1 - doubt), risk, failed)

    def sequential_test(self, formula: Formula, risk: float, doubt: float, allowed: int) -> Tested:
        """A test that goes on only until the failures so far are few enough, or more than are `allowed`.

        Passing with `k` failures may be wrong with 1 / ((k + 1) (k + 2)) of the doubt, and the last count has the rest.
        """
        done, failed = 0, joined([], formula)
        while (failures := len(failed.failed)) <= allowed:
            confidence = 1 - doubt / (failures + 1) / (failures + 2 if failures < allowed else 1)
            trials = stats.trials_needed(risk, confidence, failures)
            if done >= trials:
                claim = Claim(self.name, done, failures, stats.risk_bound(failures, trials, confidence), confidence)
                return Tested(formula, claim, risk, failed)
            self.progress.stage(f"Testing the {self.subject}: {trials:,} fresh trials", trials)
            self.progress.advance(done)
            more, found = self.run(formula, trials - done, allowed - failures, after=done)
            done, failed = done + more, joined([failed, found], formula)
            if done < trials:
                break
        return Tested(formula, Claim(self.name, done, len(failed.failed), 1.0, 1 - doubt), risk, failed)

    def run(self, formula: Formula, trials: int, allowed: int, *, after: int = 0) -> tuple[int, Tried]:
        """How many trials were made before more than `allowed` had failed, and those that did.

        They are others than the first so many that they come `after`.
        """
        size = max(min(_TASK_STEPS // self.source.steps, math.ceil(trials / _FEWEST_TASKS)), _SMALLEST_TASK)
        tasks = [(after + first, min(size, trials - first)) for first in range(0, trials, size)]
        results: dict[int, Tried | None] = {}
        failed, done, following = joined([], formula), 0, 0
        for index, result in self.workers.map(_Trials(self.source, formula, self.entropy), tasks, safe=True):
            results[index] = result
            self.progress.advance(tasks[index][1])
            # Tasks count in their own order, so that where a test stops does not depend on the workers.
            while following in results:
                if (part := results.pop(following)) is not None:
                    failed, done = joined([failed, part], formula), done + tasks[following][1]
                if part is None or len(failed.failed) > allowed:
                    return done, failed
                following += 1
        return done, failed
