"""Regions that hold a fresh sample with a stated probability, whatever its distribution."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpcontrol.arrays import Array, floats
from gpcontrol.errors import Error
from gpcontrol.stats._binomial import risk_bound, trials_needed

_FEWEST_TO_SHAPE = 10
_VALUES_AT_ONCE = 1 << 16
_SIGNS = (-1, 1)
# A signal saturates if a band would pass all samples by the first share of its half-width, while the crowd of them come
# within the second share of their extreme. Chance seldom does both.
_OVERSHOOT, _AT_EDGE, _CROWD = 0.1, 0.1, 0.1
_ROUNDING = 1e-12
_UNMOVED = 1e-150  # The scale of an entry that is always zero.


@dataclass(frozen=True, eq=False)
class Tube:
    """A band that a fresh run leaves, at any step and in any signal, with a probability of at most `risk`.

    Attributes:
        centre: The middle of the band. It has the shape of one run.
        lower: The lower side, in the same shape.
        upper: The upper side.
        risk: The bound on the probability of leaving the band.
        confidence: The probability, over the samples that the tube was made from, with which that bound holds.
    """

    centre: Array
    lower: Array
    upper: Array
    risk: float
    confidence: float

    @property
    def bounded(self) -> bool:
        """Whether the tube is finite. It is not if so many samples diverged that no finite band has its risk."""
        return bool(np.isfinite(self.lower).all() and np.isfinite(self.upper).all())

    def contains(self, run: ArrayLike) -> bool | NDArray[np.bool_]:
        """Test whether a run lies wholly inside the tube.

        Args:
            run: An array in the shape of `centre`, or a batch of `k` of them.

        Returns:
            True or False, or an array `(k,)` of those for a batch.
        """
        runs = _runs(run, self.centre.shape)
        inside = (self.lower <= runs) & (runs <= self.upper) & np.isfinite(runs)
        return _verdict(inside.all(axis=tuple(range(-self.centre.ndim, 0))))


def conformal_samples_needed(risk: float, confidence: float) -> int:
    """The fewest samples from which `conformal_tube` reaches this level."""
    scored = trials_needed(risk, confidence)
    total = scored + max(_FEWEST_TO_SHAPE, scored // 3 - 1)
    while total - _shaping(total) < scored:
        total += 1
    return total


def conformal_tube(samples: Array, risk: float, confidence: float) -> Tube:
    """The split-conformal tube of independent samples (count, *shape).

    The first quarter gives a centre and a scale to each entry. The rest are scored by their
    largest scaled deviation, and an order statistic of the scores sets the width. A sample with an
    entry that is not finite scores infinity, so it counts as outside.

    Where a signal (the last axis) saturates, such a band would reach past every sample. That side
    is then cut off at the signal's extreme, and the sample that has it is spent like one that
    lies outside. Tukey's statistically equivalent blocks show that the level stays exact.
    """
    from scipy.special import bdtr

    count, shape = len(samples), samples.shape[1:]
    needed = conformal_samples_needed(risk, confidence)
    if count < needed:
        raise Error(
            f"A tube at risk {risk:g} and confidence {confidence:g} needs at least {needed} "
            f"samples, not {count}. Draw more, or accept a higher risk."
        )
    flat = samples.reshape(count, -1)
    shaping, scored = flat[: _shaping(count)], flat[_shaping(count) :]
    centre, scale = _centre_and_scale(shaping)
    trust = bdtr(np.arange(len(scored)), len(scored), 1 - risk)
    rank = min(int(np.searchsorted(trust, confidence)), len(scored) - 1)
    signals = shape[-1] if len(shape) > 1 else 1
    # At most half of the samples that may lie outside go to cuts, or the band would widen elsewhere.
    saturated = _overshoots(shaping, centre, scale, risk, signals)[: (len(scored) - 1 - rank) // 2]
    for side, signal, edge in saturated:
        # Samples hardly differ while they all rest on the edge. The few that leave it early must not set the width.
        own, usual = scale[signal::signals], scale[signal::signals].mean()
        own[(_SIGNS[side] * centre[signal::signals] + usual > edge) & (own < usual)] = usual
    scores, kept = _scores(scored, centre, scale), np.ones(len(scored), bool)
    cuts = np.full((2, signals), np.inf)
    for side, signal, _ in saturated:
        extremes = (_SIGNS[side] * scored[:, signal::signals]).max(axis=1)
        furthest = np.flatnonzero(kept & np.isfinite(scores))
        if len(furthest):
            spent = furthest[extremes[furthest].argmax()]
            cuts[side, signal], kept[spent] = extremes[spent], False
    with np.errstate(invalid="ignore", over="ignore"):
        half_width = np.partition(scores[kept], rank)[rank] * scale * (1 + _ROUNDING)
    half_width[half_width < _UNMOVED / _ROUNDING] = 0
    lower, upper = centre - half_width, centre + half_width
    if np.isfinite(half_width).all():
        floor, ceiling = np.tile(cuts, len(centre) // signals)
        lower, upper = np.clip(-floor, lower, centre), np.clip(ceiling, centre, upper)
    return Tube(centre.reshape(shape), lower.reshape(shape), upper.reshape(shape), risk, confidence)


def _scores(samples: Array, centre: Array, scale: Array) -> Array:
    """The largest scaled deviation of each of the samples (count, entries)."""
    scores = np.empty(len(samples))
    rows = max(1, _VALUES_AT_ONCE // samples.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        for first in range(0, len(samples), rows):
            deviation = samples[first : first + rows] - centre
            deviation /= scale
            scores[first : first + rows] = np.abs(deviation, out=deviation).max(axis=1)
    scores[np.isnan(scores)] = np.inf
    return scores


def _overshoots(samples: Array, centre: Array, scale: Array, risk: float, signals: int) -> list[tuple[int, int, float]]:
    """Where a band would reach well past an edge that many of the `samples` touch and none passes, the worst first.

    Each is a side (0 for the lower), a signal, and the samples' extreme times that side's sign.
    """
    scores = _scores(samples, centre, scale)
    width = np.quantile(scores, 1 - risk, method="higher")
    if not np.isfinite(width):
        return []
    shares = {}
    for signal in range(signals):
        values, half_width = samples[:, signal::signals], width * scale[signal::signals]
        for side, extremes in enumerate((-values.min(axis=1), values.max(axis=1))):
            edge, unit = float(extremes[np.isfinite(scores)].max()), half_width.max() + _UNMOVED
            beyond = ((_SIGNS[side] * centre[signal::signals] + half_width).max() - edge) / unit
            if beyond > _OVERSHOOT and np.mean(extremes > edge - _AT_EDGE * unit) > _CROWD:
                shares[side, signal, edge] = beyond
    return sorted(shares, key=lambda key: -shares[key])


def _shaping(count: int) -> int:
    return max(_FEWEST_TO_SHAPE, count // 4)


def _centre_and_scale(samples: Array) -> tuple[Array, Array]:
    """Per column, the median and a positive measure of the large deviations from it."""
    finite = np.flatnonzero(np.isfinite(samples).all(axis=1))
    count, width = len(finite), samples.shape[1]
    centre, scale = np.zeros(width), np.ones(width)
    if count == 0:
        return centre, scale
    # A mean over a range of high quantiles is steadier than one quantile, and ignores outliers.
    top = max(1, count - max(2, count // 100))
    ranks = slice(max(0, min(int(0.85 * count), top - 5)), top)
    columns = max(8, _VALUES_AT_ONCE // count)
    for first in range(0, width, columns):
        part = slice(first, first + columns)
        values = np.ascontiguousarray(samples[finite, part].T)
        values.sort(axis=1)
        centre[part] = (values[:, (count - 1) // 2] + values[:, count // 2]) / 2
        values = np.abs(values - centre[part, None])
        values.sort(axis=1)
        # An entry that hardly ever moves would otherwise give its rare moves enormous scores.
        typical = values[:, ranks].mean(axis=1)
        scale[part] = np.where(typical > 0, typical, values[:, -1])
    return centre, np.maximum(scale, _ROUNDING * np.abs(centre) + _UNMOVED)


def chebyshev_risk(dimension: int, samples: int, radius: float) -> float:
    """The bound of Stellato, Van Parys and Goulart on P(Mahalanobis distance >= radius).

    The distance is that of a fresh vector, under the mean and covariance of `samples` others.
    """
    if samples <= dimension:
        return 1.0
    return min(1.0, dimension * (samples**2 - 1 + samples * radius**2) / (samples * radius) ** 2)


def chebyshev_radius(dimension: int, samples: int, risk: float) -> float:
    """The radius at which `chebyshev_risk` equals `risk`."""
    if risk * samples <= dimension:
        raise Error(
            f"A Chebyshev ellipsoid in {dimension} dimensions at risk {risk:g} needs at least "
            f"{math.floor(dimension / risk) + 1} rollouts, not {samples}, and about twice that "
            "to be of use. Draw more, or use the conformal tube."
        )
    return math.sqrt(dimension * (samples**2 - 1) / (samples * (risk * samples - dimension)))


def chebyshev_samples_needed(dimension: int, radius: float, risk: float) -> int:
    """The fewest samples for which `chebyshev_risk` is at most `risk`."""
    lead, slope = risk * radius**2 - dimension, dimension * radius**2
    if lead <= 0:
        raise Error(
            f"No number of rollouts gives risk {risk:g} at radius {radius:g} in {dimension} "
            f"dimensions. Use a radius above {math.sqrt(dimension / risk):.4g}."
        )
    root = (slope + math.sqrt(slope**2 - 4 * lead * dimension)) / (2 * lead)
    return max(math.ceil(root), dimension + 1)


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The runs that lie within `radius` sample standard deviations of the mean run.

    Attributes:
        mean: The mean run, `(steps, n)`.
        covariance: The sample covariance: `(1, steps * n, steps * n)` if `whole`, and otherwise `(steps, n, n)`.
        radius: The size of the ellipsoid, in standard deviations.
        risk: The bound on the probability of being outside. Unless `whole`, it holds for any one step that is chosen
            beforehand, and not for the run.
        samples: The number of runs that the ellipsoid was made from.
        whole: Whether one ellipsoid holds the run as a single vector. Otherwise each step has its own.
    """

    mean: Array
    covariance: Array
    radius: float
    risk: float
    samples: int
    whole: bool

    @property
    def half_width(self) -> Array:
        """Half the side of the smallest box around the ellipsoid, `(steps, n)`."""
        variance = np.diagonal(self.covariance, axis1=1, axis2=2)
        return self.radius * np.sqrt(variance).reshape(self.mean.shape)

    @property
    def lower(self) -> Array:
        """The lower side of the smallest box around the ellipsoid, `(steps, n)`."""
        return self.mean - self.half_width

    @property
    def upper(self) -> Array:
        """The upper side of the smallest box around the ellipsoid, `(steps, n)`."""
        return self.mean + self.half_width

    def contains(self, run: ArrayLike) -> bool | NDArray[np.bool_]:
        """Test whether a run is inside the ellipsoid at every step.

        Args:
            run: An array `(steps, n)`, or a batch `(k, steps, n)`.

        Returns:
            True or False, or an array `(k,)` of those for a batch.
        """
        runs = _runs(run, self.mean.shape)
        blocks = self.covariance.shape[:2]
        variance = np.diagonal(self.covariance, axis1=1, axis2=2)
        std = np.sqrt(variance) + _ROUNDING * np.abs(self.mean).reshape(blocks) + 1e-100
        correlation = self.covariance / std[:, :, None] / std[:, None, :]
        # Along a direction in which no sample moved, only rounding error is let through.
        factor = np.linalg.cholesky(correlation + 1e-10 * np.eye(blocks[1]))
        deviation = (runs - self.mean).reshape(-1, *blocks) / std
        with np.errstate(invalid="ignore", over="ignore"):
            whitened = np.linalg.inv(factor) @ deviation.transpose(1, 2, 0)
            inside = ((whitened**2).sum(axis=1) < self.radius**2).all(axis=0)
        return _verdict(inside.reshape(runs.shape[:-2]))


