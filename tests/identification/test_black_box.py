"""Models from inputs and outputs alone, on random linear plants whose output has a slow disturbance."""

import numpy as np
import pytest
from identification.rigs import altered
from printed import flowing
from scipy import signal

import gpcontrol as gpc

FITTED, TRIED = 400, 300
BOX = gpc.Plant(None, dt=1.0, states={"y": (-6, 6)}, inputs={"u": (-1, 1)})


def record(seed):
    """Two levels of the input, the readings, and the part of them that no model could forecast."""
    rng, rows = np.random.default_rng(seed), FITTED + TRIED
    u = np.repeat(rng.choice([-1.0, 1.0], rows), 4)[:rows]
    poles = rng.uniform([0.6, 0], [0.95, 0.7])
    response = signal.lfilter([0] * rng.integers(1, 4) + [1, rng.uniform()], np.poly(poles), u)
    disturbance = signal.lfilter([0.025], [1, -0.97], rng.standard_normal(rows)) + 0.02 * rng.standard_normal(rows)
    return u, response / response.std() + disturbance, disturbance


def fitted(u, y, **options):
    log = gpc.read_log({"y": y[:FITTED], "u": u[:FITTED]}, BOX, period=1.0)
    return gpc.UncertainPlant(BOX).fit(log, backtest=False, **options), log


def run_free(model, log, u):
    return gpc.forecast(model, u[FITTED - 1 : -1, None], history=log, rollouts=300, workers=1)


@pytest.mark.parametrize("seed", range(6))
def test_the_forecast_errs_by_little_more_than_the_disturbance(seed):
    u, y, disturbance = record(seed)
    result = run_free(*fitted(u, y), u)
    error = np.sqrt(np.mean((result.mean[1:, 0] - y[FITTED:]) ** 2))
    assert error < 1.4 * np.sqrt(np.mean(disturbance[FITTED:] ** 2))
    tube = result.tube(measured=True)
    assert tube.bounded
    assert np.mean((tube.lower[1:, 0] <= y[FITTED:]) & (y[FITTED:] <= tube.upper[1:, 0])) > 0.99


def test_needless_lags_do_not_make_draws_of_a_stable_plant_blow_up():
    u, y, _ = record(1)
    model, log = fitted(u, y, lags=4)
    unrestricted = altered(model, stable=False)
    assert np.abs(run_free(model, log, u).runs.states).max() < 20
    assert not np.abs(run_free(unrestricted, log, u).runs.states).max() < 20


def test_a_past_input_at_its_limit_breaks_none():
    u, y, _ = record(0)
    assert run_free(*fitted(u, y, lags=3), u).violation.count == 0


def test_a_plant_that_only_feedback_held_is_not_taken_to_be_stable():
    rng, y, u = np.random.default_rng(0), [0.0], []
    for _ in range(FITTED):
        u.append(np.clip(rng.uniform(-0.5, 0.5) - y[-1], -1, 1))
        y.append(1.05 * y[-1] + 0.3 * u[-1] + 0.01 * rng.standard_normal())
    model, _ = fitted(np.array(u), np.array(y))
    assert not model.posterior.stable
    assert gpc.forecast(model, np.zeros((20, 1)), x0=[0.2], rollouts=200, workers=1).mean[-1, 0] > 0.4


def test_stable_draws_are_saved_and_a_forecast_names_them(tmp_path):
    model, _ = fitted(*record(1)[:2])
    model.save(tmp_path / "box.gpc")
    result = gpc.forecast(gpc.load(tmp_path / "box.gpc"), np.zeros((5, 1)), x0=[0.2], rollouts=200, workers=1)
    assert "only stable linear terms were drawn" in str(result)


@pytest.fixture(scope="module")
def lagged():
    return fitted(*record(2)[:2], lags={"y": 1, "u": 3})[0]


def test_an_mpc_that_saturates_stays_feasible_on_its_own_past_inputs(lagged):
    mpc = gpc.MPC(lagged.mean_plant, horizon=10, Q={"y": 1}, R=[0.01], equilibrium={"y": 1.0}, margin=0.03)
    result = gpc.forecast(lagged, mpc, x0=[-1.5], steps=8, rollouts=100, workers=1)
    assert np.allclose(result.runs.inputs[:, :2], 1, atol=1e-4)
    assert result.violation.count == 0


def test_starts_have_stood_still_unless_they_name_a_past_value(lagged, tmp_path):
    lagged.save(tmp_path / "box.gpc")
    plant = gpc.load(tmp_path / "box.gpc").mean_plant

    def starts(**box):
        return gpc.MPC(plant, horizon=5, Q={"y": 1}, R=[1], start=box).draw(np.random.default_rng(0), 200).T

    y, before, *inputs = starts(y=(1, 2))
    assert np.array_equal(y, before)
    assert 1 <= y.min() < 1.1
    assert not np.ptp(inputs, axis=0).any()
    assert 0.9 < np.abs(inputs).max() <= 1
    assert np.ptp(starts(**{"y": (1, 2), "y[-1]": (0, 1)})[:2], axis=0).min() > 0


def test_a_controller_says_what_was_drawn_and_its_first_reading_tells_of_the_past_too(lagged):
    mpc = gpc.MPC(lagged.mean_plant, horizon=5, Q={"y": 1}, R=[1])
    controller = gpc.distill(mpc, model=lagged, risk=0.05, confidence=0.9, workers=1)
    assert "has stood still" in flowing(controller.certificate)
    assert "start function" not in flowing(controller.certificate)
    assert "only stable linear terms" in flowing(controller.certificate)
    run = controller.start()
    run([-2.0])
    assert run.argument[:2] == pytest.approx([-2, -2], abs=0.1)
