"""The step keeps constraints on the input wherever some input does, as judged in float64."""

import functools

import numpy as np
import pytest
from formulas import controller_of, formula_of, ridge_law
from hypothesis import given
from hypothesis import strategies as st
from teachers import attempt, teacher

import gpcontrol as gpc

ANGLES = np.arange(6) * np.pi / 3 + 0.2
CONVEX = {
    "circle": lambda x, u: [u[0] ** 2 + u[1] ** 2 - 300.0**2],
    "norm": lambda x, u: [np.sqrt(u[0] ** 2 + u[1] ** 2) - 300 * (1 + x[0]) / 2],
    "hexagon": lambda x, u: [np.cos(a) * u[0] + np.sin(a) * u[1] - 200 for a in ANGLES],
    "lens": lambda x, u: [(u[0] - side * 200 * (1 + x[0])) ** 2 + (u[1] - 99 * x[1]) ** 2 - 9e4 for side in (-1, 1)],
    "wedge": lambda x, u: [u[1] - 0.02 * (u[0] - 320 * x[0]), -u[1] - 0.02 * (u[0] - 320 * x[0]), x[1] - 2],
    "kinked": lambda x, u: [np.abs(u[0] - 400 * x[0]) + 5 * np.abs(u[1]) - 50],
}
NOT_CONVEX = {
    "ring": lambda x, u: [330.0**2 - u[0] ** 2 - u[1] ** 2],
    "power": lambda x, u: [u[0] * u[1] - 1e4 * x[0]],
}


@functools.cache
def built(shape, rated=False, precision="float32"):
    plant = gpc.Plant(
        lambda x, u: 0.9 * x + 1e-4 * u,
        dt=1,
        states={"a": (-1, 1), "b": (-1, 1)},
        inputs={"ud": (-323, 323), "uq": (-323, 323)},
        rate_limits={"ud": 90.0, "uq": 40.0} if rated else None,
        constraints=(CONVEX | NOT_CONVEX)[shape],
    )
    return plant, controller_of(formula_of(plant, ridge_law(plant, noise=1.0), precision=precision))


def keeps(plant, arguments, inputs):
    return np.all(plant.constraint_values(arguments[..., :2], inputs) <= 0, axis=-1)


def window_grid(plant, argument):
    previous = argument[2:] if len(argument) > 2 else 0
    low, high = (np.clip(previous + side * 0.9999 * plant.rate_limits, -323, 323) for side in (-1, 1))
    return np.stack(np.meshgrid(*np.linspace(low, high, 61).T), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize(
    "case", [*((shape, True) for shape in CONVEX), ("circle", False), ("lens", False), ("norm", True, "float64")]
)
def test_convex_constraints_are_kept_wherever_a_grid_finds_an_input(case):
    plant, controller = built(*case)
    arguments = controller.formula.box.sample(np.random.default_rng(0), 20_000)
    inputs, statuses = controller.compiled.run(arguments)
    assert keeps(plant, arguments, inputs)[statuses == 0].all()
    assert (statuses == 0).sum() > 500
    assert plant.inputs.contains(inputs).all()
    if controller.signature.previous:
        assert (np.abs(inputs - arguments[:, 2:]) <= plant.rate_limits).all()
    for argument in arguments[statuses != 0][:150]:
        assert not keeps(plant, argument, window_grid(plant, argument)).any()


@pytest.mark.parametrize("shape", NOT_CONVEX)
def test_other_constraints_are_kept_or_the_status_says_so(shape):
    plant, controller = built(shape)
    arguments = controller.formula.box.sample(np.random.default_rng(0), 20_000)
    inputs, statuses = controller.compiled.run(arguments)
    assert keeps(plant, arguments, inputs)[statuses == 0].all()
    assert np.mean(statuses == 0) > 0.999


@given(st.lists(st.floats(), min_size=2, max_size=2))
def test_the_circle_is_kept_at_any_argument_at_all(argument):
    u = built("circle")[1].compiled(np.array([argument]))[0]
    assert np.hypot(*u) <= 300


def test_an_input_outside_the_circle_is_scaled_onto_it_and_one_inside_is_left_alone():
    plant, controller = built("circle")
    free = gpc.Plant(None, dt=1, states=plant.states.limits, inputs=plant.inputs.limits)
    x = plant.states.sample(np.random.default_rng(0), 2000)
    wanted = controller_of(formula_of(free, controller.formula.law))(x)
    length = np.hypot(*wanted.T)
    assert 0.05 < np.mean(length > 300) < 0.95
    assert np.array_equal(controller(x)[length < 299.9], wanted[length < 299.9])
    np.testing.assert_allclose(controller(x), wanted * np.minimum(1, 300 / length)[:, None], atol=0.01)
    np.testing.assert_allclose(gpc.interop.to_casadi(controller).map(2000)(x.T).full().T, controller(x), atol=0.01)


def test_a_distilled_kernel_law_keeps_them_too_and_its_file_does(tmp_path):
    plant = gpc.Plant(
        lambda x, u: 0.8 * x + 0.1 * u[0],
        dt=1,
        states={"a": (-1, 1), "b": (-1, 1)},
        inputs={"u": (-1, 1)},
        constraints=lambda x, u: [u[0] ** 2 + 0.3 * x[1] ** 2 - 0.4],
    )

    def law(x):
        bound = np.sqrt(0.4 - 0.3 * x[1] ** 2)
        return np.clip(-x[0], -bound, bound)

    attempt(teacher(law, plant), max_points=10, max_solves=1500).save(tmp_path / "c.gpc")
    x = plant.states.sample(np.random.default_rng(0), 20_000)
    assert -1e-4 < plant.constraint_values(x, gpc.load(tmp_path / "c.gpc")(x)).max() <= 0
