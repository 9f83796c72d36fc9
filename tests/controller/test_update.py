"""`NAME_update` from Python: taking over, lost readings, previews, and copies of a run."""

import copy
import dataclasses
import functools
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
from formulas import complete, controller_of, formula_of, ridge_law

import gpcontrol as gpc
from gpcontrol.controller import Polynomial
from gpcontrol.observer import design_observer


def linear_law(plant, gain, rest):
    """`rest` has a row for the constant and each parameter, in half-ranges, and a column for each state and input."""
    count = len(plant.parameters)
    rest = Polynomial(np.vstack([np.zeros(count), np.eye(count)]), np.array(rest, float))
    return dataclasses.replace(ridge_law(plant, units=(8,), gain=gain, noise=0), rest=rest)


@functools.cache
def oven():
    limits = {"states": {"T": (20, 100)}, "inputs": {"power": (0, 100)}}
    plant = gpc.Plant(lambda x, u: x + 0.1 * (u - (x - 20)), dt=1, delay=4, **limits)
    model, law = gpc.UncertainPlant(plant, noise_std=0.02, measurement_std=0.05), linear_law(plant, [[-3]], [[80, 60]])
    observer = design_observer(model, law.signature)
    return model, controller_of(dataclasses.replace(formula_of(plant, law), observer=observer))