def chebyshev_ellipsoid(
    samples: Array, *, whole: bool, risk: float, confidence: float, radius: float | None = None
) -> Ellipsoid:
    """The ellipsoid of runs (count, steps, n), at a `radius` or else at a `risk`.

    Runs that are not finite have no moments. If there are any, a bound on their probability, at the `confidence`, is
    part of the ellipsoid's risk.
    """
    finite = samples[np.isfinite(samples).all(axis=(1, 2))]
    count, steps, size = finite.shape
    lost = risk_bound(len(samples) - count, len(samples), confidence) if count < len(samples) else 0.0
    if count < 2 or (radius is None and lost >= risk):
        raise Error(f"{len(samples) - count:,} of {len(samples):,} runs diverged: too many for this ellipsoid.")
    start_is_known = steps > 1 and not np.ptp(finite[:, 0], axis=0).any()
    dimension = size * (steps - start_is_known) if whole else size
    if radius is None:
        radius = chebyshev_radius(dimension, count, risk - lost)
    mean, covariance = sample_moments(finite.reshape(count, 1, -1) if whole else finite)
    level = min(1.0, chebyshev_risk(dimension, count, radius) + lost)
    return Ellipsoid(mean.reshape(steps, size), covariance, radius, level, count, whole)


def winsorised_mean(samples: Array) -> Array:
    """The mean of finite samples (count, *shape), in which a wild one counts as only a little beyond the others.

    Each entry is clipped at 1.5 times the width of its central 90% outside that interval. For normal samples that is
    6.6 standard deviations, so their mean is the plain one.
    """
    flat, parts = samples.reshape(len(samples), -1), []
    for columns in np.array_split(flat, 1 + flat.size // _VALUES_AT_ONCE, axis=1):
        low, high = np.quantile(columns, [0.05, 0.95], axis=0)
        parts.append(np.clip(columns, low - 1.5 * (high - low), high + 1.5 * (high - low)).mean(axis=0))
    return np.concatenate(parts).reshape(samples.shape[1:])


def sample_moments(samples: Array) -> tuple[Array, Array]:
    """The mean (steps, n) and unbiased covariance (steps, n, n) of runs (count, steps, n)."""
    deviation = samples - samples[0]
    shift = deviation.mean(axis=0)
    deviation -= shift
    covariance = deviation.transpose(1, 2, 0) @ deviation.transpose(1, 0, 2)
    return samples[0] + shift, covariance / (len(samples) - 1)


def _runs(run: ArrayLike, shape: tuple[int, ...]) -> Array:
    runs = floats("A run", run)
    if runs.shape[-len(shape) :] != shape:
        raise Error(
            f"A run in this region has shape {shape}, not {runs.shape}. Put time first and include the starting state."
        )
    return runs


def _verdict(inside: NDArray[np.bool_] | np.bool_) -> bool | NDArray[np.bool_]:
    return inside if isinstance(inside, np.ndarray) and inside.ndim else bool(inside)
