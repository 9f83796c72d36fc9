"""A certificate says no more than its trials showed: of the goal, the ranges, the cost and the time between samples."""

import dataclasses
import json

import numpy as np
import pytest
from handmade import certify, linear, linear_teacher, setup_of
from printed import flowing
from scipy import stats
from teachers import QUICK

import gpcontrol as gpc
from gpcontrol.parallel import Workers
from gpcontrol.trials import TrialSetup


def vat(**options):
    limits = {"states": {"depth": (-1, 1)}, "inputs": {"valve": (-4, 4)}, "parameters": {"seep": (-1, 1)}}
    return gpc.Plant(lambda x, u, p: x + 0.1 * (u + p), dt=1, **limits | options)


def sealed(**options):
    return vat(**options).fix({"seep": 0})


NEAR = {"equilibrium": [0], "start": {"depth": (-0.2, 0.2)}}


def test_the_goal_margin_is_what_the_noise_calls_for():
    """The state is read exactly, so x⁺ = x / 2 + w, whose deviation is that of w over the root of 3/4."""
    setup = setup_of(linear_teacher(sealed(), [-5], **NEAR), gpc.UncertainPlant(sealed(), noise_std=0.01), risk=0.01)
    (margin,) = setup.goal_margin
    assert margin == pytest.approx(1.25 * stats.norm.isf(0.05 * 0.01 / 2) * 0.01 / np.sqrt(0.75), rel=0.15)
    assert setup.arrived(np.array([[0.049 + margin], [-0.051 - margin], [np.nan]])).tolist() == [True, False, False]


@pytest.mark.parametrize("stated", [{"settle": 0.05}, {"goal": lambda x: [abs(x[0]) - 0.05]}])
def test_a_stated_goal_is_never_widened(stated):
    teacher = linear_teacher(sealed(), [-5], **NEAR, **stated)
    setup = setup_of(teacher, gpc.UncertainPlant(sealed(), noise_std=0.01))
    assert setup.arrived(np.array([[0.049], [0.051]])).tolist() == [True, False]
    with pytest.raises(gpc.Error, match=r"never widened.*process noise"):
        setup_of(teacher, gpc.UncertainPlant(sealed(), noise_std=0.1, measurement_std=0.001))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (gpc.UncertainPlant(vat(), unknown=["seep"], measurement_std=0.005), "'seep', which the model draws"),
        (gpc.UncertainPlant(sealed(), noise_std=0.1, measurement_std=0.005), "process noise"),
        (gpc.UncertainPlant(sealed(), noise_std=0.001, sensor_offset_std=0.3), "offset of the sensors"),
    ],
)
def test_a_default_goal_that_would_mean_nothing_is_refused_with_its_cause(model, cause):
    with pytest.raises(gpc.Error, match=f"would mean nothing. The cause is (the )?{cause}"):
        gpc.distill(linear_teacher(sealed(), [-1], **NEAR), model=model, **QUICK)


def test_runs_outlast_a_slow_drift_although_every_start_is_in_the_goal():
    """The depth nears `seep` / 0.1 with a time constant of 100 steps."""
    model = gpc.UncertainPlant(vat(parameters={"seep": (-0.02, 0.02)}), unknown=["seep"])
    teacher = linear_teacher(sealed(), [-0.1], **NEAR)
    assert certify(setup_of(teacher, model), linear(teacher, [-0.1]), 20).certificate.steps >= 200


def test_a_load_steps_in_mid_run_over_its_whole_range():
    """With no feedback on a plant that forgets at once, a run breaks its limit if either value of the load is large."""
    plant = gpc.Plant(
        lambda x, u, p: p + 0 * u, dt=1, states={"x": (-1, 0.6)}, inputs={"u": (-1, 1)}, parameters={"wind": (-1, 1)}
    )
    teacher = linear_teacher(plant, [0], goal=False)
    setup = TrialSetup(teacher, gpc.UncertainPlant(plant, loads={"wind": (-1, 1)}), steps=12)
    starts = setup.draw(np.random.default_rng(0), 4000)
    assert set(starts.last_change) == set(range(1, 7))
    failed = setup.failures(setup.compile(linear(teacher, [0])), starts, 12, 0, Workers(workers=1))
    assert failed.mean() == pytest.approx(1 - 0.8**2, abs=0.02)


