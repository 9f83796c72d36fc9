"""Traces against NumPy itself, above all at the edges that random points miss, and what a refusal says."""

import math
import sys
from math import cos

import casadi as ca
import numpy as np
import pytest
from numpy.linalg import inv
from scipy.interpolate import CubicSpline

import gpcontrol as gpc

LIMITS = {"dt": 0.1, "states": {"a": (-50, 50), "b": (-50, 50)}, "inputs": {"u": (-1, 1)}}
POINTS, VALUES = [-1, 0, 0.5, 2], [3, -1, 4, 2]
WEIGHT = np.array([[2, -1], [-1, 3]])
INNER = gpc.Plant.from_ode(lambda x, u: [x[1], u[0] - 0.01 * np.linalg.norm(x) * x[1]], **LIMITS)


def mass(x):
    return np.array([[3 + np.cos(x[0]), np.sin(x[1])], [1, 2]])


EXPRESSIONS = {
    "table": lambda x: np.interp(x[0], POINTS, VALUES),
    "table with ends": lambda x: np.interp(x, POINTS, VALUES, left=-7, right=9).sum(),
    "table with a period": lambda x: np.interp(x[0], [2.5, -1, 0.25], [1, 5, 2], period=3),
    "table with a step": lambda x: np.interp(x[0], [-1, 0, 0, 1], [0, 1, 3, 5]),
    "table of one point": lambda x: np.interp(x, [1], [2])[1],
    "table of signals": lambda x: np.interp(x[0], [0, 1], x),
    **{f"norm {order}": lambda x, order=order: np.linalg.norm(x, order) for order in (0, 1, 2, 3, np.inf, -np.inf)},
    "norm of rows": lambda x: np.linalg.norm(WEIGHT * x, axis=1, keepdims=True)[1, 0] + np.linalg.norm(WEIGHT * x),
    "masked division": lambda x: np.divide(1, x, out=np.zeros_like(x), where=abs(x) > 0.6)[0],
    "masked scalar": lambda x: np.divide(1, x[0], out=np.zeros_like(x[0]), where=x[0] != 0),
    "masked sum": lambda x: np.sum(x, where=abs(x) > 0.6, initial=2),
    "masked maximum": lambda x: np.max(x, where=[True, False], initial=0.25),
    "initial": lambda x: np.min(abs(x), initial=49.99) + np.max(abs(x), initial=0.7),
    "conditions added": lambda x: 1.0 * ((abs(x[0]) < 1) + (abs(x[1]) < 1)),
    "arrays of conditions added": lambda x: 1.0 * ((abs(x) < 1) + (abs(x) < 2))[0],
    "conditions counted": lambda x: np.sum(abs(x) < 1) + np.sum([abs(x[0]) < 1, abs(x[1]) < 1]) + sum(abs(x) < 2),
    "conditions added as floats": lambda x: np.add(abs(x[0]) < 1, abs(x[1]) < 1, dtype=float),
    "any, all and xor": lambda x: 1.0 * np.any(x[:1]) + 2.0 * np.all(x > 0) + 4.0 * ((x[0] > 0) ^ (x[1] > 0)),
    "rounding": lambda x: np.round(x)[0] + round(x[1]) + (x / 4).round(1)[0] + np.trunc(x[1]),
    "nan_to_num": lambda x: np.nan_to_num(np.sqrt(abs(x) - 0.1), nan=5)[0],
    "mass matrix": lambda x: np.linalg.solve(mass(x), np.array([x[1], 1]))[0] + np.linalg.det(mass(x)),
    "inverse by its own name": lambda x: inv(mass(x))[0, 1],
    "array of entries": lambda x: np.maximum(np.array([x[0], 2 * x[1]]), 0.5).sum() + np.clip(np.asarray(x), 0, 1)[1],
    "diagonal": lambda x: np.linalg.solve(np.diag([2 + np.cos(x[0]), 1]), [x[1], 1])[0],
    "select": lambda x: np.select([x < 0, x < 1], [x, 2 * x], 7).sum(),
    "softplus": lambda x: np.logaddexp(0, 20 * x).sum(),
    "isclose": lambda x: 1.0 * np.isclose(np.array([x[0]]), 1, atol=0.01)[0],
    "another plant": lambda x: INNER.step(x, [0.5])[1] + INNER.linearise([x[1], 2], x[:1] / 50)[0][1, 0],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_trace_is_numpy_also_at_the_edges(name):
    function = EXPRESSIONS[name]
    plant = gpc.Plant(lambda x, u: [function(x), 0], **LIMITS)
    edges = [-50, -2.5, -1.001, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 2.001, 50]
    x = np.array([[a, b] for a in edges for b in edges])
    with np.errstate(invalid="ignore"):
        expected = [float(function(row)) for row in x]
    np.testing.assert_allclose(plant.step(x, [0])[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "size",
    [
        np.linalg.norm,
        lambda v: np.linalg.norm([v[0], v[1]]),
        lambda v: np.linalg.norm(v, 3),
        lambda v: np.sqrt(v @ WEIGHT @ v),
        lambda v: (v[0] ** 2 + v[1] ** 2) ** 0.5,
        lambda v: np.hypot(*v),
        lambda v: abs(v) ** 0.5,
        lambda v: np.sqrt(np.maximum(v - 1, 0)),
        lambda v: ca.norm_2(ca.vertcat(*v)),
    ],
)
def test_drag_vanishes_at_rest_with_its_slope(size):
    plant = gpc.Plant(lambda v, u: [v[i] + u[0] - 0.3 * (size(v) * v)[i] for i in (0, 1)], **LIMITS)
    assert not plant.step([0, 0], [0]).any()
    np.testing.assert_array_equal(np.hstack(plant.linearise([0, 0], [0])), [[1, 0, 1], [0, 1, 1]])


def test_the_root_of_a_signal_keeps_its_infinite_slope():
    plant = gpc.Plant(lambda x, u: np.sqrt(2 * x), dt=1, states={"level": (0, 1)}, inputs={"u": (0, 1)})
    assert plant.linearise([0], [0])[0] == np.inf


@pytest.mark.parametrize(
    "bump",
    [
        lambda a: max(0, 1 - abs(a) * 100),
        lambda a: math.exp(-1e6 * a**2),
        lambda a: np.exp(-1e6 * a.item() ** 2),
        lambda a: np.isclose(np.fromiter([a], object), 0)[0],
    ],
)
def test_an_error_spoils_the_trace_even_if_it_is_caught(bump):
    def dynamics(x, u):
        try:
            return x + bump(x[0])
        except Exception:
            return x

    with pytest.raises(gpc.Error, match=r"test_tracing\.py.*Catching"):
        gpc.Plant(dynamics, **LIMITS)


def test_an_error_that_numbers_meet_too_is_harmless():
    def dynamics(x, u):
        try:
            return {}["gain"] * x
        except KeyError:
            return 0.5 * x

    assert gpc.Plant(dynamics, **LIMITS).step([2, 4], [0]).tolist() == [1, 2]


def filling(x):
    result = np.zeros(2)
    result[0] = x[1]
    return result


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 2 * np.asarray(x, dtype=float), r"in `np.asarray\(x, dtype=float\)`.*Leave out the conversion"),
        (lambda x: CubicSpline(POINTS, VALUES)(x), "calls scipy.interpolate.*np.interp"),
        (lambda x: [VALUES[int(x[0] > 0)], 0], "np.floor"),
        (filling, r"in `result\[0\]`.*return a list"),
        (lambda x: x * isinstance(x[0], float), "test of types"),
        (lambda x: np.interp(x, [1, 0], [0, 1]), "Sort the table"),
        (lambda x: np.add(x, 1, where=x > 0), "where= without out="),
        (lambda x: x * np.sum(x, dtype=int), "dtype=int64"),
        (lambda x: x * np.linalg.norm(WEIGHT * x, 2), "matrix norm"),
        (lambda x: np.linalg.pinv(mass(x)) @ x, "only solve, inv, det and norm"),
    ],
)
def test_a_refusal_names_the_real_cause(function, message):
    with pytest.raises(gpc.Error, match=message) as refusal:
        gpc.Plant(lambda x, u: function(x), **LIMITS)
    assert "math" not in str(refusal.value)


