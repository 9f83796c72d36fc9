"""One line of a robust design's report."""

from dataclasses import dataclass

# Lets a condition that holds with equality survive rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Condition:
    """One of the conditions that a `RobustMPC`'s guarantee rests on. It prints as a sentence.

    Attributes:
        name: What must hold.
        margin: The share that there is to spare. It is negative if the condition fails.
        method: How the condition was checked, in words that complete "checked ...".
    """

    name: str
    margin: float
    method: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "margin", 0.0 if abs(self.margin) <= ROUNDING else float(self.margin))

    @property
    def holds(self) -> bool:
        """Whether the condition is met."""
        return self.margin >= 0

    def __str__(self) -> str:
        return f"{self.name}: {'holds' if self.holds else 'FAILS'}, margin {self.margin:.1%}, checked {self.method}."
