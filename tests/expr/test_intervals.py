"""Every operation's bounds, against Arb's ball arithmetic, exact rationals and the compiled C."""

import functools
import math
import operator
from fractions import Fraction

import casadi as ca
import flint
import numpy as np
import pytest
from flint import arb

from gpcontrol import expr, native
from gpcontrol.expr._c import OPERATIONS

flint.ctx.prec = 400
RATIONAL = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "neg": operator.neg,
    "sq": lambda a: a * a, "twice": lambda a: 2 * a, "inv": lambda a: 1 / a, "fabs": abs, "fmin": min, "fmax": max,
    "floor": math.floor, "ceil": math.ceil, "sign": lambda a: (a > 0) - (a < 0), "lt": operator.lt, "le": operator.le,
    "eq": operator.eq, "ne": operator.ne, "not": operator.not_, "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b), "if_else_zero": lambda a, b: b if a else 0,
    "fmod": lambda a, b: a - b * math.trunc(a / b), "remainder": lambda a, b: a - b * round(a / b),
    "copysign": lambda a, b: -abs(a) if b < 0 else abs(a),
}  # fmt: skip
BALLS = {"hypot": lambda a, b: (a * a + b * b).sqrt(), "pow": operator.pow, "constpow": operator.pow}
AWKWARD = [0, 1, -1, 0.5, -0.5, 2, 3, -2, -3, math.pi, math.pi / 2, -math.pi / 2, 1e-300, -1e-300, 1e300, 709.7, -745]


def graph_of(name):
    operands = [0, 1][: 1 + ("{1}" in OPERATIONS[name])]
    return {"inputs": [2], "nodes": [["input", 0, 0], ["input", 0, 1], [name, *operands]], "outputs": [[2]]}


def boxes(count, precision="float64"):
    """Boxes (count, 2) of all sizes and widths, many with an end where some operation changes its ways."""
    rng, shape = np.random.default_rng(0), (count, 2)
    scales = 10 ** (rng.normal(size=shape) * rng.choice([0.3, 0.3, 2, 30], shape))
    end = np.where(rng.random(shape) < 0.3, rng.choice(AWKWARD, shape), rng.normal(size=shape) * scales)
    other = end + rng.normal(size=shape) * rng.choice([0, 0, 1e-15, 1e-6, 0.01, 0.3, 3], shape)
    low, high = np.sort(np.clip([end, other], *np.array([-0.5, 0.5]) * np.finfo(precision).max), axis=0)
    shares = [0, 1, *rng.random((2, *shape)), rng.integers(0, 2, shape)]
    inside = [low * (1 - share) + high * share for share in shares] + [np.rint(low), 0 * low]
    return [np.clip(part, low, high).astype(precision).astype(float) for part in (low, high, np.array(inside))]


def holds(name, point, low, high):
    """Whether the exact value at the point is defined and within the bounds."""
    operands = [float(x) for x in point[: len(graph_of(name)["nodes"][2]) - 1]]
    if name in RATIONAL:
        try:
            return Fraction(low) <= RATIONAL[name](*map(Fraction, operands)) <= Fraction(high)
        except ZeroDivisionError:
            return False
    value = (BALLS.get(name) or getattr(arb, name))(*map(arb, operands))
    return value.is_finite() and not (value < arb(float(low)) or value > arb(float(high)))


@pytest.mark.parametrize("name", OPERATIONS)
def test_bounds_hold_the_exact_value(name):
    low, high, points = boxes(400)
    below, above = (side[:, 0] for side in expr.Tape(graph_of(name)).enclose(low, high))
    known = np.flatnonzero(~np.isnan(below))
    assert len(known) > 40
    for row in known:
        assert all(holds(name, point, below[row], above[row]) for point in points[:, row]), (low[row], high[row])


@pytest.mark.parametrize("name", OPERATIONS)
def test_bounds_on_a_point_are_tight(name):
    point = np.array([[1.7 if name == "acosh" else 0.7, 0.3]])
    below, above = expr.Tape(graph_of(name)).enclose(point, point)
    assert 0 <= above - below < 1e-11


