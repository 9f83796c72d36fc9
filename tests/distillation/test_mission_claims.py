"""The claims on missions and on watched figures, on a plant whose runs are known in closed form."""

import numpy as np
import pytest
from handmade import attempts_on, certify, linear, linear_teacher, setup_of
from printed import flowing
from teachers import QUICK

import gpcontrol as gpc
from gpcontrol.certification import Candidate
from gpcontrol.report import distillation_files

PLANT = gpc.Plant(
    lambda x, u, p: x + u, dt=1, states={"x": (-2, 2)}, inputs={"u": (-2, 2)}, parameters={"target": (-1, 1)}
)
GAIN = [-0.5, 0.5]


def jumps(rng, n):
    """From rest, the target jumps once by a size that is uniform up to 1. The error then halves at each step."""
    return {"x": np.zeros(n), "target": np.outer(rng.random(n), np.arange(20) >= 8)}


def follower(**options):
    goal, watch = lambda x, p: [abs(x[0] - p[0]) - 0.1], {"error": lambda x, u, p: abs(x[0] - p[0])}
    return linear_teacher(PLANT, GAIN, **{"missions": jumps, "goal": goal, "watch": watch} | options)


def test_missions_above_the_risk_pass_no_more_often_than_the_doubt():
    """A jump beyond 0.8 leaves the goal for 4 steps, so with a grace of 3 the true risk is 0.2."""
    teacher = follower(watch=None)
    setup, candidate = setup_of(teacher, grace=3), Candidate.unchecked(linear(teacher, GAIN), 20)
    claims = [
        attempts_on(setup, risk=0.199, confidence=0.1, seed=seed).test(candidate, 10, 10).results.claims[1]
        for seed in range(120)
    ]
    doubt = 1 - claims[0].confidence
    assert np.mean([claim.failures / claim.trials for claim in claims]) == pytest.approx(0.2, abs=0.015)
    assert doubt / 3 < np.mean([claim.risk_bound <= 0.199 for claim in claims]) <= doubt + 2 * np.sqrt(doubt / 120)


def test_watched_bounds_are_exceeded_by_more_than_their_risk_as_often_as_their_doubt():
    """The worst error is the jump, and the mean over the 16 steps after the grace is nearly an eighth of it."""
    teacher = follower()
    setup, candidate = setup_of(teacher, grace=4), Candidate.unchecked(linear(teacher, GAIN), 20)
    tests = [attempts_on(setup, risk=0.1, confidence=0.01, seed=s).test(candidate, 3, 3).results for s in range(200)]
    claim = tests[0].claims[-1]
    worst, mean = (np.array([test.bounds[f"{kind} of error"] for test in tests]) for kind in ("worst", "mean"))
    np.testing.assert_allclose(mean, worst * (2 - 0.5**11) / 16, rtol=1e-5)
    doubt = 1 - claim.confidence
    assert np.mean(1 - worst > claim.risk_bound) == pytest.approx(doubt, abs=2.5 * np.sqrt(doubt / 200))


@pytest.fixture(scope="module")
def previewing():
    teacher = follower(preview=["target"], horizon=5, cost=lambda x, u: u[0] ** 2)
    return teacher, certify(setup_of(teacher, grace=4), linear(teacher, [-0.6, 0.6]), 20)


def test_the_certificate_of_a_mission(previewing, tmp_path):
    controller = previewing[1]
    controller.save(tmp_path / "c.gpc")
    certificate = gpc.load(tmp_path / "c.gpc").certificate
    assert (certificate.grace, certificate.steps, certificate.cost["steps"]) == (4, 20, 20)
    assert 0.9 < certificate.watched["error"]["worst"] < 1
    assert sum(1 - claim.confidence for claim in certificate.claims) <= 0.1
    # The sum of the squared inputs is k / (2 - k) times the squared jump.
    assert certificate.cost["excess"] == pytest.approx((0.6 / 1.4) / (0.5 / 1.5) - 1, rel=1e-3)
    for words in ("more than 4 steps in a row", "teacher would fail too", "saw it 5 steps ahead", "worst error"):
        assert words in flowing(certificate)
    assert "They moved target." in str(certificate)
    files = distillation_files(controller)
    assert "[+" not in str(certificate) and "LIMIT_TARGET_" not in files["controller.h"]
    assert "beside" in files["report.html"]


def test_verify_tests_the_stated_grace_and_bounds(previewing):
    teacher, controller = previewing
    again = gpc.verify(controller, teacher, risk=0.2, seed=0, workers=1)
    assert again.certified and (again.grace, again.watched) == (4, controller.certificate.watched)
    strict = gpc.verify(controller, teacher, risk=0.004, check_risk=0.1, seed=0, workers=1).claim("worst of error")
    assert strict.failures / strict.trials == pytest.approx(1 - again.watched["error"]["worst"], abs=0.01)
    with pytest.raises(gpc.Error, match=r"another problem.*watched"):
        gpc.verify(controller, follower(preview=["target"], horizon=5, watch=None), workers=1)


def test_the_check_follows_a_preview_and_holds_its_end():
    """The state lags its target, and so meets a fence at 0.5 only if the target stays beyond that for long enough."""
    fenced = gpc.Plant(
        lambda x, u, p: x + u, dt=1, states={"x": (-2, 0.5)}, inputs={"u": (-2, 2)}, parameters={"target": (-1, 1)}
    )
    below = {"missions": lambda rng, n: {"target": rng.uniform(-1, 0.4, (n, 30))}}
    teacher = linear_teacher(fenced, GAIN, preview=["target"], horizon=5, equilibrium=lambda p: p, goal=False, **below)
    controller = certify(setup_of(teacher), linear(teacher, [-0.5, 0.5], offset=0.1), 30, allowed=40, risk=0.5)
    rows = np.random.default_rng(0).uniform(-0.3, 0.4, (500, 7))
    x, highest = rows[:, 0], rows[:, 0]
    for step in range(26):
        x = x + 0.5 * (rows[:, 1 + min(step, 5)] - x) + 0.1
        highest = np.maximum(highest, x)
    clear = np.abs(highest - 0.5) > 1e-3
    assert 0.1 < np.mean(highest > 0.5) < 0.9
    assert controller.check(rows)[clear].tolist() == (highest < 0.5)[clear].tolist()


def test_a_mission_that_the_teacher_fails_too_still_counts():
    teacher = follower()
    with pytest.raises(gpc.CertificationError, match=r"more than 3 steps in a row.*teacher fails too still counts"):
        certify(setup_of(teacher, grace=3), linear(teacher, GAIN), 20)


@pytest.mark.parametrize(
    ("teacher", "options", "words"),
    [
        (follower(), {"grace": 11}, "grace=11 excuses most of a run of 20"),
        (follower(), {"grace": -1}, "grace"),
        (follower(), {"max_excess": "low"}, "max_excess"),
        (follower(), {"match": "inputs"}, 'match="inputs" cannot take a teacher with missions='),
        (
            follower(preview=["target"], horizon=2, tolerance=0.1),
            {"whole_run": True},
            "whole_run cannot take .* preview=",
        ),
        (follower(missions=None, watch=None), {"grace": 3}, "grace is for"),
    ],
)
def test_what_cannot_work_is_refused_at_once(teacher, options, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.distill(teacher, **QUICK | options)
