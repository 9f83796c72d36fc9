"""Keeping what a plain function remembers in one rollout away from the next."""

from __future__ import annotations

import functools
import inspect
import io
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import casadi as ca
import cloudpickle
import numpy as np

from gpcontrol.errors import Error
from gpcontrol.expr import evaluate, trace
from gpcontrol.origin import is_users_module
from gpcontrol.parallel import Unpickler
from gpcontrol.plant import Signals

REMEDY = "Pass an object whose start(rng) returns a fresh function for each run, and draw any randomness from that rng."


def snapshot(function: Callable[..., Any]) -> bytes:
    """A pickle whose every copy has its own closure, attributes and module-level variables."""
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = getattr(inner, "__module__", None) or "__main__"
    module = sys.modules.get(name)
    own = module is not None and is_users_module(module) and name not in cloudpickle.list_registry_pickle_by_value()
    if own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise Error(f"The controller cannot be copied for each rollout ({error}). {REMEDY}") from error
    finally:
        if own:
            cloudpickle.unregister_pickle_by_value(module)


def fresh_copy(pickled: bytes, rng: np.random.Generator) -> Any:
    """The function of a `snapshot`, sharing nothing with the original.

    Random generators that it holds are seeded from `rng`, or every rollout would meet the same numbers.
    """
    unpickler = Unpickler(io.BytesIO(pickled))
    function = unpickler.load()
    for part in unpickler.memo.copy().values():
        if isinstance(part, np.random.BitGenerator):
            part.state = type(part)(rng.integers(2**63)).state
        elif isinstance(part, np.random.RandomState | random.Random):
            part.seed(int(rng.integers(2**32)))
    return function


def takes_parameters(function: Callable[..., Any]) -> bool:
    """Whether the function must be called as `function(x, p)`."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:
        pass
    return False


def traced_if_pure(pickled: bytes, boxes: list[Signals], outputs: tuple[str, ...], calls: int) -> ca.Function | None:
    """The expression of a pickled function, unless it has none or shows memory or chance in so many `calls`."""
    rng = np.random.default_rng(0)
    function = fresh_copy(pickled, rng)
    before = _everything_that_could_change(function)
    try:
        traced = trace(function, boxes, what="The controller", outputs=outputs)
        points = [box.sample(rng, calls) for box in boxes]
        expected = evaluate(traced, *points)[0]
        found = np.reshape([np.ravel(function(*row)) for row in zip(*points, strict=True)], expected.shape)
        agrees = np.allclose(found, expected, rtol=1e-6, atol=1e-9 * np.abs(expected).max())
        return traced if agrees and _everything_that_could_change(function) == before else None
    except Exception:
        return None  # It then runs in Python, where a fault of its own is reported with its rollout and step.


def _everything_that_could_change(function: Callable[..., Any]) -> tuple[Any, ...]:
    return snapshot(function), random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002
