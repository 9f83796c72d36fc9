"""Boxes, functions and histories as starts, tubes of functions, and tubes of states that saturate."""

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol import stats

PLANT = gpc.Plant(
    lambda x, u: [0.9 * x[0] + u[0], 0.5 * x[1]], dt=1, states={"a": (-9, 9), "b": (-9, 9)}, inputs={"u": (-5, 5)}
)
MODEL = gpc.UncertainPlant(PLANT, noise_std=0.1, measurement_std=0.2)


def forecast(controller=(0.0,) * 5, **options):
    return gpc.forecast(MODEL, controller, workers=1, **options)


def test_a_box_of_starts_is_uniform():
    starts = forecast(x0={"b": 2, "a": (-1, 3)}).trajectories[:, 0]
    np.testing.assert_allclose(np.quantile(starts[:, 0], [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.15)
    np.testing.assert_array_equal(starts[:, 1], 2)


def test_a_function_draws_the_starts_and_follows_the_seed():
    def circle(rng, n):
        angle = rng.uniform(0, 7, n)
        return np.column_stack([np.cos(angle), np.sin(angle)])

    first, again, other = (forecast(x0=circle, seed=seed).trajectories[:, 0] for seed in (0, 0, 1))
    np.testing.assert_allclose(np.hypot(*first.T), 1)
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_history_starts_from_the_kalman_filters_estimate():
    rng = np.random.default_rng(0)
    table = {"a": rng.normal(1, 0.2, 30), "b": rng.normal(0, 0.2, 30), "u": np.full(30, 0.1)}
    mean, variance = table["a"][0], 0.04
    for reading in table["a"][1:]:
        mean, variance = 0.9 * mean + 0.1, 0.81 * variance + 0.01
        gain = variance / (variance + 0.04)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
    starts = forecast(history=gpc.read_log(table, PLANT, period=1), rollouts=20_000).trajectories[:, 0, 0]
    assert starts.mean() == pytest.approx(mean, abs=0.003)
    assert starts.var() == pytest.approx(variance, rel=0.04)


@pytest.mark.parametrize("effort", [lambda x, u: u[0] - x[1], lambda x, u: float(u[0]) - float(x[1])])
def test_the_tube_of_a_function_holds_it_on_fresh_runs(effort):
    result, fresh = (forecast(lambda x: [-0.5 * x[0]], x0=[2, 1], steps=10, seed=seed) for seed in (0, 1))
    inside = result.tube(of=effort).contains(fresh.inputs - fresh.trajectories[:, :-1, 1:])
    assert 0.94 < inside.mean() < 0.985


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of the two"),
        ({"x0": [0, 0], "history": "run.csv"}, "one of the two"),
        ({"history": "run.csv"}, "read_log"),
        ({"x0": {"a": (2, 1), "b": 0}}, "lower first"),
        ({"x0": {"a": (0, 1)}}, "must name exactly"),
        ({"x0": lambda rng, n: np.zeros((3, 2))}, "n finite rows"),
    ],
)
def test_bad_starts_are_refused(options, message):
    with pytest.raises(gpc.Error, match=message):
        forecast(**options)


def test_a_tube_stops_where_its_state_saturates_and_keeps_its_level():
    def fills(rng, count):
        level = np.outer(rng.lognormal(0, 0.4, count), np.arange(30))
        return (np.minimum(level, 10) + rng.normal(0, 0.05, level.shape))[:, :, None]

    rng, coverage = np.random.default_rng(0), []
    for _ in range(60):
        samples = fills(rng, 1000)
        tube = stats.conformal_tube(samples, 0.05, 0.9)
        assert tube.upper.max() <= samples.max()
        coverage.append(tube.contains(fills(rng, 4000)).mean())
    assert np.mean(np.array(coverage) >= 0.95) >= 0.8
    assert np.mean(coverage) < 0.975
