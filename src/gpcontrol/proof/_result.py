"""A proved set of starts: asking it, saying what it means, and its file."""

from __future__ import annotations

import functools
import html
import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import arrays, storage
from gpcontrol.errors import Error
from gpcontrol.plant import Signals
from gpcontrol.proof._cells import Cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND, _VERSION = "proof", 2
# In half-ranges: the error that a step of an ODE is refined to by default.
_NOTABLE_ERROR = 1e-4
_ENDINGS = {
    "complete": "",
    "out of time": "The search ran out of time. A larger seconds= (--seconds) may prove more.",
    "out of cells": "The search reached its limit of cells. A narrower start= may let more of that box be proved.",
    "no arrival": "No simulated run kept its limits and stayed in the goal, so there was nothing to prove.",
    "no invariant set": (
        "Runs could not be shown to stay in the goal, even from where they come to rest. The goal may be too small for "
        "the disturbance and the reading errors, or the loop may drift, or rest on a limit."
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """The starts that `prove` has proved. Printing it says what was proved, and what was not.

    Attributes:
        start: The box of starts that was searched. If the teacher's `start=` is a function, it is the limits.
        goal: Where runs end up, in words.
        disturbance: The bound on what is added to each state at each step, by name.
        noise: The bound on the error of each state's reading, by name.
        parameters: The names of the arguments that stay as they start.
        assumes_rest: Whether the goal lies about a steady state that was interpolated between sampled parameters.
        moves_inputs: Whether the C may move an input to keep a constraint.
        simulated_share: The share of the box from which simulated runs succeed. It is a measurement, and about the most
            that could be proved.
        ending: Why the search ended. It is `"complete"` if little was left to gain.
        controller: The digest of the controller that the proof is about.
        plant: The digest of the model that it is about.
        overshoot: For an ODE, the most by which simulated runs from proved starts passed each state's limits between
            samples, by name and in the state's units. It is measured and not proved. It is None for a discrete plant,
            and in a file of format 1.
        step_error: How far one step of the model was seen to be from its ODE, in half-ranges.
    """

    cells: Cells
    start: Signals
    _: KW_ONLY
    goal: str
    disturbance: dict[str, float]
    noise: dict[str, float]
    parameters: list[str]
    assumes_rest: bool
    moves_inputs: bool
    simulated_share: float
    ending: str
    controller: str
    plant: str
    overshoot: dict[str, float] | None = None
    step_error: float = 0.0

    @functools.cached_property
    def share(self) -> float:
        """The share of the box of starts that is proved, by volume."""
        return min(self.cells.share_of(self.start), 1.0)

    def contains(self, x: Any) -> Any:
        """Test whether starts are proved.

        Args:
            x: One start `(n_args,)` or a batch `(n, n_args)`, in order or by name. A start is the true state, not its
                reading.

        Returns:
            True or False, or an array `(n,)` of those for a batch. A start that is not finite is not proved.
        """
        names = self.start.names
        points = np.atleast_1d(arrays.floats("A start", arrays.by_name("A start", x, names)))
        if points.ndim > 2 or points.shape[-1] != len(names):
            raise Error(f"A start is {list(names)}, or a batch of those, but this has the shape {points.shape}.")
        found = self.cells.contains(np.atleast_2d(points))
        return found if points.ndim == 2 else bool(found[0])

    def plot(self, x: str | None = None, y: str | None = None) -> Figure:
        """Draw the proved starts over two entries of the argument. Shades give the proved share over all the others.

        Args:
            x: The name of the entry on the horizontal axis, by default the first.
            y: The name of the entry on the vertical axis, by default the second.

        Returns:
            A Matplotlib figure.
        """
        from matplotlib import pyplot

        from gpcontrol.proof._plot import draw_proof

        return draw_proof(pyplot.figure, self.cells, self.start, x, y)

    @property
    def sentences(self) -> list[str]:
        """The paragraphs of `print(proof)`, with the verdict first."""
        measured = f"In simulation, without reading errors, about {self.simulated_share:.1%} of the starts succeed."
        moved = "Starts whose runs make the C move an input to keep a constraint are left unproved." * self.moves_inputs
        search = " ".join(filter(None, [measured, _ENDINGS[self.ending], moved]))
        if not self.share:
            return ["NOT PROVED for any start. That does not show that the controller fails.", search]
        box = ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in self.start.limits.items())
        terms = [
            _bounded("a disturbance at each step", "no disturbance", self.disturbance),
            _bounded("reading errors", "exact readings", self.noise),
            *([f"a constant {', '.join(self.parameters)}"] if self.parameters else []),
        ]
        assumed = " The goal is measured from a steady state that is interpolated between sampled parameters."
        passed = {name: size for name, size in (self.overshoot or {}).items() if size}
        beyond = ", ".join(f"{size:.3g} in {name}" for name, size in passed.items())
        verdict = f"PROVED for {math.floor(1e4 * self.share) / 100:.2f}% of the starts ({box})."
        return [
            verdict + f" Between samples, runs were seen to pass the limits by up to {beyond}." * bool(passed),
            f"From each proved start, the compiled controller keeps every limit{' at every sample,' * self._of_ode} "
            "for ever. The run comes to be "
            f"{self.goal}, and stays there. This holds on the model, with {'; '.join(terms)}. The rounding of the C is "
            f"included.{assumed * self.assumes_rest}",
            *([self._between_samples(passed=bool(passed))] if self._of_ode else []),
            search,
            "Not promised: anything about other starts, about how soon a run arrives, or about a plant that differs "
            "from the model by more than the disturbance.",
        ]

    @property
    def _of_ode(self) -> bool:
        return self.overshoot is not None

    def _between_samples(self, *, passed: bool) -> str:
        seen = (
            "The overshoot above was measured on simulated runs. Narrow those limits by it, or shorten dt."
            if passed
            else "No simulated run from a proved start passed a limit of a state there."
        )
        error = f" One step of the model is up to {100 * self.step_error:.2g}% of a half-range off the ODE."
        return f"What the ODE does between samples is not proved. {seen}{error * (self.step_error > _NOTABLE_ERROR)}"

    def __str__(self) -> str:
        return "\n\n".join(self.sentences)

    def __repr__(self) -> str:
        return f"<Proof {list(self.start.names)}, {math.floor(1e4 * self.share) / 100:.2f}% of the starts>"

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(text)}</p>" for text in self.sentences)

    def document(self) -> str:
        """The text of a saved proof."""
        return storage.document_text(KIND, _VERSION, self._content())

    def save(self, path: storage.PathLike) -> None:
        """Write the proof to a file. `gpc.load` reads it back, and does not prove it again.

        Args:
            path: The `.gpc` file. It holds the proved set, and the digests of the controller and the model.
        """
        storage.write_document(path, KIND, _VERSION, self._content())

    def _content(self) -> dict[str, Any]:
        plain = {part.name: getattr(self, part.name) for part in fields(self)}
        return plain | {"cells": self.cells.to_json(), "start": self.start.to_json(), "proved": self.share > 0}

    @classmethod
    def load(cls, path: storage.PathLike) -> Proof:
        with storage.reading(path, KIND, _VERSION) as (content, version):
            if version == 1:
                ending = content["ending"].replace("home", "invariant set")
                content = content | {"ending": ending, "overshoot": None, "step_error": 0.0}
            plain = {part.name: content[part.name] for part in fields(cls)}
            proof = cls(Cells.from_json(plain.pop("cells")), Signals.from_json(plain.pop("start")), **plain)
            if proof.cells.box.names != proof.start.names:
                raise ValueError("its parts disagree about the signals")
            str(proof)  # This uses every entry, so one that is unfit shows here and not later.
            return proof


def _bounded(some: str, none: str, bounds: dict[str, float]) -> str:
    sizes = ", ".join(f"{bound:.12g} in {name}" for name, bound in bounds.items() if bound)
    return f"{some} of up to {sizes}" if sizes else none
