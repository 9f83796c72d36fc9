"""A sensor's lone spikes and repeated values are left out of a fit, and real events are not."""

import numpy as np
import pytest
from identification.rigs import AXIS, DRIFTING_VALVE, KICKED_VALVE, MOTOR, OVEN, SPRING, TURBULENT_VALVE, VALVE
from scipy.signal import lfilter

import gpcontrol as gpc
from gpcontrol.identification._cleaning import cleaned


def log_of(rig, u, readings):
    plant = rig.model.plant
    table = {plant.states.names[0]: readings, plant.inputs.names[0]: u}
    return gpc.read_log(table, plant, period=plant.dt, unlogged=rig.unlogged)


def record(rig, seed, steps):
    u, readings = rig.record(np.random.default_rng(seed), steps)
    return u, readings[:, 0]


def left_out(u, readings):
    (clean,) = cleaned([log_of(VALVE, u, readings)], ["flow"]).logs
    return np.flatnonzero(np.isnan(clean.states[:, 0])).tolist()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [[0], [500], [40, 41, 42], [100, 102], [7, 200, 333, 334]])
def test_spikes_are_found_wherever_they_lie(seed, rows):
    u, readings = record(VALVE, seed, 500)
    readings[rows] += np.random.default_rng(seed).choice([-6, 6])
    assert left_out(u, readings) == rows


@pytest.mark.parametrize("rig", [VALVE, KICKED_VALVE, TURBULENT_VALVE, DRIFTING_VALVE, SPRING, MOTOR, OVEN, AXIS])
def test_a_sound_sensor_has_none(rig):
    logs = rig.logs(0, runs=12, steps=300)
    found = cleaned(logs, rig.model.plant.outputs.names)
    assert found.spikes == found.periods == {}


def test_real_events_are_no_spikes():
    u, readings = record(VALVE, 0, 500)
    kicks = np.zeros(501)
    kicks[[57, 224, 388]] = 2
    assert left_out(u, readings + kicks) == [57, 224, 388]
    assert left_out(u, readings + np.cumsum(kicks) / 3) == []
    assert left_out(u, readings + lfilter([1], [1, -0.85], kicks)) == []
    assert left_out(u, readings + lfilter([1], [1, 1.2, 0.7], kicks)) == []  # It rings.
    # A plant that settles within a step is back at once after a real kick too.
    assert left_out(u, np.roll(u, 1) + np.random.default_rng(0).normal(0, 0.02, 501) + kicks) == []


def test_a_leap_after_each_change_of_the_input_is_the_plants():
    u, readings = record(VALVE.but(hold=50), 0, 500)
    assert left_out(u, readings + lfilter([0, 0, 2], [1], np.diff(u, prepend=u[0]))) == []


@pytest.mark.parametrize("wait", [0, 1, 4])
@pytest.mark.parametrize(("pulses", "steps"), [(1, 1), (7, 0), (7, 1)])
def test_answers_to_pulses_stay_and_a_spike_among_them_goes(pulses, steps, wait):
    rng = np.random.default_rng(pulses)
    u = steps * np.repeat(rng.uniform(-0.3, 0.3, 20), 40)
    at = 20 + 80 * np.arange(pulses)
    u[at], u[at + 1] = u[at] + 0.6, u[at + 1] - 0.6
    readings = rng.normal(lfilter([0] * wait + [0.2], [1, -0.93], u), 0.001)
    readings[750] += 0.3
    assert left_out(u, readings) == [750]


def test_a_spike_that_a_controller_answers_is_still_one():
    rng, x, rows = np.random.default_rng(0), 0.0, []
    for t in range(400):
        reading = rng.normal(x, 0.005) + 0.8 * (t in (90, 250))
        rows.append([0.6 * (np.sin(t / 30) - reading), reading])
        x = 0.95 * x + 0.03 * rows[-1][0]
    assert left_out(*np.transpose(rows)) == [90, 250]


@pytest.mark.parametrize("plant", ["settles at once", "bends", "is dosed"])
def test_a_plant_that_rests_between_regular_inputs_has_no_slow_sensor(plant):
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 80), 5)
    if plant == "is dosed":
        u[np.arange(400) % 5 > 0] = 0
    answer = {"settles at once": 2 * u, "bends": np.tanh(2 * u), "is dosed": np.cumsum(u) / 10}[plant]
    assert left_out(u, np.append([0, 0], answer[:-2]).round(3)) == []


