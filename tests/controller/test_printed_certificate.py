"""A certificate as it is read in a terminal, a report and a header: short, whole, and never more than was found."""

import dataclasses
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from formulas import format_1
from printed import flowing
from rich.cells import cell_len

import gpcontrol as gpc
from gpcontrol.controller import Certificate, Claim

HERE = Path(__file__).parent
CRAZYFLIE = Certificate.from_json(json.loads((HERE / "crazyflie-certificate.json").read_text()))
ODD = ["*/ int x; /*", "<script>&amp;", "two\nlines\x1b[2J", "温度" * 30, "n" * 150, "a, b", "ends in \\", "why??/"]


def words_of(page):
    words, parser = [], HTMLParser()
    parser.handle_data = lambda data: words.extend(data.split())
    parser.feed(page)
    return words


def about(names, **fields):
    """The Crazyflie's certificate for other signals, each with figures of its own."""
    sizes = {name: 1 + k / 8 for k, name in enumerate(names)}
    ranges = {name: (-size, size) for name, size in sizes.items()}
    noises = dict.fromkeys(["noise_std", "offset_std", "measurement_std", "sensor_offset_std", "slack"], sizes)
    signals = {"outputs": names, "estimated": [], "given": [], "drawn": [], "stepped": []}
    model = CRAZYFLIE.model | noises | signals | {"limits": dict.fromkeys(names, (-100, 100))}
    goal = {"goal_parts": {"region": "", "distances": sizes}, "rest": dict.fromkeys(names, 0.0)}
    own = {"start": ranges, "model": model, "disturbance": sizes, **goal}
    return dataclasses.replace(CRAZYFLIE, **own | fields)


def test_the_crazyflie_fits_on_one_page_with_every_condition():
    from gpcontrol.examples.crazyflie import mpc

    certificate = CRAZYFLIE.about(mpc.signature)
    lines = str(certificate).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 100
    for words in (
        "Certified at risk 0.01 with confidence 0.999. Its model had no backtest.",
        "On the exact plant its runs cost 1.86% more",
        "closed_loop 0.00738 1 of 1,575 A mission of 200 steps breaks a limit, or is outside the goal for more than 41",
        "worst error after step 41 exceeds 0.06158",
        "91 to 151 steps after a takeover",
        "0.7063 in u2",
        "vx -2.3 to 2.4 -3 to 3 0 read 0.02 0.003",
        "n1, n2, n3, n4 1.69 to 1.99 0.5 to 2.6 1.82543 estimated",
        "u1, u2, u3, u4 0.6 to 2.5",
        "where the teacher is feasible",
        "30 steps ahead",
        "a delay of 1 step.",
        "lightness stepped once, within the first 100 steps",
        "at the sampling instants",
        "with no observer, on the teacher's exact plant",
        "sensors that fail",
        CRAZYFLIE.model["verdict"],
    ):
        assert words in flowing(certificate)


@pytest.mark.parametrize("path", sorted(HERE.parent.glob("[cd]*/format-*.gpc")), ids=lambda path: path.stem)
def test_a_stored_controller_says_the_same_in_text_html_and_its_header(path):
    controller = gpc.load(path)
    text = str(certificate := controller.certificate)
    assert "".join(f"\n * {line}".rstrip() for line in text.splitlines()) in controller.c_files("c")["c.h"]
    assert set(words_of(certificate.html())) - {"Claims", "Signals", "Sensors", "and"} <= set(text.split())
    assert set(text.split()) - {"-"} <= set(words_of(certificate.html()))
    assert "Limits" in next(line for line in text.splitlines() if line.startswith("Signal"))


def test_each_of_64_states_has_its_figures_on_its_own_line():
    lines = str(about([f"temperature of tray {k}" for k in range(64)])).splitlines()
    assert max(map(len, lines)) <= 100 and len(lines) < 3 * 64 + 60
    rows = [line.split()[4:] for line in lines if line.startswith("temperature of tray 12 ")]
    assert " ".join(rows[0]).startswith("-2.5 to 2.5 -100 to 100 0 rest +/- 5")
    assert rows[-1] == ["read", "2.5", "2.5", "2.5", "2.5"]


