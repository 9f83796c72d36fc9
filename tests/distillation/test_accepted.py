"""The check's design and its claim, on a plant whose risks are known in closed form."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from formulas import formula_of, ridge_law, with_check
from teachers import QUICK, attempt, teacher

import gpcontrol as gpc
from gpcontrol.certification import _accepted, _fresh_trials
from gpcontrol.certification._takeovers import Takeovers, Tried
from gpcontrol.controller import CompiledFormula
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials import TrialSetup

PUSH = 0.02


def sliding(**options):
    """Only the first step can break a limit: x⁺ = 1.25 y + push, which does so for |y| beyond about 0.8."""
    plant = gpc.Plant(
        lambda x, u: [1.25 * x[1], 0.1 * u[0]], dt=1, states={"x": (-1, 1), "y": (-1, 1)}, inputs={"u": (-1, 1)}
    )
    return gpc.Teacher(lambda x: [0.0], plant, tolerance=0.1, **options)


def idle(law):
    return formula_of(law.plant, ridge_law(law.plant, units=(8,), noise=0))


def judge(law, seed, workers=None):
    return _accepted.Tester(
        Takeovers(TrialSetup(law), 12, anywhere=False), [seed], workers or Workers(workers=1), Progress(False)
    )


def test_a_check_whose_risk_is_too_high_passes_no_more_often_than_the_doubt():
    law = sliding(disturbance={"x": PUSH})
    formula = with_check(idle(law), law.plant, margin=0, goal=0.5)
    # With no margin it accepts |1.25 y| <= 1, and half of the runs within PUSH of the limit are pushed over.
    true_risk, doubt = PUSH / 2, 0.2
    tests = [judge(law, seed).trials.test(formula, 0.98 * true_risk, doubt, 5) for seed in range(80)]
    assert np.mean([tested.claim.failures / tested.claim.trials for tested in tests]) == pytest.approx(true_risk, 0.1)
    assert 0 < np.mean([tested.passed for tested in tests]) <= doubt + 0.08


def test_a_sequential_test_keeps_to_its_doubt_and_ends_early_if_little_fails(monkeypatch):
    monkeypatch.setattr(_fresh_trials, "CompiledFormula", lambda formula: None)

    def tests(true_risk, count):
        def tried(_, rng, size, most):
            failed = rng.random(most) < true_risk
            return Tried(np.zeros((most, 1)), failed, failed)

        coins, here = SimpleNamespace(setup=SimpleNamespace(batch=10**6), steps=1, tried=tried), Workers(workers=1)
        fresh = (_fresh_trials.FreshTrials("", "", coins, [seed], here, Progress(False)) for seed in range(count))
        return [trials.sequential_test(SimpleNamespace(box=[0]), 0.02, 0.2, 6) for trials in fresh]

    assert 0.12 < np.mean([tested.passed for tested in tests(0.02, 1500)]) <= 0.2
    assert np.mean([tested.passed for tested in tests(0.004, 200)]) > 0.97
    assert tests(0, 1)[0].claim.trials == np.ceil(np.log(0.1) / np.log(0.98))


def test_the_margin_covers_the_disturbance_and_little_more():
    law = sliding(disturbance={"x": PUSH})
    tested = judge(law, 0).certify(CompiledFormula(idle(law)), 1e-4, 1e-3, otherwise=None)
    assert tested.passed and tested.claim.failures == 0
    y = np.linspace(0, 1, 2001)
    reached = 1.25 * y[CompiledFormula(tested.formula).check(np.column_stack([0 * y, y])) == 0].max()
    assert 1 - 1.6 * PUSH < reached < 1 - PUSH


def test_the_result_does_not_depend_on_who_runs_the_trials():
    law = sliding(disturbance={"x": PUSH})
    formula = with_check(idle(law), law.plant, margin=0, goal=0.5)
    with ThreadPoolExecutor(3) as threads:
        pools = [Workers(workers=1), Workers(executor=threads, workers=3)]
        here, there = (judge(law, 0, pool).trials.sequential_test(formula, 1e-3, 0.1, 20) for pool in pools)
    assert here.claim == there.claim and here.claim.risk_bound == 1
    assert np.array_equal(here.failed.arguments, there.failed.arguments)


def test_with_a_goal_that_is_no_rest_it_looks_past_the_arrival():
    car = gpc.Plant(
        lambda x, u: [x[0] + x[1], x[1] + 0.1 * u[0]], dt=1, states={"s": (0, 100), "v": (0, 5)}, inputs={"a": (-1, 1)}
    )
    law = gpc.Teacher(lambda x: [0.0], car, goal=lambda x: [abs(x[1] - 2) - 0.5], start={"s": (0, 9), "v": (1.6, 2.4)})
    tested = judge(law, 0).certify(CompiledFormula(idle(law)), 1e-2, 1e-2, otherwise=None)
    codes = CompiledFormula(tested.formula).check(np.array([[70, 2], [80, 2], [0, 1]]))
    assert [list(tested.formula.check.verdicts)[code] for code in codes] == ["ACCEPTED", "LIMIT_S", "DOES_NOT_ARRIVE"]


def test_distill_shares_the_confidence_with_it_and_verify_repeats_it():
    law = teacher()
    controller = gpc.distill(law, check_risk=1e-4, **QUICK)
    for certificate in (controller.certificate, gpc.verify(controller, law, seed=0, workers=1)):
        assert certificate.certified and certificate.check_risk == 1e-4
        assert certificate.claim("accepted").risk_bound <= 1e-4
        assert sum(1 - claim.confidence for claim in certificate.claims) <= 1 - QUICK["confidence"] + 1e-12
        assert certificate.accepted_share == 1


def test_by_default_it_has_a_tenth_of_the_risk_and_serves_beyond_the_start_box():
    law = sliding(start={"y": (-0.7, 0.7)})
    controller = attempt(law)
    assert controller.certificate.check_risk == QUICK["risk"] / 10
    assert controller.check([[0, 0.75], [0, 0.85]]).tolist() == [True, False]


def test_a_risk_that_is_out_of_reach_is_refused_if_it_was_asked_for(monkeypatch):
    ended_in_goal = TrialSetup.ended_in_goal

    def rarely_unlucky(self, runs, starts, steps):
        """Runs that fail where no look-ahead can see it."""
        return ended_in_goal(self, runs, starts, steps) & (np.abs(starts.arguments[:, 0] - 0.3) > 0.003)

    monkeypatch.setattr(TrialSetup, "ended_in_goal", rarely_unlucky)
    law = sliding(start={"y": (-0.7, 0.7)})
    with pytest.raises(gpc.CertificationError, match=r"could not be certified at risk 0.0001.*x in \[0\.[23]") as stop:
        gpc.distill(law, check_risk=1e-4, **QUICK)
    assert not stop.value.controller.certificate.certified
    certificate = gpc.distill(law, **QUICK).certificate
    assert 0.003 < certificate.claim("accepted").risk_bound <= certificate.check_risk == QUICK["risk"]


@pytest.mark.parametrize("value", [0, 1, "small", 1e-12])
def test_a_bad_check_risk_is_refused_at_once(value):
    with pytest.raises(gpc.Error, match="check_risk"):
        gpc.distill(teacher(), check_risk=value)


def test_with_no_goal_it_looks_at_the_limits_alone():
    law = sliding(goal=False)
    tested = judge(law, 0).certify(CompiledFormula(idle(law)), 1e-2, 1e-2, otherwise=None)
    assert tested.passed
    assert CompiledFormula(tested.formula).check(np.array([[0, 0.79], [0, 0.81]])).tolist() == [0, 3]


def test_the_goal_follows_a_set_point_and_needs_none_outside_the_start_box():
    plant = gpc.Plant(
        lambda x, u, p: 0.8 * x + 0.1 * u, dt=1, states={"x": (-2, 2)}, inputs={"u": (-1, 1)}, parameters={"r": (-9, 9)}
    )
    law = gpc.Teacher(
        lambda a: np.clip(5 * a[1] - 3 * a[0], -1, 1) if abs(a[1]) < 0.5 else None,
        plant,
        tolerance=0.03,
        start={"r": (-0.1, 0.4)},
    )
    assert gpc.distill(law, **QUICK).certificate.accepted_share > 0.99


@pytest.mark.parametrize("method", ["rk4", "radau"])
def test_the_check_steps_an_ode_in_loops_and_finds_where_it_breaks_a_limit(method, tmp_path):
    """An unstable lag that a full input holds only within ±0.5."""

    def checked(substeps):
        box = {"states": {"x": (-1, 1)}, "inputs": {"u": (-0.5, 0.5)}}
        plant = gpc.Plant.from_ode(lambda x, u: x + u, dt=0.1, method=method, substeps=substeps, **box)
        law = gpc.Teacher(
            lambda x: np.clip(-4 * x, -0.5, 0.5), plant, tolerance=0.05, equilibrium=[0], start={"x": (-0.4, 0.4)}
        )
        return gpc.distill(law, risk=0.05, check_risk=0.05, workers=1, progress=False)

    few, many = checked(2), checked(20)
    many.save(tmp_path / "many.gpc")
    assert gpc.load(tmp_path / "many.gpc").check([[-0.52], [-0.3], [0.3], [0.52]]).tolist() == [
        False,
        True,
        True,
        False,
    ]
    assert len(many.c_files("c")["c_model.c"]) < 1.1 * len(few.c_files("c")["c_model.c"])
