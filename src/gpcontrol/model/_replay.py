"""One held-out run beside its forecast, and the errors of its single steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.model._saved import floats, nullable


@dataclass(frozen=True, eq=False)
class Replay:
    """One held-out run or stretch, and what was forecast for it from its inputs and the readings up to its start.

    Attributes:
        name: The name of the run or stretch.
        time: The time of each row, `(steps + 1,)`.
        readings: What was logged, `(steps + 1, logged outputs)`.
        mean: The mean of the forecast, in the same shape.
        lower: The lower side of the tube. The tube is one for readings, so it includes the measurement noise.
        upper: The upper side of the tube.
        inputs: The inputs as they acted on the plant, `(steps, n_inputs)`.
        logged_steps: The length of the whole run or stretch, which may be more than was replayed.
    """

    name: str
    time: Array
    readings: Array
    mean: Array
    lower: Array
    upper: Array
    inputs: Array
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
        """The tube's mean half-width for each logged output."""
        return np.mean(self.upper - self.lower, axis=0) / 2

    @property
    def residuals(self) -> Array:
        """The readings less the mean. They are NaN where there is no reading, and infinite where all runs diverged."""
        return self.readings - np.where(np.isnan(self.mean), np.inf, self.mean)

    @property
    def rmse(self) -> Array:
        """The root mean square of the readings less the forecast's mean, for each logged output."""
        return root_mean_square(self.residuals[1:])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {name: nullable(getattr(self, name)) for name in ("readings", "mean", "lower", "upper")}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], outputs: int) -> Replay:
        rows = len(saved["time"])
        readings, lower, upper = (
            floats(saved[name], rows, outputs, null=null)
            for name, null in (("readings", np.nan), ("lower", -np.inf), ("upper", np.inf))
        )
        # Format 1 has no inputs and no mean. The middle of its tube is the median.
        with np.errstate(invalid="ignore"):
            mean = floats(saved["mean"], rows, outputs, null=np.nan) if "mean" in saved else (lower + upper) / 2
        inputs = floats(saved["inputs"], rows - 1, -1) if np.size(saved.get("inputs", [])) else np.empty((rows - 1, 0))
        return cls(
            saved["name"], floats(saved["time"], rows), readings, mean, lower, upper, inputs, saved["logged_steps"]
        )


def root_mean_square(values: Array) -> Array:
    """Of each column, without its NaNs. It is 0 for a column that has nothing else."""
    with np.errstate(over="ignore"):
        return np.sqrt(np.nansum(values**2, axis=0) / np.maximum(np.sum(~np.isnan(values), axis=0), 1))


@dataclass(frozen=True)
class Calibration:
    """An output's one-step errors on the held-out runs, in units of their predicted size.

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

    def __add__(self, other: Calibration) -> Calibration:
        """Of both sets of errors. Their correlations are averaged."""
        weights = self.count, other.count
        figures = [(c.size**2, c.covered, c.correlation, c.input_correlation) for c in (self, other)]
        square, *rest = np.average(figures, axis=0, weights=weights).tolist()
        return Calibration(sum(weights), square**0.5, *rest)
