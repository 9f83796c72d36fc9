"""Logs that used to lose data, be misread or be refused, each with the values that it must give."""

import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

import gpcontrol as gpc

pytestmark = pytest.mark.filterwarnings("error")

TIME = np.arange(40)
SPEED, VOLTS = np.round(50 + 20 * np.sin(TIME / 7), 2), TIME % 5 + 0.5
ROWS = [list(row) for row in zip(TIME.tolist(), SPEED.tolist(), VOLTS.tolist(), strict=True)]


def motor(dt=1.0, states=None, **sensors):
    return gpc.Plant(None, dt=dt, states=states or {"speed": (0, 100)}, inputs={"volts": (0, 6)}, **sensors)


@pytest.fixture(params=["csv", "xlsx"])
def save(request, tmp_path):
    def save(*rows):
        path, width = tmp_path / f"run.{request.param}", max(map(len, rows))
        frame = pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows], dtype=object)
        (frame.to_csv if request.param == "csv" else frame.to_excel)(path, header=False, index=False)
        return path

    return save


def text(tmp_path, *lines):
    (tmp_path / "run.txt").write_text("\n".join(lines) + "\n")
    return tmp_path / "run.txt"


def assert_whole(log):
    np.testing.assert_allclose(np.column_stack([log.time, log.states[:, 0]]), np.column_stack([TIME, SPEED]))
    np.testing.assert_array_equal(log.inputs[:-1, 0], VOLTS[:-1])


@pytest.mark.parametrize("period", [0.052, 0.13, 0.9, 7.0])
@pytest.mark.parametrize("fast", [0.01, 0.05])
def test_each_reading_of_a_slow_sensor_counts_at_its_nearest_step(fast, period):
    quick = np.arange(0, 20.001, fast) + np.random.default_rng(0).uniform(0, 2e-4, round(20 / fast) + 1)
    slow = np.arange(0.023, 19.9, period)
    parts = {"time": quick, "speed": quick, "volts": 1.0}, {"time": slow, "heat": 3 * slow}
    table = pd.concat(map(pd.DataFrame, parts)).sort_values("time")
    log = gpc.read_log(table, motor(0.05, {"speed": (0, 100), "heat": (0, 100)}))
    read = np.isfinite(log.states[:, 1])
    assert log.steps >= 399
    assert len(slow) <= read.sum() <= 1.05 * len(slow)
    np.testing.assert_allclose(log.states[read, 1][1:-1], 3 * log.time[read][1:-1], atol=2e-3)


