import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpcontrol as gpc
from gpcontrol.logs import _table


def make_plant(dt=1.0, **options):
    signals = {"states": {"level": (0, 2000), "temp": (0, 100)}, "inputs": {"valve": (0, 10)}} | options
    return gpc.Plant(None, dt=dt, **signals)


PLANT = make_plant()
HEADER = "time,level,temp,valve"
ROWS = [f"{t},{1000.5 + 3 * t},{20.25 + t},{t % 3}.5" for t in range(8)]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
STATES = np.column_stack([1000.5 + 3 * np.arange(8), 20.25 + np.arange(8)])
INPUTS = np.append(np.arange(7) % 3 + 0.5, np.nan)[:, None]


@pytest.fixture
def read(tmp_path):
    def read(text, plant=PLANT, **options):
        path = tmp_path / "run.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return gpc.read_log(path, plant, **options)

    return read


def lines(*rows):
    return "\n".join(rows) + "\n"


def each(change, header=HEADER):
    return lines(header, *(change(t, row) for t, row in enumerate(ROWS)))


def timed(stamp, header=HEADER):
    return each(lambda t, row: stamp(t) + row[1:], header)


def assert_clean(log):
    np.testing.assert_allclose(log.time, np.arange(8))
    np.testing.assert_array_equal(log.states, STATES)
    np.testing.assert_array_equal(log.inputs, INPUTS)
    assert log.segments == (slice(0, 8),)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each(lambda t, row: '"' + row.replace(",", '","').replace(".", ",") + '"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "title": "Tank test, Monday\n\nlevel,sensor 4\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "savetxt header": "# " + CLEAN,
    "comments": lines(HEADER, *ROWS[:3], "# checked, fine", "   ", ",,,", *ROWS[3:]),
    "letter case": lines("Time,LEVEL,Temp ,Valve", *ROWS),
    "units in headings": lines("t (s),level [mm],temp (°C),valve", *ROWS),
    "units row": lines(HEADER, "s,mm,°C,V", *ROWS),
    "extra columns": each(lambda t, row: f'x,{row},"a note,\nin two lines"', f"id,{HEADER},note"),
    "note on few rows": each(lambda t, row: row + ",hot" * (t == 2), HEADER + ",note"),
    "trailing separator": each(lambda t, row: row + ","),
    "newest first": lines(HEADER, *ROWS[::-1]),
    "swapped rows": lines(HEADER, *ROWS[:2], ROWS[3], ROWS[2], *ROWS[4:]),
    "repeated row": lines(HEADER, *ROWS[:4], *ROWS[3:]),
    "cut last line": CLEAN + "8,102",
    "iso dates": timed(lambda t: f"2024-03-01T10:00:0{t}+01:00"),
    "clock past midnight": timed(lambda t: f"23:59:{56 + t}" if t < 4 else f"00:00:0{t - 4}"),
    "dates of one day": timed(lambda t: f"01/02/2024 10:00:0{t}"),
    "month names": timed(lambda t: f"5 Mar 2024 10:00:0{t}"),
    "sums below": CLEAN + ",8088,190,11",
    "epoch seconds": timed(lambda t: str(1_700_000_000 + t)),
    "no final newline": CLEAN.rstrip(),
    "thousands": each(lambda t, row: row.replace(",10", ',"1,0').replace(".5,", '.5",', 1)),
    "spaces, with units": lines("time (s) level (mm) temp valve", *(row.replace(",", " ") for row in ROWS)),
    "unit after an underscore": lines("time_s,level,temp,valve", *ROWS),
    "descriptions and units": lines(HEADER, "Since the start,Tank 2,Outlet,Valve 1", "s,mm,°C,0-10 V", ",AI", *ROWS),
    "T beside the time": each(lambda t, row: f"{30 + t / 4},{row}", "T,Time [s],level,temp,valve"),
    "T beside dates": each(lambda t, row: f"{t / 4},2024-05-06 07:08:0{row}", "T,Date,level,temp,valve"),
    "a demand beside the reading": each(lambda t, row: f"9,{row}", "temp (demand),time,level,Temp [°C],valve"),
    "raw beside the reading": each(lambda t, row: f"9,{row}", "temp (raw),time,level,TEMP,valve"),
    "a duration beside the stamp": each(lambda t, row: f"{t / 2},{row}", "Time (on),Timestamp,level,temp,valve"),
    "dotted dates and decimal commas": timed(lambda t: f"25_03_2024,{t}", "Date," + HEADER).translate(
        str.maketrans("_.,", ".,;")
    ),
    "the date alone at midnight": timed(lambda t: "25/03/2024" + f" 00:00:0{t}" * (t > 0)),
    "a day beside the seconds": each(lambda t, row: f"6.5.2024,{row}", "Date,Time [s],level,temp,valve"),
    "a switch at one time": lines(HEADER, *ROWS[:4], "4,1012.5,24.25,0.5", *ROWS[4:]),
    "a switch within rounding": lines(HEADER, *ROWS[:4], "3.99999999999997,1012.499,24.25,0.5", *ROWS[4:]),
}


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_clean_log(read, form):
    assert_clean(read(SAME[form]))