def test_a_slow_sensor_is_found_even_if_it_keeps_time_with_the_input():
    u, readings = record(VALVE.but(hold=5), 0, 500)
    assert cleaned([log_of(VALVE, u, readings[np.arange(501) // 5 * 5])], ["flow"]).periods == {"flow": 5}


def test_a_stated_period_is_honoured_where_none_could_be_found():
    u, readings = record(VALVE, 0, 110)
    log = log_of(VALVE, u, readings[np.arange(111) // 6 * 6])
    stated = gpc.UncertainPlant(VALVE.model.plant.sampled_every({"flow": 6}), unknown=["rate", "gain"])
    model = stated.fit(log, keep="readings")
    assert model.typical_parameters == pytest.approx(VALVE.constants, rel=0.05)
    assert model.plant.sample_every.tolist() == [6]


def test_empty_cells_between_regular_readings_are_a_slow_sensors():
    u, readings = record(VALVE, 0, 300)
    log = log_of(VALVE, u, np.where(np.arange(301) % 3, np.nan, readings))
    assert VALVE.model.fit(log, residual=False, backtest=False).plant.sample_every.tolist() == [3]


def test_a_last_digit_that_flickers_is_no_spike():
    u, readings = record(VALVE.but(hold=100), 0, 500)
    assert left_out(u, np.round(readings / 0.2) * 0.2) == []


@pytest.mark.parametrize(("rig", "steps", "height"), [(OVEN, 800, 100), (AXIS, 4000, 0.1)])
def test_spikes_do_not_spoil_the_fit(rig, steps, height):
    u, readings = record(rig, 0, steps)
    spiked = readings + height * (np.arange(steps + 1) % 190 == 100)
    clean, default, kept = (
        rig.model.fit(log_of(rig, u, y), backtest=False, keep=keep)
        for y, keep in ((readings, ()), (spiked, ()), (spiked, "readings"))
    )
    (_, width, error), (covered, own_width, own_error) = rig.trial(clean, 0), rig.trial(default, 0)
    assert covered > 0.95
    assert own_width < 1.2 * width
    assert own_error < 1.2 * error
    assert rig.trial(kept, 0)[1] > 3 * width
    assert kept.posterior.spikes == {}
    # A controller would still read them.
    assert default.measurement_std[0] == pytest.approx(np.sqrt(np.mean((spiked - readings) ** 2)), rel=0.05)


def test_the_verdict_and_the_file_say_what_was_left_out(tmp_path):
    def spiked(seed):
        u, readings = record(VALVE, seed, 500)
        readings[[80, 310]] -= 3
        return log_of(VALVE, u, readings)

    VALVE.model.fit(spiked(1), workers=1).save(tmp_path / "valve.gpc")
    model = gpc.load(tmp_path / "valve.gpc")
    assert model.trust == "passed"
    assert model.posterior.spikes == {"flow": 2}
    assert "lone spikes of flow (2)" in model.verdict
    assert model.backtest.half_width["flow"] < 0.15
    checked = model.check(spiked(2), workers=1)
    assert (checked.backtest.held, checked.backtest.spikes) == (5, 4)
    assert "lone spikes (4)" in checked.verdict
    with pytest.raises(gpc.Error, match="was fitted to"):
        model.check(spiked(1))


def test_a_forecast_does_not_go_on_from_a_spike():
    u, readings = record(VALVE, 1, 500)
    spiked = readings + 6 * np.isin(range(501), [80, 496])
    log = log_of(VALVE, u, spiked)
    result = gpc.forecast(VALVE.model.fit(log, backtest=False), u[-1:], history=log, rollouts=200, workers=1)
    assert result.mean[0, 0] == pytest.approx(readings[-1], abs=0.06)


def test_spikes_of_a_sensor_that_had_none_count_against_the_model():
    model = VALVE.model.fit(VALVE.logs(0, runs=1, steps=500), backtest=False)
    u, readings = record(VALVE, 1, 500)
    readings[80] -= 3
    assert model.check(log_of(VALVE, u, readings), workers=1).backtest.held == 0


@pytest.mark.parametrize("period", [2, 2.5, 5, 12])
def test_a_slow_sensors_repeats_are_left_out(period):
    u, readings = record(VALVE, 0, 500)
    latest = np.ceil(np.arange(501) // period * period).astype(int)
    assert left_out(u, readings[latest]) == np.flatnonzero(latest != np.arange(501)).tolist()


def test_a_coarse_sensor_and_a_plant_at_rest_keep_their_readings():
    u, readings = record(VALVE, 0, 500)
    assert left_out(u, np.floor(np.arange(501) / 5) / 50) == []  # A count that grows steadily.
    assert left_out(u, np.round(readings, 1)) == []
    assert left_out(u, np.clip(readings, -0.3, 0.3)) == []


@pytest.mark.parametrize(("rig", "steps"), [(OVEN, 800), (VALVE, 1000)])
def test_a_slow_sensor_does_not_spoil_the_fit(rig, steps, tmp_path):
    u, readings = record(rig, 0, steps)
    log = log_of(rig, u, readings[np.arange(steps + 1) // 4 * 4])
    rig.model.fit(log, workers=1).save(tmp_path / "model.gpc")
    model = gpc.load(tmp_path / "model.gpc")
    assert model.posterior.periods == {rig.model.plant.states.names[0]: 4}
    assert "only every 4 steps" in model.verdict
    assert model.plant.sample_every.tolist() == [4]
    assert model.trust != "failed"
    covered, width, _ = rig.trial(model, 0)
    assert covered > 0.95
    # A history that is too short to show the period is read by the fit's.
    short = gpc.forecast(model, u[43:44], history=log.only(range(44)), rollouts=200, workers=1)
    assert short.mean[0, 0] == pytest.approx(readings[43], abs=4 * rig.sensor[0])
    assert width < rig.trial(rig.model.fit(log, keep="readings", backtest=False), 0)[1] / 4


@pytest.mark.parametrize("seed", range(40))
def test_cleaning_only_ever_leaves_out_a_reading(seed):
    """Whatever the logs: sparse, with gaps, flat, stepped or wild."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(12, 400)
    walk = np.cumsum(rng.standard_t(rng.choice([1, 3, 30]), rows)) + rng.standard_t(1, rows) * rng.integers(2)
    readings = np.round(np.tanh(walk / 50), rng.choice([0, 2, 12]))[np.arange(rows) // rng.choice([1, 3])]
    readings[2:-2][rng.random(rows - 4) < rng.choice([0, 0.5])] = np.nan
    log = log_of(VALVE, rng.uniform(-1, 1, rows) * rng.integers(2), readings)
    log = log.only(np.flatnonzero(rng.random(len(log.time)) < rng.choice([0.97, 1])))
    before = log.states.copy()
    (after,) = cleaned([log], ["flow"]).logs
    kept = np.isfinite(after.states)
    np.testing.assert_array_equal(log.states, before)
    np.testing.assert_array_equal(after.states[kept], before[kept])
    assert kept.sum() >= np.isfinite(before).sum() / 5
