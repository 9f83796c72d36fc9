"""Tracing a user's function into a graph, and what a graph becomes: numbers, bounds, and C in either precision."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.expr._builder import Builder, Value
from gpcontrol.expr._c import Graph, c_function, checked_graph, constants_as_data
from gpcontrol.expr._elementary import with_elementary
from gpcontrol.expr._intervals import MOST_SYMBOLS, TAPE_TYPES, Tape, with_forms

if TYPE_CHECKING:
    from gpcontrol.expr._graph import evaluate, from_graph, to_graph
    from gpcontrol.expr._symbols import UntraceableError, call, expression, holds_symbols, symbols
    from gpcontrol.expr._trace import entries_of, trace
else:
    __getattr__ = lazy.exports(__name__)
