"""The compiled training loops, against plain NumPy and finite differences."""

import dataclasses

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.expr import Lookup
from gpcontrol.training.network import NetworkSettings
from gpcontrol.training.network._aims import Aims
from gpcontrol.training.network._engine import Engine, Practice
from gpcontrol.training.network._mistakes import early_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._training_loop import TrainingLoop
from gpcontrol.trials import TrialSetup

STEPS = 6
SETTINGS = NetworkSettings(preview_samples=4000)


def assembled(setup, rng):
    """Starts, and an engine for them."""
    starts = setup.draw(rng, 48)
    labels = setup.teacher.label(starts.arguments)
    solved = labels.outcomes == 0
    plans = Plans.followed(setup.teacher, starts.arguments[solved], labels.plans[solved])
    aims = Aims.of(setup, plans, SETTINGS, rng)
    return starts, Engine(TrainingLoop(setup, aims, plans, SETTINGS), "float64", rng)


def swaying(rng, count):
    return {"target": 0.3 * np.sin(rng.uniform(0.1, 0.4, (count, 1)) * np.arange(9) + rng.uniform(0, 7, (count, 1)))}


def servo(kind):
    """It has a target and a rate limit. The observed one is linear, so that its gain does not depend on its inputs."""
    observed, bend = "observed" in kind, (lambda angle: angle) if "observed" in kind else np.sin
    plant = gpc.Plant.from_ode(
        lambda x, u, p: [x[1], bend(x[0]) - u[0] - 0.5 * x[1] + p[1]],
        dt=0.1,
        method="radau" if kind == "radau" else "rk4",
        states={"angle": (-2, 2), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        parameters={"target": (-0.5, 0.5), "load": (-0.5, 0.5)},
        rate_limits={"torque": 4},
        outputs=["angle"] if observed else None,
        delay=2 * observed,
    )
    mission = {"preview": ["target"], "missions": swaying} if "mission" in kind else {}
    start = {"angle": (-0.5, 0.5), "rate": (-0.3, 0.3), "load": (-0.1, 0.1), "previous torque": (-1, 1)}
    mpc = gpc.MPC(plant, horizon=STEPS, Q=[10, 1], R=1, equilibrium=lambda p: {"angle": p[0]}, start=start, **mission)
    return TrialSetup(mpc, gpc.UncertainPlant(plant, loads={"load": (-0.1, 0.1)}) if observed else None)


@pytest.fixture(scope="module", params=["rk4", "radau", "mission", "observed mission"])
def parts(request):
    """An engine, a random network that is too weak to saturate the servo, and some runs."""
    setup, rng = servo(request.param), np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpcontrol.expr._long._PIECE", 300)  # So that this small model is cut as a large one is,
        patch.setattr("gpcontrol.expr._calls._WRITTEN_OUT", 600 * (request.param == "mission"))  # and mostly called.
        starts, engine = assembled(setup, rng)
    features = engine.loop.aims.normalisation.features(starts.arguments)
    network = Network.empty(features.shape[1], 1, "float64").grown((16, 8), features, rng)
    network.layers[-1][:] = 0.02 * rng.normal(size=network.layers[-1].shape)
    return engine, network, starts, engine.rows(starts, rng)


def slope(loss, network, direction):
    moved = (dataclasses.replace(network, matrix=network.matrix + size * direction) for size in (1e-6, -1e-6))
    return -np.diff([loss(each) for each in moved])[0] / 2e-6


def gradient_of_cost(engine, network, rows, window, tail=0):
    practice = Practice(rows, np.arange(len(rows), dtype=np.int32)[None], window, tail, 1e9, 0, 1e9)
    gradient = engine.train(engine.optimiser(network, 1, 0, SETTINGS), np.empty((1, 0, 0)), [practice])
    return 1e9 * gradient / len(rows)


def directions(network):
    """A random direction within each layer."""
    rng = np.random.default_rng(1)
    for index in range(3):
        block = network.blocks(direction := np.zeros_like(network.matrix))[index]
        block[:] = rng.normal(size=block.shape)
        yield direction


def test_training_runs_the_loop_that_ships(parts):
    """The shipped update is called as firmware calls it, around a plant that is stepped here."""
    engine, network, starts, rows = parts
    loop, setup = engine.loop, engine.loop.setup
    plant, signature = setup.model.plant, setup.teacher.signature
    shipped = setup.compile(loop.aims.formula(network))
    visited = engine.simulate(network, rows, STEPS, every=1).visited
    trained = np.array([loop.arguments(loop.resumed(rows, states, t)) for t, states in enumerate(visited)])
    for i, schedule in enumerate(starts.over(30)):
        first = signature.blocks(starts.arguments[i])
        run, x, waiting = shipped.start(), first.states, [first.previous] * plant.delay
        run.input = first.previous
        for t in range(STEPS):
            told = {"target": schedule[t:, 0] if signature.preview else schedule[t, 0]}
            waiting.append(run(plant.measure(x), told if setup.observer else told | {"load": schedule[t, 1]}))
            assert trained[t, i] == pytest.approx(run.argument, abs=1e-4)
            x = plant.step(x, waiting.pop(0), schedule[t])


def test_training_looks_up_the_gains_that_a_large_observer_ships():
    """Five masses in a row, of which the first is pushed and measured."""
    springs = np.eye(5, k=1) + np.eye(5, k=-1) - 2 * np.eye(5)
    plant = gpc.Plant.from_ode(
        lambda x, u: [*x[5:], *(springs @ x[:5] - 0.3 * x[5:] + np.eye(5)[0] * u[0])],
        dt=0.3,
        states={f"x{i}": (-2, 2) for i in range(10)},
        inputs={"push": (-1, 1)},
        outputs=["x0"],
    )
    mpc = gpc.MPC(plant, horizon=STEPS, Q=1, R=1, start=dict.fromkeys(plant.states.names, (-0.2, 0.2)))
    starts, engine = assembled(setup := TrialSetup(mpc), rng := np.random.default_rng(0))
    assert any(isinstance(callee, Lookup) for callee in engine.loop.callees)
    network = Network.empty(10, 1, "float64").grown((8, 8), rng.normal(size=(20, 10)), rng)
    network.layers[-1][:] = 0.02 * rng.normal(size=network.layers[-1].shape)
    rows, shipped = engine.rows(starts, rng), setup.compile(engine.loop.aims.formula(network))
    visited = engine.simulate(network, rows, 40, every=1).visited
    run, x = shipped.start(), starts.arguments[0]
    for t, states in enumerate(visited):
        x = plant.step(x, run(plant.measure(x)))
        assert engine.loop.arguments(engine.loop.resumed(rows, states, t))[0] == pytest.approx(run.argument, abs=1e-3)


def test_the_law_rests_at_every_target_whatever_its_weights(parts):
    engine, network, *_ = parts
    setup, targets = engine.loop.setup, np.linspace(-0.25, 0.25, 7)[:, None]
    held = targets if setup.observer else np.sin(targets)
    resting = setup.teacher.signature.argument(targets * [1, 0], targets * [1, 0], held)
    assert setup.compile(engine.loop.aims.formula(network))(resting) == pytest.approx(held, abs=2e-5)


def test_the_gradient_through_the_loop_is_that_of_the_cost(parts):
    engine, network, _, rows = parts
    gradient = gradient_of_cost(engine, network, rows, STEPS)
    for direction in directions(network):
        expected = slope(lambda moved: engine.simulate(moved, rows, STEPS).cost.mean(), network, direction)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=2e-3)


