import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from gpcontrol import kernels
from gpcontrol.gp import GaussianProcess, Kernel
from gpcontrol.stats import risk_bound, risk_interval, trials_needed

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-2, 2, (40, 2)), RNG.uniform(-2, 2, (7, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.05 * RNG.normal(size=40)
SCALES = [0.8, 2.0]
PAIRS = [
    (kernels.SquaredExponential(lengthscale=SCALES, std=2), 4 * sk.RBF(SCALES)),
    *((kernels.Matern(lengthscale=SCALES, nu=nu), sk.Matern(SCALES, nu=nu)) for nu in (0.5, 1.5, 2.5)),
    (
        3 * (kernels.Linear() + kernels.Matern()) * kernels.SquaredExponential(lengthscale=2, on=[1]),
        3 * (sk.DotProduct(0) + sk.Matern()) * sk.RBF([1e12, 2]),
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_regression_matches_scikit_learn(ours, theirs):
    restored = Kernel.from_json(ours.to_json())
    process = GaussianProcess(restored, noise_std=0.1).condition(X[:25], Y[:25]).condition(X[25:], Y[25:])
    oracle = GaussianProcessRegressor(theirs, alpha=0.01, optimizer=None).fit(X, Y)
    mean, std = oracle.predict(NEW, return_std=True)
    np.testing.assert_allclose(process.predict(NEW), [mean, std**2], atol=1e-9)
    assert process.log_marginal_likelihood == pytest.approx(oracle.log_marginal_likelihood_value_)


def test_fitting_reaches_the_likelihood_that_scikit_learn_reaches():
    ours = GaussianProcess(kernels.SquaredExponential(lengthscale=[1, 1]), noise_std=0.1).fit(X, Y)
    theirs = GaussianProcessRegressor(1.0 * sk.RBF([1, 1]) + sk.WhiteKernel(0.01)).fit(X, Y)
    assert ours.log_marginal_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-3)


def test_the_arcsine_kernel_is_the_covariance_of_a_wide_network():
    weights = np.random.default_rng(1).normal(size=(3, 400_000)) * [[0.7], [1 / 0.8], [1 / 2]]
    units = special.erf(np.column_stack([np.ones(7), NEW]) @ weights)
    kernel = kernels.Arcsine(lengthscale=SCALES, bias=0.7)
    np.testing.assert_allclose(kernel(NEW, NEW), units @ units.T / 400_000, atol=0.005)
    np.testing.assert_allclose(kernel.diagonal(NEW), np.diag(kernel(NEW, NEW)))


def test_repeated_points_without_noise_give_finite_results():
    process = GaussianProcess(kernels.SquaredExponential()).condition(np.ones((500, 2)), np.full(500, 3.0))
    np.testing.assert_allclose(process.predict(np.ones((1, 2))), [[3], [0]], atol=1e-5)


@given(st.integers(1, 5000), st.floats(0, 1), st.floats(0.5, 0.9999))
def test_binomial_bounds_match_scipy(trials, share, confidence):
    failures = int(share * trials)
    one_sided = stats.binomtest(failures, trials, alternative="less").proportion_ci(confidence).high
    assert risk_bound(failures, trials, confidence) == pytest.approx(one_sided, abs=1e-9)
    two_sided = stats.binomtest(failures, trials).proportion_ci(confidence)
    assert risk_interval(failures, trials, confidence) == pytest.approx(tuple(two_sided), abs=1e-9)


def test_trials_without_a_failure_follow_the_closed_form():
    assert trials_needed(1e-3, 0.999) == np.ceil(np.log(1e-3) / np.log1p(-1e-3)) == 6905
