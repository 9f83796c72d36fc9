import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from formulas import controller_of, format_1, formula_of, ridge_law
from hostile import edge_starts, failures
from teachers import lag

import gpcontrol as gpc
from gpcontrol import cli, expr, storage
from gpcontrol.controller import KernelLaw, Polynomial, Surface

BOX = {"states": {"angle": (-1.5, 3.5), "rate": (-3, 3)}, "inputs": {"torque": (-5, 5)}, "dt": 0.1}
LOADED = {"parameters": {"load": (0, 1)}}


def pendulum(extra=lambda x: 0, **options):
    def dynamics(x, u, *_):
        return [x[0] + 0.1 * x[1], x[1] + 0.1 * (np.sin(x[0]) - u[0]) + extra(x)]

    return gpc.Plant(dynamics, **BOX | options)


def task(plant, **options):
    """A proof reads no law of a teacher, only its problem."""
    defaults = {} if "goal" in options else {"equilibrium": [0, 0], "settle": 0.3}
    return gpc.Teacher(lambda _: [0], plant, **defaults | options)


def kernel_controller(plant, weights=(0.5, -0.3, 0.0), kernel=None):
    """A linear law with bumps. The last is narrow, and lies at angle = 1, rate = 0."""
    signature = ridge_law(plant).signature
    centres, metrics = np.array([[0.5, 0.5], [0.6, -0.4], [0, 0]]), np.multiply.outer([9, 12, 3000], np.eye(2))
    surface = Surface(np.array([10, 9, 4.0]), np.array(weights), centres, None if kernel else metrics, kernel)
    return controller_of(formula_of(plant, KernelLaw(signature, signature.arguments, (surface,), rational=not kernel)))


@pytest.fixture(scope="module")
def controller():
    return kernel_controller(pendulum())


@pytest.fixture(scope="module")
def proof(controller):
    return gpc.prove(controller, task(pendulum()))


def assert_sound(controller, mpc, proof, count=6000, **options):
    starts = edge_starts(proof, count, np.random.default_rng(0))
    assert not failures(controller, mpc, starts, **options).any()


def test_nearly_every_start_that_succeeds_is_proved_and_no_other(controller, proof):
    mpc = task(pendulum())
    starts = mpc.start.sample(np.random.default_rng(0), 10_000)
    failed, proved = failures(controller, mpc, starts), proof.contains(starts)
    assert failed.mean() > 0.05
    assert not (failed & proved).any()
    assert proved.sum() > 0.995 * (~failed).sum()
    assert proof.share == pytest.approx(proved.mean(), abs=0.01)
    assert proof.ending == "complete"
    assert_sound(controller, mpc, proof)


def test_the_proved_set_does_not_depend_on_the_workers(controller):
    one, three = (gpc.prove(controller, task(pendulum()), workers=workers) for workers in (1, 3))
    assert one.ending == "complete" and one.share == three.share > 0.5


def test_hostile_disturbances_and_readings_break_nothing(controller, proof):
    mpc, noise = task(pendulum(), disturbance=[0.002, 0.01]), np.array([0.01, 0.02])
    disturbed = gpc.prove(controller, mpc, noise=noise, seconds=2)
    assert 0.8 < disturbed.share < proof.share
    assert_sound(controller, mpc, disturbed, 20_000, noise=noise)
    # The attack has teeth: it breaks starts that are proved only for a calm plant.
    assert failures(controller, mpc, edge_starts(proof, 2000, np.random.default_rng(0)), noise=noise).any()


@pytest.mark.parametrize("errors", [{"disturbance": {"rate": 0.02}}, {"noise": {"angle": 0.05}}])
def test_a_goal_that_constant_errors_push_the_loop_out_of_is_not_proved(controller, errors):
    """Either holds the angle 0.067 from the middle."""
    shares = [
        gpc.prove(
            controller,
            task(pendulum(), settle=[settle, 1], disturbance=errors.get("disturbance")),
            noise=errors.get("noise"),
            seconds=0.3,
        ).share
        for settle in (0.066, 0.1)
    ]
    assert shares[0] == 0 < shares[1]


def leading_to(controller, plant, state):
    """A state from which one step leads to `state`."""
    x = np.array(state)
    for _ in range(200):
        x += state - plant.step(x, controller(x))
    return x


