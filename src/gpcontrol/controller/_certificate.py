"""What was tested about a controller, as data and as sentences."""

from __future__ import annotations

import dataclasses
import decimal
import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpcontrol.controller._tested_on import model_paragraphs

UNCERTIFIED = "NOT CERTIFIED"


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
class Certificate:
    """Prints as sentences. `certified` means that every claim's bound is at most `risk`, all at once with `confidence`.

    Attributes:
        match: What the controller was held to: the teacher's "inputs", or its own "runs".
        points: The size of the law: kernel points under "inputs", and ridge functions under "runs".
        solves, training_solves: All of the teacher's solves, and those that were neither trials nor measurements.
        tolerance: The error, by input, that the `error` claim is about. If the law had none, it was `measured`.
        start, custom_start: The box from which the trials were drawn, and whether the user's function drew them.
        standing_start: Whether their past values are those of a plant with lags that has stood still.
        steps, goal: Each run had this many steps to end `goal`, which is empty if the task has none.
        failed_solves: Trials on which the teacher gave no verdict. They are among the failures.
        failed_at: Where the failed trials started, by claim.
        unmet_conditions: The conditions of the robust design that fail, or None if the law has no such design.
        cost: The mean closed-loop cost of `controller` and `teacher` over `runs` runs of `steps`, or None. Its
            `excess` is the controller's extra cost as a share of the teacher's, which has a `standard_error`.
        model: The uncertain plant that the runs were made on (see `model_facts`), or None for the teacher's exact one.
        check_risk: What the claim `accepted` is held to in place of `risk`, or None if the controller has no check.
        accepted_share: The measured share of the teacher's feasible starts that the check accepts.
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

    def claim(self, name: str) -> Claim:
        return {claim.name: claim for claim in self.claims}[name]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Certificate:
        claims = tuple(Claim(**claim) for claim in content["claims"])
        start = {name: (low, high) for name, (low, high) in content["start"].items()}
        return cls(**{**content, "claims": claims, "start": start})

    @property
    def summary(self) -> str:
        """The verdict in a few words."""
        return "certified" if self.certified else UNCERTIFIED

    def paragraphs(self) -> list[str]:
        """The verdict, then what is claimed, then what is not."""
        if self.certified:
            verdict = f"Certified at risk {self.risk:.12g} with confidence {self.confidence:.12g}. {self._held_to}"
        else:
            verdict = f"{UNCERTIFIED}. {self.reason} {self._held_to}"
        box = ", ".join(f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in self.start.items())
        if self.feasible_share is not None:
            whole = "its draws" if self.custom_start else "such starts" if self.standing_start else "that box"
            box += f", which is about {100 * self.feasible_share:.3g}% of {whole}"
        if self.rest is not None:
            box += f". {self._resting(self.rest)}"
        if self.model and (names := [name for name in self.start if name in self.model["drawn"]]):
            box += f". The model drew {', '.join(names)}, within those limits"
        size = (
            f"is a network of {self.points:,} ridge functions"
            if self.match == "runs"
            else f"has {self.points:,} points"
        )
        trained = "" if self.training_solves is None else f", {self.training_solves:,} of them for training"
        drawn = "by the teacher's start function" if self.custom_start else "uniformly"
        if self.standing_start:
            drawn += ", with the past of a plant that has stood still,"
        claims = sorted(self.claims, key=lambda claim: self.match == "runs" and claim.name == "error")
        lines = [
            verdict,
            f"The controller {size} and took {self.solves:,} solves{trained}. The claims are about its "
            f"compiled {self.precision} code, at a start drawn {drawn} from where the teacher is feasible "
            f"within {box}.",
            *(model_paragraphs(self.model) if self.model else ()),
            *(self._sentence(claim) for claim in claims),
        ]
        if self.unchecked:
            lines.append(f"The controller has no check. {self.unchecked}")
        if self.failed_solves:
            lines.append(
                f"The teacher failed on {self.failed_solves:,} trial(s), which count as failures of each claim"
                + (" but accepted, which needs no solves." if self.check_risk else ".")
            )
        if self.cost is not None:
            ours, theirs = self.cost["controller"], self.cost["teacher"]
            change = f" ({ours / theirs - 1:+.2%})" if theirs > 0 else ""
            if "standard_error" in self.cost:
                change = f" ({self.cost['excess']:+.2%}, with a standard error of {self.cost['standard_error']:.2%})"
            lines.append(
                f"Mean closed-loop cost over {self.cost['runs']} runs of {self.cost['steps']} steps that broke no "
                f"constraint: {ours:.6g} against the teacher's {theirs:.6g}{change}. "
                "This is a measurement, not a bound"
                + (", and is of the law alone on the teacher's exact model." if self.model else ".")
            )
        return [*lines, self._limits()]

    @property
    def _held_to(self) -> str:
        if self.match == "runs":
            return 'It was held to its own closed-loop runs (match="runs"), and not to the teacher\'s inputs.'
        return 'It was held to the teacher\'s inputs (match="inputs").'

    @property
    def _accepts(self) -> str:
        share = math.floor(1e4 * (self.accepted_share or 0)) / 100
        asked = ", when it was given their true state and parameters and not an estimate" if self.model else ""
        return f"The check accepted {share:g}% of the feasible starts that were tried{asked}."

    def _resting(self, rest: dict[str, float]) -> str:
        """Rounded to a millionth of the start box, so that a solver's rounding does not read as an offset."""
        digits = {name: 6 - math.ceil(math.log10(high - low)) for name, (low, high) in self.start.items()}
        point = ", ".join(f"{name} = {round(value, digits[name]) + 0:.6g}" for name, value in rest.items())
        return f"The resting point is {point}" + (", and may move with the parameters" if self.has_parameters else "")

    def _sentence(self, claim: Claim) -> str:
        sizes = ", ".join(f"{_up(size, 4)} in {name}" for name, size in self.tolerance.items())
        sizes += " (the largest seen when it was distilled)" if self.measured and sizes else ""
        arrival = f", or does not end {self.goal}," if self.goal else ""
        event = {
            "error": f"The controller differs from the teacher by more than {sizes or 'its error bound'}",
            "closed_loop": f"A run of {self.steps:,} steps breaks a constraint{arrival}",
            "whole_run": f"At some step of such a run the teacher is not solved, or the error exceeds {sizes},",
            "accepted": f"{self._accepts} From a start drawn among those that it accepts, whether or not the teacher "
            f"is feasible there, a run of {self.steps:,} steps breaks a constraint{arrival}",
        }[claim.name]
        seen = f"{claim.failures:,} of {claim.trials:,} fresh trials failed"
        seen += f", {self.failed_at[claim.name]}" if claim.name in self.failed_at else ""
        if claim.risk_bound >= 1:
            seen = seen if claim.trials else "untested"
            return f"{claim.name}: {event} with a probability that is not bounded ({seen})."
        return f"{claim.name}: {event} with probability at most {_up(claim.risk_bound, 3)} ({seen})."

    def _limits(self) -> str:
        limits = [
            "anything about one given start, or about starts drawn in another way",
            "anything where the teacher is infeasible, "
            + ("unless the check accepts the start" if self.check_risk else "which the C code cannot detect"),
            "anything about a real plant that the model does not describe, or about sensors that fail"
            if self.model
            else "anything about a plant that differs from the model, or about noisy measurements",
        ]
        if self.has_parameters:
            limits.append("anything about parameters that change during a run")
        if any(self.disturbance.values()):
            limits.append("the worst disturbance: each run had one drawn at random from the corners of its bound")
        whole_run = any(claim.name == "whole_run" and claim.risk_bound <= self.risk for claim in self.claims)
        gained = ""
        if self.unmet_conditions:
            limits.append(
                f"recursive feasibility or stability, as the design fails: {'; '.join(self.unmet_conditions)}"
            )
        elif whole_run and self.unmet_conditions is not None:
            gained = (
                "On the runs that whole_run covers, the design's recursive feasibility and input-to-state stability "
                f"carry over for those {self.steps:,} steps, as far as its listed conditions were checked. "
            )
        elif whole_run:
            limits.append("recursive feasibility or stability, as the teacher has no robust design")
        else:
            limits.append("an error within tolerance all along a run, which recursive feasibility and stability need")
        return f"{gained}Not promised: {'; '.join(limits)}."

    def __str__(self) -> str:
        return "\n\n".join(self.paragraphs())

    def _repr_html_(self) -> str:
        verdict, *rest = map(html.escape, self.paragraphs())
        return f"<p><strong>{verdict}</strong></p>" + "".join(f"<p>{line}</p>" for line in rest)


def _up(value: float, digits: int) -> str:
    """A bound to a few digits, rounded so that it never reads as tighter than it is."""
    return f"{float(decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(repr(value))):.{digits}g}"
