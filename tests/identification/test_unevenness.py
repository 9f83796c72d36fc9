"""Tubes on plants whose noise is not one level of independent normal noise."""

import numpy as np
import pytest
from identification.rigs import DRIFTING_VALVE, KICKED_VALVE, TURBULENT_VALVE, VALVE

import gpcontrol as gpc

SEEDS = range(8)


def fits(rig):
    return [rig.model.fit(rig.logs(seed, runs=1, steps=500), backtest=False) for seed in SEEDS]


# Tubes at the likeliest noise cover about 0.6 of the first rig's runs and of the last's, and 0.9 of the second's.
@pytest.mark.parametrize(("rig", "least"), [(TURBULENT_VALVE, 0.85), (DRIFTING_VALVE, 0.9), (KICKED_VALVE, 0.9)])
def test_the_tube_allows_for_the_largest_errors(rig, least):
    covered = [rig.trial(model, seed, steps=100, profiles=2)[0] for seed, model in enumerate(fits(rig))]
    assert np.mean(covered) > least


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