@pytest.mark.parametrize(
    ("text", "message", "option"),
    [
        (
            CLEAN.replace("temp", "темп").encode("cp1251"),
            "encoding=",
            {"encoding": "cp1251", "columns": {"temp": "темп"}},
        ),
        (lines("time,level (mm),Level (raw),valve", *ROWS), "could each be", {"columns": {"level": 1, "temp": 2}}),
        (lines("time,level (target),temp,valve", *ROWS), "no column", {"columns": {"level": "level (target)"}}),
        (timed(lambda t: str(91556 + t + 40 * (t > 3))), "line 6.*hhmmss", {"time_format": "%H%M%S"}),
        (timed(lambda t: f"12:{2 * t:02}"), "hours or minutes", {"time_format": "%M:%S", "time_scale": 0.5}),
        (timed(lambda t: f"{t / 4}", HEADER + "\nClock,,,\nmin,mm,K,V"), "'min'.*time_scale", {"time_scale": 4}),
        (CLEAN.replace("level", "h"), r"no column for \['level'\].*unlogged", {"columns": {"level": "h"}}),
        (lines(*ROWS), "no headings", {"columns": HEADER.split(",")}),
        (CLEAN.replace("time", "Zeit"), "period=", {"period": 1}),
        (timed(lambda t: f"{t}000", "time (ms),level,temp,valve"), "'ms'.*time_scale", {"time_scale": 1e-3}),
        (timed(lambda t: f"{t}000"), "a row every 1000", {"time_scale": 1e-3}),
        (
            timed(lambda t: f"01/02/2024 23:59:{56 + t}" if t < 4 else f"02/02/2024 00:00:0{t - 4}"),
            "line 6, column 'time'.*day or the month",
            {"time_format": "%d/%m/%Y %H:%M:%S"},
        ),
        (timed(lambda t: str(t // 2)), "line 3, column 'time'.*same time", {"period": 1}),
        (each(lambda t, row: row + ",0", HEADER + ",temp"), "columns 3 .* and 5", {"columns": {"temp": 2}}),
    ],
)
def test_an_option_settles_what_is_refused(read, text, message, option):
    with pytest.raises(gpc.Error, match=message):
        read(text)
    assert_clean(read(text, **option))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (lines(HEADER), "0 rows of data"),
        (CLEAN.replace("22.25", "ca. 22"), "line 4, column 'temp': 'ca. 22' is not a number"),
        (CLEAN.replace("22.25", "#DIV/0!").replace("\n", "\r\r\n"), "line 4, column 'temp'"),
        (CLEAN.replace("22.25", "inf"), "line 4, column 'temp'"),
        (CLEAN.replace("22.25", "-999"), "line 4, column 'temp'.*error code"),
        (CLEAN.replace("22.25", '"22,25"'), "line 4, column 'temp'.*one decimal mark"),
        (CLEAN.replace("22.25,2.5", "22.25,25"), "line 4, column 'valve'.*outside the input's limits"),
        (CLEAN.replace("22.25", "22,25"), "line 4: 5 fields for 4 columns"),
        (CLEAN.replace(".", ","), "line 2: 7 fields.*decimal commas"),
        (CLEAN.replace("22.25,", ""), "line 4: 3 fields for 4 columns"),
        (CLEAN.replace("22.25", '"22.25'), "line 4, column 'temp'"),
        (CLEAN.replace("22.25", '"22.25"C'), "quotation"),
        (SAME["extra columns"].replace("22.25", "?"), "line 6, column 'temp'"),
        (CLEAN + lines(*(f"{t}.5,1,2,3" for t in range(8))), "line 10, column 'time'.*goes back"),
        (CLEAN + CLEAN, "line 10, column"),
        (each(lambda t, row: f"{t},1,,1"), "'temp' holds no numbers"),
        (each(lambda t, row: f"{t},1,2,{'' if t < 7 else 1}"), "no whole step"),
        (each(lambda t, row: row + ",5", HEADER + ",supply").replace("1006.5,", ""), "line 4: 4 fields for 5"),
        (each(lambda t, row: f"{t},1,{293 + t},1"), "line 2, column 'temp'.*far outside the limits, 0 to 100"),
        (each(lambda t, row: f"{t},1,{max(0, t - 4) * 200},1"), "line 9, column 'temp'.*far outside"),
        (CLEAN + "7,1021.5,50,1.5\n", "line 10, column 'time'.*same time"),
        (timed(lambda t: f"{t} sec").replace("3 sec", "3"), "line 5, column 'time'"),
        (timed(lambda t: f"24-03-{15 + t // 4} 10:00:0{t}"), "line 6.*year first"),
        (each(lambda t, row: f"0{1 + t // 4}/02/2024,0:00:0{row}", "Date," + HEADER), "line 6, column 'Date'.*month"),
    ],
)
def test_refusals_name_the_place(read, text, message):
    with pytest.raises(gpc.Error, match=message):
        read(text)


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_before_three_digits_is_not_guessed(read, mark, other):
    text = lines("time;level;temp;valve", f"0;1{mark}250;20;1", f"1;1{mark}500;20;1")
    with pytest.raises(gpc.Error, match=r"line 2, column 'level'.*decimal="):
        read(text)
    assert read(text, decimal=mark).states[:, 0].tolist() == [1.25, 1.5]
    assert read(text, decimal=other).states[:, 0].tolist() == [1250, 1500]


STAMPS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M:%S", "%Y.%m.%d %H:%M:%S", "%Y-%m-%d %I:%M:%S %p"),
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M%S.%f", "%Y%m%d_%H%M%S", "%Y%m%dT%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y%m%d %H:%M:%S"),
    *("%m/%d/%Y %I:%M:%S %p", "%m/%d/%y %I:%M:%S%p", "%d.%m.%y %H:%M:%S", "%d/%m/%Y %H:%M:%S:000", "%H:%M:%S %d.%m.%Y"),
    *("%d-%b-%y %H:%M:%S.%f", "%d %B %Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a %b %d %H:%M:%S %Y"),
    *("%Y-%m-%d %H:%M:%S UTC", "%d.%m.%Y %H:%M:%S +0100", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %H:%M:%S,%f"),
    *("%H:%M:%S", "%I:%M:%S %p", "%M:%S", "%M:%S.%f", "%Y-%m-%d;%H:%M:%S", "%m/%d/%Y;%I:%M:%S %p"),
]


@pytest.mark.parametrize("layout", STAMPS)
def test_dates_give_the_same_seconds_in_every_spelling(read, layout):
    rng = np.random.default_rng(STAMPS.index(layout))
    header = "date;" * (";" in layout) + HEADER.replace(",", ";")
    for hour in (0, 13):  # Each log runs across that hour.
        start = datetime(rng.integers(1999, 2040), rng.integers(1, 13), rng.integers(14, 29), hour)
        stamps = [start + timedelta(seconds=t - 4) for t in range(8)]
        rows = [f"{stamp:{layout}}" + row[1:].replace(",", ";") for stamp, row in zip(stamps, ROWS, strict=True)]
        assert_clean(read(lines(header, *rows)))


@pytest.mark.parametrize(
    "spell",
    [
        *(str, pd.Timedelta, lambda d: pd.Timedelta(d).isoformat(), lambda d: f"{d.total_seconds():.0f} secs"),
        *(lambda d: f"{1000 * d.total_seconds():.0f}ms", lambda d: f'"{d.total_seconds():.1f} s"'.replace(".", ",")),
        lambda d: f"{d // timedelta(hours=1)}:{d.seconds // 60 % 60:02}:{d.seconds % 60:02}",
    ],
)
def test_durations_give_the_same_seconds_in_every_spelling(read, spell):
    for start in (0, 86396):
        assert_clean(read(timed(lambda t, s=start: '"' + str(spell(timedelta(seconds=s + t))).strip('"') + '"')))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]),
    separator=st.sampled_from(";\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    state=st.sampled_from(["temp", "température", "Höhe", "año"]),
    unit=st.sampled_from(["", " (°C)", " [µm]", " (m³/h)"]),
    decimal=st.sampled_from(".,"),
)
def test_ways_of_saving_combine(tmp_path_factory, encoding, separator, ending, state, unit, decimal):
    text = CLEAN.replace(",", separator).replace(".", decimal).replace("temp", state + unit).replace("\n", ending)
    path = tmp_path_factory.mktemp("saved") / "run.txt"
    path.write_bytes(text.encode(encoding))
    assert_clean(gpc.read_log(path, make_plant(states={"level": (0, 2000), state: (0, 100)})))


