"""The observer's estimate: against a textbook Kalman filter, on large plants, and on real kinds of sensor."""

import dataclasses
import json

import numpy as np
import pytest
from observers import Compiled, converter, loops, lqr, observer_of, pendulum, regulated, replay, upright

import gpcontrol as gpc
from gpcontrol import expr
from gpcontrol.observer import Observer
from gpcontrol.observer._gain import Covariance, Schedule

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
    arguments, statuses = Compiled(observer, 1, precision)(np.vstack([[0, 0.2], sent[delay:-1]]), np.array(readings))
    np.testing.assert_allclose(arguments, expected, rtol=0, atol=10 * tolerance)
    np.testing.assert_array_equal(statuses == 2, np.isnan(readings).any(axis=1))


def swinging(rng, steps, load=0.4):
    """The true arguments, readings and inputs of a pendulum that is made to follow a wave."""
    angle = np.sin(2 * np.pi * np.arange(steps + 2) / 100)
    rate = np.diff(angle) / 0.1
    torque = np.sin(angle[:steps]) + load - (np.diff(rate) - rng.normal(0, 0.005, steps)) / 0.1
    truth = np.column_stack([angle[:steps], rate[:steps], np.full(steps, load)])
    return truth, truth[:, :1] + rng.normal(0, 0.005, (steps, 1)), torque[:, None]


def test_ten_million_steps_in_float32_stay_as_good_as_float64():
    observer, (truth, y, u) = observer_of(pendulum()), swinging(np.random.default_rng(0), 500_000)
    exact, run = replay(observer, y, u, "float64")[0][1000:], Compiled(observer)
    for _ in range(20):
        arguments = run(np.roll(u, 1, axis=0), y)[0][1000:]
        assert np.abs(arguments - exact).max() < 1e-5
    assert np.all(np.sqrt(np.mean((arguments - truth[1000:]) ** 2, axis=0)) < [0.004, 0.015, 0.02])


@pytest.mark.parametrize("length", [1, 30, 20_000])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -3e38, 1e6, "stuck", "noise"])
def test_it_rides_out_a_faulty_sensor(fault, length):
    rng = np.random.default_rng(1)
    truth, y, u = swinging(rng, length + 400)
    broken = slice(200, 200 + length)
    y[broken] = {"stuck": y[199], "noise": rng.uniform(-6, 8, (length, 1))}.get(fault, fault)
    arguments, statuses = replay(observer_of(pendulum()), y, u)
    assert np.abs(arguments).max() < 100
    assert np.all(np.abs(arguments - truth)[-100:] < [0.02, 0.06, 0.08])
    if not isinstance(fault, str):
        assert np.all(statuses[broken] == 2)
        assert np.all(np.abs(arguments - truth)[200] < [0.02, 0.06, 0.08])
    assert np.all(statuses[200 + (fault == "stuck") * 10 : broken.stop] >= 2)
    assert not statuses[-100:].any() and not statuses[20:200].any()
    assert (statuses[broken.stop] >= 2) == (length > 1) or fault == "noise"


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
    np.testing.assert_allclose(replay(observer, y, u)[0][-50:], states[-50:], atol=0.03)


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
    assert any(node[0] == "exp" for node in learnt.dynamics.equations.values["nodes"]) == matters

    torques, states = np.repeat(rng.uniform(-1.2, 1.2, (30, 1)), 20, axis=0), [np.zeros(2)]
    for torque in torques[:-1]:
        states.append(real(states[-1], torque))
    y = np.array(states)[:, :1] + rng.normal(0, 0.02, (600, 1))
    ours, plain = (
        np.std((replay(observer, y, torques)[0] - states)[50:, 1])
        for observer in (learnt, observer_of(gpc.UncertainPlant(plant, **noises)))
    )
    assert ours < (0.2 if matters else 1.2) * plain


@pytest.mark.parametrize("change", [{"delay": -1}, {"states": ["angle"]}, {"estimated": ["lead"]}, {"first": [0.0]}])
def test_an_observer_whose_parts_disagree_does_not_load(change):
    observer = observer_of(pendulum())
    with pytest.raises((ValueError, KeyError, gpc.Error)):
        Observer.from_json(observer.to_json() | change, observer.signature)


