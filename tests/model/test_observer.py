"""The observer against a textbook Kalman filter, and under readings that no sensor should give."""

import json

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol import expr, native
from gpcontrol.observer import Observer, design_observer
from gpcontrol.plant import Signature

DRIVER = """
void drive(long count, double *memory_out, const double *y, const double *u, double *arguments, int *statuses)
{{
    {real} memory[{size}], reading[{ny}], input[{nu}], argument[{nx}];
    for (int i = 0; i < {size}; i++) memory[i] = memory_out[i];
    for (long t = 0; t < count; t++) {{
        for (int i = 0; i < {ny}; i++) reading[i] = y[t * {ny} + i];
        for (int i = 0; i < {nu}; i++) input[i] = u[t * {nu} + i];
        statuses[t] = o_observe(memory, reading, 0, argument);
        o_remember(memory, 0, input);
        for (int i = 0; i < {nx}; i++) arguments[t * {nx} + i] = argument[i];
    }}
    for (int i = 0; i < {size}; i++) memory_out[i] = memory[i];
}}
"""


def observer_of(model, **options):
    plant = model.plant
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous=False)
    return design_observer(model, signature, **options)


def drive(observer, y, u, precision="float64", memory=None):
    """The arguments and statuses that the observer's C gives for readings `y` and sent inputs `u`."""
    memory = observer.initial.copy() if memory is None else memory
    sizes = {"size": len(memory), "ny": y.shape[1], "nu": u.shape[1], "nx": len(observer.signature.arguments)}
    source = observer.c_source("o", precision) + DRIVER.format(real=native.C_TYPES[precision], **sizes)
    library = native.load(
        expr.with_elementary(source, precision=precision, prefix="o_math", vectorised=False),
        "void drive(long, double *, double *, double *, double *, int *);",
    )
    arguments, statuses = np.empty((len(y), sizes["nx"])), np.empty(len(y), np.int32)
    library.lib.drive(len(y), *map(library.pointer, (memory, y.copy(), u.copy(), arguments, statuses)))
    return arguments, statuses


A = np.array([[0.9, 0.2, 0], [-0.1, 0.95, 0.01], [0, 3, 0.7]])
B, LOAD = np.array([[0, 0.1], [0.2, 0], [1, -2]]), np.array([0, 0.1, 0])
C = np.array([[1, 0, 0], [0, 2, 0.1]])
NOISE, SENSOR_NOISE = np.array([0.01, 0.02, 0.3]), np.array([0.05, 0.2])


def linear(delay):
    plant = gpc.Plant(
        lambda x, u, p: A @ x + B @ u + LOAD * p[0],
        dt=0.1,
        states={"a": (-6, 8), "b": (-5, 5), "c": (-90, 90)},
        inputs={"push": (-1, 1), "pull": (0.2, 1)},
        parameters={"load": (-20, 20)},
        outputs={"a": "a", "mix": lambda x: C[1] @ x},
        delay=delay,
    )
    return gpc.UncertainPlant(plant, noise_std=NOISE, measurement_std=SENSOR_NOISE, unknown=["load"])


@pytest.mark.parametrize(
    ("delay", "precision", "tolerance"), [(0, "float64", 1e-10), (2, "float64", 1e-10), (1, "float32", 3e-4)]
)
def test_it_is_a_kalman_filter_on_a_linear_plant(delay, precision, tolerance):
    rng, steps = np.random.default_rng(0), 300
    sent = np.vstack([np.tile([0, 0.2], (delay, 1)), rng.uniform([-1, 0.2], 1, (steps, 2))])
    f, g = np.block([[A, LOAD[:, None]], [np.zeros(3), 1]]), np.vstack([B, [0, 0]])
    h, q = np.hstack([C, [[0], [0]]]), np.diag(np.append(NOISE, 0.002 * 40) ** 2)
    truth, mean, covariance = np.array([1, -1, 5, 0.7]), np.array([1.0, 0, 0, 0]), np.diag([49, 25, 8100, 400]) / 3
    readings, expected = [], []
    for t in range(steps):
        y = np.where(rng.random(2) < 0.1, np.nan, h @ truth + SENSOR_NOISE * rng.normal(size=2))
        seen = np.isfinite(y)
        spread = h[seen] @ covariance @ h[seen].T + np.diag(SENSOR_NOISE[seen] ** 2)
        gain = covariance @ h[seen].T @ np.linalg.inv(spread)
        ahead = mean = mean + gain @ (y[seen] - h[seen] @ mean)
        for u in sent[t : t + delay]:
            ahead = f @ ahead + g @ u
        readings.append(y)
        expected.append(ahead)
        mean, covariance = f @ mean + g @ sent[t], f @ (covariance - gain @ spread @ gain.T) @ f.T + q
        truth = f @ truth + g @ sent[t] + np.append(NOISE * rng.normal(size=3), 0)

    observer = observer_of(linear(delay))
    observer = Observer.from_json(json.loads(json.dumps(observer.to_json())), observer.signature)
    arguments, statuses = drive(observer, np.array(readings), sent[delay:], precision)
    np.testing.assert_allclose(arguments, expected, rtol=0, atol=10 * tolerance)
    np.testing.assert_array_equal(statuses, 2 * np.isnan(readings).any(axis=1))