def test_a_narrow_spike_in_the_model_removes_the_starts_that_it_endangers(controller, proof):
    place = np.array([1.2345, -0.4321])
    plant = pendulum(lambda x: 9 * np.exp(-((x[0] - place[0]) ** 2 + (x[1] - place[1]) ** 2) / 1e-5**2))
    endangered = np.array([place, leading_to(controller, pendulum(), place)])
    assert failures(controller, task(plant), endangered).all()
    assert proof.contains(endangered).all()
    spiked = gpc.prove(controller, task(plant))
    assert not spiked.contains(endangered).any()
    assert spiked.share > 0.99 * proof.share


def test_one_altered_weight_removes_the_starts_that_it_endangers():
    plant = pendulum(constraints=lambda x, u: [x[1] + 0.1 * (np.sin(x[0]) - u[0]) - 0.3])
    good, altered = (kernel_controller(plant, (0.5, -0.3, weight)) for weight in (0, -20))
    good, altered = (controller_of(replace(each.formula, constraints=None)) for each in (good, altered))
    mpc, start = task(plant), np.array([[1.0, 0.0]])
    assert failures(altered, mpc, start).all()
    assert gpc.prove(good, mpc, seconds=2).contains(start).all()
    after = gpc.prove(altered, mpc, seconds=2)
    assert not after.contains(start).any()
    assert after.contains([1.1, -0.3])
    assert_sound(altered, mpc, after)


def test_a_given_kernel_is_proved():
    controller, mpc = kernel_controller(pendulum(), kernel=gpc.kernels.Matern(lengthscale=0.5)), task(pendulum())
    proof = gpc.prove(controller, mpc, seconds=3)
    assert proof.share > 0.98 * proof.simulated_share > 0.8
    assert_sound(controller, mpc, proof)


def test_a_controller_of_format_1_is_proved_and_held_to_a_tighter_rate_limit():
    controller = format_1()
    move = controller.formula.moves[1, 0]
    loose, tight = (task(lag(rate_limits={"u": limit})) for limit in (min(move, 3), min(move, 3) / 2))
    proofs = [gpc.prove(controller, mpc, seconds=1) for mpc in (loose, tight)]
    assert proofs[0].share > 0.999
    assert 0 < proofs[1].share < 0.9
    assert_sound(controller, loose, proofs[0])
    assert_sound(controller, tight, proofs[1])


def test_a_network_with_a_parameter_and_a_rate_limit():
    plant = gpc.Plant(
        lambda x, u, p: [1.05 * x[0] + 0.2 * u[0]],
        dt=1,
        states={"x": (-1, 1)},
        inputs={"u": (-1, 1)},
        parameters={"target": (-0.5, 0.5)},
        rate_limits={"u": 0.4},
    )
    rest = Polynomial(np.array([[0], [1], [2]]), np.array([[0, 0], [0.5, -0.125], [0, 0]]))
    controller = controller_of(formula_of(plant, replace(ridge_law(plant, gain=[[-2]], noise=0.1), rest=rest)))
    mpc = task(plant, equilibrium=lambda p: [p[0]], settle=0.05)
    proof = gpc.prove(controller, mpc, seconds=3)
    assert proof.share > 0.98 * proof.simulated_share > 0.8
    assert "interpolated" not in str(proof)
    assert_sound(controller, mpc, proof, 2000, steps=80, stay=5)

    # Above a target of 0.2, the loop rests outside this goal.
    mpc = task(plant, goal=lambda x: x[0] - 0.2)
    proof = gpc.prove(controller, mpc, seconds=3)
    assert proof.contains([[0, 0.15, 0], [0, 0.2001, 0]]).tolist() == [True, False]
    assert_sound(controller, mpc, proof, 2000)


def test_a_rest_that_no_polynomial_follows():
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.2 * u[0]],
        dt=1,
        states={"x": (-1, 1)},
        inputs={"u": (-1, 1)},
        parameters={"p": (-1, 1)},
    )
    mpc = task(plant, equilibrium=lambda p: [np.abs(p[0]) - 0.5], settle=0.004)
    law = replace(ridge_law(plant, gain=[[-2]], noise=0.05), rest=expr.to_graph(mpc.resting))
    controller = controller_of(formula_of(plant, law))
    proof = gpc.prove(controller, mpc, seconds=3)
    assert proof.share > 0.98
    assert_sound(controller, mpc, proof, 1000, steps=60, stay=5)