@pytest.mark.parametrize(("dt", "tick"), [(0.02, 1 / 64), (0.05, 1 / 64), (0.025, 0.01), (1.3, 1.0), (0.1, 0.055)])
@pytest.mark.parametrize("missing", [[], [170], [100, 101, 102, 260]])
def test_a_coarse_clock_loses_no_step_and_hides_no_gap(dt, tick, missing):
    rows = np.delete(np.arange(400), missing)
    stamps = np.round((1.001 * dt * rows + 0.004) // tick * tick, 3)
    log = gpc.read_log({"time": stamps, "speed": rows / 4, "volts": rows % 5}, motor(dt))
    assert log.steps >= np.sum(np.diff(rows) == 1) - 2 * len(missing)
    for segment in log.segments:
        np.testing.assert_array_equal(np.diff(log.states[segment, 0]), 0.25)


@pytest.mark.parametrize("written", [TIME % 2 == 0, TIME % 3 != 1, TIME % 5 != 3])
def test_an_input_at_a_slower_rate_is_held(written):
    table = pd.DataFrame({"time": TIME, "speed": SPEED, "volts": np.where(written, VOLTS, np.nan)})[:39]
    np.testing.assert_array_equal(gpc.read_log(table, motor()).inputs[:-1, 0], table.volts.ffill()[:-1])


def test_much_is_never_left_out_in_silence():
    lost = np.random.default_rng(0).random(40) < 0.3
    with pytest.warns(UserWarning, match="spans 39 steps, but only .* 'volts' has"):
        gpc.read_log({"time": TIME, "speed": SPEED, "volts": np.where(lost, np.nan, VOLTS)}, motor())
    with pytest.raises(gpc.Error, match="19 rows of values have none"):
        gpc.read_log({"time": np.where(TIME % 2, np.nan, TIME / 2), "speed": SPEED, "volts": VOLTS}, motor())


@pytest.mark.parametrize("line", ["{},{},{},{note}", "{note};{};{};{}", '"{}",{},{note},{}'])
@pytest.mark.parametrize("note", ['"', '"as above'])
def test_a_stray_quotation_mark_swallows_no_row(tmp_path, line, note):
    rows = [line.format(*row, note=note if row[0] in (4, 5, 17) else "") for row in ROWS]
    assert_whole(gpc.read_log(text(tmp_path, line.format("time", "speed", "volts", note="note"), *rows), motor()))


@pytest.mark.parametrize("bracket", ["consigne", "SV", "Soll, rpm", "目標"])
def test_a_bracket_that_is_no_unit_is_not_taken_for_one(bracket):
    table = {"time": TIME, f"speed ({bracket})": 60, "tacho": SPEED, "volts": VOLTS}
    with pytest.raises(gpc.Error, match=r"no known unit.*columns="):
        gpc.read_log(table, motor())
    assert_whole(gpc.read_log(table, motor(), columns={"speed": "tacho"}))


@pytest.mark.parametrize(
    "unit", ["U/min", "rad s^-1", "km/h", "m³/h", "%", "°C", "µm", "kΩ", "N·m", "counts", "PV", "-"]
)
def test_units_are(unit):
    assert_whole(gpc.read_log({"time": TIME, f"speed [{unit}]": SPEED, "volts": VOLTS}, motor()))


def test_a_name_with_brackets_has_its_own_column():
    plant = motor(states={"speed (smooth)": (0, 100), "speed": (0, 100)})
    assert_whole(gpc.read_log({"time": TIME, "speed (rpm)": 1, "speed (smooth)": SPEED, "volts": VOLTS}, plant))


@pytest.mark.parametrize("options", [{}, {"period": 1}])
@pytest.mark.parametrize(
    "footer",
    [
        [["Mittel", 55, 2], ["Spitze", 70, 4.5]],
        [[], ["Summary"], ["min", 30, 0.5], ["50%", 55, 2], ["max", 70, 4.5]],
        [[None, 55, 2]],
        [[19.5, 55, 2, "Average"], [39, 70, 4.5, "Max."]],
    ],
)
def test_a_footer_of_statistics_is_no_sample(save, footer, options):
    assert_whole(gpc.read_log(save(["time", "speed", "volts", "note"], *ROWS, *footer), motor(), **options))


def test_nor_is_what_pandas_describes():
    table = pd.DataFrame({"speed": SPEED, "volts": VOLTS})
    assert_whole(gpc.read_log(pd.concat([table, table.describe()]), motor(), period=1))


@pytest.mark.parametrize(
    "top",
    [
        [["time", "Drive"], [None, "speed", "volts"]],
        [["time", "Drive", "volts"], ["s", "speed", "V"]],
        [["time\n(s)", "speed\nrpm", "volts\n[V]"]],
    ],
)
def test_headings_may_be_merged_or_wrapped(save, top):
    assert_whole(gpc.read_log(save(["Bench 2"], *top, *ROWS), motor()))


def test_a_heading_over_two_columns_does_not_give_the_first(save):
    rows = [[t, 60, speed, volts] for t, speed, volts in ROWS]
    assert_whole(gpc.read_log(save(["time", "speed", None, "volts"], [None, "SP", "PV"], *rows), motor()))
    with pytest.raises(gpc.Error, match="could each be"):
        gpc.read_log(save(["time", "speed", None, "volts"], [None, "Soll", "Ist"], *rows), motor())


@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/London", "Europe/Paris", "Asia/Tokyo"])
@pytest.mark.parametrize("layout", ["%Y-%m-%d %H:%M:%S %Z", "%d-%b-%y %I:%M:%S %p %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_a_named_time_zone_is_followed_into_summer(zone, layout):
    start = "2025-03-09 07:59:40" if "America" in zone else "2025-03-30 00:59:40"
    stamps = pd.date_range(start, periods=40, freq="s", tz="UTC").tz_convert(zone).strftime(layout)
    assert_whole(gpc.read_log({"time": stamps, "speed": SPEED, "volts": VOLTS}, motor()))


@pytest.mark.parametrize("separator", " \t,")
def test_row_names_need_no_heading(tmp_path, separator):
    rows = [separator.join(map(str, [f'"{row[0] + 1}"', *row])) for row in ROWS]
    assert_whole(gpc.read_log(text(tmp_path, separator.join(['"time"', '"speed"', '"volts"']), *rows), motor()))


def test_other_kinds_of_file_are_named(tmp_path):
    table = pd.DataFrame(ROWS, columns=["time", "speed", "volts"])
    writers = {
        "a MATLAB file": lambda file: savemat(file, table.to_dict("list")),
        "a NumPy array": lambda file: np.save(file, table),
        "a compressed archive": lambda file: file.write(gzip.compress(table.to_csv().encode())),
        "JSON": lambda file: table.to_json(file, orient="records"),
        "a binary file": lambda file: file.write(table.to_numpy().tobytes()),
        "in long format.*pivot_table": lambda file: table.melt("time").to_csv(file),
    }
    for kind, write in writers.items():
        with (tmp_path / "run.dat").open("wb") as file:
            write(file)
        with pytest.raises(gpc.Error, match=f"run.dat is {kind}"):
            gpc.read_log(tmp_path / "run.dat", motor())
    long = table.melt("time")
    with pytest.raises(gpc.Error, match="long format"):
        gpc.read_log(long, motor())
    assert_whole(gpc.read_log(long.pivot_table(index="time", columns="variable", values="value"), motor()))


def test_runs_of_a_large_value_are_told_apart():
    plant = motor(states={"speed": (4e7 - 1, 4e7 + 1)})
    runs = [{"time": TIME, "speed": 4e7 + SPEED / scale, "volts": VOLTS} for scale in (100, 100, 101)]
    first, same, other = (gpc.read_log(run, plant).digest for run in runs)
    assert first == same != other


@pytest.mark.parametrize("cut", [np.pi, 2 * np.pi])
def test_an_angle_is_unwrapped_into_its_limits_or_refused(cut):
    fine = np.arange(0, 20.1, 0.4)
    true = cut + 0.5 * np.cos(fine / 3)
    table, states = (
        {"time": fine, "speed": true % cut - (cut == np.pi) * np.pi * (true > cut), "volts": 1},
        {"speed": (cut - 1, cut + 1)},
    )
    log = gpc.read_log(table, motor(states=states, angles=["speed"]))
    np.testing.assert_allclose(log.states[:, 0], cut + 0.5 * np.cos(log.time / 3), atol=2e-3)
    with pytest.raises(gpc.Error, match=r"'speed' wraps. Declare it with Plant\(angles=\['speed'\]\)"):
        gpc.read_log(table, motor(states=states))
    with pytest.raises(gpc.Error, match=r"wraps. Convert it to radians"):
        gpc.read_log(table | {"speed": np.degrees(table["speed"])}, motor(states={"speed": (-360, 360)}))


def test_a_signal_that_steps_by_about_a_turn_is_no_angle():
    assert (
        gpc.read_log({"time": TIME, "speed": 0.1 + 6.1 * (TIME > 20) + 0.002 * VOLTS, "volts": 1}, motor()).steps == 39
    )


def test_a_file_does_not_dictate_the_memory(tmp_path):
    book = openpyxl.Workbook()
    for row in [["time", "speed", "volts"], *ROWS]:
        book.active.append(row)
    book.active["XFD1"] = book.active["XFD9000"] = book.active["A9000"] = "?"
    book.save(tmp_path / "run.xlsx")
    wide = text(tmp_path, "time,speed,volts" + "," * 20_000, *["1,2,3"] * 20_000)
    tracemalloc.start()
    try:
        assert_whole(gpc.read_log(tmp_path / "run.xlsx", motor()))
        with pytest.raises(gpc.Error, match="20,003 headings"):
            gpc.read_log(wide, motor())
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