def pendulum(**options):
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0] + p[0])],
        dt=0.1,
        states={"angle": (-1.5, 3.5), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        parameters={"load": (-1, 1)},
        **{"outputs": ["angle"]} | options,
    )
    return gpc.UncertainPlant(plant, noise_std={"rate": 0.005}, measurement_std=0.005, unknown=["load"])


def swinging(rng, steps, load=0.4):
    """The true arguments, readings and inputs of a pendulum that is made to follow a wave."""
    angle = np.sin(2 * np.pi * np.arange(steps + 2) / 100)
    rate = np.diff(angle) / 0.1
    torque = np.sin(angle[:steps]) + load - (np.diff(rate) - rng.normal(0, 0.005, steps)) / 0.1
    truth = np.column_stack([angle[:steps], rate[:steps], np.full(steps, load)])
    return truth, truth[:, :1] + rng.normal(0, 0.005, (steps, 1)), torque[:, None]


def test_ten_million_steps_in_float32_stay_as_good_as_float64():
    observer, (truth, y, u) = observer_of(pendulum()), swinging(np.random.default_rng(0), 500_000)
    exact, memory = drive(observer, y, u)[0][1000:], observer.initial.copy()
    for _ in range(20):
        arguments = drive(observer, y, u, "float32", memory)[0][1000:]
        assert np.abs(arguments - exact).max() < 1e-5
    assert np.all(np.sqrt(np.mean((arguments - truth[1000:]) ** 2, axis=0)) < [0.004, 0.015, 0.02])


@pytest.mark.parametrize("length", [1, 30, 20_000])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -3e38, 1e6, "stuck", "noise"])
def test_it_rides_out_a_faulty_sensor(fault, length):
    rng = np.random.default_rng(1)
    truth, y, u = swinging(rng, length + 400)
    broken = slice(200, 200 + length)
    y[broken] = {"stuck": y[199], "noise": rng.uniform(-6, 8, (length, 1))}.get(fault, fault)
    arguments, statuses = drive(observer_of(pendulum()), y, u, "float32")
    assert np.abs(arguments).max() < 100
    assert np.all(np.abs(arguments - truth)[-100:] < [0.02, 0.06, 0.08])
    if not isinstance(fault, str):
        assert np.flatnonzero(statuses).tolist() == list(range(200, 200 + length))
        assert np.all(np.abs(arguments - truth)[200] < [0.02, 0.06, 0.08])


def test_a_model_that_is_singular_at_its_limit_is_still_observed():
    def tanks(x, u):
        return [x[0] + 0.1 * (u[0] - np.sqrt(x[0])), x[1] + 0.1 * (np.sqrt(x[0]) - np.sqrt(x[1]))]

    plant = gpc.Plant(
        tanks, dt=1, states={"upper": (0, 4), "lower": (0, 4)}, inputs={"pump": (0, 2)}, outputs=["lower"]
    )
    u, states = np.repeat([[0.0], [1.5]], 150, axis=0), [np.array([0.1, 0.0])]
    for pump in u[:-1]:
        states.append(np.maximum(plant.step(states[-1], pump), 0))
    y = np.array(states)[:, 1:] + np.random.default_rng(0).normal(0, 0.02, (300, 1))
    observer = observer_of(gpc.UncertainPlant(plant, noise_std=0.002, measurement_std=0.02))
    np.testing.assert_allclose(drive(observer, y, u, "float32")[0][-50:], states[-50:], atol=0.03)


