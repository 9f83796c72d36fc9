import json
import math
import pickle
import re

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import gpcontrol as gpc
from gpcontrol import expr, native

LIMITS = {"dt": 0.1, "states": {"a": (-2, 2), "b": (-3, 3)}, "inputs": {"u": (-1, 1)}}
A = np.array([[1.0, 0.2], [-0.3, 0.9]])
B = np.array([[0.0], [0.5]])


def unpacking(x, u):
    a, b = x
    a += 1
    return a + b, b - u[0] + x[0]


def filling_like(x, u):
    result = np.zeros_like(x)
    result[0] = x[1]
    result[1] += np.tanh(u[0])
    return result


def filling_zeros(x, u):
    result = np.zeros(2)
    result[0] = x[1]
    return result


def casadi_function(kind):
    x, u = kind.sym("x", 2), kind.sym("u")
    return ca.Function("f", [x, u], [ca.vertcat(ca.sin(x[1]), x[0] * u)])


STYLES = {
    "matmul": lambda x, u: A @ x + B @ u,
    "broadcast": lambda x, u: (A * x).sum(axis=1) + u,
    "unpacking": unpacking,
    "clip": lambda x, u: np.clip(x + u, -1, [0.5, 1]),
    "clip method": lambda x, u: x.clip(-1, 1),
    "scalar clip": lambda x, u: [np.clip(x[0], -1, 1), abs(x[1]) ** 1.5],
    "where": lambda x, u: np.where((x > 0) & (u < 0.5), x, 2 * np.maximum(x, u)),
    "array": lambda x, u: np.sin(np.array([x[1], np.exp(x[0])])) * 2,
    "stack": lambda x, u: np.maximum(np.concatenate([x[1:], u]), 0),
    "solve": lambda x, u: np.linalg.solve(np.array([[3 + np.cos(x[0]), 1], [1, 2]]), x),
    "table": lambda x, u: [np.interp(x[0], [-1, 0, 1], [0, 2, 3]), np.linalg.norm(x) % 1.5],
    "dot": lambda x, u: [np.dot(x, x), x @ A @ x + np.max(x)],
    "zeros_like": filling_like,
    "constant": lambda x, u: [0, 1.5],
    "casadi": lambda x, u: ca.vertcat(ca.sin(x[0]) + x[1], u[0] * ca.if_else(x[0] > 0, ca.fmax(x[1], 0), 1)),
    "mtimes": lambda x, u: ca.mtimes(A, x) + ca.mtimes(B, u),
    "SX function": casadi_function(ca.SX),
    "MX function": casadi_function(ca.MX),
}


@pytest.mark.parametrize("style", STYLES)
def test_trace_gives_the_numeric_values_in_python_in_c_and_after_saving(style):
    plant = gpc.Plant(STYLES[style], **LIMITS)
    restored = gpc.Plant.from_json(plant.to_json())
    wrapper = "void call(double *x, double *u, double *y) { step(x, u, 0, y); }"
    source = expr.with_elementary(expr.c_function(expr.to_graph(plant.function), "step") + wrapper)
    library = native.load(source, "void call(double *, double *, double *);")
    rng = np.random.default_rng(1)
    for x, u in zip(plant.states.sample(rng, 20), plant.inputs.sample(rng, 20), strict=True):
        expected = np.ravel(np.array(STYLES[style](x.copy(), u.copy()), dtype=float))
        from_c = np.empty(2)
        library.lib.call(*map(library.pointer, (x, u, from_c)))
        for found in (plant.step(x, u), restored.step(x, u), from_c):
            np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("dynamics", "remedy"),
    [
        (lambda x, u: [math.sin(x[0]), x[1]], "np.sin"),
        (lambda x, u: [float(x[0]), x[1]], r"float\(\)"),
        (lambda x, u: [math.sin(ca.cos(x[0])), x[1]], "np.sin"),
        (lambda x, u: [x[0] if x[0] > 0 else 0, x[1]], "np.where"),
        (lambda x, u: [max(x[0], 0), x[1]], "np.maximum"),
        (filling_zeros, "return a list"),
        (lambda x, u: [x[0]], "'a', 'b'"),
        (lambda x, u: None, "return"),
        (lambda x, u: [np.log(x[0]), x[1]], "nan for 'a'"),
        (lambda x, u: x + np.random.default_rng().normal(), "randomness"),
        (lambda x: x, "wrong number of arguments"),
    ],
)
def test_untraceable_dynamics_are_refused_with_the_remedy(dynamics, remedy):
    with pytest.raises(gpc.Error, match=remedy):
        gpc.Plant(dynamics, **LIMITS)


