"""The tube holds plants that were drawn from the prior by other means: explicit random features, in NumPy."""

import numpy as np
import pytest

import gpcontrol as gpc

PLANTS, FEATURES, STEPS, START = 4000, 300, 30, [1.0, 0.0]
LENGTHSCALE, STD, NOISE = np.array([1.0, 2.0, 5.0]), 0.02, np.array([0.001, 0.005])


def true_runs(start):
    rng = np.random.default_rng(11)
    slopes = (rng.standard_normal((PLANTS, 2 * FEATURES, 3)) / LENGTHSCALE).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, (PLANTS, 2, FEATURES)).astype(np.float32)
    weights = (STD * np.sqrt(2 / FEATURES) * rng.standard_normal((PLANTS, 2, FEATURES))).astype(np.float32)
    controller, states = start(), [np.tile(START, (PLANTS, 1))]
    for _ in range(STEPS):
        x = states[-1]
        u = np.clip(controller(x), -5, 5)
        angles = (slopes @ np.hstack([x, u]).astype(np.float32)[:, :, None]).reshape(phases.shape)
        unknown = np.sum(weights * np.cos(angles + phases), axis=2)
        known = x + 0.1 * np.column_stack([x[:, 1], np.sin(x[:, 0]) - u[:, 0]])
        states.append(known + unknown + NOISE * rng.standard_normal(x.shape))
    return np.stack(states, axis=1)


@pytest.fixture(scope="module", params=["fixed", "learning"])
def study(request, model, lqr):
    if request.param == "fixed":
        return lqr, true_runs(lambda: lqr)
    learner = gpc.LearningLQR(model, Q=[10, 1], R=[1])

    def start():
        runs = [learner.start() for _ in range(PLANTS)]
        return lambda states: np.array([run(x) for run, x in zip(runs, states, strict=True)])

    return learner, true_runs(start)


def coverage(model, study):
    controller, runs = study
    return gpc.forecast(model, controller, x0=START, steps=STEPS, risk=0.05, workers=1).contains(runs).mean()


def test_whole_trajectories_are_covered_as_stated(model, study):
    assert 0.945 <= coverage(model, study) <= 0.98


def test_the_same_check_fails_a_sampler_that_draws_each_step_independently(pendulum, study):
    # Each step then has the right variance, but no step knows of another.
    forgetful = gpc.UncertainPlant(pendulum, noise_std=np.hypot(STD, NOISE))
    assert coverage(forgetful, study) < 0.9