def test_an_ordinary_function_runs_with_numpy_and_the_interpreter_untouched():
    seen = set()

    def dynamics(x, u):
        seen.add((np.array, np.asarray, np.diag, sys.gettrace()))
        return WEIGHT @ np.array([np.sin(x[0]), u[0]]) + np.sum([x[0] > 0, x[1] > 0])

    assert gpc.Plant(dynamics, **LIMITS).step([0, 1], [1]).tolist() == [0, 4]
    assert seen == {(np.array, np.asarray, np.diag, sys.gettrace())}


def test_conditions_that_are_both_added_and_counted_are_refused():
    with pytest.raises(gpc.Error, match=r"a \| b"):
        gpc.Plant(lambda x, u: [1.0 * ((x[0] > 0) + (x[1] > 0)), np.sum([x[0] > 0, x[1] > 0])], **LIMITS)


def test_numpy_is_left_as_it_was_even_by_a_trace_that_fails():
    before = np.array, np.asarray
    with pytest.raises(gpc.Error):
        gpc.Plant(lambda x, u: np.array([INNER.step(x, u)[0], float(x[1])]), **LIMITS)
    assert (np.array, np.asarray) == before


def test_the_math_module_is_named_where_it_is_used():
    with pytest.raises(gpc.Error, match=r"in `cos\(x\[0\]\)`.*math module"):
        gpc.Plant(lambda x, u: [1 + cos(x[0]), 0], **LIMITS)