@pytest.mark.parametrize("noise", [None, 1e-9])
def test_it_keeps_listening_to_a_plant_that_differs_from_its_model(noise):
    def tank(error):
        limits = {"states": {"level": (0, 2)}, "inputs": {"pump": (0, 1)}}
        plant = gpc.Plant.from_ode(lambda x, u: [0.1 * (u[0] + error - 0.5)], dt=1, **limits)
        return gpc.UncertainPlant(plant, noise_std=noise, measurement_std=0.005)

    runs = loops(observer_of(tank(0)), tank(0.01), lambda a: 0.5 + 2 * (1 - a), np.ones((2, 1)), 2000)
    assert np.abs(runs.arguments - runs.states)[10:].max() < 0.03
    assert not runs.statuses[10:].any()


def test_the_status_is_4_until_the_estimate_has_converged_under_another_controller():
    model, rng = pendulum(delay=2), np.random.default_rng(0)
    observer = observer_of(model, start=model.plant.states.within("start", {"angle": (0, 0.1), "rate": (0, 0.1)}))
    x0, load = rng.uniform([-1.5, -3], [3.5, 3], (200, 2)), rng.uniform(-1, 1, (200, 1))

    def by_hand(a):
        return np.clip(rng.normal(0, 1, (200, 1)) + 2 * (a[:, :1] - 1) + 2 * a[:, 1:2], -5, 5)

    runs = loops(observer, model, by_hand, x0, 42, p=lambda t: load, before=[1.5])
    errors = runs.arguments[:-2] - np.dstack([runs.states[2:], np.tile(load.T, (40, 1))])
    assert np.all(runs.statuses[0] == 4) and np.all(runs.statuses[30:] < 2)
    assert np.all(np.abs(errors[runs.statuses[:-2] < 2]).max(axis=0) < [0.05, 0.15, 0.2])


def test_a_load_beyond_its_limits_leaves_the_other_estimates_alone():
    runs = loops(observer_of(pendulum()), pendulum(), upright, np.zeros((20, 2)), 200, p=lambda t: [1.8])
    assert np.all(np.abs(runs.arguments[100:, :, :2] - runs.states[100:]) < [0.02, 0.07])
    assert np.all(runs.arguments[100:, :, 2] == 1) and np.all(runs.statuses[100:] == 1)


@pytest.mark.parametrize("wild", [1e30, -50.0])
def test_one_wild_parameter_leaves_the_estimate_alone(wild):
    observer, (truth, y, u) = observer_of(pendulum(), told=["load"]), swinging(np.random.default_rng(0), 200)
    told = np.where(np.arange(200)[:, None] == 100, wild, 0.4)
    arguments, statuses = replay(observer, y, u, p=told)
    assert np.all(np.abs(arguments - truth)[20:, :2] < [0.02, 0.06])
    assert not statuses[20:].any()


def test_a_compass_is_read_the_short_way_round():
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.1 * x[1], 0.9 * x[1] + 0.2 * u[0]],
        dt=0.1,
        states={"heading": (np.pi - 1, np.pi + 1), "rate": (-2, 2)},
        inputs={"rudder": (-1, 1)},
        outputs=["heading"],
        angles=["heading"],
    )
    model = gpc.UncertainPlant(plant, noise_std={"rate": 0.005}, measurement_std=0.01)
    law, x0 = lqr(plant, np.array([np.pi, 0]), np.zeros(1)), np.tile([np.pi + 0.5, 0], (20, 1))
    plain = loops(observer_of(model), model, law, x0, 100)
    wrapped = loops(observer_of(model), model, law, x0, 100, fault=lambda t, y: np.angle(np.exp(1j * y)))
    np.testing.assert_allclose(wrapped.arguments, plain.arguments, atol=1e-4)
    assert not wrapped.statuses[20:].any()


@pytest.mark.parametrize("between", ["repeats", "NaN"])
def test_a_slow_sensor_is_news_only_once_and_may_read_the_input(between):
    plant = gpc.Plant(
        lambda x, u: 0.92 * x + 0.3 * u,
        dt=1,
        states={"level": (-4, 4)},
        inputs={"flow": (-1, 1)},
        outputs={"gauge": lambda x, u: x[0] + 0.5 * u[0]},
        sample_every={"gauge": 8},
    )
    rng, level, acted, mean, variance, rows = np.random.default_rng(0), 1.0, 0.0, 0.0, 16 / 3, []
    for t in range(200):
        if t % 8 == 0:
            reading = rng.normal(level + 0.5 * acted, 0.03)
            gain = variance / (variance + 0.03**2)
            mean, variance = mean + gain * (reading - 0.5 * acted - mean), (1 - gain) * variance
        rows.append((acted, reading if t % 8 == 0 or between == "repeats" else np.nan, mean))
        acted = rng.uniform(-1, 1)
        level, mean = rng.normal(0.92 * level + 0.3 * acted, 0.01), 0.92 * mean + 0.3 * acted
        variance = 0.92**2 * variance + 0.01**2
    sent, y, expected = np.array(rows).T[..., None]
    observer = observer_of(gpc.UncertainPlant(plant, noise_std=0.01, measurement_std=0.03))
    arguments, statuses = Compiled(observer, 1, "float64")(sent, y)
    np.testing.assert_allclose(arguments, expected, atol=1e-9)
    assert not statuses.any()
    assert Compiled(observer)(sent, np.where(np.arange(200)[:, None] > 20, np.nan, y))[1][24:26].tolist() == [0, 2]


