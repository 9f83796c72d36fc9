"""The claim `guarded`: how often a run breaks a limit, when a hostile pilot drives the plant through the guard.

The guard, the pilots, the number of trials and the failures allowed are fixed before a test draws its first start. One
that fails may be followed by another with a more careful guard, and each has its own share of the doubt.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.certification._fresh_trials import FreshTrials, Tested
from gpcontrol.certification._guard_design import GuardDesign
from gpcontrol.certification._hostile import HostileRuns
from gpcontrol.controller import CompiledGuard, Formula, first_memory
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials import locate

NAME = "guarded"

SHARE = 1 / 2
"""This claim's share of the doubt that is left to the claims which need no solves."""

# Each test's share of the claim's doubt, and the failures that it allows.
_TESTS = ((1 / 2, 2), (1 / 4, 6), (1 / 4, 15))
_SHOWN_RUNS, _CASES = 128, 12


class Guarded(NamedTuple):
    """What was `tested`, with the certificate's `facts` about the guard, and the known `cases` of its self-test."""

    tested: Tested
    facts: dict[str, Any]
    cases: dict[str, Any]

    @property
    def fault(self) -> str:
        """Why it did not pass."""
        claim, formula = self.tested.claim, self.tested.formula
        if not claim.failures:
            return "The check accepts almost no start, so the guard could not be tested. Narrow start=."
        return (
            f"The guard could not be certified at risk {self.tested.risk:g}: of {claim.trials:,} runs under hostile "
            f"pilots, {claim.failures:,} broke a limit. They started "
            f"{locate(formula.signature, self.tested.failed.arguments)}. Wider margins did not help, so a pilot can "
            "take the plant to where the law or the observer does not cope. Narrow the plant's limits, or allow "
            "more risk."
        )


@dataclass(frozen=True)
class GuardTester:
    """No other test or training may have used the `entropy`."""

    entropy: Sequence[int]
    workers: Workers
    progress: Progress

    def trials(self, hostile: HostileRuns, number: int) -> FreshTrials:
        return FreshTrials(NAME, "guard", hostile, [*self.entropy, number], self.workers, self.progress)

    def certify(self, hostile: HostileRuns, formula: Formula, risk: float, doubt: float) -> Guarded:
        """Design a guard for `formula`, whose check has passed, and test it within `doubt`."""
        self.progress.stage("Designing the guard")
        design = GuardDesign(hostile, formula, rng := np.random.default_rng([*self.entropy, 0]))
        design.tune(risk)
        for number, (share, allowed) in enumerate(_TESTS, 1):
            if number > 1:
                design.tighten()
            # Where runs differ from the look-ahead by rounding alone, none should fail, and the shortest test will do.
            room = 0 if number == 1 and design.is_exact else allowed
            tested = self.trials(design.hostile, number).sequential_test(design.formula, risk, share * doubt, room)
            self.progress.say(f"Guard {number}, failures: {tested.claim.failures} of {tested.claim.trials:,}")
            if tested.passed or not tested.claim.failures:
                break
        return _described(tested, design.hostile, design.margins(), rng)


def _described(tested: Tested, hostile: HostileRuns, margins: Array, rng: np.random.Generator) -> Guarded:
    formula, compiled = tested.formula, CompiledGuard(tested.formula)
    assert formula.guard is not None
    flown = hostile.flown(compiled, formula.guard, rng, _SHOWN_RUNS)
    states, interface = formula.signature.states.names, formula.interface
    names = [f"{side} {name}" for side in ("least", "greatest") for name in states]
    names += [f"constraint {i}" for i in range(len(margins) - len(names))]
    facts = {
        "steps": hostile.steps,
        "wait": hostile.wait,
        "changes": hostile.changes,
        "passed_share": float(flown.entries["unchanged"].sum() / max(flown.entries["proposals"].sum(), 1)),
        "margins": dict(zip(names, margins.tolist(), strict=True)),
    }

    # The known cases are the next period of those runs, most of which end near the edge of what is safe.
    places = [hostile.setup.names.index(name) for name, _ in interface.leads]
    outputs = hostile.setup.model.plant.outputs
    readings = flown.runs.readings[:, -1, [outputs.index(name) for name in interface.states.names]]
    parameters = flown.starts.over(hostile.wait + hostile.steps + 1)[:, -1, places]
    memory = flown.runs.memory[:, : len(first_memory(formula))]
    cases = np.hstack([memory, readings, parameters, interface.inputs.sample(rng, _SHOWN_RUNS)])
    idle = np.concatenate(
        [first_memory(formula), interface.states.centre, interface.given.centre, interface.inputs.high]
    )
    cases = np.vstack([cases[np.isfinite(cases).all(axis=1)], idle])
    interventions = np.array(compiled.record(cases)["interventions"])
    turn = [np.sum(interventions[:row] == interventions[row]) for row in range(len(cases))]
    return Guarded(tested, facts, compiled.record(cases[np.argsort(turn, kind="stable")[:_CASES]]))
