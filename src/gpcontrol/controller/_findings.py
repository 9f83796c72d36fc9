"""What was tested about a controller, as data. `_wording` makes sentences of it, and a `Certificate` is both."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Claim:
    """The bad event called `name` has a probability of at most `risk_bound`, with this `confidence`.

    A test that did not run to its fixed number of trials bounds nothing, and has `risk_bound` 1.
    """

    name: str
    trials: int
    failures: int
    risk_bound: float
    confidence: float


@dataclass(frozen=True)
class Findings:
    """`certified` means that every claim's bound is at most `risk`, all at once with `confidence`.

    Attributes:
        match: What the controller was held to: the teacher's "inputs", or its own "runs".
        points: The size of the law: kernel points under "inputs", and ridge functions under "runs".
        solves, training_solves: All of the teacher's solves, and those that were neither trials nor measurements.
        tolerance: The error, by input, that the `error` claim is about. If the law had none, it was `measured`.
        start, custom_start: The ranges that the trials really drew, and whether a function of the user's drew them.
        standing_start: Whether their past values are those of a plant with lags that has stood still.
        steps, goal: Each run had this many steps to end `goal`, which is empty if the task has none.
        missions: The parameters that were `moving`, those with a `preview` and how far `ahead`, or None if none is.
        grace: For how many steps in a row a mission might be outside the goal, and the first steps of a run that the
            watched figures leave out. It is None if there is neither.
        watched: For each watched figure, bounds on a run's "mean" and "worst". One that was not found is None.
        between: For an ODE, the largest `overshoot` of each state's limits that was seen between the samples of `runs`
            runs, and the `step_error` of the model in half-ranges.
        unreachable: Where the plant cannot rest as the teacher was asked to, in words.
        failed_solves: Trials on which the teacher gave no verdict. They are among the failures.
        failed_at: Where the failed trials started, by claim.
        unmet_conditions: The conditions of the robust design that fail, or None if the law has no such design.
        cost: The mean closed-loop cost of `controller` and `teacher` over `runs` runs of `steps`, or None. Its
            `excess` is the controller's extra cost as a share of the teacher's, which has a `standard_error`.
        max_excess: The most that this `excess` was allowed to be, if the user said.
        model: The uncertain plant that the runs were made on (see `model_facts`), or None for the teacher's exact one.
        check_risk: What the claim `accepted` is held to in place of `risk`, or None if the controller has no check.
        accepted_share: The measured share of the teacher's feasible starts that the check accepts.
        takeovers: The trials of `accepted`: the latest step of a takeover, `wait`, and the `steps` that followed it. It
            is None before format 3, where the check was given the true state at a start.
        trusted_share: The measured share of the steps of healthy runs at which the manual's rule trusts the loop.
        guard: The trials of `guarded`, or None if there is no guard: the `steps` that counted, the most steps to `wait`
            for the first, and whether missions and loads made `changes`. It also has the guard's least `margins` by
            limit, and the measured share of hostile proposals that were safe, `passed_share`.
        unchecked: Why the controller has no check, if one was tried.
        reason: Why the controller is not certified.
        feasible_share: The measured share of `start` where the teacher is feasible. The claims cover no more.
        rest: The state at which runs are to rest, then the parameters that it is for: the middle of their
            box. This and `feasible_share` are None if the controller's file does not record them.
    """

    certified: bool
    points: int
    solves: int
    precision: str
    claims: tuple[Claim, ...]
    risk: float
    confidence: float
    attempt: int
    tolerance: dict[str, float]
    measured: bool
    start: dict[str, tuple[float, float]]
    steps: int
    goal: str
    disturbance: dict[str, float]
    has_parameters: bool
    failed_solves: int
    failed_at: dict[str, str]
    unmet_conditions: list[str] | None
    cost: dict[str, float] | None = None
    reason: str = ""
    feasible_share: float | None = None
    rest: dict[str, float] | None = None
    match: str = "inputs"
    training_solves: int | None = None
    custom_start: bool = False
    standing_start: bool = False
    model: dict[str, Any] | None = None
    check_risk: float | None = None
    accepted_share: float | None = None
    unchecked: str = ""
    missions: dict[str, Any] | None = None
    grace: int | None = None
    watched: dict[str, dict[str, float | None]] = field(default_factory=dict)
    max_excess: float | None = None
    takeovers: dict[str, int] | None = None
    trusted_share: float | None = None
    between: dict[str, Any] | None = None
    unreachable: str = ""
    guard: dict[str, Any] | None = None

    def claim(self, name: str) -> Claim:
        return {claim.name: claim for claim in self.claims}[name]
