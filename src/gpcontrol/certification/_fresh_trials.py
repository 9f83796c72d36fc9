"""Testing a claim that needs no solves, since the controller's own check says which runs count as trials.

The number of trials and the failures allowed are fixed before a start is drawn. A test stops early only to fail.
"""

from __future__ import annotations

import functools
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
_TASK_STEPS, _SMALLEST_TASK = 2**21, 256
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
    """Trials, in any process. A task is its number, which decides its draws, and how many must be accepted."""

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

    def test(self, formula: Formula, risk: float, doubt: float, allowed: int, *, curtail: bool) -> Tested:
        """One test, with trials enough for `allowed` failures. With `curtail` it stops once it cannot pass."""
        trials = stats.trials_needed(risk, 1 - doubt, allowed)
        self.progress.stage(f"Testing the {self.subject}: {trials:,} fresh trials", trials)
        done, failed = self.run(formula, trials, allowed if curtail else trials)
        failures = len(failed.failed)
        bound = stats.risk_bound(failures, trials, 1 - doubt) if done == trials else 1.0
        return Tested(formula, Claim(self.name, done, failures, bound, 1 - doubt), risk, failed)

    def run(self, formula: Formula, trials: int, allowed: int) -> tuple[int, Tried]:
        """How many trials were made before more than `allowed` had failed, and those that did."""
        size = max(min(_TASK_STEPS // self.source.steps, trials // 8), _SMALLEST_TASK)
        tasks = list(enumerate(min(size, trials - first) for first in range(0, trials, size)))
        results: dict[int, Tried | None] = {}
        failed, done, following = joined([], formula), 0, 0
        for index, result in self.workers.map(_Trials(self.source, formula, self.entropy), tasks):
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
