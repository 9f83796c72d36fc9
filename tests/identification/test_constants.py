"""Constants and their standard errors, where the equations miss something that looks like them."""

import numpy as np
import pytest
from identification.rigs import AXIS, EXACT_TANK, FAN, LAG, OVEN, SERVO, TANK, TWO_TANKS, Rig

import gpcontrol as gpc


def test_a_servo_keeps_its_mass_and_owns_up_to_its_friction():
    model = SERVO.model.fit(SERVO.logs(0, runs=1, steps=24_000), backtest=False)
    mass, viscous, *_ = model.posterior.constants.values()
    assert mass.value == pytest.approx(95.1, rel=0.01)
    assert np.abs(SERVO.standard_scores(model)).max() < 3
    assert mass.std < 4
    assert viscous.std < 40
    # The fit for simulation would steer the run with a false speed at its start, and then take that error for noise.
    assert model.posterior.starts["speed"].value == pytest.approx(0, abs=1e-3)
    assert model.noise_std[1] < 4e-4


def test_a_gp_that_is_not_kept_still_shows_how_far_off_the_constants_may_be():
    for seed in range(3):
        model = TANK.model.fit(TANK.logs(seed), residual=False, backtest=False)
        assert not any(model.kernels)
        assert abs(model.typical_parameters["drain"] - 0.16) > 0.02
        assert np.abs(TANK.standard_scores(model)).max() < 3


def test_right_equations_keep_narrow_errors():
    """They allow for a fault that is too small to show, unless the user vouches for the equations."""
    errors = [
        [
            EXACT_TANK.model.fit(logs, backtest=False, residual=residual).posterior.constants["drain"].std
            for residual in (True, False)
        ]
        for logs in (EXACT_TANK.logs(seed, runs=1, steps=300) for seed in range(6))
    ]
    default, vouched = np.median(errors, axis=0)
    assert vouched < 0.002
    assert vouched < default < 2.5 * vouched


@pytest.mark.parametrize("seed", [1, 4, 6])
def test_a_fault_too_small_to_keep_a_gp_still_widens_the_errors(seed):
    """Without that, the dry friction of these fits lies 4 to 10 standard errors from the truth."""
    model = FAN.model.fit(FAN.logs(seed, runs=1, steps=1000), backtest=False, residual=False)
    assert np.abs(FAN.standard_scores(model)).max() < 3


def test_a_gp_that_rescales_an_unlogged_state_does_not_make_its_gain_look_sure():
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + p[0] * x[1] - p[1] * np.sqrt(x[0]), x[1] + p[2] * (u[0] - x[1])],
        dt=1.0,
        states={"level": (0, 5), "flow": (0, 1.2)},
        inputs={"pump": (0.2, 1)},
        parameters={"gain": (0.001, 0.01), "drain": (0.0002, 0.005), "lag": (0.002, 0.05)},
    )
    rig = Rig(
        gpc.UncertainPlant(plant, unknown=["gain", "drain", "lag"]),
        lambda x, u, gain: [
            x[0] + 0.003 * x[1] + 0.0002 * np.sin(6 * x[1]) - 0.0016 * np.abs(x[0]) ** 0.58,
            x[1] + 0.01 * (u - x[1]),
        ],
        x0=[1.0, 0.6],
        noise=[1e-4, 0],
        sensor=[0.002, 0],
        offset=[0, 0],
        unlogged=["flow"],
        constants={"gain": 0.003, "drain": 0.0016, "lag": 0.01},
        hold=600,
    )
    model = rig.model.fit(rig.logs(0, runs=1, steps=24_000), backtest=False)
    assert np.abs(rig.standard_scores(model)).max() < 3


def test_segments_that_start_in_motion_do_not_raise_the_noise():
    u, readings = AXIS.but(sensor=[1e-8, 0]).record(np.random.default_rng(0), 3000)
    rows = np.flatnonzero(np.arange(3001) % 500 < 450)
    table = {"time": 0.001 * rows, "position": readings[rows, 0], "force": u[rows]}
    model = AXIS.model.fit(gpc.read_log(table, AXIS.model.plant, unlogged=["speed"]), residual=False, backtest=False)
    assert model.noise_std[1] == pytest.approx(AXIS.noise[1], rel=0.25)