@pytest.mark.parametrize("limits", [(1, -1), (0, 0), (np.nan, 1), (-np.inf, 1), (-1e308, 1e308), (1,), "ab", None])
def test_bad_limits_name_the_signal(limits):
    with pytest.raises(gpc.Error, match="'speed'"):
        gpc.Plant(lambda x, u: x, dt=1, states={"speed": limits}, inputs={"u": (0, 1)})


def oscillator(x, u):
    return [x[1], -np.sin(x[0]) - 0.3 * x[1] + u[0]]


def exact_step(rhs, dt, x, u):
    return solve_ivp(lambda t, y: rhs(y, u), (0, dt), x, method="Radau", rtol=1e-12, atol=1e-12).y[:, -1]


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("radau", 3), ("rk4", 4)])
def test_integrators_have_their_order(method, order):
    x, u = [1.0, -0.5], [0.3]
    plants = [gpc.Plant.from_ode(oscillator, method=method, substeps=n, **LIMITS | {"dt": 0.4}) for n in (4, 8)]
    coarse, fine = (np.linalg.norm(plant.step(x, u) - exact_step(oscillator, 0.4, x, u)) for plant in plants)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.2)


def test_rk4_takes_enough_substeps_and_a_stiff_model_is_sent_to_radau():
    def lag(rate):
        return lambda x, u: [x[1], rate * (u[0] - x[1])]

    x, u = [0.0, 1.0], [-1.0]
    np.testing.assert_allclose(
        gpc.Plant.from_ode(lag(80), **LIMITS).step(x, u), exact_step(lag(80), 0.1, x, u), atol=1e-3
    )
    with pytest.raises(gpc.Error, match="radau"):
        gpc.Plant.from_ode(lag(1e5), **LIMITS)
    np.testing.assert_allclose(gpc.Plant.from_ode(lag(1e5), method="radau", **LIMITS).step(x, u), [-0.1, -1], atol=1e-3)


def ringing(x, u):
    return [x[1], 3 * u[0] - 150 * x[0] - 0.2 * x[1]]


RINGING = {"dt": 0.3, "states": {"position": (-0.2, 0.2), "speed": (-2.5, 2.5)}, "inputs": {"force": (-1, 1)}}


def worst_error(plant, rhs):
    rng = np.random.default_rng(1)
    points = zip(0.6 * plant.states.sample(rng, 10), plant.inputs.sample(rng, 10), strict=True)
    return max(
        np.abs((plant.step(x, u) - exact_step(rhs, plant.dt, x, u)) / plant.states.radius).max() for x, u in points
    )


def test_radau_takes_the_substeps_that_an_oscillation_needs_and_knows_its_error():
    plant = gpc.Plant.from_ode(ringing, method="radau", **RINGING)
    assert plant.ode.error / 4 < worst_error(plant, ringing) <= plant.ode.error <= 1e-3
    assert plant.collocation is None
    assert gpc.Plant.from_ode(oscillator, method="radau", **LIMITS).ode.substeps == 1


def test_an_oscillation_that_every_implicit_step_damps_away_is_refused():
    with pytest.raises(gpc.Error, match=r"cannot follow.*fastest oscillation"):
        gpc.Plant.from_ode(lambda x, u: [2e3 * x[1], u[0] - 2e3 * x[0]], method="radau", **LIMITS)


@pytest.mark.parametrize(("method", "substeps"), [("rk4", 1), ("radau", 2), ("euler", None)])
def test_a_chosen_step_that_is_another_plant_is_refused_with_the_substeps_that_would_do(method, substeps):
    limits = RINGING | {"dt": 0.1 if method == "euler" else 0.3}
    with pytest.raises(gpc.Error, match="another plant") as refusal:
        gpc.Plant.from_ode(ringing, method=method, substeps=substeps, **limits)
    enough = int(re.search(r"substeps=(\d+)", str(refusal.value))[1])
    assert worst_error(gpc.Plant.from_ode(ringing, method=method, substeps=enough, **limits), ringing) < 0.05


