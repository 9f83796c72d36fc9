"""Forecasts at inputs that lie between the levels in the logs."""

import numpy as np
import pytest
from identification.rigs import OVEN, STEPPED_VALVE, VALVE, altered
from scipy import stats

import gpcontrol as gpc
from gpcontrol.model import Gaps


@pytest.fixture(scope="module")
def valve():
    return STEPPED_VALVE.model.fit(STEPPED_VALVE.logs(0, runs=1, steps=500), backtest=False)


def test_a_dead_band_between_the_logged_levels_stays_in_the_tube(valve):
    assert STEPPED_VALVE.trial(valve, 0, profiles=4)[0] > 0.9
    assert STEPPED_VALVE.trial(altered(valve, gaps=None), 0, profiles=4)[0] < 0.6


def test_at_the_logged_levels_the_tube_is_no_wider(valve):
    u = np.repeat(STEPPED_VALVE.levels, 8)[:, None]
    one, other = (gpc.forecast(m, u, x0=[0.0], rollouts=200, workers=1) for m in (valve, altered(valve, gaps=None)))
    assert np.allclose(one.upper, other.upper)


def test_a_smooth_plant_keeps_its_narrow_tube():
    oven = OVEN.model.fit(OVEN.logs(0, runs=4, steps=200), backtest=False)
    assert OVEN.coverage(oven, 0)[1] < 1.05 * OVEN.coverage(altered(oven, gaps=None), 0)[1]


def test_gaps_are_saved(valve, tmp_path):
    valve.save(tmp_path / "valve.gpc")
    before, after = (
        gpc.forecast(model, np.full((20, 1), 0.2), x0=[0.0], rollouts=100, workers=1)
        for model in (valve, gpc.load(tmp_path / "valve.gpc"))
    )
    assert np.array_equal(before.runs.states, after.runs.states)


def test_only_a_bend_is_doubted():
    points, noise = np.repeat(np.arange(8.0), 5)[:, None], np.array([1e-3])
    assert not len(Gaps.of(points, [0], lambda z: 3 * z + 1, noise).signals)
    kinked = Gaps.of(points, [0], lambda z: np.maximum(z - 4, 0), noise)
    assert kinked.ends.tolist() == [[3, 4], [4, 5]]


def test_the_offset_is_normal_lasts_and_fades_towards_the_levels():
    """Each step takes this plant to its input, so what is left over is the offset."""
    plant = gpc.Plant(lambda x, u: [u[0]], dt=1.0, states={"x": (-1, 9)}, inputs={"u": (-1, 9)})
    u = np.random.default_rng(0).uniform(0, 8, 50)
    log = gpc.read_log({"x": np.roll(u, 1), "u": u}, plant, period=1.0)
    model = gpc.UncertainPlant(plant).fit(log, residual=False).replace(noise_std=np.zeros(1), start_std=np.zeros(1))
    model = altered(
        model, gaps=Gaps(np.array([1, 1], np.int32), np.array([[1.0, 3], [5, 6]]), np.array([[0.01], [0.02]]))
    )

    inputs = np.array([2.0, 1.2, 5.5, 1.0, 4.0])
    states = gpc.forecast(model, inputs[:, None], x0=[0.0], rollouts=4000, workers=1).runs.states
    middle, aside, other, level, outside = (states[:, 1:, 0] - inputs).T
    assert np.allclose(aside, 0.6 * middle)
    assert np.abs([level, outside]).max() < 1e-12
    assert abs(np.corrcoef(middle, other)[0, 1]) < 0.05
    for offsets in (middle / 0.01, other / 0.02):
        assert stats.kstest(offsets, "norm").statistic < 0.03


def test_a_forecast_between_two_logged_levels_says_so():
    rig = VALVE.but(levels=(-1, 1))
    model = rig.model.fit(rig.logs(0, runs=1, steps=300), backtest=False)
    between, logged = (gpc.forecast(model, np.full((5, 1), u), x0=[0.0], rollouts=100, workers=1) for u in (0.3, 1.0))
    assert "The logs never have opening between -1 and 1" in between.verdict
    assert logged.verdict == model.verdict
