"""The numbers that make up a controller. Its C is a function of these alone.

One step holds the argument within a box, asks the law for an input, and then holds that input within its limits, within
its rate limits and within the plant's constraints, in this order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import expr, storage
from gpcontrol.arrays import Array
from gpcontrol.controller._check import Check
from gpcontrol.controller._constraints import InputConstraints
from gpcontrol.controller._guard import Guard
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.controller._surfaces import KernelLaw
from gpcontrol.plant import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.observer import AbstractObserver
    from gpcontrol.plant import Plant

VERSION = 3
"""The file format that a new formula is saved in."""

_LAWS: dict[str, type[KernelLaw | RidgeLaw]] = {"kernels": KernelLaw, "ridges": RidgeLaw}


def _read_observer(content: Mapping[str, Any], signature: Signature) -> AbstractObserver:
    from gpcontrol.observer import Format2Observer, Observer

    return (Format2Observer if "advance" in content else Observer).from_json(content, signature)


# The parts that a formula may lack, and how each is read from a file.
_OPTIONAL: dict[str, Any] = {
    "constraints": InputConstraints.from_json,
    "observer": _read_observer,
    "check": Check.from_json,
}


@dataclass(frozen=True, eq=False)
class Formula:
    """A law, and what the firmware does around it.

    Attributes:
        box: The law's argument is held within this.
        rest: (n_inputs,) the equilibrium input, which answers an argument that is not finite.
        limits: (2, n_inputs) the least and the greatest input.
        moves: (2, n_inputs) the least and the greatest change from the previous input, infinite where any will do.
        constraints: The plant's constraints that depend on the input, if it has any.
        observer: What makes the argument from the readings. Without one, the readings are the states.
        check: The look-ahead on the model, if there is one.
        version: The file format. A formula that was read is saved in the same one.
        resting: For a kernel law, from the parameters to the state and the input at rest. A ridge law holds its own.
        guard: What lets another controller drive the plant, if that was asked for. It needs the check.
    """

    law: KernelLaw | RidgeLaw
    precision: str
    box: Signals
    rest: Array
    limits: Array
    moves: Array
    constraints: InputConstraints | None = None
    observer: AbstractObserver | None = None
    check: Check | None = None
    version: int = VERSION
    resting: expr.Graph | None = None
    guard: Guard | None = None

    def __post_init__(self) -> None:
        if isinstance(self.law, KernelLaw) and self.law.has_matern_points and self.version > 1:
            raise ValueError("no release writes Matérn points in this format")

    @classmethod
    def of(
        cls,
        law: KernelLaw | RidgeLaw,
        plant: Plant,
        *,
        precision: str,
        box: Signals,
        rest: Array,
        limits: Array,
        moves: Array,
        resting: expr.Graph | None = None,
    ) -> Formula:
        """The formula that applies `law` to `plant`, and keeps that plant's constraints on the inputs."""
        constraints = InputConstraints.of(plant, law.signature, precision)
        return cls(law, precision, box, rest, limits, moves, constraints, resting=resting)

    @property
    def signature(self) -> Signature:
        return self.law.signature

    @property
    def interface(self) -> Signature:
        """The signals of `NAME_update`: `states` are the readings, and `given` is the array `p`."""
        return self.signature if self.observer is None else self.observer.interface

    @property
    def size(self) -> int:
        """The number of kernel points, or of ridge functions."""
        return self.law.size

    @property
    def rated(self) -> list[int]:
        """The inputs that have a rate limit."""
        return np.flatnonzero(np.isfinite(self.moves).all(axis=0)).tolist()

    @property
    def digest(self) -> str:
        return storage.digest(self.to_json())

    def to_json(self) -> dict[str, Any]:
        content = {
            "signature": self.signature.to_json(),
            "precision": self.precision,
            "box": self.box.to_json(),
            "rest": self.rest,
        }
        law = self.law.to_json()
        ranges = [
            {"limits": self.limits[:, k], "moves": self.moves[:, k] if k in self.rated else None}
            for k in range(len(self.rest))
        ]
        if self.version == 1:  # The law stands at the top, and each surface holds the ranges of its input.
            return content | law | {"surfaces": [a | b for a, b in zip(law["surfaces"], ranges, strict=True)]}
        (basis,) = (name for name, kind in _LAWS.items() if isinstance(self.law, kind))
        optional = {name: part.to_json() for name in _OPTIONAL if (part := getattr(self, name)) is not None}
        optional |= {} if self.resting is None else {"resting": self.resting}
        optional |= {} if self.guard is None else {"guard": self.guard.to_json()}
        return content | {"basis": basis, "law": law, "ranges": ranges} | optional

    @classmethod
    def from_json(cls, content: Mapping[str, Any], version: int = VERSION) -> Formula:
        """Every size is checked here, since the C indexes its arrays by them."""
        if version == 1:
            shared = {name: content[name] for name in ("signature", "precision", "box", "rest")}
            content = shared | {"basis": "kernels", "law": content, "ranges": content["surfaces"]}
        signature = Signature.from_json(content["signature"])
        count, box = len(signature.inputs), Signals.from_json(content["box"])
        if signature.ahead * len(signature.preview) > len(box):
            raise ValueError("its preview is longer than its argument")
        limits = np.array([entry["limits"] for entry in content["ranges"]], dtype=float).T
        moves = np.array([entry["moves"] or (-np.inf, np.inf) for entry in content["ranges"]], dtype=float).T
        sizes = [len(signature.parameters)], [len(signature.states) + count]
        parts = {name: read(content[name], signature) for name, read in _OPTIONAL.items() if name in content}
        formula = cls(
            _LAWS[content["basis"]].from_json(content["law"], signature),
            content["precision"],
            box,
            np.array(content["rest"], dtype=float),
            limits,
            moves,
            version=version,
            resting=expr.checked_graph(content["resting"], *sizes) if "resting" in content else None,
            guard=Guard.from_json(content["guard"], parts.get("check")) if "guard" in content else None,
            **parts,
        )
        if formula.box.names != signature.arguments.names or formula.rest.shape != (count,):
            raise ValueError("its parts disagree about the signals")
        if not limits.shape == moves.shape == (2, count):
            raise ValueError("an input has no range")
        if formula.rated and not signature.previous:
            raise ValueError("a rate limit has no previous input")
        if formula.constraints and not np.isfinite(formula.constraints.rate_limits[formula.rated]).all():
            raise ValueError("its parts disagree about the rate limits")
        return formula
