"""Robust designs, tried by closed loops in which the input error and the disturbance are as large as allowed."""

import re

import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol.examples import cartpole_balance, pendulum, servo
from gpcontrol.teachers import Outcome

WEIGHTS = {"horizon": 20, "Q": [10, 1], "R": [1]}


def constrained():
    plant = gpc.Plant(
        pendulum.pendulum,
        dt=0.1,
        states={"angle": (-1.5, 2), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        constraints=lambda x, u: [x[0] ** 2 + x[1] ** 2 - 4, x[1] * u[0] - 4],
    )
    return gpc.RobustMPC(plant, disturbance={"rate": 0.01}, move_penalty=0.3, **WEIGHTS)


def two_tanks():
    """Two inputs in different units, an implicit step, a set-point away from the origin and a written cost."""
    plant = gpc.Plant.from_ode(
        lambda x, u: [u[0] - 0.5 * np.sqrt(x[0]), 0.5 * np.sqrt(x[0]) - u[1] / 100 * np.sqrt(x[1])],
        dt=0.5,
        method="radau",
        states={"upper": (0.3, 2), "lower": (0.3, 2)},
        inputs={"pump": (0, 1), "valve": (0, 100)},
    )

    def cost(x, u):
        return (x[0] - 1) ** 2 + (x[1] - 1) ** 2 + 0.1 * (u[0] - 0.5) ** 2 + 1e-5 * (u[1] - 50) ** 2

    return gpc.RobustMPC(plant, horizon=6, cost=cost, disturbance=0.005)


DESIGNS = {
    "pendulum": lambda: pendulum.mpc,
    "servo": lambda: servo.mpc,
    "cartpole": lambda: cartpole_balance.mpc,
    "constrained": constrained,
    "two tanks": two_tanks,
    "norm": lambda: gpc.RobustMPC(pendulum.plant, cost="norm", **WEIGHTS),
}


def near_the_edge(mpc, count):
    """Feasible starts, each pushed outwards until it is barely feasible."""
    inside = mpc.start.sample(np.random.default_rng(1), 5 * count)
    inside = inside[mpc.label(inside).outcomes == Outcome.SOLVED][:count]
    x, p, _, previous = mpc.signature.blocks(inside)
    rest = mpc.steady_state(p)[0]
    outside = mpc.signature.argument(rest + 10 * (x - rest), p, previous)
    for _ in range(12):
        middle = (inside + outside) / 2
        feasible = (mpc.label(middle).outcomes == Outcome.SOLVED)[:, None]
        inside, outside = np.where(feasible, middle, inside), np.where(feasible, outside, middle)
    return inside


def hostile_runs(mpc, *, steps, excess=1):
    """The last arguments of the runs that kept every limit and stayed feasible, and how many did not."""
    plant, rng = mpc.plant, np.random.default_rng(2)
    arguments = np.repeat(near_the_edge(mpc, 6), 2, axis=0)
    signs = np.resize([1.0, -1.0], (len(plant.inputs) + len(plant.states), len(arguments))).T
    signs[:, 1:] *= rng.choice([-1, 1], signs[:, 1:].shape)
    lost = 0
    for _ in range(steps):
        signs[rng.random(signs.shape) < 0.05] *= -1
        labels = mpc.label(arguments)
        x, p, _, previous = mpc.signature.blocks(arguments)
        u = labels.inputs + excess * mpc.tolerance * signs[:, : len(plant.inputs)]
        following = plant.step(x, u, p) + mpc.disturbance * signs[:, len(plant.inputs) :]
        box = plant.states + plant.inputs
        kept = np.all(np.abs(np.hstack([following, u]) - box.centre) <= box.radius * (1 + 1e-6), axis=1)
        kept &= np.all(plant.constraint_values(x, u, p) <= 1e-5, axis=1)
        if mpc.signature.previous:
            kept &= np.all(np.abs(u - previous) <= plant.rate_limits * (1 + 1e-6), axis=1)
        arguments, signs, lost = mpc.signature.argument(following, p, u)[kept], signs[kept], lost + np.sum(~kept)
    return arguments, lost


@pytest.mark.parametrize("name", DESIGNS)
def test_runs_with_the_largest_errors_stay_feasible_and_settle(name):
    mpc = DESIGNS[name]()
    assert all(condition.holds for condition in mpc.conditions)
    last, lost = hostile_runs(mpc, steps=70 if name == "cartpole" else 45)
    assert lost == 0
    assert mpc.settled(last).all()


def test_those_runs_expose_an_mpc_without_tightening_and_an_error_past_the_tolerance():
    assert hostile_runs(gpc.MPC(pendulum.plant, tolerance=0.118, **WEIGHTS), steps=10)[1] > 0
    assert hostile_runs(pendulum.mpc, steps=10, excess=2)[1] > 0


def test_the_goal_is_no_smaller_than_the_disturbance_allows():
    plant = gpc.Plant(lambda x, u: x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    # The gain is 1/2, so a steady push of 0.1 holds the state at 0.2.
    options = {"horizon": 3, "Q": 1, "R": 2, "disturbance": 0.1}
    for mpc in (gpc.MPC(plant, **options), gpc.MPC(plant, terminal_level=2 * 0.15**2, **options)):
        assert mpc.settled(np.array([[0.2], [-0.2], [0.25]])).tolist() == [True, True, False]
    assert "enlarged" in mpc.goal
    assert pendulum.mpc.goal == "in the terminal set"


def test_the_lipschitz_tightening_is_the_componentwise_series():
    growth, deviation, total = np.array([[1, 0.1], [0.1, 1]]), np.array([0, 0.0118]), np.zeros(2)
    for step in range(20):
        limits = pendulum.mpc.limits(step)
        assert limits["angle"] == pytest.approx((-np.pi / 2 + total[0], 9 * np.pi / 8 - total[0]), abs=1e-6)
        assert limits["rate"] == pytest.approx((-3 + total[1], 3 - total[1]), abs=1e-6)
        assert limits["torque"] == pytest.approx((-4.882, 4.882))
        total, deviation = total + deviation, growth @ deviation


def test_the_optimal_cost_falls_by_the_stage_cost():
    """Stability: a plan's cost, with the true cost of the rest of the run as its tail, is what the closed loop pays."""
    mpc, x, paid = pendulum.mpc, np.array([3.0, 0.5]), 0.0
    first = mpc.solve(x)
    for _ in range(120):
        u = mpc.solve(x).u
        paid, x = paid + mpc.stage_cost(x[None], u[None])[0], mpc.plant.step(x, u)
    assert np.abs(x).max() < 1e-6
    long = gpc.MPC(pendulum.plant, **(WEIGHTS | {"horizon": 120})).solve([3.0, 0.5])
    best = mpc.stage_cost(long.states[:-1], long.inputs).sum()
    assert mpc.stage_cost(first.states[:-1], first.inputs).sum() < paid
    assert best <= paid <= 1.03 * best


def test_it_chooses_the_design_by_itself():
    assert (pendulum.mpc.design, cartpole_balance.mpc.design) == ("lipschitz", "tube")
    assert gpc.RobustMPC(pendulum.plant, tolerance=0.118, **(WEIGHTS | {"horizon": 100})).design == "tube"
    with pytest.raises(gpc.Error, match=r"largest tolerance that works is torque = .*e-05"):
        gpc.RobustMPC(pendulum.plant, tolerance=0.118, design="lipschitz", **(WEIGHTS | {"horizon": 100}))


@pytest.mark.parametrize("design", ["lipschitz", "auto"])
def test_too_large_a_tolerance_is_refused_with_the_largest_that_works(design):
    with pytest.raises(gpc.Error, match="largest tolerance") as refusal:
        gpc.RobustMPC(pendulum.plant, tolerance=6, design=design, **WEIGHTS)
    largest = float(re.search(r"works is torque = ([\d.]+\d)", str(refusal.value))[1])
    assert gpc.RobustMPC(pendulum.plant, tolerance=largest, design=design, **WEIGHTS).solve([0, 0]).feasible
    with pytest.raises(gpc.Error, match="largest tolerance"):
        gpc.RobustMPC(pendulum.plant, tolerance=1.03 * largest, design=design, **WEIGHTS)


@pytest.mark.parametrize("design", ["lipschitz", "tube"])
def test_units_do_not_matter(design):
    scale, offset, torque = np.array([180 / np.pi, 1e-4]), np.array([273.15, 0]), 1e5
    states = pendulum.plant.states
    plant = gpc.Plant(
        lambda x, u: offset + scale * np.array(pendulum.pendulum((x - offset) / scale, u / torque)),
        dt=100,
        states=dict(zip(states.names, np.transpose(offset + scale * [states.low, states.high]), strict=True)),
        inputs={"torque": (-5 * torque, 5 * torque)},
    )
    weights = {"Q": 1e6 * np.array([10, 1]) / scale**2, "R": 1e6 / torque**2, "equilibrium": offset}
    other = gpc.RobustMPC(plant, horizon=20, design=design, **weights)
    mpc = gpc.RobustMPC(pendulum.plant, design=design, **WEIGHTS)
    assert other.tolerance / torque == pytest.approx(mpc.tolerance)
    x = states.sample(np.random.default_rng(0), 150)
    expected, found = mpc.label(x), other.label(offset + scale * x)
    assert np.array_equal(found.outcomes, expected.outcomes)
    np.testing.assert_allclose(found.inputs / torque, expected.inputs, atol=1e-3)


def failing(**ingredients):
    mpc = gpc.RobustMPC(pendulum.plant, **(WEIGHTS | {"tolerance": 0.05} | ingredients))
    return " ".join(condition.name for condition in mpc.conditions if not condition.holds)


def test_each_wrong_ingredient_fails_its_own_condition():
    riccati = np.array([[114.19, 48.56], [48.56, 35.17]])
    assert failing(terminal_cost=1.5 * riccati, lipschitz=(1.1, 0.1)) == ""
    assert failing(lipschitz=(1.05, 0.1)) == "L_f = 1.05 bounds the slope in the state"
    assert failing(lipschitz=(1.1, 0.09)) == "L_u = 0.09 bounds the slope in the input"
    assert failing(terminal_cost=0.9 * riccati).endswith("falls by at least the stage cost")
    assert failing(tightening=lambda k: {"torque": (-4.9, 4.9)}).startswith("The tightening covers")
    levels = {"terminal_cost": 1.5 * riccati, "design": "lipschitz", "outer_level": 50}
    assert failing(terminal_level=49.9, **levels) == "A pushed plan ends in the outer set"
    assert failing(terminal_level=20, **levels) == "The local controller takes the outer set into the terminal set"


@pytest.mark.parametrize("place", [(2.3, -1.7, 3.1), (-0.9, 2.2, -4.0)])
def test_a_narrow_bump_between_the_samples_is_found(place):
    def bumped(x, u):
        distance = (x[0] - place[0]) ** 2 + (x[1] - place[1]) ** 2 + (u[0] - place[2]) ** 2
        angle, rate = pendulum.pendulum(x, u)
        return [angle, rate + 1.5 * np.exp(-distance / 0.03**2)]  # Its slope reaches 43.

    plant = gpc.Plant(bumped, dt=0.1, states=pendulum.plant.states.limits, inputs=pendulum.plant.inputs.limits)
    with pytest.raises(gpc.Error, match="leaves no room"):
        gpc.RobustMPC(plant, horizon=20, Q=[10, 1], R=[1], tolerance=0.118)


@pytest.mark.parametrize("height", [1e-6, 3e-6])
def test_a_proved_slope_holds_on_a_spike(height):
    spike = lambda x: height * np.exp(-(((x - 0.4321) / 1e-5) ** 2))  # noqa: E731
    plant = gpc.Plant(lambda x, u: 0.5 * x + u + spike(x), dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    slope = gpc.RobustMPC(plant, horizon=3, Q=1, R=1, lipschitz=(1, 1), tolerance=0.01).conditions[0]
    steepest = 0.5 + height / 1e-5 * np.sqrt(2 / np.e)
    assert "is proved" in slope.method
    assert steepest <= 1 - slope.margin <= 1.002 * steepest


def test_a_check_on_samples_is_not_called_a_proof():
    for condition in pendulum.mpc.conditions:
        on_the_set = re.search("outer set (lies|into)|On the outer set", condition.name)
        assert ("not a proof" if on_the_set else "is proved") in condition.method
    linear = gpc.Plant(lambda x, u: 0.9 * x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    assert "checked exactly" in str(gpc.RobustMPC(linear, horizon=3, Q=1, R=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"design": "best"}, "design must be"),
        ({"design": "tube", "lipschitz": (1, 1)}, "no Lipschitz constants"),
        ({"tolerance": 0}, "tolerance must be positive"),
        ({"disturbance": 1}, "disturbance alone takes"),
        ({"terminal_level": 1}, "Give terminal_cost too"),
        ({"terminal_cost": [1, 0]}, "positive definite"),
        ({"terminal_cost": [1, 1], "terminal_level": 2, "outer_level": 1}, "outer_level must be above"),
        ({"terminal_gain": [3.85, 2.96]}, "u = -K x"),
        ({"equilibrium": {"angle": -np.pi / 2}}, "lies on the limit of angle"),
        ({"cost": lambda x, u: (x[0] - 1) ** 2 + u[0] ** 2, "Q": None, "R": None}, "cost is lower at"),
        (
            {"cost": lambda x, u: np.sum(np.abs(x)) + u[0] ** 2, "Q": None, "R": None, "equilibrium": [0, 0]},
            "has a kink",
        ),
        ({"design": "lipschitz", "horizon": 100}, "too small to distil to"),
    ],
)
def test_bad_options_are_refused(change, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.RobustMPC(pendulum.plant, **(WEIGHTS | change))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda x: 0.002 * np.sign(x - 0.5), "jumps near x = 0.5"),
        (lambda x: 0.1 * np.sqrt(x + 1), "no finite slope at x = -1"),
    ],
)
def test_a_model_without_bounded_slopes_is_refused(term, message):
    plant = gpc.Plant(lambda x, u: 0.9 * np.sin(x) + u + term(x), dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    with pytest.raises(gpc.Error, match=message):
        gpc.RobustMPC(plant, horizon=5, Q=1, R=1, equilibrium=[0])