def test_a_tail_counts_its_cost_but_holds_its_weights(parts):
    engine, network, _, rows = parts
    gradient = gradient_of_cost(engine, network, rows, 3, tail=STEPS)

    def cost(moved):
        later = engine.loop.resumed(rows, engine.simulate(moved, rows, 4, every=1).visited[3], 3)
        return np.mean(engine.simulate(moved, rows, 3).stages + engine.simulate(network, later, STEPS).cost)

    for direction in directions(network):
        assert np.sum(gradient * direction) == pytest.approx(slope(cost, network, direction), rel=2e-3)


def test_the_gradient_of_imitation_takes_saturated_labels_as_inequalities(parts):
    engine, network, starts, rows = parts
    normalisation = engine.loop.aims.normalisation
    features, labels = normalisation.features(starts.arguments), np.linspace(-0.1, 0.1, len(rows))[:, None]
    high = np.where(np.arange(len(rows))[:, None] % 2, np.inf, labels)
    examples = np.hstack([features, labels, high, np.tile([2, 0.05], (len(rows), 1))])
    gradient = engine.train(engine.optimiser(network, 1, 0, SETTINGS), examples[None]) / len(rows)

    def loss(moved):
        outputs = moved(features) - moved(features * np.isin(np.arange(features.shape[1]), [2, 3]))
        return np.mean(2 * np.hypot(outputs - np.clip(outputs, labels, high), 0.05))

    for direction in directions(network):
        assert np.sum(gradient * direction) == pytest.approx(slope(loss, network, direction), rel=1e-5)