@pytest.mark.parametrize(("turn", "overshoots"), [(2.5, True), (0.0, False)])
def test_the_overshoot_between_samples_is_measured_and_said(turn, overshoots):
    """A damped rotation in a square. From near a corner it leaves the square, and is back by the next sample."""
    states = {"a": (-1, 1), "b": (-1, 1)}
    plant = gpc.Plant.from_ode(
        lambda x, u: [turn * x[1] - 0.3 * x[0] + 0 * u[0], -turn * x[0] - 0.3 * x[1]],
        dt=1,
        states=states,
        inputs={"u": (-1, 1)},
    )
    proof = gpc.prove(controller_of(formula_of(plant)), task(plant), seconds=1)
    t, corner = np.linspace(0, 1, 1000), np.sqrt(2)
    most = np.max(corner * np.exp(-0.3 * t) * np.cos(turn * t - np.pi / 4)) - 1 if overshoots else 0
    assert proof.share > 0.9
    assert 0.7 * most <= max(proof.overshoot.values()) <= most + 1e-3
    assert ("Between samples" in proof.sentences[0]) == overshoots
    assert "at every sample" in proof.sentences[1]


def test_inputs_that_the_c_may_move_to_keep_a_constraint_are_not_trusted():
    plant = pendulum(constraints=lambda x, u: [u[0] ** 2 + x[1] ** 2 - 16])
    controller, mpc = kernel_controller(plant), task(plant)
    proof = gpc.prove(controller, mpc, seconds=2)
    assert proof.contains([[0.5, 0], [1.5, 0]]).tolist() == [True, False]
    assert "move an input" in str(proof)
    assert_sound(controller, mpc, proof)


def test_runs_that_rest_outside_the_goal_are_not_proved():
    plant = gpc.Plant(
        lambda x, u: [x[0] + 0.3 * np.sin(x[0]) + 0 * u[0]], dt=1, states={"x": (-4, 10)}, inputs={"u": (-1, 1)}
    )
    controller = controller_of(formula_of(plant))
    proof = gpc.prove(controller, task(plant, goal=lambda x: 1 - x[0]), seconds=1)
    assert proof.contains([[-0.01], [0.0], [0.01], [6.2], [2 * np.pi], [6.4]]).tolist() == [0, 0, 1, 1, 0, 1]
    assert proof.plot().axes[0].get_xlabel() == "x"
    nowhere = gpc.prove(controller, task(plant, goal=lambda x: 9.9 - x[0]))
    assert nowhere.share == 0
    assert str(nowhere).startswith("NOT PROVED")