@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_the_first_estimate_of_a_rotation_is_not_zero(signs):
    plant = gpc.Plant(
        lambda x, u: [np.cos(u[0]) * x[0] - np.sin(u[0]) * x[1], np.sin(u[0]) * x[0] + np.cos(u[0]) * x[1]],
        dt=1,
        states={"w": (-1, 1), "z": (-1, 1)},
        inputs={"turn": (-0.1, 0.1)},
        outputs={"north": lambda x: x[0] ** 2 - x[1] ** 2, "east": lambda x: 2 * x[0] * x[1]},
    )
    half = np.random.default_rng(0).uniform(-0.4, 0.4, 50)
    starts = np.vstack([sign * np.column_stack([np.cos(half), np.sin(half)]) for sign in signs])
    model = gpc.UncertainPlant(plant, noise_std=0.001, measurement_std=0.01)
    runs = loops(observer_of(model, starts=starts), model, lambda a: 0 * a[:, :1] + 0.02, starts, 60)
    assert np.abs(np.abs(np.sum(runs.arguments[-1] * runs.states[-1], axis=1)) - 1).max() < 0.06


def masses(count, *, cubic=0.0, substeps=2):
    """A row of masses and springs, of which two positions are measured."""

    def rhs(x, u):
        stretch = np.append(x[:count] - np.append(0, x[: count - 1]), 0)
        pull = stretch + cubic * stretch**3
        return [*x[count:], *(pull[1:] - pull[:-1] - 0.1 * x[count:] + u[0] * np.eye(count)[-1])]

    states = {f"{kind}{i}": (-2, 2) for kind in "qv" for i in range(count)}
    outputs = [f"q{count // 2 - 1}", f"q{count - 1}"]
    plant = gpc.Plant.from_ode(rhs, dt=0.25, substeps=substeps, states=states, inputs={"f": (-1, 1)}, outputs=outputs)
    return gpc.UncertainPlant(plant, noise_std={f"v{i}": 0.002 for i in range(count)}, measurement_std=0.005)


def test_a_table_of_gains_does_as_well_as_a_kalman_filter_on_a_large_linear_plant():
    model, rng = masses(8), np.random.default_rng(0)
    observer, a = observer_of(model), model.plant.linearise(np.zeros(16), [0])[0]
    assert isinstance(observer.gain, Schedule) and expr.operations(observer.observe) < 2500
    observer = Observer.from_json(json.loads(json.dumps(observer.to_json())), observer.signature)
    runs = loops(observer, model, lambda a: 0 * a[:, :1], rng.uniform(-0.5, 0.5, (200, 16)), 150)
    covariance, c = np.eye(16) * 4 / 3, np.eye(16)[[3, 7]]
    for _ in range(150):
        gain = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + 0.005**2 * np.eye(2))
        best = covariance - gain @ c @ covariance
        covariance = a @ best @ a.T + np.diag(model.noise_std**2)
    errors = runs.arguments - runs.states
    assert np.all(errors[100:].std(axis=(0, 1)) < 1.25 * np.sqrt(np.diag(best)))
    assert np.abs(errors[runs.statuses < 2]).max() < 0.15 and np.all(runs.statuses[60:] == 0)