def test_doubt_of_a_gps_size_reaches_the_standard_errors(monkeypatch):
    logs = OVEN.logs(0, runs=4, steps=200)
    doubted = OVEN.model.fit(logs, backtest=False).posterior.constants["gain"]
    monkeypatch.setattr("gpcontrol.identification._uncertainty._MOST_DOUBT", 1.0)
    trusted = OVEN.model.fit(logs, backtest=False).posterior.constants["gain"]
    assert doubted.std > 1.1 * trusted.std


def test_a_start_that_absorbed_a_fault_is_corrected_and_doubted():
    """The equations lack a source of heat. The GP puts it in the temperature, and the fit without one in the start."""
    kernel = gpc.kernels.SquaredExponential(lengthscale=2.0, std=0.01)
    shifting = gpc.UncertainPlant(LAG.model.plant, unknown=["slow", "fast"], kernel=[kernel, None])
    sunlit = LAG.but(step=lambda x, u, gain: np.array(LAG.step(x, u, gain)) + np.array([[0.03], [0]]))
    right, shifted = (
        shifting.fit(rig.logs(0, runs=1, steps=300), keep="kernel", backtest=False) for rig in (LAG, sunlit)
    )
    plain = LAG.model.fit(LAG.logs(0, runs=1, steps=300), residual=False, backtest=False)
    assert right.start_std[1] < 1.25 * plain.start_std[1]
    assert shifted.posterior.starts["heat"].value == pytest.approx(LAG.x0[1], abs=0.1)
    assert shifted.start_std[1] > 0.3


def test_a_gp_leaves_an_unlogged_state_its_meaning():
    """Left free, these GPs rescale the upper level, and forecasts from a stated one err two to four times as much."""
    ratios = []
    for seed in (12, 42, 60):
        logs = TWO_TANKS.logs(seed, runs=1, steps=800)
        default, plain = (TWO_TANKS.model.fit(logs, backtest=False, residual=residual) for residual in (True, False))
        assert any(default.kernels)
        upper = plain.posterior.starts["upper"].value
        assert default.posterior.starts["upper"].value == pytest.approx(upper, abs=0.15)
        errors = [TWO_TANKS.trial(model, seed, steps=150, profiles=3)[2] for model in (default, plain)]
        ratios.append(errors[0] / errors[1])
    assert max(ratios) < 1.5
    assert np.exp(np.mean(np.log(ratios))) < 1.1


@pytest.mark.parametrize("seed", [15, 25])
def test_a_constant_that_the_gp_moves_far_is_in_doubt(seed):
    """These logs often rest, where the friction is highest. The GP then takes the smaller friction in motion."""
    model = FAN.model.fit(FAN.logs(seed, runs=3, steps=400), backtest=False)
    assert model.typical_parameters["dry"] > 13
    assert np.abs(FAN.standard_scores(model)).max() < 3


def test_a_known_start_does_not_vary_as_the_logged_ones_did():
    logs = [LAG.but(x0=[0.0, heat]).logs(seed, runs=1)[0] for seed, heat in enumerate([-1, -0.5, 0, 0.4, 0.8, 1.2])]
    sure = gpc.UncertainPlant(LAG.model.plant, unknown=["slow", "fast"], start_std={"heat": 0.01})
    models = [model.fit(logs, backtest=False) for model in (LAG.model, sure)]

    def spread(model, x0):
        return gpc.forecast(model, np.zeros((1, 1)), x0=x0, rollouts=1000, workers=1).runs.states[:, 0, 1].std()

    assert spread(models[0], LAG.x0) > 0.5
    assert spread(models[1], LAG.x0) == pytest.approx(0.01, rel=0.1)
    assert spread(models[1], {"temperature": 0.0}) > 0.5
    assert LAG.trial(models[1], 0, profiles=3)[0] > 0.95
