from dataclasses import replace

import numpy as np
import pytest
from identification.rigs import BLACK_BOX, EXACT_TANK, LAG, PENDULUM, TANK, TANK_PLANT, TANK_SIGNALS

import gpcontrol as gpc


def regulator(x):
    return [0.6 + 0.8 * (1.3 - x[0])]


@pytest.mark.parametrize(
    ("rig", "runs", "feedback", "fits", "widest"),
    [
        pytest.param(TANK, 6, None, 12, 0.45, id="varying gain and offset"),
        pytest.param(TANK, 3, None, 12, 0.9, id="three runs"),
        pytest.param(TANK, 6, regulator, 8, 0.2, id="closed loop"),
        pytest.param(EXACT_TANK, 4, None, 16, 0.07, id="runs that do not differ"),
        pytest.param(BLACK_BOX, 6, None, 8, 0.25, id="no known dynamics"),
        pytest.param(LAG, 6, None, 6, 0.15, id="unlogged state"),
        pytest.param(PENDULUM, 6, None, 3, 0.15, id="unknown friction"),
    ],
)
def test_coverage_after_a_fit(rig, runs, feedback, fits, widest):
    """Over fresh logs and fresh runs, at risk 0.05. The bound on the width rules out covering by being vague."""
    models = [rig.model.fit(rig.logs(seed, runs), backtest=False) for seed in range(fits)]
    coverage, width = np.transpose([rig.coverage(model, seed, feedback) for seed, model in enumerate(models)])
    assert coverage.mean() >= 0.93
    assert np.median(width) < widest


def test_without_its_run_to_run_part_the_tube_fails():
    model = TANK.model.fit(TANK.logs(0, runs=12), backtest=False)
    posterior = replace(model.posterior, spread=0 * model.posterior.spread)
    assert TANK.coverage(model.replace(posterior=posterior), 0)[0] < 0.8


def test_standard_errors_of_constants_are_calibrated():
    scores = []
    for seed in range(30):
        model = EXACT_TANK.model.fit(EXACT_TANK.logs(seed, runs=1, steps=300), residual=False, backtest=False)
        drain = model.posterior.constants["drain"]
        scores.append((drain.value - 0.16) / drain.std)
    assert abs(np.mean(scores)) < 0.5
    assert 0.6 < np.std(scores) < 1.3


def test_an_unlogged_state_and_both_noises_are_recovered():
    model = LAG.model.fit(LAG.logs(0, steps=200), backtest=False)
    assert model.typical_parameters == pytest.approx({"slow": 0.06, "fast": 0.3}, rel=0.05)
    assert model.posterior.starts["heat"].value == pytest.approx(0.5, abs=0.08)
    assert model.measurement_std[0] == pytest.approx(0.01, rel=0.1)
    assert model.noise_std[0] == pytest.approx(0.002, rel=0.4)


def test_loud_sensors_do_not_bias_the_constants():
    rig = EXACT_TANK.but(noise=[0.03], sensor=[0.15])
    (log,) = rig.logs(0, runs=1, steps=20_000)
    level = np.abs(log.states[:, 0])
    regression = np.linalg.lstsq(np.column_stack([-np.sqrt(level), log.inputs])[:-1], np.diff(level))[0]
    assert regression[0] > 0.175
    model = rig.model.fit(log, residual=False, backtest=False)
    assert model.typical_parameters["drain"] == pytest.approx(0.16, rel=0.04)


def test_few_inducing_points_on_many_rows_stay_honest():
    rig = BLACK_BOX.but(offset=[0.0])
    logs = rig.logs(0, runs=2, steps=5000)
    (coarse, wide), (fine, narrow) = (
        rig.coverage(rig.model.fit(logs, backtest=False, lags=0, inducing=count, keep=["offset_std"]), 0)
        for count in (5, 64)
    )
    assert min(coarse, fine) >= 0.93
    assert narrow < wide


def test_the_tube_widens_away_from_the_logs():
    rig = BLACK_BOX.but(offset=[0.0])
    model = rig.model.fit(rig.logs(0, runs=1, steps=300), backtest=False)
    near, far = (gpc.forecast(model, np.full((1, 1), 0.6), x0=[x], workers=1) for x in (1.3, 12.0))
    assert far.trajectories[:, 1].std() > 3 * near.trajectories[:, 1].std()


def test_units_do_not_matter(tank_logs, tank_model):
    def in_millimetres(x, u, p):
        return [x[0] + 1e3 * (p[1] * u[0] / 100 - p[0] * np.sqrt(x[0] / 1e3))]

    signals = {"states": {"level": (0, 4e3)}, "inputs": {"pump": (20, 100)}, "parameters": TANK_PLANT.parameters.limits}
    model = gpc.UncertainPlant(gpc.Plant(in_millimetres, dt=1, **signals), unknown=["drain"], varying=["gain"])
    logs = [replace(log, states=1e3 * log.states, inputs=100 * log.inputs) for log in tank_logs]
    model = model.fit(logs, backtest=False)
    assert model.typical_parameters == pytest.approx(tank_model.typical_parameters, rel=0.01)
    assert model.noise_std == pytest.approx(1e3 * tank_model.noise_std, rel=0.02)


def test_gaps_and_missing_readings_are_not_taken_for_steps():
    (log,) = EXACT_TANK.logs(0, runs=1, steps=1500)
    rng = np.random.default_rng(0)
    kept = (np.arange(1501) % 50) < 40
    level = np.where(rng.random(1501) < 0.3, np.nan, log.states[:, 0])
    table = {"time": log.time[kept], "level": level[kept], "pump": log.inputs[kept, 0]}
    model = EXACT_TANK.model.fit(gpc.read_log(table, TANK_PLANT), residual=False, backtest=False)
    assert model.typical_parameters == pytest.approx({"drain": 0.16, "gain": 0.3}, rel=0.03)
    assert model.noise_std[0] < 0.008


