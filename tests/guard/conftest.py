import numpy as np
import pytest

import gpcontrol as gpc

QUICK = {"guard": True, "risk": 0.02, "confidence": 0.9, "workers": 1}


def moved(x, u):
    """A cart's next states (..., 2), with the force held over a step of 0.1."""
    return np.stack([x[..., 0] + 0.1 * x[..., 1] + 0.005 * u[..., 0], x[..., 1] + 0.1 * u[..., 0]], axis=-1)


@pytest.fixture(scope="session", name="moved")
def moved_cart():
    return moved


@pytest.fixture(scope="session")
def cart():
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.1 * x[1] + 0.005 * u[0], x[1] + 0.1 * u[0]],
        dt=0.1,
        states={"position": (-1, 1), "speed": (-2, 2)},
        inputs={"force": (-2, 2)},
    )
    start = {"position": (-0.3, 0.3), "speed": (-0.3, 0.3)}
    return gpc.MPC(plant, horizon=15, Q=[10, 1], R=[1], margin=0.03, start=start)


@pytest.fixture(scope="session")
def exact(cart):
    return gpc.distill(cart, **QUICK)


@pytest.fixture(scope="session")
def noisy_model(cart):
    plant = cart.plant.with_sensors(outputs=["position"], delay=1)
    return gpc.UncertainPlant(plant, noise_std=[0.001, 0.005], measurement_std=0.002)


@pytest.fixture(scope="session")
def noisy(cart, noisy_model):
    return gpc.distill(cart, model=noisy_model, **QUICK)


@pytest.fixture(scope="session")
def tracking():
    """With a preview, a parameter without one, a rate limit, and constraints on the state and on the input."""
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * (u[0] + p[1]), x[1] + 0.1 * u[1]],
        dt=0.1,
        states={"a": (-1, 1), "b": (-1, 1)},
        inputs={"v": (-2, 2), "w": (-2, 2)},
        parameters={"target": (-0.5, 0.5), "wind": (-0.2, 0.2)},
        rate_limits={"v": 1},
        constraints=lambda x, u, p: [x[0] + x[1] - 1.2, u[0] ** 2 + u[1] ** 2 - 4],
    )
    mpc = gpc.MPC(
        plant,
        horizon=6,
        Q=[10, 10],
        R=[0.3, 0.3],
        margin=0.03,
        equilibrium=lambda p: {"a": p[0], "b": 0},
        start={"a": (-0.5, 0.5), "b": (-0.5, 0.5)},
        preview=["target"],
        missions=lambda rng, n: {"target": rng.uniform(-0.5, 0.5, (n, 3)).repeat(20, axis=1)},
    )
    return mpc, gpc.distill(mpc, **QUICK | {"risk": 0.05})
