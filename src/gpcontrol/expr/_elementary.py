"""The product's own `sin`, `exp`, `log` and the rest, as C.

They use only operations that IEEE 754 rounds exactly, so they need no C library and give the same bits on every
conforming target. Each is good to a few units in the last place. All series are Taylor's, cut where the remainder falls
below the precision. Exported controllers contain this arithmetic, so it is part of their file format.
"""

import functools
import math
import re
from fractions import Fraction

import numpy as np

from gpcontrol import native

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")


def with_elementary(source: str, *, precision: str = "float64", prefix: str = "math", vectorised: bool = True) -> str:
    """`source`, preceded by the definition of each `PREFIX_sin`, `PREFIX_exp` and so on that it calls.

    With `vectorised` every call is inlined, which loops over lanes need. Firmware is smaller without.
    """
    inline = "static inline __attribute__((always_inline))" if vectorised else "static inline"
    calls = re.compile(rf"\b({prefix}_\w+)[(,]").findall
    called, parts = set(calls(source)), [source]
    for name, definition in reversed(_definitions(precision, prefix, inline).items()):
        if name in called:
            called.update(calls(definition))
            parts.append(definition)
    return "\n\n".join(["#include <stdint.h>", *reversed(parts)])


@functools.cache
def _definitions(precision: str, prefix: str, inline: str) -> dict[str, str]:
    """Each function's C by its name, after those that it calls."""
    kind, single = np.finfo(precision), precision == "float32"
    factorial = math.factorial

    def word_of(value: float) -> str:
        return f"{int(np.array(value, precision).view(f'uint{kind.bits}')):#x}u"

    text = native.render(
        "gpcontrol.expr",
        "elementary.c.j2",
        p=prefix,
        inline=inline,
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
    )
    blocks = text.strip().split("\n\n")
    return {re.findall(rf"\b({prefix}_\w+)\(", block)[0]: block for block in blocks}


def _parts(value: Fraction, count: int, bits: int) -> list[float]:
    """Numbers that add up to `value`. All but the last have so few `bits` that their whole multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value %= unit
    return [*parts, float(value)]
