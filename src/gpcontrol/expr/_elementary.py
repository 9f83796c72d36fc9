"""The product's own `sin`, `exp`, `log` and the rest, as C.

They use only operations that IEEE 754 rounds exactly, so they need no C library and give the same bits on every
conforming target. Each is good to a few units in the last place. All series are Taylor's, cut where the remainder falls
below the precision. Exported controllers contain this arithmetic, so it is part of their file format.
"""

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpcontrol import native

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")

UNARY = "exp log sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil fabs erf log1p expm1 sign"
BINARY = "pow fmod fmin fmax atan2 hypot copysign remainder"
FUNCTIONS = dict.fromkeys([*UNARY.split(), "kernel_exp", "kernel_asin"], 1) | {"clamp": 3}
FUNCTIONS |= dict.fromkeys(BINARY.split(), 2)
"""What a routine may call, with the number of operands. The two for kernels are the first file format's."""

KERNEL_FLOOR = {"float32": -40.0, "float64": -200.0}
"""`kernel_exp` takes any lower number for this one."""


class _Definition(NamedTuple):
    text: str
    calls: frozenset[str]


class _Names:
    """The template's `own`: it gives each function's name in C, and notes which were asked for."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self.asked = prefix, set[str]()

    def __getitem__(self, function: str) -> str:
        self.asked.add(function)
        return f"{self._prefix}_{function}"


def with_elementary(source: str, *, precision: str = "float64", vectorised: bool = True) -> str:
    """`source`, which never ships, after the definitions of `math_sin`, `math_exp` and all the others.

    With `vectorised` every call is inlined, which loops over lanes need.
    """
    known = _definitions(precision, "math", vectorised).values()
    return "\n\n".join(["#include <stdbool.h>\n#include <stdint.h>", *(each.text for each in known), source])


def definitions(functions: Iterable[str], precision: str, prefix: str) -> list[str]:
    """The C of these functions and of all that they call, each before its callers."""
    needed, parts = set(functions), []
    for name, definition in reversed(_definitions(precision, prefix, False).items()):
        if name in needed:
            needed |= definition.calls
            parts.append(definition.text)
    return parts[::-1]


@functools.cache
def call_depth(function: str) -> int:
    """The longest chain of calls that begins with this function."""
    return 1 + max(map(call_depth, _definitions("float32", "math", False)[function].calls), default=0)


@functools.cache
def _definitions(precision: str, prefix: str, vectorised: bool) -> dict[str, _Definition]:
    """Each function by its name, after those that it calls."""
    found, own = {}, _Names(prefix)

    def define(name: str, caller: Callable[[], str]) -> str:
        own.asked.clear()
        found[name] = _Definition(caller().strip(), frozenset(own.asked - {name}))
        return ""

    kind, single = np.finfo(precision), precision == "float32"
    factorial = math.factorial

    def word_of(value: float) -> str:
        return f"{int(np.array(value, precision).view(f'uint{kind.bits}')):#x}u"

    short_ln2 = 0.693359375 if single else 0.6931471803691238  # So few bits that its whole multiples are exact.
    native.render(
        "gpcontrol.expr",
        "elementary.c.j2",
        own=own,
        define=define,
        inline="static inline __attribute__((always_inline))" if vectorised else "static inline",
        precision=precision,
        real=native.C_TYPES[precision],
        suffix="f" if single else "",
        word=f"uint{kind.bits}_t",
        word_of=word_of,
        width=kind.bits,
        digits=kind.nmant,
        bias=kind.maxexp - 1,
        smallest=float(kind.tiny),
        largest=float(kind.max),
        inf=math.inf,
        nan=math.nan,
        pi=math.pi,
        sqrt_half=math.sqrt(0.5),
        tan_eighth=math.sqrt(2) - 1,
        two_over_sqrt_pi=2 / math.sqrt(math.pi),
        ln2=_parts(_LN2, 2, 12 if single else 32),
        half_pi=_parts(_HALF_PI, 4, 9) if single else _parts(_HALF_PI, 3, 27),
        exp_range=(-87.4, 89) if single else (-708.5, 710),
        exp_series=[1 / factorial(k) for k in range(2, 8 if single else 14)],
        log_series=[2 / (2 * k + 1) for k in range(1, 5 if single else 11)],
        sin_series=[(-1) ** k / factorial(2 * k + 1) for k in range(1, 5 if single else 9)],
        cos_series=[(-1) ** k / factorial(2 * k) for k in range(1, 5 if single else 9)],
        atan_series=[(-1) ** k / (2 * k + 1) for k in range(1, 9 if single else 20)],
        erf_flat=4 if single else 6,
        erf_terms=45 if single else 100,
        kernel_floor=KERNEL_FLOOR[precision],
        kernel_ln2=(short_ln2, math.log(2) - short_ln2 if single else 1.9082149292705877e-10),
        kernel_exp_series=[1 / factorial(k) for k in range(7 if single else 13)],
        kernel_asin_series=[math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(9 if single else 23)],
    )
    return found


def _parts(value: Fraction, count: int, bits: int) -> list[float]:
    """Numbers that add up to `value`. All but the last have so few `bits` that their whole multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value %= unit
    return [*parts, float(value)]
