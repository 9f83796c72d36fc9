"""The claim `accepted` holds for the manual's rule, on a rig that is simulated here."""

import numpy as np
import pytest
from handmade import certify, linear, linear_teacher, setup_of
from scipy import stats

import gpcontrol as gpc

GAIN = [-9, -5, -1]
PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * (u[0] + p[0])],
    dt=0.1,
    states={"swing": (-1, 1), "speed": (-3, 3)},
    inputs={"drive": (-3, 3)},
    parameters={"drag": (-0.5, 0.5)},
    outputs=["swing"],
    delay=1,
)


@pytest.fixture(scope="module")
def controller():
    teacher = linear_teacher(PLANT, GAIN, equilibrium=[0, 0], start={"swing": (-0.3, 0.3), "speed": (-0.3, 0.3)})
    model = gpc.UncertainPlant(PLANT, noise_std={"speed": 0.005}, measurement_std=0.003, loads={"drag": (-0.5, 0.5)})
    return certify(setup_of(teacher, model), linear(teacher, GAIN), 80, check_risk=0.002)


def rig(controller, rng, x, drag, strength=1.0):
    """For ever, yield the state, the run and a list whose one entry is the input to send. The caller may change it."""
    run, waiting = controller.start(), 0.0
    while True:
        sent = [run([x[0] + rng.normal(0, 0.003)])[0]]
        yield x, run, sent
        run.input = sent
        x = [x[0] + 0.1 * x[1], x[1] + 0.1 * (strength * waiting + drag[0]) + rng.normal(0, 0.005)]
        waiting = sent[0]


def trusted(controller, run):
    return run.status < 2 and controller.check(run.argument)


def test_accepted_takeovers_fail_no_more_often_than_claimed(controller):
    """A hand swings the plant about, and lets go at a random place if the rule agrees. Unguarded, many would crash."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(500):
        aim, wait, taken = rng.uniform(-1.6, 1.6), rng.integers(20, 45), None
        for step, (x, run, sent) in enumerate(rig(controller, rng, rng.uniform(-1, 1, 2), rng.uniform(-0.5, 0.5, 1))):
            if abs(x[0]) > 1 or step > wait + 25:
                break
            if step < wait:
                sent[0] = np.clip(6 * (aim * np.cos(0.2 * step) - x[0]) - 2 * x[1], -3, 3)
            elif step == wait:
                taken = trusted(controller, run)
        outcomes += [] if taken is None else [(taken, abs(x[0]) > 1)]
    accepted, crashed = np.transpose(outcomes)
    assert crashed.sum() >= 10 and accepted[~crashed].mean() > 0.7
    bound = controller.certificate.claim("accepted").risk_bound
    assert stats.binomtest(crashed[accepted].sum(), accepted.sum(), bound, alternative="greater").pvalue > 0.05


@pytest.mark.parametrize("strength", [0.95, 1.05])
def test_a_healthy_loop_is_trusted_through_load_steps_and_with_a_model_that_is_off(controller, strength):
    rng, drag, answers = np.random.default_rng(0), [0.0], []
    for step, (_, run, _) in zip(range(1500), rig(controller, rng, [0.2, 0], drag, strength), strict=False):
        drag[0] = drag[0] if step % 100 else rng.uniform(-0.5, 0.5)
        answers.append(trusted(controller, run))
    assert np.mean(answers[30:]) >= 0.99
    assert controller.certificate.trusted_share >= 0.99
