"""Forecasts of the cart-pole: speed against the usual loops, growth, widths, and the study of Capone et al."""

import time
import tracemalloc

import numpy as np
from figures import Table, duration, main, seconds
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel
from threadpoolctl import threadpool_limits

import gpcontrol as gpc
from gpcontrol.examples import cartpole

DESIGN = {"Q": [1, 0.1, 0.1, 0.1], "R": [0.1], "target": [0.3, 0, 0, 0]}
LQR = gpc.LQR(cartpole.model, **DESIGN)
LENGTHSCALES, NOISE = np.array([2, 0.5, 2, 4]), 0.1**2


def covariance(a, b):
    """The cart-pole's kernel, which the four states share but for a scale."""
    distances = cdist(a[:, 1:] / LENGTHSCALES, b[:, 1:] / LENGTHSCALES, "sqeuclidean")
    return a[:, 4:] @ b[:, 4:].T + 0.01 * np.exp(-0.5 * distances)


class CartpoleKernel(Kernel):
    def __init__(self):
        pass

    def __call__(self, X, Y=None, eval_gradient=False):
        return covariance(X, X if Y is None else Y)

    def diag(self, X):
        return X[:, 4] ** 2 + 0.01

    def is_stationary(self):
        return False


def numpy_refit(points, values, new):
    factor = linalg.cho_factor(covariance(points, points) + NOISE * np.eye(len(points)), check_finite=False)
    cross = covariance(points, new)[:, 0]
    weights = linalg.cho_solve(factor, cross, check_finite=False)
    return weights @ values, new[0, 4] ** 2 + 0.01 - weights @ cross


def sklearn_refit(points, values, new):
    process = GaussianProcessRegressor(CartpoleKernel(), alpha=NOISE, optimizer=None).fit(points, values)
    mean, std = process.predict(new, return_std=True)
    return mean[0], std[0] ** 2


def refit_rollout(predict, steps=100):
    rng, x = np.random.default_rng(0), np.zeros(4)
    points, values = np.empty((steps, 5)), np.empty((steps, 4))
    for t in range(steps):
        u = np.clip(LQR.gain @ (DESIGN["target"] - x), -4, 4)
        points[t] = *x, *u
        mean, variance = predict(points[:t], values[:t], points[t : t + 1]) if t else (0, u[0] ** 2 + 0.01)
        values[t] = mean + np.sqrt(variance + NOISE) * rng.standard_normal(4)
        x = cartpole.A @ x + cartpole.B @ u + cartpole.sizes * values[t]
    return x


def forecast(controller=LQR, **options):
    return gpc.forecast(cartpole.model, controller, x0=cartpole.x0, progress=False, **({"steps": 100} | options))


def speed():
    with threadpool_limits(1):
        ours = seconds(lambda: forecast(workers=1), 10) / 2000
        times = {
            "NumPy, refit each step": seconds(lambda: refit_rollout(numpy_refit), 20),
            "scikit-learn, refit each step": seconds(lambda: refit_rollout(sklearn_refit), 10),
        }
    rows = [["gpcontrol, exact sampler", f"{1 / ours:,.0f}", ""]]
    rows += [[name, f"{1 / each:,.1f}", f"{each / ours:,.0f}"] for name, each in times.items()]
    method = (
        "The cart-pole under LQR for 100 steps, on one core. gpcontrol's time is a whole `forecast` of 2,000 rollouts, "
        "with its tube, once compiled. The other two share one Cholesky factor among the four states."
    )
    return Table("Rollouts a second", method, ["Sampler", "Rollouts a second", "Times slower than gpcontrol"], rows)


def growth():
    rows = []
    forecast(sampler="features", rollouts=80)
    for sizes in (((100, 2000), (100, 20000)), ((1000, 2000), (10000, 2000))):
        first = None
        for steps, rollouts in sizes:
            start = time.perf_counter()
            tracemalloc.start()
            sampler = forecast(steps=steps, rollouts=rollouts, workers=1).sampler
            elapsed, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            first = first or elapsed
            figures = [duration(elapsed), f"{elapsed / first:.1f}", f"{peak / 1e6:,.0f} MB"]
            rows.append([f"{steps:,}", f"{rollouts:,}", sampler, *figures])
    method = (
        "The same loop on one core, at ten times the rollouts and at ten times the horizon. Memory is the peak of the "
        "forecast's own allocations, nearly all of it the trajectories that it returns."
    )
    columns = ["Steps", "Rollouts", "Sampler", "Time", "Times the first of its pair", "Memory"]
    return Table("Growth of a forecast", method, columns, rows)


def widths():
    learner = gpc.LearningLQR(cartpole.model, **DESIGN)
    many, tube = forecast(learner, rollouts=16000), forecast(learner).region
    fresh = forecast(learner, rollouts=4000, seed=1).trajectories
    band, whole = many.ellipsoid(whole=False, radius=10, rollouts=100), many.ellipsoid()
    rows, narrowest = [], (tube.upper - tube.lower)[:, 0].mean() / 2
    for name, region, rollouts, promise in (
        ("Conformal tube", tube, 2000, f"{1 - tube.risk:.2f} for the run"),
        ("The paper's band, η = 10", band, band.samples, f"{1 - band.risk:.2f} for one step"),
        (f"Chebyshev ellipsoid, η = {whole.radius:.0f}", whole, 16000, f"{1 - whole.risk:.2f} for the run"),
    ):
        width, covered = (region.upper - region.lower)[:, 0].mean() / 2, region.contains(fresh).mean()
        rows.append([name, f"{rollouts:,}", promise, f"{covered:.3f}", f"{width:.3g} m", f"{width / narrowest:.1f}"])
    method = "The cart's position under `LearningLQR`. Coverage is that of 4,000 fresh runs, each as a whole."
    columns = ["Region", "Rollouts", "Promise", "Coverage", "Mean half-width", "Times the tube's"]
    return Table("Width of a forecast", method, columns, rows)


def study():
    start = time.perf_counter()
    result = forecast(cartpole.controller, true_plant=cartpole.true_plant, **cartpole.options)
    elapsed = time.perf_counter() - start
    band = result.ellipsoid(whole=False, radius=10, rollouts=100)
    rows = [
        ["Time", duration(elapsed)],
        [
            "The true plant's median final position (target 0.3 m)",
            f"{np.median(result.true_trajectories[:, -1, 0]):.4f} m",
        ],
        ["Its runs wholly in the tube", f"{result.true_coverage.count} of {result.true_coverage.trials}"],
        ["Mean half-width of the position: tube", f"{result.half_width[0]:.3g} m"],
        ["Mean half-width of the position: the paper's band", f"{band.half_width[:, 0].mean():.3g} m"],
        ["Rollouts that broke a limit", f"{result.violation.count} of {result.violation.trials}"],
    ]
    method = (
        "The example `cartpole`, on all cores: 400 rollouts of the safe learning MPC, and 100 runs of the true plant."
    )
    return Table("The cart-pole study", method, ["Figure", "Value"], rows)


def measure():
    return [speed(), growth(), widths(), study()]


if __name__ == "__main__":
    main(measure)