def test_a_condition_explains_how_runs_differ_and_the_tube_stays_honest():
    parameters = TANK_PLANT.parameters.limits | {"room": (0, 40)}
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + p[1] * u[0] - p[0] * np.sqrt(x[0])], parameters=parameters, **TANK_SIGNALS
    )
    plain = gpc.UncertainPlant(plant, unknown=["drain"], varying=["gain"])
    aware = gpc.UncertainPlant(plant, unknown=["drain"], varying=["gain"], conditions=["room"])

    def rig(room):
        truth = EXACT_TANK.step
        return EXACT_TANK.but(
            model=plain, step=lambda x, u, gain: truth(x, u, gain + 0.02 * (room - 20)), gain_spread=0.015
        )

    inputs, found = np.full((40, 1), 0.6), []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        *rooms, new = rng.normal(20, 3, 8)
        logs = [rig(room).logs([seed, i], runs=1)[0].with_parameters(room=room) for i, room in enumerate(rooms)]
        truth = rig(new).simulate(rng, 200, 40, lambda t, y: 0.6)[0]
        models = [model.fit(logs, backtest=False, residual=False) for model in (plain, aware)]
        wide, narrow = (gpc.forecast(m, inputs, x0=[1.0], parameters={"room": new}, workers=1) for m in models)
        ratio = np.mean(narrow.upper - narrow.lower) / np.mean(wide.upper - wide.lower)
        found.append((narrow.region.contains(truth).mean(), ratio))
    coverage, ratio = np.mean(found, axis=0)
    assert coverage >= 0.93
    assert ratio < 0.65


def test_drawn_parameters_keep_to_their_limits_and_a_binding_limit_is_reported():
    limits = {"drain": (0.01, 0.15), "gain": (0.01, 1)}
    plant = gpc.Plant(lambda x, u, p: [x[0] + p[1] * u[0] - p[0] * np.sqrt(x[0])], parameters=limits, **TANK_SIGNALS)
    logs = EXACT_TANK.logs(0, runs=1, steps=300)
    model = gpc.UncertainPlant(plant, unknown=["drain", "gain"]).fit(logs, residual=False, backtest=False)
    assert "drain came to rest at a limit" in model.verdict
    assert model.draw(np.random.default_rng(0), 500).parameters[:, 0].max() <= 0.15


def test_a_run_that_rests_exactly_gives_finite_results():
    log = gpc.read_log({"level": np.ones(500), "pump": np.full(500, 0.5)}, BLACK_BOX.model.plant, period=1)
    model = BLACK_BOX.model.fit(log, workers=1, rollouts=100)
    assert "never move pump" in model.verdict
    assert gpc.forecast(model, np.full((20, 1), 0.5), x0=[1.0], workers=1).region.bounded


def test_the_forecast_listing_with_one_log(tmp_path):
    def pendulum(x, u):
        return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])]

    def controller(x):
        return [3.85 * x[0] + 2.96 * x[1]]

    def run(rng, steps, dither):
        x, rows = np.array([1.0, 0.0]), []
        for t in range(steps + 1):
            u = np.clip(controller(x)[0] + dither * rng.standard_normal(), -5, 5)
            rows.append([0.1 * t, *x, u])
            x = pendulum(x, [u]) + rng.normal([0, -0.02 * x[1]], [0.001, 0.005])
        return np.array(rows)

    rng = np.random.default_rng(0)
    np.savetxt(tmp_path / "run.csv", run(rng, 300, 1), delimiter=",", header="time,angle,rate,torque")
    plant = gpc.Plant(pendulum, dt=0.1, states={"angle": (-1.6, 3.5), "rate": (-3, 3)}, inputs={"torque": (-5, 5)})
    kernel = gpc.kernels.SquaredExponential(lengthscale=[1.0, 2.0, 5.0], std=0.02)
    prior = gpc.UncertainPlant(plant, kernel=kernel, noise_std=[0.001, 0.005])
    model = prior.fit([gpc.read_log(tmp_path / "run.csv", plant)], backtest=False)
    result = gpc.forecast(model, controller, x0=[1.0, 0.0], steps=100, workers=1)
    assert np.mean([result.contains(run(rng, 100, 0)[:, 1:3]) for _ in range(100)]) >= 0.9
    assert "never been checked" in str(result)
    assert prior.posterior is None


def test_refusals(tank_logs):
    first = tank_logs[0]
    transitions = ([[1.0]], [[0.5]], [[1.0]])
    with_data = gpc.UncertainPlant(BLACK_BOX.model.plant, kernel=gpc.kernels.Linear(), data=transitions)
    endless = replace(first, time=np.broadcast_to(0.0, 10**9))
    for model, logs, options, message in [
        (TANK.model, ["run.csv"], {}, "read_log"),
        (TANK.model, [], {}, "read_log"),
        (TANK.model, [first, replace(first, name="copy")], {}, "same data"),
        (TANK.model, LAG.logs(0, runs=1), {}, "other signals"),
        (TANK.model, TANK.logs(0, runs=1, steps=4), {}, "at least 10"),
        (TANK.model, [endless], {}, "the limit for this model"),
        (TANK.model, tank_logs, {"keep": ["noise"]}, "keep may name"),
        (TANK.model, tank_logs, {"rollouts": 18}, "at least"),
        (gpc.UncertainPlant(TANK_PLANT, unknown=["drain"]), tank_logs, {}, "no value for the parameter 'gain'"),
        (with_data, tank_logs, {}, "would lose"),
    ]:
        with pytest.raises(gpc.Error, match=message):
            model.fit(logs, **options)
