"""A Python function as a law: when its answers may be reused, and where it holds the plant."""

import numpy as np
import pandas as pd
import pytest

import gpcontrol as gpc


def lag(pole=0.8, **more):
    return gpc.Plant(lambda x, u, *_: pole * x + 0.2 * u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)}, **more)


def test_only_a_cache_key_gives_a_function_a_fingerprint():
    def key(law=np.negative, pole=0.8, **options):
        return gpc.Teacher(law, lag(pole), **options).fingerprint

    assert key() is None
    assert key(cache_key="v1") == key(lambda x: -x, cache_key="v1")
    others = [key(cache_key="v2"), key(cache_key="v1", pole=0.7), key(cache_key="v1", previous=True)]
    assert len({None, key(cache_key="v1"), *others}) == 5


@pytest.mark.parametrize("key", ["", True, 3])
def test_a_cache_key_is_text(key):
    with pytest.raises(gpc.Error, match="cache_key must be text"):
        gpc.Teacher(np.negative, lag(), cache_key=key)


@pytest.mark.parametrize("demand", [lambda p: 0.5 * np.sin(5 * p), lambda p: 0.5 * np.sign(p - 0.3)])
def test_the_rest_follows_the_parameters_in_any_shape(demand):
    teacher = gpc.Teacher(lambda a: demand(a[1]) - 0.25 * a[0], lag(parameters={"p": (-1, 1)}))
    p = np.linspace(-1, 1, 150)[:, None]
    rest = demand(p) / 1.25
    assert teacher.steady_state(p)[0] == pytest.approx(rest, abs=0.005)
    assert teacher.settled(np.hstack([rest + 0.04, p])).all()
    assert not teacher.settled(np.hstack([rest + 0.06, p])).any()


def test_the_goal_says_where_the_law_rests():
    assert gpc.Teacher(lambda x: 0.5 - x, lag()).goal == "within 0.05 in x of the steady state (x = 0.25)"
    teacher = gpc.Teacher(lambda a: (a[1] - a[0]) / 2, lag(parameters={"p": (-1, 1)}), start={"p": (0, 0.6)})
    assert teacher.goal.endswith("(x = 0 for p = 0; x = 0.2 for p = 0.6)")
    assert teacher.steady_state(np.array([[-0.9]]))[0][0] == pytest.approx([-0.3], abs=1e-5)


def test_a_law_without_a_rest_says_what_it_answered():
    with pytest.raises(gpc.Error, match="At x = 0, it returned None"):
        gpc.Teacher(lambda x: None, lag()).steady_state(np.empty((1, 0)))


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_labelled_answer_is_read_by_name(kind):
    plant = gpc.Plant(lambda x, u: x + u[0] - u[1], dt=1, states={"x": (-1, 1)}, inputs=dict.fromkeys("ab", (-1, 1)))
    labels = gpc.Teacher(lambda x: kind({"b": 0.2, "a": 0.1}), plant).label(np.zeros((1, 1)))
    assert labels.inputs.tolist() == [[0.1, 0.2]]
