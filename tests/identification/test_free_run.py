"""Fits that are judged by running free: when the GP stays, what it leaves to the constants, and real rigs."""

import numpy as np
import pandas as pd
import pytest
from identification.rigs import AXIS, BLACK_BOX, EXACT_TANK, LAG, ROUGH_AXIS, SPRING, Rig

import gpcontrol as gpc


def test_a_gp_that_has_nothing_to_learn_is_dropped():
    for rig in (EXACT_TANK, LAG):
        assert not any(any(rig.model.fit(rig.logs(seed, runs=3), backtest=False).kernels) for seed in range(4))


def test_an_axis_of_which_only_the_position_is_logged():
    model = AXIS.model.fit(AXIS.logs(0, runs=1, steps=3000), backtest=False)
    assert not any(model.kernels)
    assert model.typical_parameters == pytest.approx(AXIS.constants, rel=0.01)
    assert np.abs(AXIS.standard_scores(model)).max() < 3


def test_the_gp_learns_friction_and_leaves_the_mass_alone():
    logs = ROUGH_AXIS.logs(0, runs=1, steps=2000)
    default, plain = (ROUGH_AXIS.model.fit(logs, backtest=False, residual=residual) for residual in (True, False))
    (coverage, _, error), (*_, plain_error) = (ROUGH_AXIS.trial(model, 0, steps=300) for model in (default, plain))
    assert error < 0.5 * plain_error
    assert coverage > 0.9
    assert default.typical_parameters["mass"] == pytest.approx(80, rel=0.04)
    assert np.abs(ROUGH_AXIS.standard_scores(default)).max() < 3
    # A GP on the position would change what the unlogged speed means, and so where a forecast starts.
    assert [kernel is not None for kernel in default.kernels] == [False, True]


def test_an_unstable_plant_logged_under_feedback():
    def balance(x, u, p):
        return [x[0] + 0.05 * x[1], x[1] + 0.05 * (p[0] * np.sin(x[0]) + p[1] * u[0])]

    signals = {"states": {"angle": (-1, 1), "rate": (-4, 4)}, "inputs": {"torque": (-9, 9)}}
    plant = gpc.Plant(balance, dt=0.05, parameters={"gravity": (2, 30), "gain": (0.2, 5)}, **signals)
    rng, x, rows = np.random.default_rng(0), np.zeros(2), []
    for push in np.repeat(rng.uniform(-2, 2, 60), 10):
        u = push - 14 * x[0] - 4 * x[1]
        rows.append([x[0] + rng.normal(0, 0.002), u])
        x = balance(x, [u], [10, 1.5]) + rng.normal([0, -0.05 * np.tanh(4 * x[1])], [0, 0.003])
    log = gpc.read_log(np.array(rows), plant, columns=["angle", "torque"], period=0.05, unlogged=["rate"])
    model = gpc.UncertainPlant(plant, unknown=["gravity", "gain"]).fit(log, steps=12, workers=1, rollouts=300)
    assert model.typical_parameters == pytest.approx({"gravity": 10, "gain": 1.5}, rel=0.15)
    assert model.trust != "failed"
    assert model.backtest.rmse["angle"] < 0.03


@pytest.mark.parametrize("seed", range(2))
def test_a_delay_that_only_the_gp_links_to_the_reading(seed):
    signals = {"dt": 1.0, "states": {"level": (-3, 3), "sent": (-1, 1)}, "inputs": {"pump": (-1, 1)}}
    rig = Rig(
        gpc.UncertainPlant(gpc.Plant(lambda x, u: [0.8 * x[0], u[0]], **signals)),
        lambda x, u, gain: [0.8 * x[0] + 0.3 * np.tanh(2 * x[1]), u + 0 * x[1]],
        x0=[0.0, 0.0],
        noise=[0.005, 0],
        sensor=[0.01, 0],
        offset=[0, 0],
        unlogged=["sent"],
        hold=3,
    )
    model = rig.model.fit(rig.logs(seed, runs=2, steps=150), backtest=False)
    coverage, width = rig.coverage(model, seed)
    assert model.noise_std.max() < 0.02
    assert coverage > 0.8
    assert width < 0.3