def test_a_running_plant_with_dead_time_is_taken_over_without_a_bump():
    model, controller = oven()
    assert controller.start(previous_input={"power": 60})([80])[0] == pytest.approx(60, abs=1e-3)
    assert controller.start()([80])[0] == 100
    result = gpc.forecast(model, controller, x0=[80], previous_input=[60], steps=40, rollouts=100, workers=1)
    assert np.abs(result.trajectories - 80).max() < 0.3
    with pytest.raises(gpc.Error, match="previous_input"):
        controller.start(previous_input=[np.nan])


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_resume_in_c_forgets_the_run_and_keeps_the_input(tmp_path):
    sources = [path for path in oven()[1].export_c(tmp_path, name="c") if path.suffix == ".c"]
    (tmp_path / "main.c").write_text("""
        #include "c.h"
        int main(void) {
            c_state s;
            float cold[] = {30}, hot[] = {80}, u[1];
            c_init(&s);
            for (int i = 0; i < 20; ++i) c_update(&s, cold, 0, u);
            s.input[0] = 60;
            c_resume(&s, s.input);
            return c_update(&s, hot, 0, u) == 0 ? (int)(u[0] + 0.5f) : 0;
        }""")
    subprocess.run(["gcc", "main.c", *sources, "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 60


def test_the_observer_hears_over_the_delay_what_the_plant_was_sent():
    run, temperature, sent = oven()[1].start(), [50.0], [0.0] * 4
    for by_hand in np.random.default_rng(0).uniform(0, 100, 30):
        while len(temperature) <= len(sent):
            temperature.append(0.9 * temperature[-1] + 0.1 * sent[len(temperature) - 1] + 2)
        run([temperature[-5]])
        assert run.argument[0] == pytest.approx(temperature[-1], abs=1e-3) and run.status == 0
        run.input = [by_hand]
        sent.append(by_hand)


def test_a_lost_reading_gets_the_input_of_the_present_operating_point():
    plant = gpc.Plant(
        lambda x, u, p: x + 0.007 * (u - 3.5 * x - 0.2 * p),
        dt=1,
        states={"current": (-10, 10)},
        inputs={"voltage": (-300, 300)},
        parameters={"speed": (0, 1000)},
    )
    run = controller_of(formula_of(plant, linear_law(plant, [[-20]], [[0, 100], [0, 100]]))).start(previous_input=[7])
    assert run([1], [np.nan]) == 7 and run.status == 2
    inputs = [run([y], [speed])[0] for y, speed in [(1, 0), *[(np.nan, 0)] * 4, (np.nan, 900), (np.nan, np.nan)]]
    np.testing.assert_allclose(inputs, [-20, -20, -20, -20, 0, 180, 180], atol=1e-3)
    inputs = [run([y], [np.nan])[0] for y in range(6)]
    np.testing.assert_allclose(inputs, 180 - 20 * np.arange(6), atol=1e-3)
    assert run.status == 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_of_a_run_goes_on_by_itself(duplicate):
    run = complete(True).start()
    run([0.3], [1])
    other = duplicate(run)
    assert other.status == run.status == 4
    first = other([0.29], [1])
    other([0.1], [1])
    assert run([0.29], [1]).tolist() == first.tolist() and run.argument.tolist() != other.argument.tolist()


@functools.cache
def previewing(delay):
    """The law is of no interest here. The plant moves by its wind, which is previewed, and by a drift that is not."""
    plant = gpc.Plant(
        lambda x, u, p: x + p[0] + p[1] + 0 * u,
        dt=1,
        states={"x": (-9, 9)},
        inputs={"u": (-1, 1)},
        parameters={"drift": (-1, 1), "wind": (-1, 1)},
        delay=delay,
    )
    plain = formula_of(plant, ridge_law(plant, units=(8,)))
    signature = dataclasses.replace(plain.signature, preview=("wind",), ahead=2)
    projection = gpc.controller.Projection(np.eye(2), np.ones(2), np.full(2, 9.0), 1.0)
    layers = tuple(np.insert(layer, [3, 3], 0.1, axis=1) for layer in plain.law.layers)
    law = dataclasses.replace(plain.law, signature=signature, scale=np.ones(5), layers=layers, projection=projection)
    observer = design_observer(gpc.UncertainPlant(plant), signature) if delay else None
    return controller_of(dataclasses.replace(formula_of(plant, law), observer=observer))


def test_a_preview_is_given_by_name_from_now_on():
    controller = previewing(0)
    run = controller.start()
    for wind, row in [(0.5, [0.5] * 3), ([0.5, 0.25], [0.5, 0.25, 0.25]), ([0, 0.5, 0.25, 9], [0, 0.5, 0.25])]:
        u = run([1], {"wind": wind, "drift": 0.125})
        assert run.argument.tolist() == [1, 0.125, *row] and run.status == 0
        assert u == controller({"x": 1, "wind": wind, "drift": 0.125}) == controller([1, 0.125, *row])
    with pytest.raises(gpc.Error, match="'drift' must be one number"):
        run([1], {"wind": 0, "drift": [0, 0]})


def test_over_a_delay_the_observer_uses_the_start_of_a_preview_and_the_law_the_rest():
    controller = previewing(2)
    run = controller.start()
    run([1], {"drift": 0.125, "wind": [0.5, -0.25, 0, 0.75, 1]})
    np.testing.assert_allclose(run.argument, [1.5, 0.125, 0, 0.75, 1], atol=1e-6)
    assert run.status == 0
    run([1.625], {"drift": 0.125, "wind": [1.25, 0]})
    np.testing.assert_allclose(run.argument, [3.125, 0.125, 0, 0, 0], atol=1e-5)
    assert run.status == 1
    header = controller.c_files("c")["c.h"]
    assert re.search(r"p\[1\] to p\[5\]  wind, now and for each of the next 4 periods", header)
    assert "#define C_NP 6\n" in header and "#define C_NPREVIEW 5\n" in header and "x[2] to x[4]  wind" in header


def test_a_parameter_that_was_never_drawn_gives_status_1():
    formula = previewing(2).formula
    narrow = dataclasses.replace(formula, box=formula.box.within("box", {"wind": (-0.5, 0.5)}))
    run = controller_of(narrow).start()
    run([0], {"drift": 0, "wind": [0.75, 0]})
    assert run.status == 1
    run([0.75], {"drift": 0, "wind": 0})
    assert run.status == 0
