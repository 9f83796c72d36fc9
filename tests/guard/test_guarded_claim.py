"""The claim `guarded`, against runs that are simulated here."""

from dataclasses import replace

import guarded_loops
import numpy as np
import pytest
from printed import flowing
from scipy import stats

import gpcontrol as gpc
from gpcontrol.certification._guard_design import GuardDesign
from gpcontrol.controller import CompiledFormula, Controller

LIMITS = np.array([[-1, -2], [1, 2]])


def with_margins(controller, margins):
    """The same controller, whose guard has these in every row."""
    guard = controller.formula.guard
    formula = replace(controller.formula, guard=replace(guard, margins=np.full_like(guard.margins, margins)))
    cases = CompiledFormula(formula).guard.record(np.array(controller.vectors["guards"]["cases"]))
    vectors = controller.vectors | {"guards": cases}
    return Controller(formula, controller.certificate, vectors=vectors, problem=controller.problem)


def broken_runs(controller, moved, folder, count):
    """Of the noisy cart's exported C, under pilots that shake it ever more slowly and then lean on a wall."""
    rng, waiting, about = np.random.default_rng(5), [np.zeros((count, 1))], controller.certificate.guard
    lean, pace = rng.uniform(-2, 2, (count, 1)), rng.uniform(0, 8, (count, 1))

    def step(x, u):
        waiting.append(u)
        return rng.normal(moved(x, waiting.pop(0)), [0.001, 0.005])

    flights = guarded_loops.fly(
        guarded_loops.build(controller, folder),
        step,
        lambda x: rng.normal(x[:, :1], 0.002),
        lambda t, y: lean + np.sin(pace * np.sqrt(t)),
        rng.uniform(-0.3, 0.3, (count, 2)),
        LIMITS,
        about["steps"],
        wait=about["wait"],
    )
    assert flights.counted.mean() > 0.95
    return flights.broke.sum(), flights.counted.sum()


def test_the_claim_is_honest_and_would_not_be_without_a_margin(noisy, moved, tmp_path):
    bound = noisy.certificate.claim("guarded").risk_bound
    assert noisy.certificate.certified
    assert bound <= 0.02
    broken, runs = broken_runs(noisy, moved, tmp_path / "certified", 1500)
    assert broken <= bound * runs
    broken, runs = broken_runs(with_margins(noisy, 0), moved, tmp_path / "bare", 300)
    assert stats.binomtest(broken, runs, bound, alternative="greater").pvalue < 1e-9


def test_verify_passes_the_guard_and_refutes_it_without_a_margin(noisy, cart):
    options = {"risk": 0.1, "seed": 0, "workers": 1}
    again = gpc.verify(noisy, cart, **options)
    assert again.certified
    assert again.claim("guarded").trials > 100
    assert sum(1 - claim.confidence for claim in again.claims) == pytest.approx(0.1)
    bare = gpc.verify(with_margins(noisy, 0), cart, **options)
    assert not bare.certified
    assert "they show that guarded exceeds it" in bare.reason


def test_the_pilots_find_a_margin_that_is_short_by_a_hundred_thousandth(exact, cart):
    assert exact.certificate.claim("guarded").failures == 0
    assert gpc.verify(with_margins(exact, -1e-5), cart, risk=0.05, seed=0, workers=1).claim("guarded").failures > 10


def test_the_claims_share_the_first_attempts_doubt(exact):
    certificate = exact.certificate
    assert [claim.name for claim in certificate.claims] == ["error", "closed_loop", "accepted", "guarded"]
    assert sum(1 - claim.confidence for claim in certificate.claims) <= 0.1 / 2
    claim = certificate.claim("guarded")
    assert stats.binom.cdf(claim.failures, claim.trials, claim.risk_bound) == pytest.approx(1 - claim.confidence)


def test_a_guard_that_fails_its_test_is_not_certified(cart, noisy_model, noisy, monkeypatch):
    monkeypatch.setattr(GuardDesign, "formula", property(lambda _: with_margins(noisy, 0).formula))
    monkeypatch.setattr(GuardDesign, "tune", lambda *_: None)
    with pytest.raises(gpc.CertificationError, match="The guard could not be certified") as caught:
        gpc.distill(cart, model=noisy_model, guard=True, risk=0.02, confidence=0.9, workers=1)
    certificate = caught.value.controller.certificate
    assert not certificate.certified
    assert certificate.claim("guarded").risk_bound > 0.02


@pytest.mark.parametrize(("nearest", "covered"), [(0.8, True), (0.1, False)])
def test_a_wall_that_jumps_unannounced_is_covered_if_that_leaves_room(nearest, covered):
    plant = gpc.Plant(
        lambda x, u, p: x + 0.1 * u,
        dt=0.1,
        states={"x": (-2, 2)},
        inputs={"v": (-2, 2)},
        parameters={"wall": (nearest, 1)},
        constraints=lambda x, u, p: [x[0] - p[0]],
    )

    def walls(rng, n):
        return {"wall": rng.uniform(nearest, 1, (n, 5)).repeat(20, axis=1)}

    mpc = gpc.MPC(plant, horizon=8, Q=[10], R=[1], margin=0.01, start={"x": (-0.5, 0)}, missions=walls)
    certificate = gpc.distill(mpc, guard=True, risk=0.05, confidence=0.9, workers=1).certificate
    assert certificate.guard["changes"] == covered
    assert (certificate.guard["margins"]["constraint 0"] > 0.15) == covered
    assert ("a parameter or a load that changes unannounced" in flowing(certificate)) != covered
