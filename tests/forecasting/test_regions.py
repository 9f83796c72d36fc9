import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as oracle

import gpcontrol as gpc
from gpcontrol import stats


def test_tubes_fall_short_of_their_level_no_more_often_than_the_confidence_allows():
    rng, short = np.random.default_rng(0), 0
    for _ in range(1500):
        tube = stats.conformal_tube(rng.standard_cauchy((120, 3)), 0.1, 0.9)
        short += np.prod(oracle.cauchy.cdf(tube.upper) - oracle.cauchy.cdf(tube.lower)) < 0.9
    # With 90 scored samples the threshold is the 86th, which falls short with this probability.
    expected = oracle.binom.sf(85, 90, 0.9)
    assert expected <= 0.1 < oracle.binom.sf(84, 90, 0.9)
    assert short / 1500 == pytest.approx(expected, abs=0.02)


@given(st.floats(0.01, 0.9), st.floats(0.1, 0.999))
def test_the_stated_number_of_samples_is_enough_and_one_fewer_is_refused(risk, confidence):
    needed = stats.conformal_samples_needed(risk, confidence)
    samples = np.random.default_rng(0).standard_normal((needed, 2))
    assert stats.conformal_tube(samples, risk, confidence).bounded
    assert 1 - (1 - risk) ** (needed - max(10, needed // 4)) >= confidence - 1e-12
    with pytest.raises(gpc.Error, match=f"at least {needed} "):
        stats.conformal_tube(samples[1:], risk, confidence)


@given(st.floats(1e-9, 1e9), st.floats(-1e3, 1e3))
def test_a_tube_does_not_depend_on_units(scale, shift):
    samples = np.random.default_rng(0).standard_normal((200, 4, 2))
    tube, other = (stats.conformal_tube(s, 0.1, 0.9) for s in (samples, (samples + shift) * [scale, 1]))
    assert other.upper / [scale, 1] - shift == pytest.approx(tube.upper, abs=1e-8)


def test_samples_that_are_not_finite_count_as_outside():
    samples = np.random.default_rng(0).standard_normal((2000, 5))
    clean = stats.conformal_tube(samples, 0.05, 0.95)
    samples[::50, 3] = np.nan
    tube = stats.conformal_tube(samples, 0.05, 0.95)
    assert tube.upper.mean() > clean.upper.mean()
    assert tube.contains(samples[500:]).mean() >= 0.95
    samples[::10, 3] = np.inf
    assert not stats.conformal_tube(samples, 0.05, 0.95).bounded


def test_an_entry_that_never_moves_has_no_width():
    samples = np.random.default_rng(0).standard_normal((200, 3)) * [0, 0, 1] + [0, 7, 0]
    tube = stats.conformal_tube(samples, 0.1, 0.9)
    assert (tube.upper - tube.lower)[:2] == pytest.approx(0, abs=1e-9)
    assert tube.contains([0, 7, 0]) is True
    assert tube.contains([1e-6, 7, 0]) is False


def test_the_paper_s_band_has_level_0_92_for_a_step_and_none_for_a_trajectory():
    assert stats.chebyshev_risk(4, 100, 10) == pytest.approx(0.08, abs=1e-4)
    assert stats.chebyshev_risk(400, 100, 10) == 1
    with pytest.raises(gpc.Error, match="8001 rollouts"):
        stats.chebyshev_radius(400, 8000, 0.05)


@given(st.integers(1, 500), st.floats(0.01, 0.5), st.floats(1.01, 20))
def test_the_chebyshev_sample_size_is_the_least_that_reaches_the_level(dimension, risk, excess):
    radius = excess * np.sqrt(dimension / risk)
    count = stats.chebyshev_samples_needed(dimension, radius, risk)
    assert stats.chebyshev_risk(dimension, count, radius) <= risk * (1 + 1e-12)
    assert stats.chebyshev_risk(dimension, count - 1, radius) > risk * (1 - 1e-12)
    assert stats.chebyshev_radius(dimension, count, risk) <= radius * (1 + 1e-9)


@pytest.mark.parametrize("whole", [True, False])
def test_an_ellipsoid_holds_what_lies_within_its_mahalanobis_radius(whole):
    rng = np.random.default_rng(0)
    samples, fresh = np.split(rng.standard_normal((900, 4, 2)).cumsum(axis=1) * [1e-4, 1e3], [400])
    samples[:, 0] = fresh[:, 0] = 0.1
    ellipsoid = stats.chebyshev_ellipsoid(samples, whole=whole, risk=0.05, confidence=0.95, radius=2.5)
    blocks = [np.s_[:, 1:]] if whole else [np.s_[:, t] for t in (1, 2, 3)]
    inside = np.ones(500, dtype=bool)
    for block in blocks:
        old, new = samples[block].reshape(400, -1), fresh[block].reshape(500, -1)
        inside &= np.sum((new - old.mean(0)) @ np.linalg.inv(np.cov(old.T)) * (new - old.mean(0)), axis=1) < 2.5**2
    assert 0.3 < inside.mean() < 0.95
    assert np.array_equal(ellipsoid.contains(fresh), inside)
    assert ellipsoid.risk == stats.chebyshev_risk(6 if whole else 2, 400, 2.5)


def test_the_chebyshev_level_holds_for_a_distribution_that_nearly_attains_it():
    rng, outside = np.random.default_rng(0), []
    for _ in range(1500):
        samples = rng.choice([-1, 0, 1], (31, 1, 1), p=[0.04, 0.92, 0.04]) + 1e-3 * rng.standard_normal((31, 1, 1))
        outside.append(
            not stats.chebyshev_ellipsoid(samples[1:], whole=True, risk=0.1, confidence=0.9).contains(samples[0])
        )
    assert 0.02 < np.mean(outside) <= 0.1
