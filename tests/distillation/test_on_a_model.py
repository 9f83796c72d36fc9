"""Controllers that are certified on an uncertain plant, through their observer."""

import ast
import dataclasses
import functools
import re
import shutil
from pathlib import Path

import cortex_m4
import exported_loops
import numpy as np
import pytest
from printed import flowing
from scipy import stats
from teachers import lag

import gpcontrol as gpc
from gpcontrol.certification import _facts
from gpcontrol.cli._problem import load_problem
from gpcontrol.trials import TrialSetup

QUICK = {"risk": 0.05, "confidence": 0.9, "workers": 1}


@functools.cache
def example(name):
    problem = load_problem(name)
    (mpc,) = problem.require("mpc")
    return mpc, gpc.distill(mpc, **problem.options(gpc.distill, **QUICK))


def assert_as_certified(controller, failed):
    bound = controller.certificate.claim("closed_loop").risk_bound
    assert controller.certificate.certified
    assert stats.binomtest(failed.sum(), len(failed), bound, alternative="greater").pvalue > 0.01


def test_the_pendulums_c_keeps_its_certificate_and_has_no_offset(tmp_path):
    mpc, controller = example("pendulum-encoder")
    firmware = exported_loops.Firmware(controller, tmp_path)
    starts, states, broken = exported_loops.pendulum(firmware, np.random.default_rng(0), 3000, 200)
    assert_as_certified(controller, exported_loops.failed(controller, mpc, starts, states, broken))
    assert np.abs(np.polyfit(starts[~broken, 2], states[-50:, ~broken, 0].mean(axis=0), 1)).max() < 0.002


def test_the_bucks_c_keeps_its_certificate_and_recovers_from_a_load_step(tmp_path):
    mpc, controller = example("buck")
    firmware, rng = exported_loops.Firmware(controller, tmp_path), np.random.default_rng(0)
    runs = exported_loops.buck(firmware, rng, 2000, controller.certificate.steps)
    assert_as_certified(controller, exported_loops.failed(controller, mpc, *runs))
    volts = exported_loops.buck(firmware, rng, 500, 400, load_step=0.5)[1][:, :, 1] - 25
    assert np.abs(volts[200:220]).max() > 0.3
    assert np.sqrt(np.mean(volts[[199, -1]] ** 2, axis=1)).max() < 0.05


def test_the_true_rig_keeps_the_certificate_that_its_logs_led_to(tmp_path):
    rig = load_problem("rig").names
    controller, model = rig["controller"], rig["model"]
    assert model.trust == controller.certificate.model["trust"] == "passed"
    assert model.verdict in flowing(controller.certificate)
    firmware, rng = exported_loops.Firmware(controller, tmp_path), np.random.default_rng(0)
    runs = exported_loops.rig(firmware, rng, 5000, controller.certificate.steps, rig["start"])
    assert_as_certified(controller, exported_loops.failed(controller, rig["mpc"], *runs))
    result = gpc.forecast(model, controller, **{name: rig[name] for name in ("x0", "steps", "true_plant")}, workers=1)
    assert "through its own observer" in result.sensing
    assert result.true_coverage.probability >= 0.9
    assert -0.1 < result.lower[-1, 0] < result.upper[-1, 0] < 0.1


@pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("qemu-system-arm")), reason="needs gcc and QEMU")
def test_the_bucks_updates_have_the_same_bits_everywhere(tmp_path):
    controller, rng = example("buck")[1], np.random.default_rng(0)
    box = controller.observer.outputs
    readings = box.centre + box.radius * np.cumsum(rng.normal(0, 0.01, (2000, len(box))), axis=0)
    readings[rng.random(readings.shape) < 0.03], readings[700:705] = np.nan, 1e30
    readings, run = readings.astype(np.float32), controller.start()
    expected = np.array([run(y) for y in readings], np.float32)
    assert len(np.unique(expected)) > 300
    for i, flags in enumerate([["-O0"], ["-O3", "-march=native"]]):
        update = exported_loops.Firmware(controller, tmp_path / str(i), ["gcc", *flags]).start(1)
        assert np.array([update(y) for y in readings], np.float32).tobytes() == expected.tobytes()
    board = cortex_m4.run(controller, readings, tmp_path / "board", "update")
    assert (board.inputs.tobytes(), board.selftest) == (expected.tobytes(), 0)


def test_the_certificate_says_what_ran_and_verify_repeats_it(tmp_path):
    mpc, controller = example("buck")
    controller.save(tmp_path / "buck.gpc")
    loaded = gpc.load(tmp_path / "buck.gpc")
    again = gpc.verify(loaded, mpc, seed=0, risk=0.3, workers=1)
    assert again.certified
    assert (again.model, again.goal) == (controller.certificate.model, controller.certificate.goal)
    for words in (
        "compiled float32 code, with its observer",
        "load, supply estimated",
        "delay of 1 step",
        "i 0 to 0.5 -1 to 2.5 0.75 rest +/- ",
        "Goal margin",
        "goal margin is added",
        "never been checked against data",
    ):
        assert words in flowing(loaded.certificate)

    model = load_problem("buck").names["model"]
    noisier = model.replace(noise_std=np.array([0.3, 0.3]))
    assert not gpc.verify(loaded, mpc, model=noisier, seed=0, risk=0.3, workers=1).certified
    with pytest.raises(gpc.Error, match="parameters that it draws"):
        gpc.verify(loaded, mpc, model=gpc.UncertainPlant(model.plant, unknown=["load"]), workers=1)


