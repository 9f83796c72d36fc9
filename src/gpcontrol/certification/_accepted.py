"""The claim `accepted`: how often a run fails, among the starts that the controller's check accepts.

It needs no solves, since the check says which starts count. The check, the number of trials and the failures allowed
are fixed before a test draws its first start, and a test stops early only to fail. One that fails may be followed by
another with a more careful check, and each has its own share of the doubt.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpcontrol import arrays, stats
from gpcontrol.arrays import Array
from gpcontrol.certification._look_ahead import CheckDesign
from gpcontrol.controller import Claim, CompiledFormula, Formula
from gpcontrol.errors import Error
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.trials import TrialSetup

NAME = "accepted"

SHARE = 1 / 8
"""This claim's share of an attempt's doubt. Its trials are far cheaper than solves, so the others get the rest."""

LEAST_RISK = 1e-9

# Each test's share of the claim's doubt, and the failures that it allows. More failures take more trials, and pass a
# check whose risk is nearer to the one asked for.
_TESTS = ((1 / 2, 3), (1 / 4, 15), (1 / 8, 60))
_LAST_RESORT = (1 / 8, 250)
# A task is about this many steps of runs: long enough to hide its overhead, short enough for an even load.
_TASK_STEPS, _SMALLEST_TASK = 2**21, 256
# A check that accepts a smaller share of the starts is of no use, and its test would hardly end.
_FEWEST_ACCEPTED = 0.002


def stated_check_risk(value: float | None) -> float | None:
    """The user's `check_risk`, if they gave one."""
    if value is not None and arrays.probability("check_risk", value) < LEAST_RISK:
        raise Error(f"check_risk={value:g} would take over ten billion runs. The least is {LEAST_RISK:g}.")
    return None if value is None else float(value)


class Tested(NamedTuple):
    """A `claim` about the check of `formula`, the `risk` to meet, and the starts (n, n_args) that `failed`."""

    formula: Formula
    claim: Claim
    risk: float
    failed: Array

    @property
    def passed(self) -> bool:
        return self.claim.risk_bound <= self.risk

    def fault(self, teacher: AbstractTeacher) -> str:
        """Why it did not pass."""
        if not len(self.failed):
            return "A look-ahead on the model accepts almost no start, so it could not be tested."
        return (
            f"The check could not be certified at risk {self.risk:g}: of {self.claim.trials:,} runs from starts that "
            f"it accepts, {self.claim.failures:,} failed, {teacher.start.locate(self.failed)}."
        )


def facts(controller: CompiledFormula, tested: Tested, feasible: Array) -> dict[str, Any]:
    """The fields of a certificate about the check, from starts (n, n_args) where the teacher is `feasible`."""
    return {"check_risk": tested.risk, "accepted_share": float(np.mean(controller.check(feasible) == 0))}


@dataclass(frozen=True)
class _Trials:
    """Runs from accepted starts, in any process. A task is its number, which decides its draws, and its size."""

    setup: TrialSetup
    formula: Formula
    steps: int
    entropy: Sequence[int]

    @functools.cached_property
    def _controller(self) -> CompiledFormula:
        return CompiledFormula(self.formula)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_controller"}

    def __call__(self, task: tuple[int, int]) -> Array | None:
        """The starts (n, n_args) whose runs failed, or None if too few are accepted."""
        (number, count), failed = task, []
        rng = np.random.default_rng([*self.entropy, number])
        drawn = found = 0
        while found < count:
            if drawn > max(count, _SMALLEST_TASK) / _FEWEST_ACCEPTED:
                return None
            starts = self.setup.draw(rng, int(min(1.05 * (count - found) * (drawn + 1) / (found + 1) + 16, 4 * count)))
            taken = starts[np.flatnonzero(self._controller.check(starts.arguments) == 0)[: count - found]]
            drawn, found = drawn + len(starts), found + len(taken)
            if len(taken):
                seed = int(rng.integers(2**63))
                failed.append(
                    taken.arguments[self.setup.failures(self._controller, taken, self.steps, seed, Workers(workers=1))]
                )
        return np.vstack(failed)


@dataclass(frozen=True)
class Tester:
    """Tests checks on `bench`, with runs of `steps`. No other test or training may have used the `entropy`."""

    setup: TrialSetup
    steps: int
    entropy: Sequence[int]
    workers: Workers
    progress: Progress

    def test(self, formula: Formula, risk: float, doubt: float, allowed: int, *, curtail: bool) -> Tested:
        """One test, with trials enough for `allowed` failures. With `curtail` it stops once it cannot pass."""
        trials = stats.trials_needed(risk, 1 - doubt, allowed)
        size = max(min(_TASK_STEPS // self.steps, trials // 8), _SMALLEST_TASK)
        tasks = list(enumerate(min(size, trials - first) for first in range(0, trials, size)))
        self.progress.stage(f"Testing the check: {trials:,} fresh trials", trials)
        results: dict[int, Array | None] = {}
        failed, done, following = np.empty((0, len(formula.box))), 0, 0
        for index, result in self.workers.map(_Trials(self.setup, formula, self.steps, self.entropy), tasks):
            results[index] = result
            self.progress.advance(tasks[index][1])
            # Tasks count in their own order, so that where a test stops does not depend on the workers.
            while following in results:
                part = results.pop(following)
                if part is not None:
                    failed, done = np.vstack([failed, part]), done + tasks[following][1]
                if part is None or (curtail and len(failed) > allowed):
                    return Tested(formula, Claim(NAME, done, len(failed), 1.0, 1 - doubt), risk, failed)
                following += 1
        bound = stats.risk_bound(len(failed), trials, 1 - doubt)
        return Tested(formula, Claim(NAME, trials, len(failed), bound, 1 - doubt), risk, failed)

    def certify(self, controller: CompiledFormula, risk: float, doubt: float, *, otherwise: float | None) -> Tested:
        """Design a check for `controller` and test it, within `doubt`. If `risk` is out of reach, try `otherwise`."""
        rng = np.random.default_rng([*self.entropy, 0])
        design = CheckDesign(self.setup, controller, self.steps, rng)
        design.tune(risk, rng, self.workers)
        tests = [(risk, *test) for test in _TESTS] + ([] if otherwise is None else [(otherwise, *_LAST_RESORT)])
        if design.is_exact:  # No run should fail at all, and the shortest test will do.
            tests[0] = (*tests[0][:2], 0)
        for number, (wanted, share, allowed) in enumerate(tests, 1):
            formula = replace(controller.formula, check=design.compiled.check)
            tester = replace(self, entropy=[*self.entropy, number, 1])
            tested = tester.test(formula, wanted, share * doubt, allowed, curtail=True)
            self.progress.say(f"Check {number}, failures: {tested.claim.failures} of {tested.claim.trials:,}")
            if tested.passed or not len(tested.failed):
                break
            if number < len(_TESTS):
                design.tighten(tested.failed)
        return tested

    def untested(self, controller: CompiledFormula, risk: float, confidence: float) -> Tested:
        """A check for a controller that is not certified."""
        design = CheckDesign(self.setup, controller, self.steps, np.random.default_rng([*self.entropy, 0]))
        formula = replace(controller.formula, check=design.compiled.check)
        return Tested(formula, Claim(NAME, 0, 0, 1.0, confidence), risk, np.empty((0, len(formula.box))))
