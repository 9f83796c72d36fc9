"""The C of a graph agrees with NumPy and CasADi, needs no library, and has the same bits from every compiler."""

import functools
import math
import shutil

import casadi as ca
import numpy as np
import pytest
from scipy import special

from gpcontrol import expr, native

RNG = np.random.default_rng(0)
COUNT = 40_000


def spread(low, high):
    """Both signs, with sizes from 10**low to 10**high."""
    return RNG.choice([-1, 1], COUNT) * 10 ** RNG.uniform(low, high, COUNT)


NEAR_ONE = np.sign(spread(0, 1)) * (1 - np.abs(spread(-7, 0)))
# For each function: its oracle, its arguments, and the most error in units of the last place.
CASES = {
    "exp": (np.exp, [spread(-8, 1.93)], 2),
    "expm1": (np.expm1, [spread(-20, 1.93)], 5),
    "log": (np.log, [np.abs(np.where(RNG.random(COUNT) < 0.5, spread(-44, 38), NEAR_ONE))], 3),
    "log1p": (np.log1p, [spread(-20, 6)], 4),
    "sqrt": (np.sqrt, [spread(-30, 30)], 0.5),
    "sin": (np.sin, [spread(-8, 4.5)], 3),
    "cos": (np.cos, [spread(-8, 4.5)], 3),
    "tan": (np.tan, [spread(-8, 4.5)], 5),
    "asin": (np.arcsin, [NEAR_ONE], 5),
    "acos": (np.arccos, [NEAR_ONE], 5),
    "atan": (np.arctan, [spread(-5, 5)], 4),
    "sinh": (np.sinh, [spread(-20, 1.93)], 5),
    "cosh": (np.cosh, [spread(-8, 1.93)], 3),
    "tanh": (np.tanh, [spread(-20, 3)], 5),
    "asinh": (np.arcsinh, [spread(-20, 30)], 5),
    "acosh": (np.arccosh, [1 + spread(-7, 30)], 5),
    "atanh": (np.arctanh, [NEAR_ONE], 5),
    "erf": (special.erf, [spread(-3, 1)], 20),
    "floor": (np.floor, [spread(-3, 20)], 0),
    "ceil": (np.ceil, [spread(-3, 20)], 0),
    "fabs": (np.abs, [spread(-3, 3)], 0),
    "sign": (np.sign, [spread(-3, 3)], 0),
    "atan2": (np.arctan2, [spread(-3, 3), spread(-3, 3)], 4),
    "hypot": (np.hypot, [spread(-30, 30), spread(-30, 30)], 3),
    "fmin": (np.fmin, [spread(-3, 3), spread(-3, 3)], 0),
    "fmax": (np.fmax, [spread(-3, 3), spread(-3, 3)], 0),
    "copysign": (np.copysign, [spread(-3, 3), spread(-3, 3)], 0),
    "pow": (np.power, [spread(-1, 1), np.round(spread(-1, 0.6) * 4) / 4], 30),
}
NAMES = [*CASES, "fmod", "remainder"]
EDGES = np.array([0.0, -0.0, 1, -1, 0.5, 2, -3, 1000, -1000, np.inf, -np.inf, np.nan])


@functools.cache
def compiled(precision, lanes=8, compiler=""):
    """Every function of `(a, b)` at once, from `(n, 2)` to `{name: (n,)}`."""
    x = ca.SX.sym("x", 2)
    unary = {name for name, (_, arguments, _) in CASES.items() if len(arguments) == 1}
    results = [getattr(ca, {"pow": "power"}.get(n, n))(*ca.vertsplit(x)[: 2 - (n in unary)]) for n in NAMES]
    graph, real = expr.to_graph(ca.Function("f", [x], [ca.vertcat(*results)])), native.C_TYPES[precision]
    head = f"void many(int count, {real} *x, {real} *y)"
    source = expr.c_function(graph, "f", precision=precision, lanes=lanes)
    source += f"{head} {{ for (int i = 0; i < count; i += {lanes}) f(x + 2 * i, y + {len(NAMES)} * i); }}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", compiler)
        library = native.load(expr.with_elementary(source, precision=precision), head + ";")

    def call(*arguments):
        pairs = np.array([arguments[0], arguments[-1]], precision).reshape(2, -1, lanes).transpose(1, 0, 2).copy()
        found = np.empty((len(pairs), len(NAMES), lanes), precision)
        library.lib.many(len(arguments[0]), library.pointer(pairs), library.pointer(found))
        return dict(zip(NAMES, found.transpose(1, 0, 2).reshape(len(NAMES), -1), strict=True))

    return call


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_each_function_is_good_to_a_few_units_in_the_last_place(precision):
    worst = {}
    for name, (oracle, arguments, allowed) in CASES.items():
        arguments = [values.astype(precision) for values in arguments]
        found = compiled(precision)(*arguments)[name]
        with np.errstate(all="ignore"):
            expected = oracle(*(values.astype(float) for values in arguments))
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite], err_msg=name)
        error = np.abs(found[finite] - expected[finite]) / np.spacing(np.abs(expected[finite]).astype(precision))
        if not error.max() <= allowed:
            worst[name] = error.max()
    assert worst == {}


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_zeros_infinities_and_nan_give_what_numpy_gives(precision):
    a, b = (grid.ravel().astype(precision) for grid in np.meshgrid(EDGES, EDGES))
    found = compiled(precision)(a, b)
    for name, (oracle, arguments, _) in CASES.items():
        # Two infinite or undefined operands have conventions that no model relies on.
        usual = np.isfinite(a) & np.isfinite(b) & (a != 0) if name in ("pow", "hypot") else np.full(len(a), True)
        with np.errstate(all="ignore"):
            expected = oracle(*[a, b][: len(arguments)])
        tiny = np.finfo(precision).tiny
        np.testing.assert_allclose(found[name][usual], expected[usual], rtol=1e-5, atol=tiny, err_msg=name)


def test_remainders_are_good_to_a_rounding_of_the_dividend():
    a, b = spread(-2, 3), spread(-2, 2)
    found = compiled("float64")(a, b)
    assert np.all(np.abs(found["fmod"] - np.fmod(a, b)) <= np.spacing(np.abs(a)))
    assert np.all(np.abs(found["remainder"] - np.vectorize(math.remainder)(a, b)) <= np.spacing(abs(a)))


def test_a_sine_stays_within_one_however_large_its_argument():
    found = compiled("float32")(spread(4, 38))
    assert np.abs([found["sin"], found["cos"]]).max() <= 1


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_scalar_code_from_gcc_has_the_bits_of_vector_code_from_clang(precision):
    a, b = spread(-3, 3), spread(-3, 1)
    ours, theirs = compiled(precision)(a, b), compiled(precision, 1, "gcc")(a, b)
    for name in NAMES:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def test_functions_that_differ_in_their_numbers_share_their_c():
    x = ca.SX.sym("x", 2)
    laws = [ca.Function("f", [x], [ca.if_else(x[0] < k, ca.sin(k * x[1]), np.inf)]) for k in (0.3, 0.7)]
    (first, _), (second, numbers) = (expr.constants_as_data(expr.to_graph(law)) for law in laws)
    assert first == second
    head = "double call(double *x, double *numbers)"
    source = expr.c_function(first, "f") + head + "{ double y; f(x, numbers, &y); return y; }"
    library = native.load(expr.with_elementary(source), head + ";")
    assert library.lib.call([0.5, 2], library.pointer(numbers)) == pytest.approx(np.sin(1.4))
    assert library.lib.call([0.8, 2], library.pointer(numbers)) == np.inf
