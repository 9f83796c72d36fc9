"""Tubes on plants whose noise is not one level of independent normal noise."""

import numpy as np
import pytest
from identification.rigs import DRIFTING_VALVE, KICKED_VALVE, TURBULENT_VALVE, VALVE

import gpcontrol as gpc
from gpcontrol.identification import _unevenness
from gpcontrol.identification._linearise import NotFiniteError

SEEDS = range(8)


def fits(rig):
    return [rig.model.fit(rig.logs(seed, runs=1, steps=500), backtest=False) for seed in SEEDS]


# Tubes at the likeliest noise cover about 0.6 of the first rig's runs and of the last's, and 0.9 of the second's.
@pytest.mark.parametrize(("rig", "least"), [(TURBULENT_VALVE, 0.93), (DRIFTING_VALVE, 0.95), (KICKED_VALVE, 0.9)])
def test_the_tube_is_sized_for_the_loudest_part(rig, least):
    covered = [rig.trial(model, seed, steps=100, profiles=2)[0] for seed, model in enumerate(fits(rig))]
    assert np.mean(covered) > least


@pytest.mark.parametrize("shape", [(100, 1), (500, 3), (5000, 1)])
def test_normal_errors_seldom_pass_for_kicks(shape):
    rng = np.random.default_rng(0)
    assert np.mean([_unevenness._has_kicks(rng.standard_normal(shape)) for _ in range(1000)]) < 0.03


def test_a_kick_is_seen_though_no_single_error_stands_out():
    errors = np.random.default_rng(0).standard_normal((500, 1))
    assert not _unevenness._has_kicks(errors)
    errors[200:204, 0] = [3.0, 2.6, 2.0, 1.5]
    assert _unevenness._has_kicks(errors)


def test_the_noise_is_still_raised_if_long_free_runs_diverge(monkeypatch):
    lasting = _unevenness._lasting_errors

    def diverging(fitter, fit, noise, horizon):
        if horizon > 20:
            raise NotFiniteError("diverged")
        return lasting(fitter, fit, noise, horizon)

    monkeypatch.setattr(_unevenness, "_lasting_errors", diverging)
    assert np.median([model.noise_std[0] for model in fits(KICKED_VALVE)]) > 0.02  # The likeliest is under 0.01.


def test_even_noise_keeps_its_level():
    assert np.mean([model.noise_std[0] for model in fits(VALVE)]) < 2 * VALVE.noise[0]


def test_a_sensors_lone_outliers_are_not_taken_for_kicks():
    levels = []
    for seed in SEEDS:
        u, readings = VALVE.record(np.random.default_rng(seed), 500)
        readings[50::100] += 0.3
        log = gpc.read_log({"flow": readings[:, 0], "opening": u}, VALVE.model.plant, period=1.0)
        levels.append(VALVE.model.fit(log, backtest=False).noise_std[0])
    assert np.mean(levels) < 3 * VALVE.noise[0]


@pytest.mark.parametrize(
    ("rig", "seed"), [*((DRIFTING_VALVE, seed) for seed in (0, 8, 39, 77)), (TURBULENT_VALVE, 149)]
)
def test_a_gp_is_not_kept_for_a_drift_or_for_loud_readings(rig, seed):
    """On these logs a GP gains 10 or more in log evidence, and forecasts new runs 40% worse or more."""
    assert not any(rig.model.fit(rig.logs(seed, runs=1, steps=500), backtest=False).kernels)
