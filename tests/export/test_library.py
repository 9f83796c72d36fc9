"""The library as its users meet it: under CMake, on an 8-bit AVR, under Arduino's builder, and when exported again."""

import dataclasses
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from formulas import complete, controller_of, crane, format_1, formula_of, previewing, with_check

import gpcontrol as gpc
from gpcontrol.controller import CompiledFormula, Guard, Intervention
from gpcontrol.controller._update import first_memory
from gpcontrol.examples import pendulum as pendulum_problem

ARDUINO = Path("/usr/share/arduino/hardware")
WARNINGS = "-Wall -Wextra -Wshadow -Werror"
SIMAVR = ["simavr", "-m", "atmega328p", "-f", "16000000"]


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def run(*command, succeeds=True, **options):
    """What the command prints."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300, **options)
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def cmake(source, *options):
    run("cmake", "-S", source, "-B", source / "build", *options)
    return run("cmake", "--build", source / "build")


def ctest(source, succeeds=True):
    return run("ctest", "--verbose", "--no-tests=error", cwd=source / "build", succeeds=succeeds)


def cmake_for_avr(source):
    target = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=avr-gcc"]
    # No other warning tells that a pointer to RAM was taken for one to flash.
    flags = f"-DCMAKE_C_FLAGS=-mmcu=atmega328p -Os {WARNINGS} -Waddr-space-convert"
    return cmake(source, *target, flags, f"-DCMAKE_CROSSCOMPILING_EMULATOR={';'.join(SIMAVR)}")


def edit(path, old, new):
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def pendulum():
    return gpc.distill(pendulum_problem.mpc, risk=0.05, confidence=0.9, workers=1)


def guarded():
    formula = complete().formula
    margins = 2 * formula.check.margins[[*range(len(formula.check.margins)), -1]]
    formula = dataclasses.replace(formula, guard=Guard(margins, formula.check.latest, crane().rate_limits))
    controller = controller_of(formula)
    cases = [[*first_memory(formula), 0.1, 0, 1, push, 0] for push in (0.5, 3)]
    controller.vectors["guards"] = CompiledFormula(formula).guard.record(np.array(cases))
    return controller


def uncertified():
    controller = controller_of(format_1().formula)
    controller.certificate = dataclasses.replace(controller.certificate, certified=False)
    return controller


@needs("cmake", "make", "cc")
def test_on_its_own_it_passes_ctest_until_a_number_is_changed(tmp_path):
    folder = tmp_path / "a folder"
    complete(True).export_library(folder, name="test")  # A name that CMake keeps for itself.
    cmake(folder, f"-DCMAKE_C_FLAGS={WARNINGS} -pedantic")
    assert "test: the self-test passed" in ctest(folder)
    edit(folder / "src/test.c", "u[0] = y[0];", "u[0] = y[0] * 1.000001f;")
    run("cmake", "--build", folder / "build")
    assert "FAILED" in ctest(folder, succeeds=False)


PROJECT = """cmake_minimum_required(VERSION 3.16)
project(plant LANGUAGES CXX)
add_compile_options(-Ofast -march=native -ffp-contract=fast -funsafe-math-optimizations -flto)
add_link_options(-O3 -march=native -ffp-contract=fast -flto)
set(CMAKE_UNITY_BUILD ON)
add_subdirectory(m)
include(FetchContent)
FetchContent_Declare(second SOURCE_DIR ${CMAKE_SOURCE_DIR}/m_selftest)
FetchContent_MakeAvailable(second)
add_executable(plant plant.cpp)
target_link_libraries(plant PRIVATE gpcontrol::m gpcontrol::m_selftest)
"""
PROGRAM = """#include <m.h>
#include <m_selftest.h>
#ifndef __FAST_MATH__
#error "The project lost its own flags."
#endif
int main() { return m_selftest() + m_check_selftest() + m_selftest_selftest(); }
"""


@needs("cmake", "make", "gcc", "g++")
def test_two_keep_their_bits_in_one_project_of_fast_cpp(tmp_path):
    complete().export_library(tmp_path / "m", name="m")  # Also the name of C's library of mathematics.
    format_1("given-kernel").export_library(tmp_path / "m_selftest", name="m_selftest")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "plant.cpp").write_text(PROGRAM)
    assert cmake(tmp_path, "-DCMAKE_C_COMPILER=gcc", "-DCMAKE_CXX_COMPILER=g++").count("executable") == 1
    run(tmp_path / "build/plant")


@needs("gcc")
@pytest.mark.parametrize("make", [lambda: complete(True), guarded, lambda: controller_of(previewing(ahead=3))])
def test_the_main_loop_follows_the_rule_as_python_does(make, tmp_path):
    controller, acting, fallback = make(), [0.5, -0.25], [0.25, 0.0]
    controller.export_library(tmp_path, name="c")
    edit(tmp_path / "extras/main.c", "u[0] = 0.0f;", "u[0] = 0.5f;")
    edit(tmp_path / "extras/main.c", "u[1] = 0.0f;", "u[1] = -0.25f;")
    edit(tmp_path / "extras/main.c", "(void)u;", "u[0] = 0.25f; u[1] = 0.0f;")
    sources = ["extras/main.c", *tmp_path.glob("src/*.c")]
    run("gcc", "-std=c99", "-pedantic", *WARNINGS.split(), "-Isrc", *sources, "-lm", cwd=tmp_path)

    formula, rng, plant = controller.formula, np.random.default_rng(0), crane()
    loop, x, sent, lines, expected = controller.start(previous_input=acting), np.array([0.3, 0]), acting, [], []
    for t in range(120):
        y, p = np.resize(x, len(formula.interface.states)), np.ones(len(formula.interface.given))
        y, wanted = np.float32(y + {60: np.nan, 80: 1.8}.get(t, 0)), np.float32(rng.uniform(-1, 1, 2))
        p = np.float32(p + rng.uniform(0, 0.01, len(p)))
        u = loop.guard(y, wanted, p) if formula.guard else loop(y, p)
        if formula.guard:
            trusted = loop.intervened < Intervention.REFUSED
        else:
            trusted = loop.status < 2 and (formula.check is None or controller.check(loop.argument))
        if not trusted:
            loop.input = u = fallback
        lines.append(" ".join(map(str, [*y, *p, *(wanted if formula.guard else [])])))
        expected.append("".join(f"{value:.9g} " for value in u) + ("trusted" if trusted else "fallback"))
        x, sent = plant.step(x, u if formula.observer is None else sent, [1.0]), u
    assert {line.split()[-1] for line in expected} == {"trusted", "fallback"}
    assert run(tmp_path / "a.out", input="\n".join(lines)).splitlines() == expected


@needs("cmake", "make", "avr-gcc", "simavr")
def test_the_pendulum_passes_on_an_8_bit_avr_with_its_tables_in_flash(pendulum, tmp_path):
    pendulum.export_library(tmp_path, name="pendulum")
    cmake_for_avr(tmp_path)
    printed = ctest(tmp_path)
    assert "pendulum: the self-test passed" in printed
    assert int(re.search(r"RAM to spare: (\d+)", printed)[1]) > 1400  # Of 2,048. The tables would take 700 more.


@needs("avr-gcc", "simavr")
def test_an_observer_passes_on_an_avr_unless_its_stack_meets_the_variables(tmp_path):
    complete(True).export_library(tmp_path, name="c")
    compiler = ["avr-gcc", "-mmcu=atmega2560", "-Os", "-Isrc", "-Werror=addr-space-convert"]
    run(*compiler, "-c", "extras/selftest.c", *tmp_path.glob("src/*.c"), cwd=tmp_path)

    def printed_beside(count):
        """So many bytes that nothing reads lie between the variables and the stack."""
        (tmp_path / "filler.c").write_text(f'char filler[{count}] __attribute__((section(".noinit")));')
        run(*compiler, "filler.c", *tmp_path.glob("*.o"), cwd=tmp_path)
        return run("simavr", "-m", "atmega2560", "-f", "16000000", tmp_path / "a.out")

    spare = int(re.search(r"RAM to spare: (\d+)", printed_beside(1))[1])
    assert "self-test passed" in printed_beside(spare)
    assert "FAILED, too little RAM" in printed_beside(spare + 1)


@needs("avr-gcc")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: format_1("given-kernel"), "Distil it again with precision float32"),
        (lambda: controller_of(previewing(units=(64, 64, 48, 32))), "64 KB that an AVR can reach"),
    ],
)
def test_a_controller_that_no_avr_can_run_says_why(make, reason, tmp_path):
    make().export_library(tmp_path, name="c")
    assert reason in run("avr-gcc", "-mmcu=atmega2560", "-E", "-o", "c.i", "src/c.c", cwd=tmp_path, succeeds=False)


@needs("arduino-builder", "simavr")
@pytest.mark.skipif(not (ARDUINO / "arduino/avr").is_dir(), reason="Debian's arduino-core-avr is not installed")
def test_arduino_builds_both_sketches_and_an_uno_runs_them(pendulum, tmp_path):
    library = tmp_path / "libraries/pendulum"
    pendulum.export_library(library, name="pendulum")

    def printed_by(sketch, *edits):
        path = shutil.copytree(library / "examples" / sketch, tmp_path / sketch, dirs_exist_ok=True) / f"{sketch}.ino"
        stop = '{ Serial.flush(); cli(); SMCR = 1; asm("sleep"); }'  # This ends the simulation.
        for old, new in [("void loop()\n{", f"void loop()\n{{ static long n; if (++n > 150000) {stop}"), *edits]:
            edit(path, old, new)
        (build := tmp_path / f"{sketch}-build").mkdir(exist_ok=True)
        places = ["-hardware", ARDUINO, "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"]
        # The core of Debian 12 uses this macro, which that release's avr-g++ lacks.
        places += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__", "-libraries", library.parent]
        run("arduino-builder", *places, "-fqbn", "arduino:avr:uno", "-build-path", build, path)
        return re.findall(r"[A-Zp][a-z]+[^.\n]*", run(*SIMAVR, build / f"{sketch}.ino.elf"))

    assert "pendulum: the self-test passed" in printed_by("SelfTest")
    readings = [("y[0] = NAN;", "y[0] = 0.1f;"), ("y[1] = NAN;", "static int n; y[1] = ++n == 3 ? NAN : 0;")]
    count = ("static void send_input", "static int sent;\nstatic void send_input")
    sends = ("(void)u[0];", 'if (++sent > 3 && sent < 7) Serial.println("Sent");')

    def said_if_held_up(before):
        late = (before, f"static bool done; if (sent == 4 && !done) {{ done = true; delay(200); }} {before}")
        printed = printed_by("MainLoop", *readings, count, sends, late)
        return " ".join(line.split()[0] for line in printed if not line.startswith("Loaded"))

    opening = "Started, Trusted Fallback Sent Trusted"
    assert said_if_held_up("send_input(u);") == f"{opening} Sent Too Sent Fallback"
    assert said_if_held_up("if (!started ||") == f"{opening} Too Sent Fallback Sent"


@pytest.mark.parametrize(
    ("dt", "period"), [(5e-5, "50UL"), (0.1, "100000UL"), (3600, "3600000UL"), (2.5e-6, None), (1e7, None)]
)
def test_the_sketch_counts_the_period_or_says_that_it_cannot(dt, period, tmp_path):
    plant = gpc.Plant(None, dt=dt, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})
    controller_of(formula_of(plant)).export_library(tmp_path)
    sketch = (tmp_path / "examples/MainLoop/MainLoop.ino").read_text()
    assert ("#error" in sketch) if period is None else (f"= {period};" in sketch and "#error" not in sketch)
    assert ("millis()" in sketch) == (dt == 3600)


@needs("gcc")
def test_the_names_of_signals_stay_text(tmp_path):
    odd = '*/ oops "${X}" %s θ\n#error ??/ \\'
    plant = gpc.Plant(
        lambda x, u, p: [0.5 * x[0] + u[0]],
        dt=0.1,
        states={f"x {odd}": (-1, 1)},
        inputs={f"u {odd}": (-1, 1)},
        parameters={f"p {odd}": (0, 1)},
    )
    paths = controller_of(with_check(formula_of(plant), plant, latest=5)).export_library(tmp_path, name="c")
    assert {path.suffix for path in paths if b"oops" in path.read_bytes()} == {".h", ".c", ".ino"}
    (tmp_path / "Arduino.h").touch()
    for program in ("extras/main.c", "examples/MainLoop/MainLoop.ino"):
        assert "oops" not in run("gcc", "-Wall", "-Werror", "-I.", "-Isrc", "-E", "-xc", program, cwd=tmp_path)


@needs("cmake", "make", "cc")
def test_an_uncertified_one_builds_but_its_main_loops_do_not(tmp_path):
    uncertified().export_library(tmp_path, name="c")
    cmake(tmp_path)
    (tmp_path / "Arduino.h").touch()
    for program in ("extras/main.c", "examples/MainLoop/MainLoop.ino"):
        command = ["cc", "-I.", "-Isrc", "-E", "-o", "c.i", "-xc", program]
        assert "NOT CERTIFIED" in run(*command, cwd=tmp_path, succeeds=False)


def test_the_manifests_name_the_library_and_an_uncertified_one_says_so(tmp_path):
    controller = uncertified()
    controller.export_library(tmp_path, name="pump")
    properties = dict(line.split("=", 1) for line in (tmp_path / "library.properties").read_text().splitlines())
    manifest = json.loads((tmp_path / "library.json").read_text())
    assert {"version", "author", "maintainer", "paragraph", "url"} < set(properties)
    assert properties["name"] == manifest["name"] == "pump"
    assert (tmp_path / "src" / properties["includes"]).exists()
    for text in (properties["sentence"], manifest["description"], (tmp_path / "CMakeLists.txt").read_text()):
        assert "NOT CERTIFIED" in text
    assert controller.certificate.summary in (tmp_path / "README.md").read_text()
    with pytest.raises(gpc.Error, match="header of Arduino"):
        controller.export_library(tmp_path / "other", name="Stream")


@pytest.mark.parametrize("export", [gpc.Controller.export_library, gpc.Controller.export_c])
def test_exporting_again_leaves_what_a_fresh_export_would_and_the_users_files(export, tmp_path):
    export(complete(True), tmp_path / "again")
    (tmp_path / "again/notes.txt").write_text("mine")
    export(format_1(), tmp_path / "again")
    export(format_1(), tmp_path / "fresh")
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh") | {Path("notes.txt"): b"mine"}


@pytest.mark.parametrize("file", ["CMakeLists.txt", "examples/MainLoop/MainLoop.ino", "src/controller_model.c"])
def test_an_edit_stops_the_next_export_even_in_a_file_that_it_would_delete(file, tmp_path):
    complete().export_library(tmp_path)
    edit(tmp_path / file, "\n", " \n")
    before = contents(tmp_path)
    with pytest.raises(gpc.Error, match=f"{Path(file).name} was changed"):
        format_1().export_library(tmp_path)
    assert contents(tmp_path) == before


def test_it_takes_no_file_of_the_user_or_of_another_library(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/pump_model.c").write_text("mine")
    format_1().export_library(tmp_path, name="pump")
    before = contents(tmp_path)
    assert before[Path("src/pump_model.c")] == b"mine"
    with pytest.raises(gpc.Error, match="belongs to the library exported as pump"):
        format_1().export_library(tmp_path, name="fan")
    with pytest.raises(gpc.Error, match=r"pump_model\.c was not written by gpcontrol"):
        complete().export_library(tmp_path, name="pump")
    assert contents(tmp_path) == before
