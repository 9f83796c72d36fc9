"""A routine's C, its graph and its budget, each against something that does not come from the routine."""

import shutil
import subprocess

import casadi as ca
import cortex_m4
import numpy as np
import pytest

from gpcontrol import expr, native

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-fno-math-errno"]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


def cholesky(n):
    r = expr.Routine("cholesky", "Returns the row whose pivot is not positive, or -1.")
    matrix, factor = r.input("matrix", (n, n)), r.output("factor", (n, n))
    factor[:] = 0.0
    failed = r.variable("failed", -1)
    for i in r.loop(n):
        for j in r.loop(i + 1):
            rest = r.let("rest", matrix[i, j] - r.sum(j, lambda k, i=i, j=j: factor[i, k] * factor[j, k]))
            with r.when(j < i):
                factor[i, j] = rest / factor[j, j]
            with r.otherwise():
                with r.when(rest > 0):
                    factor[i, i] = rest.sqrt()
                with r.otherwise():
                    failed.set(i)
        r.leave_if(failed >= 0)
    return r.returns(failed)


def by_hand(matrix):
    factor = np.zeros_like(matrix)
    for i in range(len(matrix)):
        factor[i, :i] = np.linalg.solve(factor[:i, :i], matrix[i, :i])
        if (rest := matrix[i, i] - factor[i] @ factor[i]) <= 0:
            return factor, i
        factor[i, i] = np.sqrt(rest)
    return factor, -1


def compiled(routine, precision="float64"):
    head = expr.c_declaration(routine, "t", precision)
    library = native.load(expr.c_source([routine], "t", precision), head + ";")
    return lambda *arrays: getattr(library.lib, f"t_{routine.name}")(*map(library.pointer, arrays))


def tangle(size, operations, seed=0):
    """A long random graph, many of whose values live long."""
    rng, x = np.random.default_rng(seed), ca.SX.sym("x", size)
    values = x.elements()
    for k in range(operations):
        a, b = (values[-1 - int(i)] for i in rng.integers(size, size=2))
        values.append(
            [0.4 * a - 0.5 * b, ca.sin(a * b), ca.if_else(a < b, 0.3 * a, 1 + 0.1 * b), a / (2 + b * b)][k % 4]
        )
    return expr.to_graph(ca.Function("tangle", [x], [ca.vertcat(*values[-size + 2 :], x[0], 2.5)]))


def test_the_c_and_the_graph_both_follow_loops_branches_and_exits():
    routine, rng, seen = cholesky(5), np.random.default_rng(0), set()
    in_c, as_graph = compiled(routine), expr.from_graph(expr.unrolled(routine))
    for _ in range(60):
        root = rng.normal(size=(5, 5))
        matrix, found = root @ root.T - rng.choice([0, 1, 4]) * np.eye(5), np.empty((5, 5))
        factor, failed = by_hand(matrix)
        assert in_c(matrix, found) == failed
        np.testing.assert_allclose(found, factor, rtol=1e-7, atol=1e-9)
        same, code = as_graph(matrix.ravel())
        assert (same.full().ravel().tolist(), code) == (found.ravel().tolist(), failed)
        seen.add(failed)
    assert len(seen) > 3


def test_an_index_that_is_computed_picks_and_changes_one_row():
    double = expr.Routine("double", inline=True)
    row, gain = double.inout("row", 2), double.scalar("gain")
    row[:] = [gain * entry for entry in row]
    r = expr.Routine("pick")
    which, rows, picked = r.input("which", 1), r.inout("rows", (3, 2)), r.output("picked", 1)
    index = r.let("index", expr.where(which[0] >= 2, 2, expr.where(which[0] >= 1, 1, 0)))
    r.call(double, rows.row(index), 2)
    picked[0] = expr.table("numbers", [5.0, 6.0, 7.0])[expr.table("order", [2, 0, 1])[index]]
    in_c, as_graph = compiled(r), expr.from_graph(expr.unrolled(r))
    for given, index in [(-4, 0), (1.7, 1), (2, 2), (1e30, 2), (np.nan, 0)]:
        rows, picked, expected = np.arange(1.0, 7), np.empty(1), np.arange(1.0, 7) * np.repeat(1 + np.eye(3)[index], 2)
        from_graph = [part.full().ravel().tolist() for part in as_graph(given, rows)]
        in_c(np.array([given], float), rows, picked)
        assert from_graph == [rows.tolist(), picked.tolist()] == [expected.tolist(), [[7, 5, 6][index]]]