@pytest.mark.parametrize(("count", "cubic"), [(3, 0), (6, 1e-12), (11, 1e-12)])
def test_a_large_covariance_is_that_of_a_kalman_filter(count, cubic):
    """In one group, in two, and in three that need padding. With a cubic term, the transition is a series."""
    model, rng, n = masses(count, cubic=cubic), np.random.default_rng(0), 2 * count
    (a, b), c = model.plant.linearise(np.zeros(n), [0])[:2], np.eye(n)[[count // 2 - 1, count - 1]]
    observer, noise, covariance = observer_of(model), rng.uniform(1e-6, 1e-5, n), np.cov(rng.normal(0, 0.2, (n, 50)))
    kept = Covariance(n, noise / 4, *[Covariance.packed(covariance / 4)] * 2)  # A half-range is 2.
    series = dataclasses.replace(observer.dynamics, parts=observer.dynamics.substeps, terms=4)
    observer = dataclasses.replace(observer, gain=kept, dynamics=series if cubic else observer.dynamics)
    x, mean, inputs, rows = rng.normal(0, 0.1, n), np.zeros(n), rng.uniform(-0.2, 0.2, (80, 1)), []
    for u in inputs:
        y = rng.normal(c @ x, 0.005)
        gain = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + 0.005**2 * np.eye(2))
        rows.append((y, mean := mean + gain @ (y - c @ mean)))
        x, mean = a @ x + b @ u, a @ mean + b @ u
        covariance = a @ (covariance - gain @ c @ covariance) @ a.T + np.diag(noise)
    readings, expected = map(np.array, zip(*rows, strict=True))
    np.testing.assert_allclose(replay(observer, readings, inputs, "float64")[0], expected, rtol=0, atol=1e-9)


def test_a_large_plant_whose_slopes_change_much_keeps_its_covariance():
    model, rng = masses(5, cubic=1.0, substeps=8), np.random.default_rng(0)
    starts = rng.uniform(-0.8, 0.8, (100, 10))
    observer = observer_of(model, starts=starts)
    assert isinstance(observer.gain, Covariance) and observer.healthy().steady
    runs = loops(observer, model, lambda a: 0 * a[:, :1], starts / 2, 150)
    assert np.quantile(np.abs(runs.arguments - runs.states)[100:], 0.99) < 0.03


def test_code_hardly_grows_with_substeps_and_grows_slowly_with_states():
    def size(model):
        return len(expr.c_source([observer_of(model).observe], "o", "float32"))

    small = size(masses(8, cubic=0.01))
    assert size(masses(8, cubic=0.01, substeps=20)) < 1.1 * small
    assert size(masses(32)) < 4 * small
    with pytest.raises(gpc.Error, match=r"66 states.*limit is 64"):
        observer_of(masses(33))


@pytest.mark.parametrize("large", [False, True])
def test_the_functions_for_training_follow_the_shipped_observer_through_a_step_of_a_load(large):
    model, law, x0 = (
        (masses(5), lambda a: -a[:, -1:], np.full((1, 10), 0.3)) if large else (converter(), regulated, [[0, 9]])
    )
    observer, readings = observer_of(model), []
    loads = None if large else lambda t: [0.2 + (t > 40), 48]
    runs = loops(observer, model, law, x0, 80, p=loads, fault=lambda t, y: readings.append(y[0]) or y)
    healthy, plant = observer.healthy(), model.plant
    memory, line = healthy.memory, [plant.idle_input] * (plant.delay + 1)
    for y, argument in zip(readings, runs.arguments, strict=True):
        memory = healthy.correct(memory, y, line[0], 1)
        assert healthy.correct(memory, y + 1, line[0], 0).full().tolist() == memory.full().tolist()
        ahead = memory[: healthy.entries]
        for u in line[1:]:
            ahead = healthy.predict(ahead, [], u)
        expected = np.clip(ahead.full().T, observer.box.low, observer.box.high)
        np.testing.assert_allclose(argument, expected, atol=5e-3)
        line = [*line[1:], np.clip(law(argument)[0], plant.inputs.low, plant.inputs.high)]
        memory = healthy.advance(memory, [], line[0])


def test_an_observer_can_start_converged():
    observer = observer_of(pendulum()).converged_at({"angle": 0, "rate": 0, "load": 0.6}, [0.6])
    runs = loops(observer, pendulum(), upright, np.zeros((500, 2)), 60, p=lambda t: [0.6], before=[0.6])
    errors = runs.arguments[..., :2] - runs.states
    assert not runs.statuses.any() and np.all(errors.std(axis=1) < 1.15 * errors[-1].std(axis=0))


def test_inputs_that_are_on_their_way_at_the_start_are_heard_in_their_order():
    limits = {"states": {"x": (-9, 9)}, "inputs": {"u": (-1, 1)}}
    model = gpc.UncertainPlant(gpc.Plant(lambda x, u: 2 * x + u, dt=1, delay=3, **limits))
    observer = dataclasses.replace(observer_of(model), waiting=np.array([[0.1], [-0.3], [0.7]]))
    assert Compiled(observer)([0.7], [[0.0]])[0][0, 0] == pytest.approx(4 * 0.1 - 2 * 0.3 + 0.7)