def test_odd_names_stay_text_and_keep_to_the_width():
    certificate = about(ODD, certified=False, reason=f"The law jumps at {ODD[0]}{ODD[2]}.")
    lines = str(certificate).split("\n")
    assert all(line.isprintable() and cell_len(line) <= 100 for line in lines)
    assert "<script>&amp;" in words_of(certificate.html()) and "<script>" not in certificate.html()
    stored = format_1()
    files = gpc.Controller(stored.formula, certificate, vectors=stored.vectors, problem={}).c_files("c")
    for text in files.values():
        comment = text[2 : text.index("*/")]
        assert "int x;" in comment and text.partition("*/")[2].lstrip().startswith("#")
        assert not re.search(r"/\*|\?\?/|\\\n", comment)


def test_bounds_are_rounded_so_that_they_promise_no_more():
    rng = np.random.default_rng(0)
    for _ in range(100):
        middle, width = rng.normal() * 10.0 ** rng.integers(-3, 6), 10 ** rng.uniform(-4, 4)
        start, limits = (tuple((middle + width * rng.uniform(k, k + 1, 2) * [-1, 1]).tolist()) for k in (1, 2))
        goal, share = {"region": "", "distances": {"x": width}}, rng.uniform()
        model = about(["x"]).model | {"limits": {"x": limits}, "slack": {}}
        claims = (Claim("closed_loop", 10, 0, risk := rng.uniform(0, 0.01), 0.9),)
        fields = {"start": {"x": start}, "model": model, "goal_parts": goal, "claims": claims, "feasible_share": share}
        text = " ".join(words_of(about(["x"], **fields).html()))
        row = re.search(r" x (\S+) to (\S+) (\S+) to (\S+) 0 rest \+/- (\S+)", text)
        low, high, least, most, distance = map(float, row.groups())
        inwards = np.array([low - start[0], start[1] - high, limits[0] - least, most - limits[1]])
        assert np.all((inwards >= -1e-13 * abs(middle)) & (inwards < 1e-3 * width))
        assert width <= distance < 1.01 * width
        assert risk <= float(re.search(r"closed_loop (\S+)", text)[1]) < 1.01 * risk
        assert 0.99 * share < float(re.search(r"about (\S+)%", text)[1]) / 100 <= share


def test_a_failure_comes_first_with_its_cause_and_marks_the_claims():
    claims = (Claim("closed_loop", 100, 9, 0.2, 0.9), Claim("error", 40, 5, 1.0, 0.9), Claim("accepted", 0, 0, 1, 0.9))
    failed = dataclasses.replace(CRAZYFLIE, certified=False, reason="The solves ran out. Raise them.", claims=claims)
    assert str(failed).startswith("NOT CERTIFIED. The solves ran out.\nRaise them.\n")
    assert failed.html().startswith('<div class="banner bad"><p>NOT CERTIFIED.')
    for words in ("0.2 (too high) 9 of 100", "not bounded 5 of 40", "not bounded untested", "failed at x = -1.0373"):
        assert words in flowing(failed)


def test_the_verdict_names_a_check_that_was_held_to_a_higher_risk():
    assert "risk 0.01 (0.1 for accepted) with" in dataclasses.replace(CRAZYFLIE, check_risk=0.1).verdict


def test_a_cost_that_rounds_to_nothing_has_no_sign():
    same = dataclasses.replace(CRAZYFLIE, cost=CRAZYFLIE.cost | {"excess": -2e-6, "standard_error": 1e-6})
    assert "cost as much as" in same.verdict and "0.00%" not in str(same)


def test_a_state_that_may_rest_anywhere_is_shown_as_free():
    text = flowing(about(["a", "b"], rest={"a": 0.5}))
    assert "100 0.5 rest +/- " in text and "100 free rest +/- " in text and "depends on the start" in text


def test_the_goal_that_is_shown_is_the_one_that_was_tested_with_its_margin():
    certificate = about(["a"], model=about(["a"]).model | {"slack": {"a": 0.25}})
    assert "rest +/- 1.25 0.25" in flowing(certificate)


def test_a_guards_margins_stand_beside_the_limits():
    margins = {"least a": 0.5, "greatest a": 6.25, "constraint 0": 1}
    guard = {"steps": 100, "wait": 0, "changes": False, "passed_share": 0.5, "margins": margins}
    assert re.search(r"\na .*-100 to 100 .* 0.5 low, 6.25 high", str(about(["a"], guard=guard)))


def test_a_controller_that_was_never_tested_claims_no_trials():
    untested = dataclasses.replace(CRAZYFLIE, certified=False, claims=(Claim("closed_loop", 0, 0, 1, 0.9),))
    assert "No trial was run" in flowing(untested) and "Fresh trials" not in flowing(untested)
