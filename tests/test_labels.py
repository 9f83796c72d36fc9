"""Whatever carries names is read by them, in any order."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpcontrol as gpc
from gpcontrol import arrays

NAMES = ["a", "b", "c"]
SHUFFLED = {"c": 3.0, "a": 1.0, "b": 2.0}


@pytest.mark.parametrize(
    "value",
    [
        SHUFFLED,
        pd.Series(SHUFFLED),
        pd.DataFrame([SHUFFLED]),
        pd.Series(SHUFFLED).to_frame("start"),
        pd.Series([1, 2, 3]),
        pd.DataFrame([[1, 2, 3]]),
    ],
)
def test_a_vector_follows_its_labels(value):
    assert arrays.vector("x0", value, NAMES).tolist() == [1, 2, 3]
    assert arrays.magnitudes("noise", value, NAMES).tolist() == [1, 2, 3]


def test_sizes_that_a_series_omits_are_zero():
    assert arrays.magnitudes("noise", pd.Series({"c": 3.0}), NAMES).tolist() == [0, 0, 3]


@pytest.mark.parametrize("index", ["abd", "abb", "abcd", "abcc"])
@pytest.mark.parametrize("read", [arrays.vector, arrays.magnitudes])
def test_other_labels_are_refused(index, read):
    with pytest.raises(gpc.Error, match="x0"):
        read("x0", pd.Series(1.0, index=list(index)), NAMES)


def test_a_controller_reads_its_argument_by_name():
    controller = gpc.load(Path(__file__).parent / "distillation" / "format-1-default.gpc")
    box = controller.signature.arguments
    points = box.sample(np.random.default_rng(0), 5)
    backwards = pd.DataFrame(points, columns=box.names).iloc[:, ::-1]
    expected = controller(points)
    assert not np.array_equal(controller(backwards.to_numpy()), expected)
    assert np.array_equal(controller(backwards), expected)
    assert np.array_equal(controller(backwards.to_dict("list")), expected)
    assert np.array_equal(controller(backwards.iloc[0]), expected[0])
    assert np.array_equal(controller(backwards.iloc[0].to_dict()), expected[0])
    assert np.array_equal(controller(pd.Series(points[0])), expected[0])
