"""The compiled training loops, against plain NumPy and finite differences."""

import dataclasses

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.training.network import _pieces
from gpcontrol.training.network._engine import Engine
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._limits import Limits
from gpcontrol.training.network._mistakes import early_mistakes
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._world import model_world

STEPS = 6


def assembled(mpc, rng):
    """Starts, and the frame, the limits and the engine for them."""
    starts = mpc.draw(rng, 48)
    labels = mpc.label(starts)
    solved = labels.outcomes == 0
    plans = Plans.followed(mpc, starts[solved], labels.plans[solved])
    frame = Frame.around(mpc, *plans.visited, rng)
    limits = Limits.kept_by(mpc, plans, frame, rng, mpc.plant)
    return starts, frame, limits, Engine(model_world(mpc, frame, limits, *plans.visited), "float64", rng)


@pytest.fixture(scope="module", params=["rk4", "radau"])
def parts(request):
    """A servo with a target and a rate limit, and a random network that is too weak to saturate it."""
    plant = gpc.Plant.from_ode(
        lambda x, u, p: [x[1], np.sin(x[0]) - u[0] - 0.5 * x[1]],
        dt=0.1,
        method=request.param,
        states={"angle": (-2, 2), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        parameters={"target": (-0.5, 0.5)},
        rate_limits={"torque": 4},
    )
    start = {"angle": (-1, 1), "rate": (-1, 1), "previous torque": (-1, 1)}
    mpc = gpc.MPC(plant, horizon=STEPS, Q=[10, 1], R=1, equilibrium=lambda p: {"angle": p[0]}, start=start)
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_pieces, "_PIECE", 100)  # So that this small model is cut as a large one is.
        starts, frame, limits, engine = assembled(mpc, rng)
    network = Network.empty(4, 1, "float64").grown((16, 8), frame.features(starts), rng)
    network.layers[-1][:] = 0.02 * rng.normal(size=network.layers[-1].shape)
    rows = np.pad(engine.world.starts(starts, rng), ((0, 0), (0, 1)))
    return mpc, frame, limits, engine, network, starts, rows


def slope(loss, network, direction):
    moved = (dataclasses.replace(network, matrix=network.matrix + size * direction) for size in (1e-6, -1e-6))
    return -np.diff([loss(each) for each in moved])[0] / 2e-6


def directions(network):
    """A random direction within each layer."""
    rng = np.random.default_rng(1)
    for index in range(3):
        block = network.blocks(direction := np.zeros_like(network.matrix))[index]
        block[:] = rng.normal(size=block.shape)
        yield direction


def test_training_runs_the_loop_that_ships(parts):
    mpc, frame, limits, engine, network, arguments, rows = parts
    ranges = {"box": mpc.signature.arguments, "rest": np.zeros(1), "limits": limits.inputs, "moves": limits.moves}
    shipped = CompiledFormula(Formula.of(frame.law(network, "float64"), mpc.plant, precision="float64", **ranges))
    visited = engine.simulate(network, rows, STEPS, record=True).visited
    for features in visited:
        assert frame.arguments(features) == pytest.approx(arguments, abs=1e-4)
        u, (x, p, _) = shipped(arguments), mpc.signature.split(arguments)
        arguments = np.hstack([mpc.plant.step(x, u, p), p, u])
    targets = np.linspace(-0.5, 0.5, 7)[:, None]
    assert shipped(np.hstack([targets, 0 * targets, targets, np.sin(targets)])) == pytest.approx(
        np.sin(targets), abs=2e-5
    )


def test_the_gradient_through_the_loop_is_that_of_the_cost(parts):
    *_, engine, network, _, rows = parts
    gradient = 1e9 * engine.descend(network, rows, STEPS, least_cost=1e9, penalty=0, longest=1e9)
    for direction in directions(network):
        expected = slope(lambda moved: engine.simulate(moved, rows, STEPS).cost.mean(), network, direction)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=2e-3)


def test_the_gradient_of_imitation_takes_saturated_labels_as_inequalities(parts):
    *_, engine, network, _, rows = parts
    features, labels = rows[:, :4], np.linspace(-0.1, 0.1, len(rows))[:, None]
    high = np.where(np.arange(len(rows))[:, None] % 2, np.inf, labels)
    gradient = engine.imitate(network, np.hstack([features, labels, high, np.tile([2, 0.05], (len(rows), 1))]))

    def loss(moved):
        outputs = moved(features) - moved(features * [0, 0, 1, 0])
        return np.mean(2 * np.hypot(outputs - np.clip(outputs, labels, high), 0.05))

    for direction in directions(network):
        assert np.sum(gradient * direction) == pytest.approx(slope(loss, network, direction), rel=1e-5)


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
    engine = assembled(mpc, rng)[-1]
    idle = Network.empty(2, 1, "float64").grown((8, 8), rng.normal(size=(20, 2)), rng)
    starts = rng.uniform([0, 0], [1, 2], (2000, 2))
    found = early_mistakes(engine, idle, np.pad(engine.world.starts(starts, rng), ((0, 0), (0, 1))))
    position, speed, times = starts[:, :1], starts[:, 1:], 0.1 * np.arange(1, 5)
    hits = (position + speed * times[2] > 1)[:, 0]
    assert 100 < found.sum() < hits.sum() - 100
    assert np.array_equal(found, hits & np.all(position + speed * times - 2 * times**2 <= 1, axis=1))