@functools.cache
def compiled(precision):
    real = native.C_TYPES[precision]
    nodes = [["input", 0, 0], ["input", 0, 1], *(graph_of(name)["nodes"][2] for name in OPERATIONS)]
    graph = {"inputs": [2], "nodes": nodes, "outputs": [range(2, len(nodes))]}
    head = f"void many(int n, {real} *x, {real} *y)"
    source = expr.c_function(graph, "one", precision=precision)
    source += f"{head} {{ for (int i = 0; i < n; i++) one(x + 2 * i, y + {len(OPERATIONS)} * i); }}"
    source = expr.with_elementary(source, precision=precision, vectorised=False)
    return graph, native.load(source, f"{head};", flags=["-O1"])


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_bounds_with_a_precision_hold_what_the_c_computes(precision):
    (graph, library), (low, high, points) = compiled(precision), boxes(20_000, precision)
    below, above = expr.Tape(graph, precision=precision).enclose(low, high)
    for inside in points.astype(precision):
        computed = np.empty(below.shape, precision)
        library.lib.many(len(inside), library.pointer(inside), library.pointer(computed))
        missed = ~(np.isnan(below) | ((below <= computed) & (computed <= above)))
        assert not [(list(OPERATIONS)[k], inside[row]) for row, k in np.argwhere(missed)[:5]]


FORMS = """
void linear(const Tape *tape, int count, const double *boxes, double *results)
{
    for (int row = 0; row < count; row++, boxes += 4, results += 6) {
        double slopes[2][4] = {{0}}, room[3 * 4];
        Form inputs[2], forms[3];
        for (int i = 0; i < 2; i++) {
            inputs[i] = plain(between(boxes[i], boxes[2 + i]));
            inputs[i].span = slopes[i][i] = inputs[i].error, inputs[i].error = 0, inputs[i].slopes = slopes[i];
        }
        run_forms(tape, inputs, forms, room, 4);
        results[0] = forms[2].centre, results[1] = forms[2].error;
        for (int i = 0; i < 2; i++)
            results[2 + i] = inputs[i].centre, results[4 + i] = slopes[i][i] ? forms[2].slopes[i] / slopes[i][i] : 0;
    }
}
"""


@pytest.fixture(scope="module")
def planes():
    head = "void linear(const Tape *, int, const double *, double *);"
    library = native.load(expr.with_forms(FORMS), expr.TAPE_TYPES + head, flags=["-O1"])

    def of(name, low, high):
        tape, given, results = expr.Tape(graph_of(name)), np.hstack([low, high]), np.empty((len(low), 6))
        struct = library.ffi.new("Tape *", tape.fields(library))
        library.lib.linear(struct, len(low), library.pointer(given), library.pointer(results))
        return results

    return of


@pytest.mark.parametrize("name", OPERATIONS)
def test_affine_forms_hold_the_exact_value(name, planes):
    low, high, points = boxes(250)
    results = planes(name, low, high)
    for row in np.flatnonzero(np.isfinite(results).all(axis=1)):
        centre, error, a, b, slope_a, slope_b = map(Fraction, results[row])
        for x, y in points[:, row]:
            plane = centre + slope_a * (Fraction(x) - a) + slope_b * (Fraction(y) - b)
            ends = np.nextafter([float(plane - error), float(plane + error)], [-np.inf, np.inf])
            assert holds(name, (x, y), *ends), (low[row], high[row])


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_error_of_an_affine_form_is_of_second_order(name, planes):
    point = np.array([[1.7 if name == "acosh" else 0.7, 0.3]])
    assert planes(name, point - 1e-5, point + 1e-5)[0, 1] < 1e-7


@pytest.mark.parametrize(
    ("function", "low", "high", "bounds"),
    [
        (lambda x: ca.sqrt(x), -1e-9, 1, None),
        (lambda x: 1 / x, -1, 1, None),
        (lambda x: ca.tan(x), 1, 2, None),
        (lambda x: ca.fmax(ca.log(x), 0) * 2, -1, 1, None),
        (lambda x: ca.log(x) < 5, -1, 1, (0, 1)),
        (lambda x: ca.if_else(x > 0, ca.sqrt(x), 3), -2, -1, (3, 3)),
        (lambda x: ca.if_else(x > 0, 5 + x, 5 - x), -0.1, 0.1, (4.9, 5.1)),
        (lambda x: ca.sqrt(2 * ca.fmax(x, 0)), -1, 2, (0, 2)),
        (lambda x: ca.fmin(x, np.inf), -1, 2, (-1, 2)),
        (lambda x: ca.exp(-(((x - 0.123) / 1e-9) ** 2)), -1, 1, (0, 1)),
    ],
)
def test_poles_branches_and_spikes(function, low, high, bounds):
    x = ca.SX.sym("x")
    tape = expr.Tape(expr.to_graph(ca.Function("f", [x], [function(x)])))
    found = np.ravel(tape.enclose(np.array([[low]]), np.array([[high]])))
    np.testing.assert_allclose(found, bounds or (np.nan, np.nan), atol=1e-12)
