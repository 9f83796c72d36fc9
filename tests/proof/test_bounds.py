"""The bounds on a controller hold the very inputs that its compiled code gives."""

from dataclasses import replace

import numpy as np
import pytest
from formulas import controller_of, format_1, formula_of, ridge_law

import gpcontrol as gpc
from gpcontrol.controller import KernelLaw, Polynomial, Surface
from gpcontrol.proof._curves import steady_curve
from gpcontrol.proof._flow import Flow

# Far from zero, so that rounding the argument matters.
PLANT = gpc.Plant(
    lambda x, u, p: [x[0]],
    dt=1,
    states={"x": (290, 310)},
    inputs={"u": (-300, 300)},
    parameters={"p": (-1, 2)},
    rate_limits={"u": 450},
)
kernels = gpc.kernels
GIVEN = (
    kernels.Arcsine(lengthscale=[300, 2, 300])
    + kernels.Linear(lengthscale=2, on=[1]) * kernels.SquaredExponential(lengthscale=5, on=[0])
    + kernels.Matern(lengthscale=[3, 1, 100], nu=0.5)
    + kernels.Matern(lengthscale=[1, 0.1, 100], nu=2.5)
)


def kernel_law(kernel=None, count=37, rational=False):
    """Points from narrow to wide, in close pairs whose large weights cancel."""
    rng, signature = np.random.default_rng(0), ridge_law(PLANT).signature
    pairs = np.arange(count) // 2
    centres = rng.uniform(-1, 1, (count, 3))[pairs] + rng.normal(0, 0.01, (count, 3))
    metrics = np.triu(rng.normal(size=(count, 3, 3)) * 10 ** rng.uniform(-0.5, 2, (count, 1, 1)))[pairs]
    weights = 100 * rng.normal(size=count)[pairs] * (-1) ** np.arange(count)
    surface = Surface(rng.normal(0, 30, 4), weights, centres, None if kernel else metrics, kernel)
    return KernelLaw(signature, signature.arguments, (surface,), rational)


def network():
    rest = Polynomial(np.array([[0], [1], [3]]), np.array([[300, 5], [2, -20], [0.3, 1]]))
    return replace(ridge_law(PLANT, units=(16, 8)), rest=rest)


LAWS = {
    "rational points": (lambda: kernel_law(rational=True), 2),
    "points of format 1": (kernel_law, 1),
    "given kernel": (lambda: kernel_law(GIVEN), 2),
    "ridges": (network, 2),
}


def flow_of(controller, plant):
    teacher = gpc.Teacher(lambda _: [0], plant, goal=lambda x: x[0], previous=controller.signature.previous)
    return Flow(
        controller.formula, teacher, np.zeros(len(plant.states)), steady_curve(teacher), np.eye(len(teacher.start))
    )


def assert_enclosed(controller, flow, looseness):
    rng, box = np.random.default_rng(0), controller.formula.box
    middles = box.centre + 1.05 * box.radius * rng.uniform(-1, 1, (3000, len(box)))
    middles[: len(controller.points)] = controller.points
    widths = box.radius * rng.random(middles.shape) * rng.choice([0, 1e-5, 1e-3, 0.03, 0.5], (len(middles), 1))
    below, above = flow.inputs(middles - widths, middles + widths)
    for _ in range(30):
        inputs = controller(middles + widths * np.clip(rng.uniform(-2, 2, middles.shape), -1, 1))
        assert np.all((below <= inputs) & (inputs <= above))
    assert np.median((above - below)[~widths.any(axis=1)] / controller.signature.inputs.radius) < looseness


@pytest.mark.parametrize(("precision", "looseness"), [("float32", 0.02), ("float64", 1e-6)])
@pytest.mark.parametrize("name", LAWS)
def test_bounds_hold_the_compiled_inputs(name, precision, looseness):
    law, version = LAWS[name]
    controller = controller_of(replace(formula_of(PLANT, precision=precision), law=law(), version=version))
    assert_enclosed(controller, flow_of(controller, PLANT), looseness)


def test_bounds_hold_the_inputs_of_a_stored_controller_of_format_1():
    controller = format_1("given-kernel")
    signature = controller.signature
    plant = gpc.Plant(None, dt=signature.dt, states=signature.states.limits, inputs=signature.inputs.limits)
    assert_enclosed(controller, flow_of(controller, plant), 1e-9)


def test_a_rest_that_the_teacher_knows_better_than_its_formula_gets_an_allowance():
    box = {"states": {"x": (-1, 1)}, "inputs": {"u": (-1, 1)}, "parameters": {"p": (-1, 1)}}
    plant = gpc.Plant(lambda x, u, p: x + u, dt=1, **box)
    teacher = gpc.Teacher(lambda _: [0], plant, equilibrium=lambda p: 0.5 * np.abs(p), settle=0.1)
    assert not steady_curve(teacher).allowance.any()
    teacher.rest = lambda a: np.column_stack([0.5 * np.abs(a[:, 1]) + 1e-3 * np.sin(40 * a[:, 1]), 0 * a[:, 1]])
    curve, arguments = steady_curve(teacher), np.linspace([0, -1], [0, 1], 5000)
    assert np.abs(curve(arguments[:, 1:]) - teacher.rest(arguments))[:, 0].max() < curve.allowance[0] < 3e-3
