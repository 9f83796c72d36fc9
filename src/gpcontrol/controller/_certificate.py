"""A controller's certificate: its findings, which print as sentences and are saved with it."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpcontrol.controller import _wording
from gpcontrol.controller._findings import Claim, Findings

# The fields that format 3 added. A file has them only if they say something, so an older one is saved as it was.
_LATER = ("missions", "grace", "watched", "max_excess", "takeovers", "trusted_share", "between", "unreachable", "guard")


@dataclass(frozen=True)
class Certificate(Findings):
    """What was tested, and what follows from it. It prints as sentences, and `Findings` describes its fields."""

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {name: value for name, value in fields.items() if name not in _LATER or value not in (None, "", {})}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Certificate:
        claims = tuple(Claim(**claim) for claim in content["claims"])
        start = {name: (low, high) for name, (low, high) in content["start"].items()}
        return cls(**{**content, "claims": claims, "start": start})

    @property
    def summary(self) -> str:
        """The verdict in a few words, with the cost, and the model's backtest if that did not pass."""
        return _wording.summary(self)

    def paragraphs(self) -> list[str]:
        """The verdict, then what is claimed, then what was measured, and then what is not promised."""
        return _wording.paragraphs(self)

    def __str__(self) -> str:
        return "\n\n".join(self.paragraphs())

    def _repr_html_(self) -> str:
        verdict, *rest = map(html.escape, self.paragraphs())
        return f"<p><strong>{verdict}</strong></p>" + "".join(f"<p>{line}</p>" for line in rest)
