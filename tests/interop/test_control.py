import control as ct
import numpy as np
import pytest
from scipy.linalg import expm
from teachers import QUICK, lag, teacher, wavy

import gpcontrol as gpc

LIMITS = {"states": {"x": (-1, 1), "y": (-2, 2)}, "inputs": {"u": (-1, 1)}}
A, B = np.array([[0.0, 1], [-2, -0.5]]), np.array([[0.0], [1]])


def test_linear_and_nonlinear_systems_become_plants():
    exact = expm(0.2 * np.block([[A, B], [np.zeros((1, 3))]]))[:2] @ [0.5, -1, 0.3]
    linear = ct.ss(A, B, np.eye(2), 0)
    nonlinear = ct.nlsys(lambda t, x, u, p: p["A"] @ x + B @ u, None, states=["x", "y"], inputs=["u"], params={"A": A})
    for system in (linear, linear.sample(0.2), nonlinear):
        np.testing.assert_allclose(
            gpc.interop.from_control(system, dt=0.2, **LIMITS).step([0.5, -1], [0.3]), exact, atol=1e-4
        )
    reordered = gpc.interop.from_control(nonlinear, dt=0.2, states={"y": (-2, 2), "x": (-1, 1)}, inputs={"u": (-1, 1)})
    assert reordered.states.limits == LIMITS["states"]
    assert reordered.states.names == ("x", "y")


@pytest.mark.parametrize(
    ("system", "dt", "message"),
    [
        (ct.tf(1, [1, 1, 1]), 0.1, "control.ss"),
        (ct.ss(A, B, B.T, 0), None, "dt="),
        (ct.ss(A, B, B.T, 0, 0.5), 0.1, "0.5"),
    ],
)
def test_unclear_systems_are_refused(system, dt, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.interop.from_control(system, dt=dt, **LIMITS)


@pytest.mark.parametrize("rate_limited", [False, True])
def test_python_control_simulates_the_same_closed_loop(rate_limited):
    plant = lag(rate_limits={"u": 0.3} if rate_limited else None)
    law = (lambda a: np.clip(wavy(a), a[2] - 0.3, a[2] + 0.3)) if rate_limited else wavy
    controller = gpc.distill(teacher(law, plant), **QUICK)
    system = ct.ss([[0.6, 0.2], [0, 0.6]], [[0], [0.1]], np.eye(2), 0, 0.1, inputs=["u"], outputs=["x", "y"])
    loop = ct.interconnect([system, gpc.interop.to_control(controller)], inputs=[], outputs=["x", "y"])
    theirs = ct.input_output_response(loop, np.arange(21) * 0.1, 0, [0.9, 0.8] + [0] * rate_limited).outputs.T
    ours = gpc.forecast(
        gpc.UncertainPlant(plant, noise_std=1e-14), controller, x0=[0.9, 0.8], steps=20, rollouts=200, workers=1
    )
    np.testing.assert_allclose(theirs, ours.trajectories[0], atol=1e-8)


def test_the_casadi_function_has_the_slope_of_the_law():
    function = gpc.interop.to_casadi(gpc.distill(teacher(), **QUICK))
    np.testing.assert_allclose(function.jacobian()([0, 0], 0).full(), [[-1.6, -0.7]], atol=0.1)


def motor(dt=0.1):
    def update(t, x, u, params):
        return [0.9 * x[0] + params["gain"] * u[0] - params.get("drag", 0.1) * np.where(x[0] > 0, x[0] ** 2, 0)]

    return ct.nlsys(
        update, lambda t, x, u, p: 2 * x, states="w", inputs="v", outputs="speed", params={"gain": 1}, dt=dt
    )


def drive(dt=0.1):
    """A nested interconnection, with a static part, feedthrough, feedback and parameters at two levels."""
    amplifier = ct.nlsys(None, lambda t, x, u, p: np.clip(p["boost"] * u, -1, 1), inputs="e", outputs="v", dt=dt)
    inner = ct.interconnect([motor(dt), amplifier], inputs="e", outputs="speed", params={"boost": 3, "gain": 0.5})
    sensor = ct.ss(-0.5, 1, 1, 0.2, dt, inputs="speed", outputs="seen")
    return ct.interconnect([inner, sensor, ct.summing_junction(["u", "-seen"], "e")], inputs="u", outputs="seen")


def test_an_interconnection_with_parameters_steps_as_python_control_does():
    system = drive()
    plant = gpc.interop.from_control(system, **LIMITS, parameters={"drag": (0, 1), "boost": (1, 2), "goal": (0, 1)})
    box = plant.states + plant.inputs + plant.parameters
    for x, y, u, drag, boost, goal in box.sample(np.random.default_rng(2), 20):
        expected = system.dynamics(0, [x, y], [u], {"drag": drag, "boost": boost})
        np.testing.assert_allclose(plant.step([x, y], [u], [drag, boost, goal]), expected, atol=1e-12)


def test_a_continuous_system_takes_its_parameter_from_the_plant():
    system = ct.nlsys(lambda t, x, u, p: u - p["k"] * x, None, states="x", inputs="u", params={"k": 1})
    plant = gpc.interop.from_control(
        system, dt=0.1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)}, parameters={"k": (1, 4)}
    )
    assert plant.step([1], [0], [3]) == pytest.approx([np.exp(-0.3)], abs=1e-4)
    assert system.params == {"k": 1}


