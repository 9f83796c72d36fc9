"""A certificate must not overstate."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from printed import flowing
from scipy import stats
from teachers import QUICK, attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol.certification import _accepted, _claims
from gpcontrol.certification._attempts import Request
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.report import distillation_files
from gpcontrol.training.kernel import KernelTrainer, KernelValidation, Student
from gpcontrol.trials import TrialSetup
from gpcontrol.trials._labeller import Labeller
from gpcontrol.trials._pool import LabelPool

LINE = gpc.Plant(lambda x, u: 0.5 * x + 0.1 * u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
GRID = np.linspace(-1, 1, 400_001)[:, None]


def speckled(share):
    """A law with a `share` of scattered states that no small controller can get right."""
    return lambda x: -0.5 * x + 0.4 * ((np.sin(1e5 * x + 1) * 1e3) % 1 < share) * (np.abs(x) > 1e-6)


def test_controllers_above_the_risk_are_certified_no_more_often_than_the_confidence_allows(monkeypatch):
    """Training is made to hand in the same controller, just above the risk, and to call it perfect in every round."""

    def unchanged(student, *_):
        return dataclasses.replace(student, fits=(dataclasses.replace(student.fits[0], affine=np.array([-5.0, 0.0])),))

    monkeypatch.setattr(Student, "trained", unchanged)
    monkeypatch.setattr(Student, "fills", lambda *_: True)
    monkeypatch.setattr(KernelTrainer, "batch", 8)
    monkeypatch.setattr(KernelValidation, "risk", 0.0)
    subject = gpc.Teacher(lambda x: -0.5 * x + 0.4 * (x > 0.598), LINE, tolerance=0.1, equilibrium=[0])
    options = {"risk": 0.2, "confidence": 0.6, "steps": 7, "cache": False}
    controllers = [attempt(subject, seed=seed, **options) for seed in range(100)]
    assert np.mean(np.abs(controllers[0](GRID) - subject.law(GRID)) > 0.1) == pytest.approx(0.201, abs=1e-4)
    assert all(controller.certificate.attempt >= 1 for controller in controllers)
    # The error claim has half of the doubt, 0.2, and its first attempt alone uses most of 0.1.
    assert 4 <= sum(controller.certificate.certified for controller in controllers) <= 20


def test_trying_again_and_again_does_not_wear_the_test_down():
    """Training keeps most poor controllers from being tested at all. Here one is put through 30 attempts regardless."""
    law = speckled(0.1)
    subject = gpc.Teacher(law, LINE, tolerance=0.1)
    controller = attempt(subject, risk=0.3, max_points=1)
    true_risk = np.mean(np.abs(controller(GRID) - law(GRID)) > 0.1)
    request = Request(0.999 * true_risk, 0.6, 0, "float32", ("error", "closed_loop"))
    labeller = Labeller(subject, Workers(workers=1), Progress(False), budget=10**9, cache=False, timeout=None)
    rng = np.random.default_rng(0)

    def passes(design):
        return (
            _claims.run(controller.compiled, design, labeller, rng, LabelPool(subject), TrialSetup(subject))
            .claims[0]
            .risk_bound
            <= request.risk
        )

    shared = [request.design(subject, number, 1, 1) for number in range(1, 31)]
    # The error claim's half of the doubt is 0.2. Without sharing, as in the paper's loop, nearly every run would pass.
    assert np.mean([any(map(passes, shared)) for _ in range(100)]) <= 0.2 + 2 * np.sqrt(0.16 / 100)
    assert np.mean([any(map(passes, shared[:1] * 30)) for _ in range(30)]) > 0.8


def test_a_bound_fails_no_more_often_than_its_confidence_says():
    law = speckled(0.02)
    subject = gpc.Teacher(law, LINE, tolerance=0.1)
    controller = attempt(subject, risk=0.1, max_points=1)
    controller.certificate = dataclasses.replace(controller.certificate, check_risk=None)  # Only two claims, for speed.
    true_risk = np.mean(np.abs(controller(GRID) - law(GRID)) > 0.1)
    claims = [
        gpc.verify(controller, subject, risk=0.02, confidence=0.6, seed=s, workers=1).claim("error") for s in range(300)
    ]
    assert claims[0].confidence == 0.8
    assert 0.05 < np.mean([claim.risk_bound < true_risk for claim in claims]) <= 0.2 + 2 * np.sqrt(0.16 / 300)


def test_the_shares_of_all_attempts_and_claims_stay_within_the_confidence():
    request = Request(0.1, 0.9, 0, "float32", ("error", "closed_loop"))
    subject = teacher()
    designs = [request.design(subject, attempt, 2, 10) for attempt in range(1, 300)]
    accepted = sum(_accepted.SHARE * request.doubt(attempt) for attempt in range(1, 300))
    assert 0.09 < accepted + sum(2 * (1 - design.confidence) for design in designs) <= 0.1
    for design in designs[:20]:
        assert stats.binom.cdf(2, design.trials, 0.1) <= 1 - design.confidence


def test_claims_match_clopper_pearson_and_say_what_is_not_promised():
    certificate = gpc.distill(teacher(), **QUICK).certificate
    assert [claim.name for claim in certificate.claims] == ["error", "closed_loop", "accepted"]
    for claim in certificate.claims:
        exact = stats.beta.ppf(claim.confidence, claim.failures + 1, claim.trials - claim.failures)
        assert claim.risk_bound == pytest.approx(exact)
        assert claim.risk_bound <= 0.02
    assert "Not promised" in str(certificate)
    nearly = dataclasses.replace(certificate.claims[0], risk_bound=0.0123401)
    assert "0.0124" in str(dataclasses.replace(certificate, claims=(nearly,)))


def raises(x):
    raise RuntimeError("no licence")


@pytest.mark.parametrize(
    ("fault", "reason"), [(raises, "no licence"), (lambda x: np.nan, "nan"), (lambda x: 3, "returned 3")]
)
def test_a_teacher_that_fails_on_one_state_in_a_hundred_is_not_certified(fault, reason):
    subject = teacher(lambda x: fault(x) if x[0] > 0.98 else wavy(x))
    with pytest.raises(gpc.CertificationError, match=rf"x in \[0\.98.*{reason}") as caught:
        gpc.distill(subject, **QUICK | {"risk": 0.002})
    assert str(caught.value.controller.certificate).startswith("NOT CERTIFIED")


def test_failed_solves_stay_in_the_count():
    certificate = attempt(teacher(lambda x: raises(x) if x[0] > 0.99 else wavy(x)), risk=0.05).certificate
    subject = teacher(lambda x: raises(x) if x[0] > 0.99 else wavy(x))
    again = gpc.verify(attempt(subject, risk=0.05), subject, risk=0.002, seed=0, workers=1)
    assert certificate.certified
    assert not again.certified
    assert again.failed_solves > 20
    assert "x in [0.99" in again.failed_at["closed_loop"]
    assert all(again.claim(name).failures >= again.failed_solves for name in ("error", "closed_loop"))


def test_a_small_error_does_not_excuse_runs_that_break_a_constraint():
    plant = lag(constraints=lambda x, u: [u[0] - 0.5])
    with pytest.raises(gpc.CertificationError, match="break a constraint"):
        gpc.distill(teacher(plant=plant), **QUICK)


def test_the_disturbance_is_in_the_closed_loop_claim():
    assert attempt(teacher(disturbance=0.005)).certificate.certified
    assert not attempt(teacher(disturbance=0.1), steps=30, max_solves=3000).certificate.certified


def test_the_whole_run_claim_looks_along_runs():
    certificate = gpc.distill(teacher(), **QUICK | {"whole_run": True, "risk": 0.05}).certificate
    assert certificate.claim("whole_run").risk_bound <= 0.05
    assert certificate.solves > certificate.claim("whole_run").trials * certificate.steps

    # Every run passes through this ring, which few starts are in.
    def ringed(x):
        return None if 1e-3 < np.abs(x).max() < 1e-2 else wavy(x)

    assert attempt(teacher(ringed), risk=0.05).certificate.certified
    assert not attempt(teacher(ringed), risk=0.05, whole_run=True, max_solves=8000).certificate.certified


def test_without_a_tolerance_the_measured_bound_holds_on_other_states():
    controller = gpc.distill(teacher(tolerance=None), training_solves=600, **QUICK)
    points = np.random.default_rng(5).uniform(-1, 1, (20_000, 2))
    exceeded = np.abs(controller(points)[:, 0] - wavy(points.T)) > controller.certificate.tolerance["u"]
    assert controller.certificate.measured
    assert exceeded.mean() <= controller.certificate.claim("error").risk_bound <= 0.02


@pytest.mark.parametrize("unsolved", [0.0, 0.01, 0.03, 0.1])
@pytest.mark.parametrize("rank", [0, 2, 6])
@pytest.mark.parametrize("inputs", [1, 3])
def test_a_measured_bound_is_wrong_with_at_most_its_doubt_however_often_solves_fail(unsolved, rank, inputs):
    """Exactly. Given k failed solves, the share of solved starts beyond the largest errors is Beta(m, n - k - m + 1)
    at worst, which is when no start has the largest error in two inputs.
    """
    n, doubt = 100, 0.05
    design = _claims.TrialDesign(("error",), n, rank + inputs - 1, 1 - doubt, 1, None, curtail=False)
    wrong = 0
    for k in range(n - inputs):
        results = _claims.TrialResults(design, np.zeros((n, 1)), None, {"error": np.arange(n) < k}, np.ones(inputs))
        beyond = (results.claims[0].risk_bound - unsolved) / (1 - unsolved)
        wrong += stats.binom.pmf(k, n, unsolved) * stats.beta.sf(beyond, inputs, n - k - inputs + 1)
    assert wrong <= doubt * (1 + 1e-9)
    if rank == unsolved == 0:
        assert wrong == pytest.approx(doubt)


def test_a_measured_bound_has_room_for_the_failed_solves_that_training_saw():
    subject = teacher(lambda x: raises(x) if 0.5 < x[0] < 0.52 else wavy(x), tolerance=None)
    certificate = gpc.distill(subject, training_solves=600, **QUICK | {"risk": 0.05}).certificate
    assert certificate.certified
    assert certificate.claim("error").failures == certificate.failed_solves > 0


def test_every_controller_faces_the_same_starts():
    subject = gpc.Teacher(lambda x: None if x[0] > 0.5 else -0.5 * x, LINE, tolerance=0.1)
    labeller = Labeller(subject, Workers(workers=1), Progress(False), budget=10**6, cache=False, timeout=None)
    design = _claims.TrialDesign(("error", "closed_loop"), 700, 0, 0.9, 10, subject.tolerance, curtail=False)
    good, bad = (
        _claims.run(
            attempt(law).compiled, design, labeller, np.random.default_rng(0), LabelPool(subject), TrialSetup(subject)
        )
        for law in (subject, gpc.Teacher(lambda x: 0 * x, LINE, tolerance=0.1))
    )
    assert good.claims[0].failures == 0 < bad.claims[0].failures
    assert good.starts.tolist() == bad.starts.tolist()
    assert stats.kstest(good.starts[:, 0], stats.uniform(-1, 1.5).cdf).pvalue > 0.01


def test_the_resting_point_and_the_feasible_share_are_in_the_certificate_and_the_header():
    subject = gpc.Teacher(lambda x: None if abs(x[0] - 0.1) > 0.1 else 0.6 - x, LINE, tolerance=0.1, equilibrium=[0.1])
    controller = gpc.distill(subject, **QUICK)
    files = distillation_files(controller)
    written = json.loads(files["certificate.json"])
    assert written["feasible_share"] == controller.certificate.feasible_share == pytest.approx(0.1, abs=0.015)
    assert written["rest"] == pytest.approx({"x": 0.1})
    header = flowing(files["controller.h"].replace("\n *", " "))
    share = float(re.search(r"about ([\d.]+)% of the box", header)[1])
    assert 0 <= 100 * written["feasible_share"] - share + 1e-9 < 0.1
    assert re.search(r"Signal Start Limits At rest Goal x anywhere -1 to 1 0\.1 rest \+/- 0\.05 ", header)


def test_a_file_without_the_feasible_share_claims_none():
    certificate = gpc.load(Path(__file__).with_name("format-1-default.gpc")).certificate
    assert certificate.feasible_share is certificate.rest is None
    assert "of the box" not in flowing(certificate)


def test_verify_states_the_goal_and_the_rest_that_it_tested():
    controller = gpc.distill(gpc.Teacher(lambda x: -x, LINE, tolerance=0.1, equilibrium=[0], settle=1e-5), **QUICK)
    other = gpc.Teacher(lambda x: -x, LINE, tolerance=0.1, equilibrium=[1e-5], settle=2e-5)
    # Only the recorded states that lie in neither goal, or in both, let the second problem pass for the first.
    kept = np.abs(np.ravel(controller.problem["arguments"])) > 1e-4
    for name in ("arguments", "inputs", "dynamics", "constraints", "goal"):
        controller.problem[name] = np.array(controller.problem[name])[kept].tolist()
    again = gpc.verify(controller, other, seed=0, workers=1)
    assert again.goal == other.goal != controller.certificate.goal
    assert again.rest == pytest.approx({"x": 1e-5})
    assert again.feasible_share == 1


def test_verify_repeats_the_claims_and_notices_another_problem():
    controller = gpc.distill(teacher(), **QUICK)
    assert gpc.verify(controller, teacher(), seed=0, workers=1).certified
    others = {
        "control law": teacher(lambda x: 0.95 * wavy(x)),
        "tolerance": teacher(tolerance=0.04),
        "signals": teacher(plant=lag(["x", "z", "u"])),
        "constraints": teacher(plant=lag(constraints=lambda x, u: [x[0] - 2])),
        "dynamics": teacher(
            plant=gpc.Plant(lambda x, u: 0.5 * x, dt=0.1, states=lag().states.limits, inputs={"u": (-1, 1)})
        ),
    }
    for part, other in others.items():
        with pytest.raises(gpc.Error, match=f"another problem.*{part}"):
            gpc.verify(controller, other, workers=1)
    with pytest.raises(gpc.Error, match=r"which it once solved.*no licence"):
        gpc.verify(controller, teacher(lambda x: raises(x) if x[0] > 0.5 else wavy(x)), workers=1)
    del controller.problem["dynamics"]
    with pytest.raises(gpc.Error, match="was altered"):
        gpc.verify(controller, teacher(), workers=1)
