"""The stack that the header states, against what real builds of a large controller take."""

import dataclasses
import functools
import re
import shutil
import subprocess

import cortex_m4
import numpy as np
import pytest
from formulas import complete, controller_of, formula_of, ridge_law, with_check

import gpcontrol as gpc
from gpcontrol.observer import design_observer

MASSES = 6


@functools.cache
def chain():
    """Twelve states with an observer, and a check whose model is one graph of over 10,000 operations."""

    def slopes(x, u):
        forces = np.sin(np.diff(np.concatenate([[0], x[:MASSES], u])))
        return [*x[MASSES:], *(np.diff(forces) - 0.5 * np.tanh(x[MASSES:]))]

    states = {f"{kind}{i}": (-2, 2) for kind in "qv" for i in range(MASSES)}
    plant = gpc.Plant.from_ode(
        slopes,
        dt=0.2,
        substeps=48,
        states=states,
        inputs={"end": (-1, 1)},
        outputs=list(states)[:MASSES],
        constraints=lambda x, u: [(u[0] - x[MASSES - 1]) ** 2 - 1],
    )
    formula = formula_of(plant, ridge_law(plant, units=(32, 16), noise=0.05))
    model = gpc.UncertainPlant(plant, noise_std=0.002, measurement_std=0.01)
    formula = dataclasses.replace(
        with_check(formula, plant, latest=2), observer=design_observer(model, formula.signature)
    )
    assert len(formula.check.model["nodes"]) > 10_000
    return controller_of(formula)


def stated(folder, entry):
    return int(re.search(rf"{entry.upper()}_STACK (\d+)", (folder / "controller.h").read_text())[1])


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_deepest_chain_of_frames_that_gcc_reports_is_within_the_bound(level, tmp_path):
    chain().export_c(tmp_path)
    sources = ["controller.c", "controller_model.c"]
    subprocess.run(["gcc", level, "-fno-math-errno", "-fcallgraph-info=su", "-S", *sources], cwd=tmp_path, check=True)
    text = "".join(path.read_text() for path in tmp_path.glob("*.ci"))
    frames = {name: int(size) for name, size in re.findall(r'title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', text)}
    calls = set(re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', text))

    @functools.cache
    def deepest(name):
        return frames[name] + max((deepest(callee) for caller, callee in calls if caller == name), default=0)

    for entry in ("step", "update", "check"):
        assert 100 < deepest(f"controller_{entry}") <= stated(tmp_path, entry) < 12_000


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")
@pytest.mark.parametrize(
    ("make", "entry", "level"),
    [(chain, "update", "-O2"), (chain, "check", "-O0"), (lambda: complete(True, "float64"), "check", "-O0")],
)
def test_a_cortex_m4_stays_within_the_bound(make, entry, level, tmp_path):
    controller = make()
    box = controller.formula.box if entry == "check" else controller.formula.interface.arguments
    rows = box.sample(np.random.default_rng(0), 20)
    board = cortex_m4.run(controller, rows, tmp_path, entry, [level, "-fno-sanitize=undefined"])
    assert board.selftest == 0
    assert 300 < board.stack <= stated(tmp_path, entry)
