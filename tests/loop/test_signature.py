"""The layout of an argument."""

import casadi as ca
import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.plant import Signals, Signature


def box(*names):
    return Signals.parse("signals", dict.fromkeys(names, (-9, 9)))


SIGNATURE = Signature(1.0, box("x"), box("a", "b", "c"), box("u"), True, ("c", "a"), 2)


def test_each_preview_is_a_row_that_begins_with_its_present_value():
    names = ("x", "a", "a[+1]", "a[+2]", "b", "c", "c[+1]", "c[+2]", "previous u")
    assert SIGNATURE.arguments.names == Signature.from_json(SIGNATURE.to_json()).arguments.names == names
    assert [part.tolist() for part in SIGNATURE.blocks(np.arange(9))] == [[0], [1, 4, 5], [2, 3, 6, 7], [8]]
    assert SIGNATURE.over_horizon(np.arange(9)).tolist() == [[1, 4, 5], [2, 4, 6], [3, 4, 7]]
    assert SIGNATURE.later().tolist() == [0, 2, 3, 3, 4, 6, 7, 7, 8]
    assert SIGNATURE.argument([0], np.array([1, 4, 5]), [8]).tolist() == [0, 1, 1, 1, 4, 5, 5, 5, 8]


@pytest.mark.parametrize("values", [np.random.default_rng(0).normal(size=(4, 3, 9)), ca.DM(np.arange(9.0))])
def test_blocks_make_up_their_argument_again(values):
    np.testing.assert_array_equal(SIGNATURE.argument(**SIGNATURE.blocks(values)._asdict()), values)


def test_a_window_holds_the_last_value_of_a_schedule():
    schedule = np.arange(24.0).reshape(2, 4, 3)
    window = SIGNATURE.window(schedule, np.array([0, 2]))
    assert window["parameters"].tolist() == [[0, 1, 2], [18, 19, 20]]
    assert window["preview"].tolist() == [[3, 6, 5, 8], [21, 21, 23, 23]]


def test_by_name_a_short_preview_is_held_and_a_long_one_is_cut():
    assert SIGNATURE.read("p", {"c": range(5), "a": [7, 8], "b": 1}, given=True).tolist() == [7, 8, 8, 1, 0, 1, 2]
    for bad, words in [({"b": [1, 2]}, "no preview"), ({"a": []}, "from now on"), ({"d": 0}, "exactly")]:
        with pytest.raises(gpc.Error, match=words):
            SIGNATURE.read("p", {"a": 0, "b": 0, "c": 0} | bad, given=True)
