"""A Python function as a law: when its answers may be reused, and where it holds the plant."""

import numpy as np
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
