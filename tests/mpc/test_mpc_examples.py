"""The example problems against the figures and solutions of independent solvers."""

import importlib

import numpy as np
import pytest

from gpcontrol.examples import cartpole_balance, pendulum, pendulum_published, servo
from gpcontrol.teachers import Outcome


def outcomes(mpc, count):
    return np.bincount(mpc.label(mpc.start.sample(np.random.default_rng(0), count)).outcomes, minlength=3) / count


@pytest.mark.parametrize(
    ("name", "accuracy"), [("pendulum-published", [0.005]), ("reactor", [3e-4]), ("van-de-vusse", [1e-3, 0.5])]
)
def test_labels_match_the_reference_solutions(shared, name, accuracy):
    mpc = importlib.import_module(f"gpcontrol.examples.{name.replace('-', '_')}").mpc
    table = np.genfromtxt(shared / "data" / f"{name}.csv", delimiter=",", names=True)
    columns = np.column_stack([table[column] for column in table.dtype.names if column != "feasible"])
    arguments, inputs = np.hsplit(columns, [-len(accuracy)])
    labels, feasible = mpc.label(arguments), table["feasible"] == 1
    assert np.array_equal(labels.outcomes, np.where(feasible, Outcome.SOLVED, Outcome.INFEASIBLE))
    assert np.all(np.abs(labels.inputs - inputs)[feasible] <= accuracy)


@pytest.mark.parametrize(
    ("example", "tolerance", "share"), [(pendulum, 0.118, 0.9), (servo, 0.15, 0.55), (cartpole_balance, 0.1, 0.5)]
)
def test_own_designs_are_valid_and_useful(example, tolerance, share):
    assert example.mpc.tolerance[0] >= tolerance
    assert all(condition.holds for condition in example.mpc.conditions)
    solved, _, failed = outcomes(example.mpc, 1000 if example is pendulum else 300)
    assert solved >= share
    assert failed == 0


def test_the_published_ingredients_give_the_published_tolerance_and_fail_two_conditions():
    mpc = pendulum_published.mpc
    assert mpc.tolerance == pytest.approx([(41.94 - 36.92) / (0.1 * 69.57 * 1.1**19)], rel=1e-4)
    assert round(mpc.tolerance[0], 3) == 0.118
    assert mpc.limits(19)["angle"][0] == pytest.approx(-0.97, abs=0.005)
    states, inputs = (condition for condition in mpc.conditions if not condition.holds)
    assert "tightened state limits (tightest: angle)" in states.name
    assert states.margin * np.pi / 2 == pytest.approx(0.97 - 1.45, abs=0.01)
    assert "tightened input limits (tightest: torque)" in inputs.name
    assert inputs.margin * 5 == pytest.approx(4.882 - 5.00, abs=0.01)


def test_the_norm_cost_solves_at_the_origin_and_everywhere_else():
    assert pendulum_published.mpc.solve([0, 0]).u == pytest.approx([0], abs=1e-6)
    assert outcomes(pendulum_published.mpc, 1000)[Outcome.FAILED] == 0
