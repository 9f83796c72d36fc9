"""The two samplers draw from the Gaussian process that the model states."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpcontrol as gpc
from gpcontrol.gp.kernels import Arcsine, Linear, Matern, SquaredExponential
from gpcontrol.model._model import Realisations

SCALES = [1.0, 2.0, 0.7, 1.5]
INPUTS = np.random.default_rng(0).uniform(-1.5, 1.5, (45, 2))
PAIRS = {
    "squared exponential": (SquaredExponential(lengthscale=SCALES, std=0.5), 0.25 * sk.RBF(SCALES)),
    "sum and product": (
        Linear(std=0.2) * Matern(lengthscale=SCALES, nu=2.5) + Matern(nu=0.5, std=0.3) + Matern(lengthscale=3),
        0.04 * sk.DotProduct(0, "fixed") * sk.Matern(SCALES, nu=2.5)
        + 0.09 * sk.Matern(1, nu=0.5)
        + sk.Matern(3, nu=1.5),
    ),
}


def run(model, inputs=INPUTS, **options):
    return gpc.forecast(model, inputs, x0=[0.1, -0.2], **({"rollouts": 80, "workers": 1} | options))


def transitions(count):
    rng = np.random.default_rng(1)
    return tuple(rng.uniform(-1, 1, (count, 2)) for _ in range(3))


@pytest.fixture(scope="module")
def normals(blank):
    """The standard normal numbers behind each step: the same seed on a plant that is next to nothing but unit noise."""
    return run(gpc.UncertainPlant(blank, kernel=Linear(std=1e-12), noise_std=1)).trajectories[:, 1:]


@pytest.mark.parametrize("prior", [0, 13])
@pytest.mark.parametrize("name", PAIRS)
def test_incremental_conditioning_agrees_with_a_refit_by_scikit_learn(blank, normals, name, prior):
    ours, theirs = PAIRS[name]
    # The first pair shares one factor between the states, the second cannot.
    scales, noise = [1, 3], [0.05, 0.15] if name == "squared exponential" else [0.05, 0.02]
    x, u, x_next = transitions(prior)
    model = gpc.UncertainPlant(blank, kernel=[ours, 9 * ours], noise_std=noise, data=(x, u, x_next) if prior else None)
    rollout = 77
    states = run(model).trajectories[rollout]
    points, values = np.vstack([np.hstack([x, u]), np.hstack([states[:-1], INPUTS])]), np.vstack([x_next, states[1:]])
    for i in range(2):
        for t in range(prior, len(points)):
            oracle = GaussianProcessRegressor(scales[i] ** 2 * theirs, alpha=noise[i] ** 2, optimizer=None)
            mean, std = (oracle.fit(points[:t], values[:t, i]) if t else oracle).predict(points[t : t + 1], True)
            expected = mean + np.hypot(std, noise[i]) * normals[rollout, t - prior, i]
            assert abs(values[t, i] - expected.item()) < 1e-8


def test_the_arcsine_kernel_on_chosen_arguments_and_a_state_without_one(blank, normals):
    kernel = Arcsine(lengthscale=[0.5, 2], on=[3, 0], bias=0.7)
    states = run(gpc.UncertainPlant(blank, kernel=[kernel, None], noise_std=0.05)).trajectories[3]
    points = np.hstack([states[:-1], INPUTS])
    factor = np.linalg.cholesky(kernel(points, points) + 0.05**2 * np.eye(len(points)))
    assert states[1:, 0] == pytest.approx(factor @ normals[3, :, 0], abs=1e-8)
    assert states[1:, 1] == pytest.approx(0.05 * normals[3, :, 1])


def test_random_features_have_the_covariance_of_each_kernel(blank):
    on = {"on": [2, 3]}
    kernels = [
        Matern(nu=0.5, std=0.7, **on) + Linear(lengthscale=[1, 3], std=0.5, **on),
        Arcsine(bias=0.5, lengthscale=0.6, **on) + SquaredExponential(lengthscale=[0.7, 2], **on) * Linear(on=[2]),
    ]
    model = gpc.UncertainPlant(blank, kernel=kernels, noise_std=0.1)
    values = run(model, INPUTS[:6], sampler="features", rollouts=4000).trajectories[:, 1:]
    points = np.hstack([np.zeros((6, 2)), INPUTS[:6]])
    for i, kernel in enumerate(kernels):
        expected = kernel(points, points) + 0.01 * np.eye(6)
        size = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert np.abs((np.cov(values[:, :, i].T) - expected) / size).max() < 0.08


def test_random_features_follow_the_posterior_of_prior_data(blank):
    x, u, x_next = transitions(12)
    kernel = SquaredExponential(lengthscale=0.8, on=[2, 3])
    model = gpc.UncertainPlant(blank, kernel=[kernel, 4 * kernel], noise_std=[0.2, 0.4], data=(x, u, x_next))
    values = run(model, INPUTS[:6], sampler="features", rollouts=3000).trajectories[:, 1:, 1]
    oracle = GaussianProcessRegressor(4 * sk.RBF(0.8), alpha=0.16, optimizer=None).fit(u, x_next[:, 1])
    mean, covariance = oracle.predict(INPUTS[:6], return_cov=True)
    std = np.sqrt(np.diag(covariance) + 0.16)
    assert np.abs((values.mean(axis=0) - mean) / std).max() < 0.07
    assert values.std(axis=0) == pytest.approx(std, rel=0.05)


@pytest.mark.parametrize("sampler", ["exact", "features"])
def test_a_posterior_at_inducing_points_keeps_the_uncertainty_between_them(blank, sampler):
    class Posterior:
        def __init__(self):
            self.constants, self.local, self.gaps = {}, None, None

        def draw(self, rng, count, given):
            values = np.array([1.0, -1.0]) + 0.3 * rng.standard_normal((count, 2, 2))
            return Realisations(np.empty((count, 0)), *np.zeros((3, count, 2)), values)

    kernel = SquaredExponential(lengthscale=0.8, on=[2, 3])
    inducing, inputs = np.array([[0, 0, -1, 0], [0, 0, 1, 0.0]]), np.array([[-1, 0], [0.3, 0.2], [5, 5]])
    model = gpc.UncertainPlant(blank, kernel=[kernel, 4 * kernel]).replace(inducing=inducing, posterior=Posterior())
    values = run(model, inputs, sampler=sampler, rollouts=3000).trajectories[:, 1:, 1]
    oracle = 4 * sk.RBF(0.8)
    reach = np.linalg.solve(oracle(inducing[:, 2:]), oracle(inducing[:, 2:], inputs)).T
    variance = 4 - np.sum(reach * oracle(inputs, inducing[:, 2:]), axis=1) + 0.09 * np.sum(reach**2, axis=1)
    assert np.abs((values.mean(axis=0) - reach @ [1, -1]) / np.sqrt(variance)).max() < 0.07
    assert values.var(axis=0) == pytest.approx(variance, rel=0.1)


def test_each_sampler_s_tube_covers_the_other_s_rollouts(model, lqr):
    exact, features = (
        gpc.forecast(model, lqr, x0=[1, 0], steps=250, sampler=sampler, seed=seed, workers=1)
        for seed, sampler in enumerate(["exact", "features"])
    )
    assert 0.945 <= features.contains(exact.trajectories).mean() <= 0.98
    assert 0.945 <= exact.contains(features.trajectories).mean() <= 0.98
    assert features.half_width == pytest.approx(exact.half_width, rel=0.1)


def test_long_horizons_get_the_linear_sampler_and_say_so(model, lqr):
    result = gpc.forecast(model, lqr, x0=[1, 0], steps=600, rollouts=80, workers=1)
    assert result.sampler == "features"
    assert "random features" in str(result)


def test_resting_without_noise_on_repeated_data_stays_finite_and_in_one_realisation(blank):
    data = tuple(np.zeros((20, 2)) for _ in range(3))
    model = gpc.UncertainPlant(blank, kernel=SquaredExponential(on=[2, 3]), data=data)
    states = run(model, np.ones((500, 2)), sampler="exact").trajectories[:, 1:]
    assert np.ptp(states, axis=1).max() < 1e-3
    assert states[:, 0].std() == pytest.approx(np.sqrt(1 - np.exp(-2)), rel=0.2)
