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
