"""Writing C text."""

import functools
import math
import re
from typing import Any

import numpy as np

C_TYPES = {"float32": "float", "float64": "double"}


def literal(value: float, precision: str = "float64") -> str:
    """A hexadecimal C constant, which every compiler reads as exactly `value` rounded to the precision."""
    with np.errstate(over="ignore"):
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
        bytecode_cache=jinja2.FileSystemBytecodeCache(pattern="gpcontrol-%s.cache"),  # Halves the time of a load.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=literal, comment=comment)
    return environment
