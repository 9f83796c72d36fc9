"""When no controller is certified, the message names the cause that was found, and no other."""

import numpy as np
import pytest
from handmade import certify, labeller_of, linear, linear_teacher, setup_of
from teachers import QUICK, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol.certification import first_runs
from gpcontrol.distillation import _match_runs


def refusal(subject, **options):
    with pytest.raises(gpc.CertificationError) as caught:
        gpc.distill(subject, **QUICK | options)
    assert caught.value.controller.certificate.solves <= options.get("max_solves", 200_000)
    return str(caught.value)


@pytest.mark.parametrize("budget", [{"max_solves": 1500}, {}])
def test_a_teacher_too_slow_for_the_steps_is_named_and_more_solves_are_not_advised(budget):
    message = refusal(teacher(lambda x: -0.5 * x[1]), steps=4, **budget)
    assert "own loop fails from 4 of the 4" in message
    assert "after 4 steps" in message
    assert "Allow more steps" in message
    assert "max_solves" not in message


def test_a_teacher_that_breaks_a_constraint_itself_is_named():
    message = refusal(teacher(lambda x: -0.9 * x[1], lag(constraints=lambda x, u: [u[0] - 0.5])))
    assert "own loop fails" in message
    assert "breaks a limit or constraint at" in message


def test_runs_that_only_the_controller_fails_are_not_blamed_on_the_teacher():
    plant = lag(constraints=lambda x, u: [u[0] + 0.2 * np.sin(9 * x[0]) - 0.01])
    message = refusal(teacher(lambda x: -0.2 * np.sin(9 * x[0]), plant), max_points=1, steps=60)
    assert "own loop succeeds" in message
    assert message.endswith('Raise max_points or the tolerance, or pass match="runs".')


def test_a_budget_that_alone_is_short_is_named():
    message = refusal(teacher(), max_solves=600)
    assert message.endswith("Raise max_solves, or allow more risk.")
    assert "jumps" not in message


def test_a_jump_is_found_where_it_is():
    subject = teacher(lambda x: 0.5 * wavy(x) + 0.4 * (np.hypot(x[0] - 0.6, x[1] - 0.6) < 0.2))
    place = refusal(subject, risk=0.001, max_points=6).split("The law jumps at ")[1].split(", ")
    x, y = (float(part.split(" = ")[1]) for part in place[:2])
    assert np.hypot(x - 0.6, y - 0.6) == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize("points", [2, 3])
def test_points_that_ran_out_are_named_and_a_steep_law_is_not_said_to_jump(points):
    """The law is odd, so its points come in pairs and the third is of no use."""
    message = refusal(teacher(lambda x: -0.4 * np.tanh(50 * x[0]) * np.cos(5 * x[1]) * x[1] ** 2), max_points=points)
    assert f"max_points={points} leaves no room" in message
    assert "jumps" not in message
    assert "no gain" not in message


SLIDER = {"dt": 1, "states": {"x": (-1, 1)}, "inputs": {"u": (-1, 1)}}


@pytest.mark.parametrize(
    ("law", "words"),
    [
        (lambda x: [np.clip(0.4 - x[0], -1, 1)], r"does not end within .* at x = 0\.4\. It comes no nearer"),
        (lambda x: [-np.sign(x[0])], "comes no nearer"),
        (lambda x: [1.0], "breaks a limit"),
    ],
)
def test_a_teacher_that_fails_from_every_start_is_refused_before_training(law, words, monkeypatch):
    monkeypatch.setattr(_match_runs, "certify", None)
    plant = gpc.Plant(lambda x, u: x + 0.5 * u, **SLIDER)
    with pytest.raises(gpc.Error, match=f"own loop fails from 4 of the 4.*{words}"):
        gpc.distill(gpc.Teacher(law, plant, equilibrium=[0], start={"x": (0.1, 0.4)}), **QUICK)


def test_a_teacher_that_is_only_slow_or_grazes_a_limit_is_not_refused():
    plant = gpc.Plant(lambda x, u: x + 0.5 * u, **SLIDER)
    slow = gpc.Teacher(lambda x: [-0.004 * x[0]], plant, equilibrium=[0], start={"x": (0.5, 1)})
    grazing = gpc.Teacher(lambda x: [min(2 * (1 + 1e-6 - x[0]), 1)], plant, goal=False)
    for setup in (setup_of(slow), setup_of(grazing, steps=20)):
        assert not first_runs(setup, labeller_of(setup.teacher), np.full((4, 1), 0.9), np.random.default_rng(0))


def test_the_models_rate_limit_is_named():
    plant, stiff = (gpc.Plant(lambda x, u: x + 0.5 * u, **SLIDER, rate_limits=limit) for limit in (None, {"u": 0.1}))
    subject = linear_teacher(plant, [-1], equilibrium=[0], start={"x": (0.3, 0.9)})
    with pytest.raises(gpc.Error, match=r"model's rate limit is 0\.1.*rate_limits=\{'u': 0\.1\}"):
        gpc.distill(subject, model=gpc.UncertainPlant(stiff), **QUICK)


@pytest.mark.parametrize(
    ("delay", "sizes", "cause"),
    [
        (0, {"noise_std": 0.3, "measurement_std": 0.01}, "process noise"),
        (8, {"noise_std": 0.05}, "delay of 8"),
    ],
)
def test_runs_that_the_model_makes_fail_are_not_blamed_on_the_margin(delay, sizes, cause):
    plant = gpc.Plant(lambda x, u: 1.25 * x + 0.5 * u, **SLIDER, delay=delay)
    subject = linear_teacher(plant, [-1.5], goal=False, start={"x": (-0.01, 0.01)})
    with pytest.raises(gpc.CertificationError, match=f"cause is the {cause}") as caught:
        certify(setup_of(subject, gpc.UncertainPlant(plant, **sizes), steps=60), linear(subject, [-1.5]), 60)
    assert "margin=" not in str(caught.value)
