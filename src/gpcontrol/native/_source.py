"""Writing C text."""

import functools
import math
import re
from typing import Any

import numpy as np

C_TYPES = {"float32": "float", "float64": "double"}


def literal(value: float, precision: str = "float64") -> str:
    """A hexadecimal C constant, which every compiler reads as exactly `value` rounded to the precision."""
    rounded = float(np.dtype(precision).type(value))
    if not math.isfinite(rounded):
        raise ValueError(f"{value} has no {precision} literal")
    return re.sub(r"\.?0*p", "p", rounded.hex()) + ("f" if precision == "float32" else "")


def comment(text: str) -> str:
    """Text made safe inside a C comment: nothing in it can end the comment, nest one, or splice lines."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text).replace("\\", "\\ ")


def render(package: str, template: str, /, **context: Any) -> str:
    """Fill a template from `package`'s `templates` folder. It has the filters `literal` and `comment`."""
    return str(_environment(package).get_template(template).render(context))


@functools.cache
def _environment(package: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=literal, comment=comment)
    return environment


def elementary(prefix: str, precision: str, functions: tuple[str, ...] = ("sqrt", "exp", "asin")) -> str:
    """Branch-free C for `PREFIX_sqrt`, `PREFIX_exp` (of numbers up to 0) and `PREFIX_asin`; the last needs the first.

    They use only operations that IEEE 754 rounds exactly, so every conforming target gives the same bits.
    Both series are Taylor's, cut where the remainder falls below the precision.
    """
    single = precision == "float32"
    ln2_high = 0.693359375 if single else 0.6931471803691238  # So few bits that its whole multiples are exact.
    ln2_low = math.log(2) - ln2_high if single else 1.9082149292705877e-10
    return render(
        "gpcontrol.native",
        "elementary.c.j2",
        prefix=prefix,
        precision=precision,
        real=C_TYPES[precision],
        functions=functions,
        ln2=(ln2_high, ln2_low),
        exp_series=[1 / math.factorial(k) for k in range(7 if single else 13)],
        asin_series=[math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(9 if single else 23)],
        pi=math.pi,
    )