def fitted(step):
    plant = gpc.Plant(step, dt=1, states={"y": (-2, 2)}, inputs={"u": (-3, 3)}, parameters={"k": (-1, 1)})
    rng, y = np.random.default_rng(0), [0.0]
    for u in (inputs := np.repeat(rng.uniform(-1, 1, 40), 4))[:-1]:
        y.append(plant.step([y[-1]], [u], [0.3])[0] + rng.normal(0, 0.002))
    log = gpc.read_log({"time": np.arange(160), "y": rng.normal(y, 0.002), "u": inputs}, plant)
    return plant, gpc.UncertainPlant(plant, unknown=["k"]).fit(log, backtest=False, residual=False, workers=1)


def test_a_load_that_a_fit_has_pinned_is_refused():
    plant, model = fitted(lambda x, u, p: 0.7 * x + 0.2 * (u + p))
    with pytest.raises(gpc.Error, match=r"only from 0\.2\d+ to 0\.3\d+.*loads=\{'k': \(-1.0, 1.0\)\}"):
        gpc.distill(linear_teacher(plant, [-1, -1], equilibrium=[0]), model=model, **QUICK)


def test_a_fitted_constant_is_printed_and_flagged_as_it_was_drawn():
    plant, model = fitted(lambda x, u, p: (0.5 + 0.4 * p) * x + 0.2 * u)
    teacher = linear_teacher(plant, [-1], equilibrium=[0], start={"y": (-1, 1)})
    controller = certify(setup_of(teacher, model), linear(teacher, [-1]), 30)
    low, high = controller.certificate.start["k"]
    assert 0.25 < low < 0.3 < high < 0.35
    assert controller.compiled.run(np.array([[0, 0.3], [0, -0.9]]))[1].tolist() == [0, 1]
    run, x, rng = controller.start(), np.array([0.9]), np.random.default_rng(0)
    for _ in range(300):
        x = plant.step(x, run(rng.normal(x, 0.002)), [0.3]) + rng.normal(0, 0.002)
        assert run.status != 1


@pytest.mark.parametrize("start", [{"seep": (0, 0.4)}, lambda rng, n: rng.uniform([-1, 0], [1, 0.4], (n, 2))])
def test_a_parameter_that_no_trial_was_told_gives_status_1(start):
    teacher = linear_teacher(vat(), [-3, -1], equilibrium=[0], start=start)
    controller = certify(setup_of(teacher), linear(teacher, [-3, -1]), 30)
    assert controller.certificate.start["seep"] == pytest.approx((0, 0.4), abs=0.03)
    assert controller.compiled.run(np.array([[0, 0], [0, 0.4], [0, 0.5], [0, -0.1]]))[1].tolist() == [0, 0, 1, 1]


def test_the_overshoot_between_samples_is_measured():
    """A spring that is sampled once a period is always found where it began, and swings out by its speed over 2π."""
    plant = gpc.Plant.from_ode(
        lambda x, u: [x[1], u[0] - (2 * np.pi) ** 2 * x[0]],
        dt=1,
        states={"reach": (-0.5, 0.5), "speed": (-6, 6)},
        inputs={"push": (-1, 1)},
    )
    teacher = linear_teacher(plant, [0], goal=False, start={"reach": (-0.01, 0.01), "speed": (-5, 5)})
    certificate = certify(setup_of(teacher, steps=5), linear(teacher, [0]), 5).certificate
    assert certificate.between["overshoot"] == {"reach": pytest.approx(5 / (2 * np.pi) - 0.5, abs=0.01)}
    assert "Between samples the ODE passed the limits of reach by up to 0." in flowing(certificate)


