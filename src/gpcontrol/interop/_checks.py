"""What the adapters ask of a user's functions and names."""

from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca

from gpcontrol.errors import Error
from gpcontrol.expr import trace
from gpcontrol.plant import Signals


def timeless(function: Callable[..., Any], boxes: Sequence[Signals] = ()) -> bool:
    """Whether a trace shows that `function(t, *signals)` does not depend on `t` (1,), for signals in `boxes`.

    Trying some times cannot show that. A function that needs the time as a number, to branch or to look something up,
    cannot be traced, and counts as depending on it.
    """
    try:
        traced = trace(function, [Signals.parse("time", {"t": (0, 1000)}), *boxes], what="The function")
    except Error:
        return False
    t, *signals = traced.sx_in()
    return not ca.depends_on(traced(t, *signals), t)


def misplaced(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether `names`, read by position, would give one of `labels` to another signal."""
    return any(name in labels and name != label for name, label in zip(names, labels, strict=True))
