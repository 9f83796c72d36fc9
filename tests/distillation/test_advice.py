"""When no controller is certified, the message names the cause that was found, and no other."""

import numpy as np
import pytest
from teachers import QUICK, lag, teacher, wavy

import gpcontrol as gpc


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