def test_the_optimiser_takes_the_steps_of_adam_in_the_axes_of_its_gradients(parts):
    """Each step of the C is compared with NumPy's from the same axes and averages."""
    engine, network, starts, _ = parts
    rng, settings = np.random.default_rng(0), dataclasses.replace(SETTINGS, warm_up=3)
    features = engine.loop.aims.normalisation.features(starts.arguments)
    optimiser = engine.optimiser(network := network.copy(), 100, 1e-3, settings)
    layers = optimiser._layers
    for count in range(1, 21):
        before = [layer.copy() for layer in network.layers]
        states = [[each._rows, each._columns, *(average.copy() for average in each._arrays[3:5])] for each in layers]
        labels = rng.normal(size=(len(features), 1))
        gradient = engine.train(optimiser, np.hstack([features, labels, labels, np.ones((len(features), 2))])[None])
        rate = 1e-3 * min(count / 3, 1) * (1 - count / 100) * np.sqrt(1 - 0.99**count) / (1 - 0.9**count)
        for old, new, block, state in zip(before, network.layers, network.blocks(gradient), states, strict=True):
            rows, columns, mean, square = *state[:2], *(average[: len(old), : old.shape[1]] for average in state[2:])
            turned = rows.T @ block @ columns
            step = (0.9 * mean + 0.1 * turned) / (np.sqrt(0.99 * square + 0.01 * turned**2) + 1e-9)
            assert new - old == pytest.approx(-rate * rows @ step @ columns.T, abs=1e-7)
    assert np.count_nonzero(network.matrix) == sum(map(np.count_nonzero, network.layers))


def test_growing_keeps_the_function():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (50, 3))
    network = Network.empty(3, 2, "float64").grown((16, 8), points, rng)
    network.layers[-1][:] = rng.normal(size=network.layers[-1].shape)
    grown = network.grown((32, 24), points, rng)
    assert grown.units == (32, 24)
    assert grown(points) == pytest.approx(network(points))


def test_a_mistake_is_a_run_that_braking_would_have_saved():
    """A cart that coasts towards a wall, under a law that does nothing."""
    signals = {"states": {"position": (-1, 1), "speed": (-2, 2)}, "inputs": {"force": (-4, 4)}}
    mpc = gpc.MPC(gpc.Plant.from_ode(lambda x, u: [x[1], u[0]], dt=0.1, **signals), horizon=8, Q=[1, 1], R=1)
    rng = np.random.default_rng(0)
    engine = assembled(setup := TrialSetup(mpc), rng)[-1]
    idle = Network.empty(2, 1, "float64").grown((8, 8), rng.normal(size=(20, 2)), rng)
    starts = rng.uniform([0, 0], [1, 2], (2000, 2))
    found = early_mistakes(engine, idle, engine.rows(setup.starts_at(starts, rng, held=True), rng))
    position, speed, times = starts[:, :1], starts[:, 1:], 0.1 * np.arange(1, 5)
    hits = (position + speed * times[2] > 1)[:, 0]
    assert 100 < found.sum() < hits.sum() - 100
    assert np.array_equal(found, hits & np.all(position + speed * times - 2 * times**2 <= 1, axis=1))