def test_a_narrow_box_of_starts(controller):
    mpc = task(pendulum(), start={"angle": (2, 2.5), "rate": (0, 0.5)})
    assert gpc.prove(controller, mpc).share == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("mpc", "options", "message"),
    [
        (lambda: task(pendulum(outputs=["angle"])), {}, "outputs"),
        (lambda: task(pendulum(delay=1)), {}, "delay"),
        (lambda: task(pendulum(angles=["angle"])), {}, "angles="),
        (lambda: task(pendulum(sample_every={"rate": 2})), {}, "sample_every="),
        (lambda: task(pendulum(**LOADED), horizon=3, preview=["load"]), {}, r"preview of \['load'\]"),
        (lambda: task(pendulum(**LOADED), missions=lambda rng, n: {"load": rng.random((n, 9))}), {}, "missions="),
        (lambda: task(pendulum(), goal=False), {}, "no goal"),
        (lambda: task(lag()), {}, "another problem: its states"),
        (lambda: task(pendulum(), previous=True), {}, "another problem: its arguments"),
        (lambda: task(pendulum(dt=0.2)), {}, "another problem: its time step"),
        (pendulum, {}, "needs the MPC"),
        (lambda: task(pendulum()), {"noise": {"speed": 1}}, "speed"),
        (lambda: task(pendulum()), {"noise": -1}, "negative"),
        (lambda: task(pendulum()), {"seconds": 0}, "seconds"),
    ],
)
def test_what_a_proof_cannot_cover_is_refused(controller, mpc, options, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.prove(controller, mpc(), **options)


def test_a_teacher_of_several_scenarios_is_refused(controller):
    teacher = task(pendulum())
    teacher.model = gpc.UncertainPlant(pendulum(**LOADED))
    with pytest.raises(gpc.Error, match="several scenarios"):
        gpc.prove(controller, teacher)


def test_an_observer_and_too_many_arguments_are_refused(controller):
    def unbuilt(formula):
        return gpc.Controller(formula, controller.certificate, vectors={}, problem={})

    with pytest.raises(gpc.Error, match="observer"):
        gpc.prove(unbuilt(replace(controller.formula, observer=object())), task(pendulum()))
    plant = gpc.Plant(None, dt=1, states=dict.fromkeys("abcdefg", (-1, 1)), inputs={"u": (-1, 1)})
    with pytest.raises(gpc.Error, match="7 arguments"):
        gpc.prove(unbuilt(formula_of(plant)), task(plant, goal=lambda x: x[0]))


def test_contains_reads_names_and_refuses_other_shapes(proof):
    assert proof.contains({"rate": 0, "angle": 3.2}) is True
    assert proof.contains([[0, 3.2], [np.nan, 0], [np.inf, 0]]).tolist() == [False] * 3
    with pytest.raises(gpc.Error, match="shape"):
        proof.contains([0, 0, 0])


def test_saving_and_loading(proof, tmp_path):
    proof.save(path := tmp_path / "proof.gpc")
    loaded, starts = gpc.load(path), proof.start.sample(np.random.default_rng(0), 1000)
    assert (str(loaded), loaded.share) == (str(proof), proof.share)
    assert np.array_equal(loaded.contains(starts), proof.contains(starts))
    with pytest.raises(gpc.Error, match="is certified, proved"):
        replace(proof, cells=replace(proof.cells, codes=np.array([-1], np.int8))).save(path)
    cut = replace(proof.cells, codes=proof.cells.codes[:-1]).to_json()
    path.write_text(storage.document_text("proof", 2, proof._content() | {"cells": cut}))
    with pytest.raises(gpc.Error, match="altered"):
        gpc.load(path)


def test_stored_proofs_of_format_1_open_whole():
    proved, unproved = (gpc.load(Path(__file__).with_name(f"format-1-{name}.gpc")) for name in ("proved", "unproved"))
    assert (proved.share, proved.noise) == (0.8586502075195312, {"angle": 0.002, "rate": 0})
    assert proved.contains([[0, 0], [3.4, 2.9], [3.2, 0]]).tolist() == [True, False, True]
    assert "keeps every limit for ever" in str(proved) and "0.002 in rate" in str(proved)
    assert "could not be shown to stay in the goal" in str(unproved)


@pytest.mark.parametrize(("axes", "cuts"), [(2, 3_000_000), (500, 3)])
def test_a_small_file_cannot_ask_for_a_tree_that_no_search_makes(proof, axes, cuts, tmp_path):
    box = gpc.Plant(None, dt=1, states={f"x{i}": (0, 1) for i in range(axes)}, inputs={"u": (0, 1)}).states
    comb = np.concatenate([[0], np.tile([0, -2], cuts), [-2, -2]]).astype(np.int8)
    path = tmp_path / "proof.gpc"
    cells = replace(proof.cells, box=box, codes=comb).to_json()
    path.write_text(storage.document_text("proof", 2, proof._content() | {"cells": cells, "start": box.to_json()}))
    with pytest.raises(gpc.Error, match="tree"):
        gpc.load(path)


def test_the_command(controller, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpcontrol", "prove", "law.gpc", "pendulum", *arguments])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    controller.save("law.gpc")
    folder = tmp_path / "results" / "pendulum-prove"
    status, out, _ = run("--noise", "angle=0.002", "--seconds", "1")
    assert (status, out[:6]) == (0, "PROVED")
    assert "0.002 in angle" in (folder / "report.html").read_text(encoding="utf-8")
    assert run("--noise", "angle=2")[0] == 1
    assert gpc.load(folder / "failed" / "proof.gpc").share == 0 < gpc.load(folder / "proof.gpc").share
    assert "angle=0.002" in run("--noise", "0.1")[2]
    (folder / "report.html").write_text("mine")
    assert run()[0] == 2
    assert (folder / "report.html").read_text() == "mine"
