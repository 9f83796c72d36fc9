import casadi as ca
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.gaussian_process import kernels as sk

import gpcontrol as gpc
from gpcontrol import expr, kernels
from gpcontrol.gp import Kernel, cholesky
from gpcontrol.stats import risk_bound, risk_interval, trials_needed

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-2, 2, (40, 2)), RNG.uniform(-2, 2, (7, 2))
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
def test_numbers_and_expressions_match_scikit_learn(ours, theirs):
    restored = Kernel.from_json(ours.to_json())
    np.testing.assert_allclose(restored(X, NEW), theirs(X, NEW), atol=1e-11)
    np.testing.assert_allclose(restored.diagonal(X), theirs.diag(X), atol=1e-11)
    a = ca.SX.sym("a", 2)
    traced = ca.Function("k", [a], [ca.vertcat(*(restored.expression(a, b) for b in NEW))])
    np.testing.assert_allclose(expr.evaluate(traced, X)[0], theirs(X, NEW), atol=1e-11)


def test_a_subclass_of_a_kernel_is_refused_by_name():
    class Periodic(kernels.SquaredExponential):
        def __call__(self, a, b):
            return np.cos(a[:, :1] - b[:, 0])

    plant = gpc.Plant(lambda x, u: x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    for kernel in (Periodic(), 2 * Periodic() + kernels.Linear()):
        with pytest.raises(gpc.Error, match="Periodic is a subclass"):
            gpc.UncertainPlant(plant, kernel=kernel)


def test_the_arcsine_kernel_is_the_covariance_of_a_wide_network():
    weights = np.random.default_rng(1).normal(size=(3, 400_000)) * [[0.7], [1 / 0.8], [1 / 2]]
    units = special.erf(np.column_stack([np.ones(7), NEW]) @ weights)
    kernel = kernels.Arcsine(lengthscale=SCALES, bias=0.7)
    np.testing.assert_allclose(kernel(NEW, NEW), units @ units.T / 400_000, atol=0.005)
    np.testing.assert_allclose(kernel.diagonal(NEW), np.diag(kernel(NEW, NEW)))


def test_repeated_points_still_have_a_factor():
    factor = cholesky(np.ones((500, 500)))
    np.testing.assert_allclose(factor @ factor.T, 1, atol=1e-6)


@given(st.integers(1, 5000), st.floats(0, 1), st.floats(0.5, 0.9999))
def test_binomial_bounds_match_scipy(trials, share, confidence):
    failures = int(share * trials)
    one_sided = stats.binomtest(failures, trials, alternative="less").proportion_ci(confidence).high
    assert risk_bound(failures, trials, confidence) == pytest.approx(one_sided, abs=1e-9)
    two_sided = stats.binomtest(failures, trials).proportion_ci(confidence)
    assert risk_interval(failures, trials, confidence) == pytest.approx(tuple(two_sided), abs=1e-9)


def test_trials_without_a_failure_follow_the_closed_form():
    assert trials_needed(1e-3, 0.999) == np.ceil(np.log(1e-3) / np.log1p(-1e-3)) == 6905