def test_a_long_graph_keeps_its_bits_in_little_stack_and_may_work_in_place():
    graph = tangle(12, 500)
    routine, x = expr.routine_of(graph, "tangle"), np.random.default_rng(1).normal(size=12)
    plain = native.load(
        expr.with_elementary(
            expr.c_function(graph, "f") + "void g(double *x, double *y) { f(x, y); }", vectorised=False
        ),
        "void g(double *, double *);",
        flags=["-O1"],
    )
    plain.lib.g(plain.pointer(x), plain.pointer(expected := np.empty(12)))
    compiled(routine)(x, x)
    assert x.tolist() == expected.tolist()
    longer = expr.routine_of(tangle(12, 10_000), "longer")
    assert expr.stack_bytes(longer, "float32") < 1.3 * expr.stack_bytes(routine, "float32") < 3000


def test_an_integrator_is_of_fourth_order_and_its_code_does_not_grow_with_its_substeps():
    x, rate = ca.SX.sym("x", 2), ca.SX.sym("rate")
    turning = expr.to_graph(ca.Function("f", [x, rate], [rate * ca.vertcat(-x[1], x[0])]))
    errors, sizes = [], []
    for substeps in (5, 50):
        routine, state = expr.Integrator(turning, 0.5, substeps, rk4=True).routine("turn"), np.array([1.0, 0.0])
        compiled(routine)(state, np.array([2.0]))
        errors.append(np.linalg.norm(state - [np.cos(1), np.sin(1)]))
        sizes.append(len(expr.c_source([routine], "t", "float32")))
    assert errors == pytest.approx([5.0**-4 / 120, 50.0**-4 / 120], rel=0.02)
    assert sizes[1] < 1.01 * sizes[0]


def test_the_count_of_operations_follows_uneven_loops():
    r = expr.Routine("triangle")
    matrix, x, y = r.input("matrix", (20, 20)), r.input("x", 20), r.output("y", 20)
    for i in r.loop(20):
        y[i] = r.sum(i + 1, lambda j, i=i: matrix[i, j] * x[j])
    assert expr.operations(r) == 20 * 21


@needs_gcc
@pytest.mark.parametrize("compiler", [["gcc", "-O3"], [*cortex_m4.ZIG, "-O2", "-fno-stack-protector"]])
def test_copies_and_fills_become_no_library_calls(compiler, tmp_path):
    state = expr.Record("state", {"queue": expr.Field(400), "count": expr.Field((), kind="int")})
    r = expr.Routine("shift")
    s, u = r.record("s", state), r.output("u", 300)
    r.input("unused", 0)
    s["queue"][:-1] = s["queue"][1:]
    u[:] = 0.0
    u[:200] = expr.table("first", np.arange(200.0))
    s.number("count").set(s.number("count") + 1)
    source = "#include <stdint.h>\n" + expr.c_record(state, "t", "float32") + expr.c_source([r], "t", "float32")
    (tmp_path / "t.c").write_text(source)
    subprocess.run([*compiler, *STRICT, "-c", "t.c", "-o", "t.o"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["nm", "-u", "t.o"], cwd=tmp_path) == b""


def test_mistakes_in_writing_a_routine_are_caught():
    r = expr.Routine("wrong")
    x, y = r.input("x", 3), r.output("y", 3)
    for mistake in (lambda: x.__setitem__(0, 1.0), lambda: bool(x[0] > 0), lambda: r.call(cholesky(2), x, y)):
        with pytest.raises(TypeError):
            mistake()
    for i in r.loop(3):
        y[i] = x[i + 1]
    with pytest.raises(IndexError, match="x has no entry 3"):
        expr.unrolled(r)
