"""What logs barely show: places that they only pass through, and the meaning of a state that they lack."""

import numpy as np
import pytest
from identification.rigs import EXACT_TANK, FAN, TWO_TANKS, altered
from scipy import stats

import gpcontrol as gpc
from gpcontrol.model import BANDS, LocalOffsets


@pytest.fixture(scope="module")
def fan():
    return FAN.model.fit(FAN.logs(3, runs=1, steps=1000), backtest=False)


def test_a_run_that_stays_where_the_logs_only_passed_stays_in_its_tube(fan):
    duty = np.full((80, 1), 0.125)  # Barely enough to turn.
    truth = FAN.simulate(np.random.default_rng(0), 400, len(duty), lambda t, y: duty[t, 0])[0]

    def coverage(model):
        result = gpc.forecast(model, duty, x0=[0.0], rollouts=500, workers=1)
        return np.mean(np.all((result.lower <= truth) & (truth <= result.upper), axis=(1, 2)))

    assert coverage(fan) > 0.95
    assert coverage(altered(fan, local=None)) < 0.5


def test_local_offsets_are_saved(fan, tmp_path):
    fan.save(tmp_path / "fan.gpc")
    duty = np.full((20, 1), 0.125)
    before, after = (
        gpc.forecast(model, duty, x0=[0.0], rollouts=100, workers=1) for model in (fan, gpc.load(tmp_path / "fan.gpc"))
    )
    assert np.array_equal(before.runs.states, after.runs.states)


def test_local_offsets_are_normal_and_last_while_a_run_stays_in_its_band():
    """Each step takes this plant to its input, so the input chooses the band, and what is left over is the offset."""
    plant = gpc.Plant(lambda x, u: [u[0]], dt=1.0, states={"x": (-4, 20)}, inputs={"u": (-4, 20)})
    u = np.random.default_rng(0).uniform(0, BANDS, 50)
    log = gpc.read_log({"x": np.roll(u, 1), "u": u}, plant, period=1.0)
    rarity = np.zeros((1, BANDS))
    rarity[0, [3, 9]] = 1.0, 0.5
    model = gpc.UncertainPlant(plant).fit(log, residual=False).replace(noise_std=np.zeros(1), start_std=np.zeros(1))
    model = altered(model, local=LocalOffsets(np.array([[0.0], [BANDS]]), rarity, np.array([0.01])))

    places = np.array([3.5, 3.5, 9.5, 5.5, 3.5, 17.5, 0.0])
    runs = gpc.forecast(model, places[1:, None], x0=places[:1], rollouts=4000, workers=1).runs
    first, again, other, usual, back, beyond = (runs.states[:, 1:, 0] - places[1:]).T
    assert np.allclose(first, again)
    assert np.allclose(first, back)
    assert np.abs([usual, beyond]).max() < 1e-12
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.05
    for offsets in (first / 0.01, other / 0.005):
        assert stats.kstest(offsets, "norm").statistic < 0.03


def test_only_bands_with_few_rows_are_rare():
    states = np.append(np.random.default_rng(0).uniform(8, 16, 1000), [0.0, 1.5])[:, None]
    (rarity,) = LocalOffsets.of(states, np.ones(1)).rarity
    assert rarity[:8].min() > 0.9
    assert not rarity[8:].any()


def test_right_equations_keep_their_narrow_tubes():
    ratios = []
    for seed in range(8):
        model = EXACT_TANK.model.fit(EXACT_TANK.logs(seed, runs=1, steps=300), backtest=False)
        ratios.append(EXACT_TANK.coverage(model, seed)[1] / EXACT_TANK.coverage(altered(model, local=None), seed)[1])
    assert np.mean(ratios) < 1.1


@pytest.mark.parametrize("seed", [0, 1, 8])
def test_a_true_start_of_an_unlogged_state_that_the_constants_have_rescaled(seed):
    model = TWO_TANKS.model.fit(TWO_TANKS.logs(seed, runs=1, steps=800), backtest=False)
    usual = model.posterior.starts["upper"].value
    assert usual > 1.15 * TWO_TANKS.x0[1]
    coverage, width = TWO_TANKS.coverage(model, seed)
    assert coverage > 0.9
    # A run that starts as the log did needs none of that doubt.
    assert TWO_TANKS.but(x0=[1.5, usual]).coverage(model, seed)[1] < 0.6 * width