@pytest.mark.parametrize("options", [{}, {"time_format": "%H:%M:%S"}])
def test_a_date_column_shows_a_missing_day(read, options):
    log = read(each(lambda t, row: f"{20 + t // 4}.03.2024,10:00:0{row}", "Date," + HEADER), **options)
    assert log.time.tolist() == [0, 1, 2, 3, 86404, 86405, 86406, 86407]
    assert log.steps == 6


def test_hours_and_minutes(read):
    for stamp in (lambda t: f"9:0{t}", lambda t: f"9:0{t} pm", lambda t: f"3/25/24 9:0{t}", "20240325090{}".format):
        assert read(timed(stamp), make_plant(dt=60.0)).time.tolist() == list(range(0, 480, 60))


@pytest.mark.parametrize("kept", ["2", "27", "27.", "27.2"])
def test_a_last_cell_that_was_cut_off_is_not_read(read, kept):
    text = lines("time,valve,level,temp", *(f"{t},1,5,{20.25 + t}" for t in range(7))) + "7,1,5,"
    np.testing.assert_array_equal(read(text + kept).states[:, 1], [*STATES[:7, 1], np.nan])
    assert read(text + kept + "\n").states[-1, 1] == float(kept)
    assert read(text + "27.25").states[-1, 1] == 27.25