def cart(**options):
    limits = {"states": {"position": (-1, 1), "speed": (-3, 3)}, "inputs": {"force": (-20, 20)}, "dt": 0.1} | options
    return gpc.Plant(lambda x, u, *_: [x[0] + 0.1 * x[1] + 0.005 * u[0], x[1] + 0.1 * u[0]], **limits)


def teacher(plant, **options):
    return gpc.MPC(plant, horizon=8, Q=[10, 0.5], R=[0.05], margin=0.03, **options)


NEAR = {"position": (-0.4, 0.4), "speed": (-1, 1)}


def test_outputs_and_a_delay_are_never_ignored():
    plant = cart(outputs=["position"], delay=2)
    controller = gpc.distill(teacher(plant, start=NEAR), **QUICK)
    assert controller.certificate.certified
    assert controller.certificate.model["estimated"] == ["speed"]
    assert all(words in flowing(controller.certificate) for words in ("a delay of 2 steps", "no noise"))
    run, x, sent = controller.start(), np.array([0.3, 0.9]), [[0.0], [0.0]]
    for _ in range(40):
        sent.append(run(x[:1]))
        x = plant.step(x, sent.pop(0))
    np.testing.assert_allclose(x, 0, atol=1e-3)

    exact = gpc.distill(teacher(cart(), start=NEAR), **QUICK)
    with pytest.raises(gpc.Error, match="no observer"):
        gpc.verify(exact, teacher(plant, start=NEAR), workers=1)


def test_starts_that_are_lost_while_blind_are_named_with_a_box_that_does():
    model = gpc.UncertainPlant(cart(outputs=["position"], delay=1), noise_std=0.002, measurement_std=0.002)
    with pytest.raises(gpc.CertificationError, match="first 3 steps, before the observer had converged") as caught:
        gpc.distill(teacher(cart()), model=model, **QUICK)
    start = ast.literal_eval(re.search(r"start=(\{.*\}) would do", str(caught.value))[1])
    assert np.prod([high - low for low, high in start.values()]) > 0.3 * 12
    assert gpc.distill(teacher(cart(), start=start), model=model, **QUICK).certificate.certified


def test_each_run_has_its_own_conditions_and_the_plant_that_goes_with_them():
    limits = {"states": {"y": (-3, 3)}, "inputs": {"u": (-2, 2)}, "parameters": {"room": (0, 1), "leak": (-1, 1)}}
    plant = gpc.Plant(lambda x, u, p: 0.8 * x + 0.2 * u + p[1], dt=1, **limits)

    def log(room):
        rng, y = np.random.default_rng(int(10 * room)), [0.0]
        for u in (inputs := np.repeat(rng.uniform(-1, 1, 12), 5))[:-1]:
            y.append(0.8 * y[-1] + 0.2 * u + 0.2 * room + rng.normal(0, 0.003))
        columns = {"time": np.arange(60), "y": rng.normal(y, 0.01), "u": inputs, "room": np.full(60, room)}
        return gpc.read_log(columns, plant)

    model = gpc.UncertainPlant(plant, varying=["leak"], conditions=["room"])
    model = model.fit([log(room) for room in np.linspace(0, 1, 6)], backtest=False, residual=False)
    bench = TrialSetup(gpc.MPC(plant.fix({"leak": 0.1}), horizon=3, Q=1, R=1), model)
    starts = bench.draw(np.random.default_rng(0), 500)
    drift = starts.realisations.parameters[:, 0] + starts.realisations.offset[:, 0]
    assert np.quantile(np.abs(drift - 0.2 * starts.arguments[:, 1]), 0.9) < 0.03  # Unpaired draws would give 0.14.
    assert bench.observer.parameters.names == ("room",)


@pytest.mark.parametrize(
    ("own", "model", "options", "words"),
    [
        (cart(), cart(), {}, "must be a gpc.UncertainPlant"),
        (cart(), gpc.UncertainPlant(cart(dt=0.2)), {}, "time step"),
        (cart(), gpc.UncertainPlant(cart(inputs={"push": (-20, 20)})), {}, r"inputs are \['force'\]"),
        (cart(), gpc.UncertainPlant(cart(inputs={"force": (-9, 9)})), {}, "actuator stops"),
        (cart(delay=1), gpc.UncertainPlant(cart()), {}, "delay of 1"),
        (cart(), gpc.UncertainPlant(cart(outputs=["speed"])), {}, r"\['position'\], which cannot be observed"),
        (cart(delay=1), None, {"whole_run": True}, "exact model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(own, model, options, words):
    with pytest.raises(gpc.Error, match=words):
        gpc.distill(teacher(own, tolerance=0.5), model=model, **options, **QUICK)


def test_a_certificate_says_when_the_gp_was_only_approximated():
    law = gpc.Teacher(lambda x: [-0.5 * x[0]], lag())
    bench = TrialSetup(law, gpc.UncertainPlant(law.plant, kernel=gpc.kernels.Matern(std=0.001), noise_std=0.001))
    stored = gpc.load(Path(__file__).with_name("format-1-default.gpc")).certificate
    models = (_facts._setting(bench, steps)["model"] for steps in (100, 2000))
    short, long = (flowing(dataclasses.replace(stored, model=model)) for model in models)
    assert "(a GP)" in short
    assert "random features" in long
