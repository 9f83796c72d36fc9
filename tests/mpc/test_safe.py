"""The safe learning MPC, mostly on the true cart-pole, whose masses it has wrong."""

import itertools

import numpy as np
import pytest
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

import gpcontrol as gpc
from gpcontrol.examples import cartpole
from gpcontrol.learning._belief import belief_of
from gpcontrol.learning.safe._memory import SymbolicPosterior, Transitions

SETTINGS = {
    "Q": [1, 0.1, 0.1, 0.1],
    "target": [0.3, 0, 0, 0],
    "horizon": 3,
    "backup_Q": [1, 1, 1, 1],
    "backup_R": [1],
    "safe_state": [0, 0, 0, 0],
}


def drive(controller, x0, kick=0.0):
    """Until the pole hits the floor, or for 100 steps. The kick comes at step 20."""
    rng, run = np.random.default_rng(0), controller.start()
    states, modes, plans = [np.array(x0, dtype=float)], [], []
    while len(modes) < 100 and abs(states[-1][2]) < np.pi / 2:
        x = cartpole.true_plant.step(states[-1], run(states[-1])) + cartpole.model.noise_std * rng.standard_normal(4)
        states.append(x + np.array([0, 0, 0, kick]) * (len(modes) == 20))
        modes.append(run.mode)
        plans.append(run.plan)
    return np.array(states), modes, plans


def phases(modes):
    return [mode for mode, _ in itertools.groupby(modes)]


def test_it_brings_the_true_plant_to_the_target_inside_its_own_tube():
    states, modes, plans = drive(cartpole.controller, [0, 0, 0, 0])
    assert states[-1, 0] == pytest.approx(0.3, abs=0.025)
    assert set(modes) == {"free plan"}
    errors = [x - plan.centres[1] for x, plan in zip(states[1:], plans, strict=True)]
    inside = [e @ np.linalg.solve(plan.shapes[1], e) <= 1 for e, plan in zip(errors, plans, strict=True)]
    assert np.mean(inside) >= 0.97


def test_its_constraints_prevent_a_crash_that_the_cost_alone_causes():
    safe, reckless = (
        gpc.SafeLearningMPC(cartpole.model, R=[0], terminal_cost=False, safe_level=level, **SETTINGS)
        for level in (19.81, 1e9)
    )
    states, modes, plans = drive(safe, [0, 0, 0, 0])
    assert modes.count("plan held back by safety") > 80
    assert np.abs(states[:, 2]).max() < 0.15
    sphere = np.random.default_rng(0).standard_normal((500, 4))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    for plan in plans:
        edge = plan.centres[-1] + sphere @ np.linalg.cholesky(plan.shapes[-1]).T
        assert np.sum(edge @ safe.backup_cost * edge, axis=1).max() <= 19.81
    assert abs(drive(reckless, [0, 0, 0, 0])[0][-1, 2]) > np.pi / 2


def test_from_outside_the_safe_set_it_uses_the_backup_and_recovers():
    states, modes, _ = drive(cartpole.controller, [1.5, 0, 0, 0])
    assert phases(modes)[0] == "backup"
    assert phases(modes)[-1] == "free plan"
    assert states[-1, 0] == pytest.approx(0.3, abs=0.03)
    assert -cartpole.controller.backup_gain[0] == pytest.approx([0.675, 1.356, 17.89, 3.251], rel=1e-3)


def test_after_a_kick_it_follows_the_last_plan_and_then_the_backup_and_recovers():
    states, modes, _ = drive(cartpole.controller, [0, 0, 0, 0], kick=0.9)
    fallback = modes.index("last plan")
    assert modes[fallback + 1] == "backup"
    assert modes[-1] == "free plan"
    assert states[-1, 0] == pytest.approx(0.3, abs=0.03)


def test_before_it_has_learnt_a_free_plan_is_the_optimum_of_the_known_model():
    x0, target = np.array([0.1, 0.1, 0.02, 0]), np.array([0.3, 0, 0, 0])

    def cost(inputs):
        x, total = x0, 0.1 * inputs @ inputs
        for u in inputs:
            x = cartpole.A @ x + cartpole.B[:, 0] * u
            total += (x - target) ** 2 @ SETTINGS["Q"]
        return total

    controller = gpc.SafeLearningMPC(cartpole.model, R=[0.1], terminal_cost=False, **SETTINGS)
    assert controller.start()(x0) == pytest.approx(optimize.minimize(cost, np.zeros(3), tol=1e-10).x[:1], abs=1e-3)