def test_an_input_that_is_written_when_it_changes_is_held_up_to_a_gap(read):
    written = {0: 2, 3: 7, 12: 4}
    log = read(lines(HEADER, *(f"{t},5,20,{written.get(t, '')}" for t in [*range(6), *range(10, 15)])))
    assert log.time.tolist() == [0, 1, 2, 3, 4, 5, 12, 13, 14]
    np.testing.assert_array_equal(log.inputs[:, 0], [2, 2, 2, 7, 7, np.nan, 4, 4, np.nan])


def test_an_input_whose_channel_fails_is_not_held(read):
    assert read(each(lambda t, row: f"{t},5,20,{t if t < 3 else ''}")).steps == 3


def test_a_switch_within_a_step_is_averaged(read):
    time = [*range(41), 40.25, 40.25, *range(41, 100)]
    log = read(lines(HEADER, *(f"{t},{t},20,{8 * (row > 41)}" for row, t in enumerate(time))))
    assert log.steps == 99
    np.testing.assert_allclose(log.inputs[39:42, 0], [0, 6, 8])


def test_a_run_may_leave_the_limits(read):
    assert read(each(lambda t, row: f"{t},5,{30 * t},1")).states[-1, 1] == 210


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "run.XLSX"
    book.active.append(["The level and the temp were recorded on Monday"])
    sheet = book.create_sheet("Run")
    for row in (["Tank test"], [], [None, "Date", *HEADER.split(",")], [None, None, None, "mm", "°C", "V"]):
        sheet.append(row)
    for t, row in enumerate(ROWS):
        now = datetime(2024, 2, 1, 23, 59, 57) + timedelta(seconds=t)
        sheet.append([None, now.date(), now.time(), *map(float, row.split(",")[1:])])
    book.save(path)
    assert_clean(gpc.read_log(path, PLANT))

    sheet["E7"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(gpc.Error, match="row 7, column 'temp'"):
        gpc.read_log(path, PLANT)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(gpc.Error, match="each of the sheets"):
        gpc.read_log(path, PLANT)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(gpc.Error, match="not a readable workbook"):
        gpc.read_log(path, PLANT)


def test_tables_in_memory():
    values = np.array([row.split(",") for row in ROWS], dtype=float)
    frame = pd.DataFrame(values, columns=HEADER.split(","))
    dated = frame.drop(columns="time").set_index(pd.date_range("2024-01-01", periods=8, freq="s"))
    for table in (frame, frame.set_index("time"), dated, frame.to_dict("list"), frame.to_records(index=False)):
        assert_clean(gpc.read_log(table, PLANT))
    assert_clean(gpc.read_log(values, PLANT, columns=HEADER.split(",")))
    assert_clean(gpc.read_log(values[:, ::-1], PLANT, columns={"time": 3, "level": 2, "temp": 1, "valve": 0}))
    assert_clean(gpc.read_log(frame.set_axis(list("abcd"), axis=1), PLANT, columns=HEADER.split(",")))
    assert_clean(gpc.read_log(frame.assign(time=pd.to_timedelta(frame.time, unit="s")).convert_dtypes(), PLANT))
    with pytest.raises(gpc.Error, match="no headings"):
        gpc.read_log(values, PLANT)


def test_a_state_called_like_the_clock_keeps_its_column(read):
    plant = make_plant(states={"T": (0, 100)})
    assert read(lines("T,t,valve", "20,0,1", "21,1,1"), plant).states.ravel().tolist() == [20, 21]


def test_missing_rows_and_inputs_split_but_missing_readings_do_not(read):
    assert read(lines(HEADER, *ROWS[:3], *ROWS[4:])).segments == (slice(0, 3), slice(3, 7))
    assert read(CLEAN.replace("23.25,0.5", "23.25,")).segments == (slice(0, 4), slice(4, 8))
    log = read(CLEAN.replace("23.25", "n/a"))
    assert log.steps == 7
    assert np.argwhere(np.isnan(log.states)).tolist() == [[3, 1]]


def test_fast_logs_are_interpolated_and_inputs_averaged():
    time = np.cumsum(np.tile([0.25, 0.5, 0.25, 0.125], 10)) - 0.25
    table = {"time": time, "level": 5 * time, "temp": 50 - time, "valve": np.where(time < 3, 0, 8)}
    log = gpc.read_log(table, make_plant(dt=2.0))
    np.testing.assert_allclose(log.states[:, 0], [0, 10, 20, 30, 40, 50])
    switch = time[time >= 3][0]
    np.testing.assert_allclose(log.inputs[:-1, 0], [0, 8 * (4 - switch) / 2, 8, 8, 8])


@pytest.mark.filterwarnings("ignore:.*can be used")
@given(seed=st.integers(0, 10**6), per_step=st.sampled_from([1, 1.3, 2, 5]), loss=st.sampled_from([0.05, 0.3]))
def test_a_gap_is_never_taken_for_one_step(seed, per_step, loss):
    rng = np.random.default_rng(seed)
    time = np.arange(200) / per_step + rng.uniform(-0.02, 0.02, 200)
    time = time[rng.random(200) > loss]
    log = gpc.read_log({"time": time, "level": time, "temp": 0 * time, "valve": 0 * time}, PLANT)
    for segment in log.segments:
        # The level is a clock, so each step must show one step's worth of it.
        clock = log.states[segment, 0]
        np.testing.assert_allclose(np.diff(clock), 1, atol=0.05)
        inside = time[(time >= clock[0]) & (time <= clock[-1])]
        assert np.all(np.diff(inside) < 1.3)


def test_unlogged_states_and_parameters(read):
    plant = make_plant(states={"lag": (0, 1), "temp": (0, 100)}, parameters={"level": (0, 2000), "room": (0, 40)})
    log = read(CLEAN, plant, unlogged=["lag"])
    assert np.isnan(log.states[:, 0]).all()
    assert np.isnan(log.parameters[:, 1]).all()
    np.testing.assert_array_equal(log.parameters[:-1, 0], STATES[:-1, 0])
    assert np.all(log.with_parameters(room=21).parameters[:, 1] == 21)
    with pytest.raises(gpc.Error, match="no parameter 'rom'"):
        log.with_parameters(rom=21)


def test_logs_past_the_limits_are_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.truncate(_table.MAX_BYTES + 1)
    with pytest.raises(gpc.Error, match="100 MB"):
        gpc.read_log(tmp_path / "huge.csv", PLANT)
    with pytest.raises(gpc.Error, match="5,000,000 rows"):
        gpc.read_log(np.broadcast_to(0.0, (10**9, 4)), PLANT)
    with pytest.raises(gpc.Error, match="Cannot read"):
        gpc.read_log(tmp_path / "absent.csv", PLANT)


def test_pandas_is_imported_only_to_read():
    code = "import sys, gpcontrol.plant; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
