"""A controller's certificate: its findings, which print as tables and are saved with it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpcontrol.controller import _wording
from gpcontrol.controller._findings import Claim, Findings
from gpcontrol.plant import Signature

# The fields that format 3 added. A file has them only if they say something, so an older one is saved as it was.
_LATER = {
    *("missions", "grace", "watched", "max_excess", "takeovers", "trusted_share"),
    *("between", "unreachable", "guard", "goal_parts"),
}


@dataclass(frozen=True)
class Certificate(Findings):
    """What was tested about a controller, and what follows from it.

    It prints as a verdict, a table of claims, a table of signals, notes on the test, and what is not promised.
    The attributes are also the fields of `certificate.json`, which leaves out some of those that are empty.

    Attributes:
        certified: Whether every claim's bound is within its risk, all at once with `confidence`, and the measured cost
            is within any `max_excess`.
        reason: Why the controller is not certified, or "".
        claims: One `Claim` for each bad event.
        risk: The largest probability that a bad event was allowed to have.
        check_risk: What the claim `accepted` is held to in place of `risk`, or None if the controller has no check.
        confidence: The chance of certifying a controller whose claims are false is at most 1 less this.
        cost: The mean closed-loop cost of `"controller"` and `"teacher"` over so many `"runs"` of so many `"steps"`,
            or None. `"excess"` is the controller's extra cost as a share of the teacher's, with a `"standard_error"`.
        max_excess: The most that this excess was allowed to be, or None.
        match: What the controller was held to: the teacher's `"inputs"`, or its own `"runs"`.
        tolerance: The error, by input, that the claim `error` is about.
        measured: Whether that error is the largest that was seen, and not one that the teacher stated.
        watched: For each watched figure, the bounds on a run's `"mean"` and `"worst"`. One that was not found is None.
        start: The range that the trials really drew, by signal.
        feasible_share: The measured share of the starts at which the teacher is feasible. The claims cover no more.
            It is None in a file of format 1.
        custom_start: Whether a start function or the missions drew the starts. Otherwise they are uniform.
        standing_start: Whether a plant with lags started with the past of one that has stood still.
        steps: The length of each run.
        goal: Where a run must end, in words, or "" if the task has no goal.
        goal_parts: The same without any goal margin: the `"region"` in words, and the `"distances"` from their rest
            that states are allowed. It is None if there is no goal, and in files of formats 1 and 2.
        rest: The state at which runs are to rest, and the parameters that it is for: the middle of their ranges. It
            is None if the teacher has no rest, and in a file of format 1.
        unreachable: Where the plant cannot rest as the teacher was asked to, in words, or "".
        missions: The parameters that were `"moving"`, those with a `"preview"`, and how far `"ahead"`, or None.
        grace: For how many steps in a row a mission might be outside the goal. The watched figures leave out as many
            first steps. It is None if there is neither.
        has_parameters: Whether the controller's plant has parameters.
        disturbance: The bound of the disturbance that the runs had, by state.
        model: The uncertain plant that the runs were made on: its sensors, noise and limits, its `"trust"` and the
            `"verdict"` of its backtest. It is None if they were made on the teacher's exact plant.
        unmet_conditions: The conditions of the robust design that fail, or None if the teacher has no such design.
        takeovers: The trials of `accepted`: the latest step of a takeover, `"wait"`, and the `"steps"` that followed.
            It is None in a file of format 2, whose check was given the true state at a start.
        accepted_share: The measured share of the teacher's feasible starts that the check accepts.
        trusted_share: The measured share of the steps of healthy runs with a status below 2 and a check that accepts.
        unchecked: Why the controller has no check, if one was tried.
        guard: The trials of `guarded`, or None: the `"steps"` that counted, the most steps to `"wait"` for the first,
            and whether missions and loads made `"changes"`. It also has the guard's least `"margins"` by limit, and
            the measured share of hostile proposals that were safe, `"passed_share"`.
        between: For an ODE, the largest `"overshoot"` of each state's limits that was seen between the samples of so
            many `"runs"`, and the `"step_error"` of the model in half-ranges.
        failed_at: Where the failed trials started, in words, by claim.
        failed_solves: The trials on which the teacher gave no verdict. They are among the failures.
        points: The size of the law: kernel points under `"inputs"`, and units of the network under `"runs"`.
        precision: That of the code which was tested, `"float32"` or `"float64"`.
        solves: All the solves that the teacher was asked for.
        training_solves: Those that were neither trials nor measurements. It is None in a file of format 1.
        attempt: Which attempt of the distillation this controller is, counted from 1.

    Examples:
        >>> certificate = controller.certificate
        >>> certificate.certified
        True
        >>> certificate.claim("closed_loop").risk_bound <= certificate.risk
        True
    """

    def to_json(self) -> dict[str, Any]:
        """The fields as plain dicts, lists and numbers, for `json.dump`."""
        fields = dataclasses.asdict(dataclasses.replace(self, signature=None))
        del fields["signature"]
        return {name: value for name, value in fields.items() if name not in _LATER or value not in (None, "", {})}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Certificate:
        """The certificate whose `to_json` gave this."""
        claims = tuple(Claim(**claim) for claim in content["claims"])
        start = {name: (low, high) for name, (low, high) in content["start"].items()}
        return cls(**{**content, "claims": claims, "start": start})

    def about(self, signature: Signature) -> Certificate:
        """A copy that knows the controller's signals, and so can show their limits."""
        return dataclasses.replace(self, signature=signature)

    @property
    def verdict(self) -> str:
        """The opening sentences as one line: whether it is certified, or else why not, and the cost."""
        return " ".join(" ".join(_wording.verdict(self)).split())

    @property
    def summary(self) -> str:
        """The verdict in a few words, with the cost, and the model's backtest if that did not pass."""
        return _wording.summary(self)

    def html(self) -> str:
        """Lay the certificate out for a web page, as a notebook shows it.

        Returns:
            What it prints, as a fragment of HTML.
        """
        return "\n".join(part.html() for part in _wording.parts(self))

    def __str__(self) -> str:
        return "\n\n".join(part.text() for part in _wording.parts(self))

    def _repr_html_(self) -> str:
        return self.html()
