"""The linear-time algebra, against dense Gaussians, scikit-learn and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from identification.rigs import LAG
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import gpcontrol as gpc
from gpcontrol.identification._evidence import Gram, Solution, evidence_gradient, passes
from gpcontrol.identification._hyperparameters import Hyperparameters
from gpcontrol.identification._linearise import Estimate, Noise, Tracker
from gpcontrol.identification._one_step import _recursive_residuals
from gpcontrol.identification._runs import LoggedRuns
from gpcontrol.identification._scales import blank
from gpcontrol.model._effects import Effects

KERNELS = gpc.kernels


@pytest.fixture(scope="module")
def problem():
    """Three runs with an unlogged state, a sensor of two states, gaps, a condition and two kinds of kernel."""
    plant = LAG.model.plant.with_sensors(outputs={"temperature": "temperature", "glow": lambda x: x[0] * x[1] + x[1]})
    runs = LoggedRuns.stack(gpc.UncertainPlant(plant), LAG.logs(0, runs=3, steps=12))
    runs.readings[::3, 1] = np.random.default_rng(0).normal(0.3, 0.1, 13)
    runs.first[20], runs.readings[5] = True, np.nan
    runs.parameters[:, 1] = 0.3 + 0.05 * runs.run
    effects = Effects(plant, ("slow",), np.array([1]), np.array([0.05, 0.1]), {"fast": (0.34, 0.04)})
    tracker, start = Tracker(effects), blank(effects, runs)
    linear = tracker.linearise(runs, start, tracker.track(runs, start, Noise(np.full(2, 0.05), np.full(2, 0.05))))
    kernels = {
        0: KERNELS.SquaredExponential(lengthscale=[0.5, 1, 2], std=0.02),
        1: KERNELS.Matern(lengthscale=1.0, std=0.03) + KERNELS.Linear(on=[2], std=0.02),
    }
    hyper = Hyperparameters(Noise(np.array([0.01, 0.02]), np.array([0.02, 0.01])), np.full(4, 0.1), kernels)
    return effects, linear, hyper, linear.points[3::7]


def test_the_filter_in_blocks_gives_the_evidence_and_posterior_of_the_dense_gaussian(problem):
    effects, linear, hyper, inducing = problem
    bases, prior, runs = hyper.bases(inducing), hyper.prior(effects, inducing), linear.runs
    rows, size, m = len(runs), effects.size, len(inducing)
    process, features = linear.process(hyper.noise), np.zeros((rows, 2, 2 * m))
    for i, basis in bases.items():
        own = basis.features(linear.points)
        features[:, i, i * m : (i + 1) * m] = own * ~runs.first[:, None]
        process[:, i] += basis.remainder(linear.points, own) * ~runs.first
    slopes = linear.sensitivity * linear.conditions[runs.run, :, None]
    by_run = [linear.sensitivity * (runs.run == run)[:, None, None] for run in range(3)]
    drive = np.concatenate([linear.sensitivity, features, slopes, *by_run], axis=2).reshape(2 * rows, -1)
    covariance = block_diag(prior.factor**2, *[prior.spread**2] * 3)
    recursion = np.eye(2 * rows) - np.roll(block_diag(*linear.transition), -2, axis=1)
    seen = np.isfinite(linear.deviations).ravel()
    response = (block_diag(*linear.observation) @ np.linalg.inv(recursion))[seen]
    sensors = np.diag(np.tile(hyper.noise.measurement**2, rows)[seen])
    design = response @ drive
    total = design @ covariance @ design.T + response * process.ravel() @ response.T + sensors
    error = linear.deviations.ravel()[seen] - response @ linear.constant.ravel()
    gain = np.linalg.solve(total, design @ covariance).T
    shared = 2 * size + 2 * m

    solution = Solution(Gram(linear, passes(linear, hyper.noise, bases, block=8)), prior)
    expected = multivariate_normal(cov=total).logpdf(error) + seen.sum() / 2 * np.log(2 * np.pi)
    assert solution.log_evidence == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(solution.mean, (gain @ error)[:shared], atol=1e-7)
    posterior = covariance - gain @ design @ covariance
    np.testing.assert_allclose(solution.factor @ solution.factor.T, posterior[:shared, :shared], atol=1e-7)


def test_the_compiled_filter_runs_the_plant_and_its_gp_free_and_agrees_with_its_own_linearisation(problem):
    effects, linear, hyper, inducing = problem
    runs, rng, tracker = linear.runs, np.random.default_rng(1), Tracker(effects)
    theta = 0.3 * rng.standard_normal(2 * effects.size + 2 * len(inducing))
    estimate = Estimate.of(theta, np.zeros((3, effects.size)), hyper.bases(inducing), linear.conditions)
    slow, heat, *offset = effects.physical(estimate.effects[0])
    x = [np.array([runs.guess[0, 0], heat])]
    for u in runs.inputs[:12]:
        unknown = estimate.residual(np.append(x[-1], u)[None], 2)[0]
        x.append(effects.plant.step(x[-1], u, [slow, 0.3]) + unknown + offset)
    free = tracker.track(replace(runs, readings=np.nan * runs.readings), estimate, hyper.noise)
    np.testing.assert_allclose(free.expected[:13], effects.plant.measure(x), atol=1e-9)

    tracked = tracker.track(runs, estimate, hyper.noise)
    about = tracker.linearise(runs, estimate, tracked)
    errors = about.innovations([estimate], about.process(hyper.noise), hyper.noise)[0][:, 0]
    np.testing.assert_allclose(errors, tracked.errors(runs.readings)[np.isfinite(runs.readings)], atol=1e-6)


def test_the_gradient_matches_finite_differences(problem):
    effects, linear, hyper, inducing = problem

    def evidence(vector):
        moved = hyper.with_vector(vector)
        return evidence_gradient(linear, moved.noise, moved.bases(inducing), moved.prior(effects, inducing))

    at = hyper.vector()
    numeric = [(evidence(at + step)[0] - evidence(at - step)[0]) / 2e-4 for step in 1e-4 * np.eye(len(at))]
    np.testing.assert_allclose(np.concatenate(evidence(at)[1]), numeric, atol=1e-4)


def test_with_exact_readings_and_fixed_hyperparameters_the_fit_is_gp_regression():
    rng = np.random.default_rng(0)
    plant = gpc.Plant(lambda x, u: [0.5 * x[0]], dt=1, states={"x": (-3, 3)}, inputs={"u": (-1, 1)})
    u, x = rng.uniform(-1, 1, 80), [0.0]
    for t in range(79):
        x.append(0.5 * x[t] + np.sin(2 * u[t]) + 0.05 * rng.standard_normal())
    model = gpc.UncertainPlant(plant, kernel=KERNELS.SquaredExponential(lengthscale=[3, 1], std=0.8), noise_std=0.05)
    log = gpc.read_log({"x": x, "u": u}, plant, period=1)
    fitted = model.fit(log, keep=["kernel", "noise_std", "measurement_std"], backtest=False)

    x = np.array(x)
    oracle = GaussianProcessRegressor(ConstantKernel(0.64) * RBF([3, 1]), alpha=0.05**2, optimizer=None)
    mean, std = oracle.fit(np.column_stack([x, u])[:-1], x[1:] - 0.5 * x[:-1]).predict(fitted.inducing, return_std=True)
    values = fitted.draw(rng, 20_000).values[:, 0]
    np.testing.assert_allclose(values.mean(axis=0), mean, atol=3e-3)
    np.testing.assert_allclose(values.std(axis=0), std, rtol=0.05)


def test_recursive_residuals_are_the_cholesky_whitening():
    rng = np.random.default_rng(0)
    regressors, values = rng.standard_normal((300, 7)), rng.standard_normal(300)
    expected = np.linalg.solve(np.linalg.cholesky(np.eye(300) + regressors @ regressors.T), values)
    np.testing.assert_allclose(_recursive_residuals(regressors, values), expected, atol=1e-10)


def test_an_excerpt_never_joins_rows_that_are_not_neighbours():
    runs = LoggedRuns.stack(LAG.model, LAG.logs(0, runs=3, steps=400))
    excerpt = replace(runs, readings=np.arange(len(runs))[:, None] * np.ones(2)).excerpt(320)
    assert 250 < len(excerpt) <= 320
    assert np.all(np.diff(excerpt.readings[:, 0])[~excerpt.first[1:]] == 1)
    assert excerpt.opening.sum() == 3
