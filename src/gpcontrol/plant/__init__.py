"""The user's model, limits and logs."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.plant._signals import Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.plant._graph import c_function, evaluate, to_graph
    from gpcontrol.plant._plant import Plant
    from gpcontrol.plant._trace import trace
    from gpcontrol.plant.logs import Log, read_log

__all__ = ["Log", "Plant", "Signals", "Signature", "c_function", "evaluate", "read_log", "to_graph", "trace"]

__getattr__ = lazy.exports(
    __name__,
    {
        "_graph": ("c_function", "evaluate", "to_graph"),
        "_plant": ("Plant",),
        "_trace": ("trace",),
        "logs": ("Log", "read_log"),
    },
)
