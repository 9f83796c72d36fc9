"""Format 2 and the whole loop: from Python, from files, and as C on other compilers and processors."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cortex_m4
import numpy as np
import pytest
from formulas import complete, controller_of, crane, format_1, formula_of, ridge_law
from teachers import lag

import gpcontrol as gpc
from gpcontrol import storage

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wdouble-promotion"]
BUILDS = [
    ["gcc", *STRICT, "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    ["gcc", "-Wall", "-Werror", "-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast"],
]
DRIVER = """
#include <stdio.h>
#include "controller.h"
int main(void) {
    REAL row[CONTROLLER_NY + CONTROLLER_NP], u[CONTROLLER_NU + 2];
    controller_state s;
    controller_init(&s);
    while (fread(row, sizeof row, 1, stdin)) {
        u[CONTROLLER_NU] = (REAL)controller_update(&s, row, row + CONTROLLER_NY, u);
        u[CONTROLLER_NU + 1] = (REAL)controller_check(s.argument);
        fwrite(u, sizeof u, 1, stdout);
    }
    return controller_selftest() + controller_check_selftest();
}
"""

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")


def session(controller, count=600):
    """Rows of readings and parameters that wander, with a few that are lost, and what Python makes of each."""
    signals, rng = controller.formula.interface, np.random.default_rng(0)
    box = signals.states + signals.parameters
    rows = box.centre + 1.1 * box.radius * np.sin(np.cumsum(rng.normal(0, 0.1, (count, len(box))), axis=0))
    rows[rng.random(rows.shape) < 0.02] = np.nan
    rows[300:308, 0] = np.inf
    rows, run, results = rows.astype(controller.precision), controller.start(), []
    for row in rows:
        u = run(*np.split(row, [len(signals.states)]))
        results.append([*u, run.status, controller.compiled.check(run.argument[None])[0]])
    return rows, np.array(results, controller.precision)


@needs_gcc
@pytest.mark.parametrize("case", [(False, "float32"), (True, "float32"), (True, "float64")])
def test_other_compilers_give_the_bits_of_update_and_check(case, tmp_path):
    controller = complete(*case)
    rows, expected = session(controller)
    sources = [path for path in controller.export_c(tmp_path) if path.suffix == ".c"]
    (tmp_path / "main.c").write_text(DRIVER)
    for build in BUILDS:
        real = "-DREAL=" + ("float" if case[1] == "float32" else "double")
        subprocess.run([*build, real, "main.c", *sources, "-lm"], cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "a.out"], input=rows.tobytes()) == expected.tobytes()


@needs_qemu
@pytest.mark.parametrize(("observed", "level"), [(False, "-O0"), (True, "-O2")])
def test_a_cortex_m4_gives_those_bits_within_the_stack_that_the_header_states(observed, level, tmp_path):
    controller = complete(observed)
    rows, expected = session(controller)
    arguments = controller.formula.box.sample(np.random.default_rng(0), 300).astype("float32")
    cases = {
        "update": (rows, expected[:, :2]),
        "step": (arguments, controller(arguments)),
        "check": (arguments, controller.compiled.check(arguments)),
    }
    header = controller.c_files("controller")["controller.h"]
    for entry, (given_rows, results) in cases.items():
        board = cortex_m4.run(controller, given_rows, tmp_path, entry, [level, "-fno-sanitize=undefined"])
        assert board.inputs.tobytes() == results.astype("float32").tobytes()
        assert board.selftest == 0
        assert 0 < board.stack <= int(re.search(rf"{entry.upper()}_STACK (\d+)", header)[1])


@needs_gcc
@pytest.mark.parametrize("make", [format_1, complete])
def test_the_step_and_its_selftest_link_without_the_model(make, tmp_path):
    make().export_c(tmp_path, name="c")
    (tmp_path / "main.c").write_text('#include "c.h"\nint main(void) { return c_selftest(); }')
    subprocess.run(["gcc", *STRICT, "main.c", "c.c", "c_selftest.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@needs_gcc
@pytest.mark.parametrize(("test", "function"), [("selftest", "model_equations"), ("check_selftest", "outlook")])
def test_the_selftests_notice_a_model_that_is_slightly_off(test, function, tmp_path):
    sources = [path for path in complete(True).export_c(tmp_path, name="c") if path.suffix == ".c"]
    before, after = (tmp_path / "c_model.c").read_text().split(f"void c_{function}(")
    (tmp_path / "c_model.c").write_text(f"{before}void c_{function}({after.replace('r0[0] = ', 'r0[0] = 1e-6f + ', 1)}")
    (tmp_path / "main.c").write_text(f'#include "c.h"\nint main(void) {{ return c_{test}(); }}')
    subprocess.run(["gcc", "main.c", *sources, "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode > 0


def test_without_an_observer_an_update_is_a_step_that_remembers_its_input():
    controller, previous = complete(), np.zeros(2)
    run = controller.start()
    for x in crane().states.sample(np.random.default_rng(0), 20):
        previous = controller([*x, 1.2, *previous])
        assert run(x, {"weight": 1.2}).tolist() == previous.tolist() == run.input.tolist()
    run.input = [-3, 0]
    assert run([-2, -1], [1])[0] == pytest.approx(-1, abs=1e-5)
    with pytest.raises(gpc.Error, match=r"parameters must be one number for each of \['weight'\]"):
        run([0, 0])


def test_a_lost_reading_is_bridged_for_a_while_and_then_the_input_rests():
    controller = controller_of(formula_of(lag()))
    run, rest, good = controller.start(), controller.formula.rest[0], controller([0.5, 0.2])[0]
    inputs = [run(y)[0] for y in [[np.nan, 0.2], [0.5, 0.2], *[[np.nan, 0.2]] * 4]]
    assert inputs == [rest, good, good, good, good, rest] != [rest] * 6
    assert run.status == 2
    assert run.argument.tolist() == [0.5, np.float32(0.2)]
    assert run([0.5, 0.2]) == good and run.status == 0


def test_python_control_and_the_closed_loop_carry_an_observers_memory():
    control = pytest.importorskip("control")
    controller, plant = complete(True), crane(outputs=["angle"], delay=1)
    result = gpc.forecast(gpc.UncertainPlant(plant), controller, x0=[0.4, 0], steps=30, parameters={"weight": 1.0})
    readings, run = result.runs.states[0, :-1, 0], controller.start()
    inputs = np.array([run(y, 1.0) for y in readings])
    assert np.array_equal(result.runs.inputs[0, 1:], inputs[:-1])
    response = control.input_output_response(
        gpc.interop.to_control(controller), 0.1 * np.arange(30), [readings, np.ones(30)]
    )
    np.testing.assert_allclose(response.outputs.T, inputs, atol=1e-6)


@pytest.mark.parametrize(("units", "seed"), [((8,), 0), ((16, 8), 1)])
def test_the_c_of_a_ridge_law_computes_its_expression(units, seed):
    plant = crane()
    controller = controller_of(formula_of(plant, ridge_law(plant, units=units, noise=0.1, seed=seed)))
    arguments = controller.formula.box.sample(np.random.default_rng(seed), 50)
    expected = gpc.interop.to_casadi(controller).map(50)(arguments.T).full().T
    np.testing.assert_allclose(controller(arguments), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["rational", "ridges"])
def test_stored_files_of_format_2_give_their_recorded_bits(name):
    stored = gpc.load(Path(__file__).with_name(f"format-2-{name}.gpc"))
    assert stored.compiled.reproduces(stored.vectors)
    assert stored.compiled.check.reproduces(stored.vectors["checks"])
    assert ("updates" in stored.vectors) == (stored.formula.constraints is not None) == (name == "ridges")


def test_a_file_keeps_every_part_and_needs_no_heavy_library(tmp_path):
    controller = complete(True)
    controller.save(tmp_path / "c.gpc")
    assert gpc.load(tmp_path / "c.gpc").c_files("c") == controller.c_files("c")
    script = (
        "import sys, gpcontrol; c = gpcontrol.load(sys.argv[1]); run = c.start(); run([0.1], [1]);"
        "c.check(run.argument); assert not {'casadi', 'scipy', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "c.gpc"], check=True)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("formula basis", "other"),
        ("formula law layers 1", [[0.0]] * 8),
        ("formula law scale", [1.0]),
        ("formula law rest powers", [[1e9]]),
        ("formula ranges 0 limits", [0]),
        ("formula constraints values nodes 0", ["input", 0, 99]),
        ("formula constraints values nodes 0", ["constant", "0; abort()"]),
        ("formula constraints slopes outputs 0", [0] * 99),
        ("formula constraints rate_limits", [None, None]),
        ("formula check model nodes 0", ["sin", 5]),
        ("formula check model nodes 0", ["system", 0]),
        ("formula check model outputs 0", [0]),
        ("formula check margins", [[0.0]] * 8),
        ("formula check latest", "1); abort(); (1"),
        ("formula observer delay", -1),
        ("formula observer readings columns 0", 99),
        ("formula observer covariance initial", [1.0]),
        ("vectors updates given", [[0.0]]),
        ("vectors checks codes", ["abort()"]),
    ],
)
def test_a_file_that_would_make_unsafe_c_is_refused(place, value, tmp_path):
    holder = content = json.loads(complete(True).document())["content"]
    *parents, last = (int(key) if key.isdigit() else key for key in place.split())
    for key in parents:
        holder = holder[key]
    holder[last] = value
    storage.write_document(tmp_path / "c.gpc", "controller", 2, content)
    with pytest.raises(gpc.Error, match="altered"):
        gpc.load(tmp_path / "c.gpc")


@pytest.mark.parametrize("name", ["delay-and-load", "idle-input"])
def test_stored_observers_of_format_2_give_the_recorded_bits_of_a_run_and_hear_the_input(name, tmp_path):
    path = Path(__file__).with_name(f"format-2-{name}.gpc")
    stored, (y, p) = gpc.load(path), ([0.1], [1.0] if name == "delay-and-load" else None)
    assert len(stored.vectors["updates"]["given"]) == 60 and stored.compiled.reproduces(stored.vectors)
    stored.save(tmp_path / "again.gpc")
    assert gpc.load(tmp_path / "again.gpc").c_files("c") == stored.c_files("c")
    idle, resumed, pushed = stored.start(), stored.start(previous_input=[2]), stored.start()
    for run in (idle, resumed, pushed):
        run(y, p)
    assert resumed.argument[1] - idle.argument[1] == pytest.approx(0.4 if p else 0.13, abs=0.01)
    pushed.input = pushed.input + 1
    idle(y, p), pushed(y, p)
    assert pushed.argument[1] - idle.argument[1] == pytest.approx(0.1, abs=1e-4)