def chain(step, outputs, dt=0.1, unknown=()):
    states = dict.fromkeys(["position", "speed", "force", "heat"], (-1, 1))
    parameters = dict.fromkeys(unknown, (0.5, 1))
    plant = gpc.Plant(
        lambda x, u, p=(): x + dt * np.array(step(x, u, p)),
        dt=dt,
        states=states,
        inputs={"u": (-1, 1)},
        parameters=parameters,
        outputs=outputs,
    )
    return gpc.UncertainPlant(plant, unknown=unknown)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (chain(lambda x, u, p: [x[1], x[2], x[3], u[0]], ["speed"]), "'position'"),
        (chain(lambda x, u, p: [x[1], x[2], u[0], x[2] ** 2 - x[3]], ["position"]), "'heat'"),
        (chain(lambda x, u, p: [x[1], x[2] + x[3], u[0], 0], ["position"]), "'force', 'heat'"),
        (chain(lambda x, u, p: [x[1], x[2], x[3], u[0] + p[0] + p[1]], ["position"], unknown=["a", "b"]), "'a', 'b'"),
        (chain(lambda x, u, p: [x[1], x[2], x[3], u[0] * p[0] * p[1]], None, unknown=["a", "b"]), "'a', 'b'"),
    ],
)
def test_what_cannot_be_observed_is_refused_by_name(model, names):
    with pytest.raises(gpc.Error, match=rf"takes \[{names}\], which cannot be observed"):
        observer_of(model)


@pytest.mark.parametrize(
    "model",
    [
        chain(lambda x, u, p: [x[1], x[2], x[3], u[0]], ["position"], dt=1e-6),
        chain(lambda x, u, p: [x[1], x[2], x[3], u[0] * p[0] + p[1]], ["position"], unknown=["gain", "load"]),
        chain(lambda x, u, p: [x[1], x[2], u[0], u[0] - x[3]], ["position"], dt=1),
    ],
    ids=["fast", "only in motion", "forgotten"],
)
def test_what_is_hard_to_observe_is_not_refused(model):
    assert observer_of(model).estimated == model.drawn


@pytest.mark.parametrize(("friction", "matters"), [(0.03, True), (0.0, False)])
def test_the_mean_of_a_gp_is_used_where_it_matters(friction, matters):
    def known(x, u):
        return np.array([x[0] + 0.1 * x[1], 0.9 * x[1] + 0.1 * (u[0] - x[0])])

    def real(x, u):
        return known(x, u) - np.array([0 * x[1], friction * np.tanh(2 * x[1])])

    rng, limits = np.random.default_rng(0), {"angle": (-2, 2), "rate": (-2, 2)}
    plant = gpc.Plant(known, dt=0.1, states=limits, inputs={"torque": (-2, 2)}, outputs=["angle"])
    x, u = rng.uniform(-2, 2, (2, 300)), rng.uniform(-2, 2, (1, 300))
    kernel = gpc.kernels.SquaredExponential(std=0.03, lengthscale=[30, 0.7, 30])
    noises = {"noise_std": [0, 0.002], "measurement_std": 0.02}
    learnt = observer_of(gpc.UncertainPlant(plant, kernel=[None, kernel], data=(x.T, u.T, real(x, u).T), **noises))
    assert any(node[0] == "exp" for node in learnt.advance["nodes"]) == matters

    torques, states = np.repeat(rng.uniform(-1.2, 1.2, (30, 1)), 20, axis=0), [np.zeros(2)]
    for torque in torques[:-1]:
        states.append(real(states[-1], torque))
    y = np.array(states)[:, :1] + rng.normal(0, 0.02, (600, 1))
    ours, plain = (
        np.std((drive(observer, y, torques, "float32")[0] - states)[50:, 1])
        for observer in (learnt, observer_of(gpc.UncertainPlant(plant, **noises)))
    )
    assert ours < (0.2 if matters else 1.2) * plain


@pytest.mark.parametrize("change", [{"delay": 1}, {"states": ["angle"]}, {"estimated": ["lead"]}, {"initial": [0.0]}])
def test_an_observer_whose_parts_disagree_does_not_load(change):
    observer = observer_of(pendulum())
    with pytest.raises((ValueError, KeyError)):
        Observer.from_json(observer.to_json() | change, observer.signature)
