"""The claim `accepted`: how often a run fails, among the takeovers that the manual's rule trusts.

It needs no solves, since the rule says which trials count. The check, and the trials that each count of failures
takes, are fixed before a test draws its first start. A test that fails may be followed by another with a more careful
check, and each has its own share of the doubt.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.certification._check_design import CheckDesign
from gpcontrol.certification._fresh_trials import FreshTrials, Tested, joined
from gpcontrol.certification._takeovers import Takeovers
from gpcontrol.controller import Claim, CompiledFormula, Formula
from gpcontrol.errors import Error
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials import locate

NAME = "accepted"

SHARE = 1 / 8
"""This claim's share of an attempt's doubt. Its trials are far cheaper than solves, so the others get the rest."""

LEAST_RISK = 1e-9

# Each test's share of the claim's doubt, and the failures that it allows. More failures take more trials, and pass a
# check whose risk is nearer to the one asked for.
_TESTS = ((1 / 2, 6), (1 / 4, 15), (1 / 8, 60))
_LAST_RESORT = (1 / 8, 250)
# The margins are tuned until this share of the risk breaks a limit, on runs enough for one such, within these bounds.
_AIM, _FEWEST_TUNING, _MOST_TUNING = 0.5, 1000, 1_000_000


def stated_check_risk(value: float | None) -> float | None:
    """The user's `check_risk`, if they gave one."""
    if value is not None and arrays.probability("check_risk", value) < LEAST_RISK:
        raise Error(f"check_risk={value:g} would take over ten billion runs. The least is {LEAST_RISK:g}.")
    return None if value is None else float(value)


def fault(tested: Tested) -> str:
    """Why a check did not pass."""
    claim = tested.claim
    if not claim.failures:
        return "A look-ahead on the model accepts almost no start, so it could not be tested."
    return (
        f"The check could not be certified at risk {tested.risk:g}: of {claim.trials:,} runs from where it "
        f"accepts, {claim.failures:,} failed, {locate(tested.formula.signature, tested.failed.arguments)}."
    )


@dataclass(frozen=True)
class Tester:
    """Tests checks on `takeovers`. No other test or training may have used the `entropy`."""

    takeovers: Takeovers
    entropy: Sequence[int]
    workers: Workers
    progress: Progress

    @property
    def trials(self) -> FreshTrials:
        return FreshTrials(NAME, "check", self.takeovers, self.entropy, self.workers, self.progress)

    def certify(self, controller: CompiledFormula, risk: float, doubt: float, *, otherwise: float | None) -> Tested:
        """Design a check for `controller` and test it, within `doubt`. If `risk` is out of reach, try `otherwise`."""
        design = self._design(controller)
        tests = [(risk, *test) for test in _TESTS] + ([] if otherwise is None else [(otherwise, *_LAST_RESORT)])
        if design.is_exact:  # No run should fail at all, and the shortest test will do.
            tests[0] = (*tests[0][:2], 0)
        for number, (wanted, share, allowed) in enumerate(tests, 1):
            if number in (1, len(_TESTS) + 1):
                replace(self, entropy=[*self.entropy, number, 2])._tune(design, wanted)
            tester = replace(self, entropy=[*self.entropy, number, 1])
            tested = tester.trials.sequential_test(design.formula, wanted, share * doubt, allowed)
            self.progress.say(f"Check {number}, failures: {tested.claim.failures} of {tested.claim.trials:,}")
            if tested.passed or not tested.claim.failures:
                break
            if number < len(_TESTS):
                design.tighten(margins=bool(tested.failed.broken.any()))
        return tested

    def _design(self, controller: CompiledFormula) -> CheckDesign:
        self.progress.stage("Designing the check")
        return CheckDesign(self.takeovers, controller, np.random.default_rng([*self.entropy, 0]))

    def _tune(self, design: CheckDesign, risk: float) -> None:
        trials = int(np.clip(1 / (_AIM * risk), _FEWEST_TUNING, _MOST_TUNING))
        allowed = int(_AIM * risk * trials + 1e-9)

        def broken_share(formula: Formula) -> float:
            done, failed = self.trials.run(formula, trials, allowed)
            return float(failed.broken.sum() / done) if done else 1.0

        design.tune(broken_share, allowed / trials)

    def untested(self, controller: CompiledFormula, risk: float, confidence: float) -> Tested:
        """A check for a controller that is not certified."""
        formula = self._design(controller).formula
        return Tested(formula, Claim(NAME, 0, 0, 1.0, confidence), risk, joined([], formula))

    def facts(self, controller: CompiledFormula, tested: Tested, feasible: Array, steps: int) -> dict[str, Any]:
        """The fields of a certificate about the check, from `feasible` starts (n, n_args) and runs of `steps`."""
        takeovers = self.takeovers
        return {
            "check_risk": tested.risk,
            "accepted_share": float(np.mean(controller.check(feasible) == 0)),
            "takeovers": {"steps": takeovers.steps, "wait": takeovers.wait} if takeovers.anywhere else None,
            "trusted_share": takeovers.trusted_share(controller, steps) if takeovers.anywhere else None,
        }
