"""What a backtest found, and what may be concluded from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.model._summary import Rows, as_text

FEWEST_RUNS = 3
FEWEST_STEPS = 10
_IMPLAUSIBLE = 0.05  # So many escapes have at most this chance under a right model: it fails.
_SUSPICIOUS = 0.2  # Likewise: it does not pass.
_TOO_LARGE = 1.5  # One-step errors, relative to their predicted size.
_TOO_CORRELATED = 0.15
_STANDARD_ERRORS = 3  # The allowance for chance on both.


@dataclass(frozen=True, eq=False)
class Replay:
    """One run beside the tube that was forecast from its first reading and its inputs.

    `time` is `(steps + 1,)`. `readings`, `lower` and `upper` are `(steps + 1, logged states)`;
    the tube is one for readings, so it includes measurement noise. `logged_steps` is the whole run's length.
    """

    name: str
    time: Array
    readings: Array
    lower: Array
    upper: Array
    logged_steps: int

    @property
    def outside(self) -> NDArray[np.bool_]:
        """True for each reading that left the tube."""
        return np.asarray((self.readings < self.lower) | (self.readings > self.upper))

    @property
    def held(self) -> bool:
        """Whether the whole run stayed in its tube."""
        return not self.outside.any()

    @property
    def half_width(self) -> Array:
        """The tube's mean half-width for each logged state."""
        return np.mean(self.upper - self.lower, axis=0) / 2


@dataclass(frozen=True)
class Calibration:
    """A state's one-step errors on the held-out runs, in units of their predicted size.

    Attributes:
        count: How many there are.
        size: Their root mean square; 1 under a right model.
        covered: The share inside the 95% interval.
        correlation: The largest with their own recent past; 0 under a right model.
        input_correlation: Likewise with recent inputs.
    """

    count: int
    size: float
    covered: float
    correlation: float
    input_correlation: float


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """The result of `backtest`. Printing it gives the verdict and the figures.

    Attributes:
        states: The logged states.
        radius: Half the range between their limits.
        risk: That of the tubes.
        replays: One for each run that was replayed.
        calibration: By logged state.
        runs: The number of logs, of which very many are only sampled.
    """

    states: tuple[str, ...]
    radius: Array
    risk: float
    replays: tuple[Replay, ...]
    calibration: dict[str, Calibration]
    runs: int

    @property
    def held(self) -> int:
        """The number of runs that lie wholly in their tube."""
        return sum(replay.held for replay in self.replays)

    @property
    def half_width(self) -> dict[str, float]:
        """The mean half-width of the tubes, by state."""
        return dict(zip(self.states, np.mean([r.half_width for r in self.replays], axis=0).tolist(), strict=True))

    @cached_property
    def _chance(self) -> float:
        """That of so many escapes or more, if the model is right."""
        from scipy.special import bdtr

        return float(bdtr(self.held, len(self.replays), 1 - self.risk))

    @property
    def faults(self) -> list[str]:
        """The evidence against the model, in sentences."""
        faults = []
        if self._chance <= _IMPLAUSIBLE * (1 + 1e-9):
            faults.append("Too many runs left their tube.")
        for name, found in self.calibration.items():
            allowance = _STANDARD_ERRORS / np.sqrt(max(found.count, 1))
            if not found.size <= _TOO_LARGE + allowance:
                faults.append(f"One-step errors of {name} are {found.size:.2g} times their predicted size.")
            if found.correlation > _TOO_CORRELATED + allowance:
                faults.append(
                    f"One-step errors of {name} follow their own past (correlation {found.correlation:.2f}), "
                    "which points to a state, lag or drift that the model lacks."
                )
            elif found.input_correlation > _TOO_CORRELATED + allowance:
                faults.append(
                    f"One-step errors of {name} follow earlier inputs (correlation {found.input_correlation:.2f}), "
                    "which points to a lag, a delay or a gain that varies."
                )
        return faults

    @property
    def doubts(self) -> list[str]:
        """What keeps the backtest from counting for the model, in sentences."""
        doubts = []
        if len(self.replays) < FEWEST_RUNS:
            doubts.append(f"A pass takes at least {FEWEST_RUNS} runs.")
        if np.median([len(replay.time) - 1 for replay in self.replays]) < FEWEST_STEPS:
            doubts.append(f"Most replays are shorter than {FEWEST_STEPS} steps, which shows too little.")
        if self._chance <= _SUSPICIOUS:
            doubts.append("More runs left their tube than is usual for a right model.")
        if wide := sum(not np.all(replay.half_width < self.radius) for replay in self.replays):
            doubts.append(
                f"The tube of {wide} of them is wider than the plant's limits, so staying inside shows nothing. That "
                "happens with few runs, and with a plant that is unstable in open loop: for that, replay fewer steps."
            )
        return doubts

    @property
    def trust(self) -> str:
        """`"failed"`, `"inconclusive"` or `"passed"`."""
        return "failed" if self.faults else "inconclusive" if self.doubts else "passed"

    @property
    def verdict(self) -> str:
        """The finding, in one paragraph."""
        count = len(self.replays)
        widths = ", ".join(f"{name} ±{width:.3g}" for name, width in self.half_width.items())
        found = [
            f"{self.held} of {count} held-out runs stayed wholly in their tube at risk {self.risk:g} "
            f"(on average {widths})."
        ]
        replayed, logged = sum(len(r.time) - 1 for r in self.replays), sum(r.logged_steps for r in self.replays)
        if count < self.runs:
            found.append(f"The other {self.runs - count} runs were not replayed.")
        if replayed < logged:
            found.append(f"The replays cover {replayed:,} of those runs' {logged:,} steps.")
        if self.faults:
            return " ".join(["This model FAILED its backtest: do not rely on its forecasts.", *found, *self.faults])
        if self.doubts:
            return " ".join(["The backtest of this model was inconclusive.", *found, *self.doubts])
        bound = stats.risk_bound(count - self.held, count, 0.95)
        if bound > self.risk:
            found.append(
                "So few runs cannot confirm that risk: at best they show, with 95% confidence, "
                f"that it is below {np.ceil(100 * bound) / 100:g}."
            )
        found.append("They say nothing of conditions unlike those in the logs.")
        return " ".join(["The backtest found no fault in this model.", *found])

    def tables(self) -> list[Rows]:
        """The runs, and the one-step errors."""
        runs = [["run", "steps", "in its tube", *(f"± {name}" for name in self.states)]]
        for replay in self.replays:
            row, column = np.unravel_index(replay.outside.argmax(), replay.outside.shape)
            result = "yes" if replay.held else f"no: {self.states[column]} at {replay.time[row]:g}"
            runs.append([replay.name, str(len(replay.time) - 1), result, *(f"{w:.3g}" for w in replay.half_width)])
        errors = [["one-step errors", "size", "in 95% interval", "own correlation", "with inputs"]]
        for name, c in self.calibration.items():
            errors.append(
                [name, f"{c.size:.2f}", f"{c.covered:.1%}", f"{c.correlation:.2f}", f"{c.input_correlation:.2f}"]
            )
        return [runs, errors]

    def __repr__(self) -> str:
        return as_text(self.verdict, self.tables())
