"""What a forecast simulates, what it watches and what it refuses."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import gpcontrol as gpc


def run(model, controller, **options):
    return gpc.forecast(model, controller, **({"x0": [0], "workers": 1} | options))


@pytest.fixture(scope="module")
def tank():
    return gpc.Plant(
        lambda x, u, p: [0.5 * x[0] + p[0] * u[0] + p[1]],
        dt=1,
        states={"level": (-4, 4)},
        inputs={"flow": (-2, 2)},
        parameters={"gain": (0.5, 1.5), "leak": (-1, 1)},
        rate_limits={"flow": 1},
        constraints=lambda x, u, p: [x[0] - 3, x[0] + u[0] - 4.5],
    )


KNOWN = {"gain": 1, "leak": 0}


def test_the_moments_and_the_violation_match_a_closed_form(tank):
    result = run(gpc.UncertainPlant(tank, noise_std=1), [2.0], parameters=KNOWN, rollouts=20000)
    assert result.mean[:, 0] == pytest.approx([0, 2], abs=0.03)
    assert result.covariance[:, 0, 0] == pytest.approx([0, 1], abs=0.04)
    for rate, beyond in ((result.violation, 1), (result.violations["the limits of level"], 2)):
        assert rate.interval[0] < stats.norm.sf(beyond) < rate.interval[1]
    # The last state has no input, so the constraint that needs one does not apply to it.
    assert result.violations["constraint 1"].count == 0
    assert result.upper[1, 0] - 2 == pytest.approx(1.96, abs=0.08)


@pytest.mark.parametrize(
    ("inputs", "previous", "broken"),
    [
        ([1.5, 0.5, 0], None, []),
        ([1.5, 0.5, 0], [0], ["the rate limit of flow"]),
        ([0, 1.1, 1], None, ["the rate limit of flow"]),
        ([2, 9, 1], None, []),
        ([2, 2, 2], None, ["constraint 0", "constraint 1"]),
    ],
)
def test_limits_are_watched_and_only_saturation_is_enforced(tank, inputs, previous, broken):
    result = run(gpc.UncertainPlant(tank), inputs, parameters=KNOWN, previous_input=previous, rollouts=80)
    assert [name for name, rate in result.violations.items() if rate.count] == broken
    assert result.violation.probability == bool(broken)
    assert result.inputs[0, :, 0].tolist() == np.minimum(inputs, 2).tolist()


def test_parameters_vary_in_time_and_reach_a_function_of_two_arguments(tank):
    leak, goal = np.linspace(0, 1, 8), np.repeat([0.5, -0.5], 4)
    for deadbeat in (lambda x, p: [p[2] - 0.5 * x[0] - p[1]], lambda x, p: float(p[2] - 0.5 * x[0] - p[1])):
        parameters = {"goal": goal, "leak": leak, "gain": 1}
        result = run(gpc.UncertainPlant(tank), deadbeat, steps=8, parameters=parameters, rollouts=80)
        assert result.mean[1:, 0] == pytest.approx(goal)


def test_parameters_offsets_and_the_start_are_drawn_once_for_each_rollout(tank):
    model = gpc.UncertainPlant(tank, varying=["gain"], offset_std=0.1, start_std=0.2)
    x = run(model, [0, 1, 1, 1], parameters={"leak": 0}).trajectories[..., 0]
    pushes = x[:, 1:] - 0.5 * x[:, :-1]
    assert np.ptp(pushes[:, 1:], axis=1).max() < 1e-12
    assert stats.kstest(pushes[:, 1] - pushes[:, 0], stats.uniform(0.5, 1).cdf).pvalue > 0.01
    assert [x[:, 0].std(), pushes[:, 0].std()] == pytest.approx([0.2, 0.1], rel=0.06)


def test_the_controller_never_sees_a_drawn_parameter_and_a_given_value_holds_it(tank):
    model = gpc.UncertainPlant(tank, unknown=["gain", "leak"])
    result = run(model, lambda x, p: [p[0]], steps=1, parameters={"leak": 0.25}, rollouts=200)
    assert np.all(result.inputs == 1)
    assert [result.trajectories[:, 1].min(), result.trajectories[:, 1].max()] == pytest.approx([0.75, 1.75], abs=0.03)


def test_the_controller_sees_the_measurements_and_the_plant_does_not(tank):
    model = gpc.UncertainPlant(tank, measurement_std=0.1, sensor_offset_std=0.2)
    result = run(model, lambda x: -0.5 * x, steps=5, parameters=KNOWN)
    errors = (result.measurements - result.trajectories)[..., 0]
    assert result.trajectories[:, 1:, 0] == pytest.approx(-0.5 * errors[:, :-1])
    assert np.cov(errors.T) == pytest.approx(0.04 + 0.01 * np.eye(6), abs=0.005)
    fresh = run(model, lambda x: -0.5 * x, steps=5, parameters=KNOWN, seed=1).measurements
    assert 0.94 < result.tube(states=["level"], measured=True).contains(fresh).mean() < 0.98


@pytest.fixture(scope="module")
def runaway():
    """It diverges when its gain is above 1."""
    limits = {"states": {"x": (-2, 2)}, "inputs": {"u": (-1, 1)}}
    return lambda share: gpc.UncertainPlant(
        gpc.Plant(
            lambda x, u, p: np.where(p[0] > 1, 10, 0.5) * x, dt=1, parameters={"p": (share, 1 + share)}, **limits
        ),
        varying=["p"],
        noise_std=0.01,
    )


def test_a_run_that_diverges_is_named_and_counts_as_a_failure(runaway):
    result = run(runaway(0.02), np.zeros(8), x0=[1])
    gone = np.isnan(result.trajectories[:, -1, 0])
    assert result.divergence.count == result.violation.count == gone.sum()
    assert result.divergence.interval[0] < 0.02 < result.divergence.interval[1]
    assert f"rollout {gone.argmax()}, at step 4" in str(result)
    assert not result.contains(result.trajectories[gone]).any()
    assert result.contains(result.trajectories).mean() >= 0.95
    assert np.isfinite(result.mean).all()
    assert result.ellipsoid(radius=1e3).risk > result.divergence.probability
    with pytest.raises(gpc.Error, match="diverged"):
        result.ellipsoid(risk=0.01)


def test_too_much_divergence_leaves_no_finite_tube(runaway):
    result = run(runaway(0.2), np.zeros(8), x0=[1])
    assert np.isinf(result.upper).all()
    assert "diverges too often" in str(result)
    assert "<img" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rollouts": 18}, "at least 78 rollouts, not 18"),
        ({"rollouts": 10**9}, "limit is 4 GB"),
        ({"steps": 10**12}, "limit is 1,000,000"),
        ({"steps": 5000, "sampler": "exact"}, "at most 2,000 steps"),
        ({"steps": None}, "steps"),
        ({"x0": [1]}, "x0 needs one number for each"),
        ({"x0": [1, np.nan]}, "'rate' is nan"),
        ({"risk": 0}, "risk"),
        ({"seed": -1}, "seed"),
        ({"sampler": "fast"}, "sampler"),
        ({"parameters": {"mass": 1}}, "'mass'"),
        ({"controller": np.zeros((9, 1))}, "each of 10 steps"),
        ({"controller": [0, 0, np.nan] * 4}, "step 2"),
        ({"controller": "lqr"}, "must be a function"),
        ({"controller": lambda x, t: t}, "no parameters"),
        ({"controller": gpc.LQR}, "instance"),
        ({"true_plant": len}, "true_plant"),
    ],
)
def test_bad_input_is_refused(model, lqr, options, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.forecast(model, **({"controller": lqr, "x0": [1, 0], "steps": 10, "workers": 1} | options))


def test_a_missing_parameter_and_another_plant_s_controller_are_refused(tank, lqr):
    with pytest.raises(gpc.Error, match="'leak' has no value"):
        run(gpc.UncertainPlant(tank), [0], parameters={"gain": 1})
    with pytest.raises(gpc.Error, match="time step"):
        run(gpc.UncertainPlant(tank), lqr, steps=3, parameters=KNOWN)


class Explorer:
    """With a `victim`, one worker, some rollouts in, creates that file and kills itself."""

    def __init__(self, victim=None):
        self.victim = victim

    def start(self, rng):
        if self.victim is not None and rng.spawn(1)[0].random() < 0.1 and not self.victim.exists():
            self.victim.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return lambda x: 3.85 * x[0] + 2.96 * x[1] + rng.normal()


def same(a, b):
    return np.array_equal(a.trajectories, b.trajectories) and np.array_equal(a.upper, b.upper)


OPTIONS = {"x0": [1, 0], "steps": 15, "rollouts": 203, "seed": 5}


@pytest.mark.parametrize("sampler", ["exact", "features"])
def test_compiled_rollouts_are_the_same_on_any_workers(model, lqr, sampler):
    alone = gpc.forecast(model, lqr, sampler=sampler, workers=1, **OPTIONS)
    assert same(alone, gpc.forecast(model, lqr, sampler=sampler, workers=3, **OPTIONS))
    with ThreadPoolExecutor(2) as executor:
        assert same(alone, gpc.forecast(model, lqr, sampler=sampler, executor=executor, **OPTIONS))
    fewer = gpc.forecast(model, lqr, sampler=sampler, workers=1, **(OPTIONS | {"rollouts": 81}))
    assert np.array_equal(fewer.trajectories, alone.trajectories[:81])


@pytest.fixture
def explorer():
    """Workers cannot import this file, so the class travels by value."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield Explorer
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_python_rollouts_are_the_same_on_two_processes(model, explorer):
    assert same(*(gpc.forecast(model, explorer(), workers=workers, **OPTIONS) for workers in (1, 2)))


def test_and_on_dask_when_a_worker_is_killed_midway(model, lqr, explorer, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        for there, here in ((lqr, lqr), (explorer(tmp_path / "killed"), explorer())):
            remote = gpc.forecast(model, there, executor=client.get_executor(), **OPTIONS)
            assert same(remote, gpc.forecast(model, here, workers=1, **OPTIONS))
    assert (tmp_path / "killed").exists()
