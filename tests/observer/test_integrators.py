"""An ODE's step in the observer's loops, against an extended Kalman filter on the plant's whole step."""

import dataclasses
import json

import casadi as ca
import numpy as np
import pytest
from observers import observer_of, replay

import gpcontrol as gpc
from gpcontrol import expr
from gpcontrol.observer import Observer, expected
from gpcontrol.observer._gain import Covariance


def rig(method, *, gp, substeps=1, cells=1):
    """Cells of fluid, each with a wall that follows the steam. For Radau the walls are stiff."""
    speed, n = 5000 if method == "radau" else 1, 2 * cells

    def rhs(x, u):
        fluid, wall = x[:cells], x[cells:]
        flow = (wall - fluid) * (1 + 0.5 * np.sin(fluid))
        return [*(np.append(0, fluid[:-1]) - fluid + flow), *(speed * (u[0] - wall - 0.3 * flow))]

    box = {"states": {f"x{i}": (-2, 2) for i in range(n)}, "inputs": {"steam": (-1, 1)}}
    plant = gpc.Plant.from_ode(rhs, dt=0.06, method=method, substeps=substeps, outputs=[f"x{cells - 1}"], **box)
    noises = {"noise_std": 0.002, "measurement_std": 0.02}
    if not gp:
        return gpc.UncertainPlant(plant, **noises)
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-2, 2, (200, n)), rng.uniform(-1, 1, (200, 1))
    following = plant.step(x, u) - 0.1 * np.tanh(2 * x) * np.eye(n)[0]
    kernel = gpc.kernels.SquaredExponential(std=0.1, lengthscale=[0.7], on=[0])
    return gpc.UncertainPlant(plant, kernel=[kernel, *[None] * (n - 1)], data=(x, u, following), **noises)


@pytest.mark.parametrize("gp", [False, True])
@pytest.mark.parametrize(("method", "cells"), [("radau", 1), ("radau", 3), ("euler", 1), ("euler", 3)])
def test_one_substep_gives_the_estimates_of_an_extended_kalman_filter(method, cells, gp):
    model, rng, n = rig(method, gp=gp, cells=cells), np.random.default_rng(1), 2 * cells
    step, (z, v) = expected(model, []).step, (ca.SX.sym("z", n), ca.SX.sym("v"))
    both = ca.Function("both", [z, v], [step(z, v, []), ca.jacobian(step(z, v, []), z)])
    observer, noise, covariance = observer_of(model), np.full(n, 1e-5), 0.1 * np.eye(n)
    observer = Observer.from_json(json.loads(json.dumps(observer.to_json())), observer.signature)
    assert (observer.dynamics.addition is not None) == gp
    observer = dataclasses.replace(observer, gain=Covariance(n, noise / 4, *[Covariance.packed(covariance / 4)] * 2))

    x, mean, c, rows = rng.normal(0, 0.2, n), np.zeros(n), np.eye(n)[[cells - 1]], []
    inputs = np.repeat(rng.uniform(-1, 1, (8, 1)), 10, axis=0)
    for u in inputs:
        y = rng.normal(c @ x, 0.01)
        gain = covariance @ c.T / (c @ covariance @ c.T + 0.02**2)
        rows.append((y, mean := mean + gain @ (y - c @ mean)))
        x, (mean, a) = both(x, u)[0].full()[:, 0], (each.full().squeeze() for each in both(mean, u))
        covariance = a @ (covariance - gain @ c @ covariance) @ a.T + np.diag(noise)
    readings, wanted = map(np.array, zip(*rows, strict=True))
    np.testing.assert_allclose(replay(observer, readings, inputs, "float64")[0], wanted, rtol=0, atol=1e-7)
    np.testing.assert_allclose(replay(observer, readings, inputs, "float32")[0], wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("method", "gp"), [("radau", False), ("radau", True), ("rk4", True)])
def test_many_substeps_follow_the_plant_in_no_more_code(method, gp):
    few, many = (rig(method, gp=gp, substeps=count) for count in (2, 20))
    observers = [observer_of(few), observer_of(many), observer_of(rig("rk4", gp=False))]
    short, long, plain = (len(expr.c_source([observer.observe], "o", "float32")) for observer in observers)
    assert long < 1.1 * short < 2 * plain

    inputs, states = np.repeat([[1.0], [-1.0], [0.3]], 40, axis=0), [np.array([0.5, -0.5])]
    for u in inputs[:-1]:
        states.append(many.plant.step(states[-1], u) - [0.1 * gp * np.tanh(2 * states[-1][0]), 0])
    estimates = replay(observers[1], np.array(states)[:, :1], inputs)[0]
    np.testing.assert_allclose(estimates[80:], states[80:], atol=1e-2)