def two_states(update, **options):
    return ct.nlsys(update, None, states=2, inputs="u", dt=0.1, **options)


def with_a_loop():
    gate = ct.nlsys(None, lambda t, x, u, p: np.maximum(u[0] + u[1] - 50, 0), inputs=["u", "v"], outputs="v", dt=0.1)
    return ct.interconnect([ct.ss(A, B, B.T, 0, 0.1, inputs="v", outputs="z"), gate], inputs="u", outputs="z")


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: two_states(lambda t, x, u, p: x + u * np.cos(t)), {}, "depends on the time"),
        (lambda: two_states(lambda t, x, u, p: x + u if t < 1e7 else x), {}, "depends on the time"),
        (lambda: two_states(lambda t, x, u, p: p["k"] * x, params={"k": [1, 1]}), {"k[0]": (0, 1)}, "is an array"),
        (lambda: ct.ss(A, B, B.T, 0, 0.1, params={"k": 1}), {"k": (0, 1)}, "matrices are fixed"),
        (lambda: ct.ss(A, B, np.diag([1, 100]), 0, 0.1, outputs=["x", "y"]), {}, "'y' is an output"),
        (lambda: ct.ss(A, B, np.eye(2), 0, 0.1, outputs=["y", "x"]), {}, "'x' is an output"),
        (with_a_loop, {}, "algebraic loop"),
    ],
)
def test_what_a_plant_cannot_hold_is_refused(build, options, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.interop.from_control(build(), **LIMITS, parameters=options)


def test_an_output_that_is_a_state_may_name_it():
    plant = gpc.interop.from_control(ct.ss(A, B, np.eye(2), 0, 0.1, outputs=["x", "y"]), **LIMITS)
    np.testing.assert_allclose(plant.step([1, 2], [3]), A @ [1, 2] + B @ [3])


def test_only_a_controller_becomes_a_system():
    with pytest.raises(gpc.Error, match="takes a Controller"):
        gpc.interop.to_control(teacher())


def test_an_output_may_read_the_input_but_not_a_parameter():
    def output(t, x, u, params):
        return [2 * x[0] + 0.5 * u[0], params["gain"] * x[0]]

    system = ct.nlsys(
        lambda t, x, u, _: u - x, output, states="x", inputs="u", outputs=["volts", "lux"], params={"gain": 3}
    )
    limits = {"states": {"x": (-1, 1)}, "inputs": {"u": (-1, 1)}, "dt": 0.1}
    plant = gpc.interop.from_control(system, outputs=["volts", "lux"], **limits)
    assert (plant.measure([0.5], [1]).tolist(), plant.feedthrough) == ([1.5, 1.5], ("volts",))
    with pytest.raises(gpc.Error, match="'lux' depends on the time or on parameters="):
        gpc.interop.from_control(system, outputs=["lux"], parameters={"gain": (1, 4)}, **limits)
