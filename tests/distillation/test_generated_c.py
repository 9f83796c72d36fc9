import functools
import shutil
import subprocess

import cortex_m4
import numpy as np
import pytest
from teachers import attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol import native

K = gpc.kernels
KERNELS = {
    "default": None,
    "squared exponential": K.SquaredExponential(lengthscale=[0.7, 1.2]),
    "matern 1/2": K.Matern(nu=0.5),
    "matern 3/2": K.Matern(nu=1.5),
    "matern 5/2": K.Matern(nu=2.5),
    "arcsine": K.Arcsine(lengthscale=0.5),
    "linear": K.Linear(),
    "sum of products": K.Arcsine(lengthscale=0.5) + K.Linear(on=[1]) * K.SquaredExponential(on=[0]),
}
CASES = [(name, "float32") for name in KERNELS] + [("default", "float64"), ("sum of products", "float64")]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
BUILDS = {
    "gcc -O0, sanitized": ["gcc", *STRICT, "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    # GNU mode contracts to fused multiply-adds unless the code forbids it.
    "gcc -O3": ["gcc", "-Wall", "-Wextra", "-Werror", "-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast"],
    "zig cc": [*cortex_m4.ZIG, *STRICT, "-O2", "-march=native"],
}
DRIVER = """
#include <stdio.h>
#include "controller.h"
int main(void) {
    REAL x[CONTROLLER_NX], u[CONTROLLER_NU], status;
    while (fread(x, sizeof x, 1, stdin)) {
        status = (REAL)controller_step(x, u);
        fwrite(u, sizeof u, 1, stdout);
        fwrite(&status, sizeof status, 1, stdout);
    }
    return controller_selftest();
}
"""

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")


@functools.cache
def distilled(kernel="default", precision="float32"):
    return attempt(teacher(), kernel=KERNELS[kernel], precision=precision, max_points=40, max_solves=2500)


def states(controller, count=10_000):
    box = controller.formula.box
    points = box.centre + 1.1 * box.radius * np.random.default_rng(0).uniform(-1, 1, (count, len(box)))
    return points.astype(controller.precision)


def run_c(controller, folder, compiler, arguments):
    controller.export_c(folder)
    (folder / "main.c").write_text(DRIVER)
    real = f"-DREAL={native.C_TYPES[controller.precision]}"
    subprocess.run(
        [*compiler, real, "main.c", "controller.c", "controller_selftest.c", "-lm", "-o", "main"],
        cwd=folder,
        check=True,
    )
    done = subprocess.run(
        [folder / "main"], input=arguments.astype(controller.precision).tobytes(), stdout=subprocess.PIPE
    )
    table = np.frombuffer(done.stdout, controller.precision).reshape(len(arguments), -1)
    return table[:, :-1], table[:, -1], done.returncode


@needs_gcc
@pytest.mark.parametrize(("kernel", "precision"), CASES)
def test_every_compiler_gives_the_bits_that_python_gives(kernel, precision, tmp_path):
    controller = distilled(kernel, precision)
    arguments = states(controller)
    for build, compiler in BUILDS.items():
        inputs, _, selftest = run_c(controller, tmp_path, compiler, arguments)
        assert inputs.tobytes() == controller(arguments).astype(precision).tobytes(), build
        assert selftest == 0, build


@needs_qemu
@pytest.mark.parametrize(("kernel", "precision"), CASES)
def test_a_cortex_m4_gives_the_bits_that_python_gives(kernel, precision, tmp_path):
    controller = distilled(kernel, precision)
    arguments = states(controller)
    board = cortex_m4.run(controller, arguments, tmp_path)
    assert board.inputs.tobytes() == controller(arguments).astype(precision).tobytes()
    assert board.selftest == 0


@pytest.mark.parametrize(("kernel", "precision"), CASES)
def test_the_c_computes_the_formula(kernel, precision):
    controller = distilled(kernel, precision)
    arguments = states(controller, 300)
    expected = gpc.interop.to_casadi(controller).map(300)(arguments.T.astype(float)).full().T
    np.testing.assert_allclose(controller(arguments), expected, atol=1e-4 if precision == "float32" else 1e-11)
    assert controller.certificate.certified or kernel in ("linear", "matern 1/2")


@needs_gcc
def test_statuses_and_limits_for_any_argument(tmp_path):
    controller = distilled()
    arguments = np.array([[0.3, 1], [0.3, 7], [3e38, -3e38], [np.nan, 0], [0.5, -np.inf], [0.3, 1]])
    inputs, statuses, _ = run_c(controller, tmp_path, BUILDS["gcc -O0, sanitized"], arguments)
    assert statuses.tolist() == [0, 1, 1, 2, 2, 0]
    assert inputs[:, 0].tolist() == [*controller([[0.3, 1], [0.3, 1], [1, -1]])[:, 0], 0, 0, inputs[0, 0]]


@needs_gcc
def test_the_c_never_breaks_a_rate_limit(tmp_path):
    plant = lag(rate_limits={"u": 0.3})
    controller = attempt(teacher(lambda a: np.clip(wavy(a), a[2] - 0.3, a[2] + 0.3), plant))
    assert controller.certificate.certified
    arguments = np.random.default_rng(0).uniform(-1, 1, (100_000, 3)) * [3, 3, 1]
    arguments[:100, 0] = np.nan
    inputs = run_c(controller, tmp_path, BUILDS["gcc -O3"], arguments)[0][:, 0].astype(float)
    for previous in (arguments[:, 2], arguments[:, 2].astype(np.float32)):
        assert 0.2999 < np.abs(inputs - previous).max() <= 0.3


@needs_gcc
@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only", "-funsafe-math-optimizations"])
def test_fast_math_does_not_compile(flag, tmp_path):
    distilled().export_c(tmp_path)
    done = subprocess.run(["gcc", flag, "-c", "controller.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "fast-math" in done.stderr


@needs_gcc
def test_the_selftest_notices_other_arithmetic(tmp_path):
    (tmp_path / "main.c").write_text('#include "c.h"\nint main(void) { return c_selftest(); }')
    source = distilled().export_c(tmp_path, name="c")[0]
    source.write_text(source.read_text().replace("(v0 * v0)", "((double)v0 * v0)"))
    subprocess.run(["gcc", "main.c", "c.c", "c_selftest.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode > 0


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_two_controllers_with_awkward_signal_names_link_into_cpp(tmp_path):
    left = attempt(teacher(plant=lag(["θ ??/", "a*/b /*\\", "<b>\n=1+1"])))
    left.export_c(tmp_path, name="left")
    distilled().export_c(tmp_path, name="right")
    (tmp_path / "main.cpp").write_text(
        '#include "left.h"\n#include "right.h"\n'
        "int main() { float x[LEFT_NX] = {}, u[RIGHT_NU];"
        "return left_step(x, u) + right_step(x, u) + left_selftest(); }"
    )
    subprocess.run(["gcc", *STRICT, "-c", *map(str, tmp_path.glob("*.c"))], cwd=tmp_path, check=True)
    subprocess.run(["g++", "main.cpp", *map(str, tmp_path.glob("*.o"))], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0
    assert "θ" in (tmp_path / "left.h").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["2-tank", "int", "class", "", "a b", "θ", "../x", "x\n", "math", "_x"])
def test_bad_export_names_are_refused(name, tmp_path):
    with pytest.raises(gpc.Error, match="name"):
        distilled().export_c(tmp_path, name=name)
    assert not list(tmp_path.iterdir())