@pytest.mark.parametrize("method", ["rk4", "radau"])
def test_the_overshoot_between_samples_is_that_of_the_parabola(method):
    limits = {"dt": 1, "states": {"height": (-1, 1), "speed": (-4, 4)}, "inputs": {"thrust": (-4, 4)}}
    plant = gpc.Plant.from_ode(lambda x, u, p: [x[1], u[0] - p[0]], parameters={"g": (0, 1)}, method=method, **limits)
    plant = gpc.Plant.from_json(json.loads(json.dumps(plant.fix({"g": 1}).to_json(ode=True))))
    np.testing.assert_allclose(plant.step([0.9, 2], [-3]), [0.9, -2])
    np.testing.assert_allclose(plant.overshoot([[0.9, 2], [0, 2]], [-3]), [[0.4, 0], [0, 0]], atol=1e-12)
    np.testing.assert_allclose(plant.ode.substep([0.9, 2], [-3], []).full()[:, 0], [0.9, -2])
    assert plant.with_step(plant.function).between is None
    assert gpc.Plant.from_json(plant.to_json()).fingerprint == plant.fingerprint


@given(st.floats(-0.9, 0.9), st.floats(1e-6, 1e6))
def test_equilibrium_is_found_in_any_units(angle, unit):
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.1 * x[1] * unit, x[1] + 0.1 * (np.sin(x[0] / unit) - u[0])],
        **LIMITS | {"states": {"a": (-2 * unit, 2 * unit), "b": (-3, 3)}},
    )
    x, u = plant.equilibrium({"a": angle * unit})
    np.testing.assert_allclose([x[1], u[0]], [0, np.sin(angle)], atol=1e-8)


def test_no_equilibrium_is_refused():
    with pytest.raises(gpc.Error, match="no equilibrium"):
        gpc.Plant(lambda x, u: [x[0] + 2 + u[0], x[1]], **LIMITS).equilibrium()


def test_parameters_batches_and_fingerprints():
    plant = gpc.Plant(lambda x, u, p: p[0] * (A @ x) + p[1] * (B @ u), parameters={"g": (0, 2), "h": (0, 2)}, **LIMITS)
    x = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_allclose(plant.fix({"g": 2}).step(x, [1], [1]), 2 * x @ A.T + B[:, 0])
    a, b = plant.linearise(x, [0], [1, 1])
    np.testing.assert_allclose(a[1, 2], A)
    np.testing.assert_allclose(b[0, 0], B)
    assert pickle.loads(pickle.dumps(plant)).fingerprint == plant.fingerprint != plant.fix({"g": 1}).fingerprint
    assert plant.fix({"g": 1}).fingerprint != plant.fix({"g": 1 + 1e-15}).fingerprint


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_labelled_values_go_by_name(kind):
    def dynamics(x, u, p):
        return kind({"b": p[1] * x[1], "a": p[0] * x[0] ** 2 + u[0]})

    plant = gpc.Plant(dynamics, parameters={"g": (0, 2), "h": (0, 2)}, rate_limits=kind({"u": 0.5}), **LIMITS)
    x, u, p = kind({"b": 3, "a": 1}), kind({"u": 0.5}), kind({"h": 0.5, "g": 2})
    assert plant.step(x, u, p).tolist() == [2.5, 1.5]
    assert plant.step(pd.DataFrame({"b": [3, 0], "a": [1, 0]}), u, p).tolist() == [[2.5, 1.5], [0.5, 0]]
    assert plant.linearise(x, u, p)[0].tolist() == [[4, 0], [0, 0.5]]
    assert plant.equilibrium(kind({"a": 0.75}), parameters=p)[1] == pytest.approx([-0.375])
    assert plant.fix(kind({"h": 1})).step(x, u, [2]).tolist() == [2.5, 3]
    with pytest.raises(gpc.Error, match="must name exactly"):
        plant.step(kind({"a": 1, "c": 3}), u, p)


def test_a_signal_that_may_rest_anywhere_rests_in_the_middle():
    def hover(x, u):
        return [x[1], u[0] * np.sin(x[4]), x[3], u[0] * np.cos(x[4]) - 9.81, x[5], u[1]]

    states = dict.fromkeys(["y", "vy", "z", "vz", "tilt", "spin"], (-1, 1))
    x, u = gpc.Plant.from_ode(hover, dt=0.1, states=states, inputs={"lift": (0, 20), "turn": (-1, 1)}).equilibrium()
    np.testing.assert_allclose([*x, *u], [0, 0, 0, 0, 0, 0, 9.81, 0], atol=0.01)
