"""Controllers that are trained on their own closed loops."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from printed import flowing
from scipy import linalg
from teachers import QUICK, attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol.certification import _claims
from gpcontrol.certification._attempts import Attempts
from gpcontrol.certification._verdict import Verdict
from gpcontrol.distillation import _match_runs
from gpcontrol.examples import motor, quadcopter
from gpcontrol.report import distillation_files
from gpcontrol.training.network import NetworkSettings, NetworkTrainer, Validation, _descent
from gpcontrol.trials import Outcomes, TrialSetup

ROAD = gpc.Plant.from_ode(
    lambda x, u: [x[1], u[0]], dt=0.1, states={"s": (-100, 100), "v": (0, 5)}, inputs={"a": (-2, 2)}
)


def car(**options):
    cruise = {"cost": lambda x, u: 10 * (x[1] - 2) ** 2 + u[0] ** 2, "start": {"s": (-90, -80)}}
    return gpc.MPC(ROAD, horizon=10, **cruise | {"goal": lambda x: [abs(x[1] - 2) - 0.05]} | options)


def follow(controller, plant, arguments, steps):
    """Plain float64 runs. Returns the states (steps + 1, n, n_states) and the inputs."""
    x, p, *_ = controller.signature.blocks(arguments)
    states, inputs = [x], []
    for _ in range(steps):
        inputs.append(controller(np.hstack([states[-1], p])))
        states.append(plant.step(states[-1], inputs[-1], p))
    return np.array(states), np.array(inputs)


def test_the_quadcopter_keeps_its_limits_at_the_cost_of_its_mpc():
    mpc = quadcopter.mpc
    controller = gpc.distill(mpc, **QUICK | {"max_solves": 3000})
    certificate = controller.certificate
    assert (certificate.certified, certificate.match, certificate.measured) == (True, "runs", True)
    assert "not to copy inputs" in certificate.verdict
    assert abs(certificate.cost["excess"]) < 0.01
    assert 0 < certificate.cost["standard_error"] < 0.005
    starts = mpc.draw(np.random.default_rng(1), 300)
    states, _ = follow(controller, mpc.plant, starts, certificate.steps)
    failed = ~mpc.plant.states.contains(states).all(axis=0) | (np.abs(states[-1]).max(axis=1) > 0.05)
    assert sum(mpc.solve(start).feasible for start in starts[failed]) <= 3
    assert controller(np.zeros(10)) == pytest.approx(0, abs=1e-5)

    files = distillation_files(controller)
    assert json.loads(files["certificate.json"])["match"] == "runs"
    assert "not to copy inputs" in flowing(files["controller.h"].replace("\n *", " "))
    assert "How near each run comes to the limits" in files["report.html"]


@pytest.mark.parametrize(("price", "units"), [(1.0, 16), (-1.0, 24)])
def test_a_network_is_pared_down_while_fewer_units_do_as_well(price, units, monkeypatch):
    settings = NetworkSettings(price_of_fewer=price, nearly_as_cheap=-1.0)  # Not by imitation alone.
    monkeypatch.setattr(_match_runs, "NetworkTrainer", functools.partial(NetworkTrainer, settings=settings))
    plant = gpc.Plant.from_ode(
        lambda x, u: [x[1], u[0]], dt=0.1, states={"s": (-2, 2), "v": (-1, 1)}, inputs={"a": (-2, 2)}
    )
    mpc = gpc.MPC(plant, horizon=15, Q=[10, 1], R=[0.1], margin=0.03, start={"s": (-1, 1), "v": (-0.5, 0.5)})
    certificate = gpc.distill(mpc, **QUICK | {"risk": 0.01, "max_solves": 6000}).certificate
    assert (certificate.certified, certificate.points) == (True, units)


def test_the_motor_goes_over_to_runs_and_rests_at_every_reference_within_its_circles():
    controller = gpc.distill(motor.mpc, **QUICK | {"risk": 0.01, "max_solves": 6000})
    assert controller.certificate.match == "runs"
    starts = motor.mpc.draw(np.random.default_rng(1), 300)
    starts = starts[np.hypot(starts[:, 0], starts[:, 1]) < 8]
    states, inputs = follow(controller, motor.plant, starts, 150)
    assert np.linalg.norm(inputs, axis=2).max() <= 323
    assert np.linalg.norm(states, axis=2).max() <= 10
    assert states[-1] == pytest.approx(np.column_stack([0 * starts[:, 3], starts[:, 3]]), abs=1e-3)


def test_a_teacher_with_no_cost_is_followed_and_its_gain_at_rest_is_kept(tmp_path):
    subject = teacher(tolerance=None)
    controller = gpc.distill(subject, **QUICK)
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    assert controller.certificate.match == "runs"
    assert np.quantile(np.abs(controller(points)[:, 0] - wavy(points.T)), 0.95) < 0.02
    assert controller(1e-3 * np.eye(2))[:, 0] == pytest.approx([-1.6e-3, -0.7e-3], rel=0.05)
    controller.save(tmp_path / "law.gpc")
    again = gpc.verify(gpc.load(tmp_path / "law.gpc"), subject, risk=0.05, seed=0, workers=1)
    assert (again.certified, again.match) == (True, "runs")


def test_rate_limits_and_a_disturbance_go_all_the_way_through():
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.2 * x[1], x[1] + 0.2 * u[0]],
        dt=0.2,
        states={"x": (-2, 2), "v": (-1, 1)},
        inputs={"u": (-1, 1)},
        rate_limits={"u": 0.5},
    )
    mpc = gpc.RobustMPC(plant, horizon=15, Q=[5, 1], R=1, disturbance=[0, 0.002])
    controller = gpc.distill(mpc, **QUICK | {"match": "runs", "max_solves": 3000})
    assert controller.certificate.disturbance["v"] == 0.002
    arguments = mpc.draw(np.random.default_rng(0), 1000)
    assert np.abs(controller(arguments)[:, 0] - arguments[:, 2]).max() <= 0.5


def test_a_car_at_speed_certifies_with_a_goal_and_a_batch_with_none():
    controller = gpc.distill(car(), **QUICK)
    assert controller.certificate.rest is None
    assert follow(controller, ROAD, np.array([[-85, 0.1], [-85, 4.9]]), 100)[0][-1, :, 1] == pytest.approx(2, abs=0.05)
    assert "does not end" not in flowing(gpc.distill(car(goal=False), steps=30, **QUICK).certificate)
    with pytest.raises(gpc.Error, match="Pass steps="):
        gpc.distill(car(goal=False))


def test_a_quaternion_certifies_from_starts_on_its_circle():
    def circle(rng, n):
        angle = rng.uniform(-np.pi, np.pi, n)
        return np.column_stack([np.cos(angle / 2), np.sin(angle / 2)])

    plant = gpc.Plant.from_ode(
        lambda q, u: [-q[1] * u[0] / 2, q[0] * u[0] / 2],
        dt=0.1,
        states={"qw": (-1.1, 1.1), "qz": (-1.1, 1.1)},
        inputs={"w": (-2, 2)},
    )
    mpc = gpc.MPC(
        plant, horizon=10, cost=lambda q, u: 10 * q[1] ** 2 + u[0] ** 2, goal=lambda q: [abs(q[1]) - 0.02], start=circle
    )
    assert "Drawn by the teacher's start function" in flowing(gpc.distill(mpc, **QUICK).certificate)


def test_the_result_does_not_depend_on_the_threads_and_a_second_call_trains_nothing(monkeypatch):
    subject = teacher(tolerance=None, cache_key="threads")
    first = gpc.distill(subject, **QUICK | {"workers": 2, "cache": False})
    assert gpc.distill(subject, **QUICK).formula.digest == first.formula.digest
    monkeypatch.setattr(_descent, "_mixed", None)
    assert gpc.distill(subject, **QUICK).certificate == first.certificate


def test_ctrl_c_leaves_the_best_attempt_marked_uncertified(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_claims, "run", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        gpc.distill(teacher(tolerance=None), **QUICK)
    controller = caught.value.controller
    assert str(controller.certificate).startswith("NOT CERTIFIED. It was interrupted")
    assert controller([0.5, 0.5]) == pytest.approx(wavy([0.5, 0.5]), abs=0.03)
    assert "NOT CERTIFIED" in distillation_files(controller)["controller.h"]


def test_auto_holds_to_a_stated_tolerance():
    assert gpc.distill(teacher(), **QUICK).certificate.match == "inputs"
    assert gpc.distill(teacher(tolerance=None), training_solves=300, **QUICK).certificate.match == "inputs"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"match": "plans"}, '"auto", "inputs" or "runs"'),
        ({"match": "runs", "whole_run": True}, "whole_run is for"),
        ({"match": "runs", "max_points": 3}, "max_points"),
        ({"match": "runs", "max_solves": 5000}, "Raise max_solves"),
    ],
)
def test_bad_options_are_refused_before_any_solve(options, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.distill(teacher(lambda x: 1 / 0, lag()), **options)


@pytest.mark.parametrize(("states", "inputs"), [(257, 1), (2, 17)])
def test_too_large_a_problem_is_refused_before_any_solve(states, inputs):
    boxes = [{f"{letter}{i}": (-1, 1) for i in range(count)} for letter, count in (("x", states), ("u", inputs))]
    plant = gpc.Plant(lambda x, u: 0.5 * x, dt=1, states=boxes[0], inputs=boxes[1])
    with pytest.raises(gpc.Error, match="at most"):
        gpc.distill(gpc.Teacher(lambda x: 1 / 0, plant))


@pytest.mark.parametrize(
    ("kind", "seeds", "least", "most"), [("solved", 100, 0.01, 0.2), ("further", 40, 0, 0.2), ("reused", 20, 0.6, 1)]
)
def test_certificates_are_honest_and_would_not_be_if_a_tests_starts_were_trained_on(
    monkeypatch, kind, seeds, least, most
):
    """Training is replaced by the worst learner there is. It fails on a fifth of all starts, just above the risk, but
    learns by heart each start that it is shown, and calls itself perfect.

    Either every trial is solved, or tests have further runs, or they have those and reuse their starts. Further runs
    leave so much room in a short test that it is hardly ever passed. The closed loop's half of the doubt is 0.2.
    """
    subject, rounds = teacher(tolerance=None, equilibrium=[0, 0]), 5
    compiled, shown = gpc.distill(subject, **QUICK).compiled, set()

    class ByHeart:
        steps, units, aim, formula = 5, (8, 8), 0.05, compiled.formula

        def __init__(self, *_, **__):
            shown.clear()

        def harder(self, **_):
            self.steps += 1
            risk = 1.0 if self.steps > 5 + rounds else 0.5**self.steps
            return Validation(self, self.formula, risk, 100, *np.empty((2, 0, 2)), self.steps)

        first = harder

        def refined(self, safe):
            return safe

        def learn_from(self, tried, failed, steps):
            shown.update(tried[:, 0], failed[:, 0])

    def outcomes(setup, compiled, starts, *_):
        failed = (starts.arguments[:, 0] > 0.598) & ~np.isin(starts.arguments[:, 0], list(shown))
        return Outcomes(failed, failed, 0 * failed, *np.empty((2, len(failed), 0)))

    run, allowance = _claims.run, _match_runs._allowance

    def on_the_same_starts(compiled, design, labeller, rng, *rest):
        return run(compiled, dataclasses.replace(design, curtail=False), labeller, np.random.default_rng(seed), *rest)

    monkeypatch.setattr(_match_runs, "NetworkTrainer", ByHeart)
    monkeypatch.setattr(TrialSetup, "outcomes", outcomes)
    # Only the verdict is of interest, so nothing is compiled again and no certificate is written.
    monkeypatch.setattr(Attempts, "compile", lambda *_: compiled)
    monkeypatch.setattr(Verdict, "certified", lambda *_: True)
    monkeypatch.setattr(Verdict, "failure", lambda *_: gpc.CertificationError("", False))
    if kind == "reused":
        monkeypatch.setattr(_claims, "run", on_the_same_starts)
    if kind == "solved":
        monkeypatch.setattr(_match_runs, "_allowance", lambda *given: 2 * [min(allowance(*given)[0], 8)])
    passes = []
    for seed in range(seeds):
        options = {"risk": 0.2, "confidence": 0.6, "max_solves": 700, "cache": False}
        passes.append(attempt(subject, seed=seed, **options))
    assert least <= np.mean(passes) <= most


def test_a_terminal_cost_that_overstates_does_not_hurry_the_law():
    """With so short a horizon it hurries the MPC. The Riccati equation gives the least cost that there is."""
    signals = {"states": {"position": (-2, 2), "speed": (-2, 2)}, "inputs": {"force": (-9, 9)}}
    plant = gpc.Plant.from_ode(lambda x, u: [x[1], u[0]], dt=0.1, **signals)
    least = linalg.solve_discrete_are(*plant.linearise([0, 0], [0]), np.eye(2), 1)
    costs = {"cost": lambda x, u: x[0] ** 2 + x[1] ** 2 + u[0] ** 2, "terminal_cost": lambda x: 3000 * x[0] ** 2}
    mpc = gpc.MPC(plant, horizon=30, start={"position": (-1, 1), "speed": (-0.5, 0.5)}, **costs)
    controller = gpc.distill(mpc, **QUICK)
    starts = mpc.draw(np.random.default_rng(0), 200)
    states, inputs = follow(controller, plant, starts, 150)
    assert np.sum(states**2) + np.sum(inputs**2) < 1.01 * np.sum(starts @ least * starts)
    assert controller.certificate.points == 16  # A linear law needs no more units than the fewest.
