import numpy as np
import pytest

import gpcontrol as gpc


@pytest.fixture(scope="session")
def pendulum():
    return gpc.Plant(
        lambda x, u: [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0])],
        dt=0.1,
        states={"angle": (-np.pi / 2, 9 * np.pi / 8), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
    )


@pytest.fixture(scope="session")
def model(pendulum):
    kernel = gpc.kernels.SquaredExponential(lengthscale=[1.0, 2.0, 5.0], std=0.02)
    return gpc.UncertainPlant(pendulum, kernel=kernel, noise_std=[0.001, 0.005])


@pytest.fixture(scope="session")
def lqr(pendulum):
    return gpc.LQR(pendulum, Q=[10, 1], R=[1])


@pytest.fixture(scope="session")
def blank():
    """A plant whose next state is nothing but the unknown dynamics and the noise."""
    states, inputs = {"a": (-9, 9), "b": (-9, 9)}, {"u": (-9, 9), "v": (-9, 9)}
    return gpc.Plant(lambda x, u: [0, 0], dt=1, states=states, inputs=inputs)
