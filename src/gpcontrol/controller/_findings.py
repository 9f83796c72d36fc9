"""What was tested about a controller, as data. `_wording` lays it out for a reader, and a `Certificate` is both."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gpcontrol.errors import Error
from gpcontrol.plant import Signature


@dataclass(frozen=True)
class Claim:
    """A bound on the probability of one bad event, with the test behind it.

    Attributes:
        name: The bad event: `"error"`, `"closed_loop"`, `"whole_run"`, `"accepted"`, `"guarded"`, or the
            `"mean of NAME"` or `"worst of NAME"` of a watched figure.
        trials: How many fresh trials were run.
        failures: In how many of them the bad event happened.
        risk_bound: With the certificate's confidence, the probability of the bad event is at most this. It is 1 if the
            test stopped before its fixed number of trials, since such a test bounds nothing.
        confidence: The level at which this bound was computed. Rely on the certificate's, which is lower since it
            covers all claims, all attempts, and each count of failures with which a sequential test could pass.
    """

    name: str
    trials: int
    failures: int
    risk_bound: float
    confidence: float


@dataclass(frozen=True)
class Findings:
    """The fields of a `Certificate`, which describes them, and the facts that follow from them directly."""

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
    goal_parts: dict[str, Any] | None = None
    # The controller's own, which holds the limits. It is saved with the controller's numbers, and not here.
    signature: Signature | None = field(default=None, compare=False, repr=False)

    def claim(self, name: str) -> Claim:
        """Look up one claim.

        Args:
            name: Its name, such as `"closed_loop"`.

        Returns:
            The claim.

        Raises:
            Error: No claim of that name was made.
        """
        for claim in self.claims:
            if claim.name == name:
                return claim
        raise Error(f"The certificate has no claim {name!r}. It has {[claim.name for claim in self.claims]}.")

    def has_claim(self, name: str) -> bool:
        """Whether a claim of this name was made. It may still have failed its test."""
        return any(claim.name == name for claim in self.claims)

    @property
    def excess(self) -> float | None:
        """The controller's measured extra cost as a share of the teacher's, or None if the two were not compared."""
        if self.cost is None or "excess" in self.cost:
            return None if self.cost is None else self.cost["excess"]
        ours, theirs = self.cost["controller"], self.cost["teacher"]  # Format 1 recorded these two alone.
        return (ours - theirs) / abs(theirs) if theirs else None

    @property
    def moving(self) -> list[str]:
        """The parameters that missions moved."""
        return list(self.missions["moving"]) if self.missions else []

    @property
    def parameters_change(self) -> bool:
        """Whether a mission moved any parameter during a run, or a load stepped."""
        return bool(self.moving or (self.model and self.model.get("stepped")))
