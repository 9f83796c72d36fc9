"""Arrays that the user builds from single symbols, such as a mass matrix.

`np.array` lets no entry choose the kind of array. It makes a plain one of objects, which NumPy never hands back to
`SymbolArray`, so that `np.linalg.solve` and `np.maximum` would fail on it. So it is wrapped while a function is traced.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpcontrol.expr._symbols import SymbolArray, holds_symbols
from gpcontrol.origin import is_users_file

_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def symbolic_literals() -> Iterator[None]:
    """In this block, the user's calls of `np.array` and `np.asarray` on symbols give a `SymbolArray`."""
    with _ONE_AT_A_TIME:
        originals = {name: getattr(np, name) for name in ("array", "asarray")}
        try:
            vars(np).update({name: _wrapped(build) for name, build in originals.items()})
            yield
        finally:
            vars(np).update(originals)


def _wrapped(build: Callable[..., Any]) -> Callable[..., Any]:
    def built(*arguments: Any, **options: Any) -> Any:
        array = build(*arguments, **options)
        wanted = array.ndim and holds_symbols(array) and is_users_file(sys._getframe(1).f_code.co_filename)
        return array.view(SymbolArray) if wanted else array

    return built
