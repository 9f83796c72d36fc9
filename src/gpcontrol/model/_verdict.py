"""What a backtest found, and what may be concluded from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpcontrol import arrays, stats
from gpcontrol.arrays import Array
from gpcontrol.model._replay import Calibration, Replay, root_mean_square
from gpcontrol.model._saved import floats
from gpcontrol.model._tables import Rows, as_text

FEWEST_RUNS = 3
FEWEST_STEPS = 10
_IMPLAUSIBLE = 0.05  # So many escapes have at most this chance under a right model: it fails.
_SUSPICIOUS = 0.2  # Likewise: it does not pass.
_TOO_LARGE = 1.5  # One-step errors, relative to their predicted size.
_TOO_CORRELATED = 0.15
_STANDARD_ERRORS = 3  # The allowance for chance on both.
_NEGLIGIBLE = 0.1  # One-step errors this far below their predicted size are rounding, whatever their pattern.
_ACCURATE = 80.0  # From this per cent fit on, a pattern in the errors is a remark and no fault.
_USELESS = 10.0  # Below this per cent fit, a forecast is hardly better than the mean of the readings.


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """How a model did on runs that it had not seen. Printing it gives the verdict and the figures.

    Attributes:
        states: The names of the logged outputs.
        radius: The half-range of each of those outputs.
        risk: The risk of the tubes.
        replays: A `Replay` for each run or stretch that was replayed.
        calibration: For each logged output by name, its one-step errors in units of their predicted size. Their root
            mean square `size` is 1 under a right model, and `covered` is their share inside the 95% interval.
            `correlation` is the largest with their own past, and `input_correlation` the largest with earlier inputs.
        runs: The number of runs and stretches. Of very many, only a sample is replayed.
        digests: The digests of the logs.
        stretches: Whether some replays are parts of one record.
        spikes: How many readings were left out as faults of their sensor.
    """

    states: tuple[str, ...]
    radius: Array
    risk: float
    replays: tuple[Replay, ...]
    calibration: dict[str, Calibration]
    runs: int
    digests: tuple[str, ...] = ()
    stretches: bool = False
    spikes: int = 0

    def __add__(self, later: Backtest) -> Backtest:
        """The evidence of both, which must be on the same outputs. The risk is the mean over the tubes."""
        weights = len(self.replays), len(later.replays)
        return Backtest(
            self.states,
            self.radius,
            self.risk + (later.risk - self.risk) * weights[1] / sum(weights),
            self.replays + later.replays,
            {name: found + later.calibration[name] for name, found in self.calibration.items()},
            self.runs + later.runs,
            self.digests + later.digests,
            self.stretches or later.stretches,
            self.spikes + later.spikes,
        )

    @property
    def held(self) -> int:
        """The number of runs that lie wholly in their tube."""
        return sum(replay.held for replay in self.replays)

    @property
    def half_width(self) -> dict[str, float]:
        """The mean half-width of the tubes, by output."""
        return self._named(np.mean([replay.half_width for replay in self.replays], axis=0))

    @property
    def rmse(self) -> dict[str, float]:
        """The root mean square error of the forecasts' mean over all held-out readings, by output."""
        return self._named(root_mean_square(np.vstack([replay.residuals[1:] for replay in self.replays])))

    @property
    def fit_percent(self) -> dict[str, float]:
        """`100 (1 - RMSE / standard deviation of the readings)`, by output. It is NaN for one that never moves."""
        columns = np.vstack([replay.readings[1:] for replay in self.replays]).T
        spread = np.array([column[np.isfinite(column)].std() if np.isfinite(column).any() else 0 for column in columns])
        return self._named(100 * (1 - list(self.rmse.values()) / np.where(spread > 1e-9 * self.radius, spread, np.nan)))

    def _named(self, values: Array) -> dict[str, float]:
        return dict(zip(self.states, values.tolist(), strict=True))

    @cached_property
    def _chance(self) -> float:
        """That of so many escapes or more, if the model is right."""
        from scipy.special import bdtr

        return float(bdtr(self.held, len(self.replays), 1 - self.risk))

    def _patterns(self, *, accurate: bool) -> list[str]:
        """Sentences on the correlated errors of the outputs that are forecast accurately, or of the others."""
        patterns, fits = [], self.fit_percent
        for name, found in self.calibration.items():
            most = _TOO_CORRELATED + _STANDARD_ERRORS / np.sqrt(max(found.count, 1))
            if found.size < _NEGLIGIBLE or (fits[name] >= _ACCURATE) != accurate:
                continue
            if found.correlation > most:
                patterns.append(
                    f"One-step errors of {name} follow their own past (correlation {found.correlation:.2f}), "
                    "which points to a state, lag or drift that the model lacks."
                )
            elif found.input_correlation > most:
                patterns.append(
                    f"One-step errors of {name} follow earlier inputs (correlation {found.input_correlation:.2f}), "
                    "which points to a lag, a delay or a gain that varies."
                )
        return patterns

    @property
    def faults(self) -> list[str]:
        """The evidence against the model, in sentences."""
        faults = []
        if self._chance <= _IMPLAUSIBLE * (1 + 1e-9):
            faults.append("Too many runs left their tube.")
        for name, found in self.calibration.items():
            if not found.size <= _TOO_LARGE + _STANDARD_ERRORS / np.sqrt(max(found.count, 1)):
                faults.append(f"One-step errors of {name} are {found.size:.2g} times their predicted size.")
        return faults + self._patterns(accurate=False)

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
                "happens with few runs, and with a plant that drifts or is unstable in open loop. For such a plant, "
                "replay fewer steps with `steps=` or `--steps`."
            )
        if self._useless:
            doubts.append(self._useless)
        return doubts

    @property
    def _useless(self) -> str:
        fits = [fit for fit in self.fit_percent.values() if not np.isnan(fit)]
        if not fits or max(fits) >= _USELESS:
            return ""
        return "Over replays this long its forecasts are useless: the mean of the readings would do about as well."

    @property
    def trust(self) -> str:
        """The verdict in one word: `"passed"`, `"inconclusive"` or `"failed"`."""
        return "failed" if self.faults else "inconclusive" if self.doubts else "passed"

    @property
    def verdict(self) -> str:
        """The finding, in one paragraph."""
        count, found = len(self.replays), self._findings()
        if self.faults:
            opening = "This model FAILED its backtest: do not rely on its forecasts."
            return " ".join(filter(None, [opening, *found, *self.faults, self._useless]))
        remarks = self._patterns(accurate=True)
        if self.doubts:
            return " ".join(["The backtest of this model was inconclusive.", *found, *self.doubts, *remarks])
        bound = stats.risk_bound(count - self.held, count, 0.95)
        if bound > self.risk:
            found.append(
                "So few runs cannot confirm that risk: at best they show, with 95% confidence, "
                f"that it is below {np.ceil(100 * bound) / 100:g}."
            )
        found.append("They say nothing of conditions unlike those in the logs.")
        if remarks:
            return " ".join(["The backtest found this model accurate, with correlated errors.", *found, *remarks])
        return " ".join(["The backtest found no fault in this model.", *found])

    def _findings(self) -> list[str]:
        count, fits = len(self.replays), self.fit_percent
        widths = ", ".join(f"{name} ±{width:.3g}" for name, width in self.half_width.items())
        errors = ", ".join(f"{name} {error:.3g} (fit {_percent(fits[name])})" for name, error in self.rmse.items())
        found = [
            f"{self.held} of {count} held-out {'stretches' if self.stretches else 'runs'} stayed wholly in their tube "
            f"at risk {self.risk:.3g} (on average {widths}).",
            f"RMSE of the mean: {errors}.",
        ]
        replayed, logged = sum(len(r.time) - 1 for r in self.replays), sum(r.logged_steps for r in self.replays)
        if count < self.runs:
            found.append(f"The other {self.runs - count} runs were not replayed.")
        if replayed < logged:
            found.append(f"The replays cover {replayed:,} of those runs' {logged:,} steps.")
        if self.spikes:
            found.append(f"It leaves out the sensors' lone spikes ({self.spikes:,}), which no such tube holds.")
        return found

    def tables(self) -> list[Rows]:
        """The accuracy, the runs, and the one-step errors."""
        accuracy, fits, widths = [["held out", "RMSE", "fit", "tube"]], self.fit_percent, self.half_width
        accuracy += [[name, f"{e:.3g}", _percent(fits[name]), f"±{widths[name]:.3g}"] for name, e in self.rmse.items()]
        runs = [["run", "steps", "in its tube", *(f"{kind} {name}" for kind in ("RMSE", "±") for name in self.states)]]
        for replay in self.replays:
            row, column = np.unravel_index(replay.outside.argmax(), replay.outside.shape)
            result = "yes" if replay.held else f"no: {self.states[column]} at {replay.time[row]:g}"
            figures = (f"{value:.3g}" for value in (*replay.rmse, *replay.half_width))
            runs.append([replay.name, str(len(replay.time) - 1), result, *figures])
        errors = [["one-step errors", "size", "in 95% interval", "own correlation", "with inputs"]]
        for name, c in self.calibration.items():
            errors.append(
                [name, f"{c.size:.2f}", f"{c.covered:.1%}", f"{c.correlation:.2f}", f"{c.input_correlation:.2f}"]
            )
        return [accuracy, runs, errors]

    def __repr__(self) -> str:
        return as_text(self.verdict, self.tables())

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"replays": [replay.to_json() for replay in self.replays]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Backtest:
        names = tuple(saved["states"])
        return cls(
            names,
            floats(saved["radius"], len(names)),
            arrays.probability("risk", saved["risk"]),
            tuple(Replay.from_json(replay, len(names)) for replay in saved["replays"]),
            {name: Calibration(**saved["calibration"][name]) for name in names},
            arrays.count("runs", saved["runs"]),
            tuple(saved.get("digests", ())),
            bool(saved.get("stretches")),
            int(saved.get("spikes", 0)),
        )


def _percent(fit: float) -> str:
    return "undefined" if np.isnan(fit) else f"{fit:.1f}%" if fit > -100 else "below -100%"
