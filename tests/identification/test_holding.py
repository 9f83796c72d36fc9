"""Holding a fitted constant at a value, against the conditional law of a bivariate normal."""

import numpy as np
import pytest
from identification.rigs import EXACT_TANK

import gpcontrol as gpc
from gpcontrol.model import Constant


@pytest.fixture(scope="module")
def model():
    return EXACT_TANK.model.fit(EXACT_TANK.logs(0, runs=1, steps=200), residual=False, backtest=False)


@pytest.mark.parametrize("deviations", [0, -2])
def test_the_other_constant_follows_its_conditional_law(model, deviations):
    rng = np.random.default_rng(0)
    drawn = model.draw(rng, 200_000).parameters.T
    (drain, gain), correlation = (Constant(each.mean(), each.std(), 0) for each in drawn), np.corrcoef(drawn)[0, 1]
    value = drain.value + deviations * drain.std
    held = model.draw(rng, 50_000, {"drain": value}).parameters
    assert correlation > 0.9
    np.testing.assert_allclose(held[:, 0], value)
    assert held[:, 1].mean() == pytest.approx(gain.value + deviations * correlation * gain.std, abs=0.02 * gain.std)
    assert held[:, 1].std() == pytest.approx(gain.std * np.sqrt(1 - correlation**2), rel=0.03)


def test_a_forecast_narrows_at_the_fitted_value_and_moves_at_one_that_the_logs_rule_out(model):
    free, held, blocked = (
        gpc.forecast(model, np.full((60, 1), 0.6), x0=[1.0], parameters=given, workers=1).trajectories[:, -1, 0]
        for given in (None, {"drain": model.typical_parameters["drain"]}, {"drain": 0.12})
    )
    assert held.std() < 1.05 * free.std()
    assert blocked.mean() > 1.5 * free.mean()
