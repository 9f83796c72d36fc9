"""Slips in the arguments of the smaller public calls are refused by their cause, and not answered wrongly."""

import numpy as np
import pandas as pd
import pytest

import gpcontrol as gpc

LIMITS = {"dt": 1, "states": {"a": (-1, 1), "b": (-10, 10)}, "inputs": {"u": (-1, 1)}}


def step(x, u):
    return [0.5 * x[0] + u[0], 0.5 * x[1]]


@pytest.fixture(scope="module")
def plant():
    return gpc.Plant(step, **LIMITS)


@pytest.fixture(scope="module")
def model(plant):
    return gpc.UncertainPlant(plant, noise_std=0.01, offset_std=0.01)


@pytest.fixture(scope="module", params=["mpc", "function"])
def teacher(request, plant):
    if request.param == "mpc":
        return gpc.MPC(plant, horizon=2, Q=1, R=1)
    return gpc.Teacher(lambda x: -0.2 * x[0], plant)


@pytest.mark.parametrize("constraints", [lambda x, u: x[0] + x[1] <= 1, lambda x, u: [x[0] - 1, u[0] > -0.5]])
def test_a_constraint_that_is_true_where_it_is_kept_would_mean_its_opposite(constraints):
    with pytest.raises(gpc.Error, match="not True or False"):
        gpc.Plant(step, constraints=constraints, **LIMITS)


def test_a_constraint_may_branch_on_a_comparison():
    plant = gpc.Plant(step, constraints=lambda x, u: np.where(x[0] > 0, x[1], -x[1]) - 5, **LIMITS)
    assert plant.constraint_values([-1, 2], [0]) == [-7]


@pytest.mark.parametrize("shape", [(2,), (4, 1), (4, 3)])
def test_a_teacher_takes_rows_of_its_argument(teacher, shape):
    for call in (teacher.label, teacher.settled):
        with pytest.raises(gpc.Error, match=r"a column for each of \['a', 'b'\]"):
            call(np.zeros(shape))


def test_a_teacher_reads_a_table_by_name(teacher):
    by_name = teacher.label(pd.DataFrame({"b": [5.0], "a": [0.5]}))
    assert by_name.inputs == teacher.label([[0.5, 5.0]]).inputs < -0.05


def test_a_seed_stands_for_its_generator(teacher):
    assert np.array_equal(teacher.draw(3, 5), teacher.draw(np.random.default_rng(3), 5))


def test_a_forecast_reads_a_run_by_name(model):
    result = gpc.forecast(model, np.zeros((3, 1)), x0=[0.5, 8], rollouts=100, workers=1)
    assert result.contains(pd.DataFrame(result.mean, columns=["a", "b"])[["b", "a"]])
    with pytest.raises(gpc.Error, match="band must be a result"):
        result.plot(band=result.tube())


def test_a_log_gives_any_signal_and_any_rows(plant):
    log = gpc.read_log({"a": [0, 0.1, 0.2], "b": [1, 2, 3], "u": [0.3, 0.4, 0.5]}, plant, period=1)
    assert log.columns(["u", "b"])[:2] == pytest.approx(np.array([[0.3, 1], [0.4, 2]]))
    assert log.only(slice(1, None)).columns("b").tolist() == [[2], [3]]
    with pytest.raises(gpc.Error, match="has 3 rows"):
        log.only([2, 3])


def learning(model, **options):
    return gpc.compare_learning(model, gpc.LearningLQR(model, Q=1, R=1), x0=[0, 0], steps=2, workers=1, **options)


SLIPS = {
    "Design on model.mean_plant": lambda m: gpc.MPC(m, horizon=2, Q=1, R=1),
    "only if the plant has parameters": lambda m: gpc.Plant(step, parameters={"k": (0, 1)}, **LIMITS),
    "not given the time": lambda m: gpc.Plant.from_ode(lambda t, x, u: -x, **LIMITS),
    "read_log reads one run": lambda m: gpc.read_log(["a.csv", "b.csv"], m.plant),
    "names 'c', which is not one of": lambda m: gpc.UncertainPlant(m.plant, noise_std={"c": 1}),
    "The batches differ in size": lambda m: m.plant.step(np.zeros((3, 2)), np.zeros((4, 1))),
    "pinned must map": lambda m: m.plant.equilibrium([0, 0]),
    "values to fix must map": lambda m: m.plant.fix([1]),
    "A point has one number for each": lambda m: m.plant.inputs.contains([0, 0]),
    "An argument has a number for each": lambda m: gpc.LQR(m, Q=1, R=1).signature.blocks([0, 0, 0]),
    "points as rows": lambda m: gpc.kernels.Matern()(np.zeros(3), np.zeros(3)),
    "needs one length scale": lambda m: gpc.kernels.Matern(lengthscale=[1, 2]).diagonal(np.zeros((3, 1))),
    "to_casadi takes a Controller": lambda m: gpc.interop.to_casadi(m),
    "give no backup LQR": lambda m: gpc.SafeLearningMPC(m, Q=1, R=1, backup_Q=[1, 2, 3]),
    "terminal_cost must be True": lambda m: gpc.SafeLearningMPC(m, Q=1, R=1, terminal_cost=np.eye(2)),
    "one number for a whole run": lambda m: learning(m, rollouts=100, cost=lambda x, u: x**2),
}


@pytest.mark.parametrize("cause", SLIPS)
def test_a_slip_is_named(model, cause):
    with pytest.raises(gpc.Error, match=cause):
        SLIPS[cause](model)