def test_thirty_rows_with_no_equations_give_wide_tubes_and_not_wrong_ones():
    rig = BLACK_BOX.but(offset=[0.0])
    models = {seed: rig.model.fit(rig.logs(seed, runs=1, steps=29)) for seed in range(20)}
    assert min(rig.coverage(model, seed, steps=30)[0] for seed, model in models.items()) > 0.8
    assert "only 29 steps" in models[0].verdict


@pytest.mark.parametrize("seed", [0, 9])
def test_a_fit_for_simulation_keeps_the_process_noise_that_it_has_followed(seed):
    rig = BLACK_BOX.but(offset=[0.0])
    model = rig.model.fit(rig.logs(seed, runs=1, steps=110), backtest=False)
    assert model.noise_std[0] > rig.noise[0] / 2
    assert rig.trial(model, seed, profiles=3)[0] > 0.95


def test_a_gp_is_in_more_doubt_beyond_the_logs():
    model = SPRING.model.fit(SPRING.logs(2, runs=1, steps=400), backtest=False, lags=1)
    assert SPRING.trial(model, 2)[0] > 0.8  # This input takes the spring a quarter further than the log went.


def test_too_many_gps_are_refused_at_once():
    plant = gpc.Plant(None, dt=1, states={f"x{i}": (-1, 1) for i in range(20)}, inputs={"u": (-1, 1)})
    with pytest.raises(gpc.Error, match="at most 12 states"):
        gpc.UncertainPlant(plant).fit([])


def test_the_cascaded_tanks(shared):
    def tanks(x, u, p):
        upper, lower = np.sqrt(np.maximum(x - np.array([0, p[5]]), 0.001))
        filled = x[0] + 4 * (p[3] * u[0] - p[0] * upper)
        below = x[1] + 4 * (p[1] * upper - p[2] * lower) + p[4] * np.maximum(filled - 10, 0)
        return [np.minimum(filled, 10), np.minimum(below, 10)]

    limits = {f"k{i}": (0.005, 0.15) for i in range(1, 5)} | {"k5": (0, 1), "offset": (-1, 2.5)}
    plant = gpc.Plant(tanks, dt=4, states={"upper": (0, 12), "y": (0, 12)}, inputs={"u": (0, 7)}, parameters=limits)
    table = pd.read_csv(shared / "data" / "cascaded-tanks.csv")
    log = gpc.read_log({"u": table.uEst, "y": table.yEst}, plant, period=4, unlogged=["upper"])
    model = gpc.UncertainPlant(plant, unknown=list(limits)).fit(log, backtest=False)
    readings = table.yVal.to_numpy()
    result = gpc.forecast(model, table.uVal.to_numpy()[:-1], x0={"y": readings[0]}, rollouts=500, workers=1)
    tube = result.tube(measured=True)
    assert np.sqrt(np.mean((result.mean[:, 1] - readings) ** 2)) <= 0.25
    assert np.mean((tube.lower[:, 0] <= readings) & (readings <= tube.upper[:, 0])) >= 0.99
    assert np.mean(tube.upper - tube.lower) / 2 <= 1.5


def test_the_dc_motor(shared):
    plant = gpc.Plant(None, dt=1, states={"y": (-500, 6500)}, inputs={"u": (0, 5)})
    table = pd.read_csv(shared / "data" / "dc-motor.csv")
    log = gpc.read_log(table[:500], plant)
    model = gpc.UncertainPlant(plant).fit(log, backtest=False)
    result = gpc.forecast(model, table.u.to_numpy()[499:-1], history=log, rollouts=200, workers=1)
    assert np.sqrt(np.mean((result.mean[1:, 0] - table.y[500:]) ** 2)) <= 50
