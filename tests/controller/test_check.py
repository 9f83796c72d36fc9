"""The look-ahead, against runs in NumPy."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from formulas import complete, controller_of, crane, format_1, with_check
from printed import flowing

import gpcontrol as gpc


def run(controller, plant, starts, steps=150):
    """The arguments (steps + 1, n, n_args) in float64, and the name of the first limit (n,) that each run broke."""
    visited, broken = [starts], np.full(len(starts), "", object)
    for _ in range(steps):
        x, p, *_ = controller.signature.blocks(visited[-1])
        u = controller(visited[-1])
        values = np.hstack([np.abs(x) - plant.states.radius, plant.constraint_values(x, u, p)])
        for name, value in zip(["angle", "rate", "constraint 0", "constraint 1"], values.T, strict=True):
            broken[(broken == "") & (value > 0)] = name
        visited.append(controller.signature.argument(plant.step(x, u, p), p, u))
    return np.array(visited), broken


@pytest.fixture(scope="module")
def runs():
    controller = complete()
    starts = controller.formula.box.sample(np.random.default_rng(0), 2000)
    return controller, *run(controller, crane(), starts)


def test_it_accepts_no_start_that_breaks_a_limit_and_nearly_all_others(runs):
    controller, visited, broken = runs
    accepted = controller.check(visited[0])
    assert 0.05 < np.mean(broken != "") < 0.9
    assert not np.any(broken[accepted] != "")
    assert accepted[broken == ""].mean() > 0.97


def test_along_an_accepted_run_it_never_refuses(runs):
    controller, visited, _ = runs
    along = visited[:60, controller.check(visited[0])]
    assert controller.check(along.reshape(-1, along.shape[2])).all()


def test_it_names_the_first_limit_that_would_break(runs):
    controller, visited, broken = runs
    named = [name in words for name, words in zip(broken, controller.outlook(visited[0]), strict=True) if name]
    assert len(set(broken)) > 2
    assert np.mean(named) > 0.97  # In the others, another limit's margin is met first.


def test_arguments_that_it_cannot_look_ahead_from():
    controller = complete()
    assert controller.check([0.1, 0, 1, 0, 0]) is True
    assert controller.check({"rate": 9, "angle": 0, "weight": 1, "previous torque": 0, "previous trim": 0}) is False
    assert controller.outlook([[np.nan, 0, 1, 0, 0], [0, 0, 7, 0, 0], [0, 1e300, 1, 0, 0]]) == [
        "the argument is not finite",
        "the limits of weight would break",
        "the limits of rate would break",
    ]
    with pytest.raises(gpc.Error, match="takes"):
        controller.check([0, 0])


def test_a_run_that_is_too_slow_does_not_arrive():
    hurried = controller_of(with_check(complete().formula, crane(), latest=5))
    assert hurried.outlook([1, 0, 1, 0, 0]) == "the run does not arrive within 5 steps"


def test_a_controller_of_format_1_says_how_to_get_a_check():
    with pytest.raises(gpc.Error, match=r"format 1.*distil its problem again"):
        format_1().check([0, 0])
    assert "distil the problem again" in format_1().c_files("c")["c.h"]


def test_a_stored_check_gives_the_codes_of_its_release():
    controller = gpc.load(Path(__file__).with_name("format-2-checked.gpc"))
    box = controller.formula.box
    codes = controller.compiled.check(
        box.centre + box.radius * np.random.default_rng(1).uniform(-1.02, 1.02, (3000, 4))
    )
    assert np.bincount(codes).tolist() == [2406, 0, 0, 226, 119, 60, 57, 132]
    assert zlib.crc32(codes.astype("<i4").tobytes()) == 3573593905


def test_a_stored_certificate_prints_and_is_verified_as_it_was_claimed():
    controller = gpc.load(path := Path(__file__).with_name("format-2-checked.gpc"))
    assert controller.certificate.to_json().keys() == json.loads(path.read_text())["content"]["certificate"].keys()
    assert "given their true state" in flowing(controller.certificate)
    plant = gpc.UncertainPlant.from_json(controller.problem["model"]).plant

    def law(a):
        return [np.clip(np.clip(-8 * a[0] - 5 * a[1] - a[2], a[3] - 5.9, a[3] + 5.9), -6, 6)]

    teacher = gpc.Teacher(law, plant, equilibrium=[0, 0], start={"position": (-0.4, 0.4), "speed": (-0.4, 0.4)})
    again = gpc.verify(controller, teacher, risk=0.1, seed=0, workers=1)
    assert again.certified and again.takeovers is None and again.goal == controller.certificate.goal
