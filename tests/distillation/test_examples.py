"""Smaller versions of the examples. `make bench` runs them at full size."""

import shutil

import cortex_m4
import numpy as np
import pytest
from scipy import stats

import gpcontrol as gpc
from gpcontrol.cli._problem import load_problem


def smaller(name, **options):
    problem = load_problem(name)
    (mpc,) = problem.require("mpc")
    return mpc, gpc.distill(mpc, **problem.options(gpc.distill, confidence=0.9, workers=1, **options))


def on_other_states(mpc, controller):
    """Which of some new feasible starts exceed the error bound, and which runs fail, by a plain loop."""
    certificate, plant = controller.certificate, mpc.plant
    arguments = mpc.start.sample(np.random.default_rng(7), 200)
    labels = mpc.label(arguments)
    arguments, inputs = arguments[labels.outcomes == 0], labels.inputs[labels.outcomes == 0]
    missed = np.any(np.abs(controller(arguments) - inputs) > list(certificate.tolerance.values()), axis=1)
    kept = np.ones(len(arguments), dtype=bool)
    for _ in range(certificate.steps):
        (x, p, *_), u = mpc.signature.blocks(arguments), controller(arguments)
        x = plant.step(x, u, p)
        kept &= plant.states.contains(x)
        arguments = np.where(kept[:, None], mpc.signature.argument(x, p, u), arguments)
    return {"error": missed, "closed_loop": ~(kept & mpc.settled(arguments))}


def assert_bounds_hold(mpc, controller):
    for name, failed in on_other_states(mpc, controller).items():
        bound = controller.certificate.claim(name).risk_bound
        assert stats.binomtest(failed.sum(), len(failed), bound, alternative="greater").pvalue > 0.02, name


@pytest.mark.parametrize(("name", "risk"), [("pendulum-published", 0.05), ("reactor", 0.1), ("servo", 0.05)])
def test_certified_controllers_keep_their_bounds_on_other_states(name, risk):
    mpc, controller = smaller(name, risk=risk)
    assert controller.certificate.certified
    assert list(controller.certificate.tolerance.values()) == mpc.tolerance.tolist()
    assert all(claim.risk_bound <= risk for claim in controller.certificate.claims)
    assert_bounds_hold(mpc, controller)


@pytest.mark.parametrize(
    ("name", "options"), [("drone", {}), ("swing-up", {}), ("cartpole-balance", {"match": "runs"})]
)
def test_controllers_that_are_trained_on_runs_keep_their_bounds_on_other_states(name, options):
    mpc, controller = smaller(name, risk=0.1, max_solves=1200, **options)
    assert (controller.certificate.certified, controller.certificate.match) == (True, "runs")
    assert_bounds_hold(mpc, controller)


def test_a_fit_to_van_de_vusses_inputs_is_measured_and_its_runs_fail_too_often():
    mpc, controller = smaller("van-de-vusse", risk=0.02, training_solves=600)
    certificate = controller.certificate
    assert certificate.measured
    assert list(certificate.tolerance) == ["F", "Q"]
    assert certificate.claim("error").risk_bound <= 0.02 < certificate.claim("closed_loop").risk_bound < 0.5
    assert not certificate.certified
    assert_bounds_hold(mpc, controller)


def test_the_servo_follows_a_target_that_changes():
    mpc, controller = smaller("servo", risk=0.02)
    x, u = np.zeros(2), np.zeros(1)
    for target in (0.5, -0.5, 0.2):
        for _ in range(80):
            previous, u = u, controller([*x, target, *u])
            assert abs(u - previous) <= 2
            x = mpc.plant.step(x, u, [target])
        assert x == pytest.approx([target, 0], abs=1e-3)


@pytest.mark.skipif(not shutil.which("size"), reason="binutils is not installed")
def test_the_pendulum_fits_4_kb_of_flash_and_calls_no_library(tmp_path):
    flash, memory, needs = cortex_m4.footprint(smaller("pendulum", risk=0.002)[1], tmp_path)
    assert flash <= 4096
    assert (memory, needs) == (0, [])
