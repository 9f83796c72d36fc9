"""What logs barely show: the local offsets of stored models, and the meaning of a state that the logs lack."""

import numpy as np
import pytest
from identification.rigs import TWO_TANKS, altered
from scipy import stats

import gpcontrol as gpc
from gpcontrol.model import BANDS, LocalOffsets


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


@pytest.mark.parametrize("seed", [0, 1, 8])
def test_a_true_start_of_an_unlogged_state_that_the_constants_have_rescaled(seed):
    model = TWO_TANKS.model.fit(TWO_TANKS.logs(seed, runs=1, steps=800), backtest=False)
    usual = model.posterior.starts["upper"].value
    assert usual > 1.15 * TWO_TANKS.x0[1]
    coverage, width = TWO_TANKS.coverage(model, seed)
    assert coverage > 0.9
    # A run that starts as the log did needs none of that doubt.
    assert TWO_TANKS.but(x0=[1.5, usual]).coverage(model, seed)[1] < 0.6 * width
