"""Arrays that the user builds from single symbols, such as a mass matrix.

`np.array` lets no entry choose the kind of array. It makes a plain one of objects, and NumPy has no hook by which
`np.linalg.solve` or `np.maximum` could hand that back to its symbols. They fail on it, though the manual promises that
mass matrices work. So here alone tracing touches NumPy, and only for a function that cannot be traced
otherwise: during one more call of it, three builders are wrapped. On anything but symbols they are as always.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpcontrol.expr._symbols import SymbolArray, holds_symbols

# These libraries rely on getting a plain array. Any other may hold the user's model.
_LEFT_ALONE = ("numpy", "scipy", "pandas", "casadi", "gpcontrol")
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def symbolic_literals() -> Iterator[None]:
    """In this block, the user's calls of `np.array` and its like on symbols give a `SymbolArray`."""
    with _ONE_AT_A_TIME:
        originals = {name: getattr(np, name) for name in ("array", "asarray", "diag")}
        try:
            vars(np).update({name: _wrapped(build) for name, build in originals.items()})
            yield
        finally:
            vars(np).update(originals)


def _wrapped(build: Callable[..., Any]) -> Callable[..., Any]:
    def built(*arguments: Any, **options: Any) -> Any:
        array = build(*arguments, **options)
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return array.view(SymbolArray) if caller not in _LEFT_ALONE and array.ndim and holds_symbols(array) else array

    return built