def test_the_verdict_gives_the_cost_and_a_backtest_that_did_not_pass():
    """Under u = -k x, the sum of x² is x₀² / (1 - (1 - k / 10)²): 4/3 for the teacher, and 25/9 for the controller."""
    teacher = linear_teacher(sealed(), [-5], cost=lambda x, u: x[0] ** 2, settle=0.001, **NEAR)
    model = gpc.UncertainPlant(sealed()).replace(trust="failed")
    controller = certify(setup_of(teacher, model), linear(teacher, [-2]), 40)
    assert controller.certificate.cost["excess"] == pytest.approx(25 / 12 - 1, rel=1e-3)
    for line in (
        flowing(str(controller.certificate).partition("\n\n")[0]),
        repr(controller),
        controller.c_files("c")["c.c"][:500],
    ):
        assert "108.3" in line and "FAILED its backtest" in line
    passed = dataclasses.replace(controller.certificate, model=controller.certificate.model | {"trust": "passed"})
    assert "backtest" not in passed.verdict + passed.summary


def test_max_excess_holds_a_controller_to_its_cost():
    teacher = linear_teacher(sealed(), [-5], cost=lambda x, u: x[0] ** 2, settle=0.001, **NEAR)
    with pytest.raises(gpc.CertificationError, match=r"cost 108\.3\d% more") as caught:
        certify(setup_of(teacher), linear(teacher, [-2]), 40, max_excess=1.0)
    assert not caught.value.controller.certificate.certified
    assert not gpc.verify(caught.value.controller, teacher, risk=0.5, workers=1).certified
    assert certify(setup_of(teacher), linear(teacher, [-2]), 40, max_excess=1.1).certificate.certified


def test_with_no_goal_the_cost_is_that_of_a_long_run():
    """A law that never pays lives on the store: over the 5 stated steps it is cheaper, and in the long run dearer."""
    store = gpc.Plant(lambda x, u: 0.95 * x + 0.05 * u, dt=1, states={"heat": (-1, 2)}, inputs={"fuel": (0, 1)})
    cost = {"cost": lambda x, u: 0.5 * u[0] + (1 - x[0]) ** 2}
    teacher = gpc.Teacher(lambda x: [0.75], store, goal=False, start={"heat": (0.74, 0.76)}, **cost)
    found = certify(setup_of(teacher, steps=5), linear(teacher, [0]), 5).certificate.cost
    idle = np.sum((1 - 0.75 * 0.95 ** np.arange(found["steps"])) ** 2)
    assert found["steps"] >= 200
    assert found["excess"] == pytest.approx(idle / (0.4375 * found["steps"]) - 1, rel=0.01)


def test_the_certificate_says_where_the_plant_cannot_rest_as_asked():
    """Holding a depth of 0.8 takes an input of 0.8 less the seep, and the valve stops at 1."""
    plant = gpc.Plant(
        lambda x, u, p: x + 0.2 * (u + p - x),
        dt=1,
        states={"depth": (-2, 2)},
        inputs={"valve": (-1, 1)},
        parameters={"seep": (-0.5, 0.5)},
    )
    mpc = gpc.MPC(plant, horizon=5, Q=1, R=0.1, equilibrium={"depth": 0.8})
    assert "seep" in mpc.unreachable and mpc.unreachable in flowing(gpc.distill(mpc, **QUICK).certificate)


def test_verify_pairs_each_error_bound_with_its_input_after_a_formatter_has_sorted_the_file(tmp_path):
    inputs = {"valve": (-4, 4), "drain": (-4, 4)}
    plant = gpc.Plant(lambda x, u: x + 0.1 * (u[0] + u[1]), dt=1, states={"depth": (-1, 1)}, inputs=inputs)
    teacher = linear_teacher(plant, [[-2], [-2]], **NEAR)
    certify(setup_of(teacher), linear(teacher, [[-3], [-2.01]]), 40).save(path := tmp_path / "c.gpc")
    before = gpc.verify(gpc.load(path), teacher, seed=0, workers=1)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert gpc.verify(gpc.load(path), teacher, seed=0, workers=1).claims == before.claims