def test_learning_shrinks_the_tube_and_runs_share_nothing():
    learning, frozen = cartpole.controller, cartpole.controller.without_learning()
    first, again, fixed = (drive(controller, [0, 0, 0, 0]) for controller in (learning, learning, frozen))
    assert np.array_equal(first[0], again[0])
    assert np.trace(first[2][10].shapes[1]) < 0.5 * np.trace(fixed[2][10].shapes[1])


@pytest.mark.parametrize("seen", [4, 40])
def test_its_memory_is_an_exact_gaussian_process_on_the_points_that_it_keeps(seen):
    kernel = gpc.kernels.SquaredExponential(lengthscale=2) * gpc.kernels.Linear() + gpc.kernels.Matern(nu=2.5)
    posterior = SymbolicPosterior(
        belief_of(gpc.UncertainPlant(cartpole.plant, kernel=[None, kernel] * 2, noise_std=0.1)), 6
    )
    memory, points = Transitions(posterior), np.random.default_rng(0).standard_normal((seen, 5))
    for point in points:
        memory.add(point, np.sin(point[:4]), np.full(4, 0.01))
    kept = memory.knowledge[:30].reshape(6, 5)[:seen]
    theirs = RBF(2) * DotProduct(0, "fixed") + Matern(nu=2.5)
    oracle = GaussianProcessRegressor(theirs, alpha=0.01, optimizer=None).fit(kept, np.sin(kept[:, 3]))
    mean, std = oracle.predict(np.full((1, 5), 0.3), return_std=True)
    assert float(posterior.mean(0.3, memory.knowledge)[3]) == pytest.approx(mean[0])
    assert float(posterior.variance(0.3, memory.knowledge)[3]) == pytest.approx(std[0] ** 2)


def test_the_default_safe_set_is_the_largest_in_which_the_backup_does_not_saturate():
    controller = gpc.SafeLearningMPC(cartpole.model, R=[0.1], **SETTINGS)
    gain, cost = controller.backup_gain[0], controller.backup_cost
    assert controller.safe_level == pytest.approx(4**2 / (gain @ np.linalg.solve(cost, gain)))


def test_on_another_plant_it_keeps_a_nonlinear_constraint_and_a_rate_limit_that_an_lqr_breaks():
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * (p[0] * np.sin(x[0]) - u[0])],
        dt=0.1,
        states={"angle": (-1.5, 3), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        parameters={"gravity": (0.9, 1.1)},
        rate_limits={"torque": 0.3},
        constraints=lambda x, u, p: [x[1] ** 2 - 0.15**2],
    )
    kernel = gpc.kernels.Matern(lengthscale=[1, 2, 5], std=0.002)
    model = gpc.UncertainPlant(plant, kernel=kernel, noise_std=0.0005, measurement_std=0.0002)
    design = {"Q": [30, 1], "R": [1], "target": {"angle": "goal"}}
    options = {"x0": [0, 0], "steps": 20, "parameters": {"gravity": 1, "goal": 0.2}, "risk": 0.3, "rollouts": 20}
    safe, plain = (
        gpc.forecast(model, controller, previous_input=[0], workers=1, **options)
        for controller in (gpc.SafeLearningMPC(model, safety_horizon=3, **design), gpc.LQR(model, **design))
    )
    assert (safe.violation.count, plain.violation.count) == (0, 20)
    assert safe.events["plan held back by safety"] > 200
    assert safe.mean[-1, 0] > 0.05


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"horizon": 0}, "horizon"),
        ({"beta": -1}, "beta"),
        ({"Q": [1, 1]}, "Q needs"),
        ({"safe_state": {"position": "goal"}}, "in numbers"),
        ({"safe_state": [5, 0, 0, 0]}, "no safe set"),
        ({"backup_Q": [0, 0, 0, 0]}, "No LQR"),
    ],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.SafeLearningMPC(cartpole.model, R=[0.1], **(SETTINGS | options))
